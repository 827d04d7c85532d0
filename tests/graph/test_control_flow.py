"""Branches and loops, against the same computation written with Python's own."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.core.errors import GradientError, ShapeError, TraceError
from minigluon.graph.edits import all_nodes

from support import arrays_in, assert_close, block_of, reimported, scrambled


class Plain:
    """The three constructs as `if`, `for` and `while`."""

    @staticmethod
    def cond(pred, then_func, else_func, inputs):
        return then_func(*inputs) if pred(*inputs) else else_func(*inputs)

    @staticmethod
    def foreach(body, data, states):
        rows = []
        for row in data:
            output, states = body(row, states)
            rows.append(output)
        return np.stack(rows), states

    @staticmethod
    def while_loop(cond, func, loop_vars, max_iterations):
        rows = []
        while cond(*loop_vars) and len(rows) < max_iterations:
            output, loop_vars = func(*loop_vars)
            rows.append(output)
        return np.stack(rows + [np.zeros_like(rows[0])] * (max_iterations - len(rows))), loop_vars


def branches(self, flow, x):
    def layers(y):
        return self.drop(self.norm(self.dense(y)))

    first = flow.cond(lambda y: y.sum() > 0, layers, lambda y: y * x[1], [x[0]])
    return self.drop(first) + flow.cond(lambda y: y.sum() < 0, layers, np.tanh, [x[0]])


def recurrence(self, flow, x):
    def step(row, states):
        hidden, (total, count) = states
        hidden = np.tanh(self.norm(self.dense(row)) + self.drop(hidden) * x[0])
        return hidden * 2, [hidden, [total + hidden.sum(), count + 1]]

    return flow.foreach(step, x, [x[1], [np.zeros(()), np.zeros((), "int32")]])


def halving(self, flow, x):
    def halve(y, other):
        return self.drop(y), [y / 2 + self.dense(other) * 0.001, np.sin(other)]

    return flow.while_loop(lambda y, other: abs(y).max() > 0.4, halve, [x[0], x[1]], 7)


def nested(self, flow, x):
    def inner(vector, total):
        chosen = flow.cond(lambda v: v[0] > 0, lambda v: self.drop(v * total), np.cos, [vector])
        return chosen, np.tanh(total + chosen)

    return flow.foreach(lambda row, total: flow.foreach(inner, self.dense(row), total), x, x[0, 0])


def sizes_from_outside(self, flow, x):
    return flow.foreach(lambda row, s: (row.reshape(x.shape[1], -1) / x.shape[0], s + row), x, x[0])


PROGRAMS = pytest.mark.parametrize(
    "program", [branches, recurrence, halving, nested, sizes_from_outside]
)
UNUSED = {halving: "norm", nested: "norm", sizes_from_outside: ("norm", "dense")}  # not exported


def build(program, flow):
    mx.random.seed(0)
    members = {
        "dense": nn.Dense(3, in_units=3),
        "norm": nn.BatchNorm(in_channels=3),
        "drop": nn.Dropout(0.3),
    }
    return scrambled(
        block_of(lambda self, x: program(self, flow, x), **members), np.ones((2, 2, 3))
    )


def observe(block, values):
    """Results, gradients, parameters and the next random number after a training pass."""
    mx.random.seed(1)
    x = np.array(values)
    x.attach_grad()
    block.zero_grad()
    with autograd.record():
        results = arrays_in(block(x))
        loss = sum(np.sin(y).sum() for y in results if y.dtype.kind == "f")
    loss.backward()
    params = block.collect_params()
    found = {
        name: (p.data() if p.grad_req == "null" else p.grad()).copy() for name, p in params.items()
    }
    return found | dict(enumerate([*results, x.grad, np.random.uniform()]))


@PROGRAMS
@pytest.mark.parametrize("mode", ["eager", "hybridized", "reference", "imported"])
def test_values_gradients_statistics_and_draws(program, mode, rng, tmp_path):
    oracle, block = build(program, Plain), build(program, npx)
    block.hybridize(mode != "eager")
    left_out = ()
    if mode == "imported":
        block, left_out = reimported(block, tmp_path, np.ones((2, 2, 3))), UNUSED.get(program, ())
    for shift, steps in ((1, 4), (-1, 4), (0.5, 3)):
        values = rng.standard_normal((steps, 5, 3), "float32") + shift
        with mx.core.state.modes(reference=mode == "reference"):
            found = observe(block, values)
        expected = observe(oracle, values)
        assert found.keys() == {name for name in expected if not str(name).startswith(left_out)}
        for name, array in found.items():
            assert_close(array, expected[name], 1e-4)


@pytest.mark.parametrize("program", [branches, recurrence, halving])
def test_second_order(program, rng):
    values, results = rng.standard_normal((3, 4, 3), "float32"), []
    for flow in (Plain, npx):
        block, x = build(program, flow), np.array(values)
        block.hybridize(flow is npx)
        x.attach_grad()
        with autograd.record(train_mode=False):
            y = np.sin(arrays_in(block(x))[0])
            penalty = (autograd.grad(y, x, create_graph=True) ** 2).sum()
        penalty.backward()
        results.append(x.grad)
    assert_close(*results, 1e-4)


def test_the_graph_does_not_grow_with_the_steps():
    block = build(recurrence, npx)
    sizes = {
        len(list(all_nodes(debug.traced_graph(block, np.ones((n, 2, 3)))))) for n in (10, 10_000)
    }
    assert len(sizes) == 1


def test_a_scalar_condition_goes_straight_into_the_branch():
    block = block_of(lambda self, x: npx.cond(x > 0, lambda: x, lambda: -x))
    nodes = debug.traced_graph(block, np.array(1.0)).nodes
    assert [node.op.name for node in nodes] == ["greater_scalar", "branch"]


def test_the_untaken_branch_does_not_run(hybridize):
    block = block_of(lambda self, x, i: npx.cond(i < 2, lambda: x[i], lambda: x[0]))
    block.hybridize(hybridize)
    x = np.array([5, 6])
    assert [float(block(x, np.array(i, "int64"))) for i in (1, 99)] == [6, 5]


def test_zero_iterations(hybridize):
    def forward(self, rows, x):
        stacked, last = npx.foreach(lambda row, s: (row.sum() * s, s * 2), rows, x)
        padded, (same,) = npx.while_loop(lambda s: s.sum() < 0, lambda s: (s, [s * 2]), [last], 3)
        return stacked, padded, same

    block, x = block_of(forward), np.ones(2)
    block.hybridize(hybridize)
    x.attach_grad()
    with autograd.record():
        stacked, padded, same = block(np.ones((0, 4)), x)
    same.backward()
    assert (stacked.shape, padded.tolist(), same.tolist()) == ((0, 2), [[0, 0]] * 3, [1, 1])
    assert x.grad.tolist() == [1, 1]


def test_a_step_writes_to_its_own_copies_and_to_outer_arrays(hybridize):
    def forward(self, rows, first):
        total = np.zeros(2)

        def step(row, state):
            state += row
            row *= 0
            total[:] = total + state
            return state, state

        return *npx.foreach(step, rows, first), total

    block, rows, first = block_of(forward), np.ones((3, 2)), np.zeros(2)
    block.hybridize(hybridize)
    assert [x.tolist() for x in block(rows, first)] == [[[1, 1], [2, 2], [3, 3]], [3, 3], [6, 6]]
    assert (float(rows.sum()), float(first.sum())) == (6, 0)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (
            lambda x: npx.cond(x.sum() > 0, lambda: x, lambda: x[0]),
            r"\['f32\[2,3\]'\] and the other \['f32\[3\]'\]",
        ),
        (lambda x: npx.cond(x > 0, lambda: x, lambda: x), r"shape \(2, 3\); expected one element"),
        (
            lambda x: npx.cond(x.sum() > 0, lambda: x, lambda: [x, x]),
            "nested as array, and then as",
        ),
        (lambda x: npx.foreach(lambda row, s: (row, s.sum()), x, x), "must keep its shape"),
        (lambda x: npx.foreach(lambda row, s: (row, s), [x, x.T], []), "first axes of one length"),
        (lambda x: npx.foreach(lambda row, s: row, x, []), "must return a pair"),
        (
            lambda x: npx.while_loop(lambda s: s.sum() > 0, lambda s: (s, s), x),
            "needs max_iterations",
        ),
    ],
)
def test_mistakes_are_explained(forward, message):
    block = block_of(lambda self, x: forward(x))
    block.hybridize()
    with pytest.raises(ValueError, match=message):
        block(np.ones((2, 3)))


def three_blocks(parent, second):
    class Composed(parent):
        def __init__(self):
            super().__init__()
            self.first = block_of(lambda self, a, b: a - b)
            self.second = block_of(second)
            self.third = block_of(lambda self, a, b: a * b)

        def forward(self, x, y):
            return self.third(self.second(self.first(x, y), y), x)

    return Composed()


def python_maximum(self, a, b):
    return a if a > b else b


@pytest.mark.parametrize(
    ("parent", "second"),
    [
        (nn.Block, python_maximum),
        (
            nn.HybridBlock,
            lambda self, a, b: npx.cond(lambda a, b: a > b, lambda a, b: a, lambda a, b: b, [a, b]),
        ),
    ],
)
def test_mixing_eager_and_hybridized_blocks(parent, second):
    net, found = three_blocks(parent, second), []
    net.hybridize(static_alloc=True, static_shape=True)
    net.second.hybridize(parent is nn.HybridBlock)
    for value in range(5):
        x, y = np.array([value]), np.array([1])
        x.attach_grad()
        y.attach_grad()
        with autograd.record():
            out = net(x, y)
        out.backward()
        found.append((out.item(), x.grad.item(), y.grad.item()))
    assert found == [(0, 1, 0), (1, 1, 1), (2, 1, 2), (6, 5, -3), (12, 7, -4)]


def test_a_python_branch_raises_even_in_a_child_that_is_not_hybridized():
    net = three_blocks(nn.HybridBlock, python_maximum)
    net.hybridize()
    net.second.hybridize(active=False)
    with pytest.raises(
        TraceError, match=r"'second' of Composed: .*`return a if a > b else b`.*npx\.cond\("
    ):
        net(np.ones(1), np.ones(1))


class Reversed(autograd.Function):
    """On purpose, `backward` is not the derivative."""

    def forward(self, x, y):
        self.save_for_backward(np.exp(x))
        return x + y, x * y

    def backward(self, first, second):
        return -first * self.saved_tensors[0], first + second * 3


@pytest.mark.parametrize("mode", ["eager", "hybridized", "imported"])
def test_a_function_keeps_its_own_gradient(mode, tmp_path):
    block = block_of(lambda self, x, y: Reversed()(x * 1, y)[0] * 2)
    block.hybridize(mode != "eager")
    x, y = np.array([0, 1]), np.array([2, 3])
    block = reimported(block, tmp_path, x, y) if mode == "imported" else block
    x.attach_grad()
    y.attach_grad()
    with autograd.record():
        out = block(x, y)
        with pytest.raises(GradientError, match="higher order"):
            autograd.grad(out, x, create_graph=True)
    out.backward()
    assert_close(np.stack([out, x.grad, y.grad]), [[4, 8], [-2, -2 * onp.e], [2, 2]])


def test_a_function_must_give_a_gradient_for_each_input():
    class Short(Reversed):
        def backward(self, first, second):
            return first

    x = np.ones(2)
    x.attach_grad()
    with autograd.record():
        y, _ = Short()(x, x)
    with pytest.raises(
        ShapeError, match=r"Short\.backward gave \[\(2,\)\]; expected \[\(2,\), \(2,\)\]"
    ):
        y.backward()


@pytest.mark.parametrize("mode", ["hybridized", "imported"])
def test_sizes_that_depend_on_the_data(mode, tmp_path):
    def forward(self, x):
        positive = self.norm(x[x > 0].reshape(-1, 1))
        total = npx.foreach(lambda row, s: (None, s + np.unique(row).sum()), positive, x[0] * 0)[1]
        return total / positive.shape[0] + np.square(positive).sum(), np.nonzero(x)[0]

    def run(block, values):
        x = np.array(values)
        x.attach_grad()
        with autograd.record():
            y, positions = block(x)
        y.backward()
        return y, positions, x.grad, block.collect_params()["norm.running_mean"].data()

    eager, block = (
        block_of(forward, norm=nn.BatchNorm(epsilon=1, in_channels=1)) for _ in range(2)
    )
    block.hybridize()
    block = reimported(block, tmp_path, np.ones(4)) if mode == "imported" else block
    for values in ([6, -1, 0, 2], [1, 2, -5, 6], [3, 1, 4, 2]):
        expected = run(eager, values)
        for got, want in zip(run(block, values), expected, strict=True):
            assert_close(got, want)


def test_such_a_size_may_steer_python_in_a_block_but_not_in_a_file(tmp_path):
    block = block_of(lambda self, x: x * len(x[x > 0]))
    imported = reimported(block, tmp_path, np.array([1, 2]))
    assert block(np.array([1, -1])).tolist() == [1, -1]
    assert block(np.array([1, 3])).tolist() == [2, 6]
    with pytest.raises(ShapeError, match=r"a size steered Python at test_control_flow\.py"):
        imported(np.array([1, -1]))


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_loop_takes_the_rows_that_its_data_had_at_the_start(hybridize):
    def forward(self, x):
        data = x.copy()

        def step(row, total):
            data[-1] = 0
            return row, total + row

        return *npx.foreach(step, data, np.zeros(())), data

    block = block_of(forward)
    block.hybridize(hybridize)
    assert [y.tolist() for y in block(np.array([1, 2, 3]))] == [[1, 2, 3], 6, [1, 2, 0]]


@pytest.mark.parametrize(("test", "expected"), [(1, [1, 0]), (0, [2, 2])])
@pytest.mark.parametrize("hybridize", [False, True])
def test_branches_may_write_to_different_views_of_one_array(hybridize, test, expected):
    def forward(self, test):
        whole = np.zeros(2)
        part = whole[:1]
        npx.cond(test, lambda: np.ones(1).copyto(part)[0], lambda: np.full(2, 2.0).copyto(whole)[0])
        return whole

    block = block_of(forward)
    block.hybridize(hybridize)
    assert block(np.array(test)).tolist() == expected


@pytest.mark.parametrize("outer", ["loop", "branch"])
def test_the_second_order_through_a_loop_inside_a_body(outer):
    def cube(x):
        return npx.foreach(lambda row, total: (row, total * row), np.stack([x, x]), x)[1]

    def forward(self, x):
        if outer == "branch":
            return npx.cond(x.sum() > 0, lambda: cube(x), lambda: x)
        return npx.foreach(lambda row, state: (cube(row), state), x, x)[0]

    block, x = block_of(forward), np.array([1, 2])
    block.hybridize()
    x.attach_grad()
    with autograd.record():
        slope = autograd.grad(block(x), x, create_graph=True)
    slope.backward()
    assert (slope.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])


def test_a_backward_that_writes_to_its_gradient_harms_no_other():
    class Doubling(autograd.Function):
        def forward(self, x):
            return x * 2

        def backward(self, dy):
            dy *= 2
            return dy

    x, y = np.ones(3), np.ones(3)
    x.attach_grad()
    y.attach_grad()
    with autograd.record():
        total = y * 5 + Doubling()(x)
    total.backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([2] * 3, [5] * 3)
