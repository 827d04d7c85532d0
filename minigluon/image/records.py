"""`mx.io.ImageRecordIter`: an `ImageIter` with the options of MXNet's native reader."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as onp

from minigluon.core import random
from minigluon.core.array import from_values, ndarray
from minigluon.core.errors import ArgumentError, UnsupportedError
from minigluon.core.files import PathLike
from minigluon.core.types import Shape, as_dtype
from minigluon.image import distortions, functions
from minigluon.image.iterators import ImageIter
from minigluon.iterators import DataDesc, RoundingIter
from minigluon.ops.image import color
from minigluon.ops.image.geometry import by_chance
from minigluon.ops.random import random_key

_WITHOUT_EFFECT = {
    "shuffle_chunk_size",
    "shuffle_chunk_seed",
    "preprocess_threads",
    "prefetch_buffer",
    "verbose",
    "ctx",
    "device_id",
}


def _uniform(low: float, high: float) -> float:
    return float(random.generator(random.next_key()).uniform(low, high))


def _within(limit: float) -> float:
    return _uniform(-limit, limit)


@dataclass
class _Recipe:
    """From a decoded image to one of `size`, (width, height). The steps are in this order."""

    size: tuple[int, int]
    inter_method: int = 1
    resize: int = -1
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_img_size: float = 0
    max_img_size: float = 1e10
    max_shear_ratio: float = 0
    max_rotate_angle: int = 0
    rotate: int = -1
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    min_crop_size: int = -1
    max_crop_size: int = -1
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mirror: bool = False
    rand_mirror: bool = False
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0
    scale: float = 1

    def __post_init__(self) -> None:
        self.area, most = (self.min_random_area, self.max_random_area), self.max_aspect_ratio
        least = self.min_aspect_ratio
        self.ratio = (1 - most, 1 + most) if least is None else (least, most)
        if not self.random_resized_crop and self.area != (1, 1):
            raise ArgumentError("a random area needs random_resized_crop=True")
        self.mean, self.std = (
            (self.mean_r, self.mean_g, self.mean_b),
            (self.std_r, self.std_g, self.std_b),
        )

    def _warped(self, x: ndarray) -> ndarray:
        scales, ratios = (self.min_random_scale, self.max_random_scale), self.ratio
        if self.random_resized_crop:
            scales = ratios = 1, 1
        limits, turns = (self.min_img_size, self.max_img_size), self.max_rotate_angle
        is_plain = (scales, ratios, limits) == ((1, 1), (1, 1), (0, 1e10))
        if is_plain and not (self.max_shear_ratio or turns or self.rotate > 0):
            return x
        scale, ratio = _uniform(*scales), _uniform(*ratios)
        degrees = self.rotate if self.rotate > 0 else math.floor(_uniform(-turns, turns + 1))
        width, height = (int(onp.clip(scale * side, *limits)) for side in x.shape[1::-1])
        zoom = 2 * scale / (1 + ratio), 2 * scale * ratio / (1 + ratio)
        distortion = zoom, _within(self.max_shear_ratio), degrees, self.fill_value
        return from_values(distortions.warped(x.asnumpy(), (width, height), *distortion))

    def _cropped(self, x: ndarray) -> ndarray:
        crop = functions.random_crop if self.rand_crop else functions.center_crop
        if self.max_crop_size > 0 and not self.random_resized_crop:
            side = int(_uniform(max(self.min_crop_size, 1), self.max_crop_size + 1))
            return functions.imresize(crop(x, (side, side))[0], *self.size, self.inter_method)
        if self.random_resized_crop:
            return functions.random_size_crop(
                x, self.size, self.area, self.ratio, self.inter_method
            )[0]
        old = x.shape[1], x.shape[0]
        zoom = max(new / side for new, side in zip(self.size, old, strict=True))
        if zoom > 1:
            width, height = (
                max(int(side * zoom), new) for new, side in zip(self.size, old, strict=True)
            )
            x = functions.imresize(x, width, height, self.inter_method)
        return crop(x, self.size)[0]

    def __call__(self, image: ndarray) -> ndarray:
        x, pad = image.as_np_ndarray(), self.pad
        if self.resize > 0:
            x = functions.resize_short(x, self.resize, self.inter_method)
        x = self._warped(x)
        if pad:
            x = functions.copyMakeBorder(x, pad, pad, pad, pad, value=self.fill_value)
        x = self._cropped(x)
        jitter = {name: getattr(self, name) for name in ("brightness", "contrast", "saturation")}
        if any(jitter.values()):
            x = color.jitter(random_key(), x, **jitter)
        if any(shifts := (self.random_h, self.random_s, self.random_l)) and x.shape[-1] == 3:
            x = from_values(distortions.shifted_hsl(x.asnumpy(), *map(_within, shifts)))
        if self.pca_noise:
            x = color.lighting(random_key(), x, std=self.pca_noise)
        if self.mirror or (self.rand_mirror and by_chance(0.5)):
            x = x[:, ::-1]
        channels = x.shape[-1]
        if self.max_random_contrast or self.max_random_illumination:
            x = functions.color_normalize(x, self.mean[:channels])
            x = x * (1 + _within(self.max_random_contrast)) + _within(self.max_random_illumination)
            return functions.color_normalize(x, 0, self.std[:channels]) * self.scale
        return functions.color_normalize(x, self.mean[:channels], self.std[:channels]) * self.scale


class ImageRecordIter(ImageIter, RoundingIter):
    """Batches of the images in a RecordIO file, as (value - mean) / std × scale.

    Its steps, with their options:

    1. `resize` of the shorter side, by `inter_method`.
    2. A warp, within `min_` and `max_random_scale`, `_aspect_ratio` and `_img_size`, by
       `max_shear_ratio`, and by `max_rotate_angle` or `rotate`. Then `pad`. Both use `fill_value`.
    3. A crop at the centre, or `rand_crop`; perhaps of a side within `min_` and `max_crop_size`.
       Or `random_resized_crop`, within `min_` and `max_random_area` and `_aspect_ratio`.
    4. `brightness`, `contrast` and `saturation`; `random_h`, `_s` and `_l`; `pca_noise`.
    5. `mirror` or `rand_mirror`.
    6. `mean_r` to `std_b`, `max_random_contrast` and `_illumination`, and `scale`.

    The last batch is filled up from the start of the next epoch, which with `round_batch` begins
    after those. `seed` fixes the shuffled order, and `mx.random.seed` the augmentation. It reads
    in the calling thread, and shuffles the whole file: `preprocess_threads`, `prefetch_buffer`,
    `shuffle_chunk_size` and `_seed`, `verbose`, `ctx` and `device_id` have no effect.
    """

    def __init__(
        self,
        *,
        path_imgrec: PathLike,
        data_shape: Shape,
        batch_size: int,
        round_batch: bool = True,
        seed: int = 0,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        shared = "path_imgidx label_width shuffle part_index num_parts data_name label_name"
        source = {name: options.pop(name) for name in shared.split() if name in options}
        options = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT}
        for name in options.keys() - {field.name for field in fields(_Recipe)[1:]}:
            raise UnsupportedError(
                f"ImageRecordIter has no option {name!r}; for other augmentations, use "
                "gluon.data.vision.ImageRecordDataset with transforms and a DataLoader"
            )
        recipe = _Recipe((data_shape[-1], data_shape[-2]), **options)
        dtype = as_dtype(dtype)
        if dtype.kind != "f" and (any(recipe.mean) or {*recipe.std, recipe.scale} != {1}):
            raise ArgumentError(f"{dtype} images cannot be normalized; leave out dtype")
        self._begin(round_batch, seed)
        super().__init__(
            batch_size, data_shape, path_imgrec=path_imgrec, aug_list=[recipe], **source
        )
        self.provide_data = [DataDesc(*self.provide_data[0], dtype.type)]

    def _part(self, entries: list[Any], index: int, count: int) -> list[Any]:
        return entries[index * len(entries) // count : (index + 1) * len(entries) // count]
