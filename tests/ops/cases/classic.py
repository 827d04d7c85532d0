"""The classic operators, through `mx.nd`."""

import numpy as onp

from ops.table import Case, fixed, normal

OPERANDS = {
    "x": normal(2, 4, 2, 4),
    "H": fixed([0.5, 1.5, 2.5, -2.5, 0.2, -1.7]),
    "L": fixed([0, 3, 1]),
}


def rows(table, operands=OPERANDS, **options):
    """A case for each line `classic expression => NumPy expression`."""
    pairs = (line.strip().split(" => ") for line in table.strip().splitlines())
    return [
        Case(source.replace("nd.", "mx.nd."), expected, operands, **options)
        for source, expected in pairs
    ]


def softmax(x, axis):
    return onp.exp(x) / onp.exp(x).sum(axis, keepdims=True)


def lrn(x):
    near = [(x[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(x.shape[1])]
    return x / (2 + 0.3 / 3 * onp.stack(near, 1)) ** 0.75


CASES = [
    *rows("""
        nd.add(a, 2), nd.subtract(a, 2), nd.subtract(2, a), nd.multiply(3, a), nd.divide(a, 4), nd.divide(4, p) => a + 2, a - 2, 2 - a, 3 * a, a / 4, 4 / p
        nd.modulo(a, 0.7), nd.modulo(3, p), nd.power(p, 1.5), nd.power(2, a), nd.broadcast_div(a, p) => a % 0.7, 3 % p, p ** 1.5, 2 ** a, a / p
        nd.divide(I, 2), nd.multiply(I, 2.5), nd.broadcast_div(I, J), nd.mean(I, 1) => I // 2, I * 2, I // J, I.sum(1) // 4
        nd.equal(a, a), nd.not_equal(a, b), nd.lesser(a, v), nd.lesser_equal(a, v), nd.greater(a, v), nd.greater_equal(a, v) => a == a, a != b, a < v, a <= v, a > v, a >= v
        nd.equal(I, 3), nd.not_equal(I, 3), nd.lesser(I, 3), nd.lesser_equal(I, 3), nd.lesser(3, I), nd.greater_equal(I, 2.5) => I == 3, I != 3, I < 3, I <= 3, I > 3, I >= 3
        nd.logical_and(M, I), nd.logical_or(M, M), nd.logical_xor(M, I), nd.logical_not(L) => M, M, ~M, L == 0
        nd.logical_and(L, 2), nd.logical_or(L, 0), nd.logical_xor(L, 1) => L > 0, L > 0, L == 0
        nd.round(H), nd.rint(H) => np.array([1, 2, 3, -3, 0, -2]), np.array([0, 1, 2, -3, 0, -2])
        nd.rsqrt(p), nd.hard_sigmoid(a, 0.4), nd.contrib.div_sqrt_dim(a) => p ** -0.5, np.clip(0.4 * a + 0.5, 0, 1), a / 2
        nd.rcbrt(p), nd.add_n(a, b, p), nd.prod(a, 1), nd.maximum(I, 3) => p ** (-1 / 3), a + b + p, a.prod(1), np.maximum(I, 3)
        nd.sort(a), nd.sort(a, 0, False), nd.argsort(a, is_ascend=False) => np.sort(a), -np.sort(-a, 0), np.argsort(-a)
        nd.sort(a, axis=None), nd.LeakyReLU(a) => np.sort(a, None), np.maximum(a, a / 4)
        nd.repeat(a, 2), nd.repeat(a, 2, 1) => a.repeat(2), a.repeat(2, 1)
        nd.where(L, a, b), nd.where(M, a, b) => np.stack([b[0], a[1], a[2]]), np.where(M, a, b)
        nd.sum(t), nd.sum(t, 1, exclude=True), nd.mean(t, (0, 2), True), nd.max(t, ()), nd.min(t, -1) => t.sum()[None], t.sum((0, 2)), t.mean((0, 2), keepdims=True), t.max()[None], t.min(-1)
        nd.argmax(a), nd.argmin(t, 1), nd.argmax_channel(a) => a.argmax()[None], t.argmin(1), a.argmax(1)
        nd.dot(v, v), nd.dot(a, b, True), nd.dot(t, t, transpose_b=True) => (v @ v)[None], a.T @ b, np.einsum('abk,cdk->abcd', t, t)
        nd.linalg_gemm2(t, t, transpose_b=True, alpha=2) => 2 * t @ t.swapaxes(1, 2)
        nd.L2Normalization(t), nd.L2Normalization(t, mode='channel') => t / np.sqrt((t * t).sum((1, 2), keepdims=True)), t / np.linalg.norm(t, axis=1, keepdims=True)
        nd.reshape(t, (0, -1)), nd.reshape(t, (-3, -4, 2, -1)), nd.reshape(t, (-2, 1)), nd.reshape(t, (-1, 0), True) => t.reshape(2, 12), t.reshape(6, 2, 2), t[..., None], t.reshape(6, 4)
        nd.Reshape(t, target_shape=(0, 8)), nd.Reshape(t, target_shape=(9, 0), keep_highest=True) => t.reshape(3, 8), t.reshape(2, 12)
        a + nd.arange(2, repeat=2), a * nd.full(4, 3) + nd.zeros((3, 1)) + nd.ones(1) => a + [0, 0, 1, 1], a * 3 + 1
        nd.transpose(t), nd.transpose(t, (1, 0, 2)), nd.squeeze(v[:1]), nd.flip(t, (0, 2)), nd.slice_axis(t, -1, 1, None) => t.T, t.transpose(1, 0, 2), v[:1], t[::-1, :, ::-1], t[..., 1:]
        nd.broadcast_to(a[:1], (2, 0)), nd.broadcast_axis(a[:, :1], 1, 2) => a[[0, 0]], a[:, [0, 0]]
        nd.space_to_depth(x, 2) => np.concatenate([x[:, :, i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)
        nd.depth_to_space(nd.space_to_depth(x, 2), 2) => x
        nd.UpSampling(x, scale=2, sample_type='nearest') => x.repeat(2, 2).repeat(2, 3)
    """),
    Case("mx.nd.LRN(x, 0.3, nsize=3)", lrn, OPERANDS),
    Case("mx.nd.softmin(t), mx.nd.SoftmaxActivation(t)", lambda t: (softmax(-t, 2), softmax(t, 2))),
    Case(
        "mx.nd.softmax(a, temperature=2), mx.nd.log_softmax(a, 0, 0.5)",
        lambda a: (softmax(a / 2, 1), onp.log(softmax(a * 2, 0))),
    ),
    Case("mx.nd.SoftmaxOutput(a, L)", lambda a, L: softmax(a, 1), OPERANDS, smooth=False),
    *rows(
        "nd.LinearRegressionOutput(a, b), nd.MAERegressionOutput(a, b), nd.LogisticRegressionOutput(a, b) => a, a, 1 / (1 + np.exp(-a))",
        smooth=False,
    ),
]
