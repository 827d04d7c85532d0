"""Operators on images. Random ones are given no choice here; test_transforms.py lets them choose."""

import numpy as onp

from ops.table import Case, integers, uniform

IMAGES = {
    "x": uniform(0, 1, 4, 6, 3),
    "xs": uniform(0, 1, 2, 4, 6, 3),
    "X": integers(0, 256, 4, 6, 3, dtype="uint8"),
}


def transform(source, expected, **options):
    return Case(f"mx.gluon.data.vision.transforms.{source}", expected, IMAGES, **options)


def halved(x):
    return (
        x[..., ::2, ::2, :] + x[..., 1::2, ::2, :] + x[..., ::2, 1::2, :] + x[..., 1::2, 1::2, :]
    ) / 4


CASES = [
    transform("ToTensor()(X)", "X.transpose(2, 0, 1) / 255"),
    transform("Normalize((1, 2, 3, 4), 2)(x)", "(x - np.arange(1, 5)[:, None, None]) / 2"),
    transform("Resize((3, 2))(xs)", lambda xs: halved(xs)),
    transform("Resize(2, True, 3)(x)", lambda x: halved(x)),
    transform("Resize((12, 8), interpolation=0)(X)", "X.repeat(2, 0).repeat(2, 1)"),
    transform("Resize((6, 4), interpolation=10)(x)", "x"),
    transform("CropResize(1, 2, 4, 2, size=(2, 1))(x)", lambda x: halved(x[2:4, 1:5])),
    transform("CenterCrop((3, 2))(xs)", "xs[:, 1:3, 1:4]"),
    transform(
        "RandomCrop((13, 7), (1, 2, 3, 4), 9)(x)",
        lambda x: onp.pad(x, ((1, 2), (3, 4), (0, 0)), constant_values=9),
    ),
    transform("RandomResizedCrop((3, 2), 1, 1.5)(x)", lambda x: halved(x)),
    transform("RandomFlipLeftRight(1)(xs)", "xs[:, :, ::-1]"),
    transform("RandomFlipTopBottom(1)(x)", "x[::-1]"),
    transform("RandomGray(1)(x)", "(x @ [0.299, 0.587, 0.114])[..., None].repeat(3, -1)"),
    transform("RandomColorJitter()(X)", "X"),
    transform("RandomLighting(0)(X)", "X"),
    Case(
        "mx.image.copyMakeBorder(x, 1, 2, 0, 3, type=4)",
        "np.pad(x, ((1, 2), (0, 3), (0, 0)), 'reflect')",
        IMAGES,
    ),
    Case("mx.image.imrotate(x[:, :3], 90)", "np.rot90(x[:, :3], 1, (1, 2))", IMAGES),
]
