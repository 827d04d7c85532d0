"""The rest of `np`: functions of elements, rearrangements, orderings and contractions."""

import numpy as onp

from ops.table import Case, fixed, like_numpy, normal

NAN, INF = float("nan"), float("inf")
MORE = {
    "m": normal(3, 3),
    "c": normal(4, 2),
    "z": fixed([[2, 0, 3, -1], [0, 0, 2, 4], [1.5, 2, -2, 3]]),
    "T": fixed([[1, 3, 3, 0], [-2, 0, -2, 0]]),
    "X": fixed([[1, NAN, INF], [-INF, 0, NAN], [NAN, NAN, NAN]]),
    "N": fixed([[1, NAN, INF], [4, -5, INF], [2, 0, 1]]),
    "n": fixed([[1, NAN, 3], [4, -5, NAN]]),
}

ELEMENTWISE = """
    np.tan(u), np.sinh(a), np.cosh(a), np.arcsin(u), np.arccos(u), np.arctan(a), np.degrees(a) / 50
    np.arcsinh(a), np.arccosh(p + 1), np.arctanh(u), np.cbrt(a), np.log2(p), np.log10(p), np.radians(a)
    np.trunc(a * 3), np.round(a * 3), np.around(a, 1), np.round(I * 7, -1), np.positive(a)
    np.isposinf(X), np.isneginf(X), np.nan_to_num(X), np.nan_to_num(X, nan=1, posinf=2, neginf=3)
    np.nan_to_num(a), np.nan_to_num(n, nan=2)
    np.fmax(a, v), np.fmax(a, 0.1), np.fmax(0.1, b), np.fmin(a, v), np.fmin(a, 0.1), np.fmin(0.1, b)
    np.fmax(n, 0), np.fmin(n[0], n[1])
    np.fmod(a * 3, p), np.fmod(a, 0.7), np.fmod(-3, p), np.hypot(a, v), np.hypot(a, 2), np.hypot(2, b)
    np.logaddexp(a, v), np.logaddexp(a, 2), np.logaddexp(2, b), np.arctan2(a, v), np.arctan2(a, 2), np.arctan2(2, b)
    np.copysign(a, v), np.copysign(a, -1), np.copysign(2, b), np.divmod(a, p), np.float_power(p, a)
    np.gcd(I, J), np.gcd(I, 6), np.gcd(6, J), np.lcm(I, J), np.lcm(I, 6), np.lcm(6, J)
    I << J, I << 2, 3 << J, I * 99 >> J, I >> 1, 999 >> J
    np.isclose(a, a + 1e-3 * M, atol=1e-4), np.isclose(X, X), np.isclose(X, X.T, equal_nan=True), np.isclose(I, 3)
    np.select([a > 0.5, a < -0.5], [a, b], 2)
"""
TOTALS = """
    np.prod(t, 1), np.prod(a), np.prod(t, (2, 0), keepdims=True), np.prod(s), np.prod(a[:0], 0), np.prod(J)
    np.prod(z, 0), np.prod(z, 1)
    np.cumprod(z, 1), np.cumprod(z), np.cumprod(t, -2)
    np.cumsum(t, 1), np.cumsum(a), np.cumsum(s), np.cumsum(M, 0), np.sum(a, 1, initial=2, where=M)
    np.var(t), np.var(t, (0, 2), keepdims=True), np.var(a, 1, ddof=1), np.std(t), np.std(a, -1, ddof=1)
    np.nansum(n, 1), np.nanprod(n), np.nanmax(n, 0), np.nanmin(n), np.nancumsum(n, 1)
    np.nancumprod(n)
    np.ptp(t, 1), np.count_nonzero(M, 0), np.trace(a), np.trace(t, 1, 1, 2)
    np.diff(t), np.diff(a, 2, 0), np.diff(M), np.diff(a, 0), np.diff(a, prepend=1, append=b), np.ediff1d(a, 1, v)
"""
REARRANGING = """
    np.flip(t), np.flip(t, (0, -1)), np.fliplr(a), np.flipud(a), np.moveaxis(t, [0, 1], [-1, 0]), np.rollaxis(t, 0, 2)
    np.roll(t, 5), np.roll(t, (1, -1), (1, 2)), np.roll(a, 1, (0, 0)), np.roll(a[:0], 1, 0)
    np.rot90(a), np.rot90(a, 2), np.rot90(t, 3, (2, 0)), np.rot90(t, -4, (1, 2))
    np.tile(a, 2), np.tile(v, (2, 1, 2)), np.tile(s, 3), np.resize(a, (5, 3)), np.resize(a, 2)
    np.repeat(a, 2, 0), np.repeat(t, 3, -1), np.repeat(a, 2), np.repeat(a, [1, 0, 2], 0)
    a.reshape(2, 6, order='F'), np.ravel(t, 'F'), np.broadcast_arrays(a[:, :1], v, s)
    np.atleast_1d(s), np.atleast_2d(s, v), np.atleast_3d(s, v, a)
    np.vstack([v, a]), np.hstack([a, b]), np.hstack([v, s]), np.dstack([a, b]), np.column_stack([v, c])
    np.array_split(a, 3, 1), np.hsplit(a, 2), np.vsplit(a, [1]), np.dsplit(t, 2), np.append(a, v), np.append(a, b, 0)
    np.delete(a, 1, 0), np.delete(a, slice(0, 4, 2), 1), np.delete(a, [0, -1]), np.insert(a, 1, v, 0), np.insert(v, [0, 2], 9)
    np.diag(v, -1), np.diag(a, 1), np.diag(a, 7), np.diagflat(c, 2), np.diagonal(t, -1, 2, 1)
    np.tril(t, -1), np.triu(a, 1), np.tril(v), np.triu(M), np.tri(3, 4, -1) * s, np.identity(2)
"""
ORDERING = """
    np.sort(t), np.sort(a, 0), np.sort(a, None), np.argsort(t, 1)
    np.sort(X)
    np.take_along_axis(t, np.argsort(t, 1)[:1, :2], 1), np.take(a, [0, 5]), np.take(a, 2, 1)
    np.searchsorted(np.sort(v), a), np.searchsorted(J, I, 'right', np.argsort(J))
"""
STATISTICS = """
    np.average(a), np.average(a, 1, p[0], returned=True), np.average(t, (1, 2), np.abs(t)), np.average(I, 0, returned=True)
    np.median(t), np.median(t, (0, 2), keepdims=True), np.median(I, 0), np.percentile(a, [0, 30, 100], 1), np.quantile(t, 0.7)
    np.quantile(a, u[:2, :2], 0), np.quantile(a, 0.5, 1, keepdims=True)
    np.median(N, 0)
    np.interp(a * 2, np.sort(v), p[0]), np.interp(a, [-1, 0.5], [2, 3], left=7, right=s), np.interp(b, v, p[1], period=1.5)
"""
POSITIONS = """
    np.meshgrid(v, c[0]), np.meshgrid(v, c[0], s, indexing='ij'), np.meshgrid(v, c[0], sparse=True), np.indices((2, 3))
    np.unravel_index(I, (3, 4)), np.unravel_index(J, (2, 2, 3), 'F'), np.diag_indices_from(m)
    np.tril_indices(3, 0, 4), np.triu_indices(3, 1), np.tril_indices_from(a, -1), np.triu_indices_from(a)
    np.linspace(v, a, 3, dtype=a.dtype, axis=1), np.linspace(-3, 3, 5, dtype='int32'), np.linspace(0, s, 4, False, True, s.dtype), np.linspace(1, 2, 1)
    np.logspace(0, 2, 3, base=2), np.hanning(5), np.hamming(4), np.blackman(6), np.full_like(a, v)
"""
PADDING = """
    np.pad(a, 1), np.pad(a, ((1, 2), (0, 1)), constant_values=((1, 2), (3, 4))), np.pad(a, 0, 'edge')
    np.pad(a, ((2, 1), (1, 2)), 'edge'), np.pad(a, (2, 1), 'reflect'), np.pad(a, (3, 1), 'symmetric')
    np.pad(v, (9, 7), 'reflect'), np.pad(v, (9, 7), 'symmetric'), np.pad(v, (9, 7), 'wrap'), np.pad(v[:1], 2, 'reflect')
    np.pad(a, 2, 'reflect', reflect_type='odd'), np.pad(v, 8, 'symmetric', reflect_type='odd')
    np.pad(v, (1, 2), 'maximum'), np.pad(v, 1, 'minimum', stat_length=(2, 3)), np.pad(a, 1, 'mean'), np.pad(I, 1, 'mean')
    np.pad(a, (2, 3), 'linear_ramp', end_values=(1, -1)), np.pad(J, 3, 'linear_ramp'), np.pad(v, 1, 'median')
"""
CONTRACTIONS = """
    np.tensordot(t, a), np.tensordot(v, c, 0), np.tensordot(t, a, ([2, 1], [1, 0])), np.inner(t, a), np.inner(s, a)
    np.outer(v, a), np.vdot(a, b), np.kron(c, a), np.kron(v, t), np.polyval(v, u)
    np.cross(m, a[:, :3]), np.cross(a, b, axis=0), np.cross(a.T, m[0], axisc=0)
    np.einsum('ij,jk', a, c), np.einsum('bij,bkj->kbi', t, t), np.einsum('...j,j', t, v), np.einsum('ij', a)
    np.einsum('ii', m), np.einsum('ii->i', m), np.einsum('iij->j', t[:, :2]), np.einsum('ijk->kj', t), np.einsum(',i', s, v)
    np.einsum('ij,jk,il->lk', a, c, m), np.einsum('ij,ij,j->i', a, b, v), np.einsum('i,j->ij', v, v)
    np.einsum('...i,...i->...', t, a[:1]), np.einsum('ij,ij->ij', a[:1], b[:, :1]), np.einsum('ij,j', I, J)
    np.einsum(a, [0, 1], c, [1, 2], [2, 0]), np.einsum(t, [..., 0], v, [0])
"""

CASES = [
    *like_numpy(
        "\n".join(
            map(
                str.strip,
                (
                    ELEMENTWISE,
                    TOTALS,
                    REARRANGING,
                    ORDERING,
                    STATISTICS,
                    POSITIONS,
                    PADDING,
                    CONTRACTIONS,
                ),
            )
        ),
        operands=MORE,
    ),
    Case("np.ldexp(a, b), np.ldexp(a, 3), np.ldexp(3, b)", "a * 2 ** b, a * 8, 3 * 2 ** b"),
    Case("np.sort(a, 0, descending=True)", "np.sort(a, 0)[::-1]"),
    Case(
        "np.argsort(T), np.argsort(T, descending=True)",
        "np.argsort(T, kind='stable'), np.argsort(-T, kind='stable')",
        MORE,
    ),
    Case("np.nanmax(X, 1)", lambda X: onp.array([INF, 0, NAN]), MORE),
    Case("np.cross(c, c[::-1])", "c[:, 0] * c[::-1, 1] - c[:, 1] * c[::-1, 0]", MORE),
    Case("np.cross(c, a.T)", "np.cross(np.pad(c, ((0, 0), (0, 1))), a.T)", MORE),
    Case(
        "np.trapz(a, dx=0.5), np.trapz(a.T, v, axis=0)",
        "(a[:, 1:] + a[:, :-1]).sum(1) / 4, (a[:, 1:] + a[:, :-1]) @ np.diff(v) / 2",
    ),
    *(
        Case(
            f"np.quantile(t, [0.1, 0.5, 1], 2, interpolation='{method}')",
            f"np.quantile(t, [0.1, 0.5, 1], 2, method='{method}')",
        )
        for method in ("lower", "higher", "midpoint", "nearest")
    ),
    Case("np.bincount(J, v, minlength=12), np.bincount(J)"),
    Case("np.histogram(I, 3)", traceable=False),
    Case("np.broadcast_to(v[:, None], (2, -2, 3))", "np.broadcast_to(v[:, None], (2, 4, 3))"),
    Case("np.unique(I), np.unique(J, True, True, True), np.unique(M, axis=1), np.unique(a)"),
    *(
        Case(f"mx.core.registry.OPS['np_{name}']({arguments})", expected)
        for name, arguments, expected in [
            ("where_lscalar", "M, a, scalar=2", "np.where(M, 2, a)"),
            ("where_rscalar", "M, a, scalar=2", "np.where(M, a, 2)"),
            ("where_scalar2", "M, x=1, y=2", "np.where(M, 1, 2)"),
            ("repeats", "a, repeats=(2,)", "np.repeat(a, 2)"),
            ("repeats", "a, repeats=(2, 0, 1), axis=0", "np.repeat(a, (2, 0, 1), 0)"),
            ("hsplit", "a, axis=0, indices=(0, 3)", "np.hsplit(a, [3])"),
            ("identity", "shape=(2, 2)", "np.identity(2)"),
            ("full", "shape=(2,), value_type=2, double_value=1.5", "np.full(2, 1.5)"),
            ("linspace", "num=3, value_type=0, stop_int=5", "np.linspace(0, 5, 3)"),
        ]
    ),
    Case("np.nonzero(M), np.where(a > 0), np.flatnonzero(M), a[:, M[0]]"),
    Case("a[True]"),
]
