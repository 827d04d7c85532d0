"""`ImageDetIter`, and augmenters that keep the boxes on their objects.

A label is a NumPy array with a row for each object: (class, x1, y1, x2, y2, ...), with the corners
as shares of the image.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.files import PathLike
from minigluon.core.types import Data, Shape, as_tuple
from minigluon.formats import image_lists
from minigluon.formats.validation import reading
from minigluon.graph.faces import call_plainly
from minigluon.image import augmenters, functions
from minigluon.image.augmenters import Augmenter, Settings
from minigluon.image.iterators import ImageIter
from minigluon.iterators import DataDesc
from minigluon.ops.image import geometry

# fmt: off
__all__ = [
    "CreateDetAugmenter", "CreateMultiRandCropAugmenter", "DetAugmenter", "DetBorrowAug",
    "DetHorizontalFlipAug", "DetRandomCropAug", "DetRandomPadAug", "DetRandomSelectAug",
    "ImageDetIter",
]
# fmt: on


class DetAugmenter(Settings):
    """The base of augmenters of an image and its label. The keywords become attributes."""

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """An `Augmenter` of the image that moves nothing in it."""

    def __init__(self, augmenter: Augmenter) -> None:
        self.augmenter = augmenter

    def dumps(self) -> Any:
        """The name, and what the augmenter dumps."""
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of the augmenters at random; with the probability `skip_prob`, none."""

    def __init__(self, aug_list: Sequence[DetAugmenter], skip_prob: float = 0) -> None:
        self.aug_list, self.skip_prob = list(aug_list), skip_prob

    def dumps(self) -> Any:
        """The name, and a list of what each augmenter dumps."""
        return [type(self).__name__.lower(), [each.dumps() for each in self.aug_list]]

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        rng = random.generator(random.next_key())
        if not self.aug_list or rng.random() < self.skip_prob:
            return src, label
        return self.aug_list[rng.integers(len(self.aug_list))](src, label)


class DetHorizontalFlipAug(DetAugmenter):
    """Mirrors both with the probability `p`."""

    p: float

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        if not geometry.by_chance(self.p):
            return src, label
        mirrored = label.copy()
        mirrored[:, [1, 3]] = 1 - label[:, [3, 1]]
        return src[:, ::-1], mirrored


class _Reframing(DetAugmenter):
    aspect_ratio_range: Any
    area_range: Any
    max_attempts: int

    def _frames(self, size: Data) -> Iterator[tuple[Data, Data]]:
        """Random corners and sides of a new image, in the pixels of one with this `size`."""
        rng = random.generator(random.next_key())
        for _ in range(self.max_attempts):
            ratio, area = (
                rng.uniform(*as_tuple(limits, 2))
                for limits in (self.aspect_ratio_range, self.area_range)
            )
            height = math.sqrt(area * size.prod() / ratio)
            sides = onp.rint([height * ratio, height]).astype(int).clip(1)
            room = size - sides
            yield rng.integers(room.clip(None, 0), room.clip(0), endpoint=True), sides


def _reframed(label: Data, size: Data, corner: Data, sides: Data) -> Data:
    moved = label.copy()
    moved[:, 1:5] = (label[:, 1:5] * onp.tile(size, 2) - onp.tile(corner, 2)) / onp.tile(sides, 2)
    return moved


def _areas(label: Data) -> Any:
    return (label[:, 3:5] - label[:, 1:3]).clip(0).prod(1)


class DetRandomCropAug(_Reframing):
    """A crop with a share in `area_range` of the image, if one of `max_attempts` is good.

    It holds more than `min_object_covered` of each object that it touches. Objects of which it
    holds no more than `min_eject_coverage` are dropped, and one has to stay.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        size, label = onp.array(geometry.size_of(src)), label[_areas(label) > 0]
        for corner, sides in self._frames(size):
            whole = _reframed(label, size, corner, sides)
            inside = whole.copy()
            inside[:, 1:5] = whole[:, 1:5].clip(0, 1)
            covered = _areas(inside) / _areas(whole)
            is_kept = covered > self.min_eject_coverage
            is_clean = ((covered == 0) | (covered > self.min_object_covered)).all()
            if (sides <= size).all() and is_clean and is_kept.any():
                return functions.fixed_crop(src, *corner.tolist(), *sides.tolist()), inside[is_kept]
        return src, label


class DetRandomPadAug(_Reframing):
    """Puts the image on a canvas of `pad_val` with `area_range` times its area, if it fits."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )

    def __call__(self, src: Any, label: Data) -> tuple[Any, Data]:
        size = onp.array(geometry.size_of(src))
        fitting = (frame for frame in self._frames(size) if (frame[1] >= size).all())
        corner, sides = next(fitting, (0 * size, size))
        (left, top), (right, bottom) = (-corner).tolist(), (sides - size + corner).tolist()
        frame = {"margins": (top, bottom, left, right), "value": as_tuple(self.pad_val)}
        canvas = call_plainly(lambda args, attrs: geometry.frame(*args, **attrs), (src,), frame)
        return canvas, _reframed(label, size, corner, sides)


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A random one of several `DetRandomCropAug`s. An argument that is a list has one's each."""
    settings = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    count = max(len(each) if isinstance(each, list) else 1 for each in settings)
    lists = (each if isinstance(each, list) else [each] for each in settings)
    rows = zip(*(each * count if len(each) == 1 else each for each in lists), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Shape,
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """As `CreateAugmenter`. `rand_crop` and `rand_pad` are probabilities, and `area_range` bounds
    both. The image is then resized to `data_shape`."""
    least, most = area_range
    crop = min_object_covered, aspect_ratio_range, (least, min(1, most)), min_eject_coverage
    pad = DetRandomPadAug(aspect_ratio_range, (1, max(1, most)), max_attempts, pad_val)
    steps: list[tuple[Any, DetAugmenter]] = [
        (resize > 0, DetBorrowAug(augmenters.ResizeAug(resize, inter_method))),
        (rand_crop > 0, CreateMultiRandCropAugmenter(*crop, max_attempts, 1 - rand_crop)),
        (rand_mirror, DetHorizontalFlipAug(0.5)),
        (rand_pad > 0, DetRandomSelectAug([pad], 1 - rand_pad)),
        (True, DetBorrowAug(augmenters.ForceResizeAug(data_shape[:0:-1], inter_method))),
    ]
    colours = mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray
    _, *after_the_crop = augmenters.CreateAugmenter(data_shape, 0, False, False, False, *colours)
    return [step for wanted, step in steps if wanted] + list(map(DetBorrowAug, after_the_crop))


class ImageDetIter(ImageIter):
    """As `ImageIter`, with labels of shape (batch_size, *label_shape), filled up with -1.

    A record's label starts with the length of its header and that of each object. `label_shape`
    has room for the most objects in any image. `aug_list` is by default `CreateDetAugmenter`'s.
    """

    auglist: Sequence[Any]

    def __init__(
        self,
        batch_size: int,
        data_shape: Shape,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[DetAugmenter] | None = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        if aug_list is None:
            aug_list, kwargs = CreateDetAugmenter(data_shape, **kwargs), {}
        files = path_imgrec, path_imglist, path_root, path_imgidx
        rest = imglist, data_name, label_name, "float32", last_batch_handle
        order = shuffle, part_index, num_parts
        super().__init__(batch_size, data_shape, 1, *files, *order, aug_list, *rest, **kwargs)
        shapes = [self._objects(entry).shape for entry in self._entries]
        self.label_shape = tuple(map(max, zip(*shapes, strict=True)))
        self.reshape(label_shape=self.label_shape)

    def _objects(self, entry: Any) -> Data:
        with reading(self._name(entry)):
            label = self._record(entry)[1] if self._records else entry[1]
            return image_lists.objects_in(label).astype("float32")

    def check_label_shape(self, label_shape: Shape) -> None:
        """Raise unless the shape has room for all objects."""
        rows, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < rows or label_shape[1] != width:
            raise ArgumentError(f"label_shape is {label_shape}; expected ({rows} or more, {width})")

    def reshape(self, data_shape: Shape | None = None, label_shape: Shape | None = None) -> None:
        """Change the shapes of a sample. The augmenters have to give the new `data_shape`."""
        if data_shape is not None:
            self.data_shape = tuple(data_shape)
            self.provide_data = [
                DataDesc(self.provide_data[0].name, (self.batch_size, *data_shape))
            ]
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape, name = tuple(label_shape), self.provide_label[0].name
            self.provide_label = [DataDesc(name, (self.batch_size, *label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give this iterator and `it` the larger `label_shape`, and return `it`."""
        larger = max(self.label_shape, it.label_shape)
        for each in (self, it):
            each.reshape(label_shape=larger)
        if verbose:
            print(f"label_shape is {larger}")  # noqa: T201
        return it

    def augmentation_transform(self, data: Any, label: Data) -> tuple[Any, Data]:  # type: ignore[override]
        """The image and its label after all augmenters."""
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def _sample(self, entry: Any) -> tuple[Data, Data]:
        image, objects = self.augmentation_transform(self._decoded(entry)[0], self._objects(entry))
        pixels = self.postprocess_data(image).asnumpy()
        if pixels.shape != self.data_shape:
            raise ShapeError(
                f"'{self._name(entry)}' gives shape {pixels.shape}; expected {self.data_shape}"
            )
        label = onp.full(self.label_shape, -1, "float32")
        label[: len(objects)] = objects
        return pixels, label
