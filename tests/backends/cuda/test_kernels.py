"""Kernels and library calls at the sizes, layouts and dtypes that the operator table leaves out."""

import itertools

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, np, npx
from minigluon.backends.cuda.kernels.pointwise import can_emit
from minigluon.core.op import Trait
from minigluon.core.registry import OPS

from support import arrays_in, assert_close, block_of


def agree(gpu, function, *operands, tolerance=1e-5, gradients=False, on_card=True):
    """Compare a hybridized function, and perhaps its gradients, with the reference."""

    def observe(block, device):
        arrays = [np.array(x, x.dtype, device=device) for x in operands]
        variables = [x for x in arrays if x.dtype.kind == "f" and gradients]
        for x in variables:
            x.attach_grad()
        with autograd.record():
            results = arrays_in(block(*arrays))
        if variables:
            heads = [onp.cos(onp.arange(x.size)).reshape(x.shape) for x in results]
            autograd.backward(results, [np.array(x, device=device) for x in heads])
        return [*results, *(x.grad for x in variables)]

    block = block_of(lambda self, *inputs: function(*inputs))
    with debug.reference(), onp.errstate(all="ignore"):
        expected = observe(block, mx.cpu())
    block.hybridize()
    with debug.profile() as profile:
        found = observe(block, gpu)
    for got, wanted in zip(found, expected, strict=True):
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, tolerance)
    fallbacks = {x.node.op.name for x in profile.timings if not x.is_native} - {"check_bounds"}
    assert not (on_card and fallbacks)


def normal(*shape, dtype="float32"):
    return onp.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


SHAPES = [(70_001,), (3, 40_000), (40_000, 3), (9000, 8), (300, 300), (33, 7, 65), (6, 500, 20)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_over_any_axes(shape, gpu):
    axes = range(len(shape))
    choices = [own for n in axes for own in itertools.combinations(axes, n + 1)]

    def reductions(x):
        doubled = x * 2  # which a prologue stores
        sums = [np.sqrt((doubled * x).mean(own) + 1) for own in choices]
        return doubled, sums, [(x.max(own), x.T.min(own)) for own in choices]

    agree(gpu, reductions, normal(*shape), tolerance=1e-4)


def test_a_long_sum_keeps_its_digits(gpu):
    x = np.full((1 << 20, 3), 0.1, device=gpu)
    assert_close(x.mean(0), onp.full(3, 0.1), 1e-6)
    assert_close(x.mean(), 0.1, 1e-6)


def test_one_set_of_kernels_serves_all_sizes_and_offsets(stand_in):
    block = block_of(lambda self, x: (npx.softmax(x * 2).sum(0), x.sum(), x[1:].T.copy()))
    block.hybridize()

    def check(rows, columns, skipped):
        values = normal(rows * columns + skipped)
        flat = np.array(values, device=mx.gpu())[skipped:]
        view = mx.core.array.wrap(flat._data)  # as a reshape would be, if it did not copy
        view._data.shape, view._data.strides = (rows, columns), (4 * columns, 4)
        with debug.reference():
            expected = block(np.array(values[skipped:].reshape(rows, columns)))
        for got, wanted in zip(block(view), expected, strict=True):
            assert_close(got, wanted, 1e-4)

    for sizes in [(3, 4, 0), (5, 8, 0), (8, 7, 0), (9, 12, 0), (5, 12, 0), (6, 8, 1), (9, 5, 0)]:
        check(*sizes)
    known = len(stand_in.sources)
    for sizes in [(700, 64, 0), (41, 1000, 2), (12, 333, 3), (4, 4, 0), (3, 3, 1)]:
        check(*sizes)
    assert len(stand_in.sources) == known


SPECIAL = [0, -0.0, 1, -1, 2.5, -3.5, 100, 1e-40, 0.3, onp.inf, -onp.inf, onp.nan]
DTYPES = ["float16", "float32", "float64", "bool", "int8", "uint8", "int32", "int64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [12, 11], ids=["vectors", "elements"])
def test_every_pointwise_instruction(dtype, size, gpu):
    dtype = onp.dtype(dtype)
    values = onp.array(SPECIAL if dtype.kind == "f" else [*range(-5, 6), 100])[:size].astype(dtype)
    wide = onp.dtype("float32") if dtype == "float16" else dtype
    calls = []
    for op in OPS.values():
        count = 2 if op.scalar_forms else 1
        if Trait.POINTWISE in op.traits and op.compute and not op.attrs and op.name != "where":
            try:
                (result,) = op.result_types([np.zeros(1, wide).type] * count, {})
            except mx.MXNetError:
                continue
            calls += [(op, count)] * can_emit(op, [wide] * count, result.dtype)
    assert len(calls) > 8
    targets = [x for x in map(onp.dtype, DTYPES) if x.kind in "fb" or dtype.kind != "f"]
    targets = [x for x in targets if {x.name, dtype.name} != {"float16", "float64"}]

    def results(a, b):
        found = [op(*(a, b)[-count:]) for op, count in calls]
        return found, [b.astype(x) for x in targets], np.where(b, a, b)

    tolerance = 2e-3 if dtype == "float16" else 1e-6
    if dtype.kind == "f":  # or the largest value would set the tolerance of all
        values[values == 100] = 7
    agree(gpu, results, values[:, None], values, tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int8"])
def test_operators_that_are_restated_for_a_gpu(dtype, gpu):
    x = (normal(5, 6) * 3).astype(dtype)
    if x.dtype.kind == "f":
        x[1, 2], x[3, 0] = onp.nan, onp.inf

    def results(x):
        floats = [np.isinf(x), np.isfinite(x), abs(x) ** 0.5, x**2] if x.dtype.kind == "f" else []
        extremes = x.argmax(1), x.argmin(0, keepdims=True), x.argmax()
        return floats, extremes, -x, abs(x), x + 2, x > 0.5, x == 1, (x > 0).sum(0), x[:1].sum()

    agree(gpu, results, x, tolerance=2e-3)


MATRICES = {
    "plain": lambda a, b: a[0] @ b[0],
    "transposed": lambda a, b: b[0].T @ a[0].T,
    "batched": lambda a, b: a @ b,
    "batch in the middle": lambda a, b: a.swapaxes(0, 1) @ b[:1],
    "broadcast": lambda a, b: a[:, None] @ b[None],
    "strided": lambda a, b: a[::-1, ::2, ::2] @ b[:, ::2, 1:],
    "vectors": lambda a, b: (a @ b[0, :, 0], a[0, 0] @ b, a[0, 0] @ b[0, :, 0]),
    "outer": lambda a, b: a[..., :1] @ b[:, :1],
    "repeated": lambda a, b: np.broadcast_to(a[0, :1], (5, 6)) @ b[0],
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", MATRICES)
def test_products_in_any_layout(name, dtype, gpu):
    operands = normal(3, 5, 6, dtype=dtype), normal(3, 6, 7, dtype=dtype)
    tolerance = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}[dtype]
    agree(gpu, MATRICES[name], *operands, tolerance=tolerance, gradients=True)


CONVOLUTIONS = [
    ((2, 3, 17), (4, 3, 5), {"stride": 2, "pad": 1}),
    ((2, 1, 9, 8), (5, 1, 3, 3), {"pad": 1}),
    ((1, 8, 9, 8), (16, 8, 1, 1), {"stride": 2}),
    ((3, 6, 9, 8), (9, 2, 3, 2), {"num_group": 3, "dilate": (2, 1), "stride": (1, 3)}),
    ((3, 8, 7, 7), (8, 1, 3, 3), {"num_group": 8, "pad": 1, "stride": 2}),
    ((2, 4, 5, 5), (3, 4, 2, 2), {"pad": 3}),
    ((2, 4, 6, 9), (3, 4, 6, 9), {}),
    ((2, 3, 5, 6, 4), (4, 3, 2, 3, 1), {"pad": (1, 0, 0), "stride": (1, 2, 1)}),
]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("shape", "filters", "attrs"), CONVOLUTIONS, ids=str)
def test_convolutions(shape, filters, attrs, dtype, gpu):
    def convolve(x, w, b):
        return OPS["convolution"](x, w, b, kernel=filters[2:], num_filter=filters[0], **attrs)

    operands = (normal(*own, dtype=dtype) for own in (shape, filters, filters[:1]))
    agree(gpu, convolve, *operands, tolerance=5e-3 if dtype == "float16" else 1e-5, gradients=True)


@pytest.mark.parametrize("groups", [1, 2])
def test_int8_sums_are_exact(groups, gpu, rng):
    x = rng.integers(200, 256, (2, 140 * groups, 5, 5)).astype("uint8")
    w = rng.integers(100, 128, (4, 140, 3, 3)).astype("int8")

    def sums(x, w):
        attrs = {"kernel": (3, 3), "num_filter": 4, "num_group": groups, "no_bias": True}
        dense = OPS["fully_connected_sums"](x[:, :140, :3, :3], w.reshape(4, -1), num_hidden=4)
        return OPS["convolution_sums"](x, w, **attrs), dense

    agree(gpu, sums, x, w)


SUBSCRIPTS = [
    "i", ":, i", "..., i", "i, j", "i, :, j", ":, i, j", "1, :, i", ":, 1, i", "None, i, 1:",
    "::-1, j", "i, ..., j", "i[0, 0]", ":, i[0, 0]", "i.astype('float32')",
]  # fmt: skip


@pytest.mark.parametrize("subscript", SUBSCRIPTS)
def test_gathers_and_scatters(subscript, gpu):
    def function(x, i, j):
        key = eval(f"onp.s_[{subscript}]", {"onp": onp, "i": i, "j": j})
        picked, changed = x[key], x.detach() * 1
        changed[key] = picked * np.arange(picked.size).reshape(picked.shape)
        return picked, changed

    i, j = onp.array([[0, -1, 2], [2, 2, -4]], "int32"), onp.array([3, 0, 3])
    agree(gpu, function, normal(4, 5, 6), i, j, gradients=True)


def test_a_scatter_add_keeps_small_rows_and_non_finite_values(gpu):
    terms = [[1e30, 1e-30, onp.inf, onp.inf, 1, -onp.inf], [3e30, 2e-30, 1, -onp.inf, onp.nan, 1]]
    terms = onp.array([*terms, [1e-30, 1e-44, 0, 1, 2, 3]], "float32")
    table, rows = np.zeros((3, 6), device=gpu), np.array([[2, 2, 0]], "int64", device=gpu)
    found = npx.index_add(table, rows, np.array(terms, device=gpu)).asnumpy()
    with onp.errstate(invalid="ignore"):
        onp.testing.assert_allclose(found, [terms[2], [0] * 6, terms[0] + terms[1]], rtol=2e-7)


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_a_bad_index_raises(index, gpu, hybridize):
    x, i = np.ones((3, 4), device=gpu), np.array([0, index], "int64", device=gpu)

    def assign(self, x, i):
        x[:, i] = 2

    def add(self, x, i):
        return npx.index_add(x.T, i, np.ones(()))

    for forward in (lambda self, x, i: x[:, i], assign, add):
        block = block_of(forward)
        block.hybridize(hybridize)
        with pytest.raises(
            IndexError, match=f"index {index} is out of bounds for axis . with size 4"
        ):
            block(x, i)
    assert x.sum() == 12
