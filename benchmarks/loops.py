"""One LSTM written in four ways, eager and hybridized, as ratios to the hybridized fused layer.

`python benchmarks/loops.py [--steps N] [--batch N] [--size N] [--repeat N]`
"""

import argparse
import time
import timeit

from minigluon import autograd, nn, np, npx
from minigluon.gluon import rnn


class Unrolled(nn.HybridBlock):
    def __init__(self, size):
        super().__init__()
        self.cell = rnn.LSTMCell(size, input_size=size)

    def forward(self, x):
        return self.cell.unroll(len(x), x, layout="TNC", merge_outputs=True)[0]


class Foreach(Unrolled):
    def forward(self, x):
        return npx.foreach(self.cell, x, self.cell.begin_state(x.shape[1]))[0]


class WhileLoop(Unrolled):
    def forward(self, x):
        def step(i, *states):
            output, states = self.cell(x[i], list(states))
            return output, [i + 1, *states]

        first = [np.zeros((), "int64"), *self.cell.begin_state(x.shape[1])]
        return npx.while_loop(lambda i, *states: i < len(x), step, first, len(x))[0]


WAYS = {
    "unrolled cell": Unrolled,
    "foreach": Foreach,
    "while_loop": WhileLoop,
    "fused layer": lambda size: rnn.LSTM(size, input_size=size),
}


def milliseconds(net, x, repeat):
    """Of the first prediction and training step together, then of the best of each."""

    def predict():
        net(x)

    def train():
        with autograd.record():
            y = net(x)
        y.backward()

    start = time.perf_counter()
    predict()
    train()
    first = time.perf_counter() - start
    best = [min(timeit.repeat(run, number=1, repeat=repeat)) for run in (predict, train)]
    return [1e3 * seconds for seconds in (first, *best)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"steps": 35, "batch": 32, "size": 200, "repeat": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    x = np.random.uniform(-1, 1, (options.steps, options.batch, options.size))
    times = {}
    for name, make in WAYS.items():
        for mode in ("eager", "hybridized"):
            net = make(options.size)
            net.initialize()
            net.hybridize(mode == "hybridized")
            times[f"{name}, {mode}"] = milliseconds(net, x, options.repeat)
    _, best_predict, best_train = times["fused layer, hybridized"]
    print(f"{'ms':<28}{'first calls':>12}{'predict':>10}{'ratio':>8}{'train':>10}{'ratio':>8}")
    for name, (first, predict, train) in times.items():
        print(
            f"{name:<28}{first:>12.0f}{predict:>10.2f}{predict / best_predict:>8.1f}"
            f"{train:>10.2f}{train / best_train:>8.1f}"
        )


if __name__ == "__main__":
    main()
