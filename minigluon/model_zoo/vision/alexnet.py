"""AlexNet."""

from __future__ import annotations

from minigluon import nn
from minigluon.model_zoo.vision.catalogue import build, listed
from minigluon.model_zoo.vision.parts import Classifier, conv, hidden_layers

__all__ = ["AlexNet", "alexnet"]


class AlexNet(Classifier):
    """Five convolutions and three dense layers (Krizhevsky, 2014)."""

    def __init__(self, classes: int = 1000) -> None:
        features = [
            nn.Conv2D(64, 11, 4, 2, activation="relu"),
            nn.MaxPool2D(3, 2),
            conv(192, 5, bias=True, activation="relu"),
            nn.MaxPool2D(3, 2),
            *(conv(channels, 3, bias=True, activation="relu") for channels in (384, 256, 256)),
            nn.MaxPool2D(3, 2),
            nn.Flatten(),
            *hidden_layers(),
        ]
        super().__init__(features, nn.Dense(classes))


alexnet = listed("alexnet", build, "alexnet", AlexNet, ())
