"""Classic linear algebra, positions, samplers and control flow, through `mx.nd`."""

import functools

import numpy as onp

from ops.cases import classic
from ops.table import fixed, normal


def positive_definite(rng):
    root = rng.standard_normal((3, 3))
    return (root @ root.T + onp.eye(3)).astype("float32")


OPERANDS = {
    "m": positive_definite,
    "h": normal(2, 6),
    "L": fixed([0, 3, 1]),
    "K": fixed([[0, 2, 1], [1, 3, 0]]),
    "N": fixed([2, onp.nan, 3, -onp.inf]),
}


rows = functools.partial(classic.rows, operands=OPERANDS)


def moments(name, parameters, mean, variance):
    """The mean and variance of many samples from each of a distribution's three operators."""
    arrays = ", ".join(f"nd.full(1, {value})" for value in parameters)
    numbers = ", ".join(map(str, parameters))
    samples = (
        f"nd.random_{name}({numbers}, 20000), nd.sample_{name}({arrays}, 20000)[0], "
        f"nd.random.{name}_like(nd.zeros(20000), {numbers})"
    )
    return (
        f"nd.moments(nd.stack({samples}) + L[0], 1) => np.full(3, {mean}), np.full(3, {variance})"
    )


CASES = [
    *rows(
        """
        nd.linalg.gemm(a, b, m, False, True, 2, 3), nd.linalg.gemm2(t, t, transpose_b=True, axis=0) => 2 * a @ b.T + 3 * m, np.einsum('ibk,jbk->ibj', t, t)
        nd.linalg.syrk(a), nd.linalg.syrk(a, True, 2) => a @ a.T, 2 * a.T @ a
        nd.linalg.trmm(m, a, alpha=2), nd.linalg.trmm(m, a.T, True, True, False) => 2 * np.tril(m) @ a, a.T @ np.triu(m).T
        nd.linalg.trsm(m, a, True), nd.linalg.trsm(m, a.T, rightside=True) => np.linalg.solve(np.tril(m).T, a), a.T @ np.linalg.inv(np.tril(m))
        nd.linalg.potrf(m + m.T), nd.linalg.potri(nd.linalg.potrf(m + m.T)) => np.linalg.cholesky(2 * m), np.linalg.inv(2 * m)
        nd.linalg.gelqf(a) => [part.T for part in np.linalg.qr(a.T)]
        nd.linalg.syevd(m + m.T)[1], nd.linalg.syevd(m + m.T)[0].max(1) => np.linalg.eigvalsh(2 * m), abs(np.linalg.eigh(m)[1]).max(0)
        nd.linalg.sumlogdiag(m), nd.linalg.extractdiag(m, -1), nd.linalg.makediag(v, -2), nd.linalg.makediag(v, 1) => np.log(np.diag(m)).sum()[None], np.diag(m, -1), np.diag(v, -2), np.diag(v, 1)
        nd.linalg.extracttrian(a[:, :3]), nd.linalg.extracttrian(a[:, :3], 1) => a[np.tril_indices(3)], a[[0, 0, 1], [1, 2, 2]]
        nd.linalg.maketrian(h[0], lower=False), nd.linalg.maketrian(h[0, :1], -1) => np.triu(h[0, [[0, 1, 3], [0, 2, 4], [0, 0, 5]]]), np.diag(h[0, :1], -1)
        """,
        tolerance=1e-4,
    ),
    *rows("""
        nd.nansum(N[:3]), nd.nanprod(N[:3]), nd.contrib.isnan(N), nd.contrib.isinf(N), nd.contrib.isfinite(N) => np.array([5]), np.array([6]), np.isnan(N), np.isinf(N), np.isfinite(N)
        nd.moments(t, (0, 2)), nd.cumsum(t, 1) => t.mean((0, 2)), t.var((0, 2)), t.cumsum(1)
        nd.reshape_like(t, h, 0, 2, 1, 2), nd.split_v2(t, 2, 0, True), nd.split_v2(v, (1, 3)) => t.reshape(6, 4), t[0], t[1], v[:1], v[1:3], v[3:]
        a * nd.eye(3, 4, 1) + nd.linspace(0, 1, 4, False), nd.diag(t, 1, -2, -1), nd.size_array(t) => a * np.eye(3, 4, 1) + np.arange(4) / 4, t.diagonal(1, 1, 2), np.array([24])
        nd.diag(v, 1) => np.diag(v, 1)
        nd.scatter_nd(v[:3], K, (3, 4)), nd.batch_take(a, L), nd.contrib.index_copy(a, L[2:], b[:1]) => assign(np.zeros((3, 4)), tuple(K.astype(int)), v[:3]), a[range(3), [0, 3, 1]], assign(a, 1, b[0])
        nd.ravel_multi_index(K, (3, 4)), nd.unravel_index(L * 3, (-1, 4)), nd.contrib.index_array(a) => np.array([1, 11, 4]), np.array([[0, 2, 0], [0, 1, 3]]), np.indices((3, 4)).transpose(1, 2, 0)
        nd.contrib.boolean_mask(a, L), nd.contrib.quadratic(a, 1, 2, 3) => a[1:], a * a + 2 * a + 3
        nd.softmax_cross_entropy(a, L) => (np.log(np.exp(a).sum(1)) - a[range(3), [0, 3, 1]]).sum()[None]
        nd.amp_multicast(a, b.astype('float64'), I, num_outputs=3) => a, b, I
        nd.contrib.foreach(lambda row, total: (row.sum(), total + row), a, v) => a.sum(1)[:, None], v + a.sum(0)
        nd.contrib.while_loop(lambda n, y: n < 2, lambda n, y: (y, [n + 1, y * 2]), [nd.zeros(1), v], 3) => np.stack([v, 2 * v, 0 * v]), np.array([2]), 4 * v
        (lambda x: nd.contrib.cond(nd.sum(x) > 0, lambda: nd.sum(x), lambda: nd.max(x)))(p) => p.sum()[None]
    """),
    *rows(
        "nd.MakeLoss(a), nd.SVMOutput(a, L), nd.contrib.gradientmultiplier(a, -2) => a, a, a",
        smooth=False,
    ),
    *rows(
        "\n".join(
            [
                moments("uniform", (1, 3), 2, 1 / 3),
                moments("normal", (1, 0.5), 1, 0.25),
                moments("gamma", (4, 0.5), 2, 1),
                moments("exponential", (2,), 0.5, 0.25),
                moments("poisson", (1.5,), 1.5, 1.5),
                moments("negative_binomial", (3, 0.75), 1, 4 / 3),
                moments("generalized_negative_binomial", (1, 0.5), 1, 1.5),
                "nd.mean(nd.random.multinomial(L / 4, 20000, dtype='float32')) => np.array([1.25])",
                "nd.random.multinomial(nd.one_hot(L, 4), get_prob=True) => L, 0 * L",
                "nd.mean(nd.random.randint(1, 4, 20000).astype('float32')) => np.array([2])",
                "nd.sort(nd.shuffle(L)) => np.sort(L)",
            ]
        ),
        tolerance=0.05,
    ),
]
