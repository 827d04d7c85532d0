"""Winograd's method keeps zeros, and small values beside huge ones."""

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
