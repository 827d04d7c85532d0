"""Winograd's method keeps zeros, makes none, and keeps small values beside huge ones."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np

from support import kernels_of


def layer(kind=nn.Conv2D):
    net = kind(32, 3, padding=1, use_bias=False, in_channels=32)
    net.initialize()
    net.weight.set_data(np.random.uniform(0.1, 1, net.weight.shape))
    return net


def both_ways(net, x):
    with debug.reference():
        expected = net(x).asnumpy()
    net.hybridize()
    return net(x).asnumpy(), expected


def uses_winograd(net, x):
    return any("winograd" in names for names in kernels_of(debug.optimized_graph(net, x)))


@pytest.mark.parametrize("kind", [nn.Conv2D, nn.Conv2DTranspose])
def test_a_blank_region_stays_zero(kind):
    net, x = layer(kind), np.random.uniform(1, 2, (2, 32, 24, 24))
    x[:, :, 5:12, 6:17] = 0
    found, expected = both_ways(net, x)
    assert uses_winograd(net, x)
    onp.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("filters", ["identity", "causal"])
def test_zeros_of_the_filters_keep_outputs_zero(filters):
    net, x = layer(), np.random.uniform(1, 2, (2, 32, 22, 23))
    weight = net.weight.data()
    if filters == "identity":
        weight[...] = 0
        weight[:, :, 1, 1] = np.eye(32)
        x *= x > 1.5
    else:  # the first pixel sees only padding
        weight[:, :, 2] = weight[:, :, 1, 1:] = 0
    found, expected = both_ways(net, x)
    assert uses_winograd(net, x) and (expected == 0).any()
    onp.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("side", [24, 21])
@pytest.mark.parametrize("kind", [nn.Conv2D, nn.Conv2DTranspose])
def test_an_output_that_is_small_by_chance_is_not_made_zero(kind, side):
    """As a zero it would make `log(abs(y))` infinite, and stop the gradient of a `relu`."""
    net, x = layer(kind), np.random.normal(size=(8, 32, side, side))
    net.weight.set_data(np.random.normal(size=net.weight.shape) / 17)
    x[::2, :, 7:10, -3:] = 0  # true zeros nearby
    first = np.zeros((1, 32, 3, 3))
    first[0, 0, 1, 1] = 1
    with debug.reference():
        channel = abs(net(first)[0, :, 1, 1]).argmax()
        gain = net(first)[0, channel, 1, 1]
        x[:, 0, 10, -1] += (3e-6 - net(x)[:, channel, 10, -1]) / gain
    found, expected = (y[:, int(channel), 10, -1] for y in both_ways(net, x))
    assert uses_winograd(net, x) and (abs(expected) < 5e-6).all()
    assert onp.count_nonzero(found) >= 6


@pytest.mark.parametrize("size", [1e4, 1e9, 1e30])
@pytest.mark.parametrize("kind", [nn.Conv2D, nn.Conv2DTranspose])
def test_a_huge_pixel_spoils_no_neighbour(kind, size):
    x = np.random.uniform(1, 2, (2, 32, 24, 24))
    x[0, :, 9, 10] = size
    onp.testing.assert_allclose(*both_ways(layer(kind), x), 3e-3)


def test_a_huge_pixel_without_a_gradient_spoils_no_weight():
    net, x = layer(), np.random.uniform(1, 2, (4, 32, 24, 24))
    head, found = np.ones(x.shape), []
    x[0, :, 9, 10], head[0, :, 8:11, 9:12] = 1e12, 0
    for hybridized in (False, True):
        net.hybridize(hybridized)
        with autograd.record() if hybridized else debug.reference(), autograd.record():
            net(x).backward(head)
        found.append(net.weight.grad().asnumpy())
    onp.testing.assert_allclose(found[1], found[0], 1e-3)


def test_the_switch(monkeypatch):
    x = np.ones((2, 32, 24, 24))
    monkeypatch.setenv("MINIGLUON_CONVOLUTION", "direct")
    assert not uses_winograd(layer(), x)
    monkeypatch.setenv("MINIGLUON_CONVOLUTION", "fft")
    with pytest.raises(mx.MXNetError, match="MINIGLUON_CONVOLUTION"):
        uses_winograd(layer(), x)
