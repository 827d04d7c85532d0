"""Operators with irregular loops against MXNet 1.9's, on one thread.

python benchmarks/irregular.py PYTHON_WITH_MXNET [NAME...]
"""

import importlib
import sys

import numpy as onp
from turns import Contender, race, serve

rng = onp.random.default_rng(0)


def boxes(count, side):
    corners = rng.uniform(0, 0.8 * side, (count, 2))
    return onp.concatenate([corners, corners + rng.uniform(0.02, 0.2, (count, 2)) * side], 1)


def trained(mx, function, x):
    """Make a step of the forward and the backward pass."""
    x.attach_grad()

    def step():
        with mx.autograd.record():
            y = function(x)
        y.backward()
        return x.grad

    return step


def nms(mx):
    rows = onp.c_[rng.integers(0, 20, 5000), rng.random(5000), boxes(5000, 1)]
    x = mx.nd.array(rows[None], dtype="float32")
    return lambda: mx.nd.contrib.box_nms(x, overlap_thresh=0.5, id_index=0)


def roi_align(mx):
    x = mx.nd.array(rng.random((2, 256, 38, 50)), dtype="float32")
    rois = mx.nd.array(onp.c_[rng.integers(0, 2, 128), boxes(128, 600)], dtype="float32")
    options = {"pooled_size": (7, 7), "spatial_scale": 1 / 16, "sample_ratio": 2}
    return trained(mx, lambda x: mx.nd.contrib.ROIAlign(x, rois, **options), x)


def ctc(mx):
    x = mx.nd.array(rng.standard_normal((200, 16, 30)), dtype="float32")
    labels = mx.nd.array(rng.integers(1, 30, (16, 40)), dtype="float32")
    return trained(mx, lambda x: mx.nd.ctc_loss(x, labels), x)


def topk(mx):
    x = mx.nd.array(rng.standard_normal((32, 30000)), dtype="float32")
    return lambda: mx.nd.topk(x, k=10)


def imresize(mx):
    x = mx.nd.array(rng.integers(0, 256, (375, 500, 3)), dtype="uint8")
    return lambda: mx.image.imresize(x, 224, 224)


CASES = {case.__name__: case for case in (nms, roi_align, ctc, topk, imresize)}


def main(peer, *names):
    for name in names or CASES:
        pythons = {"minigluon": sys.executable, "mxnet": peer}
        commands = {x: [python, __file__, "serve", x, name] for x, python in pythons.items()}
        results = race({x: Contender(command, 1) for x, command in commands.items()}, 3)
        ours, theirs = (1e3 * results[x]["time"] for x in pythons)
        print(
            f"{name:10} minigluon {ours:7.2f} ms   MXNet {theirs:7.2f} ms   {theirs / ours:5.2f}×"
        )


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        step = CASES[sys.argv[3]](importlib.import_module(sys.argv[2]))
        serve(lambda: step().wait_to_read())
    else:
        main(*sys.argv[1:])
