"""A bad file gets a `FormatError` with its name and the cause, and a failed save loses nothing."""

import io
import json
import os
import struct
import zipfile

import fuzzing
import numpy as onp
import pytest

import minigluon as mx
from minigluon import nn, np, npx
from minigluon.core.errors import FormatError
from minigluon.formats.mxnet import symbol as symbol_file
from minigluon.formats.params import write_mxnet

from file_support import MXNET, graph, imported
from support import assert_close, chain


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_damage_at_random(target, tmp_path):
    assert fuzzing.search(target, tmp_path, 80, seeded=True)["refused"] > 10


def one_array(*parts):
    return struct.pack("<3Q", 0x112, 0, 1) + b"".join(parts) + bytes(8)


def sparse_row(row, rows, columns=1):
    """Row `row` of `rows`, with one value in it."""
    shapes = struct.pack("<Ii i2q i2q", 0xF993FAC9, 1, 2, 1, 1, 2, rows, columns)
    return one_array(shapes, struct.pack("<3i iiq fq", 1, 0, 0, 6, 1, 1, 5.0, row))


def named(*names):
    """An array for each name, all different."""
    write_mxnet(file := io.BytesIO(), [onp.array([n]) for n in range(len(names))])
    spelled = (struct.pack("<Q", len(name)) + name for name in names)
    return file.getvalue()[:-8] + struct.pack("<Q", len(names)) + b"".join(spelled)


def archive(name, content, claimed=None):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, content)
        zipped.filelist[0].file_size = claimed or len(content)
    return buffer.getvalue()


BAD_ARRAYS = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 12\n",
    "web page": b"\n<!DOCTYPE html><html>",
    "swapped": b'\xef\xbb\xbf{"nodes": []}',
    "cut short": one_array(struct.pack("<Iiiq3i", 0xF993FAC9, 0, 1, 2**60, 1, 0, 0)),
    "99 axes": one_array(struct.pack("<100I3i", 99, *[1] * 99, 1, 0, 0)),
    "too large to be made dense": sparse_row(0, 2**40),
    "indices of a sparse array": sparse_row(-1, 2),
    "has values of shape": sparse_row(0, 2, columns=3),
    "two different arrays named 'w'": named(b"w", b"w"),
    "two different arrays named 'b'": named(b"arg:b", b"aux:b"),
    "claims 4000000000 bytes": archive("a.npy", b"x", 4_000_000_000),
    "pickle": archive("archive/data.pkl", b"x"),
    "index at the end": archive("a.npy", b"x")[:-9],
    "safetensors": struct.pack("<Q", 64) + b'{"a":',
}


@pytest.mark.parametrize("cause", BAD_ARRAYS)
def test_bad_parameters_leave_the_block_as_it_was(cause, tmp_path):
    net = chain(nn.Dense(2, in_units=2))
    before = net[0].weight.data().copy()
    (tmp_path / "bäd").write_bytes(BAD_ARRAYS[cause])
    with pytest.raises(FormatError, match=f"bäd.*{cause}"):
        net.load_parameters(tmp_path / "bäd")
    assert_close(net[0].weight.data(), before)


def nested(depth):
    inner = nested(depth - 1) if depth else graph("x", ("relu", [0], {}))
    return graph("x", ("_CachedOp", [0], {}, inner))


def with_locs(**attrs):
    document = json.loads((MXNET / "v1_control_flow-symbol.json").read_text())
    for node in document["nodes"]:
        node.get("attrs", {}).update({k: v for k, v in attrs.items() if k in node.get("attrs", {})})
    return document


def with_guard(formula):
    extras = json.dumps({"outputs": "array", "guards": json.dumps([[formula, "net.py:1"]])})
    return graph("x", ("relu", [0], {})) | {"attrs": {"minigluon": ["str", extras]}}


BAD_GRAPHS = {
    "a guard is not a formula": with_guard(7),
    "3 to the power": with_guard({"operator": "pow", "operands": [3, 10**12], "sample": 9}),
    "axis is 1.5": graph("x", ("softmax", [0], {"axis": "1.5"})),
    "begin is": graph("x", ("slice", [0], {"begin": "(0, x)", "end": "(1, 1)"})),
    "cycle": graph("x", ("relu", [2], {}), ("relu", [1], {})),
    "Blur, Warp": graph("x", ("Warp", [0], {}), ("_CachedOp", [1], {}, graph(("Blur", [], {})))),
    "more than 32 deep": nested(40),
    "the limit for a file": graph("x", ("SliceChannel", [0], {"num_outputs": "999999999999"})),
    "2 inputs; expected at most 1": graph("x", ("relu", [0, 0], {})),
    "kernel is 'big'": graph("x", ("Pooling", [0], {"kernel": "big"})),
    "expected text": graph("x", ("softmax", [0], {"axis": 1})),
    "not among its inputs": with_locs(then_input_locs="[0, 99]"),
    "inputs and variables differ": with_locs(remain_locs="[0]"),
    "its 2 states": with_locs(func_var_locs="[0]"),
    "0 subgraphs; expected 1": graph("x", ("_sg_onednn_conv", [0], {})),
}


@pytest.mark.parametrize("cause", BAD_GRAPHS)
def test_bad_graphs(cause, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(BAD_GRAPHS[cause]))
    with pytest.raises(FormatError, match=rf"bad\.json.*{cause}"):
        nn.SymbolBlock.imports(tmp_path / "bad.json", "x")


def test_an_attribute_that_only_running_shows_to_be_wrong():
    symbol = mx.sym.fromjson(json.dumps(graph("x", ("SwapAxis", [0], {"dim1": "(0, 1)"}))))
    with pytest.raises(FormatError, match=r"layer 'n1'.*damaged"):
        nn.SymbolBlock(symbol, "x")(np.ones(1))


def test_a_long_chain_loads_and_the_limit_holds(tmp_path, monkeypatch):
    path = tmp_path / "chain.json"
    rows = (("relu", [index], {}) for index in range(100_000))
    path.write_text(json.dumps(graph("x", *rows, attrs={"mxnet_version": ["int", 10901]})))
    assert "100000 operators" in repr(nn.SymbolBlock.imports(path, "x"))
    monkeypatch.setattr(symbol_file, "MOST_NODES", 100_000)
    with pytest.raises(FormatError, match="100,001 nodes; the limit"):
        mx.sym.load(path)
    path.write_text("[" * 1_000_000)
    with pytest.raises(FormatError, match="nested too deeply"):
        mx.sym.load(path)


class BytesPath(os.PathLike):
    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return os.fsencode(self.path)


def test_a_name_that_an_npz_would_cut_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold the name"):
        npx.savez(tmp_path / "a.npz", **{"a\0b": np.ones(1)})
    assert not list(tmp_path.iterdir())


def test_any_path_works_and_a_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "重み.safetensors"
    path.touch(0o600)
    mode = path.stat().st_mode
    npx.savez(BytesPath(path), a=np.ones(1))
    assert npx.load(BytesPath(path))["a"].item() == 1
    assert path.stat().st_mode == mode
    net = chain(nn.Dense(2, in_units=1))
    net.hybridize()
    y = net(np.ones((1, 1)))
    files = net.export(BytesPath(tmp_path / "é"))
    block = nn.SymbolBlock.imports(BytesPath(files[0]), "data", BytesPath(files[1]))
    assert_close(block(np.ones((1, 1))), y)


@pytest.mark.parametrize("failing", ["minigluon.formats.params.write_mxnet", "os.fsync"])
def test_a_failed_export_leaves_both_files(failing, tmp_path, monkeypatch):
    nets = [chain(nn.Dense(units, in_units=1)) for units in (2, 3)]
    for net in nets:
        net.hybridize()
        net(np.ones((1, 1)))
    nets[0].export(tmp_path / "m")

    def disk_is_full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(failing, disk_is_full)
    with pytest.raises(OSError, match="No space"):
        nets[1].export(tmp_path / "m")
    assert len(os.listdir(tmp_path)) == 2
    x = np.array(onp.ones((1, 1), "float32"))
    assert_close(imported(tmp_path / "m", ["data"])(x), nets[0](x))
