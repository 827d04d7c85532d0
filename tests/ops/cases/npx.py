"""The rest of npx, against definitions written element by element."""

import math

import numpy as onp

from ops.table import Case, fixed, normal, uniform

OPERANDS = {
    "image": normal(2, 4, 5, 4),
    "seq": normal(4, 3, 2),
    "gamma": uniform(0.5, 2, 4),
    "MEAN": normal(4),
    "VAR": uniform(0.5, 2, 4),
    "LEN": fixed([2, 4, 0]),
    "POS": fixed([[0, 2, 0], [1, 3, 1]], "int32"),
}


def case(source, expected, options=None, **operands):
    return Case(source, expected, OPERANDS | operands, **options or {})


def softmax_where(x, mask):
    powers = onp.exp(x.astype(float)) * mask
    return powers / onp.maximum(powers.sum(-1, keepdims=True), 1e-300)


def prefixes(lengths, size):
    return onp.arange(size) < lengths[:, None]


STEPS = {"smooth": False}
ACTIVATIONS = [
    case("npx.masked_softmax(t, M, temperature=2)", lambda t, M: softmax_where(t / 2, M)),
    case("np.exp(npx.masked_log_softmax(a, M))", lambda a, M: softmax_where(a, M)),
    case("npx.masked_softmax(a, M[0], axis=0)", lambda a, M: softmax_where(a.T, M[0][:, None]).T),
    case("npx.softmax(a, LEN, use_length=True)", lambda a, LEN: softmax_where(a, prefixes(LEN, 4))),
    case(
        "np.exp(npx.log_softmax(a.T, 0, LEN, 0.5, True))",
        lambda a, LEN: softmax_where(2 * a, prefixes(LEN, 4)).T,
    ),
    case("npx.smooth_l1(a, 2)", "np.where(abs(a) < 0.25, 2 * a * a, abs(a) - 0.125)"),
    case(
        "npx.leaky_relu(a, act_type='rrelu', lower_bound=0.1, upper_bound=0.3)",
        "np.where(a > 0, a, 0.2 * a)",
    ),
    case(
        "np.floor(npx.leaky_relu(-p, act_type='rrelu', lower_bound=3, upper_bound=4) / -p)",
        "0 * p + 3",
        {"training": True},
    ),
    case("npx.sign_ste(a)", "np.sign(a)", STEPS),
    case(
        "npx.round_ste(X) - np.array([1, 3, -1, 0, -2, 2**23 + 1, 2**23])",
        "0 * X",
        X=fixed([0.5, 2.5, -0.5, 0.49999997, -1.7, 2**23 + 1, 2**23]),
    ),
]


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / onp.sqrt(x.var(axes, keepdims=True) + eps)


def per_channel(y, gamma, beta):
    return y * gamma[:, None, None] + beta[:, None, None]


def grouped(image, gamma, v):
    groups = image.reshape(2, 2, -1)
    y = per_channel(standardized(groups, 2, 0.1).reshape(image.shape), gamma, v)
    return y, groups.mean(2), onp.sqrt(groups.var(2) + 0.1)


NORMS = [
    case("npx.layer_norm(t, gamma, v)", lambda t, gamma, v: standardized(t, 2, 1e-5) * gamma + v),
    case(
        "npx.layer_norm(image, gamma, v, 1, 0.1, True)",
        lambda image, gamma, v: (
            per_channel(standardized(image, 1, 0.1), gamma, v),
            image.mean(1, keepdims=True),
            onp.sqrt(image.var(1, keepdims=True) + 0.1),
        ),
    ),
    case("npx.group_norm(image, gamma, v, 2, 0.1, True)", grouped),
    case(
        "npx.instance_norm(image, gamma, v)",
        lambda image, gamma, v: per_channel(standardized(image, (2, 3), 1e-3), gamma, v),
    ),
    case(
        "npx.batch_norm_with_relu(a, gamma, v, MEAN, VAR, eps=1, output_mean_var=True)",
        "np.maximum((a - MEAN) / np.sqrt(VAR + 1) + v, 0), MEAN, 1 / np.sqrt(VAR + 1)",
    ),
    case(
        "npx.sync_batch_norm(a, gamma, v, MEAN, VAR, eps=1, output_mean_var=True)",
        "(a - a.mean(0)) / np.sqrt(a.var(0) + 1) + v, a.mean(0), a.var(0)",
        {"training": True},
    ),
    case(
        "npx.norm(t), npx.norm(t, 1, (0, 2), keepdims=True), npx.norm(a * 0, axis=1)",
        "np.sqrt((t * t).sum())[None], abs(t).sum((0, 2), keepdims=True), np.zeros(3)",
    ),
]


def deconvolve(x, w, stride=1, pad=0, dilate=1, adj=0, groups=1):
    stride, pad, dilate, adj = (onp.broadcast_to(v, x.ndim - 2) for v in (stride, pad, dilate, adj))
    spans = (onp.array(w.shape[2:]) - 1) * dilate + 1
    sizes = (onp.array(x.shape[2:]) - 1) * stride + spans + adj
    y = onp.zeros((len(x), w.shape[1] * groups, *sizes))
    for n, c, *at in onp.ndindex(x.shape):
        first = c // (len(w) // groups) * w.shape[1]
        window = map(slice, at * stride, at * stride + spans, dilate)
        y[(n, slice(first, first + w.shape[1]), *window)] += x[(n, c, *at)] * w[c]
    return y[(..., *map(slice, pad, sizes - pad))]


def bilinear(plane, row, column, among_zeros):
    height, width = plane.shape
    if not among_zeros:
        if not (0 <= row < height and 0 <= column < width):
            return 0
        row, column = min(row, height - 1), min(column, width - 1)
    down, across = (
        onp.maximum(1 - abs(onp.arange(n) - at), 0) for n, at in ((height, row), (width, column))
    )
    return down @ plane @ across


def deform(image, offset, w, mask=None):
    """A 2×3 kernel with stride (2, 1), padding 1, two groups and two deformable groups."""
    y = onp.zeros((2, len(w), 3, 4))
    moves = offset.reshape(2, 2, 2, 3, 2, 3, 4)
    gates = onp.ones((2, 2, 2, 3, 3, 4)) if mask is None else mask.reshape(2, 2, 2, 3, 3, 4)
    for n, o, i, j, own, p, q in onp.ndindex(*y.shape, *w.shape[1:]):
        group = o // (len(w) // 2)
        down, right = moves[n, group, p, q, :, i, j]
        value = bilinear(
            image[n, 2 * group + own], 2 * i - 1 + p + down, j - 1 + q + right, mask is not None
        )
        y[n, o, i, j] += value * gates[n, group, p, q, i, j] * w[o, own, p, q]
    return y


DEFORMED = "kernel=(2, 3), stride=(2, 1), pad=1, num_filter=4, num_group=2, num_deformable_group=2"
MOVES = {"offset": normal(2, 24, 3, 4), "w": normal(4, 2, 2, 3), "mask": uniform(0, 2, 2, 12, 3, 4)}
WINDOWS = [
    case(
        "npx.deconvolution(image, w, bias, (3, 2), (2, 3), (1, 2), (1, 0), (1, 2), None, 6, 2)",
        lambda image, w, bias: (
            deconvolve(image, w, (2, 3), (1, 0), (1, 2), (1, 2), 2) + bias[:, None, None]
        ),
        w=normal(4, 3, 3, 2),
        bias=normal(6),
    ),
    case(
        "npx.deconvolution(t, w, kernel=3, stride=2, target_shape=6, num_filter=2, no_bias=True)",
        lambda t, w: deconvolve(t, w, 2)[..., 2:8],
        w=normal(3, 2, 3),
    ),
    case(
        "npx.deconvolution(t, w, kernel=2, pad=1, num_filter=3, no_bias=True, layout='NWC')",
        lambda t, w: deconvolve(t.swapaxes(1, 2), w.swapaxes(1, 2), pad=1).swapaxes(1, 2),
        w=normal(4, 2, 3),
    ),
    case(
        f"npx.deformable_convolution(image, offset, w, no_bias=True, {DEFORMED})", deform, **MOVES
    ),
    case(
        f"npx.modulated_deformable_convolution(image, offset, mask, w, v, {DEFORMED})",
        lambda v, **operands: deform(**operands) + v[:, None, None],
        **MOVES,
    ),
    case(
        "npx.pooling(t, 3, 3, pooling_convention='same')",
        "np.stack([t[..., :3].max(2), t[..., 3]], 2)",
    ),
    case(
        "npx.roi_pooling(image, ROIS, (2, 1), 0.5)",
        lambda image, ROIS: onp.array(
            [
                [image[1, :, 1:3, 0:3].max((1, 2)), image[1, :, 2:4, 0:3].max((1, 2))],
                [image[0, :, 3:5, 3].max(1), onp.zeros(4)],
                onp.zeros((2, 4)),
            ]
        ).swapaxes(1, 2)[..., None],
        ROIS=fixed([[1, 0, 1, 4, 6], [0, 6, 6, 12, 12], [-1, 0, 0, 2, 2]]),
    ),
]


def heads_of(x, count):
    """The interleaved parts of two heads, each as (time, batch, head, depth)."""
    return onp.moveaxis(x.reshape(*x.shape[:2], 2, count, -1), 3, 0)


def scores(queries, keys):
    return onp.einsum("qbhd,kbhd->bhqk", queries, keys).reshape(4, len(queries), -1) / 2**0.5


def context(att, values):
    return onp.einsum("bhqk,kbhd->qbhd", att.reshape(2, 2, -1, 3), values).reshape(-1, 2, 4)


def band(dilations, offsets):
    """Whether step t of head h sees step s at place j of its window: (t, h, j, s)."""
    steps = onp.arange(4)
    seen = steps[:, None, None] + dilations[:, None] * onp.array(offsets)
    return 1.0 * (seen[..., None] == steps)


PROJECTED = {"qkv": normal(3, 2, 12), "kv": normal(3, 2, 8), "q": normal(5, 2, 4)}
BANDED = {"x": normal(2, 4, 2, 3), "y": normal(2, 4, 2, 3), "D": fixed([1, 2], "int32")}
ATTENTION = [
    case(
        "npx.batch_dot(t, t, True), npx.batch_dot(t, t, transpose_b=True)",
        "t.swapaxes(1, 2) @ t, t @ t.swapaxes(1, 2)",
    ),
    case(
        "npx.interleaved_matmul_selfatt_qk(qkv, 2)",
        lambda qkv: scores(*heads_of(qkv, 3)[:2]),
        **PROJECTED,
    ),
    case(
        "npx.interleaved_matmul_encdec_qk(q, kv, 2)",
        lambda q, kv: scores(heads_of(q, 1)[0], heads_of(kv, 2)[0]),
        **PROJECTED,
    ),
    case(
        "npx.interleaved_matmul_selfatt_valatt(qkv, att, 2)",
        lambda qkv, att: context(att, heads_of(qkv, 3)[2]),
        att=normal(4, 3, 3),
        **PROJECTED,
    ),
    case(
        "npx.interleaved_matmul_encdec_valatt(kv, att, 2)",
        lambda kv, att: context(att, heads_of(kv, 2)[1]),
        att=normal(4, 5, 3),
        **PROJECTED,
    ),
    case(
        "npx.sldwin_atten_score(x, y, D, 2)",
        lambda x, y, D: onp.einsum("bthd,thjs,bshd->bthj", x, band(D, range(-2, 3)), y),
        **BANDED,
    ),
    case(
        "npx.sldwin_atten_context(x, y, D, 2, False)",
        lambda x, y, D: onp.einsum("bthj,thjs,bshd->bthd", x, band(D, range(-2, 1)), y),
        **BANDED,
    ),
    case(
        "npx.sldwin_atten_mask_like(x, D, L, 1)",
        lambda x, D, L: onp.einsum(
            "bt,thjs,bs->bthj", prefixes(L, 4), band(D, range(-1, 2)), prefixes(L, 4)
        ),
        L=fixed([4, 2], "int32"),
        **BANDED,
    ),
]


def reversed_prefixes(seq, LEN):
    result = seq.copy()
    for sample, length in enumerate(LEN.astype(int)):
        result[:length, sample] = seq[:length, sample][::-1]
    return result


def added_at(a, POS, s):
    result = a.copy()
    onp.add.at(result, tuple(POS), s)
    return result


SELECTION = [
    case(
        "npx.sequence_mask(seq, LEN, True, -2)",
        lambda seq, LEN: onp.where(prefixes(LEN, 4).T[..., None], seq, -2),
    ),
    case(
        "npx.sequence_mask(a, LEN, True, axis=1), npx.sequence_mask(a)",
        lambda a, LEN: (a * prefixes(LEN, 4), a),
    ),
    case(
        "npx.sequence_last(seq, LEN, True), npx.sequence_last(seq)",
        "np.stack([seq[1, 0], seq[3, 1], [0, 0]]), seq[3]",
    ),
    case(
        "npx.sequence_last(a, LEN, True, 1), npx.sequence_last(a, axis=1)",
        "np.array([a[0, 1], a[1, 3], 0]), a[:, 3]",
    ),
    case("npx.sequence_reverse(seq, LEN, True)", reversed_prefixes),
    case(
        "npx.sequence_reverse(a, LEN, True, 1), npx.sequence_reverse(a)",
        lambda a, LEN: (reversed_prefixes(a.T, LEN).T, a[::-1]),
    ),
    case("npx.topk(t, 1, 2, 'both')", "-np.sort(-t, 1)[:, :2], np.argsort(-t, 1)[:, :2]"),
    case("npx.topk(a, k=0, ret_typ='value', is_ascend=True)", "np.sort(a)"),
    case(
        "npx.topk(a, None, 5, 'mask'), npx.topk(a, None, 2)",
        "1.0 * (a >= np.sort(a, None)[-5]), np.argsort(-a, None)[:2]",
    ),
    case("npx.topk(x, 0, 3, dtype='int32')", "np.argsort(-x, 0)[:3]", STEPS, x=normal(50, 2)),
    case(
        "npx.topk(X, k=3), npx.topk(X, k=2, is_ascend=True)",
        "np.array([1, 2, 5]), np.array([0, 4])",
        X=fixed([0, 9, 9, 3] * 10, "uint8"),
    ),
    case("npx.topk(X, k=3)", "np.array([2, 0, 1])", X=fixed([1, math.nan, 2])),
    case(
        "npx.gather_nd(t, np.minimum(POS, 1)), npx.gather_nd(a, POS[:1])",
        "t[[0, 1, 0], 1], a[POS[0]]",
    ),
    case("npx.index_add(a, POS, s)", added_at),
    case("npx.index_update(a, POS[0, :2], b[:2])", "assign(a, [0, 2], b[:2])"),
    case("npx.nonzero(M)", "np.argwhere(M)"),
]

REGIONS = [
    case("npx.slice(t, (1, None), (None, 0), (1, -1)), npx.slice(a, 1, 2)", "t[1:, :0:-1], a[1:2]"),
    case(
        "npx.slice_like(image, t, (1, -2)), npx.slice_like(a, b[:2, :1])",
        "image[:, :3, :4], a[:2, :1]",
    ),
    case(
        "npx.slice_channel(t, 2, 2), npx.slice_channel(a, 3, 0, True)", "np.split(t, 2, 2), list(a)"
    ),
    case(
        "npx.broadcast_like(v, a), npx.broadcast_like(v[None], t, 0, -3)",
        "np.tile(v, (3, 1)), np.tile(v, (2, 1))",
    ),
    case("npx.reshape_like(t, seq, 1, None, 0, 2)", "t.reshape(2, 4, 3)"),
    case(
        "npx.arange_like(a, 1, 0.5, 2), npx.arange_like(I, axis=-1)",
        "(1 + np.arange(12) // 2 / 2).reshape(3, 4), np.arange(4)",
    ),
    case("npx.shape_array(t), npx.shape_array(s)", "np.array([2, 3, 4]), np.zeros(0, int)", STEPS),
    case("npx.add_n(a, b, a), npx.cast(a, 'float64')", "2 * a + b, a"),
    *(
        case(
            f"npx.pad(t, '{mode}', (0, 0, 2, 0, 1, 3))",
            f"np.pad(t, [(0, 0), (2, 0), (1, 3)], '{mode}')",
        )
        for mode in ("constant", "edge", "reflect")
    ),
]

HUGE = {"H": fixed([math.inf, 1e30, -math.inf])}
EDGES = [
    Case("npx.embedding(H, a), npx.embedding(H.astype('float16'), a)", "[a[[2, 2, 0]]] * 2", HUGE),
    Case(
        "npx.pick(a, H), np.take(v, H, mode='clip')", "a[range(3), [3, 3, 0]], v[[3, 3, 0]]", HUGE
    ),
    Case("npx.norm(a, axis=())", "np.linalg.norm(a)[None]"),
]

CASES = [*ACTIVATIONS, *NORMS, *WINDOWS, *ATTENTION, *SELECTION, *REGIONS, *EDGES]
