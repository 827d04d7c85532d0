"""Image datasets, from local files, and transforms."""

from minigluon.data.vision import transforms as transforms
from minigluon.data.vision.datasets import *
