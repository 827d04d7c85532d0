import weakref
from itertools import product

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, nn, np, npx
from minigluon.core.errors import GradientError, ShapeError
from minigluon.core.op import Op
from minigluon.graph.edits import all_nodes

from support import assert_close, block_of, chain, scrambled

REQUESTS = [r for r in product(["null", "write", "add"], repeat=3) if set(r) != {"null"}]


def variable(values, grad_req="write"):
    array = np.array(values, getattr(values, "dtype", None))
    array.attach_grad(grad_req)
    return array


@pytest.mark.parametrize("requests", REQUESTS, ids="-".join)
def test_convolution_honours_each_grad_req(requests, hybridize, rng):
    x, w, b, head = (
        rng.standard_normal(s, "f") for s in [(2, 3, 4, 4), (5, 3, 1, 1), 5, (2, 5, 4, 4)]
    )
    expected = [
        onp.einsum("nohw,oi->nihw", head, w[..., 0, 0]),
        onp.einsum("nohw,nihw->oi", head, x)[..., None, None],
        head.sum((0, 2, 3)),
    ]
    arrays = list(map(variable, (x, w, b), requests))
    block = block_of(lambda self, *inputs: npx.convolution(*inputs, kernel=(1, 1), num_filter=5))
    block.hybridize(hybridize)
    for _ in range(2):
        with autograd.record():
            y = block(*arrays)
        y.backward(np.array(head))
    for array, request, gradient in zip(arrays, requests, expected, strict=True):
        if request == "null":
            assert array.grad is None
        else:
            assert_close(array.grad, gradient * (2 if request == "add" else 1))


@pytest.mark.parametrize(
    ("wanted", "computed"),
    [("data", "convolution_data_grad"), ("weight", "convolution_weight_grad"), ("bias", "sum")],
)
def test_a_gradient_that_nobody_wants_is_not_computed(wanted, computed, monkeypatch):
    layer = chain(nn.Conv2D(4, 3, in_channels=2))[0]
    x = variable(onp.ones((1, 2, 5, 5), "f"), "write" if wanted == "data" else "null")
    for name, param in layer.params.items():
        param.grad_req = "write" if name == wanted else "null"
    assert [node.op.name for node in all_nodes(debug.backward_graph(layer, x))] == [computed]

    with autograd.record():
        y = layer(x)
    head, called, apply = np.ones_like(y), [], Op.__call__
    monkeypatch.setattr(
        Op, "__call__", lambda op, /, *a, **k: called.append(op.name) or apply(op, *a, **k)
    )
    y.backward(head)
    assert called == [computed]


def test_two_calls_before_one_backward(hybridize):
    block = block_of(lambda self, x: np.exp(x) * x)
    block.hybridize(hybridize)
    a, b = variable([1.0, 2.0]), variable([0.5, -1.0])
    with autograd.record():
        total = block(a) + block(b)
    total.backward()
    for x in (a, b):
        assert_close(x.grad, onp.exp(x.asnumpy()) * (1 + x.asnumpy()))


def test_an_unused_output_adds_nothing_even_where_its_slope_is_infinite(hybridize):
    block = block_of(lambda self, x: (x * 3, np.sqrt(x)))
    block.hybridize(hybridize)
    x = variable([0.0, 1.0])
    with autograd.record():
        y, _ = block(x)
    y.backward()
    assert_close(x.grad, [3.0, 3.0])


def test_pause_and_detach_inside_forward(hybridize):
    def forward(self, x):
        with autograd.pause():
            constant = x * x
        return constant * x + x.detach() * 5

    block = block_of(forward)
    block.hybridize(hybridize)
    x = variable([2.0, 3.0])
    with autograd.record():
        y = block(x)
    y.backward()
    assert_close(x.grad, [4.0, 9.0])


def test_second_order_through_convolution_norm_and_pooling(hybridize, rng):
    layers = nn.Conv2D(2, 2, activation="tanh"), nn.BatchNorm(), nn.MaxPool2D(2, 1), nn.AvgPool2D()
    net = chain(*layers, nn.Dense(1, activation="tanh"))
    values, direction = rng.standard_normal((2, 3, 2, 6, 6))
    scrambled(net, np.array(values, "float32")).cast("float64")
    net.hybridize(hybridize)

    def penalty(x):
        with autograd.record():
            return (autograd.grad(net(x), x, create_graph=True) ** 2).sum()

    x = variable(values)
    penalty(x).backward()
    high, low = (float(penalty(variable(values + step * direction))) for step in (1e-6, -1e-6))
    assert_close((x.grad.asnumpy() * direction).sum(), (high - low) / 2e-6)


def test_backward_through_overwritten_data_raises(hybridize):
    block = block_of(lambda self, a, b: a * b)
    block.hybridize(hybridize)
    a, b = variable([1.0]), np.array([2.0])
    with autograd.record():
        y = block(a, b)
    b[0] = 5
    with pytest.raises(GradientError, match="overwritten"):
        y.backward()


def test_writing_to_a_recorded_array_raises():
    x = variable([1.0, 2.0])
    with autograd.record(), pytest.raises(GradientError, match="being recorded"):
        (x * 2)[0] = 1


def test_a_recorded_value_written_to_a_plain_array_keeps_its_gradient():
    x, buffer = variable([1.0, 2.0]), np.ones((2, 2))
    with autograd.record():
        before = buffer * x
        buffer[1] = x * x
        total = buffer + before
    total.backward()
    assert_close(x.grad, [4.0, 6.0])


def test_history_is_freed_unless_retained():
    x = variable([3.0])
    with autograd.record():
        y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert_close(x.grad, [6.0])
    with pytest.raises(GradientError, match="retain_graph"):
        y.backward()


def test_bad_heads_are_explained():
    x = variable([1.0, 2.0])
    with pytest.raises(GradientError, match=r"autograd\.record"):
        (x * 2).backward()
    with autograd.record():
        y = x * 2
    with pytest.raises(ShapeError, match=r"\(3,\); expected \(2,\)"):
        y.backward(np.ones(3))


def test_a_long_history_needs_no_recursion():
    y = x = variable([1.0])
    with autograd.record():
        for _ in range(5000):
            y = y + x
    y.backward()
    assert_close(x.grad, [5001.0])


def test_batch_norm_in_both_modes_before_one_backward(hybridize):
    def forward(self, x):
        with autograd.predict_mode():
            frozen = self.norm(x)
        return frozen + 0 * self.norm(x)

    block, x = block_of(forward, norm=nn.BatchNorm(epsilon=0)), variable([[1.0], [9.0]])
    block.hybridize(hybridize)
    with autograd.record():
        y = block(x)
    y.backward()
    assert_close(x.grad, [[1.0], [1.0]])
    assert_close(block.norm.gamma.grad(), [10.0])


def test_a_block_may_use_everyday_private_names(hybridize):
    block = block_of(lambda self, x: self._forward(x), _forward=abs, _run=None, _cache={}, _walk=1)
    block.hybridize(hybridize)
    assert block(np.array([-2])).tolist() == [2]


@pytest.mark.parametrize("grad_req", ["write", "add", "null"])
@pytest.mark.parametrize("uses", [1, 2])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("layer", [nn.Dense, lambda units, **_: nn.Conv1D(units, 3, padding=1)])
def test_the_gradients_of_a_large_eager_layer(layer, order, uses, grad_req):
    """They come from one native call, which stores them in `grad` where it may."""
    x = np.random.normal(size=(3, 64, 64))
    net = scrambled(chain(layer(64, flatten=False)), x)

    def gradients():
        net.setattr("grad_req", "null")
        net.setattr("grad_req", grad_req)
        x.attach_grad()
        for _ in range(2):
            with autograd.record():
                y = (net(x) if uses == 1 else net(net(x))) ** 2
                y = y if order == 1 else autograd.grad(y, x, create_graph=True) ** 2
            y.backward()
        return [x.grad, *(p.grad() for p in net.collect_params().values() if grad_req != "null")]

    with debug.reference():
        expected = gradients()
    for found, wanted in zip(gradients(), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def normalized(x, gamma, fix_gamma):
    beta, mean, variance = gamma * 2, np.zeros(8), np.ones(8)
    return npx.batch_norm(x, gamma, beta, mean, variance, fix_gamma=fix_gamma)


LARGE_LAYERS = {
    "batch_norm": lambda x, gamma: normalized(x, gamma, False),
    "fix_gamma": lambda x, gamma: normalized(x, gamma, True),
    "layer_norm": lambda x, gamma: npx.layer_norm(x, gamma, gamma, axis=1),
    "relu": lambda x, _: npx.relu(x),
    "softmax": lambda x, _: npx.softmax(x, axis=1) + npx.log_softmax(x),
    "max": lambda x, _: npx.pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1)),
    "mean": lambda x, _: npx.pooling(x, kernel=(2, 2), pool_type="avg", global_pool=True),
}


@pytest.mark.parametrize("name", LARGE_LAYERS)
def test_eager_gradients_of_large_arrays_are_those_of_numpy(name):
    def gradients():
        rng = onp.random.default_rng(0)
        x, gamma = (variable(rng.normal(size=s).astype("f")) for s in ((4, 8, 65, 65), 8))
        with autograd.record():
            y = LARGE_LAYERS[name](x, gamma)
        y.backward(np.array(rng.normal(size=y.shape), "float32"))
        return y, x.grad, gamma.grad

    with debug.reference():
        expected = gradients()
    for found, wanted in zip(gradients(), expected, strict=True):
        assert_close(found, wanted, 1e-4)


@pytest.mark.parametrize(("grad_req", "expected"), [("write", 2), ("add", 3)])
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_variables_grad_may_be_the_head_gradient(hybridize, grad_req, expected):
    block = block_of(lambda self, a: 2 * a)
    block.hybridize(hybridize)
    a, b = variable([1.0], grad_req), variable([1.0], grad_req)
    a.grad[:] = 1
    with autograd.record():
        y = block(a) + b
    y.backward(a.grad)
    assert (a.grad.item(), b.grad.item()) == (expected, 1)


@pytest.mark.parametrize("hybridize", [False, True])
def test_statistics_may_move_after_a_recorded_call_in_predict_mode(hybridize):
    norm, x = chain(nn.BatchNorm(epsilon=3, in_channels=1)), variable([[0.0], [8.0]])
    norm.hybridize(hybridize)
    with autograd.record():
        with autograd.predict_mode():
            y = norm(x)
        norm(x)
    y.backward()
    assert_close(x.grad, [[0.5], [0.5]])
    assert_close(norm[0].gamma.grad(), [4.0])


def test_a_higher_order_does_not_recompute_from_an_overwritten_input():
    block = block_of(lambda self, x, shift, last: np.exp(x + shift) + last)
    block.hybridize()
    x, shift, last = variable([0.0]), np.zeros(1), np.zeros(1)
    with autograd.record():
        y = block(x, shift, last)
    last[:] = 1
    assert autograd.grad(y, x, create_graph=True).item() == 1
    shift[:] = 1
    with pytest.raises(GradientError, match="was overwritten"):
        autograd.grad(y, x, create_graph=True)
    y.backward()
    assert x.grad.item() == 1


def copy_in_a_branch(x, kept):
    npx.cond(x.sum() > 0, lambda: x.copyto(kept), lambda: x)


def copy_in_a_loop(x, kept):
    npx.foreach(lambda row, state: (row.copyto(kept), state), x[None], x)


def copy_in_a_pause(x, kept):
    with autograd.pause():
        x.copyto(kept)


@pytest.mark.parametrize(
    ("copy", "expected"), [(copy_in_a_branch, 6), (copy_in_a_loop, 6), (copy_in_a_pause, 3)]
)
@pytest.mark.parametrize("hybridize", [False, True])
def test_a_copy_into_an_array_is_on_the_tape_unless_paused(hybridize, copy, expected):
    def forward(self, x):
        kept = np.zeros(1)
        copy(x, kept)
        return kept * x

    block, x = block_of(forward), variable([3.0])
    block.hybridize(hybridize)
    with autograd.record():
        y = block(x)
    y.backward()
    assert (y.item(), x.grad.item()) == (9, expected)


@pytest.mark.parametrize("hybridize", [False, True])
def test_the_tape_frees_large_values_that_no_gradient_reads(hybridize):
    block = block_of(lambda self, x: np.where(np.arange(200) % 2 == 0, x, 0) + 1)
    block.hybridize(hybridize)
    x = np.random.uniform(size=(700, 200))
    x.attach_grad()
    with autograd.record():
        scaled = (x * x).T.T * 3 - 1
        result = block(scaled)
        references = [weakref.ref(scaled._data), weakref.ref(result._data)]
        loss = result.sum()
        del scaled, result
        assert [reference() for reference in references] == [None, None]
        (slope,) = autograd.grad(loss, [x], create_graph=True)
    slope.backward()
    assert_close(slope, 6 * x * np.array([1, 0] * 100))
    assert_close(x.grad, np.tile(np.array([6, 0]), (700, 100)))


@pytest.mark.parametrize("array", [np.array, mx.nd.array])
def test_a_recorded_result_that_becomes_a_variable_keeps_its_history(array):
    x = array([1.0, 2.0])
    x.attach_grad()
    with autograd.record():
        square = x * x
        y = square * x
    square.attach_grad()
    y.backward(retain_graph=True)
    assert (square.grad.tolist(), x.grad.tolist()) == ([1, 2], [3, 12])
    square.drop_grad()
    [slope] = autograd.grad(y, [x])
    assert (square.grad, type(slope), slope.tolist()) == (None, type(x), [3, 12])


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("size", [3, 100_000])
def test_integers_have_gradients(hybridized, size):
    block = mx.nn.HybridLambda(lambda n, x: np.flip(n * n) * x * (n > 0))
    block.hybridize(hybridized)
    n, x = np.full(size, 3, "int32"), np.full(size, 1.0)
    for variable in (n, x):
        variable.attach_grad()
    with autograd.record():
        block(n, x).backward()
    assert (n.grad.dtype, set(n.grad.tolist()), set(x.grad.tolist())) == ("int32", {6}, {9})


def test_backward_passes_over_labels_among_its_heads():
    x = np.array([1, 2])
    x.attach_grad()
    with autograd.record():
        results = [x.argmax(), x * x, x > 1]
    autograd.backward(results)
    assert x.grad.tolist() == [2, 4]
