"""Operators on images of shape (height, width, channels), or batches of them."""

from minigluon.ops.image import color, geometry, pixels, resampling

__all__ = ["color", "geometry", "pixels", "resampling"]
