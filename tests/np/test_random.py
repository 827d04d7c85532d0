"""np.random and npx.random against SciPy's distributions."""

import sys

import numpy as onp
import pytest
from scipy import stats

import minigluon as mx
from minigluon import autograd, np, npx
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError

from support import assert_close, block_of, reimported

COUNT = 20000
A, B = onp.array([0.6, 3.0], "float32"), onp.array([[5.0], [1.5]], "float32")
SAMPLERS = {
    "uniform": ((-A, B), lambda a, b: stats.uniform(a, b - a)),
    "normal": ((A, B), stats.norm),
    "lognormal": ((A, B / 5), lambda a, b: stats.lognorm(b, scale=onp.exp(a))),
    "laplace": ((A, B), stats.laplace),
    "logistic": ((A, B), stats.logistic),
    "gumbel": ((A, B), stats.gumbel_r),
    "exponential": ((A,), lambda a: stats.expon(scale=a)),
    "rayleigh": ((A,), lambda a: stats.rayleigh(scale=a)),
    "weibull": ((A,), stats.weibull_min),
    "pareto": ((A + 4,), stats.lomax),
    "power": ((A,), stats.powerlaw),
    "gamma": ((A, B), lambda a, b: stats.gamma(a, scale=b)),
    "chisquare": ((A,), stats.chi2),
    "beta": ((A, B), stats.beta),
    "f": ((A + 2, B + 9), stats.f),
}
every_sampler = pytest.mark.parametrize("name", SAMPLERS)


@every_sampler
def test_samples_follow_the_distribution_of_their_own_parameters(name):
    parameters, reference = SAMPLERS[name]
    sample = getattr(np.random, name)(*map(np.array, parameters), size=(COUNT, 2, 2))
    assert sample.dtype == np.float32
    levels = reference(*parameters).cdf(sample.asnumpy()).reshape(COUNT, 4)
    assert min(stats.kstest(each, "uniform").pvalue for each in levels.T) > 1e-4
    assert_close(onp.corrcoef(levels.T), onp.eye(4), 0.04)


@every_sampler
def test_mean_gradient_of_samples_is_the_gradient_of_the_mean(name):
    parameters, reference = SAMPLERS[name]
    arrays = [np.array(x) for x in parameters]
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        total = getattr(np.random, name)(*arrays, size=(COUNT, 2, 2)).mean()
    total.backward()
    for index, array in enumerate(arrays):
        low, high = (
            reference(*(x.astype(float) + step * (i == index) for i, x in enumerate(parameters)))
            for step in (-1e-5, 1e-5)
        )
        assert_close(array.grad.sum(), (high.mean() - low.mean()).mean() / 2e-5, 0.04)


@pytest.mark.parametrize("alpha", [0.05, 1.0, 30.0, 1e4])
def test_gamma_gradient_keeps_the_quantile(alpha):
    shape = np.full(200, alpha, "float64")
    shape.attach_grad()
    with autograd.record():
        sample = np.random.gamma(shape, dtype="float64")
    sample.backward()
    levels, step = stats.gamma.cdf(sample.asnumpy(), alpha), 1e-6 * alpha
    slopes = (stats.gamma.ppf(levels, alpha + step) - stats.gamma.ppf(levels, alpha - step)) / 2
    onp.testing.assert_allclose(shape.grad.asnumpy(), slopes / step, rtol=1e-4)


def test_graphs_draw_what_eager_code_draws_at_any_batch_size(tmp_path):
    def forward(self, x):
        np.random.rand(3)  # unused, but it moves the stream on
        drawn = [
            getattr(np.random, name)(*[x[:1] + 1, x + 2][-len(parameters) :])
            for name, (parameters, _) in SAMPLERS.items()
        ]
        return (
            *drawn,
            npx.random.normal_n(x, 1, 2),
            npx.random.categorical(x),
            npx.random.bernoulli(logit=x),
        )

    eager, hybridized = block_of(forward), block_of(forward)
    imported = reimported(hybridized, tmp_path, np.ones((1, 3)))
    x, results = np.random.uniform(1, 2, (4, 3)), []
    for block in (eager, hybridized, imported):
        mx.random.seed(5)
        results.append([*block(x), *block(x)])
    for expected, *others in zip(*results, strict=True):
        for other in others:
            assert_close(other, expected)


def test_beta_survives_parameters_at_which_gamma_underflows():
    sample = np.random.beta(1e-3, 3e-3, COUNT).asnumpy()
    assert abs(sample.mean() - 0.25) < 0.02


def frequencies(sample, count):
    return onp.eye(count)[sample.asnumpy()].mean(-2)


def test_choice():
    p = [0.2, 0, 0.5, 0.3]
    assert_close(frequencies(np.random.choice(4, COUNT, p=p), 4), p, 0.02)
    assert sorted(np.random.choice(4, 3, replace=False, p=p).tolist()) == [0, 2, 3]
    assert set(np.random.choice(np.array([7, 9]), 50).tolist()) == {7, 9}


def test_multinomial_gives_the_last_outcome_what_is_left():
    assert_close(np.random.multinomial(10, [0.2, 0.3, 0], COUNT).mean(0), [2, 3, 5], 0.02)
    assert int(np.random.multinomial(2**24 + 1, [0.5, 0.5]).sum()) == 2**24 + 1


def test_rows_of_probabilities():
    p = np.array([[0.1, 0.9, 0], [0, 0.4, 0.6]])
    chosen, logs = npx.random.categorical(p, COUNT, get_prob=True)
    assert_close(frequencies(chosen, 3), p, 0.02)
    assert_close(np.exp(logs), onp.take_along_axis(p.asnumpy(), chosen.asnumpy(), 1))
    counts = npx.random.multinomial(np.array([5, 20]), p, COUNT)
    assert_close(counts.mean(1), [[0.5, 4.5, 0], [0, 8, 12]], 0.01)
    assert_close(npx.random.bernoulli(logit=p, size=(COUNT, 2, 3)).mean(0), npx.sigmoid(p), 0.02)


def test_multivariate_normal():
    cov = [[2, -1], [-1, 1]]
    sample = np.random.multivariate_normal([1, 5], cov, COUNT, check_valid="raise").asnumpy()
    assert_close(sample.mean(0), [1, 5], 0.01)
    assert_close(onp.cov(sample.T), cov, 0.03)


def test_dtype_device_and_out():
    out = np.zeros(3)
    assert np.random.exponential(size=3, out=out) is out
    assert (out > 0).all()
    half = np.random.uniform(size=COUNT, dtype="float16", device=mx.cpu(1))
    assert (half.dtype, half.device, bool(half.max() < 1)) == (np.float16, mx.cpu(1), True)
    assert np.random.gamma(np.ones(2, device=mx.cpu(2))).device == mx.cpu(2)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: np.random.normal(0, -1), ArgumentError, "scale must not be negative, but is -1"),
        (lambda: np.random.weibull(np.array([1, 0])), ArgumentError, "a must be positive"),
        (lambda: np.random.gamma(-1), ArgumentError, "must not be negative"),
        (lambda: np.random.normal(np.ones((2, 3)), size=3), ShapeError, "do not fit"),
        (lambda: np.random.normal(dtype="int32"), DTypeError, "needs a float"),
        (lambda: np.random.choice(3, 4, replace=False), ArgumentError, "4 of 3"),
        (lambda: np.random.choice(2, p=[0.5, 0.2]), ArgumentError, "must sum to 1"),
        (lambda: np.random.choice(3, p=[0.5, 0.5]), ShapeError, "expected 3"),
        (lambda: np.random.choice(2, 2, False, [1, 0]), ArgumentError, "too few"),
        (lambda: np.random.multinomial(2, [0.8, 0.8, 0]), ArgumentError, "more than 1"),
        (lambda: np.random.multinomial(2.5, [1]), ArgumentError, "whole number"),
        (lambda: np.random.multivariate_normal([0], np.eye(2)), ShapeError, "expected"),
        (
            lambda: np.random.multivariate_normal([0, 0], [[1, 9], [0, 1]], 1, "raise"),
            ArgumentError,
            "symmetric",
        ),
        (lambda: npx.random.bernoulli(0.5, 0.5), ArgumentError, "exactly one"),
        (lambda: npx.random.bernoulli(1.5), ArgumentError, "from 0 to 1"),
    ],
)
def test_bad_parameters(draw, error, message):
    with pytest.raises(error, match=message):
        draw()


def test_a_graph_checks_its_parameters_on_every_call():
    block = block_of(lambda self, scale: np.random.normal(0, scale))
    block.hybridize()
    block(np.ones(2))
    with pytest.raises(ArgumentError, match="must not be negative"):
        block(-np.ones(2))


def test_without_scipy_sampling_works_and_special_functions_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert 0 < float(np.random.beta(2, 3)) < 1
    with pytest.raises(UnsupportedError, match=r"gammaln needs SciPy.*\[special\]"):
        npx.gammaln(np.ones(2))
