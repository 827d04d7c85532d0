"""Reading, reshaping and augmenting images of shape (height, width, channels)."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.image.augmenters import *
from minigluon.image.detection import *
from minigluon.image.functions import *
from minigluon.image.functions import _get_interp_method
from minigluon.image.iterators import ImageIter as ImageIter

if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "image")
