"""`mx.sym`, its executor, and the way between symbols and blocks."""

import copy
import json

import numpy as onp
import pytest

import minigluon as mx
from minigluon import nd, nn, np, sym
from minigluon.core.errors import ArgumentError, FormatError, GradientError, ShapeError

from support import assert_close, block_of, chain, scrambled

x, y = sym.var("x"), sym.var("y")


def network():
    conv = sym.Convolution(x, kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    return sym.FullyConnected(sym.BatchNorm(conv, name="norm").relu(), num_hidden=2, name="dense")


@pytest.mark.parametrize("restore", [lambda s: s, lambda s: sym.fromjson(s.tojson()), copy.copy])
def test_names_attributes_and_shapes(restore):
    net = restore(network())
    weights = ["conv_weight", "norm_gamma", "norm_beta", "dense_weight", "dense_bias"]
    assert net.list_arguments() == ["x", *weights]
    assert net.list_auxiliary_states() == ["norm_moving_mean", "norm_moving_var"]
    assert net.attr_dict()["conv"] == {"kernel": "(3, 3)", "num_filter": "4", "no_bias": "True"}
    assert net.infer_shape(x=(5, 3, 4, 4)) == (
        [(5, 3, 4, 4), (4, 3, 3, 3), (4,), (4,), (2, 16), (2,)],
        [(5, 2)],
        [(4,), (4,)],
    )
    conv = net.get_internals()["conv_output"]
    assert conv.get_children().list_outputs() == ["x", "conv_weight"]
    with pytest.raises(ShapeError, match=r"layer 'conv'.*3 channels"):
        net.infer_shape(x=(5, 3, 4, 4), conv_weight=(4, 2, 3, 3))


def test_what_is_unknown_stays_none():
    both = sym.Group([x + y, sym.var("z").exp()])
    assert both.infer_shape_partial((2, 3)) == ([(2, 3), (2, 3), None], [(2, 3), None], [])
    with pytest.warns(UserWarning, match="shape of z"):
        assert both.infer_shape(x=(2, 3)) == (None, None, None)


def test_dtypes_follow_without_shapes():
    words = sym.Embedding(x, input_dim=5, output_dim=2)
    outputs = sym.Group([words, network()(x=y), y.astype("int8")])
    arguments, results, _ = outputs.infer_type(x="int32", y="float64")
    assert arguments[:4] == [onp.int32, onp.float32, onp.float64, onp.float64]
    assert results == [onp.float32, onp.float64, onp.int8]


def test_split_v2_takes_positions_from_numpy():
    parts = sym.split_v2(x, onp.array([1, 3])).eval(x=nd.arange(4))
    assert [part.asnumpy().tolist() for part in parts] == [[0], [1, 2], [3]]


def test_a_long_chain_needs_no_recursion():
    total = x
    for _ in range(1500):
        total = total + 1
    assert sym.fromjson(total(x=y).tojson()).infer_shape(y=(2,))[1] == [(2,)]


def test_the_executor_writes_adds_or_skips_each_gradient():
    z, unused = sym.var("z"), sym.var("unused")
    args = {name: nd.array([n, 1]) for n, name in enumerate(["x", "y", "z", "unused"], 2)}
    grads = {name: nd.ones(2) for name in args}
    requests = {"x": "write", "y": "add", "unused": "write"}
    executor = (x * y * z + sym.BlockGrad(unused)).bind(mx.cpu(), args, grads, requests)
    with pytest.raises(GradientError, match="forward"):
        executor.backward()
    for is_train in (True, False):
        assert executor.forward(is_train)[0].tolist() == [29, 2]
        executor.backward(nd.array([1, 2]))
    found = {name: array.tolist() for name, array in grads.items()}
    assert found == {"x": [12, 2], "y": [17, 5], "z": [1, 1], "unused": [0, 0]}
    assert executor.grad_dict["z"] is None
    args["z"][:] = 0
    assert executor.forward(unused=onp.array([7, 8]))[0].tolist() == [7, 8]


def test_only_training_updates_the_auxiliary_states():
    executor = sym.BatchNorm(x, momentum=0.5, name="norm").simple_bind(mx.cpu(), x=(2, 1))
    means = []
    for is_train in (False, True):
        executor.forward(is_train, x=nd.array([[2], [6]]))
        executor.backward()
        means.append(executor.aux_dict["norm_moving_mean"].asscalar())
    assert means == [0, 2]
    assert executor.grad_dict["norm_beta"].tolist() == [2]
    assert list(executor.output_dict) == ["norm_output"]


def test_copying_parameters_changes_all_or_nothing():
    executor = (x + y).simple_bind(x=(2,), grad_req="null")
    with pytest.raises(ShapeError, match="'y'"):
        executor.copy_params_from({"x": nd.ones(2), "y": nd.ones(3)})
    assert executor.forward()[0].tolist() == [0, 0]
    executor.copy_params_from({"x": nd.ones(2), "other": nd.ones(1)}, allow_extra_params=True)
    assert executor.forward()[0].tolist() == [1, 1]


def test_a_block_from_symbols_starts_its_parameters_by_their_hints():
    weight = sym.var("w", init=mx.init.Constant(2), lr_mult=0.5)
    dense = sym.FullyConnected(x, weight, num_hidden=2, name="dense")
    block = nn.SymbolBlock([dense, sym.BatchNorm(dense, eps=0) + y], [y, x])
    block.initialize()
    first, second = block(np.ones((1, 2)), np.ones((1, 3)))
    assert (first.tolist(), second.tolist()) == ([[6, 6]], [[7, 7]])
    assert block.params["w"].lr_mult == 0.5
    shared = nn.SymbolBlock(dense, x, block.collect_params())
    assert shared.params["w"] is block.params["w"]


def test_a_block_goes_to_a_symbol_and_back():
    data = np.random.normal(size=(3, 4))
    net = scrambled(chain(nn.Dense(5), nn.BatchNorm(), nn.Dense(2)), data)
    net.hybridize()
    expected = net(data)
    symbol, arrays = net.export(None)
    assert {"arg:0.weight", "aux:1.running_var"} <= set(arrays)
    assert_close(nn.SymbolBlock(symbol, sym.var("data"), arrays)(data), expected)
    named = {name[4:]: array for name, array in arrays.items()}
    assert_close(symbol.softmax().log().eval(data=data, **named)[0], mx.npx.log_softmax(expected))


def test_sizes_and_guards_survive_composition():
    def forward(self, data):
        assert (data * 2).shape[1] == 2
        return (data + 1).reshape(data.shape[0] * 2)

    block = block_of(forward)
    block.hybridize()
    block(np.ones((1, 2)))
    symbol = sym.fromjson(block.export(None)[0](data=x * y).tojson())
    assert symbol.eval(x=nd.ones((2, 2)), y=nd.ones((2, 2)))[0].tolist() == [2] * 4
    with pytest.raises(ShapeError, match="does not hold"):
        symbol.eval(x=nd.ones((2, 3)), y=nd.ones((2, 3)))


def test_a_file_of_the_oldest_kind_opens():
    hints = {"attr": {"lr_mult": "2"}}
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "_MulScalar", "name": "a", "param": {"scalar": "3"}, "inputs": [[0, 0]], **hints},
        {"op": "Reshape", "name": "b", "param": {"target_shape": "(0,2)"}, "inputs": [[1, 0]]},
    ]
    symbol = sym.fromjson(json.dumps({"nodes": nodes, "heads": [[2, 0]]}))
    assert symbol.eval(x=nd.arange(4))[0].tolist() == [[0, 3], [6, 9]]


def test_infer_type_casts_the_float_parameters():
    net = chain(nn.Dense(2))
    net.infer_type(np.ones((1, 3), dtype="float64"))
    assert net(np.ones((1, 3), dtype="float64")).dtype == net[0].bias.dtype == "float64"


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: sym.relu(nd.ones(2)), TypeError, "expected a Symbol"),
        (lambda: sym.relu(sym.Group([x, y])), ArgumentError, "2 outputs"),
        (lambda: bool(x > y), TypeError, "no value"),
        (lambda: sym.var("v", mood="calm"), ArgumentError, "__mood__"),
        (lambda: (x + y).infer_shape(z=(1,)), ArgumentError, "no variable 'z'"),
        (lambda: (x + y).eval(x=nd.ones(1)), ArgumentError, "no array for 'y'"),
        (lambda: (x + y).bind(None, [nd.ones(1)]), ArgumentError, "one for each"),
        (lambda: (x + sym.var("x")).bind(None, [nd.ones(1), nd.zeros(1)]), ArgumentError, "'x'"),
        (lambda: (x + y).simple_bind(x=(1,), grad_req="sum"), ArgumentError, "grad_req"),
        (lambda: sym.dot(x, y).simple_bind(x=(1,)), ShapeError, "shape of y"),
        (lambda: sym.fromjson('{"nodes": [3], "heads": []}'), FormatError, "damaged"),
        (lambda: nn.SymbolBlock(x + y, x + y), ArgumentError, "expected a variable"),
    ],
)
def test_bad_calls_say_why(action, error, message):
    with pytest.raises(error, match=message):
        action()
