"""Blocks that change an image of (height, width, channels) together with its bounding boxes."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as onp

from minigluon import image
from minigluon.core import random
from minigluon.core.array import from_values, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data, as_tuple, floating
from minigluon.data.vision import boxes
from minigluon.data.vision.transforms import probability
from minigluon.formats import image_lists
from minigluon.graph.faces import call_plainly
from minigluon.nn.block import Block
from minigluon.ops.image import filters, geometry

__all__ = [
    "BboxLabelTransform",
    "ImageBboxCrop",
    "ImageBboxRandomCropWithConstraints",
    "ImageBboxRandomExpand",
    "ImageBboxRandomFlipLeftRight",
    "ImageBboxResize",
]

Sample: TypeAlias = "tuple[ndarray, Data]"


class BoxTransform(Block):
    """Changes an image and its boxes, with the probability `p`."""

    def __init__(self, p: float = 1) -> None:
        super().__init__()
        self.p = probability(p)

    def change(self, img: ndarray, bbox: Data) -> Sample:
        """The new image and boxes."""
        raise NotImplementedError

    def forward(self, img: ndarray, bbox: Any) -> Any:
        def run(args: tuple[Any, ...], _: object) -> tuple[ndarray, ndarray]:
            given = onp.asarray(args[1])
            changed, rows = self.change(args[0], given)
            dtype = given.dtype if rows.dtype.kind != "f" else floating(given.dtype)
            return changed, from_values(rows, dtype, img.device)

        return call_plainly(run, (img, bbox), {}) if geometry.by_chance(self.p) else (img, bbox)


def _cut(img: ndarray, crop: Any) -> ndarray:
    return geometry.crop(img, **dict(zip(("x", "y", "width", "height"), crop, strict=True)))


class ImageBboxRandomFlipLeftRight(BoxTransform):
    """Mirrors both with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def change(self, img: ndarray, bbox: Data) -> Sample:
        return img[..., ::-1, :], boxes.bbox_flip(bbox, geometry.size_of(img), flip_x=True)


class ImageBboxCrop(BoxTransform):
    """Cuts out `crop`, which is (left, top, width, height). A smaller image stays as it is.

    A box whose centre is outside the crop is dropped, unless `allow_outside_center`.
    """

    def __init__(self, crop: Any, allow_outside_center: bool = False) -> None:
        super().__init__()
        if len(crop) != 4 or min(crop[:2]) < 0 or min(crop[2:]) < 1:
            raise ArgumentError(f"crop is {crop}; expected (left, top, width, height)")
        self._crop, self._allow_outside_center = tuple(map(int, crop)), allow_outside_center

    def change(self, img: ndarray, bbox: Data) -> Sample:
        if (onp.add(self._crop[:2], self._crop[2:]) > geometry.size_of(img)).any():
            return img, bbox
        return _cut(img, self._crop), boxes.bbox_crop(bbox, self._crop, self._allow_outside_center)


class ImageBboxRandomCropWithConstraints(BoxTransform):
    """With the probability `p`, cuts out what `bbox_random_crop_with_constraints` chooses."""

    def __init__(
        self,
        p: float = 0.5,
        min_scale: float = 0.3,
        max_scale: float = 1,
        max_aspect_ratio: float = 2,
        constraints: boxes.Constraints = None,
        max_trial: int = 50,
    ) -> None:
        super().__init__(p)
        self._limits = min_scale, max_scale, max_aspect_ratio, constraints, max_trial

    def change(self, img: ndarray, bbox: Data) -> Sample:
        size = geometry.size_of(img)
        kept, crop = boxes.bbox_random_crop_with_constraints(bbox, size, *self._limits)
        return _cut(img, crop), kept


class ImageBboxRandomExpand(BoxTransform):
    """With the probability `p`, puts the image on a canvas of `fill`, up to `max_ratio` as large.

    With `keep_ratio`, the canvas has the image's proportions.
    """

    def __init__(
        self, p: float = 0.5, max_ratio: float = 4, fill: Any = 0, keep_ratio: bool = True
    ) -> None:
        super().__init__(p)
        self._max_ratio, self._keep_ratio = max(1, max_ratio), keep_ratio
        self._fill = tuple(map(float, as_tuple(fill)))

    def change(self, img: ndarray, bbox: Data) -> Sample:
        rng, size = random.generator(random.next_key()), onp.array(geometry.size_of(img))
        ratios = rng.uniform(1, self._max_ratio, 1 if self._keep_ratio else 2)
        room = (size * ratios).astype(int) - size
        left, top = rng.integers(room, endpoint=True).tolist()
        margins = top, int(room[1]) - top, left, int(room[0]) - left
        canvas = geometry.frame(img, margins=margins, value=self._fill)
        return canvas, boxes.bbox_translate(bbox, left, top)


class ImageBboxResize(BoxTransform):
    """Resizes both. `interp` is as in `mx.image`, or -1 for a random method."""

    def __init__(self, width: int, height: int, interp: int = 1) -> None:
        super().__init__()
        self._size, self._interp = (width, height), filters.RANDOM if interp == -1 else interp

    def change(self, img: ndarray, bbox: Data) -> Sample:
        resized = image.imresize(img, *self._size, self._interp)
        return resized, boxes.bbox_resize(bbox, geometry.size_of(img), self._size)


class BboxLabelTransform(BoxTransform):
    """From a record's flat label to rows of (x1, y1, x2, y2, class, ...), for boxes with an area.

    The label starts with the length of its header and that of each object, which is (class, x1,
    y1, x2, y2, ...). With `coord_normalized` those are shares of the image, and become pixels.
    """

    def __init__(self, coord_normalized: bool = True) -> None:
        super().__init__()
        self._coord_normalized = coord_normalized

    def change(self, img: ndarray, bbox: Data) -> Sample:
        objects = image_lists.objects_in(bbox)
        rows = objects[:, [1, 2, 3, 4, 0, *range(5, objects.shape[1])]]
        if self._coord_normalized:
            rows = boxes.bbox_resize(rows, (1, 1), geometry.size_of(img))
        return img, rows
