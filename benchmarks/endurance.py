"""Long runs: memory over many calls, shapes and steps; an idle process; threads that lack cores.

Each trial runs in a process of its own. Resident memory is read from /proc, so this needs Linux.
"""

from __future__ import annotations

import argparse
import mmap
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from turns import Contender, race, serve

from minigluon import autograd, gluon, nn, np
from minigluon.gluon.model_zoo import vision


def resident() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def follow(title: str, step: Callable[[int], Any], count: int) -> None:
    """Print the resident MB after each tenth of the steps."""
    readings = []
    for number in range(count):
        step(number)
        if (number + 1) % (count // 10) == 0:
            readings.append(f"{resident():.0f}")
    print(f"{count:,} {title}, MB: {' '.join(readings)}")


def hybridized(net: Any) -> Any:
    net.initialize()
    net.hybridize()
    return net


def small_cnn() -> Any:
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3, activation="relu"), nn.MaxPool2D(), nn.Conv2D(16, 3))
    net.add(nn.GlobalAvgPool2D(), nn.Dense(10))
    return hybridized(net)


def calls() -> None:
    net, x = small_cnn(), np.ones((1, 3, 48, 48))
    follow("calls", lambda _: net(x), 100_000)


def shapes() -> None:
    """Images of ever new sizes."""
    net = small_cnn()
    follow("shapes", lambda n: net(np.ones((1, 3, 16 + n // 50, 16 + n % 50))), 2000)


def steps() -> None:
    net, loss = hybridized(vision.resnet18_v1(classes=10)), gluon.loss.SoftmaxCrossEntropyLoss()
    x, labels = np.random.uniform(size=(32, 3, 64, 64)), np.random.randint(10, size=32)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3, "momentum": 0.9})

    def step(_: int) -> None:
        with autograd.record():
            value = loss(net(x), labels)
        value.backward()
        trainer.step(len(x))

    follow("training steps of ResNet-18", step, 2000)


def changing(minutes: float = 60) -> None:
    """Train a CNN, an LSTM and an eager dense layer in turns, on batches of random sizes.

    Resident memory depends on the latest sizes, so each tenth of the time reports its range.
    """
    cnn, loss = hybridized(vision.resnet18_v1(classes=10)), gluon.loss.SoftmaxCrossEntropyLoss()
    layers = nn.Embedding(100, 64), gluon.rnn.LSTM(64, layout="NTC"), nn.Dense(10, flatten=False)
    lstm, plain = (
        hybridized(nn.HybridSequential(*layers)),
        nn.Sequential(nn.Dense(10, "tanh", flatten=False)),
    )
    plain.initialize()
    trainers = {net: gluon.Trainer(net.collect_params(), "adam") for net in (cnn, lstm, plain)}
    size, start = random.Random(0).randint, time.monotonic()

    def step_each() -> float:
        images, tokens = (size(2, 16), 3, size(33, 80), size(33, 80)), (size(1, 64), size(1, 200))
        for net, x, labels in (
            (cnn, np.random.uniform(size=images), images[:1]),
            (lstm, np.random.randint(100, size=tokens), tokens),
            (plain, np.random.uniform(size=(*tokens, 512)), tokens),
        ):
            with autograd.record():
                value = loss(net(x), np.random.randint(10, size=labels))
            value.backward()
            trainers[net].step(len(x))
        return resident()

    for tenth in range(1, 11):
        readings = [step_each()]
        while time.monotonic() - start < tenth * 6 * minutes:
            readings.append(step_each())
        print(
            f"{len(readings) * len(trainers):,} training steps on changing shapes:",
            f"{min(readings):.0f} to {max(readings):.0f} MB,",
            f"{sys.getallocatedblocks():,} blocks in Python's heap",
            flush=True,
        )


def resnet_call() -> Callable[[], Any]:
    net, x = hybridized(vision.resnet18_v1()), np.ones((1, 3, 224, 224))
    net(x)
    return lambda: net(x)


def idle() -> None:
    call = resnet_call()
    call()
    start = time.process_time()
    time.sleep(5)
    print(f"5 s after a call: {(time.process_time() - start) * 1e3:.1f} ms of CPU time")


def crowded() -> None:
    """With the cores free, then with another process spinning on each of them."""
    cores = len(os.sched_getaffinity(0))
    for busy in (0, cores):
        others = [subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in range(busy)]
        try:
            command, counts = (
                [sys.executable, __file__, "--serve"],
                (1, cores, 2 * cores, 8 * cores),
            )
            found = race({str(count): Contender(command, count) for count in counts}, 5)
        finally:
            for process in others:
                process.kill()
        ratios = (f"{name}: {x['time'] / found['1']['time']:.2f}" for name, x in found.items())
        print(f"{busy} of {cores} cores busy; time over one thread's, by threads:", *ratios)


TRIALS = {trial.__name__: trial for trial in (calls, shapes, steps, idle, crowded, changing)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=[*TRIALS], help=" ".join(TRIALS))
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(resnet_call())
    elif len(arguments.trials) == 1:
        TRIALS[arguments.trials[0]]()
    else:
        for name in arguments.trials:
            subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    main()
