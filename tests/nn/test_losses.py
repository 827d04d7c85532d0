"""Losses, against their definitions in NumPy."""

import math
import warnings

import numpy as onp
import pytest

from minigluon import autograd, np, npx
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.gluon import loss

from support import assert_close, block_of, reimported


def operands(batch):
    rng = onp.random.default_rng(batch)
    x, y, z = rng.standard_normal((3, batch, 3))
    bits = rng.integers(0, 2, x.shape)
    found = {
        "x": x,
        "y": y,
        "z": z,
        "bits": bits,
        "signs": 2 * bits - 1,
        "pair": 2 * bits[:, 0] - 1,
    }
    found |= {"p": rng.dirichlet([2] * 3, batch), "w": rng.uniform(0, 2, (batch, 1))}
    found |= {"count": onp.arange(x.size).reshape(x.shape) % 4, "label": bits.sum(1) % 3}
    return {name: value.astype("float32") for name, value in found.items()}


def log_softmax(x):
    return x - onp.log(onp.exp(x).sum(-1, keepdims=True))


def binary(p, bits, positive=1):
    return -positive * bits * onp.log(p) - (1 - bits) * onp.log(1 - p)


def sigmoid(x):
    return 1 / (1 + onp.exp(-x))


def huber(x, y):
    d = abs(x - y)
    return (onp.minimum(d, 0.7) ** 2 / 1.4 + onp.maximum(d - 0.7, 0)).mean(1)


def full_poisson(p, count):
    stirling = [0, 0, *(math.log(math.sqrt(2 * math.pi * n) * (n / math.e) ** n) for n in (2, 3))]
    return (p - count * onp.log(p) + onp.take(stirling, count.astype(int))).mean(1)


def cosine(x, y, pair, w):
    cos = (x * y).sum(1) / onp.linalg.norm(x, axis=1) / onp.linalg.norm(y, axis=1)
    return onp.where(pair == 1, 1 - cos, onp.maximum(cos + 0.5, 0)) * w[:, 0]


def triplet(x, y, z, w):
    return onp.maximum(((y - x) ** 2 - (z - x) ** 2).sum(1) + 2, 0) * w[:, 0]


def sdml(x, y):
    target = onp.where(onp.eye(len(x)), 0.8, 0.2 / (len(x) - 1))
    log_p = log_softmax(-((x[:, None] - y) ** 2).sum(2))
    return 3 * (target * (onp.log(target) - log_p)).mean(1)


# Each definition's parameters name the loss's arguments.
# fmt: off
DEFINED = [
    (loss.L2Loss(3), lambda x, y, w: (1.5 * w * (x - y) ** 2).mean(1)),
    (loss.L1Loss(batch_axis=1), lambda x, y: abs(x - y).mean(0)),
    (loss.HuberLoss(0.7), huber),
    (loss.PoissonNLLLoss(), lambda x, count: (onp.exp(x) - count * x).mean(1)),
    (loss.PoissonNLLLoss(from_logits=False, compute_full=True), full_poisson),
    (loss.SoftmaxCELoss(), lambda x, label: -log_softmax(x)[range(len(x)), label.astype(int)]),
    (loss.SoftmaxCELoss(sparse_label=False), lambda x, p: -(p * log_softmax(x)).sum(1)),
    (loss.SigmoidBCELoss(), lambda x, bits, w, p: (w * binary(sigmoid(x), bits, p)).mean(1)),
    (loss.SigmoidBCELoss(from_sigmoid=True), lambda p, bits: binary(p, bits).mean(1)),
    (loss.LogisticLoss(), lambda x, signs: onp.log1p(onp.exp(-x * signs)).mean(1)),
    (loss.LogisticLoss(label_format="binary"), lambda x, bits: binary(sigmoid(x), bits).mean(1)),
    (loss.KLDivLoss(False), lambda x, p: (p * (onp.log(p) - log_softmax(x))).mean(1)),
    (loss.KLDivLoss(), lambda x, bits: (-bits * x).mean(1)),
    (loss.HingeLoss(), lambda x, signs: (1 - x * signs).clip(0).mean(1)),
    (loss.SquaredHingeLoss(2), lambda x, signs: ((2 - x * signs).clip(0) ** 2).mean(1)),
    (loss.TripletLoss(2), triplet),
    (loss.CosineEmbeddingLoss(margin=-0.5), cosine),
    (loss.SDMLLoss(0.2, weight=3), sdml),
]
# fmt: on


@pytest.mark.parametrize(("block", "definition"), DEFINED, ids=lambda x: type(x).__name__)
def test_loss_is_as_defined_and_exports_for_any_batch(block, definition, tmp_path):
    names = definition.__code__.co_varnames[: definition.__code__.co_argcount]
    small, large = ([operands(batch)[name] for name in names] for batch in (4, 7))
    assert_close(block(*map(np.array, small)), definition(*small))
    exported = reimported(block, tmp_path, *map(np.array, small))
    assert_close(block(*map(np.array, small)), definition(*small))
    assert_close(exported(*map(np.array, large)), definition(*large))


def value_and_gradient(block, pred, *others):
    pred = np.array(pred)
    pred.attach_grad()
    with autograd.record():
        value = block(pred, *(x if x is None else np.array(x) for x in others))
    value.backward()
    return value, pred.grad


def test_sigmoid_loss_is_exact_at_zero_and_far_from_it():
    value, gradient = value_and_gradient(loss.SigmoidBCELoss(), [0, 200, -200, 200], [1, 0, 1, 1])
    assert_close(value, [math.log(2), 200, 200, 0])
    assert_close(gradient, [-0.5, 1, -1, 0])


def test_cosine_loss_of_a_zero_vector_has_a_finite_gradient():
    value, gradient = value_and_gradient(loss.CosineEmbeddingLoss(), [[0, 0]], [[1, 2]], [1])
    assert_close(value, [1.0])
    assert np.isfinite(gradient).all()


def test_ctc_counts_alignments_in_every_layout():
    # With equal scores, all 3**T paths are equally likely. Of 4 frames, 15 paths spell "ab"; of 3,
    # one spells "aa".
    pred, label, frames = np.zeros((2, 4, 3)), np.array([[0, 1, -1], [0, 0, -1]]), np.array([4, 3])
    expected = onp.log([81 / 15, 27])
    assert_close(loss.CTCLoss()(pred, label, frames), expected)
    weighted = loss.CTCLoss("TNC", "TN", 2)(
        pred.swapaxes(0, 1), abs(label).T, frames, np.array([2, 2]), np.array([[1], [3]])
    )
    assert_close(weighted, expected * [2, 6])


def test_ctc_survives_long_inputs_and_ignores_padding(rng):
    pred = (rng.standard_normal((1, 600, 5)) * 30).astype("float32")
    label = rng.integers(0, 4, (1, 40))
    value, gradient = value_and_gradient(loss.CTCLoss(), pred[:, :500], label)
    assert 1e3 < value.item() < 1e5
    assert_close(gradient.sum(2), onp.zeros((1, 500)))
    pred[:, 500:] = onp.nan
    padded, padded_gradient = value_and_gradient(loss.CTCLoss(), pred, label, [500])
    assert_close(padded, value)
    assert_close(padded_gradient, onp.pad(gradient.asnumpy(), [(0, 0), (0, 100), (0, 0)]))


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: loss.CTCLoss()(x, np.array([[2], [0]])), ArgumentError, "label is 2.*0 to 1"),
        (lambda x: loss.CTCLoss()(x, x[:, 0], np.array([5, 1])), ArgumentError, "data is 5"),
        (lambda x: loss.CTCLoss()(x, x[0]), ShapeError, "batch, length"),
        (lambda x: npx.ctc_loss(x, x[0], x[0, :, 0]), ArgumentError, "use_data_lengths"),
        (lambda x: loss.SDMLLoss()(x[:1, 0], x[:1, 0]), ShapeError, "two or more"),
        (lambda x: loss.LogisticLoss(label_format="bits"), ArgumentError, "label_format"),
        (lambda x: loss.HuberLoss(0), ArgumentError, "rho"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action(np.zeros((2, 4, 3)))


@pytest.mark.parametrize("label", [-100, 3])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_label_that_counts_and_is_out_of_range_warns(label, in_a_loop, hybridize):
    def forward(self, *arrays):
        if in_a_loop:
            return npx.foreach(
                lambda rows, _: (self.loss(*rows), []), [x[None] for x in arrays], []
            )[0][0]
        return self.loss(*arrays)

    block = block_of(forward, loss=loss.SoftmaxCrossEntropyLoss())
    block.hybridize(hybridize)
    scores, labels = np.array([[0, 1, 2.0]] * 2), np.array([1, label])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert block(scores, labels, np.array([[1], [0.0]]))[1] == 0
    with pytest.warns(UserWarning, match="not the number of a class"):
        found = block(scores, labels, np.ones((2, 1)))
    assert_close(found, block(scores, labels.clip(0, 2), np.ones((2, 1))))
