"""What INT8 costs a ResNet, a MobileNetV2 and a SqueezeNet on the whole Fashion-MNIST test set.

    python benchmarks/int8_accuracy.py FOLDER_WITH_THE_IDX_FILES

Each network is trained once, and its weights are kept in `--cache`.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.contrib.quantization import quantize_net
from minigluon.data import ArrayDataset, DataLoader
from minigluon.data.vision import FashionMNIST
from minigluon.model_zoo.vision.mobilenet import RELU6, LinearBottleneck
from minigluon.model_zoo.vision.parts import branches, chain, conv, relu
from minigluon.model_zoo.vision.resnet import BasicBlockV1, ResNetV1

CLASSES, BATCH, CALIBRATION_BATCHES = 10, 100, 10


def resnet() -> nn.HybridBlock:
    return ResNetV1(BasicBlockV1, (1, 2, 2), (16, 16, 32, 64), CLASSES, thumbnail=True)


def mobilenet_v2() -> nn.HybridBlock:
    rows = (16, 16, 1, 1), (16, 24, 4, 2), (24, 24, 4, 1), (24, 32, 4, 1), (32, 32, 4, 1)
    return chain(
        *(conv(16, 3, 2), nn.BatchNorm(), RELU6()),
        *(LinearBottleneck(*row) for row in rows),
        *(conv(128, 1), nn.BatchNorm(), RELU6()),
        *(nn.GlobalAvgPool2D(), conv(CLASSES, 1), nn.Flatten()),
    )


def squeezenet() -> nn.HybridBlock:
    def unit(channels: int, size: int) -> nn.Block:
        return chain(conv(channels, size, bias=True), relu())

    def fire(width: int) -> nn.Block:
        return chain(unit(width, 1), branches(unit(2 * width, 1), unit(2 * width, 3)))

    return chain(
        *(unit(32, 3), nn.MaxPool2D(3, 2, ceil_mode=True), fire(16), fire(16)),
        *(nn.MaxPool2D(3, 2, ceil_mode=True), fire(32), fire(32)),
        *(nn.Dropout(0.1), conv(CLASSES, 1, bias=True), nn.GlobalAvgPool2D(), nn.Flatten()),
    )


NETWORKS = {build.__name__: build for build in (resnet, mobilenet_v2, squeezenet)}


def load(folder: Path, *, train: bool) -> DataLoader:
    source = FashionMNIST(folder, train)
    images = (np.array(source.images).transpose(0, 3, 1, 2) / 255 - 0.286) / 0.353
    return DataLoader(ArrayDataset(images, source.labels), BATCH, shuffle=train)


def trained(
    build: Callable[[], nn.HybridBlock], batches: DataLoader, epochs: int, cache: Path
) -> nn.HybridBlock:
    net, weights = build(), cache / f"{build.__name__}-{epochs}.params"
    net.hybridize()
    if weights.exists():
        net.load_parameters(weights)
        return net
    net.initialize(mx.init.Xavier("gaussian", "in", 2))
    schedule = mx.lr_scheduler.CosineScheduler(epochs * len(batches))
    options = {"learning_rate": 4e-3, "lr_scheduler": schedule}
    trainer = gluon.Trainer(net.collect_params(), "adam", options)
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(epochs):
        for images, labels in batches:
            with autograd.record():
                loss = loss_of(net(images), labels)
            loss.backward()
            trainer.step(len(images))
    cache.mkdir(parents=True, exist_ok=True)
    net.save_parameters(weights)
    return net


def accuracy(net: nn.Block, batches: DataLoader) -> float:
    metric = gluon.metric.Accuracy()
    for images, labels in batches:
        metric.update(labels, net(images))
    return 100 * float(metric.get()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with Fashion-MNIST's four IDX files")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "int8-accuracy"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--modes", nargs="+", default=["naive", "entropy", "percentile"])
    arguments = parser.parse_args()
    training, test = (load(arguments.folder, train=train) for train in (True, False))
    print(f"{'accuracy, %':<14}", *(f"{name:>11}" for name in ("fp32", *arguments.modes)))
    for name in arguments.networks:
        mx.random.seed(0)
        net = trained(NETWORKS[name], training, arguments.epochs, arguments.cache)
        scores = [accuracy(net, test)]
        for mode in arguments.modes:
            mx.random.seed(0)
            options = {"calib_mode": mode, "num_calib_batches": CALIBRATION_BATCHES}
            scores.append(accuracy(quantize_net(net, calib_data=training, **options), test))
        print(f"{name:<14}", *(f"{score:11.2f}" for score in scores), flush=True)


if __name__ == "__main__":
    main()
