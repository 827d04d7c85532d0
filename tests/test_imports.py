"""Imports point one way, and importing the package stays light."""

import ast
import pickle
from pathlib import Path

import pytest

import minigluon

from support import run_python

PACKAGE = Path(minigluon.__file__).parent

# What each part may import besides whatever those may. Parts that are not listed are faces.
MAY_IMPORT = {
    "core": [],
    "ops": ["core"],
    "train.distributed.job": ["core", "train.distributed.watchdog"],
    "train.distributed.batch_norm": ["ops", "train.distributed.job"],
    "train.distributed.watchdog": [],
    "random": ["core"],
    "autograd": ["graph"],
    "graph": ["ops"],
    "formats": ["graph"],
    "compiler": ["graph"],
    "backends": ["compiler"],
    "np": ["graph", "random"],
    "npx": ["np", "formats"],
    "nn": ["npx", "autograd", "compiler", "train.distributed.batch_norm"],
    "train": ["nn"],
    "aliases": ["core"],
    "iterators": ["ops"],
    "image": ["npx", "iterators", "aliases"],
    "io": ["image"],
    "recordio": ["npx"],
    "data": ["nn", "image", "recordio"],
    "debug": ["nn", "backends"],
    "quantization": ["debug"],
    "probability": ["nn"],
    "model_zoo": ["nn"],
}


def allowed(part):
    return {part}.union(*map(allowed, MAY_IMPORT[part]))


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name for name in names if name.startswith("minigluon"))


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    stem, prefixes = part.replace(".", "/"), tuple(f"minigluon.{each}." for each in allowed(part))
    paths = [*PACKAGE.glob(f"{stem}/**/*.py"), *PACKAGE.glob(f"{stem}.py")]
    assert paths
    for path in paths:
        assert [x for x in imported_names(path) if not f"{x}.".startswith(prefixes)] == [], path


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
