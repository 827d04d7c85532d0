"""Operators that only MXNet's files call for, among them its fused ones without a subgraph."""

from operators.table import Case, normal, uniform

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

CASES = [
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
    Case(f"{OP('slice_assign')}(a, b[:2], begin=1, end=3)", "assign(a, slice(1, 3), b[:2])"),
    Case(
        f"{OP('np_normal')}(a, scale=0, dtype=a.dtype.name), {OP('np_uniform')}(v, v, size=(3, 4), dtype=v.dtype.name)",
        "a, v + a * 0",
    ),
]
