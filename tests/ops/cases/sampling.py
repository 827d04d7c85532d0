"""Special functions, and samplers through what they give whatever is drawn."""

from scipy import special

from ops.table import Case

CASES = [
    Case(
        "npx.gamma(p), npx.gammaln(p), npx.digamma(p), npx.erfinv(u), npx.gamma(J)",
        lambda p, u, J: (
            special.gamma(p),
            special.gammaln(p),
            special.digamma(p),
            special.erfinv(u),
            special.gamma(J),
        ),
    ),
    Case("mx.ops.special.polygamma(p, order=2)", lambda p: special.polygamma(2, p)),
    Case(
        "np.random.normal(v, p * 1e-9, (2, 3, 4), 'float64'), np.random.uniform(a, a, dtype='float64')",
        "np.stack([v + 0 * p] * 2), a",
    ),
    Case("np.random.gamma(p * 1e14) / 1e14", "p", smooth=False),
    Case("np.random.multivariate_normal(a, np.eye(4) * 1e-18, 2)", "np.stack([a, a])"),
    Case(
        "np.random.choice(v, 3, p=[0, 0, 1, 0]), np.random.choice(J, 4, False).sum()",
        "v[[2, 2, 2]], J.sum()",
    ),
    Case("np.random.multinomial(7, [0, 1, 0], 2)", "np.array([[0, 7, 0]] * 2)"),
    Case("npx.random.bernoulli(M)", "M * 1.0"),
    Case("npx.random.categorical(np.eye(3), 2)", "np.arange(3).repeat(2).reshape(3, 2)"),
    Case(
        "mx.probability.Binomial(I, M).sample(), mx.probability.Poisson(M * 0).sample()",
        "I * M, M * 0",
    ),
]
