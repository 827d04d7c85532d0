"""The command line, on small models in MXNet's files."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as onp
import onnxruntime
import pytest
from PIL import Image
from safetensors.numpy import load_file

import minigluon as mx
from minigluon import nn, np
from minigluon.cli import main

from support import assert_close, block_of, chain, run_python, scrambled


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(line):
        status, printed = main(line.split()), capsys.readouterr()
        assert status == 0, printed.err
        return printed.out + printed.err

    return run


def export(net, prefix, *inputs, epoch=0):
    net.hybridize()
    net(*inputs)
    net.export(prefix, epoch)
    return net


@pytest.fixture
def cnn(rng):
    """`cnn-*` takes 3 × 24 × 24 images, of which `x.npy` has ten."""
    net = chain(nn.Conv2D(4, 3, 3, activation="relu"), nn.Dense(5))
    onp.save("x.npy", rng.uniform(0, 1, (10, 3, 24, 24)))
    x = np.array(onp.load("x.npy"))
    return export(scrambled(net, x), "cnn", x), x


@pytest.fixture
def checkpoint(rng):
    """`old-*`, as Module saved them: softmax(pixels W' + b), with a label."""
    dense = mx.sym.FullyConnected(mx.sym.var("pixels"), num_hidden=3, name="fc")
    mx.sym.SoftmaxOutput(dense, name="softmax").save("old-symbol.json")
    x, weight = rng.normal(size=(4, 6)), rng.normal(size=(3, 6))
    for epoch in (2, 9, 10):
        bias = mx.nd.array([0, 0, epoch / 10])
        arrays = {"arg:fc_weight": mx.nd.array(weight), "arg:fc_bias": bias}
        mx.nd.save(f"old-{epoch:04}.params", arrays)
    onp.save("rows.npy", x)
    return lambda epoch: x @ weight.T + [0, 0, epoch / 10]


def softmax(x):
    return onp.exp(x) / onp.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "epoch"),
    [
        ("old", 10),
        (".", 10),
        ("old-symbol.json", 10),
        ("old-0002.params", 2),
        ("old --epoch 9", 9),
        ("old --params old-0002.params", 2),
    ],
)
def test_any_name_finds_the_pair_and_its_input(cli, checkpoint, model, epoch):
    cli(f"run {model} -o y.npy rows.npy")
    assert_close(onp.load("y.npy"), softmax(checkpoint(epoch)))


def test_a_folders_only_two_files_go_together(cli, checkpoint, tmp_path):
    (tmp_path / "größe").mkdir()
    shutil.copy("old-symbol.json", "größe/deploy.json")
    shutil.copy("old-0002.params", "größe/iter_800.params")
    (tmp_path / "größe" / "notes.json").write_text("{}")
    for model in ("größe", "größe/deploy.json", "größe/iter_800.params"):
        cli(f"run {model} rows.npy --layer fc -o y.npz")
        assert_close(onp.load("y.npz")["fc_output"], checkpoint(2))


def test_inspect(cli, checkpoint):
    text = cli("inspect old --shape 7,6 --layers --arrays")
    for expected in (
        r"old-0010\.params",
        "2 arrays with 21 float32 values",
        "labels +softmax_label",
        r"pixels +float32 +\(7, 6\)",
        r"softmax_output +float32 +\(7, 3\)",
        r"fc +FullyConnected +21 +\(7, 3\)",
        r"fc_weight +float32 +\(3, 6\)",
    ):
        assert re.search(expected, text)
    assert "1,6 is one that fits" in cli("inspect old")
    os.mkdir("alone")
    assert "fc_bias" in cli(f"inspect {shutil.move('old-0002.params', 'alone')}")
    os.mkdir("bare")
    assert "missing     fc_weight" in cli(f"inspect {shutil.move('old-symbol.json', 'bare')}")


def test_names_from_a_file_stay_text(cli):
    mx.sym.relu(mx.sym.var("a\x1b[2J\nb")).save("odd-symbol.json")
    assert "a\\x1b[2J\\nb" in cli("inspect odd")


def test_run_shows_the_best_classes(cli, cnn, tmp_path):
    net, x = cnn
    (tmp_path / "names.txt").write_bytes("\ufeffant\r\nbee\r\ncat\r\ndog\r\neel\r\n".encode())
    text = cli("run cnn x.npy --classes names.txt --top 1 --batch-size 4 -o out/y.npy")
    expected = net(x).asnumpy()
    assert_close(onp.load("out/y.npy"), expected)
    names = onp.array(["ant", "bee", "cat", "dog", "eel"])
    assert re.findall(r"^\d +(\w+): \S+$", text, re.M) == list(names[expected.argmax(1)])
    assert "uses --shape 1,3,24,24" in cli("run cnn")


def test_images_are_cropped_and_normalized(cli, rng):
    mx.sym.identity(mx.sym.var("data")).save("same-symbol.json")
    pixels = rng.integers(0, 256, (4, 8, 3), dtype="uint8")
    Image.fromarray(pixels).save("a.png")
    cli("run same a.png a.png --shape 1,3,4,4 --mean 1,2,3 --std 2 --bgr -o y.npy")
    expected = (pixels[:, 2:6, ::-1] - onp.array([1, 2, 3])) / 2
    assert_close(onp.load("y.npy"), [expected.transpose(2, 0, 1)] * 2)
    cli("run same a.png --shape 1,4,8,3 -o y.npy")
    assert_close(onp.load("y.npy"), [pixels])
    Image.new("RGB", (50, 30), (9, 9, 9)).save("gray.png")
    cli("run same gray.png --shape 1,1,5,5 -o y.npy")
    assert_close(onp.load("y.npy"), onp.full((1, 1, 5, 5), 9.0))


@pytest.mark.parametrize("name", ["a.jfif", "download"])
def test_files_may_have_unusual_names(cli, name):
    mx.sym.identity(mx.sym.var("data")).save("SAME-SYMBOL.JSON")
    Image.new("L", (4, 4), 9).save(name, "JPEG")
    cli(f"run SAME-SYMBOL.JSON {name} --shape 1,1,4,4 -o Y.NPY")
    assert_close(onp.load("Y.NPY"), onp.full((1, 1, 4, 4), 9.0))


def test_several_inputs_go_by_name_or_in_order(cli):
    def forward(self, scale, tokens):
        return self.table(tokens).sum(1) * scale

    inputs = np.array([[2.0], [3.0]]), np.array([[1, 2], [0, 3]], "int32")
    expected = export(block_of(forward, table=nn.Embedding(4, 3)), "two", *inputs)(*inputs)
    onp.save("a.npy", inputs[0].asnumpy())
    onp.save("b.npy", inputs[1].asnumpy())
    onp.savez("both.npz", data1=inputs[1].asnumpy(), data0=inputs[0].asnumpy())
    for files in ("a.npy b.npy", "data1=b.npy a.npy", "both.npz"):
        assert "data1 int32 (2, 2)" in cli(f"run two {files} -o y.npy")
        assert_close(onp.load("y.npy"), expected)
    assert "data1 int64 (5, 7)" in cli("run two --shape 5,1 --shape 5,7 --dtype data1=int64")


def test_stored_positions_and_masks_leave_the_input_float(cli):
    order, mask = np.array([2, 0, 1], "int32"), np.array([1, 0, 1], "bool")
    onp.save("x.npy", [[0.5, 1.5, 2.5]])
    for forward, expected in [
        (lambda self, x: np.take(x, order, 1), [[2.5, 0.5, 1.5]]),
        (lambda self, x: x * mask, [[0.5, 0, 2.5]]),
    ]:
        export(block_of(forward), "net", np.ones((1, 3)))
        cli("run net x.npy -o y.npy")
        assert onp.load("y.npy").tolist() == expected


def test_a_blocks_path_is_a_layer(cli, cnn):
    net, x = cnn
    cli("run cnn x.npy --layer 0 -o y.npy")
    assert_close(onp.load("y.npy"), net[0](x))


def test_convert_to_onnx(cli, checkpoint):
    cli("convert old old.onnx --shape 1,6")
    [result] = onnxruntime.InferenceSession("old.onnx").run(
        ["softmax_output"], {"pixels": onp.load("rows.npy").astype("float32")}
    )
    assert_close(result, softmax(checkpoint(10)))
    cli("convert old fixed.onnx --shape 2,6 --free none")
    assert onnxruntime.InferenceSession("fixed.onnx").get_inputs()[0].shape == [2, 6]


def test_a_graph_for_one_batch_size_converts_with_a_warning(cli):
    mx.sym.concat(mx.sym.var("data"), mx.sym.ones((2, 1))).save("rigid-symbol.json")
    assert "no other batch size" in cli("convert rigid rigid.onnx --shape 2,3")
    session = onnxruntime.InferenceSession("rigid.onnx")
    [result] = session.run(None, {"data": onp.zeros((2, 3), "float32")})
    assert_close(result, [[0, 0, 0, 1]] * 2)


def test_convert_to_safetensors_and_back(cli, checkpoint):
    cli("convert old-0009.params new.safetensors")
    assert_close(load_file("new.safetensors")["arg:fc_bias"], [0, 0, 0.9])
    cli("run old --params new.safetensors rows.npy -o y.npy")
    assert_close(onp.load("y.npy"), softmax(checkpoint(9)))
    cli("convert new.safetensors back.params")
    assert_close(mx.nd.load("back.params")["arg:fc_bias"].asnumpy(), [0, 0, 0.9])


@pytest.mark.parametrize("data", ["x.npy", "images --std 255 --shape 1,3,24,24"])
def test_quantize(cli, cnn, data):
    net, x = cnn
    os.makedirs("images/deep")
    for index, pixels in enumerate((x.asnumpy() * 255).astype("uint8").transpose(0, 2, 3, 1)):
        Image.fromarray(pixels).save(f"images/deep/{index}.PNG")
    text = cli(f"quantize cnn small --samples 8 --batch-size 4 --calib {data}")
    assert "(8, 3, 24, 24)" in text
    assert 0 < float(re.search(r"_output +([\d.]+)%", text)[1]) < 3
    assert "1,388 int8" in cli("inspect small")
    cli("run small x.npy -o y.npy")
    assert_close(onp.load("y.npy"), net(x), 0.05)
    os.remove("small-0000.params")
    assert re.search(r"missing .*\n\ninput .*\ndata .*\n\n", cli("inspect small"))
    text = cli(f"quantize cnn part --exclude 1 --mode percentile --report --calib {data}")
    assert re.search(r"^1 +fully_connected +float", text, re.M)
    assert "108 int8" in cli("inspect part")


def test_bench(cli, cnn):
    text = cli("bench cnn --shape 2,3,24,24 --runs 7 --profile")
    assert "data float32 (2, 3, 24, 24)" in text
    assert re.search(r"median +[\d.,]+ ms of 7 calls", text)
    assert "runs as" in text


def test_the_threads_of_a_new_process(cnn, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(mx.__path__[0]))
    line = ["-m", "minigluon", "bench", "cnn", "--runs", "1", "--threads", "3"]
    assert (
        b"threads: 3"
        in subprocess.run([sys.executable, *line], capture_output=True, check=True).stdout
    )


def test_info(cli, monkeypatch):
    monkeypatch.setenv("MINIGLUON_TARGET", "portable")
    monkeypatch.setenv("MINIGLUON_NUM_THREADS", "3")
    facts = dict(line.split(None, 1) for line in cli("info").splitlines())
    assert (facts["minigluon"], facts["numpy"]) == (mx.__version__, onp.__version__)
    assert (facts["target"], facts["threads"]) == ("portable", "3")
    assert facts["cache"].startswith(os.environ["MINIGLUON_CACHE_DIR"])


MISTAKES = {
    "inspect nothing": "no 'nothing' or 'nothing-symbol.json'; the folder has bad-symbol.json",
    "inspect .": "expected one symbol file",
    "inspect net.onnx": "does not read",
    "inspect bad": r"bad-symbol\.json",
    "inspect names.txt": r"names\.txt",
    "run old --epoch 3": "no parameters of epoch 3; it has old-0002",
    "run old --params cut.params": r"cut\.params.*cut short",
    "run old --params cnn-0000.params": "needs 2 parameters, such as 'fc_weight'",
    "run old --params none.params": "none.params",
    "run old --layer fx": "no layer 'fx'",
    "run old --shape 1,5": r"layer 'fc'",
    "run old --shape 1,six": "expected sizes such as",
    "run old --shape data=1,6": r"an input 'data'; the model has \['pixels'\]",
    "run old --dtype text": "expected a dtype",
    "run old rows.npy rows.npy": "too many inputs",
    "run old none.npy": "none.npy",
    "run old names.txt": r"names\.txt",
    "run old rows.npy --mean 3": "for images",
    "run old rows.npy --classes names.txt": "names 2 classes",
    "run old pixels=rows.npy -o ./rows.npy": "holds the input",
    "run old -o y.txt": "expected an .npz",
    "run cnn broken.png": r"broken\.png",
    "run cnn empty": "no images",
    "convert old old.pt": "ends in .onnx",
    "convert old old-0010.params": "the model's own file",
    "convert old a.onnx --free 2": "names axis 2",
    "quantize old old --epoch 2 --calib rows.npy": "the model's own file",
    "quantize old q --calib nan.npy": "NaN",
    "quantize old q.onnx --calib rows.npy": "expected a prefix",
    "run old rows.npy --dtype int32": "cannot hold",
    "quantize old q": "--calib",
    "bench old --runs 0": "at least 1",
    "frobnicate": "invalid choice",
}


def test_a_mistake_gets_one_line_and_changes_no_file(capsys, checkpoint, cnn, tmp_path):
    (tmp_path / "bad-symbol.json").write_text(json.dumps({"nodes": [{}], "heads": 3}))
    (tmp_path / "cut.params").write_bytes((tmp_path / "old-0002.params").read_bytes()[:70])
    (tmp_path / "names.txt").write_text("a\nb\n")
    (tmp_path / "broken.png").write_text("no picture")
    (tmp_path / "empty").mkdir()
    onp.save("nan.npy", onp.full((2, 6), onp.nan))
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    for line, message in MISTAKES.items():
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        error = capsys.readouterr().err.splitlines()[-1]
        assert status and re.fullmatch(f"minigluon: .*{message}.*", error), (line, error)
        assert "--traceback" not in error, (line, error)
    assert before == {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    with pytest.raises(FileNotFoundError):
        main(["inspect", "nothing", "--traceback"])


def test_only_the_command_that_needs_an_extra_misses_it(checkpoint):
    script = """
import sys
sys.modules["onnx"] = sys.modules["PIL"] = sys.modules["huggingface_hub"] = None
sys.stderr = sys.stdout
from minigluon.cli import main
main("inspect old".split()), main("convert old a.onnx --shape 1,6".split())
"""
    text = run_python(script, os.environ | {"PYTHONPATH": os.path.dirname(mx.__path__[0])})
    assert re.search(r"FullyConnected.*\nminigluon: [^\n]*: pip install onnx [^\n]*$", text, re.S)


def test_a_layer_cuts_the_file_before_an_unknown_operator(cli, capsys, checkpoint):
    path = Path("old-symbol.json")
    onp.save("rows.npy", onp.ones((2, 6)))
    cli("run old rows.npy --layer fc -o whole.npy")
    path.write_text(path.read_text().replace('"SoftmaxOutput"', '"Homemade"'))
    cli("run old rows.npy --layer fc_output -o cut.npy")
    assert onp.load("cut.npy").tolist() == onp.load("whole.npy").tolist()
    for option, message in (("", "Homemade; --layer"), ("--layer softmax", "supported: Homemade")):
        assert main(f"run old rows.npy {option}".split())
        assert message in capsys.readouterr().err
