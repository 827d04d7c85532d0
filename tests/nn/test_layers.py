"""The built-in layers: their values, gradients, exported graphs and errors."""

import inspect

import numpy as onp
import pytest

from minigluon import autograd, nn, np
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError

from support import assert_close, chain, reimported, scrambled


def randn(rng, *shape, dtype="float32"):
    return np.array(rng.standard_normal(shape), dtype)


def ready(layer, x):
    layer.initialize()
    return scrambled(layer, x)


def branches():
    layer = nn.HybridConcatenate(1)
    layer.add(nn.Conv2D(2, 1), nn.HybridLambda("tanh"), nn.HybridLambda("relu"))
    return layer


# Each takes (batch, 4, ...) with this many further axes.
LAYERS = {
    "Conv1DTranspose": (lambda: nn.Conv1DTranspose(2, 3, 2, 1, 1, activation="tanh"), 1),
    "Conv2DTranspose": (lambda: nn.Conv2DTranspose(6, (2, 3), 2, groups=2), 2),
    "Conv3DTranspose": (lambda: nn.Conv3DTranspose(2, 2, dilation=2, use_bias=False), 3),
    "Deformable": (lambda: nn.DeformableConvolution(2, 2, num_deformable_group=2), 2),
    "Modulated": (lambda: nn.ModulatedDeformableConvolution(2, 2, padding=1, groups=2), 2),
    "BatchNormReLU": (nn.BatchNormReLU, 1),
    "SyncBatchNorm": (nn.SyncBatchNorm, 1),
    "LayerNorm": (lambda: nn.LayerNorm(axis=1), 1),
    "GroupNorm": (lambda: nn.GroupNorm(2), 2),
    "InstanceNorm": (lambda: nn.InstanceNorm(scale=True), 2),
    "PixelShuffle1D": (lambda: nn.PixelShuffle1D(2), 1),
    "PixelShuffle3D": (lambda: nn.PixelShuffle3D((2, 1, 2)), 3),
    "ReflectionPad2D": (lambda: nn.ReflectionPad2D(2), 2),
    "SELU": (nn.SELU, 1),
    "HybridConcatenate": (branches, 2),
}
every_layer = pytest.mark.parametrize(("make", "rank"), LAYERS.values(), ids=LAYERS)


@every_layer
def test_exported_layer_serves_other_sizes(make, rank, rng, tmp_path):
    x, other = randn(rng, 2, 4, *[3] * rank), randn(rng, 3, 4, *[5] * rank)
    layer = ready(make(), x)
    expected = layer(other)
    assert_close(reimported(layer, tmp_path, x)(other), expected)


@every_layer
def test_layer_gradients_match_finite_differences(make, rank, rng):
    layer, x = make(), randn(rng, 2, 4, *[3] * rank, dtype="float64")
    layer.cast("float64")
    weights = randn(rng, *ready(layer, x)(x).shape, dtype="float64")

    def loss():
        with autograd.train_mode():
            return (layer(x) * weights).sum()

    x.attach_grad()
    with autograd.record():
        total = loss()
    total.backward()
    trained = [p.data() for p in layer.collect_params().values() if p.grad_req != "null"]
    for array in (x, *trained):
        step = randn(rng, *array.shape, dtype="float64") * 1e-6
        slope = float((array.grad * step).sum()) * 1e6
        array[...] = array + step
        high = float(loss())
        array[...] = array - 2 * step
        assert_close(slope, (high - float(loss())) / 2e-6, 1e-4)


@pytest.mark.parametrize("kind", [nn.DeformableConvolution, nn.ModulatedDeformableConvolution])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_deformable_convolution_starts_as_a_plain_one(kind, layout, rng):
    x = randn(rng, 2, 4, 5, 6)
    options = {"strides": 2, "padding": 1, "layout": layout, "activation": "relu"}
    layer, plain = kind(3, 3, **options), ready(nn.Conv2D(3, 3, **options), x)
    layer.initialize()
    layer.deformable_conv_weight.set_data(plain.weight.data())
    layer.deformable_conv_bias.set_data(plain.bias.data())
    assert_close(layer(x), plain(x))
    assert list(layer.params) == [
        *("offset_weight", "offset_bias", "deformable_conv_weight", "deformable_conv_bias")
    ]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_transposed_convolution_is_the_adjoint(layout, rng):
    options = {"strides": 2, "padding": 1, "groups": 2, "use_bias": False, "layout": layout}
    x = randn(rng, 2, 6, 6, 6)
    down = ready(nn.Conv2D(4, 3, **options), x)
    y = randn(rng, *down(x).shape)
    up = ready(nn.Conv2DTranspose(6, 3, output_padding=1, **options), y)
    up.weight.set_data(down.weight.data())
    assert_close((up(y) * x).sum(), (down(x) * y).sum(), 1e-4)


def test_pixel_shuffle_spreads_channels_into_blocks():
    x = np.arange(8).reshape(1, 4, 1, 2)
    assert nn.PixelShuffle2D(2)(x).tolist() == [[[[0, 2, 1, 3], [4, 6, 5, 7]]]]


def test_instance_norm_follows_its_axis(rng):
    x = rng.standard_normal((2, 5, 3)).astype("float32")
    net = chain(nn.InstanceNorm(axis=-1, epsilon=0))
    assert_close(net(np.array(x)), (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True))
    assert [p.grad_req for p in net.collect_params().values()] == ["null", "write"]


def test_layer_norm_of_float16_does_not_overflow():
    net = chain(nn.LayerNorm())
    net.cast("float16")
    y = net(np.array([[-30000, 30000]], "float16"))
    assert (y.dtype, y.tolist()) == (onp.float16, [[-1, 1]])


def test_a_slice_of_concatenate_still_concatenates():
    assert branches()[1:](np.zeros((1, 2))).shape == (1, 4)


def test_signatures_show_the_defaults_for_their_rank():
    def defaults(kind, *names):
        return [inspect.signature(kind).parameters[name].default for name in names]

    assert defaults(nn.Conv1D, "strides", "layout") == [1, "NCW"]
    assert defaults(nn.Conv3DTranspose, "output_padding", "layout") == [(0, 0, 0), "NCDHW"]
    assert defaults(nn.MaxPool2D, "pool_size", "strides") == [(2, 2), None]


def test_repr_shows_the_geometry():
    assert repr(nn.Conv1DTranspose(6, 3, 2, output_padding=1, groups=2, in_channels=4)) == (
        "Conv1DTranspose(4 -> 6, kernel_size=(3,), stride=(2,), output_padding=(1,), groups=2)"
    )
    assert repr(nn.Lambda("tanh")) == "Lambda(tanh)"


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Conv2DTranspose(2, 3, output_padding=1), ArgumentError, "less than the stride"),
        (lambda: nn.Conv2DTranspose(2, 2, padding=3), ShapeError, "too small"),
        (lambda: nn.Conv2DTranspose(2, 2, in_channels=5), ShapeError, r"expected \(4, 2, 2, 2\)"),
        (lambda: nn.DeformableConvolution(2, num_deformable_group=3), ShapeError, "3 equal"),
        (lambda: nn.GroupNorm(3), ShapeError, "3 equal groups"),
        (lambda: nn.LayerNorm(in_channels=7), ShapeError, "has 3 channels on axis -1; expected 7"),
        (lambda: nn.PixelShuffle2D(3), ShapeError, "multiple of 9 channels"),
        (lambda: nn.ReflectionPad2D((1, 1)), ArgumentError, "one number or 8"),
        (lambda: nn.SyncBatchNorm(num_devices=2), UnsupportedError, "among 2 devices"),
        (lambda: nn.Lambda("pi"), ArgumentError, "neither a function"),
    ],
)
def test_bad_options_and_inputs_are_explained(make, error, message):
    with pytest.raises(error, match=message):
        chain(make())(np.ones((1, 4, 3, 3)))
