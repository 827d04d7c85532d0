"""Every distribution against SciPy's, and every KL divergence against an integral or a sum."""

import math

import numpy as onp
import pytest
from scipy import special, stats

import minigluon as mx
from minigluon import autograd, np, probability as P
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.probability.distributions import divergence

from support import assert_close, block_of, reimported

# Each row makes ours and SciPy's from a > 0 and b > 0.
CONTINUOUS = {
    "Normal": (P.Normal, stats.norm),
    "Laplace": (P.Laplace, stats.laplace),
    "Cauchy": (P.Cauchy, stats.cauchy),
    "Gumbel": (P.Gumbel, stats.gumbel_r),
    "StudentT": (lambda a, b: P.StudentT(a, b, a + b), lambda a, b: stats.t(a, b, a + b)),
    "Uniform": (lambda a, b: P.Uniform(-a, b), lambda a, b: stats.uniform(-a, a + b)),
    "Beta": (P.Beta, stats.beta),
    "Exponential": (lambda a, b: P.Exponential(a * b), lambda a, b: stats.expon(0, a * b)),
    "HalfNormal": (lambda a, b: P.HalfNormal(a * b), lambda a, b: stats.halfnorm(0, a * b)),
    "HalfCauchy": (lambda a, b: P.HalfCauchy(a * b), lambda a, b: stats.halfcauchy(0, a * b)),
    "Gamma": (P.Gamma, lambda a, b: stats.gamma(a, 0, b)),
    "Chi2": (lambda a, b: P.Chi2(a + b), lambda a, b: stats.chi2(a + b)),
    "FisherSnedecor": (lambda a, b: P.FisherSnedecor(b, 2 * a), lambda a, b: stats.f(b, 2 * a)),
    "Weibull": (P.Weibull, lambda a, b: stats.weibull_min(a, 0, b)),
    "Pareto": (P.Pareto, lambda a, b: stats.pareto(a, 0, b)),
    "LogNormal": (
        lambda a, b: P.TransformedDistribution(P.Normal(a, b), P.ExpTransform()),
        lambda a, b: stats.lognorm(b, 0, onp.exp(a)),
    ),
    "Mirrored": (
        lambda a, b: P.TransformedDistribution(P.Gumbel(a, b), [P.AffineTransform(1, -2)]),
        lambda a, b: stats.gumbel_l(1 - 2 * a, 2 * b),
    ),
}
DISCRETE = {
    "Poisson": (lambda a, b: P.Poisson(a * b), lambda a, b: stats.poisson(a * b)),
    "Bernoulli": (lambda a, b: P.Bernoulli(a / (a + b)), lambda a, b: stats.bernoulli(a / (a + b))),
    "Geometric": (
        lambda a, b: P.Geometric(logit=np.log(a / b)),
        lambda a, b: stats.geom(a / (a + b), -1),
    ),
    "Binomial": (
        lambda a, b: P.Binomial(7, logit=np.log(a / b)),
        lambda a, b: stats.binom(7, a / (a + b)),
    ),
    "NegativeBinomial": (
        lambda a, b: P.NegativeBinomial(a, b / (a + b)),
        lambda a, b: stats.nbinom(a, a / (a + b)),
    ),
}
SCALAR = CONTINUOUS | DISCRETE
NO_CDF = {"StudentT", "Beta", "Gamma", "Chi2", "FisherSnedecor", *DISCRETE}
TRANSFORMED = {"LogNormal", "Mirrored"}
LACKING = {
    "cdf": NO_CDF,
    "icdf": NO_CDF,
    "mean": TRANSFORMED,
    "stddev": TRANSFORMED,
    "entropy": {"FisherSnedecor", "Poisson", "Binomial", "NegativeBinomial", *TRANSFORMED},
}
MATRIX = onp.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1.5]])
OF_CLASSES = {
    "Categorical": lambda a, b: P.Categorical(3, logit=a * b),
    "OneHotCategorical": lambda a, b: P.OneHotCategorical(3, logit=a * b),
    "Multinomial": lambda a, b: P.Multinomial(3, logit=a * b, total_count=5),
    "RelaxedOneHotCategorical": lambda a, b: P.RelaxedOneHotCategorical(b[:, 0] + 1, 3, logit=a),
    "RelaxedBernoulli": lambda a, b: P.RelaxedBernoulli(b + 1, logit=a - 2),
    "Dirichlet": lambda a, b: P.Dirichlet(a + b),
    "MultivariateNormal": lambda a, b: P.MultivariateNormal(
        a, b[..., None] * np.array(MATRIX, b.dtype)
    ),
    "Independent": lambda a, b: P.Independent(P.Normal(a, b), 1),
}
MAKERS = {name: row[0] for name, row in SCALAR.items()} | OF_CLASSES
A, B = onp.array([0.8, 1.5, 3.0]), onp.array([[0.7], [1.6]])


def wide(values):
    return np.array(values, "float64")


def ours(name, a=A, b=B):
    return MAKERS[name](wide(a), wide(b))


@pytest.mark.parametrize("name", SCALAR)
def test_probabilities_and_summaries(name):
    mine, theirs = ours(name), SCALAR[name][1](A, B)
    levels = onp.array([0.05, 0.5, 0.9]).reshape(3, 1, 1)
    x = theirs.ppf(levels)
    assert_close(mine.pdf(wide(x)), theirs.pmf(x) if name in DISCRETE else theirs.pdf(x), 1e-9)
    checks = {
        "cdf": (lambda: mine.cdf(wide(x)), lambda: theirs.cdf(x)),
        "icdf": (lambda: mine.icdf(wide(levels)), lambda: x),
        "mean": (lambda: mine.mean, theirs.mean),
        "stddev": (lambda: mine.stddev, theirs.std),
        "entropy": (mine.entropy, theirs.entropy),
    }
    for what, (compute, reference) in checks.items():
        if name in LACKING[what]:
            with pytest.raises(UnsupportedError, match=r"has no .*(cdf|mean|variance|entropy)"):
                compute()
        else:
            got, expected = compute().asnumpy(), reference()
            got = onp.broadcast_to(got, expected.shape)
            exists = onp.isfinite(expected)  # SciPy is not consistent between inf and NaN
            assert (onp.isfinite(got) == exists).all(), what
            assert_close(got[exists], expected[exists], 1e-8)


@pytest.mark.parametrize("name", SCALAR)
def test_samples(name):
    x, theirs = ours(name).sample_n(5000).asnumpy(), SCALAR[name][1](A, B)
    levels = theirs.cdf(x)
    if name in DISCRETE:
        levels -= theirs.pmf(x) * onp.random.default_rng(1).random(x.shape)
    assert min(stats.kstest(each, "uniform").pvalue for each in levels.reshape(5000, 6).T) > 1e-4


@pytest.mark.parametrize("name", MAKERS)
def test_shapes_and_support(name, monkeypatch):
    monkeypatch.setattr(P.Distribution, "_validate_args", True)
    mine = ours(name)
    one = mine.sample().shape
    batch = one[: len(one) - mine.event_dim]
    assert batch in ((2, 3), (2,))
    assert mine.sample_n((4, 5)).shape == (4, 5, *one)
    larger = mine.broadcast_to((4, *batch))
    assert larger.sample().shape == (4, *one)
    assert np.isfinite(larger.log_prob(mine.sample())).sum() == 4 * math.prod(batch)


def drawing(name):
    def forward(self, a, b):
        distribution = MAKERS[name](a, b)
        x = distribution.sample_n(2)
        return x, distribution.log_prob(x)

    return block_of(forward)


def seeded_call(block, a, b):
    mx.random.seed(3)
    return block(a, b)


@pytest.mark.parametrize("name", MAKERS)
def test_graphs_agree_with_eager_code_at_another_batch_size(name, tmp_path):
    a, b = wide(A), wide(B)
    imported = reimported(drawing(name), tmp_path, a, b[:1])
    for got, expected in zip(
        seeded_call(imported, a, b), seeded_call(drawing(name), a, b), strict=True
    ):
        assert_close(got, expected)


BY_REJECTION = ("StudentT", "Beta", "Gamma", "Chi2", "FisherSnedecor", "Dirichlet")


@pytest.mark.parametrize("name", MAKERS)
def test_gradients(name, hybridize, rng):
    """Through the sample too, unless small steps do not move it smoothly: see test_random.py."""
    x, fixed = ours(name).sample(), name in BY_REJECTION or not ours(name).has_grad

    def forward(self, a, b):
        distribution = MAKERS[name](a, b)
        return (distribution.log_prob(x) + (0 if fixed else distribution.sample().sum())).sum()

    block, arrays = block_of(forward), [wide(A), wide(B)]
    steps = [rng.standard_normal(each.shape) * 1e-6 for each in arrays]
    high, low = (
        seeded_call(block, wide(A + s * steps[0]), wide(B + s * steps[1])) for s in (1, -1)
    )
    block.hybridize(hybridize)
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        total = seeded_call(block, *arrays)
    total.backward()
    slope = sum(
        (array.grad.asnumpy() * step).sum() for array, step in zip(arrays, steps, strict=True)
    )
    assert_close(slope * 1e6, (high - low) / 2e-6)


def test_choices_from_logits():
    p = special.softmax(A * B, -1)
    assert_close(ours("Categorical").log_prob(np.array([[0], [2]])), onp.log(p[:, [0, 2]].T))
    assert_close(ours("Categorical").entropy(), stats.entropy(p, axis=-1))
    assert_close(onp.eye(3)[ours("Categorical").sample_n(9000).asnumpy()].mean(0), p, 0.02)
    assert_close(ours("OneHotCategorical").sample((9000, 2)).mean(0), p, 0.02)
    assert_close(ours("Multinomial").sample_n(9000).mean(0), 5 * p, 0.02)
    assert_close(ours("Multinomial").pdf([1, 0, 4]), stats.multinomial(5, p).pmf([1, 0, 4]))


@pytest.mark.parametrize("name", ["Bernoulli", "Categorical", "OneHotCategorical"])
def test_enumerated_outcomes_hold_all_the_mass(name):
    total = ours(name).pdf(ours(name).enumerate_support()).sum(0)
    assert_close(total, np.ones_like(total))


def test_relaxed_densities_match_their_samples():
    grid = (np.arange(4000, dtype="float64") + 0.5) / 4000
    binary = P.RelaxedBernoulli(1.5, logit=0.7)
    pair = P.RelaxedOneHotCategorical(1.5, 2, logit=[0.7, 0])
    expected = special.expit(1.5 * special.logit(grid.asnumpy() + 0.5 / 4001) - 0.7)
    for density, sample in (
        (binary.pdf(grid), binary.sample(9000)),
        (pair.pdf(np.stack([grid, 1 - grid], -1)), pair.sample(9000)[:, 0]),
    ):
        assert_close(density.cumsum() / 4000, expected, 1e-3)
        assert_close((sample[:, None] < grid[::400]).mean(0), expected[::400], 0.02)


@pytest.mark.parametrize(
    "given",
    [
        {"cov": MATRIX},
        {"precision": onp.linalg.inv(MATRIX)},
        {"scale_tril": onp.linalg.cholesky(MATRIX)},
    ],
)
def test_multivariate_normal(given):
    mine, theirs = P.MultivariateNormal(A, **given), stats.multivariate_normal(A, MATRIX)
    assert_close(mine.log_prob(A * B), theirs.logpdf(A * B))
    assert_close(mine.entropy(), theirs.entropy())
    assert_close(mine.cov @ mine.precision, onp.eye(3))
    assert_close(mine.variance, MATRIX.diagonal())
    assert_close(onp.cov(mine.sample(20000).asnumpy().T), MATRIX, 0.03)


def test_dirichlet():
    mine, theirs, x = P.Dirichlet(A), stats.dirichlet(A), onp.array([0.2, 0.3, 0.5])
    assert_close(mine.log_prob(x), theirs.logpdf(x))
    assert_close(mine.entropy(), theirs.entropy())
    assert_close(mine.variance, theirs.var())
    assert_close(mine.sample(9000).mean(0), theirs.mean(), 0.01)


def test_independent_counts_every_element_of_an_outcome():
    assert_close(P.Independent(P.Normal(A, 2), 1).entropy(), 3 * stats.norm(0, 2).entropy())


@pytest.mark.parametrize(
    ("make", "parameter", "values", "expected"),
    [
        (P.Bernoulli, [0, 1, 1], [0, 1, 0], [0, 0, -math.inf]),
        (lambda x: P.Bernoulli(logit=x), [200, -200], [0, 0], [-200, 0]),
        (lambda x: P.OneHotCategorical(3, x), [0, 0, 1], [0, 0, 1], 0),
        (lambda x: P.Categorical(2, logit=x), [-math.inf, 0], [1, 2], [0, -math.inf]),
        (P.Gamma, [1, 2], [0, -1], [0, -math.inf]),
        (P.Weibull, [1.5], [-1], [-math.inf]),
        (lambda x: P.Binomial(2, x), [1, 0.5], [2, 3], [0, -math.inf]),
    ],
)
def test_edges_of_the_support_give_no_nan(make, parameter, values, expected):
    x = np.array(parameter)
    x.attach_grad()
    with autograd.record():
        logs = make(x).log_prob(values)
    logs.backward()
    assert_close(logs, expected)
    assert np.isfinite(x.grad).all()


@pytest.mark.parametrize(
    "pair", list(divergence._FORMULAS), ids=lambda x: f"{x[0].__name__}-{x[1].__name__}"
)
def test_kl_divergence(pair):
    first, second = (kind.__name__ for kind in pair)
    p, q = ours(first), ours(second, A + 0.5, B * (0.8 if second == "Pareto" else 1.3))
    found = P.kl_divergence(p, q)
    if first in CONTINUOUS:  # the midpoint rule on p's quantiles, made denser near both ends
        t = (onp.arange(400).reshape(-1, 1, 1) + 0.5) / 400
        x = wide(CONTINUOUS[first][1](A, B).ppf(t * t * (3 - 2 * t)))
        expected = ((p.log_prob(x) - q.log_prob(x)).asnumpy() * 6 * t * (1 - t)).mean(0)
        assert_close(found, expected, 1e-3)
    else:
        assert_close(found, P.empirical_kl(p, q, 40000), 0.02)


def test_kl_beyond_the_support_is_infinite():
    for p, q in [
        (P.Uniform(0, 2), P.Uniform(0, 1)),
        (P.Pareto(2, 1), P.Pareto(2, 3)),
        (P.Binomial(3, 0.5), P.Binomial(2, 0.5)),
        (P.Bernoulli(0.5), P.Bernoulli(1)),
    ]:
        assert float(P.kl_divergence(p, q)) == math.inf


def test_empirical_kl_broadcasts_like_the_formula():
    p, q = P.Normal(), P.Normal(A, B + 1)
    assert_close(P.empirical_kl(p, q, 20000), P.kl_divergence(p, q), 0.03)


def test_registering_a_divergence(monkeypatch):
    monkeypatch.setattr(divergence, "_FORMULAS", {})
    with pytest.raises(UnsupportedError, match="between Chi2 and Normal"):
        P.kl_divergence(P.Chi2(3), P.Normal(5))
    P.register_kl(P.Gamma, P.Normal)(lambda p, q: p.mean - q.mean)
    assert float(P.kl_divergence(P.Chi2(3), P.Normal(5))) == -2


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: P.Normal(0, -1, True), ArgumentError, r"scale of Normal: .* in \(0, inf\)"),
        (lambda: P.Uniform(2, 1, True), ArgumentError, "high of Uniform"),
        (lambda: P.Poisson(1, True).log_prob(0.5), ArgumentError, "value of Poisson: .*integers"),
        (
            lambda: P.Multinomial(2, [0.5, 0.5], None, 3, True).log_prob([1, 1]),
            ArgumentError,
            "sum",
        ),
        (P.Bernoulli, ArgumentError, "exactly one of prob, logit; got none"),
        (lambda: P.Categorical(4, [0.5, 0.5]), ShapeError, "last axis of 4"),
        (lambda: P.MultivariateNormal([0, 0], MATRIX), ShapeError, "the mean has shape"),
        (lambda: P.Normal(A).sample(5), ShapeError, "broadcast"),
        (lambda: P.Poisson().entropy(), UnsupportedError, "Poisson has no formula"),
        (
            lambda: P.kl_divergence(P.Binomial(2, 0.5), P.Binomial(3, 0.5)),
            ArgumentError,
            "more trials",
        ),
    ],
)
def test_errors(action, error, message):
    with pytest.raises(error, match=message):
        action()
