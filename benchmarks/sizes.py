"""What sizes that never came before cost: in training against PyTorch, and for one call.

python benchmarks/sizes.py PYTHON_WITH_TORCH [resnet18 lstm scan] [--eager]
"""

import itertools
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as onp
from training import parsed_options, ready
from turns import Contender, timed

WARM_UP, TURN = 5, 10  # steps
# The ranges of the batch size and the other sizes, as slices of the task's batch.
RANGES = {
    "resnet18": (range(8, 33), [3], range(33, 65), range(33, 65)),
    "lstm": (range(8, 33), range(10, 36), [200]),
    "scan": (range(4, 17), range(20, 101), [64]),
}


def play(role, model, path, eager):
    """One process's part: each turn takes the next steps, on the same shapes as the peer's."""
    step, x, y = ready(role, model, path, eager)
    shapes = list(itertools.product(*RANGES[model]))
    random.Random(0).shuffle(shapes)
    batches = ((x[tuple(map(slice, shape))].copy(), y[: shape[0]].copy()) for shape in shapes)
    for batch in itertools.islice(batches, WARM_UP):
        step(*batch)
    for _ in sys.stdin:
        turn = list(itertools.islice(batches, TURN))
        time = timed(lambda turn=turn: [step(*batch) for batch in turn]) / TURN
        print(json.dumps({"time": time}), flush=True)


def race(model, options):
    with tempfile.TemporaryDirectory() as folder:
        rest = __file__, *sys.argv[1:], "--role"
        contenders = [
            Contender(
                [python, *rest, role, model, Path(folder, "task.npz")],
                options.threads,
                MINIGLUON_CACHE_DIR=folder,
            )
            for role, python in (("minigluon", sys.executable), ("torch", options.peer_python))
        ]
        turns = [[each.turn()["time"] for each in contenders] for _ in range(options.rounds)]
        for each in contenders:
            each.close()
    ours, theirs = 1e3 * onp.mean(turns, 0)
    print(f"{model:9} minigluon {ours:7.2f} ms   torch {theirs:7.2f} ms   {theirs / ours:5.2f}×")


def cost_of_a_size():
    """Time a call at a new size and at the same again, with the kernels left out of both."""
    from minigluon import np  # noqa: PLC0415 (the peer's interpreter runs this file too)
    from minigluon.backends.cpu.runtime.table import FilledTable  # noqa: PLC0415
    from minigluon.gluon.model_zoo import text, vision  # noqa: PLC0415

    for name, net, draw in (
        ("bert_base", text.bert_base(), lambda n: np.ones((1, 20 + n), "int32")),
        ("resnet50_v1", vision.resnet50_v1(), lambda n: np.ones((1, 3, 200 + n, 300 - n))),
    ):
        net.initialize()
        net.hybridize()
        inputs = list(map(draw, range(60)))
        for x in inputs[:2]:
            net(x)
        with mock.patch.object(FilledTable, "__call__", lambda *_: None):
            times = [[timed(lambda x=x, net=net: net(x)) for _ in range(2)] for x in inputs[2:]]
        new, again = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
        print(f"{name:12} a new size {new:.2f} ms   the same again {again:.2f} ms")


def main():
    options = parsed_options(__doc__, list(RANGES))
    if options.role:
        play(*options.role, options.eager)
        return
    for model in options.models:
        race(model, options)
    cost_of_a_size()


if __name__ == "__main__":
    main()
