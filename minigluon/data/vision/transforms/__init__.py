"""Blocks that prepare and vary images.

Images are (height, width, channels) up to `ToTensor` and (channels, height, width) after it; a
batch of them is treated as one, with one random choice. Further arguments, such as labels, pass
through. Sizes and `interpolation` are as in `mx.image`.
"""

from minigluon.data.vision.transforms.color import *
from minigluon.data.vision.transforms.composition import *
from minigluon.data.vision.transforms.conversion import *
from minigluon.data.vision.transforms.geometry import *
