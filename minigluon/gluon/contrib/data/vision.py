"""Loaders with augmentation built in, and transforms of images with bounding boxes."""

from minigluon import aliases
from minigluon.data.vision import box_transforms, boxes, loaders
from minigluon.data.vision.box_transforms import *  # noqa: F403
from minigluon.data.vision.boxes import *  # noqa: F403
from minigluon.data.vision.loaders import *  # noqa: F403

__all__ = [*box_transforms.__all__, *boxes.__all__, *loaders.__all__]  # noqa: PLE0604

__getattr__ = aliases.gathering(__name__, "bbox dataloader transforms utils")
