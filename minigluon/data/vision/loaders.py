"""Data loaders for a record file or a list of images, with the usual augmentation built in."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError
from minigluon.core.files import PathLike
from minigluon.data import batchify
from minigluon.data.dataset import Dataset
from minigluon.data.loader import DataLoader
from minigluon.data.vision import box_transforms, transforms
from minigluon.data.vision.datasets import ImageListDataset, ImageRecordDataset
from minigluon.nn.block import Block

__all__ = ["ImageBboxDataLoader", "ImageDataLoader", "create_bbox_augment", "create_image_augment"]

# ImageNet's, for values from 0 to 1.
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _colours_and_tensor(
    jitter: tuple[float, ...], pca_noise: float, rand_gray: float, mean: Any, std: Any
) -> Iterator[Block]:
    if any(jitter):
        yield transforms.RandomColorJitter(*jitter)
    if pca_noise:
        yield transforms.RandomLighting(pca_noise)
    if rand_gray:
        yield transforms.RandomGray(rand_gray)
    yield transforms.ToTensor()
    if mean is not None or std is not None:
        yield transforms.Normalize(
            _MEAN if mean is True else 0 if mean is None else mean,
            _STD if std is True else 1 if std is None else std,
        )


def create_image_augment(
    data_shape: Any,
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
    dtype: Any = "float32",
) -> Block:
    """The transforms from an image to `data_shape`, which is (channels, height, width).

    `resize` comes first, then a crop: at the centre, at a random place, or with `rand_resize` of
    a random size too. `mean` and `std` apply after `ToTensor`; True means ImageNet's.
    """
    size = data_shape[2], data_shape[1]
    crop = transforms.RandomCrop if rand_crop else transforms.CenterCrop
    steps: list[Block] = [transforms.Resize(resize, interpolation=inter_method)] if resize else []
    steps += [
        (transforms.RandomResizedCrop if rand_resize else crop)(size, interpolation=inter_method)
    ]
    steps += [transforms.RandomFlipLeftRight()] * bool(rand_mirror)
    steps += _colours_and_tensor(
        (brightness, contrast, saturation, hue), pca_noise, rand_gray, mean, std
    )
    return transforms.Compose([*steps, transforms.Cast(dtype)])


def create_bbox_augment(
    data_shape: Any,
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
    max_aspect_ratio: float = 2,
    area_range: Any = (0.3, 3.0),
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
    dtype: Any = "float32",
) -> Block:
    """As `create_image_augment`, for an image and its boxes.

    `rand_crop` and `rand_pad` are the probabilities of SSD's crop and of a larger canvas, whose
    scales `area_range` bounds.
    """
    least, most = area_range
    steps: list[Block] = [
        box_transforms.ImageBboxRandomCropWithConstraints(
            rand_crop, least, min(1, most), max_aspect_ratio, max_trial=max_attempts
        ),
        box_transforms.ImageBboxRandomFlipLeftRight(0.5 * bool(rand_mirror)),
        box_transforms.ImageBboxRandomExpand(rand_pad, most, pad_val),
        box_transforms.ImageBboxResize(data_shape[2], data_shape[1], inter_method),
    ]
    steps += _colours_and_tensor(
        (brightness, contrast, saturation, hue), pca_noise, rand_gray, mean, std
    )
    return transforms.Compose([*steps, transforms.Cast(dtype)])


_LOADER_OPTIONS = inspect.signature(DataLoader).parameters.keys() - {"dataset", "batch_size"}


def _images(
    path_imgrec: PathLike | None, path_imglist: PathLike | None, path_root: PathLike, imglist: Any
) -> Dataset:
    if sum(source is not None for source in (path_imgrec, path_imglist, imglist)) != 1:
        raise ArgumentError("give one of path_imgrec, path_imglist and imglist")
    if path_imgrec is not None:
        return ImageRecordDataset(path_imgrec)
    return ImageListDataset(path_root, imglist if path_imglist is None else path_imglist)


def _augmenter(aug_list: Any, create: Callable[..., Block], options: dict[str, Any]) -> Block:
    """Take the options that are not the loader's out of `options`."""
    own = {name: options.pop(name) for name in options.keys() - _LOADER_OPTIONS}
    if aug_list is not None and own:
        raise ArgumentError(f"aug_list replaces {', '.join(sorted(own))}")
    return create(**own) if aug_list is None else transforms.Compose(listed(aug_list))


class ImageDataLoader(DataLoader):
    """Batches of images and labels, from part `part_index` of `num_parts` of a file or a list.

    The other options are those of `DataLoader`, and unless `aug_list` gives the transforms, those
    of `create_image_augment`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Any,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike = ".",
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        dtype: Any = "float32",
        **options: Any,
    ) -> None:
        images = _images(path_imgrec, path_imglist, path_root, imglist).shard(num_parts, part_index)
        create = functools.partial(create_image_augment, data_shape, dtype=dtype)
        images = images.transform_first(_augmenter(aug_list, create, options))
        super().__init__(images, batch_size, **options)


class ImageBboxDataLoader(DataLoader):
    """As `ImageDataLoader`, with `BboxLabelTransform` and `create_bbox_augment`.

    The boxes of a batch are filled up with rows of -1.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Any,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike = ".",
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        coord_normalized: bool = True,
        dtype: Any = "float32",
        **options: Any,
    ) -> None:
        images = _images(path_imgrec, path_imglist, path_root, imglist).shard(num_parts, part_index)
        create = functools.partial(create_bbox_augment, data_shape, dtype=dtype)
        steps = (
            box_transforms.BboxLabelTransform(coord_normalized),
            _augmenter(aug_list, create, options),
        )
        if options.get("batchify_fn") is None:
            options["batchify_fn"] = batchify.Group(batchify.Stack(), batchify.Pad(-1))
        super().__init__(images.transform(transforms.Compose(steps)), batch_size, **options)
