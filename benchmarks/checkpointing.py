"""The peak memory and the time of training a transformer, with and without gradient checkpoints.

`python benchmarks/checkpointing.py [--layers N] [--units N] [--batch N] [--length N] [--eager]`
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as onp
from turns import Contender, race, serve

import minigluon as mx
from minigluon import autograd, gluon, np
from minigluon.gluon.model_zoo import text

VOCABULARY = 256


def train(options):
    """Save the first step's gradients, then serve steps of Adam."""
    mx.random.seed(0)
    sizes = {"units": options.units, "num_layers": options.layers, "num_heads": options.units // 64}
    net = text.gpt2(vocab_size=VOCABULARY, max_length=options.length, **sizes)
    net.initialize(mx.init.Normal(0.02))
    for layer in net.layers:
        layer.checkpoint_gradients(options.serve.stem == "with")
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    for block in (net, loss_of):
        block.hybridize(not options.eager)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    tokens = np.random.randint(VOCABULARY, size=(options.batch, options.length + 1))

    def step():
        with autograd.record():
            loss = loss_of(net(tokens[:, :-1]), tokens[:, 1:])
        loss.backward()
        trainer.step(options.batch)

    step()
    onp.save(options.serve, net.words.weight.grad().asnumpy())  # it has passed through all layers
    serve(step)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    defaults = {"layers": 12, "units": 256, "batch": 16, "length": 256, "threads": 2, "rounds": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--eager", action="store_true")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        train(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.npy") for name in ("without", "with")}
        command = [sys.executable, *sys.argv, "--serve"]
        contenders = {name: Contender([*command, x], options.threads) for name, x in files.items()}
        results = race(contenders, options.rounds)
        plain, checkpointed = map(onp.load, files.values())
    for name, each in results.items():
        memory, time = (each[key] / results["without"][key] for key in ("peak", "time"))
        print(f"{name:<8}{each['peak']:7.0f} MB {memory:5.2f}×{each['time']:9.3f} s {time:5.2f}×")
    difference = abs(plain - checkpointed).max() / abs(plain).max()
    print(f"the embedding's gradients differ by {difference:.1e} of the largest")


if __name__ == "__main__":
    main()
