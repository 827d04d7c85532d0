"""Operators on images of shape (height, width, channels), or batches of them."""

from minigluon.ops.image import color, filters, geometry, pixels
