"""Short programs that must give the same results eagerly and hybridized.

A scenario gets a function that makes a block, and yields what it observes.
"""

import array
import collections
import configparser
import contextvars
import dataclasses
import functools
import importlib
import itertools
import logging
import multiprocessing
import operator
import queue
import random
import sys
import types
import warnings
import weakref
from types import SimpleNamespace

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np, npx
from minigluon.core import tree

from support import block_of, chain

SCENARIOS = []


def scenario(traces=None, warning=None):
    """Register a scenario that takes so many traces, and gives this warning or none."""

    def register(function):
        SCENARIOS.append(pytest.param(function, traces, warning, id=function.__name__))
        return function

    return register


def observe(function, active):
    random.seed(0)
    onp.random.seed(0)
    mx.random.seed(0)
    blocks = []

    def make(given, **members):
        blocks.append(given if isinstance(given, nn.Block) else block_of(given, **members))
        blocks[-1].hybridize(active)
        return blocks[-1]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen = []
        for value in function(make):
            arrays, structure = tree.flatten(value)
            seen.append((structure, [(x.dtype, x.asnumpy().round(5).tolist()) for x in arrays]))
    traces = len(blocks[0]._graph_cache.history.entries)
    return seen, traces, " ".join(str(each.message) for each in caught)


def data(length=3):
    return np.arange(float(length)) + 1


def calls(block, count=5):
    return (block(data() + n) for n in range(count))


def around(block, change, *args):
    """Call twice before a change, and twice after it."""
    for n in range(4):
        if n == 2:
            change()
        yield block(*args or [data()])


class Settings:
    scale = 1

    def add(self, x):
        return x + self.scale

    def __mul__(self, x):
        return x * self.scale

    def __get__(self, block, kind):
        return self.scale


@dataclasses.dataclass
class Record:
    scale: object = 1


def reading(forward):
    """Register `forward(x, settings)`, which reads `settings.scale` in a roundabout way."""

    def function(make):
        settings = Settings()
        return around(
            make(lambda self, x: forward(x, settings)), lambda: vars(settings).update(scale=3)
        )

    function.__name__ = forward.__name__
    return scenario(traces=2)(function)


@reading
def added_to_an_item(x, settings):
    y = x * 1
    y[0] += settings.scale
    return y


@reading
def added_to_a_local_of_its_name(x, settings):
    scale = x * 1
    scale += settings.scale
    return scale


@reading
def special_method(x, settings):
    return settings * x


@reading
def pattern(x, settings):
    match settings:
        case Settings(scale=found):
            return x * found


@reading
def attribute_getter(x, settings, get=operator.attrgetter("scale")):
    return x * get(settings)


def scaled_path(x, settings):
    return x * settings.scale


@reading
def computed_global(x, settings, kind="scaled"):
    return globals()[f"{kind}_path"](x, settings)


def holding(name, start, read, change):
    """Register a scenario in which `forward` reads a number from an object, which then changes."""

    def function(make):
        holder = start()
        return around(make(lambda self, x: x * read(holder)), lambda: change(holder))

    function.__name__ = name
    scenario(traces=2)(function)


def parser():
    made = configparser.ConfigParser()
    made["model"] = {"scale": "1"}
    return made


class Lookup(type):
    def get(cls):
        return cls.scale


def single_instance():
    class Single:
        only = None

        def __new__(cls):
            cls.only = cls.only or super().__new__(cls)
            return cls.only

    Single().scale = 1
    return Single


def dispatcher():
    settings, function = Settings(), functools.singledispatch(lambda x: 0)
    function.register(int, lambda x: settings.scale)
    function.settings = settings
    return function


def parameter():
    made = gluon.Parameter("weight", shape=3, init="ones")
    made.initialize()
    return made


def setting(name, value, path=lambda holder: holder):
    return lambda holder: setattr(path(holder), name, value)


holding("user_dict", lambda: collections.UserDict(a=1), lambda h: h["a"], lambda h: h.update(a=3))
holding(
    "chain_map", lambda: collections.ChainMap({"a": 1}), lambda h: h["a"], lambda h: h.update(a=3)
)
holding(
    "parser", parser, lambda h: float(h["model"]["scale"]), lambda h: h.set("model", "scale", "3")
)
holding(
    "context", lambda: contextvars.ContextVar("a", default=1), lambda h: h.get(), lambda h: h.set(3)
)
holding("typed_array", lambda: array.array("f", [1]), lambda h: h[0], lambda h: h.insert(0, 3))
holding(
    "shared_number",
    lambda: multiprocessing.RawValue("d", 1),
    lambda h: h.value,
    setting("value", 3),
)
holding(
    "schedule", lambda: mx.lr_scheduler.CosineScheduler(20), lambda h: h(10), setting("final_lr", 3)
)
holding("key", lambda: {Settings(): 2}, lambda h: max(k.scale for k in h), setting("scale", 3, max))
holding("metaclass", lambda: Lookup("A", (), {"scale": 1}), lambda h: h.get(), setting("scale", 3))
holding("singleton", single_instance, lambda h: h().scale, setting("scale", 3, lambda h: h()))
holding(
    "memo",
    lambda: functools.cache(Settings),
    lambda h: h().scale,
    setting("scale", 3, lambda h: h()),
)
holding("dispatch", dispatcher, lambda h: h(0), setting("scale", 3, lambda h: h.settings))
holding("absent", SimpleNamespace, lambda h, n="a": getattr(h, n, 1), setting("a", 3))
holding("field", Record, lambda h: len("{0.scale}".format(h)), setting("scale", 30))  # noqa: UP030, UP032
holding("method", Settings, lambda h: h.add(1), setting("add", lambda x: 7))
holding(
    "outer_layer", lambda: nn.LeakyReLU(0.1), lambda h: h.forward(-data()), setting("_alpha", 3)
)
holding("outer_parameter", parameter, lambda h: h.lr_mult, setting("lr_mult", 3))
holding("reloaded", lambda: lambda: 1, lambda h: h(), setting("__code__", (lambda: 3).__code__))


@scenario(traces=2)
def read_only_view(make):
    table = {"scale": 1}
    view = types.MappingProxyType(table)
    return around(make(lambda self, x: x * view["scale"]), lambda: table.update(scale=3))


@scenario(traces=2)
def record_as_a_whole(make):
    record, usual = Record(), Record()
    return around(make(lambda self, x: x * (record == usual)), lambda: setattr(record, "scale", 3))


@scenario(traces=2)
def weak_reference(make):
    settings = Settings()
    held = weakref.ref(settings)
    return around(make(lambda self, x: x * held().scale), lambda: setattr(settings, "scale", 3))


@scenario(traces=2)
def descriptor(make):
    settings = Settings()
    block = make(lambda self, x: x * self.factor)
    type(block).factor = settings
    return around(block, lambda: setattr(settings, "scale", 3))


@scenario(traces=2)
def computed_method(make):
    settings = Settings()
    block = make(lambda self, x: getattr(self, f"_{self.mode}_path")(x), mode="fast")
    type(block)._fast_path = lambda self, x: x * settings.scale
    return around(block, lambda: setattr(settings, "scale", 3))


@scenario(traces=2)
def class_as_an_argument(make):
    kind = type("Kind", (), {"scale": 1})
    block = make(lambda self, x, kind: x * kind.scale)
    return around(block, lambda: setattr(kind, "scale", 3), data(), kind)


@scenario(traces=2)
def subclass_of_parameter(make):
    settings = Settings()
    kind = type("Scaled", (gluon.Parameter,), {"scaled": lambda self: self.data() * settings.scale})
    block = make(lambda self, x: x * self.weight.scaled(), weight=kind(shape=3))
    return around(block, lambda: setattr(settings, "scale", 3))


@scenario(traces=2)
def attributes_set_in_bulk(make):
    block = make(lambda self, x: x * self.scale, scale=1)
    return around(block, lambda: vars(block).update(scale=3))


@scenario(traces=2)
def children_edited_directly(make):
    block = make(chain(nn.Activation("relu"), nn.Activation("tanh")))
    return around(block, lambda: block._children.pop("1"))


@scenario(traces=2)
def accumulator_that_is_replaced(make):
    sums = {"x": np.zeros(3)}

    def forward(self, x):
        sums["x"] += x
        return x

    yield from around(make(forward), lambda: sums.update(x=np.zeros(3)))
    yield sums


@scenario(traces=2)
def gradient_buffer_that_is_replaced(make):
    block = make(lambda self, x: x + self.weight.grad(), weight=gluon.Parameter(shape=3))
    yield block(data())
    block.weight.grad_req = "add"
    block.weight.grad()[:] = 3
    yield block(data())


@scenario()
def containers_of_other_classes(make):
    batch = type("Batch", (dict,), {"scale": 1})(x=data())
    batch.scale = 3
    block = make(lambda self, batch, counts: batch["x"] * batch.scale * counts["a"])
    yield block(batch, collections.Counter(a=2))


@scenario()
def exact_type_of_a_number(make):
    block = make(lambda self, x, n: x * n if type(n) is int else x)
    return (block(data(), n) for n in (2, 3, 4))


@scenario()
def arguments_that_are_also_attributes(make):
    def forward(self, x, kept):
        is_repeated, self.last = x is self.last, x
        kept.append(x + 1)
        return x * is_repeated + len(self.kept)

    block, x = make(forward, last=None, kept=[]), data()
    return (block(x, kept) for kept in ([], [], block.kept, block.kept))


@scenario()
def results_that_the_caller_changes(make):
    def forward(self, x):
        self.last = x * 2
        return self.last, onp.zeros(1), {1}

    block = make(forward)
    for _ in range(2):
        y, table, numbers = block(data())
        y[:], table[0] = 0, table[0] + 1
        numbers.add(len(numbers) + 1)
        yield block.last, table.item(), len(numbers)


@scenario()
def result_on_another_device(make):
    found = make(lambda self, x: (x.to_device(mx.cpu(1)) * 2, x * 2))(data())
    return (str(y.device) for y in found)


@scenario()
def dtype_of_a_stored_array(make):
    def forward(self, x):
        y, self.last = x.astype(self.last.dtype), x * 1
        return y

    block = make(forward, last=data())
    return (block(data().astype(dtype)) for dtype in ("f4", "f4", "f8", "f4"))


@scenario(traces=2)
def array_stored_on_an_outer_block(make):
    other = nn.Block()
    block = make(lambda self, x: setattr(other, "last", x * 2) or x)
    return (other.last for _ in calls(block))


# What no graph can do


def eagerly(name, warning, forward, **members):
    def function(make):
        return calls(make(forward, **{name: start() for name, start in members.items()}))

    function.__name__ = name
    scenario(traces=3, warning=warning)(function)


def catching(self, x):
    try:
        return x / float(x.max())
    except Exception:
        return x


def catching_in_a_branch(self, x):
    try:
        return npx.cond(x[0] > 0, lambda: x[:2], lambda: x)
    except ValueError:
        return x


def making_a_layer(self, x):
    dense = nn.Dense(2, in_units=1)
    dense.initialize()
    return dense(x)


def filled_queue():
    made = queue.SimpleQueue()
    for n in range(5):
        made.put(n)
    return made


eagerly("caught_error", "catches this error", catching)
eagerly("caught_in_a_branch", "catches this error", catching_in_a_branch)
eagerly("layer_in_forward", "makes parameters", making_a_layer)
eagerly("exact_type", "use isinstance", lambda self, x: x * (type(x) is np.ndarray))
eagerly("gradient_of_an_argument", "asks for a `grad`", lambda self, x: x * (x.grad is None))
eagerly("queue", "changes numbers", lambda self, x: x * self.numbers.get(), numbers=filled_queue)
eagerly(
    "iterator",
    "draws from",
    lambda self, x: x * sum(itertools.islice(self.numbers, 2)),
    numbers=itertools.count,
)


@scenario(warning="draws from default_rng")
def generator_without_a_seed(make):
    block = make(lambda self, x: x * onp.random.default_rng().random())
    yield len({block(data())[0].item() for _ in range(5)})


@scenario(warning="draws from RandomState")
def generator_whose_seed_is_none(make):
    block = make(lambda self, x: x * onp.random.RandomState(self.seed).rand(), seed=None)
    yield len({block(data())[0].item() for _ in range(5)})


@scenario(warning="draws from random")
def draws_of_an_installed_package(make):
    stats = pytest.importorskip("scipy.stats")
    return calls(make(lambda self, x: x * stats.norm.rvs()))


@scenario()
def mode_that_forward_leaves(make):
    with autograd.pause():
        make(lambda self, x: (autograd.set_training(True), x)[1])(data())
        yield autograd.is_training()


# What needs no new trace


@scenario(traces=1)
def attributes_that_forward_does_not_read(make):
    block = make(lambda self, x: x * self.scale, scale=1.5, step=0, losses=[])
    for y in calls(block):
        block.step, block.scale = block.step + 1, float("1.5")
        block.losses.append(y)
        yield y


@scenario(traces=2)
def flag_that_follows_the_mode(make):
    block = make(lambda self, x: x * self.training)
    for block.training in [True, False] * 3:
        with autograd.record(train_mode=block.training):
            yield block(data())


@scenario(traces=1)
def weights_that_are_frozen_in_turn(make):
    block, x = make(chain(nn.Dense(2, in_units=1))), data()
    x.attach_grad()
    for n, request in enumerate(["null", "write"] * 2):
        block.setattr("grad_req", request)
        block.setattr("lr_mult", n / 3)
        with autograd.record():
            y = block(x)
        y.backward()
        yield x.grad, block[0].weight.data().grad


@scenario(traces=1)
def logger_and_numbered_layers(make):
    logger, settings = logging.getLogger(__name__), SimpleNamespace(scale=2, epoch=0)

    def forward(self, x, n=0):
        logger.debug("called")
        return getattr(self, f"layer{n}")(x) * settings.scale

    for y in calls(make(forward, layer0=nn.Dense(1))):
        settings.epoch += 1
        logger.log(settings.epoch, "a step")
        yield y


@scenario(traces=1)
def layers_and_generators_that_are_the_same_each_time(make):
    def forward(self, x):
        return nn.Activation("tanh")(x) * onp.random.default_rng(self.seed).random()

    for y in calls(make(forward, seed=0)):
        nn.Dense(1)
        yield y


@scenario(traces=1)
def what_only_the_constructor_reads(make):
    settings = SimpleNamespace(epoch=0)

    class Model(nn.Identity):
        def __init__(self):
            super().__init__()
            self.start = settings.epoch

        def forward(self, x):
            return super(Model, self).forward(x) * isinstance(self, Model)  # noqa: UP008

    for y in calls(make(Model())):
        settings.epoch += 1
        yield y


@scenario(traces=3)
def keys_that_forward_does_not_read(make):
    settings = {"sizes": {"scale": 2}, "step": 0, "losses": []}
    block = make(
        lambda self, x: x * settings["sizes"]["scale"] + self.own.get("shift", 0), own=settings
    )
    for y in calls(block, 7):
        settings["losses"].append(y)
        settings["step"] += 1
        settings["sizes"]["scale"] += settings["step"] == 2
        settings |= {"shift": 1} if settings["step"] == 4 else {}
        yield y


@scenario(traces=8)
def flag_for_each_size(make):
    block = make(lambda self, x: x * self.scales.setdefault(len(x), 2), scales={})
    return (block(data(n)) for n in [2, 3, 4, 5] * 3)


@pytest.mark.parametrize(("function", "traces", "warning"), SCENARIOS)
def test_hybridized_agrees_with_eager(function, traces, warning):
    expected, (seen, count, told) = observe(function, False)[0], observe(function, True)
    assert seen == expected
    assert traces in (None, count)
    assert warning in told if warning else not told


def test_modules_that_forward_imports_are_followed(tmp_path, monkeypatch):
    package = tmp_path / "a_project"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "settings.py").write_text("SCALE = 1")
    (package / "model.py").write_text(
        "def forward(self, x):\n    from .settings import SCALE\n    return x * SCALE"
    )
    monkeypatch.syspath_prepend(tmp_path)
    block = block_of(importlib.import_module("a_project.model").forward)
    block.hybridize()
    found = around(block, lambda: setattr(sys.modules["a_project.settings"], "SCALE", 3))
    assert [y[0].item() for y in found] == [1, 1, 3, 3]
