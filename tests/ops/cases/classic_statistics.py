"""Classic densities, transforms, tests of arrays, colour changes and `intgemm`."""

import numpy as onp
from scipy import stats

from minigluon.ops.image.color import COMPONENTS, EIGENVALUES, LUMA

from ops.table import Case, fixed, integers, uniform

OPERANDS = {
    "k": uniform(1, 3, 3),
    "q": uniform(0.2, 0.8, 3),
    "N": integers(0, 5, 3, 4, dtype="float32"),
    "C": fixed([3, 0, 1]),
    "X": uniform(0, 255, 4, 5, 3),
    "W": fixed([[127, -50, 3.2, 0], [1, 2, 3, 4.6]]),
    "Q": fixed([[1, -2, 3, 4], [100, 0, -7, 2], [5, 5, 5, 5]], "int8"),
}


def case(source, expected, **options):
    return Case(source.replace("nd.", "mx.nd."), expected, OPERANDS, **options)


def spectrum(a):
    return onp.fft.fft(a.astype(float)).view(float)


def dirichlet(u, p):
    return onp.array(
        [stats.dirichlet.logpdf(x / x.sum(), a) for x, a in zip(u.astype(float), p, strict=True)]
    )


def gray(X):
    return (X @ LUMA)[..., None]


CASES = [
    case("nd.contrib.fft(a)", spectrum),
    case("nd.contrib.ifft(a)", "2 * np.fft.ifft(a.astype(float).view(complex)).real"),
    case("nd.khatri_rao(a, b[:2])", "np.einsum('ik,jk->ijk', a, b[:2]).reshape(-1, 4)"),
    case(
        "nd.all_finite(N), nd.multi_all_finite(N, N + np.inf, num_arrays=2)",
        "np.ones(1), np.zeros(1)",
    ),
    case("nd.multi_sum_sq(N, 2 * N, num_arrays=2, scale=3)", "np.array([9, 36]) * (N * N).sum()"),
    case(
        "nd.contrib.allclose(N, N + 1e-9), nd.contrib.allclose(N, N + 1)",
        "np.ones(1, 'i'), np.zeros(1, 'i')",
    ),
    case("mx.core.registry.OPS['classic_square_sum'](a, axis=1)", "(a * a).sum(1)"),
    case(
        "mx.core.registry.OPS['classic_sparse_retain'](a, C[1:].astype('int64'))",
        lambda a, C: a * [[1], [1], [0]],
    ),
    case("nd.fill_element_0index(a, k, C)", "assign(a, (np.arange(len(C)), C.astype(int)), k)"),
    # Densities
    case("nd.random_pdf_uniform(u, q - 1, q)", "(u <= q[:, None]) * 1.0"),
    case("nd.random_pdf_normal(a, k, q)", lambda a, k, q: stats.norm.pdf(a.T, k, q).T),
    case("nd.random_pdf_exponential(p, k, True)", lambda p, k: stats.expon.logpdf(p.T, 0, 1 / k).T),
    case("nd.random_pdf_gamma(p, k, q)", lambda p, k, q: stats.gamma.pdf(p.T, k, 0, 1 / q).T),
    case("nd.random_pdf_poisson(N, k)", lambda N, k: stats.poisson.pmf(N.T, k).T),
    case("nd.random_pdf_negative_binomial(N, k, q)", lambda N, k, q: stats.nbinom.pmf(N.T, k, q).T),
    case(
        "nd.random_pdf_generalized_negative_binomial(N, k, q)",
        lambda N, k, q: stats.nbinom.pmf(N.T, 1 / q, 1 / (1 + k * q)).T,
    ),
    case("nd.random_pdf_dirichlet(u / u.sum(1, keepdims=True), p, True)", dirichlet),
    case(
        "nd.random_binomial(3, 1, (3, 4)) + nd.random.binomial_like(N, 2, 1) + nd.sample_binomial(N, N * 0 + 1)",
        "N + 5",
    ),
    # Colours
    case("nd.image.random_brightness(X, 0.5, 0.5)", "X / 2"),
    case("nd.image.random_contrast(X, 0, 0)", lambda X: 0 * X + gray(X).mean()),
    case("nd.image.random_saturation(X, 0.5, 0.5)", lambda X: (X + gray(X)) / 2),
    case("nd.image.random_hue(X, 1 / 3, 1 / 3)", "np.roll(X, 1, -1)", tolerance=1e-4),
    case("nd.image.random_color_jitter(X, 0, 0, 0, 0), nd.image.random_lighting(X, 0)", "X, X"),
    case(
        "nd.image.adjust_lighting(X, (0, 2, 0))", lambda X: X + 2 * EIGENVALUES[1] * COMPONENTS[1]
    ),
    # INT8
    case("nd.contrib.intgemm_maxabsolute(-W)", "np.array([127.0])"),
    case(
        "nd.contrib.intgemm_prepare_data(W, W[0, :1] / 2)",
        "np.rint(2 * W).clip(-127, 127).astype('int8')",
    ),
    case(
        "nd.contrib.intgemm_take_weight(nd.contrib.intgemm_prepare_weight(Q, already_quantized=True), C[1:])",
        lambda Q, C: Q[:2],
    ),
    case(
        "nd.contrib.intgemm_fully_connected(W, Q, C[:1], C, num_hidden=3)",
        "3 * np.rint(W) @ Q.T + C",
    ),
]
