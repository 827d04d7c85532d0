"""A step of SGD with momentum against PyTorch, on the same networks, weights and batch.

python benchmarks/training.py PYTHON_WITH_TORCH [mlp cnn resnet18 lstm scan] [--eager]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as onp
from turns import Contender, race, serve

SETTINGS = {"learning_rate": 1e-4, "momentum": 0.9}


def ready(role, model, path, eager):
    """One process's step and its batch. Ours leaves the task in a file for the peer."""
    if role == "torch":
        import training_torch  # noqa: PLC0415 (each interpreter has only its own framework)

        task = onp.load(path)
        step, x, y = training_torch.training_step(model, task), task["x"], task["y"]
    else:
        import training_models  # noqa: PLC0415

        from minigluon import np  # noqa: PLC0415

        shape, net = training_models.SHAPES[model], getattr(training_models, model)()
        x = np.random.uniform(-1, 1, shape)
        y = np.random.randint(0, training_models.CLASSES, shape[:1])
        net.initialize()
        net(x[:2])
        weights = {name: param.data() for name, param in net.collect_params().items()}
        onp.savez(path, x=x, y=y, **SETTINGS, **weights)
        step = training_models.training_step(net, **SETTINGS, hybridize=not eager)
    return step, x, y


def parsed_options(description, models):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("peer_python", help="an interpreter that has PyTorch")
    parser.add_argument("models", nargs="*", default=models)
    parser.add_argument("--eager", action="store_true", help="do not hybridize")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--role", nargs=3, help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    options = parsed_options(__doc__, ["mlp", "cnn", "resnet18", "lstm", "scan"])
    if options.role:
        step, x, y = ready(*options.role, options.eager)
        serve(lambda: step(x, y))
        return
    ratios = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            rest = __file__, *sys.argv[1:], "--role"
            contenders = {
                role: Contender(
                    [python, *rest, role, model, Path(folder, "task.npz")], options.threads
                )
                for role, python in (("minigluon", sys.executable), ("torch", options.peer_python))
            }
            results = race(contenders, options.rounds)
        ratios.append(results["torch"]["time"] / results["minigluon"]["time"])
        figures = (
            f"{name} {x['time'] * 1e3:7.2f} ms {x['peak']:4.0f} MB" for name, x in results.items()
        )
        print(f"{model:9}", *figures, f"{ratios[-1]:5.2f}×", sep="   ", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
