"""A hybridized block follows the Python state that its `forward` reads or changes."""

import collections
import dataclasses
import functools
import gc
import itertools
import os
import queue
import random
import sys
import types
import warnings
import weakref

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, gluon, nn, np, npx
from minigluon.core.errors import TraceError

from support import block_of, chain

SCALE = 1.0
TABLE = {"scale": 1.0}


@dataclasses.dataclass
class Config:
    scale: float = 1.0
    epoch: int = 0

    @property
    def doubled(self):
        return 2 * self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: object = 1.0


@dataclasses.dataclass(frozen=True)
class Frozen:
    values: object
    name: str = "a"


class Defaults:
    scale = 1.0


def global_scale():
    return SCALE


def hybridized(forward, **members):
    block = block_of(forward, **members)
    block.hybridize()
    return block


def traces(block):
    return len(block._graph_cache.history.entries)


def _global(patch):
    return lambda: SCALE, lambda v: patch.setitem(globals(), "SCALE", v)


def _global_of_a_helper(patch):
    return functools.partial(global_scale), _global(patch)[1]


def _global_dict(patch):
    return lambda: TABLE["scale"], lambda v: patch.setitem(TABLE, "scale", v)


def _attribute_of_a_module(patch):
    module = sys.modules[__name__]
    return lambda: module.SCALE, _global(patch)[1]


def _closure(patch):
    scale = 1.0

    def put(value):
        nonlocal scale
        scale = value

    return lambda: scale, put


def _class_attribute(patch):
    return lambda: Defaults.scale, lambda v: patch.setattr(Defaults, "scale", v)


def _field(kind):
    def make(patch):
        holder = kind()
        return lambda: holder.scale, functools.partial(setattr, holder, "scale")

    return make


def _property(patch):
    config = Config()
    return lambda: config.doubled / 2, functools.partial(setattr, config, "scale")


def _computed_name(patch):
    config = types.SimpleNamespace(scale0=1.0)
    return lambda n=0: getattr(config, f"scale{n}"), functools.partial(setattr, config, "scale0")


def _all_fields(patch):
    config = Config()
    return lambda: dataclasses.asdict(config)["scale"], functools.partial(setattr, config, "scale")


def _missing_field(patch):
    config = types.SimpleNamespace()
    return lambda: getattr(config, "scale", 1.0), functools.partial(setattr, config, "scale")


def _library_object(patch):
    config = collections.UserDict(scale=1.0)
    return lambda: config.get("scale"), functools.partial(config.__setitem__, "scale")


def _nested(patch):
    config = types.SimpleNamespace(layers=[{"inner": Config()}])
    inner = config.layers[0]["inner"]
    return lambda: config.layers[0]["inner"].scale, functools.partial(setattr, inner, "scale")


def _numpy_array(patch):
    values = onp.ones(3)
    return lambda: float(values[1]), functools.partial(values.__setitem__, 1)


def _environment(patch):
    return lambda: float(os.environ.get("A_SCALE", "1")), lambda v: patch.setenv("A_SCALE", str(v))


def _another_block(patch):
    other = block_of(None, scale=1.0)
    return lambda: other.scale, functools.partial(setattr, other, "scale")


READS = [
    *(_global, _global_of_a_helper, _global_dict, _attribute_of_a_module, _closure),
    *(_class_attribute, _field(Config), _field(Slotted), _field(Defaults), _property),
    *(_computed_name, _all_fields, _missing_field, _library_object, _nested, _numpy_array),
    *(_environment, _another_block),
]
READERS = {
    "forward": lambda read: block_of(lambda self, x: x * read()),
    "attribute": lambda read: block_of(lambda self, x: x * self.read(), read=read),
    "layer": lambda read: chain(chain(nn.HybridLambda(lambda x: x * read()))),
    "branch": lambda read: block_of(lambda self, x: npx.cond(x > 0, lambda: x * read(), x.copy)),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("make", READS)
def test_a_change_between_calls_is_seen(make, reader, monkeypatch):
    read, put = make(monkeypatch)
    block = READERS[reader](read)
    block.hybridize()
    assert [block(np.ones(1)).item() for _ in range(2)] == [1, 1]
    put(3.0)
    assert [block(np.ones(1)).item() for _ in range(2)] == [3, 3]
    assert traces(block) == 2


def test_a_class_attribute_of_the_block_is_seen():
    block = hybridized(lambda self, x: x / self.temperature)
    for temperature in (1, 4):
        type(block).temperature = temperature
        assert block(np.ones(1)).item() == 1 / temperature
    assert debug.retraces(block).rows[-1][2] == "temperature changed"


def test_what_forward_does_not_read_may_change():
    block = hybridized(lambda self, x: x * self.config.scale, config=Config())
    for epoch in range(3):
        block.config.epoch, block.config.scale = epoch, float("1.5")
        random.random()
        assert block(np.ones(1)).item() == 1.5
    assert traces(block) == 1


def both_ways(make, calls=6):
    """The results of some calls, eagerly and hybridized, and the warnings of the latter."""
    found = []
    for active in (False, True):
        random.seed(0)
        onp.random.seed(0)
        mx.random.seed(0)
        block = make()
        block.hybridize(active)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found.append([block(np.arange(3.0) + n).tolist() for n in range(calls)])
    onp.testing.assert_allclose(found[1], found[0], rtol=1e-6)
    return block, [str(each.message) for each in caught]


def _counting(self, x):
    self._step += 1
    return x * self._step


def _rotating(self, x):
    self.order.reverse()
    return x * self.order[0]


def _counting_in_an_object(self, x):
    self.config.epoch += 1
    return x * self.config.epoch


def _replacing_an_object(self, x):
    self.config = Config(self.config.scale + 1)
    return x * self.config.scale


def _rebinding_in_a_loop(self, x):
    total = np.zeros(())

    def step(row, state):
        nonlocal total
        total = total + row
        return total, state

    return npx.foreach(step, x, np.zeros(1))[0]


def _counting_in_a_loop(self, x):
    steps = []
    rows = npx.foreach(lambda row, s: (steps.append(1) or row, s), x, np.zeros(1))[0]
    return rows * len(steps)


def _appending_in_a_branch(self, x):
    taken = []
    npx.cond(x[0] > 2, lambda: taken.append(x) or x, lambda: taken.append(-x) or x)
    return taken[-1]


def _drawing_in_a_loop(self, x):
    return npx.foreach(lambda row, s: (self.inner(row), s), x, np.zeros(1))[0]


def _masking_in_a_loop(self, x):
    with autograd.train_mode():
        rows, _ = npx.foreach(self.cell, x.reshape(3, 1, 1), self.cell.begin_state(1))
    self.cell.reset()
    return rows


MOVING = {
    "counter": lambda: block_of(_counting, _step=0),
    "order": lambda: block_of(_rotating, order=[1, 2]),
    "field": lambda: block_of(_counting_in_an_object, config=Config()),
    "object": lambda: block_of(_replacing_an_object, config=Config()),
    "random": lambda: block_of(lambda self, x: x * random.random()),
    "numpy": lambda: block_of(lambda self, x: x * np.array(onp.random.rand(3))),
    "generator": lambda: block_of(lambda s, x: x * s.rng.random(), rng=onp.random.default_rng(0)),
    "iterator": lambda: block_of(lambda self, x: x * next(self.rates), rates=itertools.count()),
    "nonlocal": lambda: block_of(_rebinding_in_a_loop),
    "steps": lambda: block_of(_counting_in_a_loop),
    "branch": lambda: block_of(_appending_in_a_branch),
    "loop": lambda: block_of(_drawing_in_a_loop, inner=chain(MOVING["random"]())),
}


@pytest.mark.parametrize("name", MOVING)
def test_state_that_moves_gives_the_eager_result_and_a_warning(name):
    block, (*_, warning) = both_ways(MOVING[name])
    assert "runs eagerly" in warning
    assert f"{__file__}:" in warning
    assert traces(block) == 3


def test_a_cell_may_keep_its_mask_over_a_loop():
    def make():
        cell = gluon.rnn.RNNCell(6, input_size=1)
        return block_of(
            _masking_in_a_loop, cell=gluon.rnn.VariationalDropoutCell(cell, drop_outputs=0.5)
        )

    assert "changes VariationalDropoutCell." in both_ways(make)[1][0]


@pytest.mark.parametrize(
    ("start", "is_set", "mark"),
    [
        (dict, lambda s: "a" in s._seen, lambda s: s._seen.update(a=True)),
        (set, lambda s: bool(s._seen), lambda s: s._seen.add("a")),
        (list, lambda s: len(s._seen), lambda s: s._seen.append("a")),
        (int, lambda s: s._seen == 1, lambda s: setattr(s, "_seen", 1)),
        (Defaults, lambda s: hasattr(s._seen, "a"), lambda s: setattr(s._seen, "a", 1)),
    ],
)
@pytest.mark.parametrize("prepare", [False, True])
def test_a_first_call_flag_costs_one_more_trace(start, is_set, mark, prepare):
    def forward(self, x):
        if not is_set(self):
            self.shift[:] = x
            mark(self)
        return x - self.shift

    def make():
        block = block_of(forward, shift=np.zeros(3), _seen=start())
        if prepare:  # neither of these makes a call
            block.optimize_for(np.ones(3))
            debug.traced_graph(block, np.ones(3))
        return block

    block, told = both_ways(make)
    assert (traces(block), told) == (2 + prepare, [])


def test_a_tally_warns_and_keeps_the_graph():
    log = []

    def forward(self, x):
        self.calls += 1
        log.append("called")
        return x

    block = hybridized(forward, calls=0)
    with pytest.warns(UserWarning, match="only while tracing") as caught:
        block(np.ones(1))
    told = " ".join(str(each.message) for each in caught)
    assert "changed Custom.calls, at" in told
    assert '`log.append("called")`' in told
    assert {each.filename for each in caught} == {__file__}
    log.clear()
    block(np.ones(1))
    assert (block.calls, log) == (1, [])


def test_arrays_appended_to_an_outer_list_are_real():
    kept = []
    block = hybridized(lambda self, x: kept.append(x + 1) or x)
    with pytest.warns(UserWarning, match="keeps an array in kept"):
        for n in range(4):
            block(np.full(1, n))
    assert [x.item() for x in kept] == [1, 2, 3, 4]
    with pytest.raises(TraceError, match="keeps an array in kept"):
        block.export(None)
    assert len(kept) == 4


def test_a_traced_array_that_leaks_unseen_says_so():
    kept = queue.SimpleQueue()
    hybridized(lambda self, x: kept.put(x + 1) or x)(np.ones(2))
    with pytest.raises(TraceError, match="has no values"):
        kept.get() * 2


@pytest.mark.parametrize("size", [None, 8])
def test_a_table_behind_lru_cache_is_made_once(size):
    def make():
        table = functools.lru_cache(size)(lambda n: np.random.normal(size=n))
        return block_of(lambda self, x: x + table(x.shape[0]))

    block, told = both_ways(make)
    assert (traces(block), told) == (2, [])


def test_export_says_that_it_keeps_one_draw():
    block = hybridized(lambda self, x: x * random.random())
    block(np.ones(1))
    with pytest.warns(UserWarning, match="always do as forward did just now.*draws from random"):
        block.export(None)


@pytest.mark.parametrize("array", [np.ones, mx.nd.ones])
def test_an_array_that_is_given_twice_is_one_object(array):
    block = hybridized(lambda self, query, key: query * 5 if query is key else query + key)
    x, y = array(1), array(1)
    assert [block(*pair).asnumpy()[0] for pair in [(x, x), (x, y), (y, y)]] == [5, 2, 5]


def test_an_array_that_is_given_twice_gets_both_gradients_and_exports_as_two():
    block, x = hybridized(lambda self, a, b: a * b), np.full(1, 3.0)
    x.attach_grad()
    with autograd.record():
        y = block(x, x)
    y.backward()
    assert x.grad.item() == 6
    assert block.export(None)[0].eval(data0=x, data1=x + 1)[0].item() == 12


Pair = collections.namedtuple("Pair", "first second")


def test_dataclasses_and_named_tuples_go_in_and_out():
    def forward(self, given):
        return Frozen(Pair(given.values.first * 2, Slotted(given.values.second)), given.name + "b")

    block = hybridized(forward)
    for n in (1, 2):
        found = block(Frozen(Pair(np.full(1, n), np.full(1, -n))))
        assert (found.values.first.item(), found.values.second.scale.item()) == (2 * n, -n)
        assert (type(found), found.name) == (Frozen, "ab")
    assert traces(block) == 1


@pytest.mark.parametrize("kind", [Config, Slotted])
def test_a_field_of_an_argument_is_set_on_each_call(kind):
    def forward(self, held):
        held.scale = held.scale * 2
        return held.scale + 1

    block, held = hybridized(forward), kind(np.ones(1))
    assert [block(held).item() for _ in range(3)] == [3, 5, 9]
    assert (held.scale.item(), traces(block)) == (8, 1)


def test_a_result_of_another_class_holds_real_arrays():
    block = hybridized(lambda self, x: types.SimpleNamespace(logits=x + 1))
    with pytest.warns(UserWarning, match="leaves arrays in a SimpleNamespace"):
        assert [block(np.full(1, n)).logits.item() for n in range(4)] == [1, 2, 3, 4]


def test_a_fused_optimizer_sees_what_its_formula_reads(monkeypatch):
    class Scaled(mx.optimizer.SGD):
        def formula(self, weight, grad, **scalars):
            return (weight - SCALE * grad,)

    weight, optimizer = np.zeros(2048), Scaled()
    for scale in (1.0, 1.0, 10.0, 100.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        optimizer.update([0], [weight], [np.ones(2048)], [None])
    assert weight[0].item() == -112


@pytest.mark.parametrize("records", [False, True])
def test_deleting_a_block_frees_its_weights_at_once(records):
    def forward(self, x):
        self.last = self.inner(x) * SCALE
        return self.last

    block = hybridized(forward, inner=chain(nn.Dense(4, in_units=4)))
    weight = weakref.ref(block.inner[0].weight.data())
    gc.disable()
    try:
        for rows in (2, 3, 4):
            with autograd.record() if records else autograd.pause():
                block(np.ones((rows, 4)))
        del block
        assert weight() is None
    finally:
        gc.enable()
