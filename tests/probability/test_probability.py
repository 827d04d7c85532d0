"""Constraints, transformations and stochastic blocks."""

from collections import Counter

import numpy as onp
import pytest
from scipy import stats

import minigluon as mx
from minigluon import autograd, gluon, nn, np
from minigluon.core.errors import ArgumentError, UnsupportedError
from minigluon.gluon import probability as P
from minigluon.gluon.probability.distributions import constraint as C

from support import assert_close, block_of, reimported


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        (C.Real(), [-1, onp.inf], [0, onp.nan]),
        (C.Boolean(), [0, 1], [0, 2]),
        (C.UnitInterval(), [0, 1], [0, 1.1]),
        (C.OpenInterval(0, 1), [0.1], [1]),
        (C.HalfOpenInterval(0, np.array([1, 2])), [0, 1], [1, 1]),
        (C.Positive(), [0.1], [0]),
        (C.NonNegative(), [0], [-0.1]),
        (C.LessThan(1), [0], [1]),
        (C.IntegerLessThanEq(1), [1], [0.5]),
        (C.PositiveInteger(), [1], [0]),
        (C.Simplex(), [0.3, 0.7], [-0.3, 1.3]),
        (C.LowerTriangular(), [[0, 0], [1, 1]], [[1, 1], [0, 1]]),
        (C.LowerCholesky(), [[1, 0], [-1, 1]], [[0, 0], [1, 1]]),
        (C.PositiveDefinite(), [[2, 1], [1, 2]], [[1, 2], [2, 1]]),
        (C.Cat([C.Positive(), C.LessThan(0)], -1, [2, 1]), [[1, 2, -1]], [[1, -2, -1]]),
        (C.Stack([C.Simplex(), C.Boolean()], 1), [[0.4, 1], [0.6, 1]], [[1, 1], [1, 0]]),
    ],
)
def test_constraint(constraint, good, bad, hybridize):
    block = block_of(lambda self, x: constraint.check(x))
    block.hybridize(hybridize)
    assert_close(block(np.array(good)), good)
    with pytest.raises(ArgumentError, match="constraint violated: expected"):
        block(np.array(bad))


RANGES = [C.Real(), C.Positive(), C.GreaterThanEq(2), C.LessThan(-1), C.Interval(-3, 1)]


@pytest.mark.parametrize(
    "transform",
    [
        P.PowerTransform(-1.5),
        P.AffineTransform(1, -2),
        P.ExpTransform().inv,
        *map(P.biject_to, RANGES),
    ],
)
def test_inverse_sign_and_jacobian(transform):
    x = np.array([0.3, 1, 2.5], "float64")
    y, slope = transform(x), (transform(x + 1e-6) - transform(x - 1e-6)) / 2e-6
    assert_close(transform.inv(y), x)
    assert_close(transform.sign * np.exp(transform.log_det_jacobian(x, y)), slope)
    assert_close(transform.inv.log_det_jacobian(y, x), -np.log(abs(slope)))


@pytest.mark.parametrize("constraint", [*RANGES, C.Simplex()])
def test_transform_to_lands_in_the_set(constraint):
    y = P.transform_to(constraint)(np.array([-4, 0, 5]))
    assert_close(constraint.check(y), y)


@pytest.mark.parametrize("constraint", [C.Simplex(), C.PositiveInteger()])
def test_no_bijection(constraint):
    with pytest.raises(UnsupportedError, match=type(constraint).__name__):
        P.biject_to(constraint)


def test_transformations_of_whole_vectors_sum_the_density():
    parts = [P.AffineTransform(1, 2, event_dim=1), P.ExpTransform()]
    mine, y = P.TransformedDistribution(P.Normal(np.zeros(3)), parts), onp.full((2, 3), 1.5)
    assert_close(mine.log_prob(y), stats.lognorm(2, 0, onp.e).logpdf(y).sum(-1))


def test_transform_block_learns(hybridize):
    class Shift(P.TransformBlock):
        def __init__(self):
            super().__init__()
            self.by = gluon.Parameter("by", shape=(1,), init="zeros")

        def _forward_compute(self, x):
            return x + self.by.data()

        def _inverse_compute(self, y):
            return y - self.by.data()

        def log_det_jacobian(self, x, y):
            return np.zeros_like(x)

    def forward(self, y):
        return P.TransformedDistribution(P.Normal(), self.shift).log_prob(y)

    block = block_of(forward, shift=Shift())
    block.hybridize(hybridize)
    with autograd.record():
        likelihood = block(np.array([1, 3]))
    likelihood.backward()
    assert_close(block.shift.by.grad(), [4])
    assert_close(block.shift(np.ones(1)), [1])


def test_a_distribution_of_ones_own():
    class Point(P.Distribution):
        arg_constraints = {"at": C.Positive()}  # noqa: RUF012

        def __init__(self, at):
            self.at = at
            super().__init__(event_dim=0, validate_args=True)

        def sample(self, size=None):
            return np.broadcast_to(self.at, size)

    assert_close(Point(np.array([1, 2])).sample_n(3), [[1, 2]] * 3)
    with pytest.raises(ArgumentError, match="at of Point"):
        Point(-1)


CALLS = Counter()


class Encoder(P.StochasticBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.prior = nn.Dense(2, in_units=2), P.Normal()

    @P.StochasticBlock.collectLoss
    def forward(self, x):
        CALLS[self] += 1
        posterior = P.Normal(self.dense(x), 1)
        self.add_loss(P.kl_divergence(posterior, self.prior))
        return posterior.sample()


def encoder():
    block = Encoder()
    block.initialize(mx.init.Constant(1))
    block.dense.bias.set_data(np.zeros(2))
    return block


def test_losses_are_those_of_the_last_call_and_have_gradients(hybridize):
    block = encoder()
    block.hybridize(hybridize)
    for value in (1, 2, 3, 4):
        with autograd.record():
            sample = block(np.ones((1, 2)) * value)
            (loss,) = block.losses
            total = loss.sum() + sample.sum()
        total.backward()
        assert_close(loss, [[2 * value**2] * 2])
        assert_close(block.dense.bias.grad(), [2 * value + 1] * 2)
    assert CALLS[block] <= (2 if hybridize else 4)


def test_losses_inside_a_hybridized_parent():
    block = block_of(lambda self, x: self.inner(x) * 0 + self.inner.losses[0], inner=Encoder())
    block.hybridize()
    for value in (1, 2, 3):
        x = np.ones((1, 2)) * value
        assert_close(block(x), block.inner.dense(x) ** 2 / 2)
        assert_close(block.inner.losses[0], block.inner.dense(x) ** 2 / 2)


def test_sequential_keeps_the_losses_of_a_repeated_block_apart(hybridize):
    net, repeated = P.StochasticSequential(), encoder()
    net.add(repeated, nn.HybridLambda(lambda x: x * 0 + 3), repeated)
    net.hybridize(hybridize)
    assert net(np.ones((1, 2))).shape == (1, 2)
    assert_close(np.stack([loss for (loss,) in net.losses]), [[[2, 2]], [[18, 18]]])
    assert isinstance(net[:2], P.StochasticSequential)


def test_an_exported_block_returns_its_losses_too(tmp_path):
    sample, (loss,) = reimported(encoder(), tmp_path, np.ones((1, 2)))(np.ones((3, 2)))
    assert len(set(sample[:, 0].tolist())) == 3
    assert_close(loss, onp.full((3, 2), 2))


@pytest.mark.parametrize("forward", [lambda self, x: x, lambda self, x: self.add_loss(x)])
def test_forward_must_be_decorated(forward):
    with pytest.raises(ArgumentError, match="collectLoss"):
        type("Bare", (P.StochasticBlock,), {"forward": forward})()(np.ones(1))
