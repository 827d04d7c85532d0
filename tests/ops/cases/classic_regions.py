"""Proposals, position-sensitive pooling and patches, against loops over their definitions."""

import itertools
import math

import numpy as onp

from ops.table import Case, fixed, normal

OPERANDS = {
    "x": normal(2, 8, 5, 6),
    "y": normal(2, 8, 5, 6),
    "c": normal(2, 6, 12),
    "m": normal(3, 2, 2, 2),
    "R": fixed([[0, 0, 0, 7, 6], [1, 1.5, 2.2, 16, 9.5], [1, -4, -3, 2, 2]]),
    # One anchor in each of three cells. The first box moves onto the second, which scores best.
    "P": fixed([[[[0.4, 0.1, 0.7]], [[0.6, 0.9, 0.3]]]]),
    "D": fixed([[[[1, 0, 0]], [[0, 0, 0]], [[0, 0, math.log(2)]], [[0, 0, 0]]]]),
    "S": fixed([[16, 48, 1]]),
}


def case(source, expected, **options):
    return Case(source.replace("nd.", "mx.nd."), expected, OPERANDS, **options)


def corners_of(roi):
    left, top, right, bottom = (math.floor(abs(v) + 0.5) * onp.sign(v) for v in roi[1:])
    return left / 2, top / 2, (right + 1) / 2, (bottom + 1) / 2


def position_sensitive(x, R):
    result = onp.zeros((len(R), 2, 2, 2))
    for n, channel, i, j in onp.ndindex(result.shape):
        left, top, right, bottom = corners_of(R[n])
        rows, columns = (
            slice(max(0, math.floor(ends[cell])), max(0, math.ceil(ends[cell + 1])))
            for ends, cell in ((onp.linspace(top, bottom, 3), i), (onp.linspace(left, right, 3), j))
        )
        patch = x[int(R[n, 0]), channel * 4 + i * 2 + j, rows, columns]
        result[n, channel, i, j] = patch.mean() if patch.size else 0
    return result


def deformed(x, R, m=None):
    result = onp.zeros((len(R), 2, 2, 2))
    for n, channel, i, j in onp.ndindex(result.shape):
        left, top, right, bottom = onp.array(corners_of(R[n])) - 0.5
        across, down = (0, 0) if m is None else m[n, :, i, j] / 10
        plane, samples = x[int(R[n, 0]), channel * 4 + i * 2 + j], []
        for a, b in onp.ndindex(2, 2):
            row = top + (bottom - top) * (i / 2 + a / 4 + down)
            column = left + (right - left) * (j / 2 + b / 4 + across)
            if -0.5 <= row <= 4.5 and -0.5 <= column <= 5.5:
                line = [onp.interp(column, range(6), values) for values in plane]
                samples.append(onp.interp(row, range(5), line))
        result[n, channel, i, j] = onp.mean(samples) if samples else 0
    return result


def columns_of(x):
    padded = onp.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    windows = [padded[..., i : i + 3, j : j + 3 : 2] for i in (0, 2, 4) for j in range(4)]
    return onp.stack(windows, -1).reshape(len(x), -1, 12)


def image_of(c):
    basis = onp.eye(30).reshape(30, 1, 5, 6)
    return onp.einsum("ntw,ptw->np", c, columns_of(basis)).reshape(-1, 1, 5, 6)


def costs(x, y, compare, size, stride):
    x, y = (onp.pad(each, [(0, 0), (0, 0), (1, 1), (1, 1)]) for each in (x, y))
    rows, columns = range(1, 7 - size, stride), range(1, 8 - size, stride)
    means = [
        compare(x[..., i : i + size, j : j + size], y[..., i + a :, j + b :][..., :size, :size])
        for a, b, i, j in itertools.product((-1, 0, 1), (-1, 0, 1), rows, columns)
    ]
    return onp.stack(means, 1).mean((2, 3, 4)).reshape(len(x), 9, len(rows), len(columns))


_WINDOW = "kernel=(3, 2), stride=(2, 1), dilate=(1, 2), pad=(1, 0)"
_DEFORMABLE = "0.5, 2, 2, 2, sample_per_part=2"

CASES = [
    case(
        "nd.contrib.Proposal(P, D, S, 0, 3, scales=(1,), ratios=(1,), output_score=True)",
        "np.array([[0, 16, 0, 31, 15], [0, 24, 0, 47, 15], [0, 16, 0, 31, 15]]), np.array([[0.9], [0.3], [0.9]])",
    ),
    case("nd.contrib.PSROIPooling(x, R, 0.5, 2, 2)", position_sensitive),
    case(f"nd.contrib.DeformablePSROIPooling(x, R, m, {_DEFORMABLE}, trans_std=0.1)", deformed),
    case(f"nd.contrib.DeformablePSROIPooling(x, R, None, {_DEFORMABLE}, no_trans=True)", deformed),
    case(f"nd.im2col(x, {_WINDOW})", columns_of),
    case(f"nd.col2im(c, (5, 6), {_WINDOW})", image_of),
    case("nd.Correlation(x, y, pad_size=1)", lambda x, y: costs(x, y, onp.multiply, 1, 1)),
    case(
        "nd.Correlation(x, y, 3, stride1=2, pad_size=1, is_multiply=False)",
        lambda x, y: costs(x, y, lambda a, b: abs(a - b), 3, 2),
    ),
]
