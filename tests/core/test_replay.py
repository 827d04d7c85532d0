"""A call that comes often is replayed, which changes no digit and loses no effect."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, np, npx, probability
from minigluon.core.op import Op
from minigluon.core.replay import OFTEN

TIMES = 2 * OFTEN + 6  # a decomposition comes first, and then its gradient
X = onp.random.default_rng(0).normal(size=(7, 33)).astype("float32")
FUNCTIONS = {
    "softmax": lambda x: npx.softmax(x, axis=0),
    "mean": lambda x: (x.T * 3).mean(1, keepdims=True),
    "norm": lambda x: npx.layer_norm(x, x[0], x[1]),
    "spread": lambda x: np.broadcast_to(x[2], (40, 33)).std(1),
    "dropout": lambda x: npx.dropout(x, 0.3, mode="always"),
    "normal": lambda x: (d := probability.Normal(x, abs(x))).log_prob(d.sample(x.shape).detach()),
    "choice": lambda x: (d := probability.Categorical(33, logit=x)).log_prob(d.sample()),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_gradients_keep_their_bits(name):
    found = set()
    for _ in range(TIMES):
        x = np.array(X)
        mx.random.seed(1)
        plain = FUNCTIONS[name](x)
        x.attach_grad()
        with autograd.record():
            y = FUNCTIONS[name](x)
        y.backward()
        found.add(tuple(each.asnumpy().tobytes() for each in (plain, y, x.grad)))
        plain[...] = 0  # which must reach no constant of the replay
    assert len(found) == 1


def test_draws_go_on():
    normal = probability.Normal(np.zeros(1), np.ones(1))
    assert len({normal.sample().item() for _ in range(2 * TIMES)}) == 2 * TIMES


def test_equal_attributes_are_told_apart():
    x = np.array([-1.0])
    for _ in range(TIMES):
        x.clip(0.0, 1.0)
    assert onp.signbit(x.clip(-0.0, 1.0).item())


def test_a_bad_value_still_raises():
    x = np.arange(3)
    for _ in range(TIMES):
        x.take(np.array([2], "int64"))
    with pytest.raises(IndexError):
        x.take(np.array([3], "int64"))


def test_rules_of_the_user_run_every_time():
    factors = iter(range(3 * TIMES))
    scaled = Op("scaled_by_a_counter", formula=lambda x: x * next(factors), in_files=False)

    class Shifted(probability.Normal):
        def _log_prob(self, x):
            return x * next(factors)

    one = np.ones(1)
    found = [scaled(one).item() for _ in range(TIMES)]
    found += [Shifted(one, one).log_prob(one).item() for _ in range(TIMES)]
    assert found == list(range(2 * TIMES))
