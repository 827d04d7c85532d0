"""What the wheel holds, and that it works away from the checkout."""

import email
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from minigluon.core.extras import EXTRAS

from support import run_python

ROOT = Path(__file__).parents[1]
SAMPLE = "minigluon/data/vision/fashion_mnist_sample"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    with zipfile.ZipFile(*folder.glob("*.whl")) as archive:
        yield archive


def test_it_holds_the_source_the_sample_and_the_licences_and_no_more(wheel):
    names = {re.sub(r"^minigluon-.*\.dist-info", "info", name) for name in wheel.namelist()}
    source = [*ROOT.glob("minigluon/**/*.py"), *ROOT.glob("minigluon/**/*.pyi")]
    assert names == {
        *(path.relative_to(ROOT).as_posix() for path in [*source, *ROOT.glob(f"{SAMPLE}/*.gz")]),
        *("minigluon/py.typed", f"{SAMPLE}/LICENSE"),
        *("info/licenses/LICENSE", f"info/licenses/{SAMPLE}/LICENSE"),
        *("info/METADATA", "info/WHEEL", "info/RECORD", "info/entry_points.txt"),
    }
    assert os.path.getsize(wheel.filename) < 4e6


def test_errors_name_the_extra_that_has_the_package(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    required = "\n".join(email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist"))
    for package, extra in EXTRAS.items():
        assert re.search(f"^{package}[<>].*extra == '{extra}'", required, re.M), package


def test_it_runs_elsewhere_without_any_extra(wheel, tmp_path, monkeypatch):
    wheel.extractall(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    script = """
import sys
sys.modules.update(dict.fromkeys("PIL scipy onnx huggingface_hub mpi4py matplotlib".split()))
import minigluon.cli
from minigluon.data import vision
print(vision.SAMPLE_FOLDER, len(vision.FashionMNIST(vision.SAMPLE_FOLDER, train=False)))
"""
    printed = run_python(script, os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert printed == f"{tmp_path / 'site' / SAMPLE} 1000"
