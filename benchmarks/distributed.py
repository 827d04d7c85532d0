"""Samples a second in training a CNN on several one-thread ranks, as a ratio to one rank.

`python benchmarks/distributed.py [--ranks N] [--steps N] [--rounds N]`

"same batch" divides one rank's batch among the ranks; "same share" gives each rank a whole one.
The runs take turns, and each figure is the median of its rounds.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from training_models import CLASSES, SHAPES, cnn, training_step

import minigluon as mx
from minigluon import np

BATCH, *IMAGE = SHAPES["cnn"]
WARM_UP_STEPS = 5


def train(share, steps):
    store, net = mx.kv.create("mpi"), cnn()
    net.initialize()
    step = training_step(net, 1e-4, 0.9, "mpi")
    x, y = np.random.uniform(-1, 1, (share, *IMAGE)), np.random.randint(0, CLASSES, (share,))
    times = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        step(x, y)
        times.append(time.perf_counter() - start)
    if store.rank == 0:
        print(share * store.size / statistics.median(times[WARM_UP_STEPS:]))


def launch(ranks, share, steps):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    threads = dict.fromkeys(["MINIGLUON_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    command = [mpiexec, "-n", ranks, sys.executable, __file__, "--share", share, "--steps", steps]
    return float(subprocess.check_output([*map(str, command)], env=os.environ | threads))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share", type=int, help="be one of the ranks, with this many samples")
    args = parser.parse_args()
    if args.share:
        train(args.share, args.steps)
        return
    runs = {
        "one rank": (1, BATCH),
        "same batch": (args.ranks, BATCH // args.ranks),
        "same share": (args.ranks, BATCH),
    }
    rounds = [[launch(*run, args.steps) for run in runs.values()] for _ in range(args.rounds)]
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for (name, (ranks, share)), rate in zip(runs.items(), rates, strict=True):
        print(f"{name:10} {ranks} × {share:2} {rate:8.0f} samples/s {rate / rates[0]:5.2f}×")


if __name__ == "__main__":
    main()
