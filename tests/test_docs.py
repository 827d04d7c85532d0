"""The code in the docs runs, and the links, paths and output that they show are real."""

import doctest
import re
from pathlib import Path

import pytest

from minigluon import debug
from minigluon.backends.cpu.kernels.target import current_target
from minigluon.backends.cpu.lowering import table_for
from minigluon.compiler.view import View
from minigluon.core.op import Op
from minigluon.core.registry import OPS

from support import downloaded

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ARCHITECTURE = ROOT / "docs/architecture.md"


def blocks_in(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_code_in(page):
    """The names that the page's code defines. Its operators are taken out of the registry."""
    names = {}
    for source in blocks_in(page, "python"):
        exec(compile(source, page.name, "exec"), names)
    for op in {value for value in names.values() if isinstance(value, Op)}:
        del OPS[op.name]
    return names


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_code_on_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_in(page)
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_in(target), f"{file}#{anchor}"


@pytest.mark.parametrize("page", [x for x in PAGES if blocks_in(x, "py")], ids=lambda x: x.name)
def test_the_examples_that_download_run(page):
    """Their blocks are marked `py`. Each stands alone, and names its repositories."""
    for source in blocks_in(page, "py"):
        if "import Tokenizer" in source:
            pytest.importorskip("tokenizers", "1.0")
        for repository in re.findall(r'"([\w.-]+/[\w.-]+)"', source):
            downloaded(repository, "config.json")
        exec(compile(source, page.name, "exec"), {})


def test_the_source_files_and_folders_that_the_pages_name_exist():
    tops = "minigluon", "tests", "benchmarks"
    sources = [path for top in tops for path in ROOT.glob(f"{top}/**/*.py")]
    known = [*(x.as_posix() for x in sources), *(f"{x.parent.as_posix()}/" for x in sources)]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"`(?:python )?([\w/]+(?:\.py|/))[` ]", text))
    named -= {"train.py", "build/manual/"}  # the reader makes these
    assert "core/op.py" in named
    assert [name for name in named if not any(x.endswith(f"/{name}") for x in known)] == []


def test_the_architecture_shows_what_the_compiler_makes_of_its_model(monkeypatch):
    monkeypatch.setenv("MINIGLUON_TARGET", "avx2")
    names = run_code_in(ARCHITECTURE)
    traced = debug.traced_graph(names["net"], names["x"])
    fused = debug.optimized_graph(names["net"], names["x"])
    assert blocks_in(ARCHITECTURE, "text")[1:] == [f"{traced}\n", f"{fused}\n"]

    [(_, call)], _ = table_for(current_target()).lower(
        fused, [View.allocate(x.type) for x in fused.inputs]
    )
    texts = *blocks_in(ARCHITECTURE, "llvm"), str(call.kernel.generate())
    shown, real = (re.sub(r"%v\d+", "%v", text) for text in texts)  # any edit renumbers them
    assert doctest.OutputChecker().check_output(f"...{shown}", real, doctest.ELLIPSIS)
