"""Image datasets."""

from minigluon.data.vision.mnist import MNIST, SAMPLE_FOLDER, FashionMNIST
