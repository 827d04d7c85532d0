"""Attention, slices at an array position, and the transformers' norm and activations."""

import numpy as onp

from ops.table import Case, fixed, like_numpy, normal


def attend(q, k, w, mask=True, bias=0, scale=None):
    k, w = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, w))
    powers = onp.exp(q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5) + bias) * mask
    return powers / onp.maximum(powers.sum(3, keepdims=True), 1e-30) @ w


def causal(q, k):
    return onp.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool)


HEADS = {
    "q": normal(2, 4, 5, 3),
    "k": normal(2, 4, 6, 3),
    "w": normal(2, 4, 6, 7),
    "z": normal(4, 5, 6),
}
GROUPED = HEADS | {"k": normal(2, 2, 6, 3), "w": normal(2, 2, 6, 7)}
SEEN = {"S": fixed([[0, 0, 0, 1, 1, 1], [1, 1, 0, 1, 0, 0]], "bool")}
AT = {"N": fixed(1, "int64"), "K": fixed(-3, "int32"), "c": normal(3, 2), "A": normal(3, 4)}

CASES = [
    Case("npx.attention(q, k, w)", attend, HEADS),
    Case("npx.attention(q[:, :, :1], k, w, scale=0.3)", lambda q, k, w: attend(q[:, :, :1], k, w, scale=0.3), GROUPED),
    Case("npx.attention(q, k, w, bias=z, causal=True)", lambda q, k, w, z: attend(q, k, w, causal(q, k), z), GROUPED),
    Case("npx.attention(q, k, w, S[:, None, None], causal=True)", lambda q, k, w, S: attend(q, k, w, causal(q, k) & S[:, None, None]), GROUPED | SEEN),
    Case("npx.dynamic_slice(a, K, 2, axis=-1)", "a[:, K : K + 2]", AT),
    Case("npx.dynamic_update_slice(a, c, N, axis=1)", "assign(a, np.s_[:, 1:3], c)", AT),
    *like_numpy("""
        a[N : N + 2]
        t[..., 2 * N : 2 * (N + 1)]
        t[N - 1 : N + 1, None, 0, 1 + N : N + 3]
        assign(A, (slice(None), slice(N, N + 2)), c)
        assign(A, (slice(N, N + 1), 2), s)
    """, operands=AT),
    Case("npx.activation(4 * a, 'gelu_tanh')", "2 * a * (1 + np.tanh((2 / np.pi) ** 0.5 * (4 * a + 0.044715 * (4 * a) ** 3)))"),
    Case("npx.activation(a, 'silu')", "a / (1 + np.exp(-a))"),
    Case("npx.activation(9 * a, 'relu6')", "np.clip(9 * a, 0, 6)"),
    Case("npx.activation(4 * a, 'hardswish')", "4 * a * np.clip(4 * a + 3, 0, 6) / 6"),
    Case("mx.ops.standardization.rms_norm(t, v)", "t / np.sqrt((t * t).mean(-1, keepdims=True) + 1e-5) * v"),
]  # fmt: skip
