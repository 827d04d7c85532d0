"""The operators behind layers, against definitions written element by element."""

import itertools
import math

import numpy as onp

from ops.table import Case, fixed, integers, normal, uniform

OPERANDS = {
    "line": normal(2, 4, 7),
    "image": normal(2, 4, 7, 6),
    "volume": normal(1, 2, 3, 4, 5),
    "bias": normal(6),
    "gamma": uniform(0.5, 2, 4),
    "MEAN": normal(4),
    "VAR": uniform(0.5, 2, 4),
}


def convolve(x, w, stride=1, pad=0, dilate=1, groups=1):
    rank = x.ndim - 2
    stride, pad, dilate = (onp.broadcast_to(value, rank) for value in (stride, pad, dilate))
    x = onp.pad(x.astype(float), [(0, 0), (0, 0), *((p, p) for p in pad)])
    spans = (onp.array(w.shape[2:]) - 1) * dilate + 1
    y = onp.zeros((len(x), len(w), *((x.shape[2:] - spans) // stride + 1)))
    for n, o, *at in onp.ndindex(y.shape):
        first = o // (len(w) // groups) * w.shape[1]
        window = map(slice, at * stride, at * stride + spans, dilate)
        y[(n, o, *at)] = (x[(n, slice(first, first + w.shape[1]), *window)] * w[o]).sum()
    return y


def pool(x, reduce, kernel, stride, pad, rounding=math.floor, count_pad=True):
    sizes = [rounding((size + 2 * pad - kernel) / stride) + 1 for size in x.shape[2:]]
    y = onp.zeros((*x.shape[:2], *sizes))
    for n, c, *at in onp.ndindex(y.shape):
        spans = [range(i * stride - pad, i * stride - pad + kernel) for i in at]
        values = []
        for where in itertools.product(*spans):
            if all(0 <= i < size for i, size in zip(where, x.shape[2:], strict=True)):
                values.append(x[(n, c, *where)])
            elif reduce is onp.mean and count_pad:
                values += [0] * all(
                    i < size + pad for i, size in zip(where, x.shape[2:], strict=True)
                )
        y[(n, c, *at)] = reduce(values)
    return y


def normalized(x, gamma, beta, mean, var):
    gamma, beta, mean, var = (onp.reshape(v, (-1, 1, 1)) for v in (gamma, beta, mean, var))
    return (x - mean) / onp.sqrt(var + 1e-3) * gamma + beta


def case(source, expected, options=None, **operands):
    return Case(source, expected, OPERANDS | operands, **options or {})


def erf(x):
    return onp.vectorize(math.erf)(x)


ACTIVATIONS = [
    Case("npx.relu(a), npx.sigmoid(a)", "np.maximum(a, 0), 1 / (1 + np.exp(-a))"),
    Case("npx.activation(a * 50, 'softrelu')", "np.logaddexp(0, a * 50)"),
    Case(
        "npx.activation(a, 'log_sigmoid'), npx.softsign(a)",
        "-np.logaddexp(0, -a), a / (1 + abs(a))",
    ),
    Case("npx.activation(a, 'mish')", "a * np.tanh(np.logaddexp(0, a))"),
    Case("npx.leaky_relu(a, slope=0.1)", "np.where(a > 0, a, 0.1 * a)"),
    Case("npx.leaky_relu(a, v, 'prelu')", "np.where(a > 0, a, v * a)"),
    Case("npx.leaky_relu(a, act_type='elu', slope=2)", "np.where(a > 0, a, 2 * np.expm1(a))"),
    Case(
        "npx.leaky_relu(a, act_type='selu')",
        "1.050701 * np.where(a > 0, a, 1.673263 * np.expm1(a))",
    ),
    Case("npx.leaky_relu(a, act_type='gelu')", lambda a: a * (1 + erf(a / 2**0.5)) / 2),
    Case("npx.erf(a)", lambda a: erf(a)),
    Case("npx.softmax(t + 100, axis=1)", "np.exp(t) / np.exp(t).sum(1, keepdims=True)"),
    Case(
        "npx.log_softmax(a, temperature=2)", "a / 2 - np.log(np.exp(a / 2).sum(1, keepdims=True))"
    ),
]

CONVOLUTIONS = [
    case(
        "npx.fully_connected(t, w, bias, no_bias=False)",
        "t.reshape(2, 12) @ w.T + bias",
        w=normal(6, 12),
    ),
    case("npx.fully_connected(t, w, flatten=False)", "t @ w.T", w=normal(6, 4)),
    case(
        "npx.convolution(line, w, bias, kernel=3, stride=2, pad=1, num_filter=6)",
        lambda line, w, bias: convolve(line, w, 2, 1) + bias[:, None],
        w=normal(6, 4, 3),
    ),
    case(
        "npx.convolution(image, w, None, (3, 2), (2, 3), (2, 1), (1, 2), 6, 2, no_bias=True)",
        lambda image, w: convolve(image, w, (2, 3), (1, 2), (2, 1), 2),
        w=normal(6, 2, 3, 2),
    ),
    case(
        "npx.convolution(image, w, kernel=(3, 3), pad=1, num_filter=4, num_group=4, no_bias=True)",
        lambda image, w: convolve(image, w, pad=1, groups=4),
        w=normal(4, 1, 3, 3),
    ),
    case(
        "npx.convolution(image, w, kernel=(2, 2), num_filter=3, no_bias=True, layout='NHWC')",
        lambda image, w: onp.moveaxis(
            convolve(onp.moveaxis(image, 3, 1), onp.moveaxis(w, 3, 1)), 1, 3
        ),
        w=normal(3, 2, 2, 6),
    ),
    case(
        "npx.convolution(volume, w, kernel=(2, 3, 2), stride=(1, 1, 2), num_filter=3, no_bias=True)",
        lambda volume, w: convolve(volume, w, (1, 1, 2)),
        w=normal(3, 2, 2, 3, 2),
    ),
]

POOLS = [
    case(
        "npx.pooling(line, 2, 2, pooling_convention='full')",
        lambda line: pool(line, max, 2, 2, 0, math.ceil),
    ),
    case("npx.pooling(image, (3, 3), 2, 1)", lambda image: pool(image, max, 3, 2, 1)),
    case(
        "npx.pooling(volume, (2, 2, 2), pool_type='sum')", lambda volume: pool(volume, sum, 2, 1, 0)
    ),
    case(
        "npx.pooling(image, (3, 3), 2, 1, 'avg', 'full')",
        lambda image: pool(image, onp.mean, 3, 2, 1, math.ceil),
    ),
    case(
        "npx.pooling(image, (3, 3), 2, 1, 'avg', 'full', count_include_pad=False)",
        lambda image: pool(image, onp.mean, 3, 2, 1, math.ceil, count_pad=False),
    ),
    case(
        "npx.pooling(image, (2, 2), 2, pool_type='lp', p_value=2)",
        lambda image: pool(image, onp.linalg.norm, 2, 2, 0),
    ),
    case(
        "npx.pooling(image, global_pool=True), npx.pooling(image, global_pool=True, pool_type='avg')",
        "image.max((2, 3), keepdims=True), image.mean((2, 3), keepdims=True)",
    ),
]

NORMS = [
    case(
        "npx.batch_norm(image, gamma, v, MEAN, VAR, fix_gamma=False)",
        lambda image, gamma, v, MEAN, VAR: normalized(image, gamma, v, MEAN, VAR),
    ),
    case(
        "npx.batch_norm(image, gamma, v, MEAN, VAR, use_global_stats=True)",
        lambda image, gamma, v, MEAN, VAR: normalized(image, 1, v, MEAN, VAR),
        {"training": True},
    ),
    case(
        "npx.batch_norm(image, gamma, v, MEAN, VAR, fix_gamma=False)  # training",
        lambda image, gamma, v, **_: normalized(
            image, gamma, v, image.mean((0, 2, 3)), image.var((0, 2, 3))
        ),
        {"training": True},
    ),
]

# Random results are compared by what is certain about them. The hybridized draw must be the same.
RANDOM = [
    Case("npx.dropout(a, 0.5)", "a"),
    Case(
        "np.minimum(abs(npx.dropout(a, 0.5) - 2 * a), abs(npx.dropout(a, 1)))",
        "0 * a",
        training=True,
    ),
    Case("abs(npx.dropout(p, 0.5, axes=(1,)) / p - 1)", "p / p", training=True),
    Case("np.floor(np.random.uniform(3, 4, (50,)))", "np.full(50, 3)"),
    Case("np.rint(np.random.normal(2, 3, (100, 100)).std())", "3"),
    Case("np.random.randint(4, 6, 100).min()", "4"),
    Case("mx.ops.random.shuffled(mx.ops.random.random_key(), I).sum(0)", "I.sum(0)"),
]

INTEGERS = {
    "Q": integers(0, 256, 2, 4, 5, 5, dtype="uint8"),
    "SCALE": fixed([0.02]),
    "SCALES": uniform(0.01, 0.02, 6),
    "BIAS": normal(6),
}
QUANTIZED = [
    Case(
        "mx.ops.quantized.quantize(X, SCALE)[0], mx.ops.quantized.quantize(X, SCALE, dtype='uint8')[0]",
        "np.array([-127, -50, 0, 2, 127, -127]), np.array([0, 0, 0, 2, 255, 0])",
        INTEGERS | {"X": fixed([-9, -1, 0.009, 0.031, 9, math.nan])},
    ),
    Case(
        "mx.ops.quantized.quantized_convolution(Q, SCALE, W, SCALES, BIAS, kernel=(3, 3), num_filter=6)",
        lambda Q, SCALE, W, SCALES, BIAS: (
            convolve(Q, W) * SCALE * SCALES[:, None, None] + BIAS[:, None, None]
        ),
        INTEGERS | {"W": integers(-127, 128, 6, 4, 3, 3, dtype="int8")},
    ),
    Case(
        "mx.ops.quantized.quantized_fully_connected(Q, SCALE, W, SCALES, BIAS, num_hidden=6)",
        "Q.reshape(2, -1).astype(int) @ W.T * SCALE * SCALES + BIAS",
        INTEGERS | {"W": integers(-127, 128, 6, 100, dtype="int8")},
    ),
]

CASES = [*ACTIVATIONS, *CONVOLUTIONS, *POOLS, *NORMS, *RANDOM, *QUANTIZED]
