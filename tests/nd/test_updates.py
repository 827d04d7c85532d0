"""The update operators, against the optimizers that they stand behind in MXNet."""

import math

import numpy as onp
import pytest

import minigluon as mx
from minigluon import nd, np

from support import assert_close

COMMON = {"wd": 0.2, "rescale_grad": 0.7, "clip_gradient": 0.5}


def corrected(t):
    return 0.1 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t)


def listed(function):
    def update(*arrays, out, lr, wd, t, **options):
        return function(*([x] for x in arrays), [t], [lr], [wd], out=[out], **options)

    return update


# The optimizer and its options; the operator, its number of states, and its options at step t.
ROWS = [
    ("sgd", {}, nd.sgd_update, 0, lambda t: {}),
    ("sgd", {"momentum": 0.8}, nd.sgd_mom_update, 1, lambda t: {"momentum": 0.8}),
    ("nag", {"momentum": 0.8}, nd.nag_mom_update, 1, lambda t: {"momentum": 0.8}),
    ("signum", {"momentum": 0}, nd.signsgd_update, 0, lambda t: {}),
    ("signum", {"momentum": 0.8}, nd.signum_update, 1, lambda t: {"momentum": 0.8}),
    ("adam", {}, nd.adam_update, 2, lambda t: {"lr": corrected(t)}),
    ("rmsprop", {}, nd.rmsprop_update, 1, lambda t: {"rho": 0.9}),
    ("rmsprop", {"centered": True}, nd.rmspropalex_update, 3, lambda t: {"rho": 0.9}),
    ("adagrad", {}, nd.sparse.adagrad_update, 1, lambda t: {"epsilon": 1e-6}),
    ("ftrl", {}, nd.ftrl_update, 2, lambda t: {}),
    ("lamb", {}, listed(nd.contrib.multi_lamb_update), 2, lambda t: {"t": t}),
    ("lans", {}, listed(nd.contrib.multi_lans_update), 2, lambda t: {"t": t}),
]


@pytest.mark.parametrize(("name", "settings", "operator", "count", "options"), ROWS)
def test_an_operator_takes_its_optimizers_steps(name, settings, operator, count, options, rng):
    start, *grads = rng.standard_normal((4, 3, 2)).astype("float32")
    updater = mx.optimizer.get_updater(
        mx.optimizer.create(name, learning_rate=0.1, **COMMON, **settings)
    )
    expected, weight = np.array(start), nd.array(start)
    states = [nd.zeros(start.shape) for _ in range(count)]
    for t, grad in enumerate(grads, 1):
        updater(0, np.array(grad), expected)
        operator(weight, nd.array(grad), *states, out=weight, **COMMON | {"lr": 0.1} | options(t))
    assert_close(weight, expected.asnumpy(), 1e-4)


def test_results_are_those_of_mxnet():
    def arrays(count):
        return [nd.array([1, -2]) / (number + 1) for number in range(2)] + [
            nd.array([0.5, 1]) for _ in range(count)
        ]

    assert_close(nd.ftml_update(*arrays(3), lr=0.1, t=2), [0.992094, -1.993014], 1e-4)
    assert_close(nd.contrib.adamw_update(*arrays(2), 0.5, 0.1, 2, wd=0.1), [0.665591, -1.770064])
    assert_close(
        nd.contrib.adabelief_update(*arrays(2), 0.5, 0.1, 2, wd=0.1), [0.862755, -2.165889]
    )
    assert_close(
        nd.multi_lars(*arrays(2)[:1], *arrays(3)[2:], eta=0.1, eps=0.01), [0.066044, -0.099502]
    )


def test_a_float32_copy_keeps_steps_that_float16_would_lose():
    weight, grad, master = nd.ones(1, dtype="float16"), nd.ones(1, dtype="float16"), nd.ones(1)
    for _ in range(10):
        nd.multi_mp_sgd_update(weight, grad, master, lrs=[1e-4], wds=[0], out=weight)
    assert (weight.dtype, weight.asscalar()) == ("float16", onp.float16(0.999))


def test_without_out_only_the_states_change():
    weight, momentum = nd.ones(1), nd.zeros(1)
    results = nd.preloaded_multi_sgd_mom_update(
        weight, nd.ones(1), momentum, nd.ones(1), nd.ones(1)
    )
    assert [x.asscalar() for x in (results, weight, momentum)] == [-1, 1, -2]


@pytest.mark.parametrize(("lazy", "other_row"), [(True, 1), (False, 0.5)])
def test_a_lazy_update_skips_the_rows_without_a_gradient(lazy, other_row):
    grad = nd.sparse.row_sparse_array(([[2]], [1]))
    result = nd.sgd_update(nd.ones((2, 1)), grad, lr=1, wd=0.5, lazy_update=lazy)
    assert result.tolist() == [[other_row], [-1.5]]


@pytest.mark.parametrize("scale", [0, math.inf, math.nan])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_changes_nothing(scale):
    weight, *others = arrays = [nd.ones(1) for _ in range(4)]
    nd.contrib.adamw_update(weight, *others, nd.array([scale]), lr=1, eta=1, wd=1, out=weight)
    assert [x.asscalar() for x in arrays] == [1] * 4
