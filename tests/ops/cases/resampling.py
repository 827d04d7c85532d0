"""Resizing, grid sampling, adaptive pooling and Fourier transforms, an element at a time."""

import itertools
import math

import numpy as onp

from ops.cases.classic_vision import OPERANDS as REGIONS, aligned
from ops.table import Case, like_numpy, normal, uniform


def cubic(d):
    d = abs(d)
    return (
        1.25 * d**3 - 2.25 * d**2 + 1 if d < 1 else -0.75 * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2)
    )


def resized(x, sizes, kernel=lambda d: max(1 - abs(d), 0), corners=False, scale=None):
    for axis, new in enumerate(sizes, 2):
        old, rows = x.shape[axis], []
        for i in range(new):
            place = (
                i * (old - 1) / max(new - 1, 1)
                if corners
                else (i + 0.5) / (scale or new / old) - 0.5
            )
            near = range(math.floor(place) - 1, math.floor(place) + 3)
            rows.append(sum(kernel(place - j) * x.take(j, axis, mode="clip") for j in near))
        x = onp.stack(rows, axis)
    return x


def pooled(x, sizes, reduce):
    result = onp.zeros((*x.shape[:2], *sizes))
    for cell in itertools.product(*map(range, sizes)):
        window = [
            slice(i * old // new, math.ceil((i + 1) * old / new))
            for i, old, new in zip(cell, x.shape[2:], sizes, strict=True)
        ]
        result[(..., *cell)] = reduce(x[(..., *window)], tuple(range(2, x.ndim)))
    return result


def sampled(x, g, pad="constant", corners=False, nearest=False):
    """The image is padded widely, so that every place lies inside it."""
    wide, result = (
        onp.pad(x, [(0, 0)] * 2 + [(9, 9)] * 2, pad),
        onp.zeros((*x.shape[:2], *g.shape[1:3])),
    )
    for n, i, j in onp.ndindex(g.shape[:3]):
        shares = []
        for place, size in zip(g[n, i, j, ::-1], x.shape[2:], strict=True):
            distance = abs(
                onp.arange(-9, size + 9) - ((place + 1) / 2 * (size - corners) - (not corners) / 2)
            )
            shares.append(distance < 0.5 if nearest else (1 - distance).clip(0))
        result[n, :, i, j] = shares[0] @ wide[n] @ shares[1]
    return result


IMAGES = {
    "x": normal(2, 3, 4, 6),
    "z": normal(2, 1, 3, 4, 5),
    "g": uniform(-1.8, 1.8, 2, 3, 5, 2),
    "h": normal(2, 2, 3),
}

CASES = [
    Case("npx.interpolate(x, scale_factor=(2, 3))", "x.repeat(2, 2).repeat(3, 3)", IMAGES),
    Case("npx.interpolate(x, (6, 4))", "x[:, :, [0, 0, 1, 2, 2, 3]][..., [0, 1, 3, 4]]", IMAGES),
    Case("npx.interpolate(x, scale_factor=1.7, mode='bilinear')", lambda x: resized(x, (6, 10), scale=1.7), IMAGES),
    Case("npx.interpolate(z, (1, 7, 3), mode='trilinear', align_corners=True)", lambda z: resized(z, (1, 7, 3), corners=True), IMAGES),
    Case("npx.interpolate(x, (9, 5), mode='bicubic')", lambda x: resized(x, (9, 5), cubic), IMAGES),
    Case("npx.adaptive_pooling(x, (3, 8))", lambda x: pooled(x, (3, 8), onp.mean), IMAGES),
    Case("npx.adaptive_pooling(x, 2)", lambda x: pooled(x, (2, 2), onp.mean), IMAGES),
    Case("npx.adaptive_pooling(z, (2, None, 3), 'max')", lambda z: pooled(z, (2, 4, 3), onp.max), IMAGES),
    Case("npx.adaptive_pooling(t, 1, 'max')", "t.max(2, keepdims=True)"),
    Case("npx.grid_sample(x, g)", sampled, IMAGES),
    Case("npx.grid_sample(x, g, 'nearest', 'border')", lambda x, g: sampled(x, g, "edge", nearest=True), IMAGES),
    Case("npx.grid_sample(x, g, padding_mode='reflection')", lambda x, g: sampled(x, g, "symmetric"), IMAGES),
    Case("npx.grid_sample(x, g, 'bilinear', 'reflection', True)", lambda x, g: sampled(x, g, "reflect", True), IMAGES),
    Case("npx.affine_grid(h, (2, 4))", "np.einsum('nij,jyx->nyxi', h, np.broadcast_arrays([-0.75, -0.25, 0.25, 0.75], [[-0.5], [0.5]], 1))", IMAGES),
    Case("npx.roi_align(x, R, 2, 0.5, 3, True)", lambda x, R: aligned(x, R, 3, 0.5), REGIONS),
    *like_numpy("""
        abs(np.fft.rfft(a)), np.fft.rfft(a, 7, 0, 'ortho').imag
        np.fft.irfft(np.fft.rfft(a, 5) * np.fft.rfft(b, 5).conj(), 5)
        np.fft.irfft(a, norm='forward'), np.fft.irfft(a, 3)
        np.fft.irfft2(np.fft.rfft2(t) / 2 + 1j, (3, 4))
        np.fft.ifft(np.fft.fft(a)[:, 1:]).real
        np.fft.rfftfreq(5, 0.1) * s, np.fft.fftfreq(4) * s
    """),
]  # fmt: skip
