"""Arithmetic, reductions, shapes, indexing and products."""

from ops.table import Case, fixed, like_numpy, normal

ARITHMETIC = like_numpy("""
    a + v, a - v, a * v, a / p, p ** a, a % p, np.maximum(a, v), np.minimum(a, v)
    a + 2, a - 2, a * 2.5, a / 4, a ** 2, p ** 1.5, a % 0.7, np.maximum(a, 0.1), np.minimum(a, 0.1)
    2 + a, 2 - a, 2.5 * a, 4 / p, 2 ** a, 3 % p, np.maximum(0.1, a), np.minimum(0.1, a)
    -a, abs(a), np.square(a), np.reciprocal(p), np.sqrt(p), +a, a.copy()
    np.exp(a), np.expm1(a), np.log(p), np.log1p(p), np.sin(a), np.cos(a), np.tanh(a)
    np.sign(a), np.floor(a), np.ceil(a), np.rint(a), a // p, a // 0.3, 3 // p
    a < b, a <= b, a > b, a >= b, a == a, a != b
    a < 0, a <= 0, a > 0, a >= 0, I == 3, I != 3
    np.less(0, a), np.less_equal(0, a), np.greater(0, a), np.greater_equal(0, a), np.equal(3, I), np.not_equal(3, I)
    np.logical_and(M, a), np.logical_or(M, a > 0), np.logical_xor(M, a > 0), np.logical_not(M)
    np.logical_and(M, 1), np.logical_or(M, 0), np.logical_xor(M, 1)
    np.logical_and(1, M), np.logical_or(0, M), np.logical_xor(1, M)
    I & J, I | J, I ^ J, ~I, I & 6, I | 6, I ^ 6, 6 & I, 6 | I, 6 ^ I
    I + J, I * 3, I / 2, I // J, I ** 2, a * I, a * M, I * 0.5
    np.where(M, a, b), np.where(a > 0, a, 0), np.where(M, -1.5, v)
    np.clip(a, -0.5, 0.5), np.clip(a, None, 0.2), np.clip(a, -p, p), np.clip(I, 3, 5)
    (a * 3).astype('int32'), I.astype('float32'), a.astype('float64'), a.astype('bool')
    s + 1, s * a, s.sum(), s.reshape(1, 1)
""")
SPECIAL = like_numpy(
    "np.isnan(X), np.isinf(X), np.isfinite(X), np.maximum(X, 0), np.minimum(0, X), X.max(), X.min()",
    operands={"X": fixed([1, float("nan"), float("inf"), -float("inf")])},
)
REDUCTIONS = like_numpy("""
    t.sum(), t.sum(1), t.sum((0, -1), keepdims=True), I.sum(0), M.sum()
    t.mean(), t.mean((0, 1)), I.mean(1), t.var(0), t.std((1, 2), ddof=1)
    t.max(), t.max(1), t.min((0, 2), keepdims=True), I.max(0)
    t.argmax(), t.argmax(1), t.argmin(-1, keepdims=True), M.all(0), M.any()
    a[:0].sum(0), a[:0] * 2, a[:0].reshape(0, 2, 2)
""")
SHAPES = like_numpy("""
    t.reshape(4, -1), t.flatten(), t.T, t.transpose(1, 0, 2), t.swapaxes(0, -1)
    np.expand_dims(a, 1), a[None].squeeze(0), a[:1, :1].squeeze(), np.broadcast_to(v, (2, 3, 4))
    np.concatenate([a, b * 2, a], 1), np.concatenate([a, v], None), np.stack([a, b], -1)
    np.split(t, 2, 2), np.split(a, [1, 3], 1)
    np.zeros((2, 3)), np.ones(2), np.full((2, 2), 1.5), np.zeros_like(a), np.full_like(I, 7)
    np.arange(5), np.arange(1, 2, 0.25), np.eye(2, 4, 1), np.linspace(0, 1, 5), np.array([1, 2]) * s
""")
INDEXING = like_numpy("""
    t[1], t[:, -1], t[::-1, ::2, 3:0:-2], t[..., None, 1:3], t[1, 2, 3]
    a[[0, 2, 2]], t[:, J % 3, J % 4], t[1, :, [0, 3]]
    np.take(a, J % 4, 1), np.take(a, I, mode='wrap'), np.take(a, J, 0, mode='clip')
""")
# Writing to a recorded array raises, so the gradient is checked on the operator behind it.
ASSIGNMENTS = like_numpy(
    """
    assign(a, 1, v), assign(a, (slice(None), 2), 7), assign(t, (..., slice(None, None, 2)), s)
    assign(a, [0, 2, 0], b), assign(a, M, 0)
""",
    smooth=False,
)
PRODUCTS = like_numpy("""
    a @ b.T, a @ v, v @ b.T, v @ v, t @ b.T, a @ t.swapaxes(1, 2), t @ t.swapaxes(1, 2)
    np.dot(a, v), np.dot(t, t.swapaxes(1, 2)), np.dot(a, s), I @ J
""")

CASES = [
    Case("I.astype('uint8').clip(-1, 300), I.astype('int8').clip(200, 300)", "I, I * 0 + 127"),
    Case("np.clip(I + 2**24, 0.0, 1e9) - 2**24", "I"),
    Case("np.median(E, 1)", "E.sum(1)", {"E": fixed([[-float("inf"), 1], [1, float("inf")]])}),
    *ARITHMETIC,
    *SPECIAL,
    *REDUCTIONS,
    *SHAPES,
    *INDEXING,
    *ASSIGNMENTS,
    *PRODUCTS,
    Case(
        "mx.ops.indexing.scatter(a, v, subscript=((1, None, None),))",
        "assign(a, slice(1, None), v)",
    ),
    Case(
        "mx.ops.indexing.scatter(a, b, K, subscript=('array',))",
        "assign(a, K, b)",
        {"K": fixed([0, 2, 0], "int32")},
    ),
    Case("a[M], a[a > 0], t[:, M], a[M[:, 0], 1:]"),
    Case("npx.reshape(t, (-2, -5)), npx.reshape(t, (-4,))", "t.reshape(2, 12), t"),
    Case("npx.reshape(t, (-2, -2, -6, 2, -1))", "t.reshape(2, 3, 2, 2)"),
    Case(
        "npx.reshape(t[:1], (-3, -4)), npx.reshape(t, (-1, -2), reverse=True)",
        "t[0], t.reshape(6, 4)",
    ),
    Case("npx.batch_flatten(t), npx.reshape_like(a, b.T)", "t.reshape(2, 12), a.reshape(4, 3)"),
    Case("npx.stop_gradient(a) * b, a.detach() * b", "a * b, a * b", smooth=False),
    Case("npx.one_hot(J % 3, 3, 2, -1)", "np.eye(3)[J % 3] * 3 - 1"),
    Case(
        "npx.pick(a, K), npx.pick(a, K, mode='wrap', keepdims=True), npx.pick(a.T, K, 0)",
        "a[[0, 1, 2], [3, 0, 2]], a[[0, 1, 2], [1, 3, 2], None], a[[0, 1, 2], [3, 0, 2]]",
        {"K": fixed([5, -1, 2])},
    ),
    Case("npx.embedding(I, w)", "w[np.minimum(I, 4)]", {"w": normal(5, 2)}),
]
