"""Operators that only MXNet's files call for, among them its fused ones without a subgraph."""

from ops.table import Case, fixed, normal, uniform

OP = "mx.core.registry.OPS[{!r}]".format
OPERANDS = {
    "x": normal(2, 3, 12),
    "w": normal(2, 2, 3, 3),
    "z": normal(6, 2, 2),
    "q": uniform(0.5, 2, 4),
}
# Queries, keys and values of two heads, with the batch first and with the time first.
Q, K, V = (f"x.reshape(2, 3, 3, 2, 2)[:, :, {part}]" for part in range(3))
TQ, TK, TV = (f"x.reshape(2, 6, 3, 2)[:, :, {part}]" for part in range(3))


def form(name, arguments, expected, operands=None, **options):
    return Case(f"{OP(name)}({arguments})", expected, operands, **options)


POSITIVE = {"c": fixed([[4, 1], [2, 3]])}
SYMMETRIC = "np.triu(c) + np.triu(c, 1).T"
PAIRS = "t.reshape(2, 3, 2, 2)"
# fmt: off
FORMS = [
    form("np_average", "a, p, axis=(1,), returned=True", "np.average(a, 1, p, True)"),
    form("np_average", "a, weighted=False", "[a.mean()]"),
    form("np_percentile", "a, q_scalar=30, axis=(1,)", "np.percentile(a, 30, 1)"),
    form("np_percentile", "a, J, interpolation='higher'", "np.percentile(a, J, method='higher')"),
    form("np_unique", "I", "[np.unique(I)]"),
    form("np_unique", "I, axis=1, return_counts=True", "np.unique(I, axis=1, return_counts=True)"),
    form("np_interp", "np.arange(4), v, a, left=5", "np.interp(a, np.arange(4), v, 5)"),
    form("np_interp", "np.arange(4), v, x_is_scalar=True, x_scalar=1.5", "v[1:3].mean()"),
    form("np_cross", "a, b, axisa=0, axisb=0", "np.cross(a.T, b.T)"),
    form("np_polyval", "v, a", "np.polyval(v, a)"),
    form("np_eigvalsh", "c, UPLO='U'", "np.linalg.eigvalsh(c, 'U')", POSITIVE, smooth=False),
    form("np_eigvals", "np.triu(c)", "np.diag(c)", POSITIVE),
    form("np_pinv", "a, np.zeros(())", "np.linalg.pinv(a)", tolerance=1e-4),
    form("np_upper_cholesky", "c", f"np.linalg.cholesky({SYMMETRIC}).T", POSITIVE, smooth=False),
    form("np_upper_eigh", "c", "np.linalg.eigh(c, 'U')", POSITIVE, smooth=False),
    form("np_delete", "a, int_ind=-2", "np.delete(a, -2)"),
    form("np_delete", "a, axis=1, step=-2", "a[:, ::2]"),
    form("np_delete", "a, np.arange(1, 3, dtype='int64'), axis=1", "a[:, ::3]"),
    form("np_insert", "a, b[:, 0], int_ind=-1, axis=1", "np.insert(a, -1, b[:, 0], 1)"),
    form("np_insert", "a, int_ind=1, axis=0, val=7", "np.insert(a, 1, 7, 0)"),
    form("np_atleast_1d", "s, num_args=1", "[s[None]]"),
    form("np_atleast_2d", "v, t, num_args=2", "v[None], t"),
    form("np_atleast_3d", "a, num_args=1", "[a[..., None]]"),
    form("np_array_split", "a, axis=1, sections=3", "np.array_split(a, 3, 1)"),
    form("np_hanning", "M=5", "np.hanning(5)"),
    form("np_hamming", "M=1", "np.hamming(1)"),
    form("np_blackman", "M=6", "np.blackman(6)"),
    form("np_tril_indices", "n=4, k=-1, m=2", "np.tril_indices(4, -1, 2)"),
    form("np_indices", "dimensions=(2, 3)", "np.indices((2, 3))"),
    form("np_logspace", "start=0, stop=3, num=4, base=2", "np.array([1, 2, 4, 8])"),
    form("lp_pooling", "t, kernel=(2,), stride=(2,), p_value=1", f"{PAIRS}.sum(3)"),
    form("lp_pooling", "t, global_pool=True, p_value=3", "np.cbrt((t**3).sum(2, keepdims=True))"),
    form("classic_Pooling_v1", "t, kernel=(2,), stride=(2,)", f"{PAIRS}.max(3)"),
    form(
        "classic_Pooling_v1",
        "t, kernel=(3,), stride=(3,), pool_type='avg', pooling_convention='full'",
        "np.add.reduceat(t, [0, 3], 2) / 3",
    ),
    # Samplers, with parameters that leave them no choice.
    form("np_normal", "v, scale=0, size=(-2, 3)", "np.tile(v, (3, 1))", smooth=False),
    form("np_bernoulli", "M", "M", smooth=False),
    form("np_bernoulli", "logit=99, is_logit=True, size=(2,)", "np.ones(2)"),
    form("np_gamma", "shape=2, scale=0, size=(2,)", "np.zeros(2)"),
    *(form(f"np_{name}", "a, scale=0", "a", smooth=False) for name in ("gumbel", "logistic", "laplace")),
    *(form(f"np_{name}", "scale=0, size=(2,)", "np.zeros(2)") for name in ("exponential", "rayleigh")),
    *(form(f"np_{name}", "a=1e9, size=(2,)", "np.ones(2)") for name in ("weibull", "powerd")),
    form("np_pareto", "a=1e9, size=(2,)", "np.zeros(2)"),
]
# fmt: on

CASES = [
    *FORMS,
    Case(
        f"{OP('attention_scores')}(x, heads=2)",
        f"[np.einsum('bshd,bthd->bhst', {Q}, {K})]",
        OPERANDS,
    ),
    Case(
        f"{OP('attended_values')}(w, x, heads=2)",
        f"[np.einsum('bhst,bthd->bshd', w, {V}).reshape(2, 3, 4)]",
        OPERANDS,
    ),
    Case(
        f"{OP('attention_scores')}(x, heads=2, interleaved=True)",
        f"[np.einsum('shd,thd->hst', {TQ}, {TK}) / 2 ** 0.5]",
        OPERANDS,
    ),
    Case(
        f"{OP('attended_values')}(x, z, heads=2, interleaved=True)",
        f"[np.einsum('hst,thd->shd', z, {TV}).reshape(2, 3, 4)]",
        OPERANDS,
    ),
    Case(
        f"{OP('batch_norm_with_relu')}(a, v, v, v.detach(), q.detach(), fix_gamma=False)",
        "np.maximum((a - v) / np.sqrt(q + 0.001) * v + v, 0)",
        OPERANDS,
        smooth=False,
    ),
    Case(
        f"{OP('np_pad')}(a, pad_width=((1, 2), (0, 1)), constant_values=3), {OP('np_pad')}(a, pad_width=(1, 2), mode='reflect')",
        "np.pad(a, ((1, 2), (0, 1)), constant_values=3), np.pad(a, (1, 2), 'reflect')",
    ),
    Case(f"{OP('constraint_check')}(p > 0)", "np.array(True)", smooth=False),
    Case(f"{OP('slice_assign_scalar')}(a, scalar=2, begin=1, end=3)", "assign(a, slice(1, 3), 2)"),
    Case(f"{OP('identity_like')}(a, b) + b", "a + b"),
    Case(
        f"{OP('same_pooling')}(a[None], kernel=(3,), stride=(2,))",
        "np.stack([a[:, :3].max(1), a[:, 2:].max(1)], 1)[None]",
    ),
    Case(f"{OP('slice_assign')}(a, b[:2], begin=1, end=3)", "assign(a, slice(1, 3), b[:2])"),
    Case(
        f"{OP('np_normal')}(a, scale=0, dtype=a.dtype.name), {OP('np_uniform')}(v, v, size=(3, 4), dtype=v.dtype.name)",
        "a, v + a * 0",
    ),
]
