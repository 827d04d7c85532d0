"""`register_op_hook` shows each operator of a hybridized block, and changes no result."""

import pytest

import minigluon as mx
from minigluon import autograd, nn, np

from support import assert_close


def network():
    mx.random.seed(1)
    net = nn.HybridSequential(nn.Dense(4, "relu"), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(2))
    net.initialize()
    net.hybridize()
    return net


def step(net):
    with autograd.record():
        y = net(np.arange(15).reshape(5, 3) / 7)
    y.backward()
    return [y, net[0].weight.grad(), net[1].running_mean.data(), np.random.uniform(size=2)]


def test_training_is_the_same_even_if_the_callback_writes():
    expected, net = step(network()), network()
    net.register_op_hook(lambda name, operator, array: array.__setitem__(..., 0), True)
    for pair in zip(step(net), expected, strict=True):
        assert_close(*pair)


def test_a_hook_comes_and_goes_between_calls():
    net, seen = network(), []
    for rows in (2, 3, 3, 3):
        y = net(np.ones((rows, 3)))
    net.register_op_hook(lambda *row: seen.append(row))
    net(np.ones((3, 3)))
    assert seen[0][:2] == ("node_0_output", "FullyConnected")
    assert_close(seen[-1][2], y)
    seen.clear()
    net.register_op_hook(None)
    net(np.ones((3, 3)))
    assert not seen


def test_a_child_shows_only_its_own_operators():
    net, seen = network(), []
    net[3].register_op_hook(lambda name, *_: seen.append(name), monitor_all=True)
    net(np.ones((2, 3)))
    assert seen == ["node_0_input0", "node_0_input1", "node_0_input2", "node_0_output"]


def test_sizes_from_the_data_are_refused():
    net = nn.HybridLambda(lambda x: x[x > 0])
    net.hybridize()
    net.register_op_hook(print)
    with pytest.raises(mx.MXNetError, match="register_forward_hook"):
        net(np.ones(3))
