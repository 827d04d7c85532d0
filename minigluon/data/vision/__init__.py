"""Image datasets, from local files, and transforms."""

from minigluon.data.vision import transforms as transforms
from minigluon.data.vision.cifar import CIFAR10 as CIFAR10, CIFAR100 as CIFAR100
from minigluon.data.vision.files import (
    ImageFolderDataset as ImageFolderDataset,
    ImageListDataset as ImageListDataset,
    ImageRecordDataset as ImageRecordDataset,
)
from minigluon.data.vision.mnist import (
    MNIST as MNIST,
    SAMPLE_FOLDER as SAMPLE_FOLDER,
    FashionMNIST as FashionMNIST,
)
