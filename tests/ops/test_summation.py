"""Long sums keep their digits, whichever way their axes lie in memory."""

import math

import numpy as onp
import pytest

from minigluon import autograd, debug, np, npx
from minigluon.ops import summation

from support import block_of

COUNT = 300_000
SUMS = {
    "sum": lambda x: x.sum(0) / COUNT,
    "mean": lambda x: x.mean(0),
    "mean of two axes": lambda x: x.reshape(500, -1, 3).mean((0, 1)),
    "mean around an axis": lambda x: x.reshape(-1, 2, 3).swapaxes(1, 2).mean((0, 2)),
    "average": lambda x: np.average(x, axis=0, weights=np.ones(COUNT)),
    "variance": lambda x: (x * (np.arange(COUNT)[:, None] % 2 * 2 - 1)).var(0) ** 0.5,
    "norm": lambda x: np.linalg.norm(x, axis=0) / COUNT**0.5,
    "cumsum": lambda x: x.cumsum(0)[-1] / COUNT,
    "softmax": lambda x: npx.softmax(x * np.arange(COUNT)[:, None] % 1e-9, axis=0)[0] * COUNT * 0.7,
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("way", ["reference", "eager", "hybridized"])
def test_a_sum_over_leading_axes(name, way):
    block, x = block_of(lambda self, x: SUMS[name](x)), np.full((COUNT, 3), 0.7)
    block.hybridize(way == "hybridized")
    if way == "reference":
        with debug.reference():
            found = block(x)
    else:
        found = block(x)
    onp.testing.assert_allclose(found, [0.7] * 3, 5e-6)


def test_the_gradient_of_a_broadcast(hybridize):
    block, bias = block_of(lambda self, x, bias: (x + bias) * 0.7), np.zeros(3)
    block.hybridize(hybridize)
    bias.attach_grad()
    with autograd.record():
        y = block(np.zeros((COUNT, 3)), bias)
    y.backward()
    onp.testing.assert_allclose(bias.grad, [0.7 * COUNT] * 3, 5e-6)


def test_float16_is_summed_in_float32():
    assert np.ones((5000, 2), "float16").sum(0).tolist() == [5000, 5000]


@pytest.mark.parametrize("rows", [1, 129, 1025, 40_001])
def test_float64_is_as_exact_as_a_pairwise_sum(rows):
    x, exact = onp.full((rows, 2), 0.1), math.fsum([0.1] * rows)
    onp.testing.assert_allclose(summation.total(x, 0), [exact] * 2, 4e-15)
    onp.testing.assert_allclose(summation.running_total(x, 0)[-1], [exact] * 2, 4e-15)
