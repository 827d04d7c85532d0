"""The demo runs, on a sample that is small and credited."""

import gzip
import re
import shutil

import pytest

from minigluon.cli import main
from minigluon.data.vision import SAMPLE_FOLDER


def test_the_demo_learns_and_int8_keeps_up(capsys, tmp_path):
    assert main(["demo", "--epochs", "2", "--output", str(tmp_path)]) == 0
    report, log = capsys.readouterr()
    assert re.fullmatch(r"(epoch [12]/2, loss [\d.]+\n){2}", log)  # a bar is for terminals only
    rows = re.findall(r"^(\w+) +([\d.]+)% +[\d,]+ +([\d,]+) kB$", report, re.M)
    accuracy = {name: float(value) for name, value, _ in rows}
    size = {name: int(value.replace(",", "")) for name, _, value in rows}
    assert accuracy["eager"] > 75
    assert accuracy["hybridized"] == pytest.approx(accuracy["eager"], abs=0.11)
    assert accuracy["INT8"] == pytest.approx(accuracy["eager"], abs=1)
    assert size["INT8"] < 0.3 * size["hybridized"]
    assert (tmp_path / "fashion-int8-symbol.json").exists()


def test_the_demo_explains_missing_and_damaged_data(capsys, tmp_path):
    assert main(["demo", "--data", str(tmp_path)]) == 1
    assert "has no train-images-idx3-ubyte.gz" in capsys.readouterr().err
    shutil.copytree(SAMPLE_FOLDER, tmp_path, dirs_exist_ok=True)
    labels = tmp_path / "t10k-labels-idx1-ubyte.gz"
    labels.write_bytes(gzip.decompress(labels.read_bytes())[:-5])
    assert main(["demo", "--data", str(tmp_path)]) == 1
    assert re.search("t10k-labels.*995 values; expected 1000", capsys.readouterr().err)


def test_the_sample_is_small_and_credited():
    assert sum(path.stat().st_size for path in SAMPLE_FOLDER.iterdir()) < 3_000_000
    assert "Zalando" in (SAMPLE_FOLDER / "LICENSE").read_text()
