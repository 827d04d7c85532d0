"""The demo and the code in the docs run."""

import gzip
import re
import shutil
from pathlib import Path

import pytest

from minigluon.cli import main
from minigluon.data.vision import SAMPLE_FOLDER

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_demo_learns_and_int8_keeps_up(capsys, tmp_path):
    assert main(["demo", "--epochs", "2", "--output", str(tmp_path)]) == 0
    rows = re.findall(r"^(\w+) +([\d.]+)% +[\d,]+ +([\d,]+) kB$", capsys.readouterr().out, re.M)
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


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_code_on_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    for source in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(compile(source, page.name, "exec"), names)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_in(target), f"{file}#{anchor}"
