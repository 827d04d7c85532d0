"""Does GluonCV's model zoo give MXNet 1.9's outputs on minigluon, eagerly and hybridized?

    python benchmarks/gluoncv_agreement.py MXNET_PYTHON [MODEL ...]

Both this interpreter and MXNET_PYTHON need `gluoncv`. MXNet draws random weights for each model,
which reach minigluon through a .params file; nothing is downloaded. A model agrees if, for each
output, no element differs by more than 1e-3 of MXNet's largest. Each result is added to a file as
it comes, and a later run goes on from there.

This file also runs in MXNET_PYTHON, which may be as old as Python 3.8.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import itertools
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-3

# The modules of `gluoncv.model_zoo` that hold image classifiers.
CLASSIFIERS = (
    "resnet resnetv1b mobilenet mobilenetv3 cifarresnet squeezenet shufflenet alexnet vgg resnest"
    " resnext densenet googlenet inception xception yolo.darknet dla hrnet cifarwideresnet"
    " cifarresnext pruned_resnet.resnetv1b_pruned senet nasnet residual_attentionnet"
)
# A model for each other task, with the side of its input.
OTHERS = {
    "ssd_300_mobilenet0.25_voc": 300,
    "yolo3_mobilenet0.25_voc": 96,
    "fcn_resnet50_voc": 64,
    "deeplab_resnet50_ade": 64,
    "simple_pose_resnet18_v1b": 64,
}
SIDES = (64, 224, 299, 331)  # a classifier gets the first that it accepts


def classifiers() -> list[str]:
    """The first model of each family, then the second of each, and so on."""
    from gluoncv.model_zoo.model_zoo import _models  # noqa: PLC0415

    families = [
        [
            name
            for name, make in _models.items()
            if make.__module__ == f"gluoncv.model_zoo.{family}"
            and not (family == "hrnet" and name.endswith("_s"))  # those segment
        ]
        for family in CLASSIFIERS.split()
    ]
    return [name for row in itertools.zip_longest(*families) for name in row if name]


def build(name: str, side: int, is_classifier: bool) -> Any:
    from gluoncv import model_zoo  # noqa: PLC0415

    options: dict[str, Any] = {} if is_classifier else {"pretrained_base": False}
    if name.startswith(("fcn", "deeplab", "psp")):
        options["crop_size"] = side
    return model_zoo.get_model(name, pretrained=False, **options)


def outputs(result: Any) -> list[Any]:
    if isinstance(result, (list, tuple)):
        return [array for part in result for array in outputs(part)]
    return [result.asnumpy()]


# In MXNet


def randomize(net: Any, x: Any) -> None:
    """Give each parameter values that matter, such that the input still shows in the output."""
    import mxnet as mx  # noqa: PLC0415

    rng = np.random.default_rng(0)
    for name, parameter in net.collect_params().items():
        if name.endswith("weight"):  # NumPy draws faster than MXNet
            noise = rng.random(parameter.shape, np.float32) - 0.5
            parameter.set_data(mx.nd.array(noise * (24 / noise[0].size) ** 0.5))
        elif name.endswith(("gamma", "running_var", "moving_var")):
            parameter.set_data(mx.nd.random.uniform(0.7, 1.3, parameter.shape))
        elif name.endswith(("beta", "bias", "running_mean", "moving_mean")):
            parameter.set_data(mx.nd.random.normal(0, 0.1, parameter.shape))

    def rescale(norm: Any, inputs: Any) -> None:
        variance = mx.nd.random.uniform(0.7, 1.3, norm.running_var.shape)
        norm.running_var.set_data(variance * inputs[0].square().mean())

    def watch(block: Any) -> None:
        if isinstance(block, mx.gluon.nn.BatchNorm):
            hooks.append(block.register_forward_pre_hook(rescale))

    hooks: list[Any] = []
    net.apply(watch)
    outputs(net(x))
    for hook in hooks:
        hook.detach()


def record(name: str, sides: list[int], is_classifier: bool, folder: str) -> None:
    """Leave the weights, the input and the outputs in `folder`."""
    import mxnet as mx  # noqa: PLC0415

    mx.random.seed(0)
    net = build(name, sides[0], is_classifier)
    net.initialize(mx.init.Zero())
    for side in sides:
        x = mx.nd.random.normal(shape=(2, 3, side, side))
        x[1] = 2 * x[1] + mx.nd.random.normal(shape=(3, 1, 1))  # two images that look different
        try:
            outputs(net(x))
            break
        except (mx.MXNetError, ValueError):
            if side == sides[-1]:
                raise
    randomize(net, x)
    net.save_parameters(f"{folder}/weights.params")
    np.savez(f"{folder}/arrays.npz", x.asnumpy(), *outputs(net(x)))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


def serve() -> None:
    """Answer each line of arguments for `record` with what went wrong, or with null."""
    for line in sys.stdin:
        problem = None
        try:
            with contextlib.redirect_stdout(sys.stderr):
                record(*json.loads(line))
        except Exception as error:
            problem = describe(error)
        gc.collect()
        print(json.dumps(problem), flush=True)


# In minigluon


def references(python: str, jobs: list[tuple[str, list[int], bool]]) -> Iterator[tuple[Any, ...]]:
    """Each job, with the folder of MXNet's results and what went wrong there."""
    pending = iter(jobs)
    environment = {**os.environ, "MXNET_ENGINE_TYPE": "NaiveEngine"}
    environment["PYTHONPATH"] = os.environ.get("MXNET_PYTHONPATH", "")
    for first in pending:  # a new process for the first job, and after each crash
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([python, __file__, "--serve"], env=environment, **pipes) as mxnet:
            for job in itertools.chain([first], pending):
                with tempfile.TemporaryDirectory() as folder:
                    print(json.dumps([*job, folder]), file=mxnet.stdin, flush=True)
                    answer = mxnet.stdout.readline() if mxnet.stdout else ""
                    yield job, folder, json.loads(answer) if answer else "the process ended"
                if not answer:
                    break


def left_to_right(arrays: list[Any]) -> list[Any]:
    """Sort a detector's classes, scores and boxes by place, as rounding can swap close scores."""
    if [x.shape[-1] for x in arrays] != [1, 1, 4]:
        return arrays
    order = np.argsort(arrays[2][..., :1], axis=1, kind="stable")
    return [np.take_along_axis(x, order, axis=1) for x in arrays]


def difference(actual: list[Any], expected: list[Any]) -> float:
    if [x.shape for x in actual] != [x.shape for x in expected]:
        raise ValueError(f"the shapes are {[x.shape for x in actual]}")
    pairs = zip(left_to_right(actual), left_to_right(expected))  # noqa: B905
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))


def compare(name: str, is_classifier: bool, folder: str) -> dict[str, Any]:
    """`signal` is how far the two images' outputs are apart: what a wrong layer could disturb."""
    import mxnet as mx  # noqa: PLC0415

    with np.load(f"{folder}/arrays.npz") as arrays:
        x, *expected = arrays.values()
    signal = difference([y[::-1] for y in expected], expected)
    result: dict[str, Any] = {"side": x.shape[-1], "signal": signal}
    try:
        net = build(name, x.shape[-1], is_classifier)
        net.load_parameters(f"{folder}/weights.params")
        result["eager"] = difference(outputs(net(mx.nd.array(x))), expected)
        net.hybridize()
        result["hybridized"] = difference(outputs(net(mx.nd.array(x))), expected)
    except Exception as error:
        result["error"] = describe(error)
    return result


def verdict(result: dict[str, Any]) -> str:
    if "mxnet_error" in result:
        return "fails in MXNet"
    if "error" in result:
        return "fails"
    if not (result["eager"] <= TOLERANCE and result["hybridized"] <= TOLERANCE):
        return "differs"
    return "agrees" if result["signal"] > 10 * TOLERANCE else "agrees, but hardly sees its input"


def summarize(title: str, names: list[str], results: dict[str, Any]) -> None:
    verdicts = {name: verdict(results[name]) if name in results else "not run" for name in names}
    print(f"\n{title}: {len(names)} models")
    for kind in sorted(set(verdicts.values())):
        group = [name for name in names if verdicts[name] == kind]
        print(f"  {kind}: {len(group)}", *(group if kind != "agrees" else ()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="MXNet 1.9's; MXNET_PYTHONPATH becomes its PYTHONPATH")
    parser.add_argument("models", nargs="*", help="to run (again); by default all without a result")
    parser.add_argument("--results", type=Path, default=Path("gluoncv_agreement.jsonl"))
    parser.add_argument("--side", type=int, help="of the input, for a model that needs another")
    parser.add_argument("--summary", action="store_true", help="run nothing")
    options = parser.parse_intermixed_args()

    from minigluon import compat  # noqa: PLC0415

    compat.install(version="1.9")
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    results = {row["model"]: row for row in map(json.loads, lines)}
    known, jobs = classifiers(), []
    for name in options.models or [name for name in [*OTHERS, *known] if name not in results]:
        side = options.side or OTHERS.get(name, 32 if name.startswith("cifar") else None)
        jobs.append((name, [side] if side else list(SIDES), name in known))
    for job, folder, problem in references(options.python, [] if options.summary else jobs):
        name, _, is_classifier = job
        result = {"mxnet_error": problem} if problem else compare(name, is_classifier, folder)
        results[name] = {"model": name, **result}
        with options.results.open("a") as file:
            print(json.dumps(results[name]), file=file)
        print(name, verdict(result), result, flush=True)
        gc.collect()
    summarize("Classification", known, results)
    summarize("Other tasks", [name for name in {**OTHERS, **results} if name not in known], results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["MXNET_GLUON_REPO"] = "file:///nowhere/"  # a download fails at once
    serve() if sys.argv[1:] == ["--serve"] else main()
