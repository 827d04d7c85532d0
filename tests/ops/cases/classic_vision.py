"""The classic operators on images and regions, against loops over their definitions."""

import math

import numpy as onp

from ops.table import Case, fixed, normal

OPERANDS = {
    "x": normal(2, 4, 5, 6),
    "y": normal(2, 4, 3, 4),
    "w": normal(4, 1, 4, 4),
    "R": fixed([[0, 0, 0, 7, 6], [1, 1.5, 2.2, 16, 9.5], [1, -4, -3, 2, 2]]),
}


def case(source, expected, **options):
    return Case(source.replace("nd.", "mx.nd."), expected, OPERANDS, **options)


def interpolated(x, rows, columns):
    for axis, places in ((-2, rows), (-1, columns)):
        pixels = onp.arange(x.shape[axis])
        x = onp.apply_along_axis(
            lambda line, at=places, of=pixels: onp.interp(at, of, line), axis, x
        )
    return x


def resized(x, height, width):
    return interpolated(x, onp.linspace(0, 4, height), onp.linspace(0, 5, width))


def cell_means(x, height, width):
    def cells(size, count):
        return [slice(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]

    means = [[x[..., i, j].mean((2, 3)) for j in cells(6, width)] for i in cells(5, height)]
    return onp.array(means).transpose(2, 3, 0, 1)


def aligned(x, R, samples=None, shift=0):
    results = []
    for image, *corners in R:
        left, top, right, bottom = onp.array(corners) / 2 - shift
        down, across = (samples or math.ceil(side / 2) for side in (bottom - top, right - left))
        rows = onp.linspace(top, bottom, 4 * down + 1)[1::2]
        columns = onp.linspace(left, right, 4 * across + 1)[1::2]
        inside = onp.outer((rows >= -1) & (rows <= 5), (columns >= -1) & (columns <= 6))
        values = interpolated(x[int(image)], rows, columns) * inside
        results.append(values.reshape(4, 2, down, 2, across).mean((2, 4)))
    return onp.stack(results)


def stamped(x, w):
    result = onp.zeros((2, 4, 12, 14))
    for i, j in onp.ndindex(5, 6):
        result[..., 2 * i : 2 * i + 4, 2 * j : 2 * j + 4] += x[..., i, j, None, None] * w[:, 0]
    return result[..., 1:-1, 1:-1]


CASES = [
    case("nd.contrib.BilinearResize2D(x, height=9, width=4)", lambda x: resized(x, 9, 4)),
    case("nd.contrib.BilinearResize2D(x, y, mode='like')", lambda x, y: resized(x, 3, 4)),
    case("nd.contrib.BilinearResize2D(x, mode='to_odd_up')", lambda x: resized(x, 5, 7)),
    case(
        "nd.contrib.BilinearResize2D(x, scale_height=2, scale_width=0.5, align_corners=False)",
        lambda x: interpolated(x, onp.arange(10) / 2 - 0.25, onp.arange(3) * 2 + 0.5),
    ),
    case("nd.contrib.AdaptiveAvgPooling2D(x, (3, 4))", lambda x: cell_means(x, 3, 4)),
    case("nd.contrib.AdaptiveAvgPooling2D(x, (5, 2))", lambda x: cell_means(x, 5, 2)),
    case("nd.contrib.AdaptiveAvgPooling2D(x, 1)", lambda x: cell_means(x, 1, 1)),
    case("nd.UpSampling(x, w, scale=2, sample_type='bilinear', num_filter=4)", stamped),
    case(
        "nd.UpSampling(x, x[:, :, :1, :2], scale=1, sample_type='nearest')",
        "np.concatenate([x, x[:, :, :1, :2].repeat(5, 2).repeat(3, 3)], 1)",
    ),
    case(
        "nd.Crop(x, y, offset=(1, 2)), nd.Crop(x, h_w=(2, 3), center_crop=True)",
        "x[..., 1:4, 2:], x[..., 1:3, 1:4]",
    ),
    case("nd.contrib.ROIAlign(x, R, (2, 2), 0.5)", aligned),
    case("nd.contrib.ROIAlign(x, R, 2, 0.5, 3, aligned=True)", lambda x, R: aligned(x, R, 3, 0.5)),
    case(
        "nd.contrib.ROIAlign(x, R, (2, 2), 0.5, 2, True)",
        lambda x, R: aligned(x, R, 2)[:, range(4), [0, 0, 1, 1], [0, 1, 0, 1]].reshape(3, 1, 2, 2),
    ),
]

CASES += [
    case(
        "nd.BilinearSampler(x, nd.GridGenerator(x[:, :2] * 0 + np.array([0.5, 0.25]).reshape(2, 1, 1), 'warp'))",
        lambda x: interpolated(
            onp.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), onp.arange(5) + 0.25, onp.arange(6) + 0.5
        ),
    ),
    Case(
        "mx.nd.SpatialTransformer(x, m, (3, 4), 'affine', 'bilinear')",
        lambda x, m: interpolated(
            x, 2.2 + onp.linspace(-1, 1, 3), 2.75 + onp.linspace(-1.5, 1.5, 4)
        ),
        OPERANDS | {"m": fixed([[0.6, 0, 0.1, 0, 0.5, 0.1]] * 2)},
    ),
    case("nd.image.flip_left_right(x), nd.image.flip_top_bottom(x)", "x[:, :, ::-1], x[:, ::-1]"),
]
