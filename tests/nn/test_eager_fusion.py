"""Layers whose operators share one compiled call in eager mode."""

import numpy as onp
import pytest

from minigluon import autograd, debug, gluon, nn, np, npx
from minigluon.npx.activations import ACTIVATIONS

from support import assert_close

rng = onp.random.default_rng(0)


def value_and_gradients(function, *variables):
    with autograd.record():
        y = function()
        first = autograd.grad(y * y, variables, create_graph=True)
    return [y, *first, *autograd.grad(first[0], variables)]


def agree(fused, parts, *variables):
    with debug.reference():
        expected = value_and_gradients(parts, *variables)
    for found, wanted in zip(value_and_gradients(fused, *variables), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def variable(*shape):
    x = np.array(rng.normal(size=shape), "float32")
    x.attach_grad()
    return x


def dense(activation="relu", **options):
    layer = nn.Dense(128, activation, in_units=128, **options)
    layer.initialize()
    return layer


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_dense_layer_has_the_derivatives_of_its_parts(activation):
    layer, x = dense(activation, flatten=False), variable(2, 8, 128)
    weight, bias = layer.weight.data(), layer.bias.data()
    agree(
        lambda: layer(x), lambda: npx.activation(x @ weight.T + bias, activation), x, weight, bias
    )


def test_a_large_dense_layer_and_its_activation_are_one_kernel():
    with debug.profile() as profile:
        dense(use_bias=False)(np.ones((16, 128)))
    assert "gemm+relu" in str(profile)


def test_an_activation_that_is_watched_or_patched_is_still_called(monkeypatch):
    layer, x, seen = dense(), np.ones((16, 128)), []
    with layer.act.register_forward_hook(lambda block, inputs, y: seen.append(inputs[0].min())):
        layer(x)
    assert seen[0] < 0
    monkeypatch.setattr(nn.Activation, "forward", lambda self, x: x * 0 - 1)
    assert (layer(x) == -1).all()


@pytest.mark.parametrize(
    ("shape", "axis", "batch_axis"),
    [((64, 10), -1, 0), ((4, 5, 6, 7), 1, 0), ((9, 4, 11), 2, 1), ((300,), 0, 0), ((2, 3), 1, 0)],
)
def test_cross_entropy_has_the_derivatives_of_its_parts(shape, axis, batch_axis):
    x, label = variable(*shape), np.array(rng.integers(3, size=onp.delete(shape, axis)))
    fused = gluon.loss.SoftmaxCELoss(axis, batch_axis=batch_axis)
    parts = gluon.loss.SoftmaxCELoss(axis, batch_axis=batch_axis, weight=1)
    agree(lambda: fused(x, label), lambda: parts(x, label), x)


def test_a_label_out_of_range_still_warns():
    with pytest.warns(UserWarning, match="not the number of a class"):
        gluon.loss.SoftmaxCELoss()(np.ones((64, 10)), np.full(64, 10))
