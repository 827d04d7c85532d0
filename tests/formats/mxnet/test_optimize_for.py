"""`optimize_for` on blocks and symbols: the fused nodes that it shows, and users' passes."""

import copy
import json
import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, nd, nn, np, npx, passes, sym
from minigluon.contrib import quantization
from minigluon.contrib.quantization import quantize_net
from minigluon.core.errors import ArgumentError

from support import assert_close, block_of, chain, scrambled

IMAGE, ROWS = (2, 4, 4, 4), (4, 4)


def network(source, shape):
    """A block of an expression in x, convolutions c and d, a dense layer f and BatchNorms."""
    makers = {
        "c": lambda: nn.Conv2D(4, 3, padding=1),
        "d": lambda: nn.Conv2D(4, 1),
        "f": lambda: nn.Dense(4),
        "bn": nn.BatchNorm,
        "bn0": lambda: nn.BatchNorm(axis=0),
        "bn2": lambda: nn.BatchNorm(axis=2),
    }
    used = compile(source, "<net>", "eval").co_names
    layers = {name: make() for name, make in makers.items() if name in used}

    def forward(self, x):
        return eval(source, {"np": np, "npx": npx, "relu": npx.relu, "x": x, **layers})

    x = np.random.normal(size=shape)
    return scrambled(block_of(forward, **layers), x), x


def exported(net, x):
    net.hybridize()
    net(x)
    return net.export(None)


def fused(symbol):
    """The flags of each fused node, by its name."""
    names = [name.removesuffix("_output") for name in symbol.get_internals().list_outputs()]
    attrs = {name: symbol.attr_dict().get(name, ()) for name in names if "sg_" in name}
    return {name: {key for key in keys if key.startswith("with_")} for name, keys in attrs.items()}


CONV, DENSE = "sg_onednn_conv", "sg_onednn_fully_connected"
BN, ACT, SUM, LAST, ELT = "with_bn", "with_act", "with_sum", "with_postsum_act", "with_eltwise"

# fmt: off
FUSIONS = [
    ("c(x)",                              IMAGE, {f"{CONV}_0": set()}),
    ("relu(bn(c(x)))",                    IMAGE, {f"{CONV}_bn_act_0": {BN, ACT}}),
    ("relu(x + bn(c(x)))",                IMAGE, {f"{CONV}_bn_add_act_0": {BN, SUM, LAST}}),
    ("np.sqrt(abs(c(x).clip(0, 6) - 1))", IMAGE, {f"{CONV}_act_0": {ACT}}),
    ("relu(c(x)) + d(x)",                 IMAGE, {f"{CONV}_act_0": {ACT}, f"{CONV}_add_1": {SUM}}),
    ("c(x) + d(x)",                       IMAGE, {f"{CONV}_add_0": {SUM}, f"{CONV}_1": set()}),
    ("np.exp(np.square(f(x)))",           ROWS,  {f"{DENSE}_eltwise_0": {ELT}}),
    ("relu(npx.dropout(f(x)))",           ROWS,  {f"{DENSE}_eltwise_0": {ELT}}),
    ("npx.sigmoid(bn(f(x)) + x)",         ROWS,  {f"{DENSE}_bn_add_eltwise_0": {BN, SUM, ELT}}),
    ("relu(bn(x))",                       IMAGE, {"sg_onednn_batch_norm_relu_0": set()}),
    # What must stay apart
    ("bn(y := c(x)) * y",                 IMAGE, {f"{CONV}_0": set()}),
    ("relu(y := bn(c(x))) * y",           IMAGE, {f"{CONV}_bn_0": {BN}}),
    ("(y := c(x)) + y",                   IMAGE, {f"{CONV}_0": set()}),
    ("bn(relu(c(x)))",                    IMAGE, {f"{CONV}_act_0": {ACT}}),
    ("bn2(c(x))",                         IMAGE, {f"{CONV}_0": set()}),
    ("bn0(f(x))",                         ROWS,  {f"{DENSE}_0": set()}),
    ("npx.softmax(f(x))",                 ROWS,  {f"{DENSE}_0": set()}),
    ("f(x) / x.shape[0]",                 ROWS,  {f"{DENSE}_0": set()}),
]
# fmt: on


@pytest.mark.parametrize(("source", "shape", "expected"), FUSIONS, ids=[row[0] for row in FUSIONS])
def test_fused_symbols_show_their_nodes_and_keep_their_results(source, shape, expected):
    net, x = network(source, shape)
    want = net(x)
    symbol, params = exported(net, x)
    optimized = symbol.optimize_for("ONEDNN", dedup_subgraph=True, skip_infer=True)
    assert fused(optimized) == expected
    assert not fused(symbol)
    assert optimized.list_auxiliary_states() == symbol.list_auxiliary_states()
    with debug.reference():
        for each in (optimized, sym.fromjson(optimized.tojson())):
            assert_close(nn.SymbolBlock(each, "data", params)(x), want)


def test_an_output_is_not_swallowed_and_a_broadcast_is_no_residual():
    x = sym.var("x", shape=IMAGE)
    y = sym.Convolution(x, kernel=(1, 1), num_filter=4, name="conv")
    assert fused(sym.Group([y, sym.relu(y)]).get_backend_symbol("ONEDNN")) == {f"{CONV}_0": set()}
    total = sym.broadcast_add(y, sym.var("z"))
    assert fused(total.optimize_for("MKLDNN", shape_dict={"z": IMAGE})) == {f"{CONV}_add_0": {SUM}}
    assert fused(total.optimize_for("MKLDNN", {"z": nd.ones(4)})) == {f"{CONV}_0": set()}


def self_attention(self, x):
    parts = np.split(self.project(x), 3, axis=-1)
    q, k, v = (np.swapaxes(npx.reshape(part, (-2, -2, 2, -1)), 1, 2) for part in parts)
    weights = npx.softmax(npx.batch_dot(*((k, q) if self.swapped else (q, k)), transpose_b=True))
    return npx.reshape(npx.batch_dot(weights, v).transpose(0, 2, 1, 3), (-2, -2, -1))


@pytest.mark.parametrize("swapped", [False, True])
def test_self_attention(swapped):
    x = np.random.normal(size=(2, 5, 4))
    net = block_of(self_attention, project=nn.Dense(24, flatten=False), swapped=swapped)
    want = scrambled(net, x)(x)
    symbol, params = exported(net, x)
    optimized = symbol.get_backend_symbol("ONEDNN_QUANTIZE")
    scores = "sg_dnnl_batch_dot_0" if swapped else "_sg_onednn_selfatt_qk_0"
    assert list(fused(optimized)) == [f"{DENSE}_0", scores, "_sg_onednn_selfatt_valatt_0"]
    assert optimized.attr_dict()["_sg_onednn_selfatt_valatt_0"]["heads"] == "2"
    for each in (optimized, sym.fromjson(optimized.tojson())):
        assert_close(nn.SymbolBlock(each, "data", params)(x), want)


def residual_symbol():
    x = sym.var("data")
    y = sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, name="conv")
    return sym.Activation(sym.BatchNorm(y, fix_gamma=False, name="norm") + x, act_type="relu")


def test_a_fused_symbol_trains_like_the_original():
    symbol = residual_symbol()
    results = []
    for each in (symbol, symbol.optimize_for("ONEDNN", dedup_subgraph=True)):
        executor = each.simple_bind(data=IMAGE)
        for name, array in executor.arg_dict.items():
            array[:] = onp.random.default_rng(len(name)).normal(size=array.shape)
        (y,) = executor.forward(is_train=True)
        executor.backward(y)
        results.append({"y": y, **executor.grad_dict, **executor.aux_dict})
    assert results[0].keys() == results[1].keys()
    for name, expected in results[0].items():
        assert_close(results[1][name].asnumpy(), expected.asnumpy())


@pytest.mark.parametrize("dedup", [False, True])
def test_dedup_subgraph_passes_a_value_once(dedup):
    optimized = residual_symbol().optimize_for("ONEDNN", dedup_subgraph=dedup)
    assert optimized.get_children().list_outputs().count("data") == 2 - dedup
    assert optimized.attr("dedup_sum") == ("true" if dedup else None)
    assert optimized.optimize_for("ONEDNN").attr_dict() == optimized.attr_dict()


def test_a_fused_symbol_can_be_quantized():
    net, x = network("relu(bn(c(x)) + x)", IMAGE)
    symbol, params = exported(net, x)
    block = nn.SymbolBlock(symbol.get_backend_symbol("ONEDNN_QUANTIZE"), "data", params)
    quantized = quantize_net(block, calib_data=[x], calib_mode="naive")
    assert any(param.dtype == "int8" for param in quantized.collect_params().values())
    assert_close(quantized(x), net(x), 0.03)


@pytest.mark.parametrize("mode", ["none", "naive"])
def test_a_fused_symbol_is_quantized_without_seeing_data(mode):
    net, x = network("d(relu(bn(c(x)) + x))", IMAGE)
    symbol, params = exported(net, x)
    params = {name.split(":")[-1]: array for name, array in params.items()}
    symbol = symbol.get_backend_symbol("ONEDNN_QUANTIZE")
    if mode == "none":
        result, args, states = quantization.quantize_model(symbol, params, {}, calib_mode=mode)
    else:
        *parts, collector = quantization.quantize_graph(symbol, params, {}, calib_mode=mode)
        for name in collector.include_layers:
            inner = symbol.get_internals()[name]
            arrays = {key: params[key] for key in inner.list_inputs() if key in params}
            collector.collect(name, "", nn.SymbolBlock(inner, "data", arrays)(x))
        result, args, states = quantization.calib_graph(*parts, collector, calib_mode=mode)
    assert any(array.dtype == "int8" for array in args.values())
    names = result.get_internals().list_outputs()
    assert len(set(names)) == len(names) and result.list_outputs() == symbol.list_outputs()
    assert_close(nn.SymbolBlock(result, "data", args | states)(x), net(x), 0.03)


def test_an_export_shows_the_fusions_that_mxnet_can_run(tmp_path):
    net, x = network("np.sin(relu(bn(c(x)) + x))", IMAGE)
    net.optimize_for(x, backend="ONEDNN")
    assert fused(net.export(None)[0]) == {f"{CONV}_bn_add_act_0": {BN, SUM, LAST}}
    files = net.export(tmp_path / "net")
    nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
    group, sine = (node for node in nodes if node["op"] != "null")
    inside = [node["op"] for node in group["subgraphs"][0]["nodes"] if node["op"] != "null"]
    assert (group["op"], sine["op"]) == ("_sg_onednn_conv", "_npi_sin")
    assert inside == ["Convolution", "BatchNorm", "_npi_add", "Activation"]
    other = np.random.normal(size=(3, 4, 5, 5))
    assert_close(nn.SymbolBlock.imports(files[0], "data", files[1])(other), net(other))
    net.optimize_for(x, clear=True)
    assert not fused(net.export(None)[0])


def test_an_export_with_batch_norm_folded(tmp_path):
    net, x = network("bn(c(x))", IMAGE)
    net.optimize_for(x, backend=["fold_batch_norm"])
    symbol_file, params_file = net.export(tmp_path / "net")
    assert "BatchNorm" not in (tmp_path / "net-symbol.json").read_text()
    assert_close(nn.SymbolBlock.imports(symbol_file, "data", params_file)(x[:1]), net(x[:1]))


@pytest.fixture
def own_passes():
    """Passes that change the result, so that it shows which of them ran."""
    before = dict(passes.PASSES), dict(passes.BACKENDS)

    @passes.register_pass("gelu_to_abs")
    @passes.rule(passes.OPS["gelu"])
    def gelu_to_abs(match):
        return abs(match.inputs[0])

    @passes.register_pass("drop", inference_only=True)
    def drop(graph, operator="sin"):
        return passes.bypassed(graph, lambda node: node.op.name == operator)

    passes.register_pass("broken")(lambda graph: passes.Graph(graph.inputs, [], graph.outputs))
    passes.register_backend("MINE", ["gelu_to_abs", "drop", "ONEDNN"])
    yield
    for registry, entries in zip((passes.PASSES, passes.BACKENDS), before, strict=True):
        registry.clear()
        registry.update(entries)


def gelu(x):
    return npx.leaky_relu(x, act_type="gelu")


X = np.array([[-1.0, 2.0], [0.5, -3.0]])


def test_own_passes_reach_new_shapes_copies_and_exports(own_passes):
    net = block_of(lambda self, x: np.sin(gelu(x)).reshape(x.shape[0], -1, 1))
    net.optimize_for(X, backend="MINE")
    symbol, _ = net.export(None)
    for block in (net, copy.deepcopy(net), nn.SymbolBlock(symbol, "data")):
        for x in (X, np.tile(X, (2, 3))):
            assert_close(block(x), abs(x)[..., None])


def test_inference_only_passes_are_skipped_for_training_and_gradients(own_passes):
    net = block_of(lambda self, x: np.sin(gelu(x)))
    net.optimize_for(X, backend="MINE")
    x = X.copy()
    x.attach_grad()
    with autograd.train_mode():
        assert_close(net(x), np.sin(abs(X)))
    with autograd.record(train_mode=False):
        y = net(x)
    y.backward()
    assert_close(x.grad, np.cos(X) * np.sign(X))
    assert_close(net(x), abs(X))


def test_passes_stack_until_cleared_and_take_options(own_passes):
    net = block_of(lambda self, x: np.cos(np.sin(gelu(x))))
    twin = copy.copy(net)
    net.optimize_for(X, backend="gelu_to_abs")
    net.optimize_for(X, backend=["drop"], operator="cos")
    assert_close(net(X), np.sin(abs(X)))
    twin.hybridize()
    assert_close(twin(X), np.cos(np.sin(gelu(X))))
    net.optimize_for(X, backend="drop", clear=True)
    assert_close(net(X), np.cos(gelu(X)))


def test_a_block_with_a_pass_trains_as_it_does_eagerly(own_passes):
    def forward(self, x):
        rows, total = npx.foreach(lambda row, s: (self.drop(row), s + row), self.norm(x), x[0])
        return self.rnn(rows) * total

    x, results = np.random.normal(size=(3, 2, 4)), []
    members = {"norm": nn.BatchNorm(), "drop": nn.Dropout(0.5)}
    eager = scrambled(block_of(forward, rnn=mx.gluon.rnn.GRU(4, 2, dropout=0.5), **members), x)
    optimized = copy.deepcopy(eager)
    with debug.reference():
        optimized.optimize_for(x, backend="MINE")
        for net in (eager, optimized):
            mx.random.seed(1)
            with autograd.record():
                y = net(x)
            y.backward()
            moved = net.norm.running_mean.data()
            results.append([y, net.norm.gamma.grad(), moved, np.random.uniform(size=2)])
    for expected, got in zip(*results, strict=True):
        assert_close(got, expected)


def test_passes_reach_bodies_and_sizes_that_follow_the_data(own_passes):
    net = block_of(lambda self, x: npx.cond(lambda y: y.size > y.sum(), gelu, np.sin, [x[x < 0]]))
    net.optimize_for(X, backend="MINE")
    assert net(X).tolist() == [1, 3]


def test_an_optimized_block_can_be_pickled():
    net = chain(nn.Dense(2))
    net.optimize_for(X, backend="ONEDNN")
    assert list(fused(exported(pickle.loads(pickle.dumps(net)), X)[0])) == [f"{DENSE}_0"]


def test_a_failure_leaves_the_block_as_it_was(own_passes):
    net = block_of(lambda self, x: np.sin(x))
    with pytest.raises(passes.PassError, match="'broken' returned a broken graph"):
        net.optimize_for(X, backend="broken")
    with pytest.raises(ArgumentError, match="backend is 'TensorRT'; expected one of 'ONEDNN'"):
        net.optimize_for(X, backend="TensorRT")
    with pytest.raises(ArgumentError, match="has the option 'operater'"):
        net.optimize_for(X, backend="MINE", operater="cos")
    assert_close(net(X), np.sin(X))


def test_a_rule_needs_the_types_of_a_symbol(own_passes):
    symbol = sym.cos(sym.LeakyReLU(sym.var("x"), act_type="gelu"), name="last")
    with pytest.raises(passes.PassError, match="'gelu_to_abs' needs the type of every value"):
        symbol.optimize_for("MINE", {"x": X}, skip_infer=True)
    optimized = symbol.optimize_for("MINE", {"x": X})
    assert optimized.list_outputs() == ["last_output"]
    assert_close(optimized.eval(x=nd.array([-2.0]))[0].asnumpy(), onp.cos([2.0]))


def test_the_sign_of_a_zero_argument_counts():
    net = block_of(lambda self, x, zero: 1 / (x * zero))
    net.hybridize()
    assert [net(np.ones(()), zero).item() for zero in (0.0, -0.0)] == [onp.inf, -onp.inf]
    assert "other sign" in str(debug.retraces(net))


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x: gelu(x) * 2, "keeps replacing its own results"),
        (lambda x: gelu(x) + gelu(-x), "keeps replacing its own results"),
        (lambda x: x.sum(), r"gives \['f32\[\]'\]; expected \['f32\[2,2\]'\]"),
        (lambda x: 0, r"gives \['int'\]"),
        (lambda x: x * X, "uses an array from outside the graph"),
    ],
)
def test_a_faulty_rule_is_named(own_passes, replacement, message):
    rule = passes.rule(passes.OPS["gelu"])(lambda match: replacement(*match.inputs))
    passes.register_pass("faulty")(rule)
    net = block_of(lambda self, x: gelu(x))
    with pytest.raises(passes.PassError, match=f"'faulty', at gelu .* {message}"):
        net.optimize_for(X, backend="faulty")
    assert_close(net(X), gelu(X))


def test_a_rule_refuses_the_name_of_an_operator():
    with pytest.raises(ArgumentError, match="a rule takes operators"):
        passes.rule("gelu")
