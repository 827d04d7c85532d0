"""Whole models in ONNX Runtime. Single operators are checked in the operator table."""

import json

import numpy as onp
import onnx
import pytest

import minigluon as mx
from minigluon import nn, np, npx
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.core.op import Op
from minigluon.gluon import rnn
from minigluon.model_zoo import vision
from minigluon.model_zoo.text.bert import BERTClassifier, BERTEncoder
from minigluon.onnx import FixedAxis, export_block, export_model

from onnx_support import free_axes, operators, runtime
from support import arrays_in, assert_close, block_of, chain, scrambled


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


def normal(*shape):
    return np.random.normal(size=shape)


def assert_matches(file, net, first, *others, tolerance=1e-4):
    run = runtime(file)
    for call in (first, *others):
        inputs = call if isinstance(call, tuple) else (call,)
        expected = arrays_in(net(*inputs))
        for got, want in zip(run(*arrays_in(inputs)), expected, strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, tolerance)


def small_cnn():
    layers = nn.Conv2D(8, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D()
    net = chain(*layers, nn.Conv2D(8, 3), nn.GlobalAvgPool2D(), nn.Dropout(0.5), nn.Dense(5))
    return scrambled(net, normal(2, 3, 8, 8))


def test_layers_become_onnx_layers_with_a_free_batch(file):
    net = small_cnn()
    assert export_block(net, file, normal(1, 3, 8, 8)) == str(file)
    assert operators(file) == [
        *("Conv", "BatchNormalization", "Relu", "MaxPool", "Conv", "GlobalAveragePool"),
        *("Flatten", "Gemm", "Identity"),
    ]
    (output,) = onnx.load(file).graph.output
    assert [x.dim_param or x.dim_value for x in output.type.tensor_type.shape.dim] == [
        "data_axis0",
        5,
    ]
    assert_matches(file, net, normal(1, 3, 8, 8), normal(5, 3, 8, 8))


@pytest.mark.parametrize("name", ["resnet18_v2", "mobilenetv2_0.25"])
def test_zoo_model(name, file):
    net = vision.get_model(name, classes=7)
    net.initialize(mx.init.Xavier(magnitude=6))
    export_block(net, file, normal(1, 3, 32, 32))
    assert_matches(file, net, normal(2, 3, 32, 32))


def test_bert_serves_any_batch_and_length(file):
    net = BERTClassifier(BERTEncoder(50, 16, 32, 2, 2, max_length=20))
    net.initialize(mx.init.Normal(0.3))

    def inputs(batch, length):
        tokens = np.random.randint(0, 50, (batch, length))
        return tokens, tokens % 2, np.random.randint(1, length + 1, (batch,))

    export_block(net, file, *inputs(2, 20), dynamic=[("N", "T"), ("N", "T"), ("N",)])
    assert_matches(file, net, inputs(3, 7), inputs(1, 1), inputs(2, 20))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 2, 1), (2, 3, 1), (1, 2, 0), (3, 2, 0)])
def test_pooling_at_any_image_size(kernel, stride, pad, ceil_mode, file):
    window = {"pool_size": kernel, "strides": stride, "padding": pad, "ceil_mode": ceil_mode}
    net = block_of(
        lambda self, x: (np.maximum(self.max(x), -9), self.avg(x), self.inner(x)),
        max=nn.MaxPool2D(**window),
        avg=nn.AvgPool2D(**window),
        inner=nn.AvgPool2D(**window, count_include_pad=False),
    )
    export_block(net, file, normal(1, 2, 6, 6), dynamic=[(None, 2, None, None)])
    assert_matches(file, net, *(normal(2, 2, size, size + 1) for size in (3, 5, 7)))


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (lambda: rnn.LSTM(4, 2, bidirectional=True), "LSTM"),
        (lambda: rnn.GRU(4, 2, layout="NTC"), "GRU"),
        (lambda: rnn.RNN(4, 2, "relu", bidirectional=True), "RNN"),
        (lambda: rnn.RNN(4, 2, "tanh"), "RNN"),
    ],
)
def test_recurrent_layer_is_a_node_per_layer(make, operator, file):
    net = scrambled(chain(make()), normal(3, 2, 5))
    export_block(net, file, normal(3, 2, 5), dynamic=[(None, None, 5)])
    assert operators(file).count(operator) == 2
    assert_matches(file, net, normal(6, 4, 5), normal(1, 1, 5))


def test_recurrent_layer_with_states_and_lengths(file):
    net = rnn.LSTM(4, bidirectional=True, use_sequence_length=True)
    net.initialize(mx.init.Normal(0.5))

    def inputs(time, *lengths):
        batch = len(lengths)
        return normal(time, batch, 5), [normal(2, batch, 4), normal(2, batch, 4)], np.array(lengths)

    shapes = [("T", "N", 5), (2, "N", 4), (2, "N", 4), ("N",)]
    export_block(net, file, *inputs(3, 3, 1), dynamic=shapes)
    assert_matches(file, net, inputs(5, 2, 5, 0))


def test_projected_lstm_falls_back_on_its_formula(file):
    net = scrambled(chain(rnn.LSTM(4, projection_size=3, bidirectional=True)), normal(3, 2, 5))
    export_block(net, file, normal(3, 2, 5), dynamic=[(None, None, 5)])
    assert "Scan" in operators(file)
    assert_matches(file, net, normal(6, 4, 5))


def test_cond_is_if(file):
    def forward(self, x):
        return npx.cond(lambda x: x.sum() > 0, self.dense, lambda x: -x, [x])

    net = block_of(forward, dense=nn.Dense(3, in_units=3))
    export_block(net, file, normal(2, 3))
    assert "If" in operators(file)
    assert_matches(file, net, abs(normal(4, 3)), -abs(normal(1, 3)))


def test_foreach_is_scan_and_may_hold_a_branch(file):
    def forward(self, x, start):
        def step(row, states):
            state = np.tanh(self.dense(row) + states[0])
            (state,) = arrays_in(npx.cond(lambda s: s.sum() > 0, abs, lambda s: s * 2, [state]))
            return state.reshape(x.shape[1], -1) * x.shape[0], [state]

        return npx.foreach(step, x, [start])

    net = block_of(forward, dense=nn.Dense(3, in_units=2))
    export_block(net, file, normal(4, 2, 2), normal(2, 3), dynamic=[(None, None, 2), (None, 3)])
    assert {"Scan", "If"} <= set(operators(file))
    assert_matches(file, net, (normal(7, 5, 2), normal(5, 3)), (normal(1, 1, 2), normal(1, 3)))


def test_while_loop_is_loop_with_zeros_for_steps_not_taken(file):
    def forward(self, x):
        return npx.while_loop(
            lambda x: x.max() < 20, lambda x: ([x + 1], [x * 2]), [x], max_iterations=4
        )

    net = block_of(forward)
    export_block(net, file, np.ones((2, 3)))
    assert "Loop" in operators(file)
    assert_matches(file, net, *(np.full((5, 3), start) for start in (0.1, 6.0, 30.0)))


@pytest.mark.parametrize("calib_mode", ["naive", "none"])
def test_int8_is_quantize_and_dequantize(calib_mode, file):
    x = normal(8, 3, 8, 8)
    data = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x), batch_size=4)
    net = mx.contrib.quantization.quantize_net(
        small_cnn(), calib_data=data, calib_mode=calib_mode, quantize_mode="full"
    )
    export_block(net, file, x[:1])
    assert {"QuantizeLinear", "Conv"} <= set(operators(file))
    weights = [x for x in onnx.load(file).graph.initializer if len(x.dims) == 4 and x.dims[1] > 1]
    assert {each.data_type for each in weights} == {onnx.TensorProto.INT8}
    assert_matches(file, net, x, tolerance=0.02)  # a rounding may fall the other way


def test_sizes_in_user_code_stay_free(file):
    def forward(self, x):
        batch, length, _ = x.shape
        halves = x.reshape(batch * length, -1)[: batch * length // 2]
        return halves / length**0.5, np.arange(length) % batch, np.zeros((batch, length - 1))

    net = block_of(forward)
    export_block(net, file, normal(2, 4, 3), dynamic=[(None, None, 3)])
    assert_matches(file, net, normal(3, 5, 3))


def test_a_size_that_depends_on_the_data(file):
    net = block_of(
        lambda self, x: self.dense(x[x[:, 0] > 0]).mean(0), dense=nn.Dense(2, in_units=3)
    )
    export_block(net, file, normal(4, 3), dynamic=False)
    assert_matches(file, net, np.array([[1, 2, 3], [-1, 0, 0], [2, 1, 1], [-3, 1, 1]]))


def test_a_size_that_python_reads_is_refused(file):
    net = block_of(lambda self, x: x / len(x))
    with pytest.raises(FixedAxis, match=r"axis 0 of the input 'data'.*test_onnx.py"):
        export_block(net, file, normal(2, 3))
    assert not file.exists()
    export_block(net, file, normal(2, 3), dynamic=False)
    assert free_axes(file) == [[]]
    assert_matches(file, net, normal(2, 3))


def test_a_formula_that_follows_a_size_is_refused(file):
    net = block_of(lambda self, x: np.pad(x, 2, "wrap"))
    with pytest.raises(FixedAxis, match="pad takes another form"):
        export_block(net, file, normal(4))


def test_a_formula_that_needs_plain_numbers_exports_with_fixed_sizes(file):
    scaled = Op("by_length", formula=lambda x: x * int.__mul__(x.shape[0], 2), in_files=False)
    net = block_of(lambda self, x: scaled(x))
    with pytest.raises(FixedAxis, match="by_length takes another form"):
        export_block(net, file, normal(3))
    export_block(net, file, normal(3), dynamic=False)
    assert_close(runtime(file)(np.ones(3))[0], [6, 6, 6])


def test_a_shared_weight_is_stored_once(file):
    net = block_of(lambda self, x: self.dense(self.dense(x)), dense=nn.Dense(3, flatten=False))
    export_block(net, file, normal(1, 2, 3))
    assert [list(each.dims) for each in onnx.load(file).graph.initializer] == [[3], [3, 3]]
    assert_matches(file, net, normal(4, 2, 3))


def test_a_branch_on_a_size_is_checked_when_the_model_runs(file):
    net = block_of(lambda self, x: x + 1 if x.shape[0] < 10 else x - 1)
    export_block(net, file, normal(2, 3))
    assert_matches(file, net, normal(9, 3))
    with pytest.raises(Exception, match=r"a size steered Python at test_onnx.py"):
        runtime(file)(normal(10, 3))


def test_first_axes_that_cannot_vary_stay_fixed(file):
    net = block_of(lambda self, x, w, scale: (x @ w).T * scale.reshape(-1, 1))
    export_block(net, file, normal(2, 3), normal(3, 4), normal(4))
    assert free_axes(file) == [[0], [], []]


def test_unsupported_operators_are_all_listed_and_the_old_file_stays(file):
    file.write_bytes(b"old")
    net = block_of(lambda self, x: np.linalg.inv(np.linalg.cholesky(x)) + np.cumprod(x, 0))
    with pytest.raises(UnsupportedError, match="no ONNX form: cholesky, inv, cumprod"):
        export_block(net, file, np.eye(2), dynamic=False)
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x + np.random.normal(size=x.shape),
        lambda x: x + np.random.uniform(size=x.shape),
        lambda x: x + np.random.randint(0, 1000, x.shape),
        lambda x: npx.dropout(x, 0.5, mode="always"),
    ],
)
def test_a_draw_of_a_fixed_shape_is_new_on_each_run(draw, file):
    export_block(block_of(lambda self, x: draw(x)), file, np.ones(100), dynamic=False)
    run = runtime(file)
    assert (run(np.ones(100))[0] != run(np.ones(100))[0]).sum() > 25


def test_a_draw_that_onnx_lacks_is_not_made_a_constant(file):
    net = block_of(lambda self, x: x + np.random.gamma(2.0, size=3))
    with pytest.raises(UnsupportedError, match="no ONNX form: standard_gamma"):
        export_block(net, file, np.ones(3), dynamic=False)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers_at_the_ends_of_their_range(dtype, file):
    limits = onp.iinfo(dtype)
    numbers = [limits.min, limits.min + 1, limits.max, limits.max - 1, 0, 1, 3, limits.bits - 1, 64]
    a = onp.array(numbers + [-1, -3] * (limits.min < 0), dtype)

    def results(module, a):
        column = a[:, None]
        found = [module.sort(a), module.unique(a), column << a, column >> a]
        if dtype == "uint64":  # ONNX Runtime lacks the rest
            return found
        return [*found, column // a, column % a, module.fmod(column, a)]

    export_block(block_of(lambda self, a: results(np, a)), file, np.array(a, dtype), dynamic=False)
    with onp.errstate(all="ignore"):
        expected = results(onp, a)
    for got, want in zip(runtime(file)(a), expected, strict=True):
        onp.testing.assert_array_equal(got, want)


def test_infinite_operands(file):
    net = block_of(lambda self, x: [np.arctan2(x[:, None], x), x[2:, None] // x[:2]])
    x = np.array([onp.inf, -onp.inf, -2, 0, 3])
    export_block(net, file, x, dynamic=False)
    assert_matches(file, net, x)


def test_images_shrink_with_the_cubic_filter(file):
    net = block_of(lambda self, x: mx.image.imresize(x, 7, 6, interp=2))
    export_block(net, file, normal(30, 22, 3), dynamic=[(None, None, 3)])
    assert_matches(file, net, normal(30, 22, 3), normal(4, 9, 3))


def test_nearest_resizing_picks_the_same_pixels(file):
    net = block_of(lambda self, x: mx.image.imresize(x, 27, 14, interp=0))
    export_block(net, file, normal(5, 4, 3), dynamic=[(None, None, 3)])
    assert_matches(file, net, *(normal(n, n + 19, 3) for n in range(2, 40)))


def test_equal_draws_stay_apart(file):
    net = block_of(lambda self, x: [np.random.uniform(size=(x.shape[0], 500)) for _ in "ab"])
    export_block(net, file, normal(2))
    first, second = runtime(file)(normal(4))
    assert_close([first.mean(), (first * second).mean()], [1 / 2, 1 / 4], 0.03)


@pytest.mark.parametrize("large_model", [False, True])
def test_a_failed_save_leaves_the_previous_model(large_model, file, monkeypatch):
    first, second, x = small_cnn(), small_cnn(), normal(1, 3, 8, 8)
    export_block(first, file, x, large_model=large_model)

    def replace(source, target, replace=mx.core.files.os.replace):
        if target == str(file):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.replace", replace)
        export_block(second, file, x, large_model=large_model)
    assert_matches(file, first, x)
    export_block(second, file, x, large_model=large_model)
    assert_matches(file, second, x)
    assert len(list(file.parent.iterdir())) == 1 + large_model


def test_export_model_takes_files_or_objects(tmp_path, file, capsys):
    net, x = small_cnn(), normal(2, 3, 8, 8)
    net.hybridize()
    net(x)
    symbol_file, params_file = net.export(tmp_path / "é")
    assert export_model(symbol_file, params_file, [x.shape], onp.float32, file) == str(file)
    assert free_axes(file) == [[]]
    assert_matches(file, net, x)
    assert not onnx.load(file).graph.value_info

    mx.contrib.onnx.export_model(
        *net.export(None),
        input_shape=[x.shape],
        input_type=["float32"],
        onnx_file_path=file,
        verbose=True,
        dynamic=True,
        dynamic_input_shapes=[(None, 3, None, 8)],
        run_shape_inference=True,
    )
    assert_matches(file, net, normal(3, 3, 11, 8))
    assert onnx.load(file).graph.value_info
    assert "Conv(data, " in capsys.readouterr().err


def test_variables_of_one_name_are_one(file):
    var = mx.sym.var
    symbol = var("x") * var("w") + var("x") * 10 + var("w")
    export_model(symbol, {"w": np.array([2])}, [(1,)], onnx_file_path=file)
    assert_close(runtime(file)(np.array([3]))[0], [38])


def test_a_checkpoint_needs_no_label(file):
    hidden = mx.sym.FullyConnected(mx.sym.var("image"), num_hidden=3, name="fc")
    weight, x = onp.arange(6, dtype="float32").reshape(3, 2), onp.array([[1, -1]], "float32")
    params = [{"arg:fc_weight": mx.nd.array(weight)}, {"fc_bias": onp.zeros(3, "float32")}]
    export_model(mx.sym.SoftmaxOutput(hidden, name="prob"), params, [(1, 2)], onnx_file_path=file)
    graph = onnx.load(file).graph
    assert [each.name for each in (*graph.input, *graph.output)] == ["image", "prob"]
    assert_close(runtime(file)(x)[0], [[1 / 3] * 3])
    with pytest.raises(ArgumentError, match=r"\['image', 'fc_bias'\]"):
        export_model(hidden, params[0], [(1, 2)], onnx_file_path=file)


def test_names_from_a_file_may_clash(tmp_path, file):
    nodes = [
        {"op": "null", "name": "x", "inputs": []},
        {"op": "relu", "name": "x", "inputs": [[0, 0, 0]]},
    ]
    heads = [[1, 0, 0], [1, 0, 0], [0, 0, 0]]
    (tmp_path / "s.json").write_text(json.dumps({"nodes": nodes, "arg_nodes": [0], "heads": heads}))
    export_model(tmp_path / "s.json", {}, [(2,)], onnx_file_path=file)
    assert_close(runtime(file)(np.array([-1, 1])), [[0, 1], [0, 1], [-1, 1]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dynamic": [(None, 4)]}, ShapeError, r"expected \[\(2, 3\)\]"),
        ({"dynamic": [(None,)]}, ShapeError, r"expected \[\(2, 3\)\]"),
        ({"dynamic": [("N", "N")]}, ShapeError, "named 'N' differ"),
        ({"dynamic": [(2, None)]}, FixedAxis, "axis 1 of the input 'data'"),
        ({"input_names": ["a", "b"]}, ArgumentError, "expected 1 names"),
        ({"output_names": ["data"]}, ArgumentError, "names that all differ"),
    ],
)
def test_bad_options(options, error, message, file):
    with pytest.raises(error, match=message):
        export_block(chain(nn.Dense(2, in_units=3)), file, normal(2, 3), **options)
