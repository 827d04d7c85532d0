"""Symbolic sizes: their algebra, their guards, and how they pass for plain numbers."""

import copy
import dataclasses
import fractions
import functools
import gc
import itertools
import json
import math
import operator
import pickle
import random
import weakref

import numpy as onp
import pytest

from minigluon import debug, nn, np
from minigluon.core import expressions
from minigluon.core.size_functions import size_function
from minigluon.core.sizes import ShapeEnv, max_size, min_size, same, solved, term_of
from minigluon.core.subscripts import ARRAY, ELLIPSIS, decode, selected_shape

from support import assert_close, block_of

BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod) * 3,
    *(max, min, max_size, min_size, operator.lt, operator.ge, operator.eq, operator.ne),
    lambda a, b: math.ceil(a / b),
    lambda a, b: math.floor(a / 4) + abs(b),
    lambda a, b: a**2 // b,
]


def random_function(rng):
    steps = [(rng.choice(BINARY), rng.random(), rng.random()) for _ in range(rng.randint(1, 7))]
    numbers = [rng.choice([-3, -1, 1, 2, 3, 4, 8]) for _ in range(3)]

    def function(*sizes):
        values = [*sizes, *numbers]
        for step, *picks in steps:
            values.append(step(*(values[int(len(values) * pick**0.5)] for pick in picks)))
        return values[len(sizes) :]

    return function


@pytest.mark.parametrize("seed", range(4))
def test_expressions_keep_their_values_and_bounds_wherever_the_guards_hold(seed):
    rng, served = random.Random(seed), 0
    for _ in range(300):
        function = random_function(rng)
        with ShapeEnv() as env:
            try:
                results = function(*(env.symbol(rng.randint(2, 30)) for _ in range(2)))
            except ZeroDivisionError:
                continue
            bounds = [expressions.bounds_of(term_of(size)) for size in results]
        compiled = size_function(env, results)
        for sizes in itertools.product((2, 3, 4, 7, 16, 29), repeat=2):
            if (found := compiled(*sizes)) is not None:
                assert found == function(*sizes)
                assert all(low <= x <= high for x, (low, high) in zip(found, bounds, strict=True))
                served += 1
    assert served > 5000


def test_equal_sizes_are_one_expression_and_leave_no_guard():
    with ShapeEnv() as env:
        b, h = env.symbol(3), env.symbol(20)
        halved = (h + 2 - 3) // 2 + 1
        assert same((halved + 2 - 3) // 2 + 1, (h + 3) // 4)
        assert same(b * halved * 6 // (3 * b), 2 * halved)
        assert same(math.ceil(h / 2), halved)
        assert h <= 2 * halved <= h + 1
        assert b * h > 3
    assert not env.guards


def test_long_sums_and_chains_do_not_recurse():
    with ShapeEnv() as env:
        sizes, scale = [env.symbol(2) for _ in range(300)], 1.0
        for size in sizes * 10:
            scale = scale * 0.5 + size
        total = sum(sizes)
    assert size_function(env, (total, scale))(*[3] * 300) == (900, 6.0)


def test_an_environment_is_freed_with_its_expressions():
    with ShapeEnv() as env:
        assert env.symbol(9) // 2 > 3
    reference = weakref.ref(env)
    del env
    gc.collect()
    assert reference() is None


def test_guards_unify_and_pin_symbols():
    with ShapeEnv() as env:
        past, new, mask, batch, labels, width = map(env.symbol, (5, 2, 7, 3, 3, 4))
        assert (mask, labels, int(2 * width)) == (past + new, batch, 8)
        assert solved(env) == [*map(term_of, (past, new, past + new, batch, batch, 4))]


def test_subscripts_select_the_shapes_that_numpy_does():
    rng = random.Random(0)
    bounds = [None, -9, -3, -1, 0, 1, 3, 9]
    for _ in range(3000):
        span = rng.choice(bounds), rng.choice(bounds), rng.choice([None, 1, 2, -1, -3])
        items = [span, span, None, ELLIPSIS, ARRAY, ARRAY, 0, -2, 4]
        subscript = tuple(rng.choices(items, k=rng.randint(0, 5)))
        shape = tuple(rng.choices([1, 2, 5], k=rng.randint(0, 4)))
        positions = rng.choices([(2,), (3, 1), (3,)], k=subscript.count(ARRAY))
        try:
            expected = onp.zeros(shape)[decode(subscript, [onp.zeros(x, int) for x in positions])]
        except IndexError:
            with pytest.raises(IndexError):
                selected_shape(subscript, shape, positions)
        else:
            assert selected_shape(subscript, shape, positions) == expected.shape


FOLLOWED = [
    "n * 2 + 1", "-n // 3", "n % 4", "divmod(n, 3)[1]", "n ** -0.5", "2 ** n", "n / 7",
    "abs(3 - n)",
    "round(n / 3)", "math.ceil(n * 0.3)", "onp.int64(2) * n",
    "np.array(onp.int64(2) * n) // 3 * 2**40", "x[[0, n - 1]].sum()",
    "x.size",
    "x[: n // 2].sum()", "x[n - 1, 0]", "np.array([n, 1]).prod()", "isinstance(n, int)", "bool(n)",
]  # fmt: skip
PINNED = [
    "len(x)", "int(n * 1.5)", "len(str(x.shape))", "len(f'{n:>{n}}')", "len('%d' % n)", "hash(n)",
    "{5: 1}.get(n, 0)", "math.sqrt(n)", "onp.log(n)", "sum(range(n))", "len([0] * n)", "n << 1",
    "n & 3", "n.bit_length()", "onp.float32(0.1) * n", "float(fractions.Fraction(1, 2) * n)",
    "len(json.dumps(n))", "pickle.loads(pickle.dumps(n))", "copy.deepcopy(x.shape)[0]",
    "onp.array(x.shape).itemsize * onp.sqrt(onp.array(x.shape))[0]", "len(repr(x.type))",
    "'abcdefghijklmnop'[:n].count('j')", "onp.zeros(n).size", "onp.maximum(n, 6)",
    "math.isnan(n * math.nan)", "np.array(onp.prod(x.shape)).dtype.itemsize",
]  # fmt: skip


@pytest.mark.parametrize("source", FOLLOWED + PINNED)
def test_a_size_acts_as_an_int(source):
    modules = {x.__name__: x for x in (copy, fractions, json, math, pickle)} | {
        "onp": onp,
        "np": np,
    }

    def forward(self, x):
        return x * eval(source, modules | {"x": x, "n": x.shape[0]})

    block = block_of(forward)
    block.hybridize()
    for rows in (3, 4, 5, 12, 7):
        x = np.random.uniform(size=(rows, 2))
        assert_close(block(x), forward(block, x))
    assert len(debug.retraces(block).rows) == (2 if source in FOLLOWED else 5)


def test_a_failed_guard_is_named_and_both_sides_stay_compiled():
    block = block_of(lambda self, x: x + 1 if x.shape[0] > 5 else x - 1)
    block.hybridize()
    for rows in (2, 3, 8, 4, 9, 5, 6):
        assert block(np.zeros(rows)).tolist() == [1 if rows > 5 else -1] * rows
    *_, (_, number, reason) = debug.retraces(block).rows
    assert number == 3
    assert "a size steers Python at" in reason
    assert "x.shape[0] > 5" in reason


def test_sizes_that_leave_forward_are_plain_numbers():
    seen = []

    def forward(self, x):
        seen.append(x.shape[0])
        return x * seen[min(len(seen), 2) - 1], x.shape[1]

    block = block_of(forward)
    block.hybridize()
    results = [block(np.ones(shape)) for shape in ((2, 2), (3, 3), (4, 5))]
    assert [(type(width), width) for _, width in results] == [(int, 2), (int, 3), (int, 5)]
    assert results[-1][0].max() == 3
    assert (seen, json.dumps([n + 0 for n in seen])) == ([2, 3, 4], "[2, 3, 4]")


def test_an_error_at_a_new_size_has_the_numbers():
    block = block_of(lambda self, x: self.dense(x), dense=nn.Dense(2, in_units=3))
    block.hybridize()
    block(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"shape \(5, 4\) has 4 features; expected 3"):
        block(np.ones((5, 4)))
    for rows in (6, 7, 8):
        assert block(np.ones((rows, 3))).shape == (rows, 2)
    assert len(debug.retraces(block).rows) == 2


def test_an_integer_argument_is_a_size_too():
    def forward(self, x, cache, position, options):
        cache[position] = x[x > 0].sum() * position
        return cache[: position + 1].mean() + (1 if options["steps"][0] > 4 else 0)

    block, caches = block_of(forward), [np.zeros(40), np.zeros(40)]
    block.hybridize()
    for position in (*range(40), -2):
        x, options = np.array([1, position, 2, -1]), {"steps": [position]}
        expected = forward(block, x, caches[0], position, options)
        assert_close(block(x, caches[1], position, options=options), expected)
    assert_close(*caches)
    assert len(debug.retraces(block).rows) == 5  # 0, 1, up to 4, beyond, and -2


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "float32"])
@pytest.mark.parametrize(
    "source",
    ["x.clip(0, n)", "x.clip(-n, n / 2)", "x + n", "x < n", "x // n", "np.full(2, n, x.dtype)"],
)
def test_a_size_may_outgrow_a_dtype(source, dtype):
    def forward(self, x, n):
        return eval(source)

    block, x = block_of(forward), np.array([0, 5, 100], dtype)
    block.hybridize()
    for n in (3, 4, 100, 200, 300, 70_000, 2**31 + 5):
        assert_close(block(x, n), forward(block, x, n), 0)


@dataclasses.dataclass
class Meta:
    n: int


WRAPPERS = {
    "slice(0, n)": lambda held: held.stop,
    "Meta(n)": lambda held: held.n,
    "{'n': [n]}": lambda held: held["n"][0],
    "functools.partial(max, n)": lambda held: held.args[0],
    "(lambda m: lambda: m)(n)": lambda held: held(),
    "onp.array(x.shape)": lambda held: held[0].item(),
    "onp.int64(1) * n": lambda held: held.item(),
}


@pytest.mark.parametrize("is_returned", [False, True])
@pytest.mark.parametrize("count", ["x.shape[0]", "x[x > 0].shape[0]"])
@pytest.mark.parametrize("source", WRAPPERS)
def test_a_size_that_leaves_in_any_wrapper_is_this_calls_number(source, count, is_returned):
    def forward(self, x):
        n = eval(count)
        held = eval(source, {"Meta": Meta, "functools": functools, "onp": onp, "x": x, "n": n})
        self._held = None if is_returned else held
        return x * 2, held if is_returned else None

    block = block_of(forward)
    block.hybridize()
    for rows in (3, 5, 8, 4):
        held = block(np.ones(rows))[1]
        number = WRAPPERS[source](held if is_returned else block._held)
        assert (type(number), number) == (int, rows)


def test_an_axis_that_is_kept_in_an_attribute_leaves_the_others_symbolic():
    def forward(self, x):
        self._batch = x.shape[0]
        return x * 2

    block = block_of(forward)
    block.hybridize()
    for shape in ((2, 5), (3, 6), (3, 7), (3, 8)):
        assert block(np.ones(shape)).shape == shape
        assert block._batch == shape[0]
    assert len(debug.retraces(block).rows) == 3  # a trace that changes it serves only its own call


def test_a_trace_that_is_given_up_leaves_the_attributes_as_they_were():
    def forward(self, x):
        if self.restart:
            self.restart = False
            self.total[:] = 0
        self.total[:] += x.sum() + 0 * len(json.dumps(x.shape))
        return self.total * 1

    block = block_of(forward, restart=False, total=np.zeros(1))
    block.hybridize()
    block(np.ones(3))
    block.restart = True
    assert block(np.ones(5)).item() == 5


def grow(self, x):
    if self.kept.shape[0] < x.shape[0]:
        self.kept = x * 2
    return self.kept.sum()


def offset(self, x):
    before, self.kept = len(self.kept), x * 1
    return x[0] * before


def restart_for_another_batch(self, x):
    if self.kept.type.shape != x.shape:
        self.kept = np.zeros(x.shape)
    self.kept = self.kept + x
    return self.kept.sum()


@pytest.mark.parametrize("forward", [grow, offset, restart_for_another_batch])
def test_the_shape_of_a_stored_array_is_guarded(forward):
    eager, block = (block_of(forward, kept=np.zeros(1)) for _ in range(2))
    block.hybridize()
    for rows in (3, 3, 3, 5, 8, 4, 4):
        assert block(np.ones(rows)).item() == eager(np.ones(rows)).item()


def test_storing_an_array_of_any_size_needs_no_trace():
    def forward(self, x):
        self.weights = x * 2
        return x + 1

    block = block_of(forward, weights=np.zeros(1))
    block.hybridize()
    for rows in range(2, 9):
        block(np.ones(rows))
        assert block.weights.tolist() == [2] * rows
    assert len(debug.retraces(block).rows) == 2


@pytest.mark.parametrize("shape", [(2, 3_000_000), (2, 3_000_000, 2)])
def test_a_long_sum_keeps_its_accuracy_after_short_ones(shape):
    block = block_of(lambda self, x: x.mean(1))
    block.hybridize()
    for short in ((30, 40), (50, 60)):
        block(np.ones(short + shape[2:]))
    assert abs(block(np.full(shape, 0.1)) - 0.1).max() < 3e-5
