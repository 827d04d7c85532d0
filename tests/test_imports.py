"""Imports point one way, and importing the package stays light."""

import ast
import graphlib
import pickle
from pathlib import Path

import pytest

import minigluon

from support import run_python

PACKAGE = Path(minigluon.__file__).parent

# What each part may import besides whatever those may. Nothing listed imports the rest.
MAY_IMPORT = {
    "core": [],
    "ops": ["core"],
    "train.distributed.job": ["core", "train.distributed.watchdog"],
    "train.distributed.batch_norm": ["ops", "train.distributed.job"],
    "train.distributed.watchdog": [],
    "random": ["aliases"],
    "autograd": ["graph"],
    "graph": ["ops"],
    "formats": ["graph"],
    "compiler": ["graph"],
    "backends": ["compiler"],
    "np": ["graph", "random", "aliases"],
    "npx": ["np", "formats"],
    "nn": ["npx", "autograd", "compiler", "train.distributed.batch_norm"],
    "train": ["nn"],
    "aliases": ["core"],
    "iterators": ["nd"],
    "image": ["npx", "iterators", "aliases"],
    "iterator_wrappers": ["iterators"],
    "table_iterators": ["iterators", "formats"],
    "io": ["image", "iterator_wrappers", "table_iterators"],
    "recordio": ["npx"],
    "data": ["nn", "image", "recordio"],
    "debug": ["nn", "backends"],
    "quantization": ["debug"],
    "probability": ["nn"],
    "model_zoo": ["nn"],
    "nd": ["npx", "aliases"],
    "executor": ["nn", "nd"],
    "sym": ["executor"],
    "bridges": ["sym"],
}
# Imports against the direction. Published weights have 1.x's names, which only `compat` can make.
EXCEPTIONS = {"model_zoo/vision/catalogue.py": ["minigluon.compat.v1.zoo"]}


def allowed(part):
    return {part}.union(*map(allowed, MAY_IMPORT[part]))


def imported_names(source):
    """What of ours the source imports, in functions and by string too."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                assert not node.level, "a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(name) | ast.JoinedStr([ast.Constant(name), *_]), *_],
            ):
                names = [name]
            case _:
                names = []
        yield from (name for name in names if name.startswith("minigluon"))


@pytest.mark.parametrize(
    "statement",
    [
        "import minigluon.sym",
        "from minigluon import sym",
        "import_module('minigluon.sym')",
        "importlib.import_module('minigluon.sym').var('x')",
        "import_module(f'minigluon.sym{rest}')",
    ],
)
def test_an_import_inside_a_function_is_seen(statement):
    assert list(imported_names(f"def f(): {statement}")) == ["minigluon.sym"]


def test_the_layers_form_no_circle():
    assert next(graphlib.TopologicalSorter(MAY_IMPORT).static_order()) == "core"
    assert allowed("core") == {"core"}
    assert not allowed("nn") & {"sym", "executor", "bridges"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    stem, prefixes = part.replace(".", "/"), tuple(f"minigluon.{each}." for each in allowed(part))
    paths = [*PACKAGE.glob(f"{stem}/**/*.py"), *PACKAGE.glob(f"{stem}.py")]
    assert paths
    for path in paths:
        names = imported_names(path.read_text(encoding="utf-8"))
        upward = [name for name in names if not f"{name}.".startswith(prefixes)]
        assert upward == EXCEPTIONS.get(path.relative_to(PACKAGE).as_posix(), []), path


def test_nd_and_sym_load_when_a_method_first_needs_them():
    script = """
import sys
from minigluon import nn, np
print({"minigluon.nd", "minigluon.sym"} & set(sys.modules))
print(type(np.ones(1).as_nd_ndarray()).__name__, nn.Parameter("w").var())
"""
    assert run_python(script).splitlines() == ["set()", "NDArray <Symbol w>"]


def test_importing_loads_neither_llvm_nor_an_extra():
    heavy = "{'llvmlite', 'numba', 'tqdm', 'matplotlib', 'scipy', 'PIL', 'mxnet'}"
    assert run_python(f"import sys, minigluon; print(sorted({heavy} & set(sys.modules)))") == "[]"


def test_mxnet_paths_lead_to_the_same_classes():
    script = """
from minigluon import np, npx, nn, gluon, autograd, init
from minigluon.gluon.nn import Dense
from minigluon.gluon.data.vision import FashionMNIST
from minigluon.gluon.parameter import DeferredInitializationError
from minigluon.initializer import Xavier
npx.set_np()
print(Dense is nn.Dense, Xavier is init.Xavier, gluon.Block is nn.Block, Dense.__module__)
"""
    assert run_python(script) == "True True True minigluon.nn.layers.basic"


@pytest.mark.parametrize("name", [*minigluon.io.__all__, "SampleIter", "ImageRecordIter"])
def test_pickles_that_name_an_iterator_of_mx_io_still_load(name):
    kind = getattr(minigluon.io, name)
    assert pickle.loads(f"cminigluon.io\n{name}\n.".encode()) is kind
    assert pickle.loads(pickle.dumps(kind)) is kind
