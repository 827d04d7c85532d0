"""Do whole MXNet 1.x projects train as they do in MXNet 1.9.1, and how fast?

    python benchmarks/legacy_projects.py MXNET_PYTHON SOURCES [PROJECT ...]

SOURCES holds unedited checkouts named gluon-nlp (0.10, with its extension built), gluon-cv, sockeye
(2.3), insightface and mxnet (1.9.1). Both interpreters need those projects' requirements, and NumPy
1; `--mxnet-path` and `--path` add folders to their `PYTHONPATH`s. Each project trains some steps on
made-up data, from weights that follow from their names. Nothing is downloaded.

This file also runs in MXNET_PYTHON, which may be as old as Python 3.8.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import random
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

STEPS = 8
PROJECTS: dict[str, Callable[[Any, Path], Iterator[float]]] = {}
_clock: list[float] = []  # when each update ended


def project(function: Callable[[Any, Path], Iterator[float]]) -> Any:
    PROJECTS[function.__name__] = function
    return function


def prepare(mx: Any) -> None:
    """Make random first weights the same in both frameworks, and time the updates."""
    fill = mx.init.Initializer.__call__

    def by_name(self: Any, name: str, array: Any) -> None:
        fill(self, name, array)
        if array.ndim > 1 and array.asnumpy().std() > 0:
            draws = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(array.shape)
            array[:] = (draws / np.sqrt(2 * draws[0].size)).astype("float32")

    def timed(update: Callable[..., None]) -> Callable[..., None]:
        def method(*args: Any, **kwargs: Any) -> None:
            update(*args, **kwargs)
            mx.nd.waitall()
            _clock.append(time.perf_counter())

        return method

    mx.init.Initializer.__call__ = by_name
    mx.gluon.Trainer.step = timed(mx.gluon.Trainer.step)
    mx.mod.Module.update = timed(mx.mod.Module.update)
    vars(np).update(float=float, int=int, bool=bool)  # which these projects still use
    random.seed(0)
    np.random.seed(0)


def logged(pattern: str, script: Path | str, arguments: str) -> Iterator[float]:
    """Run a script or a module, and find the losses in what it logs."""
    lines: list[str] = []
    handle = logging.Logger.handle

    def keep(self: logging.Logger, record: logging.LogRecord) -> None:
        lines.append(record.getMessage())
        handle(self, record)

    logging.Logger.handle = keep  # type: ignore[method-assign]
    sys.argv = [str(script), *arguments.split()]
    with suppress(SystemExit):
        if isinstance(script, Path):
            sys.path.insert(0, str(script.parent))
            runpy.run_path(str(script), run_name="__main__")
        else:
            runpy.run_module(script, run_name="__main__")
    return map(float, re.findall(pattern + r"=([\d.]+)", "\n".join(lines)))


def write_sentences(path: str, count: int, longest: int) -> None:
    words = np.random.RandomState(0)
    rows = (words.randint(30, size=words.randint(3, longest)) for _ in range(count))
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(" ".join(f"w{n}" for n in row) + " \n" for row in rows))


def write_images(mx: Any, stem: str, count: int, side: int) -> None:
    Path(stem).parent.mkdir(exist_ok=True)
    file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for number, pixels in enumerate(np.random.randint(256, size=(count, side, side, 3))):
        header = mx.recordio.IRHeader(0, number % 10, number, 0)
        file.write_idx(number, mx.recordio.pack_img(header, pixels.astype("uint8"), 3, ".png"))
    file.close()


def on_cpu(mx: Any, arrays: Any) -> list[Any]:
    """Batches lie in shared memory, which MXNet counts as another device."""
    return [array.as_in_context(mx.cpu()) for array in arrays]


def detection_data(mx: Any, count: int) -> Any:
    images = np.random.randint(256, size=(count, 128, 128, 3))
    boxes = np.array([[30, 20, 64, 52, 1, 0], [60, 50, 94, 84, 0, 0]], "float32")
    return mx.gluon.data.SimpleDataset([(mx.nd.array(x, dtype="uint8"), boxes) for x in images])


@project
def bert(mx: Any, sources: Path) -> Iterator[float]:
    sys.path.insert(0, str(sources / "gluon-nlp/src"))
    import gluonnlp as nlp  # noqa: PLC0415

    sizes = {"units": 128, "hidden_size": 512, "num_heads": 4, "max_length": 64}
    encoder = nlp.model.BERTEncoder(num_layers=2, dropout=0, **sizes)
    body = nlp.model.BERTModel(encoder, 500, 2, 128, 128, use_decoder=False, use_classifier=False)
    net, loss_of = nlp.model.BERTClassifier(body, 2), mx.gluon.loss.SoftmaxCELoss()
    net.initialize(mx.init.Normal(0.02))
    net.hybridize(static_alloc=True)
    params = net.collect_params()
    trainer = mx.gluon.Trainer(params, "bertadam", {"learning_rate": 1e-3, "wd": 0.01})
    rows = [(np.random.randint(500, size=20 + n % 29), n % 2) for n in range(16 * STEPS)]
    batchify = nlp.data.batchify
    padded = batchify.Tuple(batchify.Pad(pad_val=0, ret_length=True), batchify.Stack())
    for inputs, labels in mx.gluon.data.DataLoader(rows, 16, batchify_fn=padded):
        words, lengths, labels = on_cpu(mx, [*inputs, labels])  # noqa: PLW2901
        with mx.autograd.record():
            scores = net(words, mx.nd.zeros_like(words), lengths.astype("float32"))
            loss = loss_of(scores, labels.astype("float32")).mean()
        loss.backward()
        nlp.utils.clip_grad_global_norm([x for x in params.values() if x.grad_req != "null"], 1)
        trainer.step(1)
        yield loss.asscalar()


@project
def awd_lstm(mx: Any, sources: Path) -> Iterator[float]:
    sys.path.insert(0, str(sources / "gluon-nlp/src"))
    import gluonnlp as nlp  # noqa: PLC0415

    # Its dropout of weights is in use, but too rare to drop one.
    net = nlp.model.train.AWDRNN("lstm", 500, 100, 200, 2, True, 0, 1e-12, 0, 0, 0)
    net.initialize(mx.init.Xavier())
    loss_of = nlp.loss.ActivationRegularizationLoss(2), mx.gluon.loss.SoftmaxCELoss()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 10, "wd": 1e-6})
    states = net.begin_state(batch_size=16, func=mx.nd.zeros)
    for words in mx.nd.array(np.random.randint(50, size=(STEPS, 36, 16))):
        with mx.autograd.record():
            scores, states, _, dropped = net(words[:-1], [[x.detach() for x in s] for s in states])
            loss = loss_of[1](scores, words[1:]).mean() + loss_of[0](*dropped)
        loss.backward()
        mx.gluon.utils.clip_global_norm([x.grad() for x in net.collect_params().values()], 0.25)
        trainer.step(1)
        yield loss.asscalar()


@project
def faster_rcnn(mx: Any, sources: Path) -> Iterator[float]:
    sys.path.insert(0, str(sources / "gluon-cv"))
    from gluoncv import data, model_zoo  # noqa: PLC0415
    from gluoncv.model_zoo.rcnn.faster_rcnn import data_parallel  # noqa: PLC0415

    for F in (mx.nd, mx.sym):  # the frameworks' random numbers would sample other proposals
        F.random.uniform = lambda *_, shape, F=F: F.arange(shape[0])
    base = model_zoo.resnet18_v1b(use_global_stats=True)
    features = mx.gluon.nn.HybridSequential()
    features.add(
        base.conv1, base.bn1, base.relu, base.maxpool, base.layer1, base.layer2, base.layer3
    )
    net = model_zoo.FasterRCNN(
        *(features, base.layer4, ["a", "b"]),
        short=128,
        max_size=128,
        train_patterns=".*dense|.*rpn|.*layers[234]_conv",
        roi_mode="align",
        roi_size=(4, 4),
        rpn_channel=64,
        alloc_size=(16, 16),
        scales=(2, 4),
        rpn_train_pre_nms=200,
        rpn_train_post_nms=30,
        rpn_min_size=1,
        num_sample=32,
        pos_ratio=0.5,
        max_num_gt=2,
    )
    net.initialize(mx.init.Xavier())
    transform = data.transforms.presets.rcnn.FasterRCNNDefaultTrainTransform(
        net.short, net.max_size, net, ashape=net.ashape
    )
    batchify = data.batchify.FasterRCNNTrainBatchify(net, 1)
    samples = detection_data(mx, STEPS).transform(transform)
    net.collect_params().setattr("grad_req", "null")
    net.collect_train_params().setattr("grad_req", "write")
    options = {"learning_rate": 1e-3, "momentum": 0.9, "wd": 1e-4}
    trainer, losses = mx.gluon.Trainer(net.collect_train_params(), "sgd", options), mx.gluon.loss
    parts = losses.SigmoidBCELoss(), losses.HuberLoss(1 / 9), losses.SoftmaxCELoss()
    task = data_parallel.ForwardBackwardTask(net, trainer, *parts, losses.HuberLoss(), 1.0, False)
    net.hybridize()
    for batch in mx.gluon.data.DataLoader(samples, 1, batchify_fn=batchify):
        results = task.forward_backward(
            on_cpu(mx, [x[0] if isinstance(x, (list, tuple)) else x for x in batch])
        )
        trainer.step(1)
        yield sum(part.asscalar() for part in results[:4])


@project
def yolo(mx: Any, sources: Path) -> Iterator[float]:
    sys.path.insert(0, str(sources / "gluon-cv"))
    from gluoncv import data, model_zoo  # noqa: PLC0415

    net = model_zoo.get_model(
        "yolo3_mobilenet0.25_custom", classes=["a", "b"], pretrained_base=False
    )
    net.initialize(mx.init.Xavier())
    transform = data.transforms.presets.yolo.YOLO3DefaultTrainTransform
    fields = [*(data.batchify.Stack() for _ in range(6)), data.batchify.Pad(pad_val=-1)]
    batches = data.dataloader.RandomTransformDataLoader(
        [_Seeded(transform(side, side, net)) for side in (96, 128, 160)],
        *(detection_data(mx, 4 * STEPS), 2, 4),
        batchify_fn=data.batchify.Tuple(*fields),
        num_workers=2,
    )
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-5})
    net.hybridize()
    for batch in batches:
        images, *targets, boxes = on_cpu(mx, batch)
        with mx.autograd.record():
            loss = sum(net(images, boxes, *targets))
        loss.backward()
        trainer.step(4)
        yield loss.mean().asscalar()


class _Seeded:
    """A transform whose choices follow from the image, whichever worker gets it."""

    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __call__(self, image: Any, boxes: Any) -> Any:
        random.seed(seed := zlib.crc32(image.asnumpy().tobytes()))
        np.random.seed(seed)
        return self._transform(image, boxes)


@project
def sockeye(mx: Any, sources: Path) -> Iterator[float]:
    """Its last number is the score of a translation from the checkpoint."""
    sys.path.insert(0, str(sources / "sockeye"))
    write_sentences("data/text", 200, 10)
    Path("data/line").write_text("w1 w2 w3\n")
    dropout = "".join(f" --transformer-dropout-{x} 0" for x in ("attention", "act", "prepost"))
    yield from logged(
        "(?:ppl|perplexity)",
        "sockeye.train",
        "-s data/text -t data/text -vs data/text -vt data/text -o model --use-cpu --num-layers 2"
        " --num-embed 64 --transformer-model-size 64 --transformer-feed-forward-num-hidden 256"
        " --transformer-attention-heads 4 --batch-size 20 --batch-type sentence --max-seq-len 11"
        f" --max-updates {2 * STEPS} --checkpoint-interval 4"
        " --decode-and-evaluate 0 --no-bucketing"
        f" --initial-learning-rate 0.003 --embed-dropout 0 {dropout}",
    )
    options = "-m model --use-cpu -i data/line -o data/out --output-type translation_with_score"
    yield from logged("none", "sockeye.translate", options)
    yield float(Path("data/out").read_text().split()[0])


@project
def arcface(mx: Any, sources: Path) -> Iterator[float]:
    folder = sources / "insightface/recognition/arcface_mxnet"
    write_images(mx, "faces/train", 64, 112)
    settings = (
        f"dataset.emore.update(dataset_path='faces', num_classes=10)\nconfig.max_steps={STEPS}"
    )
    Path("config.py").write_text(f"{(folder / 'sample_config.py').read_text()}\n{settings}\n")
    sys.path.insert(0, ".")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    options = "--network y1 --loss arcface --per-batch-size 4 --frequent 1 --lr 0.00001"
    return logged("lossvalue", folder / "train.py", options)


@project
def module_resnet(mx: Any, sources: Path) -> Iterator[float]:
    write_images(mx, "data/cifar10_train", 32, 28)  # one batch, so that its order does not matter
    write_images(mx, "data/cifar10_val", 32, 28)
    return logged(
        "cross-entropy",
        sources / "mxnet/example/image-classification/train_cifar10.py",
        f"--num-layers 20 --batch-size 32 --num-examples 32 --num-epochs {STEPS} --loss ce"
        " --pad-size 0 --random-crop 0 --random-mirror 0 --lr 0.01 --model-prefix resnet",
    )


@project
def module_bucketing(mx: Any, sources: Path) -> Iterator[float]:
    for part in ("train", "test"):
        write_sentences(f"data/sherlockholmes.{part}.txt", 200, 19)
    script = sources / "mxnet/example/rnn/bucketing/lstm_bucketing.py"
    return logged("perplexity", script, "--num-epochs 3 --mom 0.9")


def run_here(name: str, sources: Path, is_ours: bool) -> None:
    if is_ours:
        from minigluon import compat  # noqa: PLC0415

        compat.install("1.9")
    import mxnet  # noqa: PLC0415

    prepare(mxnet)
    losses = [float(loss) for loss in PROJECTS[name](mxnet, sources)]
    step = statistics.median(np.diff(_clock))
    Path("result.json").write_text(json.dumps({"losses": losses, "step": step}))


def run_in(python: str, path: str, name: str, sources: Path, is_ours: bool) -> dict[str, Any]:
    command = [
        python,
        __file__,
        python,
        str(sources),
        name,
        "--here",
        "ours" if is_ours else "mxnet",
    ]
    paths = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH") if is_ours else ""]))
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONPATH": paths}
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, check=False
        )
        if not Path(folder, "result.json").exists():
            raise RuntimeError(f"{name} failed in {python}:\n{done.stderr.decode()[-3000:]}")
        return dict(json.loads(Path(folder, "result.json").read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mxnet_python")
    parser.add_argument("sources", type=lambda path: Path(path).absolute())
    parser.add_argument("names", nargs="*", metavar="PROJECT", help=", ".join(PROJECTS))
    parser.add_argument("--mxnet-path", default="")
    parser.add_argument("--path", default="")
    parser.add_argument("--here", choices=("ours", "mxnet"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        run_here(options.names[0], options.sources, options.here == "ours")
        return
    print("project           losses  first error  largest error  MXNet's step / ours")
    for name in options.names or PROJECTS:
        theirs = run_in(options.mxnet_python, options.mxnet_path, name, options.sources, False)
        ours = run_in(sys.executable, options.path, name, options.sources, True)
        errors = abs(np.array(ours["losses"]) / theirs["losses"] - 1)
        ratio = theirs["step"] / ours["step"]
        print(f"{name:17}{len(errors):7}{errors[0]:13.0e}{errors.max():15.0e}{ratio:21.2f}")


if __name__ == "__main__":
    main()
