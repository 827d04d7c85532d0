"""The array: views, writing, dtypes, and what it does among Python's and NumPy's objects."""

import copy
import inspect
import math
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, nn, np
from minigluon.core.errors import ArgumentError, DTypeError, GradientError, ShapeError, TraceError

from support import assert_close, block_of, reimported

SHARES_WITH_NUMPY = onp.from_dlpack(onp.zeros(1)).flags.writeable


def grid():
    return np.arange(12).reshape(3, 4)


def gradient(function, x):
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


def hybridized(function):
    block = block_of(lambda self, *inputs: function(*inputs))
    block.hybridize()
    return block


def random_key(rng, shape):
    """A subscript with every kind of item, whose index arrays broadcast together."""
    key = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        mask = rng.permutation(size) < 2
        start, stop = rng.choice([None, -9, -2, 0, 1, 3], 2)
        items = [
            int(rng.integers(-size, size)),
            slice(start, stop, rng.choice([None, 2, -1])),
            slice(None),
            rng.integers(-size, size, 2).tolist(),
            rng.integers(-size, size, (3, 1)),
            mask,
        ]
        key += [None] * (rng.random() < 0.15) + [items[rng.integers(len(items))]]
    return tuple(key)


def test_reading_writing_and_their_gradients_follow_numpy(rng):
    values = rng.standard_normal((3, 4, 5)).astype("float32")
    for _ in range(300):
        key = random_key(rng, values.shape)
        ours = tuple(np.array(x, x.dtype) if isinstance(x, onp.ndarray) else x for x in key)
        assert_close(np.array(values)[ours], values[key])

        counts = onp.zeros_like(values)
        onp.add.at(counts, key, 1)
        assert_close(gradient(lambda x, ours=ours: x[ours], np.array(values)), counts)

        new = rng.standard_normal(values[key].shape).astype("float32")
        array, expected = np.array(values), values.copy()
        array[ours], expected[key] = np.array(new), new
        assert_close(array, expected)


@pytest.mark.parametrize(
    ("key", "shared"),
    [
        (1, True),
        (slice(1, 3), True),
        ((1, slice(2)), True),
        (..., True),
        ((slice(None), 1), False),
        (slice(None, None, 2), False),
        ([0, 1], False),
    ],
)
def test_only_contiguous_slices_share_memory(key, shared):
    base = grid()
    assert np.shares_memory(base, base[key]) == shared
    base[key][...] = -1
    assert (-1 in base) == shared


def test_a_bad_index_raises():
    for key in (3, (0, 0, 0), [5], "a", 1.5, np.array([1, 0], "bool")):
        with pytest.raises(IndexError):
            grid()[key]


def test_in_place_operators_keep_the_array_and_its_views():
    base = np.array([[1, 2], [3, 4]], "int32")
    row = same = base[1]
    row <<= 3
    row >>= np.array([1, 2], "int64")
    row |= 1
    assert row is same
    assert (base.tolist(), base.dtype) == ([[1, 2], [13, 9]], "int32")


def test_a_write_that_does_not_fit_changes_nothing():
    whole, flags = np.array([1, 2], "int32"), np.array([1, 0], "bool")
    with pytest.raises(DTypeError, match="float32 result"):
        whole *= 0.5
    with pytest.raises(DTypeError, match="int64 result"):
        flags += 1
    with pytest.raises(ShapeError):
        whole += np.ones((2, 2), "int32")
    with pytest.raises(DTypeError, match=r"numpy\.ndarray"):
        np.negative(whole, out=onp.zeros(2))
    assert (whole.tolist(), flags.tolist()) == ([1, 2], [True, False])


@pytest.mark.parametrize("run", [lambda function: function, hybridized])
def test_functions_that_write(run):
    def written(x):
        tall, cube, holes = x.T.tile((2, 1)), np.zeros((2, 2, 2)), x / x
        np.fill_diagonal(tall, [7, 8], wrap=True)
        np.fill_diagonal(cube, 5)
        np.nan_to_num(holes, copy=False, nan=3)
        return tall, cube, holes

    tall, cube, holes = run(written)(grid())
    expected = onp.tile(grid().asnumpy().T, (2, 1))
    onp.fill_diagonal(expected, [7, 8], wrap=True)
    assert_close(tall, expected)
    assert cube.flatten().tolist() == [5, 0, 0, 0, 0, 0, 0, 5]
    assert holes.flatten().tolist() == [3] + [1] * 11


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("i32 + f16", "float16"),
        ("f16 / np.sqrt(2)", "float16"),
        ("i32 / 2", "float32"),
        ("i32.prod()", "int32"),
        ("i32.cumsum()", "int32"),
        ("(i32 > 0).cumsum()", "int64"),
        ("np.median(i32)", "float32"),
        ("np.where(i32 > 0, f16, 0)", "float16"),
        ("np.clip(i32, 0, i32)", "int32"),
        ("np.einsum('i,i', i32, f16)", "float16"),
        ("np.pad(i32, 1, 'mean')", "int32"),
        ("np.array(i32)", "int32"),
        ("np.array(i32.asnumpy())", "float32"),
        ("np.full(2, 3)", "int64"),
        ("np.linspace(0, 1)", "float32"),
        ("np.zeros(1, np.result_type(i32, f16, 2.0))", "float16"),
    ],
)
def test_dtype_rules(source, dtype):
    names = {"np": np, "i32": np.ones(2, "int32"), "f16": np.ones(2, "float16")}
    assert eval(source, names).dtype == dtype


def test_functions_of_numbers_give_numbers_even_in_a_trace():
    assert np.log(2) == math.log(2)
    assert (np.gcd(4, 6), np.clip(5, None, 3), np.round(2.26, 1)) == (2, 3, 2.3)
    assert hybridized(lambda x: x[: int(np.ceil(x.shape[0] / 2))])(grid()).shape == (2, 4)


def test_a_list_of_arrays_keeps_its_gradient_and_can_be_traced():
    def nested(x):
        return np.array([[x[0], 5], [x[1] * 3, x[0]]])

    assert gradient(nested, np.ones(2)).tolist() == [2, 3]
    assert hybridized(nested)(np.array([1, 2])).tolist() == [[1, 5], [6, 1]]


def test_second_derivatives_of_products_through_a_zero():
    x = np.array([2, 0, 5], "float64")
    x.attach_grad()
    with autograd.record():
        total = x.prod() + np.cumprod(x).sum()  # 2abc + ab + a
        slopes = autograd.grad(total, [x], create_graph=True)[0]
    assert slopes.tolist() == [1, 22, 0]
    slopes.backward()
    assert x.grad.tolist() == [11, 15, 4]


def test_an_exported_graph_serves_other_sizes(tmp_path):
    def forward(self, x):
        rows = x.shape[0]
        return [
            np.einsum("ij,kj->ik", x, x) * np.tri(rows) + np.eye(rows),
            np.pad(np.roll(np.flip(x), 1, 0), 2, "reflect").tile(2).repeat(2, 0),
            np.take_along_axis(x, x.argsort(0), 0).cumsum(0).prod(1),
            np.median(x, 0) + np.average(x, 0, np.linspace(1, 2, rows)),
            x[rows - 1] * np.array(rows),
            *np.array_split(np.triu(x), 2),
            *np.meshgrid(np.diag(x), x[:, 0]),
        ]

    block = block_of(forward)
    model = reimported(block, tmp_path, np.random.normal(size=(3, 4)))
    other = np.random.normal(size=(5, 6))
    for got, expected in zip(model(other), forward(None, other), strict=True):
        assert_close(got, expected)


def test_an_exported_graph_follows_a_size_in_a_list_of_indices(tmp_path):
    model = reimported(block_of(lambda self, x: x[[x.shape[0] - 1, 0]]), tmp_path, grid())
    assert model(grid())[:, 0].tolist() == [8, 0]
    assert model(grid().T)[:, 0].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("np.einsum('ij,jk', a, a)", ShapeError, "'j' has the sizes 4 and 3"),
        ("np.einsum('ii', a)", ShapeError, "different sizes"),
        ("np.einsum('i', a)", ShapeError, "does not name"),
        ("np.einsum('ij->k', a)", ArgumentError, "invents"),
        ("np.einsum('i-j', a)", ArgumentError, "cannot read"),
        ("np.tensordot(a, a, 1)", ShapeError, "differ"),
        ("np.pad(a, -1)", ArgumentError, "pad_width"),
        ("np.pad(a, (1, 2, 3))", ShapeError, "pad_width"),
        ("np.pad(a, 1, 'edge', constant_values=1)", ArgumentError, "takes no constant_values"),
        ("np.pad(a[:0], 1, 'wrap')", ShapeError, "is empty"),
        ("np.repeat(a, [1, 2], 0)", ShapeError, "2 counts"),
        ("np.quantile(a, 1.5)", ArgumentError, "from 0 to 1"),
        ("np.average(a, 0, np.ones(4))", ShapeError, "weights"),
        ("np.sort(a, 0, 'stable')", ArgumentError, "descending"),
        ("np.gcd(a, 2)", DTypeError, "integers"),
        ("np.where(a, a)", ArgumentError, "both"),
        ("np.array(None)", DTypeError, "None"),
    ],
)
def test_bad_arguments_are_named(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"np": np, "a": grid()})


def test_functions_show_their_signatures():
    assert list(inspect.signature(np.argmax).parameters) == ["a", "axis", "out", "keepdims"]
    assert np.sum(a=[1, 2]) == 3


def test_pickles_and_copies_own_their_memory():
    base = np.array([[1, 2], [3, 4]], "int8", mx.cpu(1))
    buffers = []
    stream = pickle.dumps(base[1], 5, buffer_callback=buffers.append)
    twins = [pickle.loads(stream, buffers=buffers), copy.copy(base[1]), copy.deepcopy(base[1])]
    base[:] = 0
    for twin in twins:
        assert (twin.tolist(), twin.dtype, twin.device) == ([3, 4], "int8", mx.cpu(1))


def test_python_protocols():
    x = np.array([2.5, -1.25])
    assert [round(x, 1).tolist()[0], math.floor(x).tolist(), math.trunc(x).tolist()] == [
        2.5,
        [2, -2],
        [2, -1],
    ]
    assert [part.tolist() for part in divmod(x, 2)] == [[1, -1], [0.5, 0.75]]
    assert repr(np.zeros((0, 3), "int8")) == "array([], shape=(0, 3), dtype=int8)"


# Functions that NumPy computes


def test_deferred_functions_give_arrays():
    values = grid().asnumpy()
    assert_close(np.cov(grid()), onp.cov(values))
    assert [type(part) for part in np.frexp(grid())] == [np.ndarray, np.ndarray]
    assert np.allclose(grid(), values) is True
    assert np.in1d(grid()[:1], [1, 3]).tolist() == [False, True, False, True]
    found = np.unique_all(np.array([[3, 1], [3, 3]]))
    assert [part.tolist() for part in found] == [[1, 3], [1, 0], [[1, 0], [1, 1]], [1, 3]]
    out = np.zeros(4)
    assert np.nanstd(grid(), 0, out=out) is out
    assert_close(out, values.std(0))


@pytest.mark.parametrize(
    "function",
    [
        np.nanstd,
        onp.sinc,
        onp.add.reduce,
        lambda x: onp.fft.fft(x).real,
        lambda x: np.apply_along_axis(lambda row: x * row[0], 0, onp.ones(2)),
    ],
)
def test_numpy_neither_drops_a_gradient_nor_freezes_a_value(function):
    with pytest.raises(GradientError, match="has no gradient"):
        gradient(lambda x: x.sum() + function(x).sum(), np.array([1, 2]))
    with pytest.raises(TraceError):
        hybridized(function)(np.array([1, 2]))


def test_a_deferred_result_beside_the_gradient_path_is_harmless():
    def function(x):
        np.nanstd(x)
        return x * np.isin(x, [2]) * np.nanmedian(x.detach())

    assert gradient(function, np.array([1, 2, 6])).tolist() == [0, 2, 0]


def test_numpy_functions_run_ours():
    def function(x):
        return onp.sum(onp.concatenate([onp.square(x), onp.array([3, 4], "f") * x]), axis=0)

    assert gradient(function, np.array([1, 2])).tolist() == [5, 8]
    assert hybridized(function)(np.array([1, 2])) == 16
    assert onp.sort(np.array([2, 1]), kind="stable").tolist() == [1, 2]


def test_numpy_writes_to_its_own_arrays_but_not_to_ours():
    theirs, ours = onp.ones(2), np.array([1, 2])
    theirs += ours
    assert type(theirs) is onp.ndarray
    assert theirs.tolist() == [2, 3]
    with pytest.raises(ValueError, match="read-only"):
        onp.copyto(ours, theirs)
    with pytest.raises(TypeError, match="cannot write"):
        onp.add.at(ours, [0], 1)
    assert ours.tolist() == [1, 2]


def test_classic_arrays_take_numpys_meanings_in_np_and_stay_classic_in_arithmetic():
    classic = grid().as_nd_ndarray()
    assert np.ravel(classic).shape == (12,)
    assert type(onp.float32(2) * classic) is mx.nd.NDArray


# DLPack


def test_dlpack_round_trips():
    for source in (grid(), grid().T, grid().asnumpy()[:, ::2], onp.arange(3)):
        assert_close(np.from_dlpack(onp.from_dlpack(source)), source)
    assert_close(np.from_dlpack(grid().to_dlpack_for_read()), grid())


@pytest.mark.skipif(not SHARES_WITH_NUMPY, reason="this NumPy takes DLPack memory as read-only")
def test_a_compiled_graph_sees_an_outsiders_write_to_its_weights():
    layer = nn.Dense(16, in_units=4, use_bias=False)
    layer.initialize(mx.init.Constant(1))
    layer.hybridize()
    assert layer(grid())[0, 0] == 6
    outside = onp.from_dlpack(layer.weight.data()[0])
    for value in (2, 3):
        outside[:] = value
        assert layer(grid())[0, :2].tolist() == [6 * value, 6]


def test_the_tape_notices_an_outsiders_write_and_nothing_else():
    outside = onp.array([3, 4], "float32")
    shared = np.from_dlpack(outside)
    assert gradient(lambda x: x * shared, np.ones(2)).tolist() == [3, 4]

    def overwritten(x):
        y = x * shared
        outside[0] = 0
        return y

    with pytest.raises(GradientError, match="overwritten"):
        gradient(overwritten, np.ones(2))


def test_a_deferred_function_may_be_allowed_to_overwrite_its_input():
    x = np.array([3, np.nan, 1, 2])
    assert np.nanmedian(x, overwrite_input=True).item() == 2
    assert x[0].item() == 3
