"""Recurrent cells and layers. The operator table checks `npx.rnn` against NumPy, so here the cells
are held to the fused layers.
"""

import json

import numpy as onp
import pytest

from minigluon import autograd, init, nn, np
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.gluon import rnn

from support import arrays_in, assert_close, block_of, reimported, scrambled


def randn(*shape):
    return np.random.normal(size=shape)


def ready(block, *inputs):
    block.initialize(init.Uniform(0.6))
    return scrambled(block, *inputs) if inputs else block


def stacked(*cells):
    stack = rnn.HybridSequentialRNNCell()
    for cell in cells:
        stack.add(cell)
    return stack


def assert_all_close(actual, expected):
    for got, want in zip(arrays_in(actual), arrays_in(expected), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("lengths", [None, [2, 3, 0]])
@pytest.mark.parametrize(
    ("mode", "layer", "cell", "options"),
    [
        ("rnn_relu", rnn.RNN, lambda: rnn.RNNCell(4, "relu"), {}),
        ("gru", rnn.GRU, lambda: rnn.GRUCell(4), {}),
        ("lstm", rnn.LSTM, lambda: rnn.LSTMCell(4), {}),
        ("lstm", rnn.LSTM, lambda: rnn.LSTMPCell(4, 2), {"projection_size": 2}),
    ],
)
def test_unrolled_cells_equal_the_fused_layer(mode, layer, cell, options, lengths):
    x, lengths = randn(3, 3, 5), lengths and np.array(lengths)
    masked = lengths is not None
    layer = layer(4, 2, layout="NTC", bidirectional=True, use_sequence_length=masked, **options)
    ready(layer, x, None, lengths)
    stack = stacked(*(rnn.BidirectionalCell(cell(), cell()) for _ in range(2)))
    parts = rnn.split_rnn_params(layer.rnn_param.data(), mode, 2, 5, 4, True, **options)
    stack.load_dict({f"{name[1]}.{name[0]}_cell.{name[3:]}": parts[name] for name in parts})
    first = [randn(*state.shape) for state in layer.begin_state(3)]

    def by_cell(states):
        return [state[index] for index in range(4) for state in states]

    x.attach_grad()
    with autograd.record():
        y, last = layer(x, first, lengths)
    y.backward()
    expected = y, by_cell(last), x.grad.copy()
    with autograd.record():
        y, last = stack.unroll(3, x, by_cell(first), merge_outputs=True, valid_length=lengths)
    y.backward()
    assert_all_close((y, last, x.grad), expected)


@pytest.mark.parametrize("layout", ["TNC", "NTC"])
def test_an_exported_layer_serves_other_lengths_and_batches(layout, tmp_path):
    layer = ready(rnn.LSTM(3, 2, layout, 0.5, True), randn(2, 3, 4))
    x = randn(5, 1, 4)
    expected = layer(x)
    assert_close(reimported(layer, tmp_path, randn(2, 3, 4))(x), expected)
    nodes = json.loads((tmp_path / "model-symbol.json").read_text())["nodes"]
    assert [node["attrs"]["mode"] for node in nodes if node["op"] == "RNN"] == ["lstm"]
    assert not [node["op"] for node in nodes if node["op"].startswith("_minigluon")]


def test_an_exported_unrolling_serves_other_batches_but_not_lengths(tmp_path):
    net = block_of(lambda self, x: self.cell.unroll(x.shape[1], x)[0][-1], cell=rnn.GRUCell(3))
    x = randn(5, 2, 4)
    expected = net(x)
    exported = reimported(net, tmp_path, randn(3, 2, 4))
    assert_close(exported(x), expected)
    with pytest.raises(ShapeError):
        exported(randn(3, 4, 4))


def test_a_sequence_may_come_in_pieces(hybridize):
    x = randn(4, 2, 3)
    layer = ready(rnn.GRU(5, 2), x)
    layer.hybridize(hybridize)
    head, (h,) = layer(x[:2], layer.begin_state(2))
    assert_close(np.concatenate([head, layer(x[2:], h)[0]]), layer(x))


def test_dropout_lies_between_layers_and_only_in_training(hybridize):
    x = randn(2, 2, 3)
    single, double = (ready(rnn.GRU(4, layers, dropout=1), x) for layers in (1, 2))
    double.hybridize(hybridize)
    with autograd.train_mode():
        of_single, of_double, of_other = single(x), double(x), double(x + 1)
    assert_close(of_single, single(x))
    assert_close(of_double, of_other)  # nothing of the input gets through
    assert abs(double(x) - double(x + 1)).max() > 1e-3


def test_clipping_bounds_the_memory_and_can_stop_nan():
    layer = ready(rnn.LSTM(4, state_clip_min=-0.1, state_clip_max=0.2, state_clip_nan=True))
    _, (_, c) = layer(randn(1, 1, 3), [np.zeros((1, 1, 4)), np.array([[[1e6, -1e6, np.nan, 1e6]]])])
    assert_close(c, [[[0.2, -0.1, -0.1, 0.2]]])


def test_nan_in_the_padding_reaches_nothing():
    layer, x = ready(rnn.GRU(2, use_sequence_length=True)), randn(3, 2, 2)
    x[1:, 0] = np.nan
    with autograd.record():
        y = layer(x, sequence_length=np.array([1, 3]))
    y.backward()
    assert np.isfinite(y).all()
    assert np.isfinite(layer.rnn_param.grad()).all()


def test_each_part_gets_its_initializer_and_dtype():
    layer = rnn.LSTM(
        3, input_size=2, projection_size=1, h2h_bias_initializer="ones", dtype="float64"
    )
    layer.initialize(init.Constant(5))
    parts = rnn.split_rnn_params(layer.rnn_param.data(), "lstm", 1, 2, 3, projection_size=1)
    found = {name[3:]: set(part.flatten().tolist()) for name, part in parts.items()}
    weights = {f"{name}_weight": {5} for name in ("i2h", "h2h", "h2r")}
    assert found == weights | {"i2h_bias": {0}, "h2h_bias": {1}}
    assert layer(np.ones((2, 1, 2), "float64")).dtype == "float64"
    assert repr(layer) == "LSTM(2 -> 3, TNC)"


def test_a_cell_takes_other_activations():
    cell = rnn.LSTMCell(1, activation=nn.LeakyReLU(0.5), recurrent_activation="tanh")
    cell.initialize(init.One())
    output, (_, c) = cell(np.array([[-2]]), [np.zeros((1, 1)), np.ones((1, 1))])
    assert_close(c, [[onp.tanh(-2) * (1 - 1)]])
    output, _ = cell(np.array([[2]]), [output, c])
    assert_close(output, [[2 * onp.tanh(2) ** 2]])


def test_infer_shape_takes_mxnets_arguments():
    stack = stacked(rnn.ResidualCell(rnn.GRUCell(3)), rnn.LSTMCell(2))
    stack.infer_shape(0, randn(2, 4, 3), False)
    assert [stack[0].params["i2h_weight"].shape, stack[1].i2h_weight.shape] == [(9, 3), (8, -1)]


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("layout", ["NCW", "NHWC", "NCDHW"])
def test_a_convolution_over_the_whole_input_is_a_dense_cell(kind, layout):
    rank = len(layout) - 2
    shape = tuple(3 if axis == "C" else 2 for axis in layout[1:])
    conv = getattr(rnn, f"Conv{rank}D{kind}Cell")(shape, 4, 2, 1, conv_layout=layout)
    x = randn(2, 3, *shape)
    ready(conv, x[:, 0], conv.begin_state(2))
    dense = getattr(rnn, f"{kind}Cell")(4)
    for name, param in conv.params.items():
        values = param.data()
        dense.params[name].set_data(values.reshape(len(values), -1) if values.ndim > 1 else values)
    flat = [array.reshape(2, 4) for array in arrays_in(conv.unroll(3, x))]
    assert_all_close(flat, dense.unroll(3, x))


def test_a_convolutional_cell_keeps_the_shape_of_its_state():
    cell = rnn.Conv2DGRUCell((1, 7, 6), 2, 3, (3, 5), (1, 0), i2h_dilate=2, h2h_dilate=2)
    y, (h,) = ready(cell).unroll(2, randn(1, 2, 1, 7, 6), merge_outputs=True)
    assert (y.shape, h.shape) == ((1, 2, 2, 5, 2), (1, 2, 5, 2))


class Sum(rnn.HybridRecurrentCell):
    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 200)}]

    def forward(self, inputs, states):
        return inputs + states[0], [inputs + states[0]]


def test_residual_adds_the_valid_inputs():
    cell, x = rnn.ResidualCell(Sum()), np.ones((3, 2, 200))
    y, (h,) = cell.unroll(3, list(x), layout="TNC", valid_length=np.array([3, 1]))
    assert_close(y[:, :, 0], [[2.0, 2], [3, 0], [4, 0]])
    assert_close(h[:, 0], [3.0, 1])
    assert_close(cell.unroll(3, x, layout="TNC")[0][2], cell(x[0], [2 * x[0]])[0])


def in_training(cell, hybridize):
    """The outputs for three steps of ones, in each of two calls: (call, time, features)."""
    net = block_of(lambda self, x: self.cell.unroll(3, x, merge_outputs=True)[0], cell=cell)
    net.hybridize(hybridize)
    x = np.ones((1, 3, 200))
    with autograd.train_mode():
        y = np.concatenate([net(x), net(x)]).asnumpy()
    assert (y[0] != y[1]).any()
    assert_close(net(x)[0, :, 0], [1.0, 2, 3])
    return y


@pytest.mark.parametrize(
    ("options", "courses"),
    [
        ({"drop_inputs": 0.5}, {(0, 0, 0), (2, 4, 6)}),
        ({"drop_outputs": 0.5}, {(0, 0, 0), (2, 4, 6)}),
        ({"drop_states": 0.5}, {(1, 1, 1), (1, 3, 7)}),
        ({"drop_states": 0.5, "drop_inputs": 0.5}, {(0, 0, 0), (2, 2, 2), (2, 6, 14)}),
    ],
)
def test_variational_dropout_keeps_its_masks_for_a_sequence(options, courses, hybridize):
    for y in in_training(rnn.VariationalDropoutCell(Sum(), **options), hybridize):
        assert set(map(tuple, y.T)) == courses


def test_zoneout_keeps_last_values(hybridize):
    y = in_training(rnn.ZoneoutCell(Sum(), zoneout_outputs=0.5), hybridize)[1]
    assert set(map(tuple, y[:2].T)) == {(0, 0), (0, 2), (1, 1), (1, 2)}
    y = in_training(rnn.ZoneoutCell(Sum(), zoneout_states=0.5), hybridize)[1]
    assert set(map(tuple, y.T)) == {(1, 1, 1), (1, 1, 2), (1, 2, 2), (1, 2, 3)}


def test_dropout_cell_draws_for_each_step(hybridize):
    y = in_training(stacked(Sum(), rnn.DropoutCell(0.5)), hybridize)[0]
    assert set(map(tuple, y[:2].T)) == {(0, 0), (0, 4), (2, 0), (2, 4)}


def test_stepping_keeps_a_mask_until_reset(hybridize):
    cell = stacked(rnn.VariationalDropoutCell(Sum(), drop_outputs=0.5))
    cell.hybridize(hybridize)
    x, states = np.ones((1, 200)), cell.begin_state(1)
    with autograd.train_mode():
        first, second = cell(x, states)[0], cell(x, states)[0]
        cell.reset()
        assert (cell(x, states)[0] != first).any()
    assert_close(first, second)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (ready(rnn.GRU(2, input_size=5)), ShapeError, "has 3 features; expected 5"),
        (lambda x: ready(rnn.GRU(2))(x[0]), ShapeError, "time, batch, features"),
        (lambda x: ready(rnn.GRU(2))(x, [x]), ShapeError, r"state 0 .* expected \(1, 2, 2\)"),
        (lambda x: ready(rnn.LSTM(2))(x, [x]), ArgumentError, "list of 2 states"),
        (lambda x: ready(rnn.GRU(2))(x, None, x), ArgumentError, "use_sequence_length"),
        (lambda x: rnn.LSTM(2, state_clip_min=0), ArgumentError, "expected both"),
        (lambda x: rnn.LSTM(2, layout="NCT"), ArgumentError, "layout"),
        (lambda x: ready(rnn.GRUCell(3))(x[0], x[0]), ArgumentError, "list of 1 states"),
        (lambda x: ready(rnn.GRUCell(3))(x[0], [x[0, :1]]), ShapeError, "state 0"),
        (lambda x: ready(rnn.GRUCell(3)).unroll(4, x), ShapeError, "4 steps along axis 1"),
        (lambda x: rnn.BidirectionalCell(Sum(), Sum())(x, []), UnsupportedError, "unroll"),
        (lambda x: rnn.Conv1DRNNCell((2, 5), 2, 3, 2), ArgumentError, "odd"),
        (lambda x: stacked(nn.Dense(2)), TypeError, "recurrent cell"),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action(np.zeros((4, 2, 3)))
