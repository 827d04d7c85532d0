"""A weight that has been packed gives up its memory, and nobody can tell but by that."""

import copy
import pickle
import weakref

import numpy as onp
import pytest

from minigluon import autograd, gluon, nn, np, npx
from minigluon.core.dormant import Dormant

from support import assert_close

X = onp.random.default_rng(0).normal(size=(5, 256)).astype("float32")


@pytest.fixture
def net():
    net = nn.Dense(512, in_units=256, use_bias=False)
    net.initialize()
    net.values = net.weight.data().asnumpy()
    net.hybridize()
    return net


def asleep(net):
    net(np.array(X))
    assert type(net.weight.data()) is Dormant
    return net.weight.data()


def test_the_memory_stays_free_over_sizes_and_new_graphs(net):
    memory = weakref.ref(net.weight.data()._data)
    weight = asleep(net)
    assert memory() is None
    for rows in (2, 3, 4, 1):
        net.hybridize() if rows == 4 else None
        assert_close(net(np.array(X[:rows])), X[:rows] @ net.values.T)
    assert (weight.shape, weight.size, weight.dtype) == ((512, 256), 1 << 17, "float32")
    assert type(weight) is Dormant


@pytest.mark.parametrize(
    "read",
    [
        lambda w: w,
        lambda w: w + 0,
        lambda w: np.zeros(()) + w,
        lambda w: w[:],
        lambda w: np.concatenate([w]),
        lambda w: w.as_nd_ndarray(),
        copy.deepcopy,
        lambda w: pickle.loads(pickle.dumps(w)),
        np.from_dlpack,
    ],
)
def test_reading_gives_the_very_values(net, read):
    weight = asleep(net)
    net.hybridize(False)  # the graph goes, and the packed copy has to stay
    assert (read(weight).asnumpy() == net.values).all()
    assert type(weight) is np.ndarray


@pytest.mark.parametrize("write", ["item", "in place", "set_data", "step"])
def test_writing_reaches_the_graph(net, write):
    weight, x = asleep(net), np.array(X)
    net(x), net(x)
    if write == "item":
        weight[...] = net.values + 1
    elif write == "in place":
        weight += 1
    elif write == "set_data":
        net.weight.set_data(net.values + 1)
    else:
        with autograd.record():
            y = -net(np.ones((1, 256)))
        y.backward()
        gluon.Trainer([net.weight], "sgd", {"learning_rate": 1}).step(1)
    assert_close(net(x), X @ (net.values + 1).T)
    assert type(weight) is np.ndarray


@pytest.mark.parametrize("alias", [lambda w: w[:], np.ndarray.as_nd_ndarray, np.from_dlpack])
def test_a_weight_with_an_alias_keeps_its_memory(net, alias):
    other, x = alias(net.weight.data()), np.array(X)
    net(x)
    other[...] = 0
    assert not net(x).any()


@pytest.mark.parametrize("name", ["a.params", "a.safetensors", "a-0000.params"])
def test_saving_and_loading_restore_nothing_for_long(net, name, tmp_path):
    weight, path = asleep(net), tmp_path / name
    net.export(tmp_path / "a") if "0000" in name else net.save_parameters(path)
    assert type(weight) is Dormant
    assert (next(iter(npx.load(path).values())).asnumpy() == net.values).all()
    net.load_dict({"weight": np.array(net.values + 1)})
    assert_close(net(np.array(X)), X @ (net.values + 1).T)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_filters_of_a_convolution_are_restored(groups):
    layer = nn.Conv2D(128, 3, 2, groups=groups, in_channels=128)
    layer.initialize()
    values = layer.weight.data().asnumpy()
    layer.hybridize()
    layer(np.ones((1, 128, 5, 5)))
    assert (layer.weight.data().asnumpy() == values).all()
