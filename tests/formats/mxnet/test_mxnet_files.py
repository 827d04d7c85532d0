"""Files that real MXNet wrote (see fixtures/write_mxnet.py) or would write."""

import json
import struct

import numpy as onp
import pytest
from safetensors import numpy as safetensors

import minigluon as mx
from minigluon import autograd, gluon, nd, nn, np, npx
from minigluon.contrib.quantization import quantize_net
from minigluon.core.errors import ArgumentError, FormatError
from minigluon.formats.mxnet import spellings, versions
from minigluon.nn.export import capture
from minigluon.nn.hybridize.cache import signature_of

from file_support import MXNET, graph, imported
from support import arrays_in, assert_close, chain, reimported

MODELS = sorted(path.name.removesuffix("-symbol.json") for path in MXNET.glob("*-symbol.json"))


def recording(name):
    """The inputs by name, and MXNet's outputs."""
    with onp.load(MXNET / f"{name}.npz") as file:
        inputs = {key: np.array(x) for key, x in file.items() if not key.startswith("output")}
        return inputs, [x for key, x in file.items() if key.startswith("output")]


def assert_as_recorded(name, outputs):
    """MXNet's INT8 results are further from the float model's than exact integer sums are."""
    tolerances = {name: 12 / 127, f"{name[:2]}_fused": 3 / 127} if "int8" in name else {name: 1e-5}
    for source, tolerance in tolerances.items():
        for got, want in zip(arrays_in(outputs), recording(source)[1], strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            assert abs(got.asnumpy() - want).max() <= tolerance * abs(want).max()


def operators_of(net, *inputs):
    return [node.op.name for node in capture(net, signature_of(inputs, {})[1])[0].graph.nodes]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_mxnets_outputs_however_it_is_opened_and_saved(name, tmp_path):
    inputs = recording(name)[0]
    net = imported(MXNET / name, inputs)
    assert_as_recorded(name, net(*inputs.values()))
    mx.model.save_checkpoint(tmp_path / "again", 0, *mx.model.load_checkpoint(MXNET / name, 0))
    with mx.debug.reference():
        assert_as_recorded(name, imported(tmp_path / "again", inputs)(*inputs.values()))
        assert_as_recorded(name, reimported(net, tmp_path, *inputs.values())(*inputs.values()))


@pytest.mark.parametrize("name", ["v1_int8", "v1_int8_sums", "v2_int8"])
def test_fused_int8_layers_multiply_integers(name):
    inputs = recording(name)[0]
    operators = operators_of(imported(MXNET / name, inputs), *inputs.values())
    assert operators.count("quantized_convolution") == 3
    assert operators.count("quantized_fully_connected") == 2
    assert not {"convolution", "fully_connected"} & set(operators)


def test_a_fused_graph_is_cut_trained_and_quantized_like_the_plain_one():
    x = recording("v1_fused")[0]["data"]
    fused, args, states = mx.model.load_checkpoint(MXNET / "v1_fused", 0)
    assert sorted(fused.list_auxiliary_states()) == sorted(states)
    shapes = dict(zip(fused.list_arguments(), fused.infer_shape(data=x.shape)[0], strict=True))
    assert shapes == {"data": x.shape} | {name: array.shape for name, array in args.items()}
    plain = mx.sym.load(MXNET / "v1_module-symbol.json").get_internals()
    results = []
    for inner in (plain, fused.get_internals()):
        cut = inner["pool_output"]
        used = {name: y for name, y in (args | states).items() if name in cut.list_inputs()}
        net = nn.SymbolBlock(cut, "data", used)
        with autograd.record():
            y = net(x)
        y.backward()
        params = net.collect_params()
        results.append([y, params["stem_weight"].grad(), params["skip_bn_moving_mean"].data()])
    for want, got in zip(*results, strict=True):
        assert_close(got, want, 1e-4)
    int8 = quantize_net(imported(MXNET / "v1_fused", ["data"]), calib_data=[x], calib_mode="naive")
    assert operators_of(int8, x).count("quantized_convolution") == 3
    want = recording("v1_fused")[1][0]
    assert abs(int8(x).asnumpy() - want).max() < 0.05 * abs(want).max()


def test_a_label_that_is_not_named_is_explained():
    with pytest.raises(FormatError, match=r"'softmax_label' is the label.*input_names"):
        imported(MXNET / "v1_module", ["data"])


def test_checkpoints_keep_arguments_and_states_apart(tmp_path):
    mx.model.save_checkpoint(tmp_path / "m", 3, None, {"a:b": nd.ones(2)}, {"s": nd.zeros(1)})
    args, states = mx.model.load_params(tmp_path / "m", 3)
    assert (args["a:b"].asnumpy().tolist(), list(states)) == ([1, 1], ["s"])
    assert isinstance(states["s"], nd.NDArray)
    assert [path.name for path in tmp_path.iterdir()] == ["m-0003.params"]
    nd.save(tmp_path / "m-0004.params", {"weight": nd.ones(1)})
    with pytest.raises(FormatError, match=r"m-0004\.params.*load_parameters"):
        mx.model.load_params(tmp_path / "m", 4)


# Arrays


@pytest.mark.parametrize("load", [nd.load, npx.load])
def test_an_npz_of_sparse_and_bfloat16_arrays_opens(load):
    arrays = {name: x.asnumpy().tolist() for name, x in load(MXNET / "other_arrays.params").items()}
    values, zeros = [[0, 1, 0], [0, 0, 0], [2, 0, 3]], [[0, 0, 0]] * 2
    kinds = "csr", "row_sparse"
    assert arrays == dict.fromkeys([*kinds, "bfloat16"], values) | {f"no {x}": zeros for x in kinds}


def test_sparse_arrays_are_made_dense():
    arrays = nd.load(MXNET / "sparse.params")
    for kind in ("csr", "row_sparse", "default"):
        assert arrays[kind].asnumpy().tolist() == [[0, 1, 0], [0, 0, 0], [2, 0, 3]]
    for kind in ("no csr", "no row_sparse"):
        assert arrays[kind].asnumpy().tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    "head",
    [
        struct.pack("<2I", 1, 2),
        struct.pack("<Iiq", 0xF993FAC8, 1, 2),
        struct.pack("<Iiiq", 0xF993FAC9, 0, 1, 2),
        struct.pack("<Iiiq", 0xF993FACA, 0, 1, 2),
    ],
)
def test_every_version_of_the_layout_from_a_gpu_in_bfloat16(head, tmp_path):
    array = head + struct.pack("<3i2H", 2, 5, 12, 0x3FC0, 0xC000)
    (tmp_path / "a").write_bytes(struct.pack("<3Q", 0x112, 0, 1) + array + bytes(8))
    assert_close(npx.load(tmp_path / "a")[0], onp.array([1.5, -2], "float32"))


def test_recurrent_layers_of_1x_are_joined_into_one_parameter():
    net = nn.HybridSequential()
    net.add(gluon.rnn.GRU(3, 2, bidirectional=True), gluon.rnn.LSTM(2, 2))
    net.load_parameters(MXNET / "unfused.params")
    assert_as_recorded("unfused", net(recording("unfused")[0]["data"]))
    layer, whole = gluon.rnn.LSTM(3, 2, projection_size=2), np.arange(156.0)
    pieces = gluon.rnn.split_rnn_params(whole, "lstm", 2, 2, 3, projection_size=2)
    layer.load_dict(dict(sorted(pieces.items())))
    assert_close(layer.rnn_param.data(), whole)


def test_safetensors_are_chosen_by_name(tmp_path):
    path, net = tmp_path / "net.safetensors", chain(nn.Dense(2, in_units=3))
    net.save_parameters(path)
    assert_close(net[0].weight.data(), safetensors.load_file(path)["0.weight"])
    half = {"0.weight": onp.ones((2, 3), "float16"), "head": onp.array(7)}
    safetensors.save_file(half, path, {"padding": "x" * 19000})
    net.load_parameters(path, allow_missing=True, ignore_extra=True, cast_dtype=True)
    assert_close(net[0].weight.data(), onp.ones((2, 3), "float32"))
    for save in (nd.save, lambda file, arrays: npx.savez(file, **arrays)):
        save(path, {"t": np.arange(6).reshape(2, 3).T})
        assert safetensors.load_file(path)["t"].tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(ArgumentError, match="dict of arrays"):
        nd.save(path, [np.ones(1)])


# Graphs written out by hand


def evaluated(document, **inputs):
    symbol = mx.sym.fromjson(mx.sym.fromjson(json.dumps(document)).tojson())
    return [
        y.asnumpy().tolist() for y in symbol.eval(**{k: nd.array(x) for k, x in inputs.items()})
    ]


def test_the_oldest_files():
    norm = graph("x", "g", "b", ("BatchNorm", [0, 1, 2], {"eps": "0"}), key="param")
    norm["nodes"][-1]["attr"] = {"mood": "calm", "lr_mult": "2"}
    statistics = {"n3_moving_mean": [1], "n3_moving_var": [4]}
    assert evaluated(norm, x=[[5]], g=[9], b=[1], **statistics) == [[[3]]]
    x, largest = [[1, 2], [4, 3]], graph("x", ("argmax", [0], {"axis": "-1"}), key="param")
    assert evaluated(largest, x=x) == [[2]]
    assert evaluated(largest | {"attrs": {"mxnet_version": ["int", 905]}}, x=x) == [[1, 0]]
    flat = graph("x", ("Reshape", [0], {"shape": "(1L,4294967295)"}), key="param")
    assert evaluated(flat, x=x) == [[[1, 2, 4, 3]]]
    channels = graph("x", ("SoftmaxActivation", [0], {"type": "channel"}), key="param")
    assert evaluated(channels, x=[[[1, 2], [1, 2]]]) == [[[[0.5, 0.5], [0.5, 0.5]]]]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("Concat", [0, 0], {"dim": "None", "num_args": "2"}), [1, 2, 1, 2]),
        (("_npi_concatenate", [0, 0], {"axis": "0", "num_args": "2"}), [[1, 2], [1, 2]]),
        (("_np_transpose", [0], {}), [[1], [2]]),
        (("sort", [0], {"is_ascend_s": "0"}), [[2, 1]]),
        (("_npi_pad", [0], {"pad_width": "[[0,0],[1,0]]", "constant_value": "7"}), [[7, 1, 2]]),
        (("_npi_around", [0], {"decimal": "-1"}), [[0, 0]]),
        (("_MaximumScalar", [0], {"scalar": "1.5"}), [[1.5, 2]]),
        (("_npi_eye", [], {"N": "2", "M": "None"}), [[1, 0], [0, 1]]),
        (("_npi_tri", [], {"N": "2", "M": "None"}), [[1, 0], [1, 1]]),
        (("_npi_average", [0, 0], {"axis": "[0,1]", "returned": "0"}), pytest.approx(5 / 3)),
        (("_npi_delete", [0], {"axis": "1", "int_ind": "0", "start": "None"}), [[2]]),
        (("_npi_insert_scalar", [0], {"axis": "None", "int_ind": "1", "val": "7"}), [1, 7, 2]),
    ],
)
def test_other_names_of_operators_and_attributes(row, expected):
    assert evaluated(graph("x", row), x=[[1, 2]]) == [expected]


def test_only_mxnets_own_split_may_be_uneven():
    def split(indices):
        row = ("_split_v2", [0], {"axis": "0", "sections": "2", "indices": indices})
        return evaluated(graph("x", row, heads=[[1, 0], [1, 1]]), x=[1, 2, 3])

    assert split("[]") == [[1, 2], [3]]
    with pytest.raises(ValueError, match="not divisible by 2"):
        split("()")


def test_lp_pooling_is_chosen_by_its_type():
    row = ("Pooling", [0], {"kernel": "[2]", "pool_type": "lp", "p_value": "2"})
    assert evaluated(graph("x", row), x=[[[3, -4]]]) == [[[[5]]]]


def test_the_mask_of_rrelu_is_explained():
    both = graph("x", ("LeakyReLU", [0], {"act_type": "rrelu"}), heads=[[1, 0], [1, 1]])
    with pytest.raises(FormatError, match="rrelu's, export only the operator's first output"):
        evaluated(both, x=[1])


def test_group_norm_of_1x_has_a_gamma_for_each_group():
    norm = graph("x", "g", "b", ("GroupNorm", [0, 1, 2], {"num_groups": "2", "eps": "0"}))
    norm["attrs"] = {"mxnet_version": ["int", 10901]}
    assert evaluated(norm, x=[[1, 3, 9, 5]], g=[2, 3], b=[0, 10]) == [[[-2, 2, 13, 7]]]
    assert mx.sym.fromjson(json.dumps(norm)).infer_shape(x=(1, 4, 3))[0][1:] == [(2,), (2,)]


def test_channels_may_come_last():
    x, window = [[[1, 20], [3, 10], [2, 30]]], {"kernel": "(2,)", "layout": "NWC"}
    assert evaluated(graph("x", ("Pooling", [0], window)), x=x) == [[[[3, 20], [3, 30]]]]
    convolved = graph("x", "w", "b", ("Convolution", [0, 1, 2], window | {"num_filter": "1"}))
    assert evaluated(convolved, x=x, w=[[[1, 0], [0, 2]]], b=[100]) == [[[[121], [163]]]]


def test_zeros_take_their_batch_size_from_their_consumer():
    joined = graph("x", ("_zeros", [], {"shape": "(0, 1)"}), ("Concat", [1, 0], {"num_args": "2"}))
    assert evaluated(joined, x=[[1], [2]]) == [[[0, 1], [0, 2]]]


def test_every_copy_of_a_state_follows_it_in_the_loops_of_2():
    body = graph("a", "b", "c", ("_npi_multiply", [0, 1], {}), ("_npi_add", [3, 2], {}))
    attrs = {"in_data_locs": "[1]", "in_state_locs": "[0,2]", "in_state_index": "[0,0]"}
    attrs |= {"remain_locs": "[]", "num_out_data": "0", "num_outputs": "1", "num_args": "3"}
    loop = graph("x", "h", ("_npx_foreach", [0, 1, 1], attrs, body))
    assert evaluated(loop, x=[[2], [4]], h=[1]) == [[15]]
    test = graph("a", ("_npi_less_scalar", [0], {"scalar": "99"}))
    attrs = {"cond_input_locs": "[0]", "func_input_locs": "[0,0,1]", "func_var_locs": "[0]"}
    attrs |= {"max_iterations": "9", "num_out_data": "0", "num_outputs": "1", "num_args": "2"}
    loop = graph("h", "x", ("_npx_while_loop", [0, 1], attrs, test, body))
    assert evaluated(loop, h=[1], x=[1]) == [[677]]
    loop["nodes"][-1]["attrs"] = {}
    with pytest.raises(FormatError, match="forgets to write them"):
        evaluated(loop)


def test_every_synonym_leads_to_an_operator_and_hides_none():
    known = spellings.by_name()
    assert set(versions.RENAMED.values()) <= known.keys()
    assert not versions.SYNONYMS.keys() & known.keys()
    written = mx.sym.Activation(mx.sym.var("x") >= 1, act_type="tanh").tojson()
    written = written.replace('"Activation"', '"_npx_activation"')
    symbol = mx.sym.fromjson(written.replace('"_greater_equal_scalar"', '"_GreaterEqualScalar"'))
    assert_close(symbol.eval(x=mx.nd.arange(2))[0], [0, 0.761594])
