"""Image datasets, from local files, and transforms."""

from minigluon.data.vision import transforms
from minigluon.data.vision.cifar import CIFAR10, CIFAR100
from minigluon.data.vision.files import ImageFolderDataset, ImageListDataset, ImageRecordDataset
from minigluon.data.vision.mnist import MNIST, SAMPLE_FOLDER, FashionMNIST
