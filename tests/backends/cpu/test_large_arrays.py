"""Kernels reach the far end of arrays of over 2 GiB. Untouched zeros keep these tests small."""

import numpy as onp
import pytest

from minigluon import init, nn, np, npx
from minigluon.core.array import wrap
from minigluon.core.storage import untouched_zeros
from minigluon.core.types import ArrayType

from support import assert_close, block_of

ROWS, BYTES = 2**19 + 1, 2**31 + 64
MATRIX, IMAGES, IMAGE = (ROWS, 1024), (513, 16, 256, 256), (1, 16, 5800, 5800)


def ones(layer, *arguments, **options):
    return lambda: layer(*arguments, weight_initializer=init.One(), **options)


def function(forward):
    return lambda: block_of(lambda self, x: forward(x))


# The input is zeros but for a 3 at its very end, and so is the output.
CASES = {
    "sum": (MATRIX, "float32", function(lambda x: abs(x).sum())),
    "maximum of columns": (MATRIX, "float32", function(lambda x: x.max(0))),
    "dense": (MATRIX, "float32", ones(nn.Dense, 1)),
    "transposed matmul": (MATRIX, "float32", function(lambda x: x.T @ (x[:, -1:] / 3))),
    "embedding": (MATRIX, "float32", function(lambda x: npx.embedding(np.array([ROWS - 1]), x))),
    "convolution": (IMAGE, "float32", ones(nn.Conv2D, 1, 4, strides=4)),
    "pooling": (IMAGES, "float32", lambda: nn.MaxPool2D(8)),
    "over 2³¹ elements": ((BYTES,), "uint8", function(lambda x: x.astype("float32").sum())),
}


@pytest.mark.parametrize("case", CASES)
def test_the_last_element_arrives(case):
    shape, dtype, make = CASES[case]
    data, net = untouched_zeros(ArrayType(shape, onp.dtype(dtype))), make()
    assert data.nbytes > 2**31
    data.reshape(-1)[-1] = 3
    if net.collect_params():
        net.initialize()
    net.hybridize()
    *others, last = net(wrap(data)).asnumpy().reshape(-1)
    assert_close(last, 3)
    assert not any(others)
