"""Size arithmetic in exports: it stays free, shallow and small, however a forward builds it."""

import json
import math
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import nn, np, npx
from minigluon.core import expressions
from minigluon.core.errors import FormatError, ShapeError
from minigluon.formats.onnx import lowering
from minigluon.onnx import FixedAxis, export_block

from file_support import graph
from onnx_support import free_axes, runtime
from support import assert_close, block_of, reimported


def rows(count):
    return np.arange(2.0 * count).reshape(count, 2)


def repeated(step, steps):
    """A block that scales its input by what `step` makes of the size, again and again."""

    def forward(self, x):
        total, y = 1, x
        for _ in range(steps):
            total, y = step(total, y, x)
        return y * total

    return block_of(forward)


def running_offset(total, y, x):
    return total + x.shape[0], y + total % 3


def concatenation(total, y, x):
    return total + y.shape[0], np.concatenate([y, x[:1]])


def ring_buffer(total, y, x):
    return (total + x.shape[1]) % (x.shape[0] + 2), y


def growing_product(total, y, x):
    return total * (y.shape[0] + 1) // (x.shape[0] + 1), y + 1


def fractions(total, y, x):
    return total + 1 / x.shape[0], y


@pytest.mark.parametrize(
    ("step", "steps"),
    [
        *((running_offset, 200), (running_offset, 2000), (concatenation, 200)),
        *((ring_buffer, 100), (growing_product, 100), (fractions, 200)),
    ],
)
def test_arithmetic_that_accumulates_serves_other_sizes(step, steps, tmp_path):
    net = repeated(step, steps)
    export_block(net, tmp_path / "net.onnx", rows(3))
    expected = {count: net(rows(count)) for count in (1, 6)}
    text = net_text(net, tmp_path)
    assert len(text) < 3000 * steps
    loaded = nn.SymbolBlock(mx.sym.fromjson(text), "data")
    loaded.hybridize(False)
    for count, want in expected.items():
        assert_close(runtime(tmp_path / "net.onnx")(rows(count))[0], want)
        assert_close(loaded(rows(count)), want)


def net_text(net, folder):
    net.hybridize()
    net(rows(3))
    with open(net.export(folder / "net")[0]) as file:
        return file.read()


def test_a_sum_of_many_axes_is_shallow_and_rebuilt_in_pairs(tmp_path, monkeypatch):
    def forward(self, x):
        parts = [x + n for n in range(2000)]
        return x * sum(part.shape[0] for part in parts)

    loaded = nn.SymbolBlock(mx.sym.fromjson(net_text(block_of(forward), tmp_path)), "data")
    terms, polynomial = [], expressions._polynomial
    monkeypatch.setattr(expressions, "_polynomial", lambda x: terms.append(len(x)) or polynomial(x))
    export_block(loaded, tmp_path / "net.onnx", rows(3))
    assert sum(terms) < 2000**2 / 2  # which adding one by one would take, for each trace
    assert_close(runtime(tmp_path / "net.onnx")(rows(5))[0], rows(5) * 10_000)


def test_arithmetic_too_deep_for_a_file_fixes_its_axes_there_but_not_in_onnx(tmp_path):
    net = repeated(fractions, 2000)
    export_block(net, tmp_path / "net.onnx", rows(3))
    assert_close(runtime(tmp_path / "net.onnx")(rows(5))[0], rows(5) * 401)
    loaded = reimported(net, tmp_path, rows(3))
    assert_close(loaded(np.ones((3, 4))), np.ones((3, 4)) * (1 + 2000 / 3))
    with pytest.raises(ShapeError, match="too long for a file"):
        loaded(rows(5))


FREE = {
    "ceil of a quotient": lambda n: math.ceil(n / 2),
    "divmod": lambda n: sum(divmod(n, 2)),
    "abs of a size": abs,
    "a divisor": lambda n: 12 // (n + n % 2),
    "a power that changes sign": lambda n: (n - 2) ** 2,
    "a negative float": lambda n: -(n**-0.5),
    "NumPy's scalars": lambda n: onp.float32(0.5) * n + n * onp.int32(2),
    "a comparison that always holds": lambda n: n if n >= 0 else 0,
}
PINNED = {
    "round": lambda n: round(n * 0.7),
    "floor": lambda n: math.floor(n * 0.7),
    "abs": lambda n: abs(n - 4),
    "str": lambda n: len(str((n, 2))),
    "repr": lambda n: len(repr(n)),
}


@pytest.mark.parametrize("name", FREE)
def test_what_a_file_can_state_leaves_no_guard(name, tmp_path):
    loaded = reimported(block_of(lambda self, x: x * FREE[name](x.shape[0])), tmp_path, rows(3))
    for count in (1, 2, 10):
        assert_close(loaded(rows(count)), rows(count) * FREE[name](count))


@pytest.mark.parametrize("name", PINNED)
def test_what_it_cannot_is_guarded(name, tmp_path):
    loaded = reimported(block_of(lambda self, x: x * PINNED[name](x.shape[0])), tmp_path, rows(3))
    assert_close(loaded(rows(3)), rows(3) * PINNED[name](3))
    with pytest.raises(ShapeError, match=r"test_size_expressions\.py"):
        loaded(rows(10))


def test_our_own_messages_leave_no_guard(tmp_path):
    def forward(self, x):
        with pytest.raises(ShapeError, match=r"of shape \(\d+, 2\)"):
            np.einsum("i->", x)
        return x + 1

    assert_close(reimported(block_of(forward), tmp_path, rows(3))(rows(5)), rows(5) + 1)


def test_a_guard_in_a_body_measures_an_outer_array(tmp_path):
    def forward(self, x, y):
        size = y.shape[0]
        return npx.foreach(lambda row, state: (row * (2 if size < 5 else 3), state), x, [])[0]

    loaded = pickle.loads(pickle.dumps(reimported(block_of(forward), tmp_path, rows(3), rows(2))))
    assert_close(loaded(rows(7), rows(4)), rows(7) * 2)
    with pytest.raises(ShapeError, match="size < 5"):
        loaded(rows(3), rows(5))


def test_a_size_kept_from_an_export_is_a_plain_number(tmp_path):
    kept = []
    net = block_of(lambda self, x: kept.append(x.shape[0]) or x * kept[0])
    export_block(net, tmp_path / "first.onnx", rows(3))
    export_block(net, tmp_path / "net.onnx", rows(4))
    assert_close(runtime(tmp_path / "net.onnx")(rows(5))[0], rows(5) * 3)


def call(name, first, second, sample=1):
    return {"operator": name, "operands": [first, second], "sample": sample}


def size(node=0, sample=1):
    return call("size", [node, 0, 0], 0, sample)


def scaled_by(tree, copies=0):
    hint = {"scalar": "1", "__minigluon_scalar__": json.dumps(tree)}
    relus = [("relu", [0], {})] * copies
    return json.dumps(graph("x", *relus, ("_mul_scalar", [0], hint)))


def product_of_sums():
    tree = 1
    for node in range(1, 41):
        tree = call("mul", tree, call("sub", size(node, 1), call("sub", size(), 1)))
    return tree


def nested_powers():
    tree = call("add", call("sub", size(1), size(2)), 1)
    for _ in range(40):
        tree = call("pow", tree, 4)
    return tree


def long_division():
    power, divisor = size(40), size(40)
    for node in range(1, 31):
        power, divisor = call("mul", power, size(40)), call("add", divisor, size(node))
    return call("pow", 1, call("floordiv", power, divisor))


@pytest.mark.parametrize("tree", [product_of_sums, nested_powers, long_division])
def test_a_files_tree_is_not_multiplied_out(tree, tmp_path):
    loaded = nn.SymbolBlock(mx.sym.fromjson(scaled_by(tree(), copies=40)), "x")
    again = reimported(loaded, tmp_path, np.ones(1))
    assert (tmp_path / "model-symbol.json").stat().st_size < 1_000_000
    for count in (2, 3):
        assert_close(again(np.ones(count)), np.ones(count))


BAD_TREES = {
    "more than 65536 bits": call("mul", *[call("pow", size(sample=2**64 - 1), 1000)] * 2),
    "to the power of 1000": call("pow", call("pow", size(sample=3), 1000), 1000),
    "whole number": size(sample=-1),
    "ZeroDivisionError": call("mod", size(), 0),
    "unknown operator": call("max", size(), 2),
}


@pytest.mark.parametrize("cause", BAD_TREES)
def test_bad_trees(cause, tmp_path):
    (tmp_path / "bad.json").write_text(scaled_by(BAD_TREES[cause]))
    with pytest.raises(FormatError, match=cause):
        mx.sym.load(tmp_path / "bad.json")


MANY_INPUTS = {
    "tied": lambda self, *xs: sum(xs),
    "apart": lambda self, *xs: np.concatenate([x + 1 for x in xs]),
    "in pairs": lambda self, *xs: [np.stack(xs[n : n + 2]) for n in range(0, len(xs), 2)],
}


@pytest.mark.parametrize("example", [1, 3])
@pytest.mark.parametrize("name", MANY_INPUTS)
def test_onnx_lowers_the_graph_a_few_times_for_many_inputs(name, example, tmp_path, monkeypatch):
    lowerings, lower = [], lowering.Lowering.lower
    monkeypatch.setattr(lowering.Lowering, "lower", lambda *x: lowerings.append(1) or lower(*x))
    net, file, counts = block_of(MANY_INPUTS[name]), tmp_path / "net.onnx", []
    for inputs in (16, 128):
        lowerings.clear()
        export_block(net, file, *[rows(example)] * inputs)
        counts.append(len(lowerings))
    assert counts[1] < 2 * counts[0]
    assert free_axes(file) == [[0]] * 128
    arrays = [rows(4 if name == "tied" else 2 + n // 2) for n in range(128)]
    expected = net(*arrays)
    found = runtime(file)(*arrays)
    assert_close(found[-1], expected[-1] if name == "in pairs" else expected)


def test_pools_keep_axes_apart_and_name_the_one_at_fault(tmp_path):
    def forward(self, a, b, fixed, *others):
        gap = np.ones(a.shape[0] - b.shape[0] + 5000)
        return gap * gap.shape[0], fixed.reshape(6), np.stack(others)

    net, file = block_of(forward), tmp_path / "net.onnx"
    export_block(net, file, *[rows(3)] * 12)
    assert free_axes(file) == [[0], [0], [], *[[0]] * 9]
    assert_close(runtime(file)(rows(9), rows(2), *[rows(3)] * 10)[0], np.full(5007, 5007))

    def pad_one(self, *xs):
        return [np.pad(x, 4, "reflect") if n == 5 else x + 1 for n, x in enumerate(xs)]

    with pytest.raises(FixedAxis, match=r"'data5'.*pad takes another form"):
        export_block(block_of(pad_one), file, *[rows(3)] * 12)
