"""What the converter makes of each kind of graph, and of symbols."""

from pathlib import Path

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, nd, nn, np, npx, sym
from minigluon.contrib import quantization
from minigluon.contrib.quantization import quantize_net
from minigluon.core.errors import GradientError
from minigluon.graph.edits import all_nodes
from minigluon.model_zoo.vision.parts import branches
from minigluon.model_zoo.vision.resnet import BasicBlockV1

from support import assert_close, block_of, chain, reimported, scrambled


def converted(net, *inputs, **options):
    """The INT8 block, which is checked to be close to the float one but not equal to it."""
    expected = scrambled(net, *inputs)(*inputs)
    result = quantize_net(net, calib_data=[inputs], **{"calib_mode": "naive", **options})
    assert 1e-5 < abs(result(*inputs) - expected).max() / abs(expected).max() < 0.05
    return result


def stored_floats(block, x):
    """The shapes of the float images that the compiled graph makes."""
    values = [value for node in debug.optimized_graph(block, x).nodes for value in node.outputs]
    return {v.type.shape for v in values if v.type.dtype.kind == "f" and v.type.size > 500}


def operators(block):
    return [node.op.name for node in all_nodes(block._model.graph)]


def conv(channels, size=1, activation="relu"):
    return nn.Conv2D(channels, size, padding=size // 2, activation=activation)


@pytest.fixture
def x():
    return np.random.normal(size=(4, 8, 9, 9))


def test_a_concatenation_and_pooling_stay_in_integers_of_one_scale(x):
    fire = branches(conv(8), conv(8, 3, None))
    pools = nn.MaxPool2D(2, ceil_mode=True), nn.Dropout(0.5), nn.Flatten()
    block = converted(chain(conv(8), fire, *pools, nn.Dense(3)), x)
    assert stored_floats(block, x) == set()
    attrs = block.export(None)[0].attr_dict()
    first, second = (attrs[f"1.{name}.quantize_to_range"] for name in ("0.act", "1"))
    assert first == second
    assert float(first["min_calib_range"]) < 0 < float(first["max_calib_range"])


def test_residual_blocks_store_no_floats(x):
    blocks = BasicBlockV1(8, 1, False, in_channels=8), BasicBlockV1(16, 1, True, in_channels=8)
    block = converted(chain(conv(8), *blocks, nn.Dense(3)), x)
    assert stored_floats(block, x) == set()
    assert operators(block).count("dequantize") == 2


def test_average_pooling_reads_integers_unless_it_is_excluded(x):
    net = chain(conv(8), nn.AvgPool2D(2, ceil_mode=True), nn.Dense(3))
    assert operators(converted(net, x)).count("dequantize") == 1
    assert "dequantize" not in operators(converted(net, x, exclude_operators=["Pooling"]))


@pytest.mark.parametrize("function", [npx.relu, np.square, np.abs, np.exp])
def test_a_function_after_a_dense_layer_is_fused(function):
    members = {"first": nn.Dense(32), "last": nn.Dense(2)}
    net = block_of(lambda self, x: self.last(function(self.first(x))), **members)
    x = np.random.uniform(-1, 1, (32, 8))
    assert stored_floats(converted(net, x), x) == set()


def test_an_output_that_a_layer_also_reads_keeps_its_floats(x):
    def forward(self, x):
        pooled = self.pool(x)
        return pooled, self.last(pooled)

    net = scrambled(block_of(forward, pool=nn.MaxPool2D(), last=nn.Dense(2)), x)
    assert_close(quantize_net(net, calib_data=[x], calib_mode="naive")(x)[0], net(x)[0], 0)


def test_no_gradient_passes_any_part_of_a_concatenation():
    net = block_of(lambda self, a, b: self.last(np.concatenate([a, b], 1)), last=nn.Dense(2))
    a, b = np.random.normal(size=(3, 4)), np.random.normal(size=(3, 4))
    block = converted(net, a, b)
    b.attach_grad()
    with autograd.record():
        y = block(a, b)
    with pytest.raises(GradientError, match="quantized network has no gradient"):
        y.backward()


def test_embeddings_and_products_are_quantized_unless_the_mode_is_smart(tmp_path):
    def forward(self, words):
        x = self.table(words)
        scores = npx.softmax(npx.batch_dot(self.query(x), x, transpose_b=True))
        return scores @ x @ self.matrix.data()

    members = {"table": nn.Embedding(9, 8), "query": nn.Dense(8, flatten=False)}
    net = block_of(forward, matrix=nn.Parameter(shape=(8, 3)), **members)
    words = np.random.randint(0, 9, (4, 6))
    full, smart = (converted(net, words, quantize_mode=mode) for mode in ("full", "smart"))
    assert {"quantized_batch_dot", "dynamic_batch_dot"} <= set(operators(full))
    assert [row.dtype for row in full.report()] == ["int8"] * 5
    in_float = [row.name for row in converted(net, words).report() if row.reason]
    assert in_float == ["batch_dot", "matmul"]
    assert [row.reason is None for row in smart.report()] == [False, True, False, False, True]
    assert_close(reimported(full, tmp_path, words)(words[:1, :3]), full(words[:1, :3]), 0)


@pytest.mark.parametrize("mode", ["naive", "none"])
def test_bodies_of_loops_and_branches_are_quantized(mode, tmp_path):
    def forward(self, x):
        def step(row, state):
            y = npx.cond(
                lambda row: row.sum() > 0, self.above, lambda row: self.norm(self.below(row)), [row]
            )
            return y + state, np.tanh(self.above(y))

        return npx.foreach(step, x, x[0])[0]

    net = block_of(forward, above=nn.Dense(6), below=nn.Dense(6), norm=nn.BatchNorm())
    x = np.random.uniform(size=(4, 3, 6)) * np.array([1, -1, 1, -1]).reshape(4, 1, 1)
    block = converted(net, x, calib_mode=mode)
    form = "dynamic" if mode == "none" else "quantized"
    assert operators(block).count(f"{form}_fully_connected") == 3
    kinds = [p.dtype.name for p in block.collect_params().values() if len(p.shape) == 2]
    assert kinds == ["int8", "int8"]
    assert_close(reimported(block, tmp_path, x)(x[:2]), block(x[:2]), 0)


def test_a_branch_that_calibration_never_takes_finds_its_range_at_run_time():
    def forward(self, x):
        return npx.cond(lambda x: x.sum() > 0, self.above, self.below, [x])

    net = block_of(forward, above=nn.Dense(4, in_units=6), below=nn.Dense(4, in_units=6))
    x = np.random.uniform(size=(3, 6))
    block = converted(net, x)
    assert_close(block(-50 * x), net(-50 * x), 0.03)
    assert [row.range is None for row in block.report()] == [False, True]


def test_an_imported_loop_is_quantized_as_a_block_and_as_a_symbol(tmp_path):
    def forward(self, x):
        return npx.foreach(lambda row, state: (self.step(row + state), state), x, x[0])[0]

    x = np.random.normal(size=(3, 2, 6))
    net = scrambled(block_of(forward, step=nn.Dense(6, in_units=6)), x)
    block = quantize_net(reimported(net, tmp_path, x), calib_data=[x], calib_mode="naive")
    assert "quantized_fully_connected" in operators(block)
    assert_close(block(x), net(x), 0.03)
    checkpoint = mx.model.load_checkpoint(tmp_path / "model", 0)
    symbol, arguments, _ = quantization.quantize_model(
        *checkpoint, calib_mode="naive", calib_data=[x]
    )
    assert_close(symbol.eval(data=x, **arguments)[0].asnumpy(), block(x), 0)
    symbol, arguments, _ = quantization.quantize_model(
        *checkpoint, calib_mode="none", calib_data=[x], quantized_dtype="auto"
    )
    expected = quantize_net(net, calib_data=[x])(x)
    assert_close(symbol.eval(data=x, **arguments)[0].asnumpy(), expected)
    with pytest.raises(ValueError, match="only opened if there is calib_data"):
        quantization.quantize_model(*checkpoint, calib_mode="none")


def test_the_first_format_still_loads_with_the_same_result():
    stem = Path(__file__).parents[1] / "fixtures" / "int8_v1" / "int8_v1"
    block = nn.SymbolBlock.imports(f"{stem}-symbol.json", "data", f"{stem}-0000.params")
    x = np.array(onp.sin(onp.arange(144)).reshape(2, 2, 6, 6), "float32")
    assert_close(block(x), [[0.32209212, -0.28020555], [-0.21853586, -1.2456167]], 1e-6)


@pytest.fixture
def model(x):
    y = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=8, no_bias=True, name="conv")
    y = sym.Activation(sym.BatchNorm(y, name="norm"), "relu", name="act")
    y = sym.Pooling(y, kernel=(2, 2), pool_type="max", name="pool")
    y = sym.BatchNorm(sym.sigmoid(sym.FullyConnected(y, num_hidden=9, name="fc")), name="late")
    y = sym.SoftmaxOutput(sym.FullyConnected(y, num_hidden=5, name="last"), name="softmax")
    shapes, _, state_shapes = y.infer_shape(data=x.shape)
    pairs = zip(y.list_arguments()[1:-1], shapes[1:-1], strict=True)
    arguments = {name: nd.random.uniform(-0.3, 0.3, shape) for name, shape in pairs}
    pairs = zip(y.list_auxiliary_states(), state_shapes, strict=True)
    return y, arguments, {name: nd.random.uniform(0.5, 1, shape) for name, shape in pairs}


def evaluated(symbol, arguments, states, x):
    return symbol.eval(data=x, softmax_label=nd.zeros(len(x)), **arguments, **states)[0].asnumpy()


@pytest.mark.parametrize("mode", ["none", "naive", "entropy"])
def test_quantize_model_converts_a_symbol(model, x, mode, tmp_path):
    text = model[0].tojson()
    data = None if mode == "none" else mx.io.NDArrayIter(x.asnumpy(), onp.zeros(4), batch_size=2)
    result, arguments, states = quantization.quantize_model(
        *model, calib_mode=mode, calib_data=data, excluded_sym_names=["last"]
    )
    assert model[0].tojson() == text
    assert result.list_outputs() == ["softmax_output"]
    assert {n for n, a in arguments.items() if a.dtype == "int8"} == {"conv_weight", "fc_weight"}
    assert set(states) == {"late_moving_mean", "late_moving_var"}
    result.save(tmp_path / "int8.json")
    actual = evaluated(sym.load(tmp_path / "int8.json"), arguments, states, x)
    assert 0 < abs(actual - evaluated(*model, x)).max() < 0.01


def test_a_symbol_can_be_calibrated_by_hand(model, x):
    *quantized, collector = quantization.quantize_graph(*model, calib_mode="naive")
    assert collector.include_layers == ["data", "pool_output", "late_output"]
    with pytest.raises(ValueError, match="a range for no tensor"):
        quantization.calib_graph(*quantized, collector)
    for name in collector.include_layers:
        part = model[0].get_internals()[name]
        arrays = {"data": x, **model[1], **model[2]}
        collector.collect(name, "", part.eval(**{n: arrays[n] for n in part.list_inputs()})[0])
    calibrated = quantization.calib_graph(*quantized, collector, "naive")
    assert float(calibrated[0].attr_dict()["data_quantize"]["max_calib_range"]) == float(x.max())
    assert 0 < abs(evaluated(*calibrated, x) - evaluated(*model, x)).max() < 0.01


def test_a_missing_parameter_of_a_symbol_is_named(model, x):
    del model[1]["fc_bias"]
    with pytest.raises(ValueError, match="'fc_bias' is in neither"):
        quantization.quantize_model(*model, calib_data=[x])


def test_the_operators_make_symbols(x):
    triple = sym.contrib.quantize_v2(sym.var("data"))
    names = "data", "min_data", "max_data"
    weight = sym.var("weight", dtype="int8")
    sums = sym.contrib.quantized_fully_connected(
        weight=weight,
        num_hidden=2,
        no_bias=True,
        name="fc",
        **dict(zip(names, triple, strict=True)),
    )
    y = sym.contrib.dequantize(*sym.contrib.requantize(*sums))
    assert y.infer_shape(data=x.shape)[0] == [x.shape, (2, 648), (1,), (1,)]
    ends = {"fc_min_weight": nd.array([-127]), "fc_max_weight": nd.array([127])}
    (result,) = sym.fromjson(y.tojson()).eval(
        data=x, weight=nd.ones((2, 648), dtype="int8"), **ends
    )
    assert_close(result.asnumpy()[:, 0], x.sum((1, 2, 3)), 0.05)


@pytest.mark.parametrize(("factor", "on_integers"), [(1, True), (1000, False)])
def test_a_wide_part_of_a_concatenation_does_not_coarsen_another_reader(factor, on_integers):
    def forward(self, x, y):
        joint = self.joint(np.concatenate([x, y * factor], 1))
        return self.own(x) + joint / factor + self.third(y)

    net = block_of(forward, own=nn.Dense(4), joint=nn.Dense(4), third=nn.Dense(4))
    block = converted(net, *(np.random.uniform(-1, 1, (16, 8)) for _ in range(2)))
    graph = block._model.graph
    (joined,) = (node for node in graph.nodes if node.op.name == "concatenate")
    is_rounded = graph.producers()[joined.inputs[1]].op.name == "quantize_to_range"
    assert is_rounded == on_integers


def test_an_iterators_fields_go_by_name_and_parameters_may_have_their_roles():
    a, b = (sym.FullyConnected(sym.var(n), num_hidden=2, no_bias=True, name=n * 2) for n in "ab")
    weights = {f"arg:{name}_weight": nd.ones((2, 3)) for name in ("aa", "bb")}
    data = {"a": nd.ones((4, 3)), "b": nd.ones((4, 3)) * 100}
    batches = mx.io.NDArrayIter(data, batch_size=4)
    symbol, arguments, _ = quantization.quantize_model(
        a + b, weights, {}, ["b", "a"], calib_mode="naive", calib_data=batches
    )
    assert_close(symbol.eval(**data, **arguments)[0].asnumpy(), onp.full((4, 2), 303), 1e-4)
