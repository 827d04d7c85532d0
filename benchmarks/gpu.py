"""Inference and steps of SGD on a GPU against eager PyTorch, on the same weights and batch.

    python benchmarks/gpu.py [train:mlp train:cnn train:scan infer:resnet50 train:resnet50]

Both run in this process, in turns, with their default precision: TF32 in convolutions. PyTorch has
channels last, a fused optimizer, and cuDNN's benchmark mode.
"""

import argparse
import statistics
import time

import numpy as onp
import torch
import training_models
import training_torch

import minigluon as mx
from minigluon import np, npx

RACES = ["train:mlp", "train:cnn", "train:scan", "infer:resnet50", "train:resnet50"]
SETTINGS = 1e-4, 0.9  # the learning rate and the momentum
TURN = 0.1  # seconds


def contenders(race):
    """Return our function and PyTorch's. Each gives the network's output, or the mean loss."""
    kind, model = race.split(":")
    shape, net = training_models.SHAPES[model], getattr(training_models, model)()
    rng = onp.random.default_rng(0)
    data = rng.uniform(-1, 1, shape).astype("float32")
    labels = rng.integers(0, training_models.CLASSES, shape[0])
    x, y = (np.array(values, device=mx.gpu()) for values in (data, labels))
    net.initialize(mx.init.Xavier(), mx.gpu())
    net.hybridize()
    net(x)

    weights = {
        name: training_torch.tensor(param.data().asnumpy()).cuda()
        for name, param in net.collect_params().items()
    }
    trained = [x.requires_grad_() for name, x in weights.items() if "running" not in name]
    optimizer = torch.optim.SGD(trained, *SETTINGS, fused=True)
    twin = getattr(training_torch, model)
    data, labels = (training_torch.tensor(values).cuda() for values in (data, labels))

    def infer():
        with torch.no_grad():
            return twin(data, weights)

    def train():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(twin(data, weights), labels)
        loss.backward()
        optimizer.step()
        return loss

    if kind == "infer":
        return lambda: net(x), infer
    step = training_models.training_step(net, *SETTINGS)
    return lambda: step(x, y), train


def seconds(function, wait, calls):
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    wait()
    return (time.perf_counter() - start) / calls


def run(race, rounds):
    ours, theirs = contenders(race)
    first = seconds(ours, npx.waitall, 1)
    theirs()
    found, expected = ours().asnumpy(), theirs().detach().cpu().numpy()
    found = found if expected.ndim else found.mean()
    error = onp.abs(found - expected).max() / onp.abs(expected).max()
    sides = (ours, npx.waitall), (theirs, torch.cuda.synchronize)
    for side in sides:
        seconds(*side, 10)
    calls = [max(5, round(TURN / seconds(*side, 5))) for side in sides]
    turns = [[seconds(*x, n) for x, n in zip(sides, calls, strict=True)] for _ in range(rounds)]
    own, peer = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{race:15} minigluon {own * 1e3:7.3f} ms   torch {peer * 1e3:7.3f} ms   {peer / own:5.2f}×"
        f"   first step {first:4.1f} s   difference in the second {error:.0e}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("races", nargs="*", default=RACES)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for race in options.races:
        run(race, options.rounds)


if __name__ == "__main__":
    main()
