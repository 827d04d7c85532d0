"""A hybridized block gives the eager result or a clear error."""

import collections
import copy
import gc
import pickle
import weakref

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, gluon, nn, np, npx
from minigluon.core.errors import DTypeError, TraceError
from minigluon.nn.hybridize.cache import signature_of

from support import assert_close, block_of, chain, kernels_of, scrambled


def hybridized(forward, **members):
    block = block_of(forward, **members)
    block.hybridize()
    return block


def cnn():
    return chain(
        nn.Conv2D(8, 3, padding=1),
        nn.BatchNorm(),
        nn.Activation("relu"),
        nn.MaxPool2D(3, 2, ceil_mode=True),
        nn.Conv2D(9, 3, 2, 1, activation="tanh"),
        nn.Dropout(0.25),
        nn.GlobalAvgPool2D(),
        nn.Dense(4),
    )


def test_forward_is_traced_once_per_kind_of_call():
    calls = []
    block = hybridized(lambda self, x: calls.append(1) or self.dense(x), dense=nn.Dense(2))
    trainer = gluon.Trainer(block.collect_params(), "sgd")
    for _ in range(3):
        with autograd.record():
            y = block(np.ones((2, 3)))
        y.backward()
        trainer.step(2)
    assert len(calls) == 1
    for rows in (2, 5, 2, 5):
        block(np.ones((rows, 3)))
    assert len(calls) == 3


def test_training_follows_the_numpy_reference_step_by_step():
    def train(hybridize):
        mx.random.seed(3)
        net, loss = cnn(), gluon.loss.SoftmaxCELoss()
        net.hybridize(hybridize)
        trainer = gluon.Trainer(
            net.collect_params(), "sgd", {"learning_rate": 0.1, "momentum": 0.9}
        )
        for rows in (6, 6, 3, 6):
            with autograd.record():
                value = loss(net(np.random.normal(size=(rows, 3, 12, 11))), np.arange(rows) % 4)
            value.backward()
            trainer.step(rows)
        return [param.data() for param in net.collect_params().values()]

    with debug.reference():
        expected = train(False)
    for got, want in zip(train(True), expected, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("backend", ["ONEDNN", "MKLDNN"])
def test_optimize_for_folds_batch_norm_and_fuses_activations(backend):
    x = np.random.normal(size=(2, 3, 12, 12))
    net = scrambled(cnn(), x)
    expected = net(x)
    net.optimize_for(x, backend=backend, static_alloc=True)
    assert_close(net(x), expected)
    products = [kernel for kernel in kernels_of(debug.optimized_graph(net, x)) if "gemm" in kernel]
    stages = [kernel[:3] for kernel in products]  # with narrow vectors, pooling joins the first
    assert stages == [["gemm", "add", "relu"], ["gemm", "add", "tanh"], ["gemm", "add"]]
    with pytest.raises(ValueError, match="'TENSORRT'; expected one of 'ONEDNN'"):
        net.optimize_for(x, backend="TENSORRT")


def test_a_convolution_with_another_use_is_not_folded():
    def forward(self, x):
        y = self.conv(x)
        return self.norm(y) + y

    x = np.random.normal(size=(2, 3, 5, 5))
    block = scrambled(block_of(forward, conv=nn.Conv2D(4, 3), norm=nn.BatchNorm()), x)
    expected = block(x)
    block.hybridize()
    assert_close(block(x), expected)


CHANGES = {
    "set_data": lambda net: net[0].weight.set_data(net[0].weight.data() * 2),
    "write to a view": lambda net: net[1].running_var.data()[1:].__imul__(3),
    "reinitialize": lambda net: net.initialize(mx.init.Normal(0.5), force_reinit=True),
    "share": lambda net: net[7].share_parameters(chain(nn.Dense(4, in_units=9))[0].params),
    "add a layer": lambda net: net.add(nn.Activation("sigmoid")),
    "replace a child": lambda net: setattr(net[4], "act", nn.Activation("relu")),
    "edit a dict": lambda net: net[1]._kwargs.update(eps=0.7),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_on_the_next_call(change):
    x = np.random.normal(size=(2, 3, 8, 8))
    net = scrambled(cnn(), x)
    net.hybridize()
    before = net(x)
    CHANGES[change](net)
    after = net(x)
    net.hybridize(False)
    assert_close(after, net(x))
    assert abs(after - before).max() > 1e-3


def test_packed_weights_are_shared_between_batch_sizes():
    net = chain(nn.Dense(32, in_units=64))
    net.hybridize()
    for rows in (1, 7):
        net(np.ones((rows, 64)))
    first, second = (
        [id(each.data) for each in prepared]
        for graph, _ in (
            net._graph_cache.peek(signature_of((np.ones((n, 64)),), {})[1]) for n in (1, 7)
        )
        for prepared, _ in graph.function.inference._weights.prepared.values()
    )
    assert first == second


def test_nested_keyword_and_scalar_arguments():
    block = hybridized(
        lambda self, pair, scale=1, extra=None: {"sum": (pair[0] + pair[1]) * scale, "extra": extra}
    )
    x = np.array([1, 2], "int32")
    assert block([x, x])["sum"].tolist() == [2, 4]
    assert block([x, x], scale=1.0)["sum"].dtype == "float32"
    assert block((x, x), scale=3, extra="text") | {"sum": 0} == {"sum": 0, "extra": "text"}
    with pytest.raises(DTypeError, match="a NumPy array"):
        block([onp.ones(2), x])


@pytest.mark.parametrize(
    "read", [bool, float, lambda x: x.item(), lambda x: x.asnumpy(), onp.asarray]
)
def test_reading_a_value_raises_with_the_line_and_leaves_the_block_usable(read):
    def forward(self, x):
        return x * 2 if read(x.sum()) else x

    block = hybridized(forward)
    with pytest.raises(TraceError, match=r"in Custom: .*test_hybridize\.py:\d+ .*npx\.cond"):
        block(np.ones(2))
    block.hybridize(False)
    assert block(np.ones(2)).tolist() == [2, 2]


def test_writes_and_views_behave_as_in_eager_code(hybridize):
    def forward(self, x):
        y = x + 1
        row, column, twin = y[1], y[:, 0], y.detach()
        y *= 2
        row[0] = 7
        column += 100
        x[0] = row
        fresh = np.array([1.0, 1.0])
        fresh += row
        return y, row, column, twin, fresh

    block = block_of(forward)
    block.hybridize(hybridize)
    for _ in range(2):
        x = np.zeros((2, 2))
        results = [array.tolist() for array in block(x)]
        assert results == [[[2, 2], [7, 2]], [7, 2], [101, 101], [[2, 2], [7, 2]], [8, 3]]
        assert x.tolist() == [[7, 2], [0, 0]]


def test_a_write_to_aliased_inputs_is_refused():
    block = hybridized(lambda self, a, b: a.__iadd__(1) + b)
    x = np.zeros(2)
    with pytest.raises(TraceError, match="another array"):
        block(x, x)
    assert x.tolist() == [0, 0]


def test_outputs_belong_to_their_call():
    block = hybridized(lambda self, x: (x, x * 2, x * 2))
    x = np.ones((300, 300))
    first, second = block(x), block(x + 1)
    first[1][:] = 0
    assert [float(y[0, 0]) for y in (*first, *second, x)] == [1, 0, 2, 2, 4, 4, 1]


def test_arrays_left_in_attributes_are_stored_on_every_call(hybridize):
    def forward(self, x):
        self.weights = [npx.softmax(x), None]
        self.total = x if self.total is None else self.total + x
        return self.total * 1

    block = block_of(forward, total=None)
    block.hybridize(hybridize)
    for step in range(1, 5):
        assert block(np.ones(4)).tolist() == [step] * 4
        assert block.weights[0].tolist() == [0.25] * 4


def test_hooks_inside_a_hybridized_block_see_real_arrays():
    net, seen = chain(nn.Dense(3), nn.Dense(2)), []
    net.hybridize()
    expected = net(np.ones((1, 4)))
    with net[0].register_forward_hook(lambda block, inputs, y: seen.append(y.asnumpy().shape)):
        assert_close(net(np.ones((1, 4))), expected)
        net(np.ones((1, 4)))
    net(np.ones((1, 4)))
    assert seen == [(1, 3), (1, 3)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent_and_trainable(duplicate):
    x = np.ones((2, 3, 8, 8))
    net = scrambled(cnn(), x)
    net.hybridize()
    expected, twin = net(x), duplicate(net)
    assert_close(twin(x), expected)
    with autograd.record():
        y = twin(x + np.random.normal(size=x.shape))
    y.backward()
    gluon.Trainer(twin.collect_params(), "sgd").step(1)
    assert_close(net(x), expected)
    assert abs(twin(x) - expected).max() > 1e-3


def test_a_dropped_block_frees_its_arrays():
    net = cnn()
    net.hybridize()
    with autograd.record():
        net(np.ones((2, 3, 8, 8))).backward()
    net(np.ones((2, 3, 8, 8)))
    weight = weakref.ref(net[0].weight.data()._data)
    del net
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dtypes_without_kernels_run_in_numpy(dtype):
    x = np.random.normal(size=(2, 3, 8, 8))
    net = scrambled(cnn(), x)
    expected = net(x)
    net.hybridize()
    net(x)
    net.cast(dtype)
    assert net(x.astype(dtype)).dtype == dtype
    assert_close(net(x.astype(dtype)), expected, 1e-2)


def test_an_empty_batch(hybridize):
    net = scrambled(cnn(), np.ones((1, 3, 8, 8)))
    net.hybridize(hybridize)
    with autograd.record():
        y = net(np.ones((0, 3, 8, 8)))
    y.backward()
    assert y.shape == (0, 4)
    assert not net[0].weight.grad().any()
    assert np.isfinite(net[1].running_mean.data()).all()


def test_changes_to_list_and_dict_arguments_reach_the_caller():
    def forward(self, x, cache, states):
        cache["keys"] = np.concatenate([cache["keys"], x]) if "keys" in cache else x * 1
        cache.pop("old", None)
        states[1][0] = states[1][0] + x
        return cache["keys"].sum()

    block, other = hybridized(forward), np.zeros(1)
    cache, states = {"old": 1}, [None, [np.zeros(2), other]]
    assert [block(np.ones(2), cache, states).item() for _ in range(3)] == [2, 4, 6]
    assert list(cache) == ["keys"]
    assert states[1][0].tolist() == [3, 3]
    assert states[1][1] is other


def test_a_list_that_is_given_twice_may_not_change():
    def forward(self, first, second):
        first[0] = first[0] + 1
        return second[0]

    states = [np.zeros(1)]
    with pytest.raises(TraceError, match="given twice"):
        hybridized(forward)(states, states)
    assert states[0].item() == 0


@pytest.mark.parametrize("members", [{"ready": False}, {"ready": None}, {}], ids=str)
def test_a_first_call_flag_steers_only_the_first_call(members):
    def forward(self, x):
        if not getattr(self, "ready", False):
            self.centre.set_data(x)
            self.ready = True
        return x - self.centre.data()

    block = hybridized(forward, centre=gluon.Parameter("centre", shape=(1,)), **members)
    assert [block(np.full(1, value)).item() for value in (1.0, 2.0, 3.0)] == [0, 1, 2]
    assert len(block._graph_cache.history.entries) == 2


def test_forward_may_swap_array_attributes():
    def forward(self, x):
        self.a, self.b = self.b, self.a
        return x * self.a

    block = hybridized(forward, a=np.ones(1), b=np.full(1, 2.0))
    assert [block(np.ones(1)).item() for _ in range(4)] == [2, 1, 2, 1]


def test_a_change_inside_a_deque_is_seen():
    block = hybridized(lambda self, x: x * self.recent[-1], recent=collections.deque([2]))
    block(np.ones(1))
    block.recent.append(3)
    assert block(np.ones(1)).item() == 3


def test_seeding_in_forward_is_refused():
    with pytest.raises(TraceError, match="cannot seed"):
        hybridized(lambda self, x: mx.random.seed(3) or x)(np.ones(1))


@pytest.mark.parametrize("make", [list, lambda: collections.deque(maxlen=3)])
def test_blocks_fill_the_very_container_that_they_share(make):
    def forward(self, x):
        self.seen.append(x * 2)
        return sum(self.seen)

    found = []
    for active in (False, True):
        seen = make()
        net = chain(block_of(forward, seen=seen), block_of(forward, seen=seen))
        net.hybridize(active)
        results = [net(np.ones(1)).item() for _ in range(3)]
        assert net[0].seen is net[1].seen is seen
        found.append((results, [x.item() for x in seen]))
    assert found[0] == found[1]


def test_a_dict_that_forward_fills_is_still_watched():
    def forward(self, x):
        self.notes["pair"] = x + 1, x + 2
        return x * self.notes["scale"]

    notes = {"scale": 1.0}
    net = block_of(forward, notes=notes)
    net.hybridize()
    for value in range(5):
        net(np.array([value]))
    assert len(mx.debug.retraces(net).rows) == 2
    notes["scale"] = 3.0
    assert net(np.array([7])).item() == 21
    assert [x.item() for x in notes["pair"]] == [8, 9]


def test_a_shallow_copy_has_graphs_and_children_of_its_own():
    layer, x = block_of(lambda self, x: x * self.scale, scale=2), np.ones(1)
    net = chain(layer)
    net.hybridize()
    assert (layer(x).item(), net(x).item()) == (2, 2)
    other, longer = copy.copy(layer), copy.copy(net)
    other.scale = 5
    longer.add(other)
    assert [block(x).item() for block in (other, layer, longer, net)] == [5, 2, 10, 2]


def test_a_repeated_call_takes_a_shortcut_that_sees_every_change():
    block = block_of(
        lambda self, x, y: self.inner(x) * self.gain + (x is y),
        gain=1,
        inner=nn.Dense(2, in_units=2),
    )
    block.hybridize()
    x, y, turned = np.array([[1.0, 2], [3, 4]]), np.ones((2, 2)), np.array([[1.0, 3], [2, 4]]).T
    changes = [
        lambda: (turned, y),
        lambda: (x, x),
        lambda: (x[:1], y),
        lambda: setattr(block, "gain", 3) or (x, y),
        lambda: block.inner.bias.set_data(np.ones(2)) or (x, y),
    ]
    for change in changes:
        for _ in range(3):
            block(x, y)
        assert block._graph_cache.shortcut is not None
        args = change()
        assert_close(block(*args), block.forward(*args))
