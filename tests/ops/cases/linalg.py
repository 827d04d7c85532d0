"""Norms, factorizations, inverses and linear systems."""

import numpy as onp

from ops.table import Case, fixed, like_numpy, normal


def well_conditioned(*shape):
    """Not symmetric, but with real eigenvalues that are far apart."""
    return lambda rng: (normal(*shape)(rng) / 8 + onp.diag([2, 4, 7])).astype("float32")


OPERANDS = {
    "m": well_conditioned(3, 3),
    "ms": well_conditioned(2, 3, 3),
    "r": normal(3, 2),
    "w": normal(3),
    "ws": normal(2, 3),
    "singular": fixed([[1, 2, 3], [2, 4, 6], [0, 1, 5]]),
}


def case(source, expected=None, **options):
    """In these expressions `L` stands for `np.linalg`."""
    source, expected = (text and text.replace("L.", "np.linalg.") for text in (source, expected))
    return Case(source, expected, OPERANDS, 1e-4, **options)


def cases(sources, **options):
    return [case(each.source, **options) for each in like_numpy(sources)]


SYMMETRIC = "ms + ms.swapaxes(1, 2)"
THIN = "full_matrices=False"

CASES = [
    *cases(f"""
        L.norm(t), L.norm(t, keepdims=True), L.norm(t, axis=1), L.norm(t, 'fro', (2, 0), True), L.norm(I)
        L.norm(v, 0), L.norm(v, 1), L.norm(v, 2.5), L.norm(p, -1, 0), L.norm(t, np.inf, 1), L.norm(v, -np.inf)
        L.norm(a, 1), L.norm(a, -1), L.norm(t, np.inf, (2, 1)), L.norm(t, -np.inf, (0, 2), True)
        L.norm(a, 2), L.norm(t, -2, (1, 2)), L.norm(t, 'nuc', (2, 0))
        L.cond(a), L.cond(ms, -2), L.cond(ms, 1), L.cond(m, 'fro')
        L.inv(ms), L.det(ms), L.slogdet(-ms), L.det(I[:, :3] % 3)
        L.det(singular)
        L.solve(m, r), L.solve(m, w), L.solve(m, t), L.solve(ms, r[None])
        L.cholesky({SYMMETRIC}), L.eigvalsh({SYMMETRIC}), L.eigh({SYMMETRIC})
        L.qr(t), L.qr(a.T), L.qr(m), L.qr(a, 'r')
        L.eig(ms), L.eigvals(m)
        L.pinv(t), L.pinv(a.T), L.pinv(r @ r.T, 1e-4), L.pinv(m + m.T, hermitian=True)
        L.tensorinv(m.reshape(3, 1, 3, 1)), L.tensorsolve(m.reshape(1, 3, 3), w, axes=(0,))
        L.matrix_power(ms, 0), L.matrix_power(ms, 1), L.matrix_power(ms, 5)
        L.matrix_power(m, -2)
        L.multi_dot([w, a, b.T, r]), L.multi_dot([a, b.T, a, v]), L.multi_dot([v, v])
        L.lstsq(a, w, None)
    """),
    *cases("L.lstsq(a.T, b.T, None), L.lstsq(a.T, v, None)"),
    *cases(
        "L.matrix_rank(ms), L.matrix_rank(singular), L.matrix_rank(v), L.matrix_rank(r @ r.T, hermitian=True)",
        smooth=False,
    ),
    case("L.matrix_rank(ms, 0.4)", "np.array([2, 2])", smooth=False),
    case("L.svd(t), L.svd(a.T), L.svd(m)", f"L.svd(t, {THIN}), L.svd(a.T, {THIN}), L.svd(m)"),
    case("L.svdvals(t)", "L.svd(t, compute_uv=False)"),
    case("L.solve(ms, ws)", "L.solve(ms, ws[..., None])[..., 0]"),
    case(
        "L.cholesky(m, upper=True), L.eigvalsh(m, upper=True)",
        "L.cholesky(m.T).T, L.eigvalsh(m, 'U')",
        smooth=False,
    ),
    case(
        "L.norm(t, 1), L.norm(v, 'inf'), L.matrix_norm(t)",
        "L.norm(t, 1, (1, 2)), abs(v).max(), L.norm(t, axis=(1, 2))",
    ),
    case(
        "L.vector_norm(t), L.vector_norm(t, 1, (0, 2), True), L.vector_norm(a, np.inf)",
        "L.norm(t), abs(t).sum((0, 2), keepdims=True), abs(a).max()",
    ),
    case(
        "L.vecdot(t, v), L.vecdot(a, b, axis=0), L.matrix_transpose(t)",
        "t @ v, (a * b).sum(0), t.swapaxes(1, 2)",
    ),
    case("L.diagonal(t, 1), L.trace(t, -1)", "np.diagonal(t, 1, 1, 2), np.trace(t, -1, 1, 2)"),
    case(
        "L.cross(r, r[::-1], axis=0), L.outer(v, w), L.tensordot(t, a)",
        "np.cross(r, r[::-1], axis=0), np.outer(v, w), np.tensordot(t, a)",
    ),
]
