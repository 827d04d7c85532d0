"""Where files go, what a killed save leaves, and the memory that saving and loading take."""

import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as onp
import pytest
from PIL import Image
from safetensors import numpy as safetensors

import minigluon as mx
from minigluon import nn, np, npx
from minigluon.core.errors import FormatError
from minigluon.core.files import replacing
from minigluon.formats import params
from minigluon.onnx import export_block

from onnx_support import runtime
from support import assert_close, chain

needs_posix = pytest.mark.skipif(os.name != "posix", reason="it uses pipes and process numbers")
SAVERS = {
    "mxnet": lambda path, x: params.save_mxnet(path, {"x": x}),
    "npz": lambda path, x: params.save_npz(path, {"x": x}),
    "safetensors": lambda path, x: params.save_safetensors(path, {"x": x}),
    "npy": params.save_npy,
}


@needs_posix
@pytest.mark.parametrize("kind", SAVERS)
def test_arrays_pass_through_a_pipe(kind, tmp_path, rng):
    os.mkfifo(path := tmp_path / "pipe")
    x = rng.random((300, 300)).T
    threading.Thread(target=SAVERS[kind], args=(path, x), daemon=True).start()
    found = params.load(path)
    assert_close(found if kind == "npy" else found["x"], x)
    assert path.is_fifo()


@needs_posix
def test_an_open_descriptor_is_written_and_not_replaced(tmp_path):
    with open(tmp_path / "log", "w+b") as log:
        params.save_npy(f"/dev/fd/{log.fileno()}", onp.arange(3))
        log.seek(0)
        assert params.loads(log.read()).tolist() == [0, 1, 2]


@needs_posix
def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    script = "with replacing(sys.argv[1]): os._exit(0)"
    imports = "import os, sys; from minigluon.core.files import replacing"
    subprocess.run([sys.executable, "-c", f"{imports}\n{script}", tmp_path / "first"], check=True)
    assert len(os.listdir(tmp_path)) == 1
    (tmp_path / ".0123456789abcdef-00000000-1.partial").touch()  # of another machine
    os.utime(tmp_path / ".0123456789abcdef-00000000-1.partial", (0, 0))
    with replacing(tmp_path / "second"):
        npx.save(tmp_path / "third", np.ones(1))
    assert sorted(os.listdir(tmp_path)) == ["second", "third"]


def test_clutter_is_neither_a_class_nor_a_sample(tmp_path, recwarn):
    for folder in ("cat", "__MACOSX", "@eaDir"):
        (tmp_path / folder).mkdir()
        Image.new("RGB", (4, 4)).save(tmp_path / folder / "a.png")
    (tmp_path / "cat" / "Thumbs.db").touch()
    dataset = mx.gluon.data.vision.ImageFolderDataset(tmp_path)
    assert (dataset.synsets, len(dataset), len(recwarn)) == (["cat"], 1, 0)


def test_a_spreadsheets_csv_is_read(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'\xef\xbb\xbf"1",2.5,\r\n \r\n3,4,\r\n,,\r\n')
    (batch,) = mx.io.CSVIter(data_csv=tmp_path / "a.csv", data_shape=2, batch_size=2)
    assert batch.data[0].asnumpy().tolist() == [[1, 2.5], [3, 4]]


def test_safetensors_agree_with_their_library(tmp_path):
    names = "bool", "int8", "uint16", "float16", "int32", "float32", "uint64", "float64"
    arrays = {f"é{name}": onp.arange(3).astype(name) for name in names}
    arrays |= {"empty": onp.zeros((0, 2), "float32"), "scalar": onp.array(7)}
    params.save(tmp_path / "ours.safetensors", arrays)
    safetensors.save_file(arrays, tmp_path / "theirs")
    for found in (
        safetensors.load_file(tmp_path / "ours.safetensors"),
        params.load(tmp_path / "theirs"),
    ):
        assert found.keys() == arrays.keys()
        for name, x in arrays.items():
            onp.testing.assert_array_equal(found[name], x, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"[0,8]", b"[4,8]", "offsets of 'x'"),
        (b"[2]", b"[9]", "cut short"),
        (b"F32", b"F99", "F99"),
    ],
)
def test_a_safetensors_header_must_fit_the_file(old, new, message):
    content = safetensors.save({"x": onp.ones(2, "float32")})
    with pytest.raises(FormatError, match=message):
        params.loads(content.replace(old, new))


def extra_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.params", "a.safetensors", "a-0000.params"])
def test_saving_and_loading_hold_no_second_copy(name, tmp_path):
    net, size = chain(*(nn.Dense(1024, in_units=1024) for _ in range(8))), 8 * 4 * 1024**2
    net.hybridize()
    net(np.ones((1, 1024)))
    if "0000" in name:
        assert extra_memory(lambda: net.export(tmp_path / "a")) < 0.3 * size
    else:
        assert extra_memory(lambda: net.save_parameters(tmp_path / name)) < 0.3 * size
    assert extra_memory(lambda: net.load_parameters(tmp_path / name)) < 1.3 * size
    assert extra_memory(lambda: npx.load(tmp_path / name)) < 1.3 * size


@pytest.mark.parametrize(("predicts", "allowance"), [(False, 0.3), (True, 1.3)])
def test_an_onnx_export_needs_room_only_for_weights_that_were_dormant(
    predicts, allowance, tmp_path
):
    net, size = chain(*(nn.Dense(1024, in_units=1024) for _ in range(8))), 8 * 4 * 1024**2
    export_block(net, tmp_path / "a.onnx", x := np.ones((1, 1024)))  # which imports onnx
    net.hybridize(predicts)
    net(x)
    assert extra_memory(lambda: export_block(net, tmp_path / "a.onnx", x)) < allowance * size


@needs_posix
def test_onnx_weights_are_found_through_a_link_and_without_it(tmp_path):
    (tmp_path / "store").mkdir()
    (link := tmp_path / "latest.onnx").symlink_to(target := tmp_path / "store" / "a.onnx")
    for net in [chain(nn.Dense(64, in_units=64)) for _ in range(2)]:
        export_block(net, link, x := np.ones((1, 64)), large_model=True)
    for path in link, target:
        assert_close(runtime(path)(x)[0], net(x))
    assert len([*tmp_path.rglob("*.data")]) == 2
