"""Public names have docstrings, editors see them, and the manual shows them."""

import ast
import html
import importlib
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jedi
import numpy as onp
import pytest

import minigluon as mx
from minigluon import nd, np, npx
from minigluon.core.op import REQUIRED
from minigluon.formats.mxnet import spellings
from minigluon.nd import meanings, table
from minigluon.npx.quantized import ROWS

ROOT = Path(__file__).parent.parent
PACKAGE = Path(mx.__file__).parent
_MANUAL = runpy.run_path(str(ROOT / "docs/reference/at_run_time.py"))
public_names = _MANUAL["public_names"]
# These repeat names of modules that the manual shows.
_GATHERING = ["", ".gluon", ".contrib", ".model_zoo"]
_SYMBOLIC = [f".sym.{name}" for name in ("contrib", "image", "linalg", "random")]
MODULES = _MANUAL["documented_modules"]() + [f"minigluon{x}" for x in _GATHERING + _SYMBOLIC]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("minigluon")


def docstrings(name, value):
    """The text of a function, or those of a class and of its methods and properties."""
    yield name, value.__doc__
    for base in filter(is_ours, getattr(value, "__mro__", ())):
        for key, member in vars(base).items():
            if (
                key[0] != "_"
                and hasattr(member, "__get__")
                and not inspect.ismemberdescriptor(member)
            ):
                yield key, inspect.getdoc(getattr(base, key))


@pytest.mark.parametrize("path", MODULES)
def test_every_public_name_has_a_docstring(path):
    module = importlib.import_module(path)
    members = {name: getattr(module, name) for name in public_names(module)}
    texts = [(path, module.__doc__)]
    for name, value in members.items():
        texts += docstrings(name, value) if is_ours(value) and callable(value) else []
    # A dataclass without a docstring gets its signature as one.
    assert [name for name, text in texts if not text or re.match(rf"{name}\(\w+: ", text)] == []


def test_the_manual_has_every_module_that_the_package_offers():
    offered = [getattr(parent, name) for parent in (mx, mx.gluon) for name in dir(parent)]
    paths = {module.__name__ for module in offered if inspect.ismodule(module)}
    within_others = {f"minigluon.{x}" for x in ("nn.loss", "nn.parameter", "gluon.contrib")}
    assert paths - within_others <= set(MODULES)


@pytest.mark.parametrize(
    "module", [mx, np, npx, mx.nn, mx.gluon, nd, mx.sym], ids=lambda m: m.__name__
)
def test_dir_offers_no_stray_imports(module):
    strays = {
        "Any",
        "Callable",
        "TYPE_CHECKING",
        "aliases",
        "annotations",
        "creation",
        "faces",
        "onp",
    }
    assert not strays & set(dir(module))
    assert {n for n, x in vars(module).items() if is_ours(x)} <= set(dir(module))


def test_classic_functions_show_their_operators_defaults():
    assert str(inspect.signature(nd.LRN)) == (
        "(data=None, alpha=0.0001, beta=0.75, knorm=2, nsize=None, *, out=None)"
    )
    assert str(inspect.signature(mx.sym.concat)) == "(*data, dim=1, name=None, attr=None)"
    assert "Required: `kernel`, `num_filter`. Without effect: `workspace`" in nd.Convolution.__doc__


def test_every_classic_meaning_belongs_to_an_operator():
    tables = table.FUNCTIONS, table.CONTRIB, table.IMAGE
    operators = {row.operator for rows in tables for row in rows.values()}
    ops = {spellings.by_name()[operator][0][0].name for operator in operators}
    assert set(meanings.MEANINGS) <= operators | ops


@pytest.mark.parametrize("name", ROWS)
def test_an_int8_declaration_has_its_operators_defaults(name):
    op = spellings.by_name()[f"_contrib_{name}"][0][0]
    declared = inspect.signature(getattr(npx, name)).parameters
    for key in declared.keys() & op.attrs.keys():
        assert declared[key].default == (None if op.attrs[key] is REQUIRED else op.attrs[key])


def test_a_deferred_declaration_has_numpys_parameters():
    names = [x for x in np.deferred.__all__ if inspect.isfunction(inspect.unwrap(getattr(onp, x)))]
    assert len(names) > len(np.deferred.__all__) / 2  # the others are written in C
    for name in names:
        ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (np, onp))
        for key in ours.keys() - {"options", "keepdims"}:
            assert ours[key].default == theirs[key].default, (name, key)


# Editors, which read the source and run none of it


def editor(line):
    source = f"import minigluon as mx\nfrom minigluon import gluon, np, npx\n{line}"
    project = jedi.Project(PACKAGE.parent)
    return jedi.Script(source, project=project, environment=jedi.InterpreterEnvironment())


@pytest.mark.parametrize(
    "path", ["np", "np.linalg", "np.random", "npx", "gluon.nn", "gluon.contrib.estimator", "init"]
)
def test_an_editor_completes_every_name(path):
    offered = {completion.name for completion in editor(f"mx.{path}.").complete()}
    assert set(public_names(eval(f"mx.{path}"))) <= offered


@pytest.mark.parametrize(
    "path",
    """np.exp np.abs np.add np.sum np.select np.isnan np.arange np.cov np.random.pareto
    np.linalg.norm npx.relu npx.sigmoid npx.convolution npx.quantized_conv gluon.nn.Conv2D
    gluon.rnn.LSTM gluon.model_zoo.vision.resnet18_v1""".split(),  # noqa: SIM905
)
def test_an_editor_shows_the_real_signature_and_docstring(path):
    real, (shown,) = eval(f"mx.{path}"), editor(f"{path}(").get_signatures()
    assert [each.name for each in shown.params] == list(inspect.signature(real).parameters)
    assert shown.docstring(raw=True)
    assert shown.docstring(raw=True) in inspect.getdoc(real)


def test_gathered_names_are_exported_for_type_checkers():
    """Without `__all__`, they take an import for private unless it reads `name as name`."""
    for path in MODULES:
        module = importlib.import_module(path)
        if not hasattr(module, "__all__"):
            nodes = ast.walk(ast.parse(inspect.getsource(module)))
            plain = {node.name for node in nodes if isinstance(node, ast.alias) and not node.asname}
            is_gathering = hasattr(module, "__path__") or module is mx.optimizer
            assert not (is_gathering and plain & set(public_names(module)) - {"TYPE_CHECKING"}), (
                path
            )


def test_stubs_lead_where_mxnets_paths_do():
    stubs = sorted(PACKAGE.glob("gluon/**/*.pyi"))
    assert len(stubs) > 10
    for stub in stubs:
        parts = stub.relative_to(PACKAGE.parent).with_suffix("").parts
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        assert stub.read_text() == f"from {module.__name__} import *\n"


def test_the_manual_builds_and_has_names_of_each_kind(tmp_path):
    """Being strict, the build also fails for a link to a missing page or anchor."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    pages = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("**/*.html"))
    for name in """np.exp np.abs np.cov np.ndarray.shape np.ndarray.sum np.linalg.svd npx.relu
        npx.quantize nn.Conv2D nn.SoftmaxCELoss nn.Block.save_parameters optimizer.Adam
        optimizer.create train.trainer.Trainer.step data.DataLoader probability.Normal
        model_zoo.vision.resnet18_v1 nd.Convolution nd.linalg.gemm sym.Symbol""".split():  # noqa: SIM905
        assert f'id="minigluon.{name}"' in pages, name
    text = html.unescape(re.sub("<[^>]+>", "", pages))
    assert "hard_sigmoid(data=None, alpha=0.2" in re.sub(r"\(\s+", "(", " ".join(text.split()))
    assert np.expm1.__doc__ in text
    assert not re.findall(r'<(?:script|link|img)[^>]*"(?:https?:)?//', pages)
