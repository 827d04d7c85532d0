"""Each optimizer against its equations in float64, and the schedules against hand values."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as onp
import pytest
from numpy import sign, sqrt
from numpy.linalg import norm

import minigluon as mx
from minigluon import autograd, gluon, np
from minigluon.lr_scheduler import (
    CosineScheduler,
    FactorScheduler,
    MultiFactorScheduler,
    PolyScheduler,
)

from support import arrays_in, assert_close, block_of

LR, WD, CLIP, B1, B2, EPS = 0.1, 0.2, 0.6, 0.7, 0.8, 0.01
MOMENTS = {"beta1": B1, "beta2": B2, "epsilon": EPS}


def clip(g):
    return onp.clip(g, -CLIP, CLIP)


def moments(s, g):
    s.m, s.v = B1 * s.m + (1 - B1) * g, B2 * s.v + (1 - B2) * g * g
    return s.m / (1 - B1**s.t), s.v / (1 - B2**s.t)


def rate(s):
    return LR * sqrt(1 - B2**s.t) / (1 - B1**s.t)


# Each takes the state, the weight, the gradient as it came, and g = clip(gradient) + wd w.


def sgd(s, w, raw, g):
    s.m = 0.5 * s.m - LR * g
    return w + s.m


def nag(s, w, raw, g):
    s.m = 0.5 * s.m + g
    return w - LR * (g + 0.5 * s.m)


def signum(s, w, raw, g):
    s.m = 0.5 * s.m + 0.5 * g
    return w - LR * (sign(s.m) + 0.3 * w)


def dcasgd(s, w, raw, g):
    moved, s.u = (w - s.u) * (s.t > 1), w
    return sgd(s, w, raw, g + 0.9 * g * g * moved)


def adam(s, w, raw, g):
    moments(s, g)
    return w - rate(s) * s.m / (sqrt(s.v) + EPS)


def adabelief(s, w, raw, g):
    g = clip(raw + WD * w)
    s.m = B1 * s.m + (1 - B1) * g
    s.v = B2 * s.v + (1 - B2) * (g - s.m) ** 2 + EPS
    return w - LR * s.m / (sqrt(s.v) + EPS)


def adamax(s, w, raw, g):
    s.u = onp.maximum(B2 * s.u, abs(g))
    return w - LR * moments(s, g)[0] / (s.u + EPS)


def nadam(s, w, raw, g):
    mu = B1 * (1 - 0.5 * 0.96 ** (0.5 * onp.arange(1, s.t + 2)))
    v = moments(s, g)[1]
    ahead = (1 - mu[-2]) * g / (1 - mu[:-1].prod()) + mu[-1] * s.m / (1 - mu.prod())
    return w - LR * ahead / (sqrt(v) + EPS)


def adagrad(s, w, raw, g):
    s.v = s.v + g * g
    return w - LR * g / (sqrt(s.v) + EPS)


def adadelta(s, w, raw, g):
    moments(s, g)
    delta = sqrt((s.u + EPS) / (s.v + EPS)) * g
    s.u = B2 * s.u + (1 - B2) * delta**2
    return w - LR * delta


def rmsprop(s, w, raw, g):
    moments(s, g)
    return onp.clip(w - LR * g / (sqrt(s.v) + EPS), -0.9, 0.9)


def centered_rmsprop(s, w, raw, g):
    s.m, s.v = B2 * s.m + (1 - B2) * g, B2 * s.v + (1 - B2) * g * g
    s.u = 0.5 * s.u - LR * g / sqrt(s.v - s.m**2 + EPS)
    return w + s.u


def ftrl(s, w, raw, g):
    g = clip(raw)
    s.u, s.v = s.u + g - (sqrt(s.v + g * g) - sqrt(s.v)) / LR * w, s.v + g * g
    return (abs(s.u) > 0.4) * (sign(s.u) * 0.4 - s.u) / ((0.5 + sqrt(s.v)) / LR + WD)


def ftml(s, w, raw, g):
    mean = s.m
    d = (1 - B1**s.t) / LR * (sqrt(moments(s, g)[1]) + EPS)
    s.m, s.u = B1 * mean + (1 - B1) * g - (d - B1 * s.u) * w, d
    return -s.m / d


def lars(s, w, raw, g):
    return sgd(s, w, raw, g * 0.4 * norm(w) / (norm(raw) + WD * norm(w) + EPS))


def lamb(s, w, raw, g):
    m, v = moments(s, clip(raw))
    d = m / (sqrt(v) + EPS) + WD * w
    return w - LR * min(norm(w), 0.5) * d / norm(d)


def lans(s, w, raw, g):
    g = clip(raw / norm(raw))
    m, v = moments(s, g)
    slow, fast = (x / (sqrt(v) + EPS) + WD * w for x in (m, g))
    return w - LR * max(norm(w), 9) * (B1 * slow / norm(slow) + (1 - B1) * fast / norm(fast))


CASES = [
    ("sgd", {}, lambda s, w, raw, g: w - LR * g),
    ("sgd", {"momentum": 0.5}, sgd),
    ("nag", {"momentum": 0.5}, nag),
    ("nag", {"momentum": 0}, lambda s, w, raw, g: w - LR * g),
    ("signum", {"momentum": 0.5, "wd_lh": 0.3}, signum),
    ("signum", {"momentum": 0}, lambda s, w, raw, g: w - LR * (sign(raw) + WD * w)),
    ("dcasgd", {"momentum": 0.5, "lamda": 0.9}, dcasgd),
    ("adam", MOMENTS, adam),
    ("adamw", MOMENTS, lambda s, w, raw, g: adam(s, w, raw, clip(raw)) - rate(s) * WD * w),
    ("adabelief", MOMENTS | {"correct_bias": False}, adabelief),
    ("adamax", MOMENTS, adamax),
    ("nadam", MOMENTS | {"schedule_decay": 0.5}, nadam),
    ("adagrad", {"epsilon": EPS}, adagrad),
    ("adadelta", {"rho": B2, "epsilon": EPS}, adadelta),
    ("rmsprop", {"rho": B2, "epsilon": EPS, "clip_weights": 0.9}, rmsprop),
    ("rmsprop", {"rho": B2, "epsilon": EPS, "momentum": 0.5, "centered": True}, centered_rmsprop),
    ("ftrl", {"lamda1": 0.4, "beta": 0.5}, ftrl),
    ("ftml", MOMENTS, ftml),
    ("lars", {"momentum": 0.5, "eta": 0.4, "epsilon": EPS}, lars),
    ("lamb", MOMENTS | {"upper_bound": 0.5}, lamb),
    ("lans", MOMENTS | {"lower_bound": 9}, lans),
]
every_optimizer = pytest.mark.parametrize(
    ("name", "options"), [*(case[:2] for case in CASES), ("sgld", {})]
)


def parameter(values, dtype="float32", **options):
    param = gluon.Parameter(shape=onp.shape(values), dtype=dtype, **options)
    param.initialize(mx.init.Constant(values))
    return param


def descend(trainer, params, gradients, batch_size=1):
    for gradient in gradients:
        with autograd.record():
            losses = [param.data() * np.array(gradient, param.dtype) for param in params]
        autograd.backward(losses)
        trainer.step(batch_size)


def test_every_optimizer_has_a_case():
    registered = mx.optimizer.Optimizer.opt_registry
    built_in = {name for name, kind in registered.items() if "minigluon" in kind.__module__}
    assert built_in == {case[0] for case in CASES} | {"groupadagrad", "sgld"}


@pytest.mark.parametrize(("name", "options", "equations"), CASES)
def test_steps_follow_the_equations(name, options, equations, rng):
    expected, gradients = rng.normal(size=6), rng.normal(size=(5, 6))
    param = parameter(expected, "float64", lr_mult=2, wd_mult=0.5)
    common = {"learning_rate": LR / 2, "wd": 2 * WD, "clip_gradient": CLIP, "rescale_grad": 2}
    descend(gluon.Trainer([param], name, options | common), [param], 2 * gradients, batch_size=4)
    state = SimpleNamespace(m=0, v=0, u=0)
    for state.t, raw in enumerate(gradients, 1):
        expected = equations(state, expected, raw, clip(raw) + WD * expected)
    assert_close(param.data(), expected, 1e-12)


def test_sgld_adds_fresh_noise_of_variance_lr():
    param = parameter(onp.zeros(20000))
    descend(gluon.Trainer([param], "sgld", {"learning_rate": 0.04}), [param], [10] * 4)
    moved = param.data().asnumpy()
    assert (moved.mean(), moved.var()) == pytest.approx((-4 * 0.2, 4 * 0.04), abs=0.01)


@every_optimizer
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_resuming_is_bit_exact(name, options, dtype, rng, tmp_path):
    gradients = rng.normal(size=(6, 4))
    params = [parameter(rng.normal(size=4), dtype) for _ in range(2)]
    schedule = CosineScheduler(8, base_lr=0.1, warmup_steps=2)
    settings = options | {"lr_scheduler": schedule, "wd": WD, "multi_precision": True}
    trainer = gluon.Trainer(params, name, settings)
    descend(trainer, params, gradients[:3])
    trainer.save_states(tmp_path / "states")
    copies = [parameter(param.data().asnumpy(), dtype) for param in params]
    descend(trainer, params, gradients[3:])

    resumed = gluon.Trainer(copies, name)
    resumed.load_states(tmp_path / "states")
    descend(resumed, copies, gradients[3:])
    for param, copy in zip(params, copies, strict=True):
        assert param.data().asnumpy().tobytes() == copy.data().asnumpy().tobytes()


@every_optimizer
def test_one_traced_formula_serves_every_step(name, options, rng):
    optimizer = mx.optimizer.create(name, wd=WD, clip_gradient=CLIP, **options)
    weight = np.array(rng.normal(size=5), "float32")
    state, unchanged = arrays_in(optimizer.create_state(0, weight)), deepcopy(optimizer)
    block = block_of(lambda block, arrays, scalars: unchanged.formula(*arrays, **scalars))
    block.hybridize()
    for lr in (0.1, 0.0, 0.3):
        optimizer.set_learning_rate(lr)
        arrays = [weight, np.array(rng.normal(size=5), "float32"), *state]
        scalars = optimizer._scalars(0)
        traced = block(arrays, {key: np.array(value) for key, value in scalars.items()})
        weight, *state = expected = optimizer.formula(*arrays, **scalars)
        for actual, wanted in zip(traced, expected, strict=True):
            assert_close(actual, wanted, 1e-4)
    assert len(mx.debug.retraces(block).rows) == 1


@every_optimizer
def test_zero_rates_and_zero_gradients_leave_weights_finite(name, options):
    frozen, zero = parameter([0.5, -0.5], lr_mult=0), parameter([0.0, 0.0])
    descend(gluon.Trainer([frozen, zero], name, options), [frozen, zero], [[0, 0], [0, 1]])
    assert frozen.data().tolist() == [0.5, -0.5]
    assert onp.isfinite(zero.data().asnumpy()).all()


def test_multi_precision_keeps_steps_that_float16_would_lose():
    for multi_precision, expected in ((False, 1), (True, 0.99)):
        param = parameter([1.0], "float16")
        options = {"learning_rate": 1e-4, "multi_precision": multi_precision}
        descend(gluon.Trainer([param], "sgd", options), [param], [1] * 100)
        assert float(param.data()) == pytest.approx(expected, abs=5e-4)


def test_lars_does_not_scale_biases():
    optimizer = mx.optimizer.LARS(0.5, eta=0.1, param_idx2name={0: "fc_weight", 1: "fc_bias"})
    weights = [np.full(1, 4.0), np.full(1, 4.0)]
    mx.optimizer.get_updater(optimizer)([0, 1], [np.full(1, 2.0)] * 2, weights)
    assert_close(np.concatenate(weights), [4 - 0.5 * 0.2 * 2, 4 - 0.5 * 2])


def test_multipliers_by_index_and_by_name():
    optimizer = mx.optimizer.SGD(1, wd=2, param_idx2name={0: "a", 1: "b"})
    optimizer.set_lr_mult({"a": 0.5, 2: 3})
    optimizer.set_wd_mult({"b": 0})
    assert optimizer._get_lrs([0, 1, 2]) == [0.5, 1, 3]
    assert optimizer._get_wds([0, 1, 2]) == [2, 0, 2]


class Remembering(mx.optimizer.Optimizer):
    """In MXNet's style, with every kind of state."""

    calls = 0

    def create_state(self, index, weight):
        return {"sum": np.zeros_like(weight), "seen": [0, onp.ones(1), onp.float32(2)]}

    def step(self, indices, weights, grads, states):
        self._update_count(indices)
        self.calls += 1
        rows = zip(weights, grads, states, self._get_lrs(indices), strict=True)
        for weight, grad, state, lr in rows:
            state["sum"][:] += grad * self.rescale_grad
            state["seen"][0] += 1
            weight[:] -= lr * state["sum"] / state["seen"][0]


def test_a_subclass_trains_and_resumes(tmp_path):
    param = parameter([0.0])
    trainer = gluon.Trainer([param], Remembering(learning_rate=1))
    descend(trainer, [param], [2, 6], batch_size=2)
    trainer.save_states(tmp_path / "states")
    trainer = gluon.Trainer([param], Remembering())
    trainer.load_states(tmp_path / "states")
    descend(trainer, [param], [5])
    assert param.data().tolist() == [-(1 + 2 + 3)]
    assert (trainer.optimizer.calls, trainer.optimizer.num_update) == (3, 3)


def test_an_updater_hands_its_states_on():
    def updater():
        return mx.optimizer.get_updater(mx.optimizer.SGD(1, momentum=0.5))

    first, second, weight = updater(), updater(), np.zeros(1)
    first("w", np.ones(1), weight)
    second.set_states(first.get_states())
    second("w", np.ones(1), weight)
    assert weight.tolist() == [-2.5]
    second.states["w"] = object()
    with pytest.raises(NotImplementedError, match="cannot save a object"):
        second.get_states()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (FactorScheduler(2, 0.5, 0.2, base_lr=1), [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]),
        (MultiFactorScheduler([1, 3], 0.1, base_lr=1), [1, 1, 0.1, 0.1, 0.01]),
        (PolyScheduler(4, 17, 2, final_lr=1), [17, 10, 5, 2, 1, 1]),
        (CosineScheduler(5, 1, 0, 2, 0.2), [0.2, 0.6, 1, 0.75, 0.25, 0, 0]),
        (PolyScheduler(4, 1, 1, warmup_steps=2, warmup_mode="constant"), [0, 0, 1, 0.5, 0]),
    ],
)
def test_schedules(schedule, expected):
    assert [schedule(step) for step in range(len(expected))] == pytest.approx(expected)


def test_only_a_given_learning_rate_replaces_that_of_the_schedule():
    assert mx.optimizer.SGD(lr_scheduler=FactorScheduler(1, base_lr=0.7)).learning_rate == 0.7
    optimizer = mx.optimizer.SGD(0.3, lr_scheduler=FactorScheduler(1, base_lr=0.7))
    assert optimizer.learning_rate == 0.3
    with pytest.raises(mx.MXNetError, match="lr_scheduler"):
        optimizer.set_learning_rate(1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FactorScheduler(0), "step >= 1"),
        (lambda: MultiFactorScheduler([3, 2]), "rising"),
        (lambda: CosineScheduler(2, warmup_steps=2), "more than warmup_steps"),
        (lambda: PolyScheduler(5, warmup_mode="cubic"), "warmup_mode"),
        (lambda: mx.optimizer.create("adamm"), "'adamm'; expected one of"),
    ],
)
def test_bad_options(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_schedule_takes_its_steps_as_an_array():
    assert MultiFactorScheduler(onp.array([2, 4]), 0.5, base_lr=1)(5) == 0.25


def test_float16_weights_without_a_master_copy_warn():
    with pytest.warns(UserWarning, match="multi_precision=True"):
        mx.optimizer.Adam().create_state_multi_precision(0, np.ones(2, "float16"))
