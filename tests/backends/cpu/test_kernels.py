"""Generated code against the NumPy reference, on random shapes, in every target's geometry."""

import math
import re

import numpy as onp
import pytest

from minigluon import debug, np, npx
from minigluon.backends.cpu import gemm, winograd
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.backends.cpu.kernels import conv_stencil
from minigluon.backends.cpu.kernels.attention import AttentionKernel
from minigluon.backends.cpu.kernels.gemm import GemmKernel
from minigluon.backends.cpu.kernels.target import TARGETS
from minigluon.backends.cpu.kernels.winograd import WinogradKernel
from minigluon.backends.cpu.lowering import table_for
from minigluon.backends.cpu.packed_weights import compute_weights
from minigluon.backends.cpu.runtime import jit
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.passes.attention import recomputation
from minigluon.compiler.prepared_weights import prepare
from minigluon.compiler.view import View
from minigluon.core.array import wrap
from minigluon.core.state import modes
from minigluon.core.subscripts import ARRAY
from minigluon.graph.autodiff import differentiate
from minigluon.graph.interpreter import interpret
from minigluon.graph.tracer import next_key, trace
from minigluon.ops import convolution as conv, quantized
from minigluon.ops.creation import full
from minigluon.ops.indexing import gather, scatter, take, unslice
from minigluon.ops.pooling import pool_winners, pooling, unpool
from minigluon.ops.precision import narrow
from minigluon.ops.random import standard_normal, standard_uniform

from guard_pages import guard_pages
from support import assert_close

seeds = pytest.mark.parametrize("seed", range(8))
few_seeds = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def guarded():
    with guard_pages():
        yield


def runnable(name):
    """With its own instructions if this CPU has them."""
    target = TARGETS[name]
    return target if jit.host_features() >= set(target.features) else target.emulated()


@pytest.fixture(params=[name for name, target in TARGETS.items() if not target.bfloat16])
def target(request):
    return runnable(request.param)


@pytest.fixture
def rng(seed, target):
    return onp.random.default_rng([seed, list(TARGETS).index(target.name)])


def size(rng, most):
    """Sizes of all magnitudes, mostly odd ones, and now and then the largest."""
    return int(most) if rng.random() < 0.15 else int(math.exp(rng.uniform(0, math.log(most + 1))))


def scattered(rng, values):
    """The same values, with the axes in a random order in memory."""
    order = rng.permutation(values.ndim)
    return wrap(onp.array(values.transpose(order), order="C").transpose(onp.argsort(order)))


def floats(rng, *shape):
    return scattered(rng, rng.standard_normal(shape, "float32"))


def whole(rng, dtype, *shape):
    """Half of them are extremes, whose products saturate 16 bits."""
    low, high = onp.iinfo(dtype).min, onp.iinfo(dtype).max
    return scattered(
        rng, rng.integers(2 * low - high // 2, 2 * high, shape).clip(low, high).astype(dtype)
    )


def check(target, function, arrays, tolerance=2e-5, fixed=()):
    executable = CpuExecutable(trace(function, [x.type for x in arrays]), fixed, target)
    results = executable(arrays)
    (program,) = (version.program for version in executable._versions.compiled)
    assert not [step.op.name for step in program.steps if isinstance(step, Fallback)]
    preparation, kernels = executable.optimized
    weights = [x for x, is_fixed in zip(arrays, fixed, strict=False) if is_fixed]
    inputs = [x for x in arrays if not any(x is weight for weight in weights)]
    inputs += [wrap(each.data) for each in prepare(preparation, weights, compute_weights)]
    with debug.reference():  # the optimized graph means the same, with or without generated code
        for expected in (function(*arrays), interpret(kernels, inputs)):
            for got, want in zip(results, expected, strict=True):
                assert got.dtype == want.dtype
                assert_close(got, want, tolerance)
    return [step.kernel for step in program.steps]


def random_window(rng, rank):
    kernel, stride, dilate, pad = rng.integers(
        [[1], [1], [1], [0]], [[4], [4], [3], [3]], (4, rank)
    )
    least = onp.maximum((kernel - 1) * dilate + 1 - 2 * pad, 1)
    sizes = least + rng.integers(0, 24 // rank, rank)
    names = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    return sizes.tolist(), {name: tuple(value.tolist()) for name, value in names.items()}


def random_convolution(rng):
    """The shapes of the data and the weight, and the attributes."""
    sizes, attrs = random_window(rng, rng.choice([1, 2, 2, 2, 3]))
    groups, channels, filters = 1, size(rng, 64), size(rng, 128)
    if rng.random() < 0.35:
        groups, channels, filters = (
            (size(rng, 32), 1, 1) if rng.random() < 0.5 else (3, size(rng, 9), size(rng, 20))
        )
    data = (size(rng, 3), groups * channels, *sizes)
    return data, (groups * filters, channels, *attrs["kernel"]), attrs | {"num_group": groups}


@seeds
def test_convolution_and_its_gradients(target, rng):
    data, weight, attrs = random_convolution(rng)
    x, w, bias = floats(rng, *data), floats(rng, *weight), floats(rng, weight[0])
    with debug.reference():
        dy = floats(rng, *conv.convolution(x, w, bias, num_filter=weight[0], **attrs).shape)

    def function(x, w, bias, dy):
        return [
            npx.relu(conv.convolution(x, w, bias, num_filter=weight[0], **attrs) + dy),
            conv.convolution_data_grad(dy, w, shape=data, **attrs),
            conv.convolution_weight_grad(dy, x, **attrs),
        ]

    check(target, function, [x, w, bias, dy], fixed=[False, rng.random() < 0.5, True, False])


@seeds
@pytest.mark.parametrize("method", ["_by_phases", "_by_columns", "_by_products"])
@pytest.mark.parametrize("target", ["avx2"], indirect=True)
def test_each_method_of_the_data_gradient(target, rng, method, monkeypatch):
    monkeypatch.setattr(gemm, "_cheapest_transpose", lambda *_: getattr(gemm, method))
    data, weight, attrs = random_convolution(rng)
    w = floats(rng, *weight)
    with debug.reference():
        dy = floats(
            rng,
            *conv.convolution(np.zeros(data), w, num_filter=len(w), no_bias=True, **attrs).shape,
        )
    check(target, lambda *x: [conv.convolution_data_grad(*x, shape=data, **attrs)], [dy, w])


@pytest.mark.parametrize(
    ("data", "weight", "stride"),
    [
        ((8, 1, 40, 300), (100, 1, 3, 300), 1),
        ((1, 3, 224, 224), (8, 3, 224, 224), 1),
        ((2, 3, 64, 64), (32, 3, 16, 16), 16),
    ],
)
def test_a_wide_filter_takes_no_more_than_its_products(data, weight, stride):
    rng, attrs = onp.random.default_rng(0), {"kernel": weight[2:], "stride": (stride,) * 2}
    positions = [(n - k) // stride + 1 for n, k in zip(data[2:], weight[2:], strict=True)]
    arrays = floats(rng, data[0], weight[0], *positions), floats(rng, *weight)
    graph = trace(
        lambda *x: [conv.convolution_data_grad(*x, shape=data, **attrs)], [x.type for x in arrays]
    )
    (executable := CpuExecutable(graph))(arrays)
    steps = executable._versions.compiled[0].program.steps
    assert len(steps) < 10
    assert sum(step.work for step in steps) < 2 * data[0] * math.prod([*weight, *positions])


@few_seeds
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("target", ["avx2"], indirect=True)
def test_the_gradient_of_wide_pooling(target, rng, kind):
    kernel = tuple(5 + size(rng, 8) for _ in range(2))
    attrs = {
        "kernel": kernel,
        "stride": (kernel, (1, 1))[rng.integers(2)],
        "pad": (1, 0),
        "pool_type": kind,
    }
    x = np.rint(floats(rng, 2, size(rng, 20), *(n + size(rng, n) for n in kernel)) * 2)
    x[0, 0, 0, 0] = math.nan
    with debug.reference():
        y = pooling(x, **attrs)
        arrays = [floats(rng, *y.shape), *[pool_winners(x, y, **attrs)] * (kind == "max")]
    check(target, lambda *arrays: [unpool(*arrays, shape=x.shape, **attrs)], arrays)


@pytest.mark.parametrize("seed", [0])
def test_a_dense_layer_packs_few_rows_instead_of_a_weight_that_changes(target, rng):
    rows, depth, units = size(rng, 30), 120 + size(rng, 300), 60 + size(rng, 99)
    arrays = [floats(rng, rows, depth), floats(rng, units, depth), floats(rng, units)]

    def function(x, weight, bias):
        return [npx.relu(npx.fully_connected(x, weight, bias, num_hidden=units, no_bias=False))]

    assert check(target, function, arrays)[-1].columns.size == rows
    assert check(target, function, arrays, fixed=[False, True, True])[-1].columns.size == units


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 9, 6), (5, 7, 150), (3, 400, 331)])
def test_thin_and_ragged_products(target, rng, rows, depth, columns):
    arrays = [floats(rng, 2, *x) for x in ((rows, depth), (depth, columns), (columns, depth))]
    check(target, lambda a, b, c: [a @ b, a @ c.mT], arrays)


@pytest.mark.parametrize("seed", [0])
def test_wide_depthwise_filters_share_their_loads_among_pixels(target, rng):
    attrs = {"kernel": (9, 8), "pad": (4, 1), "num_filter": 37, "num_group": 37, "no_bias": True}
    arrays = [floats(rng, 2, 37, 7, 11), floats(rng, 37, 1, 9, 8)]
    kernels = check(target, lambda x, weight: [npx.convolution(x, weight, **attrs)], arrays)
    assert any(getattr(kernel, "jammed", None) for kernel in kernels)


@pytest.mark.parametrize("seed", [0])
def test_rows_are_added_in_place_only_onto_what_is_not_needed(target, rng):
    def function(x, rows, values):
        kept, spent = x * 2, x * 3
        sums = [npx.index_add(each, rows[None], values) for each in (x, kept, spent)]
        return [*sums, kept + 1, spent[0] + 1, x + 1]

    check(
        target, function, [floats(rng, 9, 5), np.array([4, 0, 4, -1], "int32"), floats(rng, 4, 5)]
    )


@seeds
def test_matmul(target, rng):
    rows, depth, columns = size(rng, 96), size(rng, 4096), size(rng, 192)
    left, right = [((), ()), ((3,), ()), ((2, 1), (3,)), ((), (2,))][rng.integers(4)]
    arrays = [
        floats(rng, *left, rows, depth),
        floats(rng, *right, depth, columns),
        floats(rng, columns),
    ]
    check(target, lambda a, b, bias: [a @ b + bias], arrays)


@seeds
@pytest.mark.parametrize("dense", [False, True], ids=["convolution", "dense"])
def test_int8_sums_are_exact(target, rng, dense):
    data, weight, attrs = random_convolution(rng)
    op, attrs = quantized.quantized_convolution, attrs | {"num_filter": weight[0]}
    if dense:
        data, weight = (size(rng, 40), depth := size(rng, 4096)), (size(rng, 128), depth)
        op, attrs = quantized.quantized_fully_connected, {"num_hidden": weight[0]}
    elif attrs["num_group"] == 1 and rng.random() < 0.4:  # an image's colours have their own way
        data, weight = ((shape[0], 3, *shape[2:]) for shape in (data, weight))
    x, w = whole(rng, rng.choice(["int8", "uint8"]), *data), whole(rng, "int8", *weight)

    def function(x, w):
        return [op(x, np.ones(1), w, np.ones(len(w)), no_bias=True, **attrs)]

    check(target, function, [x, w], tolerance=0, fixed=[False, rng.random() < 0.5])


@pytest.fixture
def any_plan(rng, monkeypatch):
    """Winograd's method wherever it applies, in a random one of its forms."""

    def choose(target, x, filters, axes, fixed, largest):
        plans = winograd.plans_for(x, axes, largest)
        return plans[rng.integers(len(plans))] if plans else None

    monkeypatch.setattr(winograd, "choose", choose)
    monkeypatch.setattr(winograd, "_transforms_weights_itself", lambda *_: rng.random() < 0.5)


def random_winograd(rng, kernels):
    kernel, pad = kernels[rng.integers(len(kernels))], tuple(rng.integers(0, 3, 2).tolist())
    side = 64 if rng.random() < 0.35 else 12  # many patches make several chunks
    data = size(rng, 3), size(rng, 70), *(5 + side - size(rng, 12) for _ in kernel)
    return data, (size(rng, 80), data[1], *kernel), {"kernel": kernel, "pad": pad}


@few_seeds
def test_winograd_and_its_gradients(target, rng, any_plan):
    data, weight, attrs = random_winograd(rng, [(3, 3), (3, 3), (5, 5), (1, 3), (2, 4)])
    filters = weight[0] if rng.random() < 0.5 else 64  # the weight's gradient needs whole panels
    x, w, bias = floats(rng, *data), floats(rng, filters, *weight[1:]), floats(rng, filters)
    with debug.reference():
        dy = floats(rng, *conv.convolution(x, w, bias, num_filter=filters, **attrs).shape)

    def function(x, w, bias, dy):
        return [
            npx.relu(conv.convolution(x, w, bias, num_filter=filters, **attrs) + dy),
            conv.convolution_data_grad(dy, w, shape=data, **attrs),
            conv.convolution_weight_grad(dy, x, **attrs),
        ]

    kernels = check(target, function, [x, w, bias, dy], fixed=[False, rng.random() < 0.5] * 2)
    assert any(isinstance(kernel, WinogradKernel) for kernel in kernels)


@seeds
@pytest.mark.parametrize("target", ["avx2", "avx512"], indirect=True)
def test_int8_winograd_is_exact(target, rng, any_plan):
    data, weight, attrs = random_winograd(rng, [(3, 3), (3, 3), (3, 1), (2, 3)])
    x, w = whole(rng, rng.choice(["int8", "uint8"]), *data), whole(rng, "int8", *weight)

    def function(x, w):
        return [quantized.convolution_sums(x, w, num_filter=len(w), **attrs)]

    kernels = check(target, function, [x, w], fixed=[False, rng.random() < 0.5])
    assert any(isinstance(kernel, WinogradKernel) for kernel in kernels)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("is_integer", [False, True], ids=["float32", "int8"])
def test_wide_images_of_few_colours_are_tiled_line_by_line(target, rng, is_integer, monkeypatch):
    image = size(rng, 3), 1 + size(rng, 3), 2 + size(rng, 9), 48 + size(rng, 40)
    x = np.array(rng.normal(size=image), "float32")
    shape, stride = (64, x.shape[1], 3, 3), (size(rng, 2), size(rng, 2))
    w = whole(rng, "int8", *shape) if is_integer else floats(rng, *shape)
    layer = quantized.convolution_sums if is_integer else conv.convolution
    options = {"kernel": (3, 3), "stride": stride, "pad": (1, 1), "no_bias": True}

    def function(x, w):
        x = quantized.quantize(x, np.full(1, 0.01), dtype="int8")[0] if is_integer else x
        wide = layer(x, w, num_filter=64, **options).astype("float32")
        return [layer(x, w[:21], num_filter=21, **options), pooling(wide, kernel=(2, 2))]

    monkeypatch.setattr(winograd, "choose", lambda *_: None)
    kernels = check(target, function, [x, w], fixed=[False, True])
    assert sum(bool(getattr(getattr(k, "gemm", k), "line", None)) for k in kernels) == 2


@seeds
@pytest.mark.parametrize("is_integer", [False, True], ids=["float32", "int8"])
def test_conv_stencil_fusion(target, rng, is_integer, monkeypatch):
    monkeypatch.setattr(conv_stencil, "_BAND_BYTES", int(rng.choice([1 << 16, 1 << 18])))
    monkeypatch.setattr(conv_stencil, "_MOST_REPEATED", math.inf)
    (sizes, first), (least, second) = random_window(rng, 2), random_window(rng, 2)
    sizes = [n + m * step for n, m, step in zip(sizes, least, first["stride"], strict=True)]
    filters, pools = 64 * size(rng, 2) + 16 * rng.integers(2), rng.random() < 0.4
    filters = int(filters - filters % 64 if pools and is_integer else filters)
    shapes = (size(rng, 3), size(rng, 9), *sizes), (filters, 1, *second["kernel"])
    shapes = shapes[0], (filters, shapes[0][1], *first["kernel"]), shapes[1]
    arrays = [whole(rng, "int8", *s) if is_integer else floats(rng, *s) for s in shapes]
    layer = quantized.convolution_sums if is_integer else conv.convolution
    options = {"num_filter": filters, "no_bias": True}

    def function(x, w, depthwise):
        y = npx.relu(layer(x, w, **first, **options).astype("float32"))
        y = quantized.quantize(y, np.full(1, 300.0), dtype="uint8")[0] if is_integer else y
        if not pools:
            return [layer(y, depthwise, num_group=filters, **second, **options) * 2]
        pad = tuple(min(each) for each in zip(second["pad"], second["kernel"], strict=True))
        window = {"kernel": tuple(n + 1 for n in second["kernel"]), "stride": second["stride"]}
        return [pooling(y, pad=pad, pooling_convention="full", **window)]

    monkeypatch.setattr(winograd, "choose", lambda *_: None)
    kernels = check(target, function, arrays, fixed=[False, True, True])
    if pools or math.prod(second["kernel"]) > 1:
        assert any(isinstance(kernel, conv_stencil.ConvStencilKernel) for kernel in kernels)


@pytest.mark.parametrize("value", [onp.nan, onp.inf, 3e38])
@pytest.mark.parametrize("place", [(0, 0), (9, 14), (25, 25)])
def test_winograd_keeps_what_is_not_finite_in_its_place(value, place):
    rng, attrs = onp.random.default_rng(0), {"kernel": (3, 3), "pad": (1, 1)}
    x, w = floats(rng, 2, 64, 26, 26), floats(rng, 64, 64, 3, 3) * 0.1
    dy = x.copy()
    x[1, 5][place] = value

    def function(x, w, dy):
        y = conv.convolution(x, w, num_filter=64, no_bias=True, **attrs)
        return [npx.relu(y), conv.convolution_weight_grad(dy * 0.1, x, **attrs)]

    for index in range(2):
        graph = trace(lambda *arrays, n=index: [function(*arrays)[n]], [x.type, w.type, dy.type])
        executable = CpuExecutable(graph, [False, True, False], runnable("avx2"))
        assert "transform" in str(executable.optimized[1])
        with debug.reference(), onp.errstate(all="ignore"):
            expected = function(x, w, dy)[index]
        assert_close(executable([x, w, dy])[0], expected)


@pytest.mark.parametrize("channels", [114, 115, 456, 457])
def test_int8_winograd_holds_the_largest_sums(channels):
    x, w = np.full((1, channels, 24, 24), 255, "uint8"), np.full((16, channels, 3, 3), -128, "int8")

    def function(x, w):
        return [quantized.convolution_sums(x, w, num_filter=16, kernel=(3, 3))]

    kernels = check(runnable("avx2"), function, [x, w], fixed=[False, True])
    assert isinstance(kernels[-1], WinogradKernel)


@few_seeds
def test_quantized_batch_dot(target, rng):
    left, right = [((3,), (3,)), ((2, 1), (3,)), ((), ())][rng.integers(3)]
    rows, depth, columns = size(rng, 40), size(rng, 300), size(rng, 80)
    a = whole(rng, rng.choice(["int8", "uint8"]), *left, rows, depth)
    arrays = [a, np.ones(1), whole(rng, "int8", *right, depth, columns), np.ones(1)]
    check(target, lambda *arrays: [quantized.quantized_batch_dot(*arrays)], arrays, tolerance=0)


@few_seeds
@pytest.mark.parametrize("target", ["avx512-bf16", "neon-bf16"], indirect=True)
def test_bfloat16_gemm(target, rng):
    data, weight, attrs = random_convolution(rng)
    depth = size(rng, 300)
    shapes = data, weight, (2, size(rng, 30), depth), (depth, size(rng, 90))

    def function(*arrays):
        x, w, a, b = map(narrow, arrays)
        return [conv.convolution(x, w, num_filter=len(w), no_bias=True, **attrs), a @ b]

    kernels = check(target, function, [floats(rng, *shape) for shape in shapes])
    assert {x.tile.dot for x in kernels if isinstance(x, GemmKernel)} == {target.bfloat16}


@few_seeds
def test_attention(target, rng):
    batch = [(), (3,), (2, 3)][rng.integers(3)]
    queries, keys, features = 3 + size(rng, 90), size(rng, 90), size(rng, 70)
    sides = (queries, features), (keys, features), (keys, size(rng, 70))
    arrays = [floats(rng, *batch, *side) for side in sides]
    arrays += [floats(rng, queries, keys) > -1, floats(rng, *batch, 1, keys)]

    def function(q, k, v, mask, bias):
        scores = npx.masked_softmax(q @ k.mT * 0.2, mask)
        return [scores @ v, npx.softmax(q @ k.mT / 4 + bias) @ v]

    kernels = check(target, function, arrays)
    assert sum(isinstance(kernel, AttentionKernel) for kernel in kernels) == 2


@few_seeds
@pytest.mark.parametrize("target", ["avx2", "avx512", "portable"], indirect=True)
@pytest.mark.parametrize("hides", ["later keys", "by -1e9", "too little", "at random"])
def test_attention_and_its_gradient_store_no_scores(target, rng, hides, monkeypatch):
    monkeypatch.setattr(recomputation, "FEWEST_SCORES", 1)
    queries, keys, features = 3 + size(rng, 150), 1 + size(rng, 150), size(rng, 70)
    width = size(rng, 70)
    shapes = (2, 2, queries, features), (2, 1, keys, features), (2, 1, keys, width)
    arrays = [*(floats(rng, *shape) for shape in shapes), floats(rng, queries, keys) > 0]
    arrays += [wrap(rng.integers(0, 2**32, 2, "uint32")), floats(rng, 2, 2, queries, width)]

    def forward(q, k, v, mask, key):
        scores, is_later = q @ k.mT * 0.2, np.arange(keys) > np.arange(queries)[:, None] - 1
        if hides == "at random":
            weights = npx.masked_softmax(scores, mask)
        elif hides == "later keys":
            weights = npx.masked_softmax(scores, ~is_later)
        else:
            weights = npx.softmax(np.where(is_later, -1e9 if hides == "by -1e9" else -2.0, scores))
        return [weights * (standard_uniform(key, shape=weights.shape) > 0.2) / 0.8 @ v]

    graph = trace(forward, [x.type for x in arrays[:-1]])
    backward = differentiate(graph, graph.inputs[:3], graph.outputs)
    backward = recomputation.recompute_scores(graph, backward)

    constants = {node.output for node in graph.nodes if node.op is full}
    assert constants.isdisjoint(backward.saved)  # or the backward pass could not see the zeros

    def gradients(*arrays):
        saved = interpret(graph.pruned(backward.saved), arrays[:-1])
        return interpret(backward.graph, [arrays[-1], *saved])

    for function, given in ((forward, arrays[:-1]), (gradients, arrays)):
        kernels = check(target, function, given)
        (kernel,) = (each for each in kernels if isinstance(each, AttentionKernel))
        assert kernel.program.mask is not None
        assert not any(isinstance(each, GemmKernel) for each in kernels)


@few_seeds
def test_embedding_and_its_gradient(target, rng):
    table, shape = floats(rng, size(rng, 50), size(rng, 70)), (size(rng, 9), size(rng, 30))
    numbers = np.array(rng.integers(-len(table), len(table), shape), "int64")

    def function(table, numbers, dy):
        gradient = unslice(dy, numbers, subscript=(ARRAY,), shape=table.shape)
        return [take(table, numbers * 2), gradient]

    check(target, function, [table, numbers, floats(rng, *shape, table.shape[1])])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("target", ["avx2"], indirect=True)
def test_gather_scatter_and_scatter_add_in_any_form(target, rng):
    shape = [size(rng, 80 if rng.random() < 0.3 else 6) for _ in range(rng.integers(1, 5))]
    forms = [ARRAY, ARRAY, (None, None, None), (None, None, -2), 0]
    subscript = [forms[n] for n in rng.integers(0, len(forms), len(shape))]
    subscript[rng.integers(len(shape))] = ARRAY
    picked = [size(rng, 40) for _ in range(rng.integers(3))]
    positions = [
        np.array(rng.integers(-n, n, [m if rng.random() < 0.8 else 1 for m in picked]), dtype)
        for n, item, dtype in zip(
            shape, subscript, ["int32", "int64", "float32", "int8"], strict=False
        )
        if item == ARRAY
    ]
    subscript = (*subscript[:1], *[None] * rng.integers(2), *subscript[1:])
    dtype = rng.choice(["float32", "float32", "float64", "int8"])
    x = scattered(rng, rng.normal(0, 9, shape).astype(dtype))
    selected = gather(x, *positions, subscript=subscript).shape
    values = scattered(rng, onp.asarray(rng.normal(0, 9, selected)).astype(dtype))

    def function(x, values, *positions):
        return [
            gather(x, *positions, subscript=subscript),
            scatter(x, values, *positions, subscript=subscript),
            unslice(values, *positions, subscript=subscript, shape=x.shape),
        ]

    check(target, function, [x, values, *positions])


@pytest.mark.parametrize("index", [5, -6, 2**40])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[:, i],
        lambda x, i: scatter(x, x[0, 0], i, subscript=("...", ARRAY)),
        lambda x, i: unslice(x[:, :2], i, subscript=("...", ARRAY), shape=x.shape),
    ],
)
def test_a_bad_index_raises(function, index):
    arrays = np.ones((3, 5)), np.array([0, index], "int64")
    executable = CpuExecutable(trace(lambda *x: [function(*x)], [x.type for x in arrays]))
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 1 with size 5"):
        executable(arrays)
    assert executable([arrays[0], np.array([0, -5], "int64")])[0].sum() > 0


@few_seeds
def test_scans_and_positions_of_extremes(target, rng):
    shape = [size(rng, 70) for _ in range(rng.integers(1, 4))]
    dtype = rng.choice(["float32", "float64", "int32"])
    x, axis = scattered(rng, rng.normal(0, 3, shape).astype(dtype)), int(rng.integers(len(shape)))

    def function(x):
        return [
            x.cumsum(axis),
            (x > 0).cumsum(),
            np.cumprod(np.sign(x), axis),
            x.argmax(axis),
            x.argmin(),
        ]

    check(target, function, [x])


@few_seeds
@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("target", ["avx2", "avx512", "portable"], indirect=True)
def test_products_in_other_floats(target, rng, dtype):
    data, weight, attrs = random_convolution(rng)
    depth = size(rng, 2000)
    shapes = data, weight, (2, size(rng, 30), depth), (depth, size(rng, 90))

    def function(x, w, a, b):
        y = conv.convolution(x, w, num_filter=len(w), no_bias=True, **attrs)
        gradient = conv.convolution_data_grad(y, w, shape=data, **attrs)
        return [y, gradient, conv.convolution_weight_grad(y / 64, x, **attrs), a @ b]

    arrays = [scattered(rng, rng.standard_normal(shape).astype(dtype)) for shape in shapes]
    check(target, function, arrays, 1e-13 if dtype == "float64" else 1e-2)


@few_seeds
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("target", ["avx2"], indirect=True)
def test_draws_are_those_of_the_reference(target, rng, dtype):
    counter = wrap(rng.integers(0, 2**64, 2, "uint64"))
    attrs = {"shape": tuple(size(rng, 30) for _ in range(rng.integers(4))), "dtype": dtype}

    def uniform(counter):
        key, following = next_key(counter)
        return [standard_uniform(key, **attrs), following]

    check(target, uniform, [counter], tolerance=0)
    tolerance = 8 * onp.finfo(dtype).eps
    check(target, lambda x: [standard_normal(next_key(x)[0], **attrs)], [counter], tolerance)


@seeds
def test_pooling_and_its_gradient(target, rng):
    sizes, attrs = random_window(rng, rng.choice([1, 2, 2, 3]))
    del attrs["dilate"]
    attrs |= {
        "pool_type": str(rng.choice(["max", "max", "avg", "sum"])),
        "pooling_convention": str(rng.choice(["valid", "full"])),
        "global_pool": rng.random() < 0.15,
        "count_include_pad": rng.random() < 0.5,
    }
    x = np.rint(floats(rng, size(rng, 3), size(rng, 64), *sizes) * 2)  # with many ties
    with debug.reference():
        dy = floats(rng, *pooling(x, **attrs).shape)

    def function(x, dy):
        y = pooling(x, **attrs)
        winners = [pool_winners(x, y, **attrs)] if attrs["pool_type"] == "max" else []
        return [y, unpool(dy, *winners, shape=x.shape, **attrs)]

    check(target, function, [x, dy])


@seeds
def test_elementwise_programs_and_reductions(target, rng):
    rank = int(rng.integers(1, 5))
    shape = [size(rng, 200_000 ** (1 / rank)) for _ in range(rank)]
    other = [n if rng.random() < 0.6 else 1 for n in shape]
    axes = tuple(axis for axis in range(rank) if rng.random() < 0.5)

    def function(a, b):
        c = np.where(a > b, np.tanh(a) * b, npx.sigmoid(a - b))
        joined = np.concatenate([c, a[::-1]], rank - 1)
        return [
            c,
            (c * a).sum(axes),
            c.max(axes, keepdims=True),
            b.min(),
            joined.T.reshape(-1),
            a > 0,
        ]

    check(target, function, [floats(rng, *shape), floats(rng, *other)], tolerance=1e-4)


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("shape", [(70_001,), (9001, 33), (5, 20_003), (3, 5000, 2)])
def test_long_reductions(target, rng, shape):
    check(
        target, lambda a: [a.sum(0), a.max(), abs(a).mean(-1), a.T + 1], [floats(rng, *shape)], 1e-4
    )


def compiled(function, values):
    x = np.array(values)
    return CpuExecutable(trace(lambda x: [function(x)], [x.type]))([x])[0]


@pytest.mark.parametrize(
    "function", [npx.relu, lambda x: np.maximum(0, x), lambda x: x.max(0), lambda x: x.min(1)]
)
def test_nan_is_never_hidden(function):
    x = onp.ones((40, 40), "float32")
    x[3, 17] = x[39, 39] = onp.nan
    result = compiled(function, x)
    assert onp.isnan(result).sum() == 2
    onp.testing.assert_array_equal(result, function(np.array(x)).asnumpy())


@pytest.mark.parametrize(
    ("name", "cpu", "dtype", "instruction"),
    [
        ("avx2", "haswell", "float32", "vfmadd.*%ymm"),
        ("avx2", "znver3", "uint8", "vpmaddwd.*%ymm"),
        ("avx2", "znver3", "uint8", "vpmaddubsw.*%ymm"),
        ("avx512", "skylake-avx512", "uint8", "vpmaddubsw.*%zmm"),
        ("avx2-vnni", "alderlake", "uint8", "vpdpbusd.*%ymm"),
        ("avx512", "skylake-avx512", "float32", "vfmadd.*%zmm"),
        ("avx512", "skylake-avx512", "uint8", "vpmaddwd.*%zmm"),
        ("avx512-vnni", "znver4", "float32", "vfmadd.*%zmm"),
        ("avx512-vnni", "cascadelake", "int8", "vpdpbusd.*%zmm"),
        ("avx512-bf16", "znver4", "bfloat16", "vdpbf16ps.*%zmm"),
        ("neon", "cortex-a72", "float32", "fmla"),
        ("neon-dot", "neoverse-n1", "float32", "fmla"),
        ("neon-dot", "neoverse-n1", "uint8", "sdot"),
        ("neon-bf16", "neoverse-v1", "bfloat16", "bfdot"),
        ("portable", "x86-64", "float32", "mulps.*%xmm"),
    ],
)
@pytest.mark.parametrize("stride", [1, 2], ids=["winograd", "direct"])
def test_inner_loop_uses_the_instruction_and_spills_no_vector(
    name, cpu, dtype, instruction, stride
):
    is_integer, has_pairs = "int" in dtype, "vpmaddubsw" in instruction
    options = {"num_filter": 64, "no_bias": True} | ({"small_pairs": True} if has_pairs else {})
    kernel = (1, 1) if has_pairs and stride == 1 else (3, 3)  # Winograd's method takes int16

    def function(*arrays):
        op = quantized.convolution_sums if is_integer else conv.convolution
        arrays = map(narrow, arrays) if dtype == "bfloat16" else arrays
        return [op(*arrays, kernel=kernel, stride=(stride,) * 2, **options)]

    target, dtypes = TARGETS[name], (dtype, "int8") if is_integer else ("float32",) * 2
    types = [
        np.zeros((n, 64, side, side), each).type
        for n, side, each in zip((1, 64), (26, kernel[0]), dtypes, strict=True)
    ]
    graph = CpuExecutable(trace(function, types), [False, True], target).optimized[1]
    steps, _ = table_for(target).lower(graph, [View.allocate(x.type) for x in graph.inputs])
    triple = f"{'aarch64' if 'neon' in name else 'x86_64'}-unknown-linux-gnu"
    listing = jit.assembly(str(steps[-1][1].kernel.generate()), triple, cpu)
    blocks = re.split(r"\n\.LBB|\n\t(?:j|b\.|cbn?z)", listing)
    loops = [block for block in blocks if re.search("prefetch|prfm", block)]  # not the transforms
    loop = max(loops, key=lambda block: len(re.findall(instruction, block)))
    tiled = target.for_dtype(np.dtype("uint8")) if has_pairs else target
    assert len(re.findall(instruction, loop)) >= tiled.tile_rows * tiled.tile_vectors
    spills = re.findall(r".*mm\d.*\(%rsp\).*|.*\(%rsp\).*mm\d.*|.*\tq\d+.*\[sp.*", loop)
    # SSE has no fused multiply-add, and LLVM may form all of its products before it adds any.
    assert len(spills) <= (2 if name == "portable" else 0)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    ("function", "in_one_kernel"),
    [
        (lambda a, b: [a - (v := 0.9 * b + a), v], True),
        (lambda a, b: [a + 2 * b, b * 0.5 - a], False),
        (lambda a, b: [b, a], False),
        (lambda a, b: [(c := np.concatenate([b + 1, b * 2]))[:70], c[70:] * 3], False),
        (lambda a, b: [a.T + 1, b[::-1] * 2], False),
        (lambda a, b: [a @ b + a, b - b.mean(0)], False),
    ],
)
def test_results_are_stored_over_inputs(function, in_one_kernel, reference):
    rng = onp.random.default_rng(0)
    arrays = [np.array(rng.standard_normal((70, 70), "float32")) for _ in range(2)]
    expected = [x.asnumpy() for x in function(*arrays)]
    executable = CpuExecutable(trace(function, [x.type for x in arrays]), written=[0, 1])
    with modes(reference=reference):
        assert executable(arrays) == []
    for got, want in zip(arrays, expected, strict=True):
        assert_close(got, want)
    for program in (version.program for version in executable._versions.compiled):
        assert len(program.steps) == 1 or not in_one_kernel
