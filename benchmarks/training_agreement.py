"""How closely the training loss follows PyTorch's, from the same weights and batches.

`python benchmarks/training_agreement.py PYTHON_WITH_TORCH [--models cnn lstm] [--steps N]`

Each class is a fixed pattern under noise, so the loss falls and a wrong gradient shows. The exit
status is 1 if the losses of any step differ by more than the tolerance.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as onp
import training_models

import minigluon as mx
from minigluon import np

TOLERANCE, MOMENTUM = 1e-3, 0.9
# Larger steps amplify rounding: at 1e-3 the CNN in PyTorch strays 4e-3 from itself in float64.
LEARNING_RATES = {"cnn": 1e-4, "lstm": 0.05}
PEER = Path(__file__).with_name("training_torch.py")


def both_losses(model, steps, peer_python):
    rng, shape = onp.random.default_rng(0), training_models.SHAPES[model]
    patterns = rng.normal(0, 0.3, (training_models.CLASSES, *shape[1:]))
    labels = rng.integers(training_models.CLASSES, size=(steps, shape[0]))
    batches = (patterns[labels] + rng.normal(size=(steps, *shape))).astype("float32")
    mx.random.seed(0)
    net = getattr(training_models, model)()
    net.initialize(mx.init.Xavier())
    net(np.array(batches[0]))
    weights = {name: param.data().asnumpy() for name, param in net.collect_params().items()}
    settings = {"learning_rate": LEARNING_RATES[model], "momentum": MOMENTUM}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "task.npz")
        onp.savez(path, batches=batches, labels=labels, **settings, **weights)
        theirs = subprocess.check_output([peer_python, PEER, model, path]).split()
    step = training_models.training_step(net, **settings)
    ours = [step(np.array(x), np.array(y)).mean() for x, y in zip(batches, labels, strict=True)]
    return onp.array([*map(float, ours)]), onp.array([*map(float, theirs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="an interpreter that has PyTorch")
    parser.add_argument("--models", nargs="+", choices=LEARNING_RATES, default=[*LEARNING_RATES])
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()
    agree = True
    for model in args.models:
        ours, theirs = both_losses(model, args.steps, args.peer_python)
        gap = onp.abs(ours - theirs).max()
        agree &= gap <= TOLERANCE
        print(f"{model:5} loss {ours[0]:.4f} to {ours[-1]:.4f}, at most {gap:.1e} from PyTorch's")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
