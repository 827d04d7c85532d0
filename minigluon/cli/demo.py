"""Train a small CNN on Fashion-MNIST, then hybridize, export, re-import and quantize it."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tqdm import tqdm

import minigluon as mx
from minigluon import autograd, gluon, nn, np, npx
from minigluon.backends.cpu.kernels.target import current_target
from minigluon.cli.options import positive
from minigluon.contrib.quantization import quantize_net
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import FormatError
from minigluon.core.registry import GPUS
from minigluon.core.thread_count import thread_count
from minigluon.data import ArrayDataset, DataLoader
from minigluon.data.vision import SAMPLE_FOLDER, FashionMNIST

_CLASSES = 10
_TRAINING_BATCH, _TEST_BATCH = 64, 100
_CALIBRATION_BATCHES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=SAMPLE_FOLDER,
        metavar="DIR",
        help="a folder with the four IDX files (default: the sample in the package)",
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="default: cpu")
    parser.add_argument("--epochs", type=positive, default=6, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--output", type=Path, metavar="DIR", help="keep the model files here")


def load(folder: Path, *, train: bool) -> ArrayDataset:
    source = FashionMNIST(folder, train)
    if not len(source) or source.labels.max() >= _CLASSES:
        raise FormatError(f"'{folder}' must hold images with labels below {_CLASSES}")
    return ArrayDataset(np.array(source.images).transpose(0, 3, 1, 2) / 255, source.labels)


def build(device: Device) -> nn.HybridSequential:
    net = nn.HybridSequential()
    for channels in (32, 64):
        net.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.BatchNorm())
        net.add(nn.Activation("relu"), nn.MaxPool2D())
    net.add(nn.Dense(128, activation="relu"), nn.Dropout(0.3), nn.Dense(_CLASSES))
    net.initialize(mx.init.Xavier(), device)
    return net


def train(net: nn.HybridBlock, batches: DataLoader, epochs: int, device: Device) -> None:
    steps = epochs * len(batches)
    schedule = mx.lr_scheduler.CosineScheduler(steps)
    trainer = gluon.Trainer(
        net.collect_params(), "adam", {"learning_rate": 2e-3, "lr_scheduler": schedule}
    )
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize()
    loss_of.hybridize()
    for epoch in range(1, epochs + 1):
        title, mean_loss = f"epoch {epoch}/{epochs}", gluon.metric.Loss()
        for images, labels in tqdm(batches, title, leave=False, unit="batch", disable=None):
            with autograd.record():
                loss = loss_of(net(images.to_device(device)), labels.to_device(device))
            loss.backward()
            trainer.step(len(images))
            mean_loss.update(None, loss)
        print(f"{title}, loss {mean_loss.get()[1]:.3f}", file=sys.stderr)


def evaluate(net: nn.Block, batches: DataLoader, device: Device) -> tuple[float, float]:
    """Accuracy, and images a second. The first pass compiles; the second is timed."""
    accuracy, images = gluon.metric.Accuracy(), []
    for batch, labels in batches:
        images.append(batch.to_device(device))
        accuracy.update(labels, net(images[-1]))
    start = time.perf_counter()
    for batch in images:
        net(batch)
    npx.waitall()
    return accuracy.get()[1], sum(map(len, images)) / (time.perf_counter() - start)


def round_trip(net: nn.HybridBlock, prefix: Path, device: Device) -> tuple[nn.SymbolBlock, int]:
    """The network as read back from its files, and their size."""
    symbol_file, params_file = net.export(prefix)
    size = sum(Path(name).stat().st_size for name in (symbol_file, params_file) if name)
    return nn.SymbolBlock.imports(symbol_file, "data", params_file, device), size


def run(arguments: argparse.Namespace) -> None:
    device = resolve_device(Device(arguments.device))
    mx.random.seed(arguments.seed)
    training_set, test_set = (load(arguments.data, train=train) for train in (True, False))
    training = DataLoader(training_set, _TRAINING_BATCH, shuffle=True)
    test = DataLoader(test_set, _TEST_BATCH)
    print(
        f"Fashion-MNIST (Zalando): {len(training_set):,} training and {len(test_set):,} test images"
    )
    on_cpu = f"{current_target().name}, threads: {thread_count()}"
    print(f"Kernels: {GPUS[device.memory].name if device.memory in GPUS else on_cpu}", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.output or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        net = build(device)
        train(net, training, arguments.epochs, device)
        imported, float_size = round_trip(net, folder / "fashion", device)
        quantized = quantize_net(
            imported,
            calib_data=training,
            calib_mode="naive",
            num_calib_batches=_CALIBRATION_BATCHES,
            quantize_granularity="channel-wise",
            device=device,
        )
        int8, int8_size = round_trip(quantized, folder / "fashion-int8", device)
        net.hybridize(False)
        net.save_parameters(folder / "fashion.params")
        eager_size = (folder / "fashion.params").stat().st_size

    print(f"\n{'model':<12}{'accuracy':>10}{'images/s':>12}{'file size':>12}")
    for name, model, size in (
        ("eager", net, eager_size),
        ("hybridized", imported, float_size),
        ("INT8", int8, int8_size),
    ):
        accuracy, speed = evaluate(model, test, device)
        print(f"{name:<12}{accuracy:>10.2%}{speed:>12,.0f}{size / 1000:>9,.0f} kB")
    print("\nThe hybridized and INT8 models were exported, and read back from their files.")
    if arguments.output:
        print(f"The files are in {arguments.output}.")
