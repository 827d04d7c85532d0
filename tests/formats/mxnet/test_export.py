"""What is exported comes back computing the same, at other sizes too."""

import json
import math
import os
import struct
from pathlib import Path

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nn, np, npx
from minigluon.core.errors import FormatError, ShapeError, TraceError
from minigluon.formats import params
from minigluon.formats.params import DTYPE_FLAGS

from support import assert_close, block_of, chain, reimported, scrambled


@pytest.fixture
def net():
    layers = nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(ceil_mode=True)
    net = chain(*layers, nn.Dropout(0.5), nn.GlobalAvgPool2D(), nn.Flatten(), nn.Dense(3))
    return scrambled(net, np.ones((2, 3, 7, 7)))


@pytest.fixture
def files(net, tmp_path):
    net.hybridize()
    net(np.ones((2, 3, 7, 7)))
    return [Path(name) for name in net.export(tmp_path / "modèle", epoch=7)]


def test_files_have_mxnets_names_and_layout(files):
    assert [path.name for path in files] == ["modèle-symbol.json", "modèle-0007.params"]
    nodes = json.loads(files[0].read_text())["nodes"]
    assert [node["op"] for node in nodes if node["op"] != "null"] == [
        *("Convolution", "BatchNorm", "Activation", "Pooling", "Dropout", "Pooling", "Flatten"),
        "FullyConnected",
    ]
    assert all(isinstance(value, str) for node in nodes for value in node["attrs"].values())
    head = struct.unpack_from("<3QIii4q3i", files[1].read_bytes())
    assert head == (0x112, 0, 8, 0xF993FAC9, 0, 4, 4, 3, 3, 3, 1, 0, 0)
    assert {"arg:0.weight", "arg:1.gamma", "aux:1.running_mean"} < set(npx.load(files[1]))


@pytest.mark.parametrize("shape", [(2, 3, 7, 7), (1, 3, 7, 7), (9, 3, 12, 5)])
def test_an_imported_model_serves_other_sizes(net, files, shape):
    x = np.random.normal(size=shape)
    assert_close(nn.SymbolBlock.imports(files[0], "data", files[1])(x), net(x))


def test_an_imported_model_trains_like_the_original(net, files):
    imported = nn.SymbolBlock.imports(files[0], ["data"], files[1])
    x = np.random.normal(size=(4, 3, 7, 7))
    for model in (net, imported):
        mx.random.seed(1)
        with autograd.record():
            loss = model(x) ** 2
        loss.backward()
        gluon.Trainer(model.collect_params(), "sgd").step(4)
    for name, param in net.collect_params().items():
        assert_close(imported.collect_params()[name].data(), param.data())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0], -1),
        lambda x: x.reshape(x.shape[0] * x.shape[1], x.shape[2]),
        lambda x: x.sum(0) / x.shape[0] + np.zeros(x.shape[1:]),
        lambda x: x[: x.shape[0] // 2 + 1] * (x.size + 0.5) ** -0.5,
        lambda x: (x + 1).T.reshape((x + 1).T.shape[-1], -1) * np.arange(x.shape[0]).reshape(-1, 1),
        lambda x: x / math.sqrt(x.shape[-1]) if x.shape[0] < 100 else x,
    ],
)
def test_sizes_that_only_reach_operators_generalize(function, tmp_path):
    imported = reimported(block_of(lambda self, x: function(x)), tmp_path, np.ones((1, 3, 4)))
    again = reimported(imported, tmp_path, np.ones((2, 3, 4)))
    for rows in (1, 2, 5):
        x = np.random.normal(size=(rows, 3, 4))
        assert_close(imported(x), function(x))
        assert_close(again(x), function(x))


def test_a_size_that_steers_python_is_pinned_on_that_axis_alone(tmp_path):
    def forward(self, x):
        return sum(x[:, step] for step in range(x.shape[1]))

    imported = reimported(block_of(forward), tmp_path, np.ones((2, 3)))
    assert imported(np.ones((5, 3))).tolist() == [3] * 5
    with pytest.raises(ShapeError, match=r"shape \(2, 4\).*test_export\.py:\d+.*giving 3"):
        imported(np.ones((2, 4)))


def test_nested_outputs_constants_and_shared_parameters(tmp_path):
    def forward(self, a, b):
        y = self.second(self.first(a)) + self.offset + np.array([1, 2])
        return y, {"more": [y * b, None]}

    first = nn.Dense(2, in_units=2)
    second = nn.Dense(2).share_parameters(first.params)
    block = block_of(forward, first=first, second=second, offset=np.array(0.5))
    a, b = np.random.normal(size=(2, 3, 2))
    imported = reimported(block, tmp_path, a, b)
    (y, rest), (expected, _) = imported(a, b), block(a, b)
    assert_close(y, expected)
    assert_close(rest["more"][0], expected * b)
    assert rest["more"][1] is None
    requests = {name: param.grad_req for name, param in imported.collect_params().items()}
    assert sorted(requests.values()) == ["null", "null", "write", "write"]


def test_export_needs_a_call_first(net, tmp_path):
    with pytest.raises(RuntimeError, match=r"hybridize\(\) it and call it"):
        net.export(tmp_path / "model")


def test_json_as_editors_save_it(net, files):
    text = json.dumps(json.loads(files[0].read_text()), indent=8, sort_keys=True)
    files[0].write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    x = np.ones((2, 3, 7, 7))
    assert_close(nn.SymbolBlock.imports(files[0], "data", files[1])(x), net(x))


def edit_first(document, op, /, **changes):
    next(node for node in document["nodes"] if node["op"] == op).update(changes)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda d: edit_first(d, "Flatten", op="Warp") or edit_first(d, "Dropout", op="Blur"),
            "Blur, Warp",
        ),
        (lambda d: edit_first(d, "Flatten", attrs={"sideways": "1"}), "sideways=1"),
        (lambda d: edit_first(d, "Convolution", attrs={}), "lacks the attribute 'kernel'"),
        (lambda d: edit_first(d, "Activation", inputs=[[15, 0, 0]]), "not defined before"),
        (lambda d: edit_first(d, "Flatten", op="_minigluon_windows"), "_minigluon_windows"),
        (lambda d: d["attrs"].update(minigluon=["str", '{"format_version": 99}']), "version 99"),
        (lambda d: d.pop("heads"), "heads"),
    ],
)
def test_a_bad_graph_names_the_file_and_the_cause(files, edit, message):
    document = json.loads(files[0].read_text())
    edit(document)
    files[0].write_text(json.dumps(document))
    with pytest.raises(FormatError, match=f"modèle-symbol.json.*{message}"):
        nn.SymbolBlock.imports(files[0], "data", files[1])


def test_swapped_files_and_wrong_names(files):
    with pytest.raises(FormatError, match="not JSON"):
        nn.SymbolBlock.imports(files[1], "data", files[0])
    with pytest.raises(FormatError, match="expected MXNet's parameters"):
        nn.SymbolBlock.imports(files[0], "data", files[0])
    with pytest.raises(ValueError, match=r"no input 'x'.*\['data'\]"):
        nn.SymbolBlock.imports(files[0], "x", files[1])


@pytest.mark.parametrize("save", [params.save_mxnet, params.save_npz])
def test_arrays_of_every_kind_round_trip_and_no_truncation_passes(save, tmp_path):
    path = tmp_path / "arrays"
    arrays = {f"{name} ü": onp.arange(6).reshape(2, 3).T.astype(name) for name in DTYPE_FLAGS}
    arrays |= {"file": onp.array(1.5, "f"), "empty": onp.zeros((0, 2), "f")}
    save(path, arrays)
    onp.testing.assert_equal(params.load(path), arrays)
    assert [x.dtype for x in params.load(path).values()] == [x.dtype for x in arrays.values()]
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="arrays"):
            params.load(path)


def test_pickled_objects_are_refused(tmp_path):
    onp.savez(tmp_path / "objects.npz", x=onp.array([{}]))
    with pytest.raises(FormatError, match="object"):
        npx.load(tmp_path / "objects.npz")


def test_a_failed_save_leaves_the_previous_file(net, tmp_path, monkeypatch):
    path = tmp_path / "net.params"
    net.save_parameters(path)
    before = path.read_bytes()

    def disk_is_full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(onp, "save", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        net.save_parameters(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["net.params"])


def test_an_imported_block_binds_keywords_by_name_and_refuses_the_rest(tmp_path):
    x, y = np.ones(1), np.zeros(1)
    block = reimported(block_of(lambda self, a, b: a - b), tmp_path, x, y)
    assert block(data1=y, data0=x).item() == block(x, data1=y).item() == 1
    with pytest.raises(ValueError, match="'b' is not among the inputs"):
        block(x, b=y)
    with pytest.raises(ValueError, match="'data0' is not among the inputs"):
        block(x, data0=y)
    with pytest.raises(ValueError, match="an argument is int"):
        block(x, y, 5)


def test_names_in_an_export_do_not_collide(tmp_path):
    net = block_of(
        lambda self, x: x * self.factor + self.constant0.data() + 10 * self.data.data(),
        factor=np.full(1, 3.0),
        constant0=gluon.Parameter("c", shape=(1,), init="ones"),
        data=gluon.Parameter("d", shape=(1,), init="ones"),
    )
    block = reimported(net, tmp_path, np.ones(1))
    assert block(np.full(1, 2.0)).item() == 17
    assert block.collect_params()["data_"].grad_req == "write"


def test_state_that_forward_carries_is_not_frozen_into_an_export(tmp_path):
    def forward(self, x):
        self.total = self.total + x
        return self.total

    with pytest.raises(TraceError, match=r"carries Custom\.total"):
        reimported(block_of(forward, total=np.zeros(1)), tmp_path, np.ones(1))


def test_exporting_warns_of_hooks(tmp_path):
    net = chain(nn.Dense(2))
    net[0].register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="Dense inside has hooks"):
        reimported(net, tmp_path, np.ones((1, 2)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda cell: gluon.rnn.ZoneoutCell(cell, 0.5, 0.5),
        lambda cell: gluon.rnn.VariationalDropoutCell(cell, 0.5, 0.5, 0.5),
    ],
)
def test_an_exported_cell_regularizes_in_training(tmp_path, wrap):
    cell, x = wrap(gluon.rnn.RNNCell(8)), np.ones((2, 3, 2))
    net = block_of(lambda self, x: self.cell.unroll(3, x, merge_outputs=True)[0], cell=cell)
    block = reimported(net, tmp_path, x)
    assert_close(block(x), net(x))
    results = []
    for each in (net, block):
        mx.random.seed(1)
        with autograd.train_mode():
            results.append(each(x))
    assert_close(*results)


def test_numpy_functions_and_text_of_a_size(tmp_path):
    scaled = block_of(lambda self, x: x / onp.sqrt(x.shape[1]) + onp.float32(2) * x.shape[0])
    block = reimported(scaled, tmp_path, np.ones((1, 4)))
    assert_close(block(np.ones((3, 4))), np.full((3, 4), 6.5))
    with pytest.raises(ShapeError, match="steered"):
        block(np.ones((1, 9)))
    keyed = block_of(lambda self, x: x * {"1": 2, "3": 5}[str(x.shape[0])])
    with pytest.raises(ShapeError, match="steered"):
        reimported(keyed, tmp_path, np.ones(1))(np.ones(3))
