"""Loops in native code: their results against NumPy's, and what is left inside them."""

import os
import sys
from collections import Counter

import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.backends.cpu.kernels.kernel import Call
from minigluon.backends.cpu.kernels.target import current_target
from minigluon.backends.cpu.lowering import table_for
from minigluon.backends.cpu.runtime import program, table
from minigluon.backends.cpu.runtime.thread_pool import Pool
from minigluon.compiler.lowering import Fallback
from minigluon.compiler.schedule import Schedule
from minigluon.compiler.view import View
from minigluon.core.errors import ShapeError
from minigluon.gluon import rnn
from minigluon.graph.control_flow import loop
from minigluon.graph.tracer import trace

from guard_pages import guard_pages
from support import arrays_in, assert_close, block_of, run_python, scrambled

STEPS, BATCH, SIZE = 9, 3, 4


@pytest.fixture
def programs(monkeypatch):
    """Every program that the test builds."""
    built, init = [], program.Program.__init__

    def recording(self, *args):
        init(self, *args)
        built.append(self)

    monkeypatch.setattr(program.Program, "__init__", recording)
    return built


def in_bodies(compiled):
    """The label of each kernel and fallback inside a loop or branch."""
    steps = zip(compiled.paths, compiled.steps, strict=True)
    return [
        path[-1].label for path, step in steps if path[1:] and isinstance(step, Call | Fallback)
    ]


def gemms_in_bodies(compiled):
    return sum("gemm" in label for label in in_bodies(compiled))


def sequence():
    return np.random.uniform(-1, 1, (STEPS, BATCH, SIZE))


def results_and_gradients(net, x, *others):
    mx.random.seed(1)
    x = x.copy()
    x.attach_grad()
    predicted = arrays_in(net(x, *others))
    with autograd.record():
        results = arrays_in(net(x, *others))
        loss = sum(np.sin(y + index).sum() for index, y in enumerate(results))
    loss.backward()
    weights = [p.grad() for p in net.collect_params().values() if p.grad_req != "null"]
    return [y.asnumpy() for y in (*predicted, *results, x.grad, *weights)]


def assert_like_numpy(net, x, *others, hybridize=True):
    with debug.reference():
        expected = results_and_gradients(net, x, *others)
    net.hybridize(hybridize)
    with guard_pages():
        results = results_and_gradients(net, x, *others)
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted, 1e-4)


def layered(forward):
    layers = {name: nn.Dense(SIZE, flatten=False) for name in "abc"}
    net = block_of(forward, **layers, table=nn.Embedding(5, SIZE), conv=nn.Conv1D(1, 3, padding=1))
    wide = forward in (joined, joined_state_first)
    for layer in layers.values():
        layer(np.ones((1, SIZE * (1 + wide))))
    net.conv(np.ones((1, 1, SIZE)))
    return scrambled(net, sequence())


def separate(self, x):
    def step(row, h):
        h = np.tanh(self.b(npx.relu(self.a(row * 2))) + self.c(h))
        return h, h

    return npx.foreach(step, x, x[0])


def joined(self, x):
    def step(row, h):
        both = np.concatenate([row, h], axis=1)
        z = npx.sigmoid(self.a(both))
        return [], z * h + (1 - z) * np.tanh(self.b(both))

    return npx.foreach(step, x, np.zeros((BATCH, SIZE)))


def joined_state_first(self, x):
    return npx.foreach(lambda row, h: ([], np.tanh(self.a(np.concatenate([h, row], -1)))), x, x[1])


def projected_and_shared(self, x):
    def step(row, h):
        h = np.tanh(self.a(h) + self.a(row[::-1].T.T))
        return self.b(h) * row, h

    return npx.foreach(step, x, x[0])


def vectors(self, x):
    def step(row, h):
        return h @ row, np.tanh(h @ self.a.weight.data() + row @ self.b.weight.data())

    return npx.foreach(step, x[:, 0], x[0, 1])


def embedded(self, x):
    words = (abs(x[:, :, 0]) * 5).astype("int32")
    return npx.foreach(lambda word, h: (h, np.tanh(self.table(word) + self.a(h))), words, x[0])


def convolved(self, x):
    def step(row, h):
        return h, np.tanh(self.conv(row) + self.conv(h))

    return npx.foreach(step, x[:, :, None], x[0, :, None])


def summing(self, x):
    def step(row, states):
        h, outer, total, count = states
        return [], [np.tanh(h + row), outer + h.T @ row, row + total, count + (row > 0)]

    return npx.foreach(step, x, [x[0], x[1].T @ x[2], x[3], x[4]])


def rotating(self, x):
    """States and outputs that are each other, rows, constants and views."""

    def step(row, states):
        a, b, *_, e = states
        new = (a * 0.5 + row).T.T
        return [a, row, new, new, x[0], b.T], [b, new, new, row, e]

    return npx.foreach(step, x.swapaxes(1, 2)[::-1].swapaxes(1, 2), list(x[:5]))


def nested(self, x):
    def outer(rows, h):
        inner, h = npx.foreach(lambda row, g: (g, np.tanh(self.a(g) + self.b(row))), rows, h)
        return inner, npx.cond(h.sum() > 0, lambda: self.c(h), lambda: h)

    return npx.foreach(outer, x, x[0, 0])


def indexed(self, x):
    def step(i, h, kept):
        h = np.tanh(self.a(x[i]) + self.b(h) + x[:, i - 2].mean(0))
        return h, [i + 1, h, kept * 0.5 + np.take(x, i * 7, axis=0, mode="clip")]

    def goes_on(i, h, kept):
        return (i < 5) & ~(h > 2).any() | (i == 1)

    return npx.while_loop(goes_on, step, [np.zeros((), "int32"), x[0], x[1]], STEPS)


def never(self, x):
    return npx.while_loop(lambda h: h.sum() > 99, lambda h: (h, self.a(h)), x[0], 3)


# The GEMMs that stay in the loops of prediction, of a recorded call, and of its gradient.
MODELS = {
    separate: [1, 1, 1],
    joined: [2, 2, 2],
    joined_state_first: [1, 1, 1],
    projected_and_shared: [1, 1, 1],
    vectors: [2, 2, 3],
    embedded: [1, 1, 1],
    convolved: [1, 1, 1],
    summing: [0, 0, 2],
    rotating: [0, 0, 0],
    nested: [3, 3, 8],
    indexed: [2, 2, 4],
    never: [1, 1, 1],  # it takes no step, so backward does not reach the weight
}


@pytest.mark.parametrize("forward", MODELS, ids=lambda forward: forward.__name__)
def test_results_gradients_and_the_gemms_left_in_the_loop(forward, programs):
    net = layered(forward)
    programs.clear()
    assert_like_numpy(net, sequence())
    assert list(map(gemms_in_bodies, programs[-3:])) == MODELS[forward]


def test_a_step_of_an_lstm_is_one_gemm_and_one_pointwise_kernel_each_way(programs):
    net = rnn.LSTM(SIZE, input_size=SIZE)
    net.initialize()
    net.hybridize()
    results_and_gradients(net, sequence())
    assert len(programs) == 3
    for compiled in programs:
        assert (len(in_bodies(compiled)), gemms_in_bodies(compiled)) == (2, 1)
        assert not any(isinstance(step, Fallback) for step in compiled.steps)
    assert not any("laid_out" in path[-1].label for path in programs[0].paths)  # packed once
    net(np.ones((500, BATCH, SIZE)))
    assert len(programs[-1].steps) == len(programs[0].steps)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rnn.LSTM(5, 2, dropout=0.3, projection_size=2, use_sequence_length=True),
        lambda: rnn.GRU(SIZE, bidirectional=True, use_sequence_length=True),
        lambda: rnn.RNN(SIZE, use_sequence_length=True),
    ],
    ids=["lstm", "gru", "relu"],
)
def test_an_eager_fused_layer_is_compiled_once_and_matches_short_calls(make, programs, monkeypatch):
    net, x, lengths = make(), sequence(), np.array([STEPS, 1, 4], "int32")
    net.initialize(mx.init.Uniform(0.5))
    got = results_and_gradients(net, x, None, lengths)
    assert len(programs) == 3
    results_and_gradients(net, x, None, lengths)
    assert len(programs) == 3
    monkeypatch.setattr("minigluon.backends.cpu.eager._MANY_STEPS", 99)
    for each, expected in zip(got, results_and_gradients(net, x, None, lengths), strict=True):
        assert_close(each, expected, 1e-4)


def test_the_second_order_goes_through_a_compiled_layer(monkeypatch):
    net, x = rnn.GRU(SIZE), sequence()
    net.initialize(mx.init.Uniform(0.5))
    x.attach_grad()

    def curvature():
        with autograd.record():
            (slope,) = autograd.grad(net(x) ** 2, [x], create_graph=True)
            size = slope**2
        size.backward()
        return x.grad.copy()

    got = curvature()
    monkeypatch.setattr("minigluon.backends.cpu.eager._MANY_STEPS", 99)
    assert_close(got, curvature(), 1e-4)


def writing(self, x, first):
    def step(i, kept):
        kept = kept.copy()
        kept[i] = x[i] * 2
        return None, [i + 1, kept]

    return npx.while_loop(lambda i, _: i < 5, step, [first, np.zeros_like(x)], 99)[1][1]


def test_counters_and_rows_by_position_take_one_native_call(monkeypatch):
    net, x = block_of(writing), np.arange(12).reshape(6, 2)
    net.hybridize()
    assert net(x, np.array(-1, "int64")).tolist() == (x * 2).tolist()
    with pytest.raises(IndexError, match="out of bounds"):
        net(x, np.array(-7, "int64"))
    calls, run = [], Pool.run
    monkeypatch.setattr(Pool, "run", lambda *a, **k: calls.append(a) or run(*a, **k))
    assert net(x, np.array(2, "int64"))[:, 0].tolist() == [0, 0, 8, 12, 16, 0]
    assert len(calls) == 1


def test_what_may_fail_is_not_computed_for_a_body_that_does_not_run():
    def forward(self, x, i):
        def step(row, total):
            return [], total + npx.cond(i < len(x), lambda: x[i], lambda: row)

        skipped = npx.while_loop(lambda h: i < len(x), lambda h: (None, h + x[i]), x[0], 2)[1]
        return npx.foreach(step, x, np.zeros(()))[1], skipped

    net, x = block_of(forward), np.array([1, 2, 4])
    net.hybridize()
    assert [y.item() for y in net(x, np.array(1, "int64"))] == [6, 5]
    assert [y.item() for y in net(x, np.array(9, "int64"))] == [7, 1]


def test_an_unread_output_takes_no_memory(programs):
    net = block_of(
        lambda self, x: npx.foreach(lambda row, h: (h * row, h + row), x, np.ones(999))[1]
    )
    net.hybridize()
    assert net(np.ones(1000))[0] == 1001
    assert programs[0].layout.arena_size < 5 * 999 * 4


def test_a_loop_resumes_where_it_returned_to_python(monkeypatch):
    monkeypatch.setattr(table, "_FUEL", 1700)
    assert_like_numpy(layered(nested), sequence())


def test_a_profile_counts_a_body_in_each_step():
    net, x = layered(separate), sequence()
    net.hybridize()
    expected = net(x)[0]
    with debug.profile() as profile:
        assert_close(net(x)[0], expected, 0)
    calls = Counter(timing.node for timing in profile.timings)
    (whole,) = (timing for timing in profile.timings if timing.node.label == "native_loop")
    inside = [timing for timing in profile.timings if calls[timing.node] == STEPS]
    assert inside and whole.is_native
    assert all(whole.start <= timing.start <= timing.end <= whole.end for timing in inside)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"length": 5}, "5 steps over sequences"),
        (lambda x: {"limit": x[0]}, "limit and conditions"),
        (lambda x: {"go": x > 0}, "limit and conditions"),
    ],
)
def test_a_loop_that_would_read_out_of_bounds_is_refused(change, message):
    """A file can give a loop any attributes and inputs."""

    def function(x):
        return loop.iterate(lambda row: [loop.always(), row], [], [x], **change(x)).outputs

    with pytest.raises(ShapeError, match=message):
        trace(function, [np.ones(3).type])


INTERRUPTED = """
import os, signal, threading
from minigluon import nn, np, npx
class Spin(nn.HybridBlock):
    def forward(self, x, stop):
        return npx.while_loop(lambda y: y < stop, lambda y: (None, y + 1), x, 2**60)[1]
net = Spin()
net.hybridize()
net(np.array(0), np.array(3))
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    net(np.array(0), np.array(1e30))
except KeyboardInterrupt:
    print(net(np.array(0), np.array(5)).item())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
def test_ctrl_c_ends_an_endless_loop_and_the_block_still_works():
    assert run_python(INTERRUPTED) == "5.0"


THREADED = """
import hashlib
import minigluon as mx
mx.random.seed(0)
net, x = mx.gluon.rnn.LSTM(96), mx.np.random.uniform(size=(12, 32, 16))
net.initialize()
with mx.autograd.record():
    y = net(x)
y.backward()
print(hashlib.sha256(y.asnumpy().tobytes() + net.rnn_param.grad().asnumpy().tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    digests = {run_python(THREADED, os.environ | {"MINIGLUON_NUM_THREADS": n}) for n in "13"}
    assert len(digests) == 1


def _update(x, i):
    return npx.dynamic_update_slice(x, x[:1] + i.astype("float32"), i)


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b, i: (a[1], [_update(a, i), b]),
        lambda a, b, i: (a * 1, [_update(a, i), _update(b, i)]),  # the old one is read afterwards
        lambda a, b, i: (b.sum(), [_update(b, i), _update(a, i)]),
        lambda a, b, i: (b.sum(), [_update(a, i), a]),
        lambda a, b, i: ((new := _update(a, i)), [new, _update(b, i)[::-1]]),
        lambda a, b, i: (b.sum(), [(new := _update(a, i) + b), new]),
        lambda a, b, i: (b.sum(), [(new := _update(b, i)), new]),
    ],
)
def test_a_state_is_updated_in_place_only_where_nothing_else_reads_it(step):
    def forward(self, a, b):
        return npx.foreach(lambda i, states: step(*states, i), np.arange(5, dtype="int64"), [a, b])

    block, inputs = block_of(forward), [np.random.normal(size=(8, 3)) for _ in range(2)]
    expected, before = arrays_in(block(*inputs)), [x.copy() for x in inputs]
    block.hybridize()
    for found, wanted in zip([*arrays_in(block(*inputs)), *inputs], expected + before, strict=True):
        assert_close(found, wanted)


def test_a_step_that_updates_a_state_does_not_copy_it():
    def forward(self, a):
        return npx.foreach(lambda i, a: ([], _update(a, i)), np.arange(5, dtype="int64"), a)[1]

    graph = debug.optimized_graph(block_of(forward), np.ones((64, 3)))
    views = [View.allocate(value.type) for value in graph.inputs]
    schedule = Schedule(graph, views, table_for(current_target()), ())
    in_body = [step for path, step in zip(schedule.paths, schedule.steps, strict=True) if path[1:]]
    assert in_body
    assert not [x for x in in_body if sum(view.shape == (64, 3) for view in x.views) > 1]
