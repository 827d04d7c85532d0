"""The compiled update of all weights against the same formula in NumPy."""

import copy

import numpy as onp
import pytest

import minigluon as mx
from minigluon import debug, np
from minigluon.train.optimizers import fused_update

from guard_pages import guard_pages
from support import assert_close

SHAPES = [(40, 33), (33,), (8, 3, 3, 3), (1,), ()]
OPTIMIZERS = [
    *(
        (name, {})
        for name in mx.optimizer.Optimizer.opt_registry
        if name.isalpha() and name != "groupadagrad"
    ),
    ("sgd", {"momentum": 0.9, "clip_gradient": 0.5}),
    ("rmsprop", {"centered": True, "clip_weights": 1.0}),
    ("lamb", {"lower_bound": 0.1, "upper_bound": 3.0}),
]


@pytest.fixture
def programs(monkeypatch):
    """The outcome of each trace."""
    made, traced = [], fused_update._traced
    monkeypatch.setattr(
        fused_update, "_traced", lambda *args: made.append(traced(*args)) or made[-1]
    )
    return made


def train(optimizer, each_step=lambda optimizer, step: None, steps=4, fused=True):
    mx.random.seed(0)
    rng, updater = onp.random.default_rng(0), mx.optimizer.get_updater(copy.deepcopy(optimizer))
    weights = [np.array(rng.standard_normal(shape), "float32") for shape in SHAPES]
    for step in range(steps):
        each_step(updater.optimizer, step)
        grads = [np.array(rng.standard_normal(shape), "float32") for shape in SHAPES]
        with guard_pages() if fused else debug.reference():
            updater(list(range(len(weights))), grads, weights)
    return weights


def check(*args, **kwargs):
    for got, want in zip(train(*args, **kwargs), train(*args, **kwargs, fused=False), strict=True):
        assert_close(got, want, 2e-6)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_every_optimizer_is_traced_once_for_all_rates(name, options, programs):
    optimizer = mx.optimizer.create(name, wd=0.01, rescale_grad=0.5, **options)
    optimizer.set_lr_mult({1: 2.0})

    def schedule(optimizer, step):
        optimizer.set_learning_rate(0.01 / (1 + step))
        optimizer.rescale_grad, optimizer.wd = 1 / (1 + step), 0.01 * step

    check(optimizer, schedule)
    assert len(programs) == 1 and programs[0]


def test_momentum_is_one_kernel_for_each_weight(programs):
    train(mx.optimizer.SGD(momentum=0.9), steps=1)
    (program,) = (version.program for version in programs[0]._executable._versions.compiled)
    assert [step.views[-1].shape for step in program.steps if step.views[-1].size > 1] == SHAPES[:3]


def test_a_schedule_of_momentum_is_followed_without_tracing_for_ever(programs):
    def schedule(optimizer, step):
        optimizer.momentum = 0.5 + min(step, 20) / 100

    check(mx.optimizer.SGD(momentum=0.9), schedule, steps=24)
    assert len(programs) == 9


@pytest.mark.parametrize(
    "rate",
    [
        lambda self, lr: lr / self.num_update,
        lambda self, lr: lr if lr > 0.05 else 0.0,
        lambda self, lr: self.rates.pop(),
        lambda self, lr: vars(self).update(calls=self.calls + 1) or lr / self.calls,
    ],
)
def test_a_formula_that_cannot_be_traced_runs_eagerly(rate, programs):
    class Custom(mx.optimizer.SGD):
        def formula(self, weight, grad, lr, wd, t):
            return (weight - rate(self, lr) * grad,)

    optimizer = Custom()
    optimizer.rates, optimizer.calls = [0.01 * n for n in range(20)], 0
    check(optimizer)
    assert not any(programs)


def test_a_formula_may_change_its_own_rate_in_place():
    class Custom(mx.optimizer.SGD):
        def formula(self, weight, grad, lr, wd, t):
            lr /= 1 - 0.5**t
            return (weight - lr * grad,)

    check(Custom())


@pytest.mark.parametrize("first_step", [0, 2])
def test_a_class_attribute_does_not_stand_in_for_the_optimizers_own(first_step):
    class Custom(mx.optimizer.SGD):
        factors = (1,)

        def formula(self, weight, grad, lr, wd, t):
            return (weight - self.factors[0] * lr * grad,)

    def schedule(optimizer, step):
        if step == first_step:
            optimizer.factors = [3]

    check(Custom(), schedule)


def test_a_weight_given_twice_is_updated_twice():
    weight, grad = np.zeros(2000), np.ones(2000)
    mx.optimizer.get_updater(mx.optimizer.SGD(1.0))([0, 1], [grad, grad.copy()], [weight, weight])
    assert_close(weight, onp.full(2000, -2.0))


def test_a_hybridized_block_sees_the_update():
    net = mx.nn.Dense(64, in_units=64)
    net.initialize(mx.init.Zero())
    net.hybridize()
    trainer, x = (
        mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}),
        np.ones((1, 64)),
    )
    assert_close(net(x), onp.zeros((1, 64)))
    with mx.autograd.record():
        y = net(x)
    y.backward()
    trainer.step(1)
    assert_close(net(x), onp.full((1, 64), -65.0))


def test_a_rate_may_be_an_array():
    check(mx.optimizer.Adam(), lambda optimizer, step: optimizer.set_learning_rate(np.array(0.1)))
