"""Odd layouts, sizes and values through every kind of kernel, between guard pages."""

import itertools

import numpy as onp
import pytest

from minigluon import autograd, debug, np, npx
from minigluon.backends.cpu import winograd
from minigluon.compiler.passes.attention import recomputation
from minigluon.core.array import wrap
from minigluon.ops.quantized import convolution_sums, quantize, quantized_convolution

from guard_pages import guard_pages
from support import arrays_in, assert_close, block_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BATCH = 2  # no other size below is 2


def convolve(x, w, op=npx.convolution, **attrs):
    return op(x, w, kernel=w.shape[2:], num_filter=len(w), pad=(1, 1), no_bias=True, **attrs)


def max_pool(x, **attrs):
    return npx.pooling(x, **{"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)} | attrs)


def look_up(positions, table):
    positions = positions * 5  # past both ends
    rows = npx.embedding(positions, table, input_dim=len(table), output_dim=table.shape[1])
    return rows, np.take(table, positions, 0, mode="wrap"), npx.one_hot(positions, 7)


def attend(q, k, v, bias):
    return npx.masked_softmax(q @ k.mT / 3 + bias, np.tri(*bias.shape, -1) > 0) @ v


def recur(x, w):
    return npx.foreach(lambda row, h: (np.tanh(row @ w + h),) * 2, x.swapaxes(0, 1), x[:, 0])


# A function, and the shapes of its arguments.
CASES = {
    "direct": (lambda x, w: convolve(x, w, stride=(1, 2)), (BATCH, 3, 9, 7), (5, 3, 1, 3)),
    "winograd": (convolve, (BATCH, 16, 13, 11), (16, 16, 3, 3)),
    "conv_stencil": (
        lambda x, w: max_pool(npx.relu(convolve(x, w))),
        (BATCH, 3, 5, 4),
        (16, 3, 1, 1),
    ),
    "matmul": (np.matmul, (BATCH, 7, 9), (9, 11)),
    "attention": (attend, (BATCH, 5, 7), (1, 3, 7), (BATCH, 3, 4), (5, 3)),
    "reductions": (lambda x: (npx.log_softmax(x), x.min(1)), (BATCH, 5, 19)),
    "joined": (lambda a, b: np.concatenate([a, np.maximum(a, b), a], 1), (BATCH, 19), (19,)),
    "look_up": (look_up, (BATCH, 6), (9, 19)),
    "pick": (lambda x, labels: npx.pick(x, labels * 20), (BATCH, 19), (BATCH,)),
    "loop": (recur, (BATCH, 3, 8), (8, 8)),
}
cases = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def winograd_at_any_cost(monkeypatch):
    monkeypatch.setattr(winograd, "_MARGIN", onp.inf)


def floats(rng, *shapes):
    return [rng.standard_normal(shape, "float32") for shape in shapes]


def outcome(function, values, constant, hybridize):
    """The results in inference, then the gradients. `constant` arguments are the block's own."""
    arrays = [wrap(x) for x in values]
    given = [x for index, x in enumerate(arrays) if index not in constant]

    def forward(self, *given):
        rest = iter(given)
        return function(*(x if n in constant else next(rest) for n, x in enumerate(arrays)))

    net = block_of(forward)
    net.hybridize(hybridize)
    results = arrays_in(net(*given))
    if constant or results[0].dtype != "float32":
        return results
    for x in given:
        x.attach_grad()
    with autograd.record():
        loss = sum(np.sin(y).sum() for y in arrays_in(net(*given)))
    loss.backward()
    return [*results, *(x.grad for x in given)]


def check(function, values, constant=(), tolerance=1e-4):
    with debug.reference():
        expected = outcome(function, values, constant, hybridize=False)
    for hybridize in (False, True):
        with guard_pages():
            results = outcome(function, values, constant, hybridize)
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted, tolerance)


def unaligned(x):
    """With strides that are no multiple of the element's size, either."""
    records = onp.zeros(x.shape, [("gap", "uint8"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def broadcast(x):
    """Read-only, too."""
    return onp.broadcast_to(x[..., :1], x.shape)


@cases
@pytest.mark.parametrize("layouts", [(onp.flip, unaligned), (broadcast, onp.asfortranarray)])
def test_any_strides(name, layouts, rng):
    function, *shapes = CASES[name]
    check(function, [layouts[n % 2](x) for n, x in enumerate(floats(rng, *shapes))])


@cases
@pytest.mark.parametrize("batch", [0, 1])
def test_small_batches(name, batch, rng):
    function, *shapes = CASES[name]
    check(function, floats(rng, *([batch if n == BATCH else n for n in s] for s in shapes)))


@cases
@pytest.mark.parametrize("value", [onp.nan, onp.inf, -onp.inf])
def test_data_that_is_not_finite(name, value, rng):
    function, *shapes = CASES[name]
    values = floats(rng, *shapes)
    values[0].flat[values[0].size // 3] = value
    check(function, values)


HIDING = {
    "where": lambda scores, seen, gate: npx.softmax(np.where(seen, scores, -onp.inf)),
    "masked_softmax": lambda scores, seen, gate: npx.masked_softmax(scores, seen),
    "gated keys": lambda scores, seen, gate: npx.masked_softmax(scores, seen) * gate,
    "gated queries": lambda scores, seen, gate: npx.masked_softmax(scores, seen) * gate[:, -1:],
    "divided": lambda scores, seen, gate: npx.masked_softmax(scores, seen) / gate[:, -1:],
}


@pytest.mark.parametrize("weigh", HIDING.values(), ids=HIDING)
def test_hidden_keys_that_are_not_finite_still_count(weigh, rng, monkeypatch):
    """Zero times infinity is NaN. The mask hides the last keys from all, so they may be skipped."""
    monkeypatch.setattr(recomputation, "FEWEST_SCORES", 1)
    seen = np.arange(9) < np.arange(1, 7)[:, None]
    net = block_of(lambda self, q, k, v, gate: weigh(q @ k.mT, seen, gate) @ v)

    def results(q, k, v, gate, head):
        q, k, v, gate, head = map(np.array, (q, k, v, gate, head))
        inferred = net(q, k, v, gate)
        for x in (q, k, v):
            x.attach_grad()
        with autograd.record():
            y = net(q, k, v, gate)
        y.backward(head)
        return inferred, y, q.grad, k.grad, v.grad

    net.hybridize()
    for index, value in itertools.product(range(5), (onp.nan, onp.inf, 0)):
        values = floats(rng, (6, 19), (9, 19), (9, 5), (6, 9), (6, 5))
        values[index][-1, -1] = value
        with debug.reference():
            expected = results(*values)
        with guard_pages():
            for got, wanted in zip(results(*values), expected, strict=True):
                assert_close(got, wanted, 1e-4)


@pytest.mark.parametrize(("name", "index"), [("look_up", 0), ("pick", 1)])
@pytest.mark.parametrize("value", [onp.nan, onp.inf, 1e30, -1e30, 2.0**31])
def test_positions_that_no_integer_holds(name, index, value, rng):
    function, *shapes = CASES[name]
    values = floats(rng, *shapes)
    values[index].flat[0] = value
    check(function, values)


@pytest.mark.parametrize("position", [4, -5, 2**40])
def test_a_position_out_of_range_is_reported(position, hybridize):
    net = block_of(lambda self, x, at: npx.foreach(lambda i, h: (x[i], h), at, x)[0])
    net.hybridize(hybridize)
    with guard_pages(), pytest.raises(IndexError, match=f"index {position} is out of bounds"):
        net(np.ones((4, 3)), np.array([0, position], "int64"))


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if len(case) > 2])
def test_constant_data_and_varying_weights(name, rng):
    function, *shapes = CASES[name]
    check(function, floats(rng, *shapes), constant=[0])


@pytest.mark.parametrize("stride", [1, 2], ids=["winograd", "direct"])
def test_constant_integers_and_varying_weights(stride, rng):
    values = [rng.integers(-128, 128, shape, "int8") for shape in CASES["winograd"][1:]]
    check(lambda x, w: convolve(x, w, convolution_sums, stride=(stride,) * 2), values, constant=[0])


def test_nan_stays_in_its_place_in_a_convolution_of_constants(rng):
    x, w, shift = floats(rng, *CASES["winograd"][1:], (1,))
    x[0, 0, 5, 5] = onp.nan
    check(lambda x, w, shift: convolve(x, w) + shift, [x, w, shift], constant=[0, 1])


def test_nan_wins_a_pooling_before_it_is_quantized(rng):
    (x,) = floats(rng, (1, 8, 6, 6))
    x[0, 0, 3, 3] = onp.nan
    check(lambda x: quantize(max_pool(npx.relu(x)), np.full(1, 0.02))[0], [x])


def test_an_empty_window_is_quantized_like_minus_infinity(rng):
    def function(x, w):
        scales = np.ones(1), np.ones(len(w))
        y = quantized_convolution(x, scales[0], w, scales[1], **layer)
        return quantize(max_pool(y, **window), scales[0])[0]

    layer = {"kernel": (1, 1), "num_filter": 8, "no_bias": True}
    window = {"kernel": (1, 1), "stride": (3, 3), "pad": (0, 0), "pooling_convention": "full"}
    check(function, [rng.integers(-9, 9, shape, "int8") for shape in [(1, 4, 5, 5), (8, 4, 1, 1)]])


@pytest.mark.parametrize(("shape", "axes"), [((32, 240_000), 1), ((3, 32, 80_000), (0, 2))])
def test_many_long_sums_keep_their_digits(shape, axes):
    net = block_of(lambda self, x: x.mean(axes))
    net.hybridize()
    with guard_pages():
        assert_close(net(np.full(shape, 1.1)), onp.full(32, 1.1), 1e-5)
