"""An error names the block, what it got and what it expected."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import gluon, nn, np, npx

from support import block_of, chain

# fmt: off
MISTAKES = [
    (lambda: nn.Dense(2, in_units=3),        (4, 5),       "float32", r"\(4, 5\) has 5 features; expected 3"),
    (lambda: nn.Dense(2),                    (4, 3),       "float64", "is float64; expected float32"),
    (lambda: nn.Dense(2),                    (),           "float32", r"shape \(\); expected at least one axis"),
    (lambda: nn.Conv2D(2, 3, in_channels=3), (1, 4, 8, 8), "float32", "has 4 channels; expected 3"),
    (lambda: nn.Conv2D(2, 3),                (3, 8, 8),    "float32", r"\(3, 8, 8\); expected 4 dimensions"),
    (lambda: nn.Conv2D(2, 3),                (1, 3, 8, 8), "uint8",   "is uint8; expected float32"),
    (lambda: nn.Conv2D(2, 5),                (1, 3, 4, 8), "float32", r"too small; expected at least \(5, 5\)"),
    (lambda: nn.Conv2D(4, 1, groups=2),      (1, 3, 4, 4), "float32", "3 channels; expected a multiple of 2"),
    (lambda: nn.BatchNorm(in_channels=3),    (2, 4),       "float32", "4 channels on axis 1; expected 3"),
    (lambda: nn.BatchNorm(),                 (2, 4),       "int32",   "is int32; expected a float"),
    (lambda: nn.MaxPool2D(3),                (1, 1, 2, 2), "float32", r"too small; expected at least \(3, 3\)"),
    (lambda: nn.GlobalAvgPool2D(),           (2, 3),       "float32", r"\(2, 3\); expected 4 dimensions"),
]
# fmt: on


@pytest.mark.parametrize(
    ("make", "shape", "dtype", "message"), MISTAKES, ids=[row[3] for row in MISTAKES]
)
def test_wrong_input(make, shape, dtype, message, hybridize):
    layer = make()
    net = block_of(lambda self, x: self.body(x), body=nn.HybridSequential())
    net.body.add(nn.Identity(), layer)
    net.initialize()
    net.hybridize(hybridize)
    with pytest.raises(
        mx.MXNetError, match=f"^in {type(layer).__name__} 'body.1' of Custom: .*{message}"
    ):
        net(np.zeros(shape, dtype))


def test_wrong_shapes_in_a_forward_of_the_users(hybridize):
    block = block_of(lambda self, a, b: a + b)
    block.hybridize(hybridize)
    with pytest.raises(
        ValueError, match=r"^in Custom: add: shapes \(2, 3\) and \(4,\) cannot be broadcast"
    ):
        block(np.ones((2, 3)), np.ones(4))


def test_labels_that_do_not_fit(hybridize):
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    loss.hybridize(hybridize)
    with pytest.raises(ValueError, match=r"in SoftmaxCrossEntropyLoss: .*\(3,\); expected \(4,\)"):
        loss(np.ones((4, 10)), np.ones(3))


def test_a_numpy_array_is_told_apart(hybridize):
    net = chain(nn.Dense(2))
    net.hybridize(hybridize)
    with pytest.raises(TypeError, match=r"mx\.np\.array"):
        net(onp.ones((2, 2)))


def test_parameters_without_values():
    layer = nn.Dense(2)
    with pytest.raises(RuntimeError, match=r"in Dense: .*call initialize\(\)"):
        layer(np.ones((1, 3)))
    layer.initialize()
    with pytest.raises(gluon.parameter.DeferredInitializationError, match="first input"):
        layer.weight.data()
    block = block_of(lambda self, x: x, gain=nn.Parameter(shape=(-1,), allow_deferred_init=True))
    with pytest.raises(RuntimeError, match=r"infer_shape\(self, x\) and set self\.gain\.shape"):
        block(np.ones(3))


def test_hybrid_forward_gets_the_forward_to_write():
    class Old(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(shape=(2,))

        def hybrid_forward(self, F, x, mask, weight):
            return F.relu(x * weight) * mask

    with pytest.raises(TypeError, match="Old defines hybrid_forward") as error:
        Old()
    assert "def forward(self, x, mask):\n        weight = self.weight.data()" in str(error.value)


def test_a_gpu_that_is_not_there_is_refused():
    absent = mx.gpu(npx.num_gpus())
    for attempt in (
        lambda: np.ones(2, device=absent),
        lambda: np.ones(2).to_device(absent),
        lambda: nn.Dense(2).initialize(ctx=absent),
    ):
        with pytest.raises(mx.MXNetError, match=r"cannot use gpu\(\d+\): .*mx.cpu\(\) works"):
            attempt()
