"""MXNet's module paths, as other names for our modules. Each is imported on first use."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigluon.core.errors import UnsupportedError

MXNET_PATHS = {
    "attribute": "sym.names",
    "callback": "compat.v1.callback",
    "context": "device",
    "contrib.nd": "nd.contrib",
    "contrib.ndarray": "nd.contrib",
    "contrib.onnx": "onnx",
    "contrib.quant": "contrib.quantization",
    "contrib.sym": "sym.contrib",
    "contrib.symbol": "sym.contrib",
    "img": "image",
    "init": "nn.initializer",
    "initializer": "nn.initializer",
    "kv": "train.kvstore",
    "kvstore": "train.kvstore",
    "lr_scheduler": "train.lr_scheduler",
    "name": "sym.names",
    "nd.np": "np",
    "nd.npx": "npx",
    "nd.numpy": "np",
    "ndarray": "nd",
    "numpy": "np",
    "numpy_extension": "npx",
    "operator": "compat.v1.custom",
    "rnd": "random",
    "symbol": "sym",
    "visualization": "viz",
    "gluon.block": "nn",
    "gluon.contrib.estimator": "train.estimator",
    "gluon.data": "data",
    "gluon.loss": "nn.loss",
    "gluon.metric": "train.metric",
    "gluon.model_zoo": "model_zoo",
    "gluon.nn": "nn",
    "gluon.parameter": "nn.parameter",
    "gluon.probability": "probability",
    "gluon.rnn": "nn.rnn",
    "gluon.trainer": "train.trainer",
    "gluon.utils": "train.utils",
}
_SAMPLERS = """binomial categorical exponential gamma generalized_negative_binomial multinomial
    negative_binomial normal poisson randint randn shuffle uniform"""
# Names that a module offers, but that are defined above it.
_BORROWED = {
    "AttrScope": "sym.names:AttrScope",
    "nd.Custom": "compat.v1.custom:Custom",
    "nd._internal": "compat.v1.internal:of_arrays",
    **{f"random.{name}": f"nd.random:{name}" for name in _SAMPLERS.split()},
    "sym.Custom": "compat.v1.custom:custom_symbol",
    "sym._internal": "compat.v1.internal:of_symbols",
}
# MXNet's inner modules, by the module of ours that has all their names. See `gathering`.
_inner: dict[str, list[str]] = {}

_INSTEAD = {
    "symbols are dense; use the operators of mx.sym itself": "sym.sparse",
    "train a gluon.Block with gluon.Trainer; gluon.SymbolBlock makes one from a symbol, and"
    " SymbolBlock.imports from a checkpoint": "mod module model.FeedForward",
    "there are no servers; start the workers with mpiexec": "kvstore_server",
    "use Block.register_forward_hook": "mon monitor",
    "subclass autograd.Function": "library rtc",
    "use gluon.metric": "metric",
    "use autograd": "contrib.autograd",
    "use mx.image.ImageDetIter": "io.ImageDetRecordIter",
    "use gluon.rnn": "rnn gluon.contrib.rnn",
    "use gluon.nn": "gluon.contrib.nn",
    "collect_params() returns a plain dict; use that": "gluon.ParameterDict",
}
# What MXNet has and minigluon leaves out on purpose, with what to do instead.
LEFT_OUT = {f"minigluon.{name}": advice for advice, row in _INSTEAD.items() for name in row.split()}


class AttributeLeftOut(UnsupportedError, AttributeError):
    """A name of `LEFT_OUT` was looked up."""


class ImportLeftOut(UnsupportedError, ImportError):
    """A name of `LEFT_OUT` was imported."""


def refuse_if_left_out(path: str, error: type[UnsupportedError]) -> None:
    if path in LEFT_OUT:
        name = path.removeprefix("minigluon.").removeprefix("compat.")
        raise error(f"mx.{name} is not in minigluon: {LEFT_OUT[path]}")


class Aliases:
    """An import hook that makes each key of `paths`, and all below it, the module it maps to."""

    def __init__(self, paths: Mapping[str, str] | None = None) -> None:
        self._paths = paths or {}

    def _target(self, name: str) -> str | None:
        refuse_if_left_out(name, ImportLeftOut)
        parent, _, child = name.rpartition(".")
        parent = getattr(sys.modules.get(parent), "__name__", parent)
        if child in _inner.get(parent, ()):
            return parent
        known = [alias for alias in self._paths if f"{name}.".startswith(f"{alias}.")]
        alias = max(known, key=len, default=None)
        return alias and self._paths[alias] + name.removeprefix(alias)

    def _load(self, target: str) -> ModuleType:
        return importlib.import_module(target)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        target = self._target(name)
        if target is None or importlib.util.find_spec(target) is None:
            return None
        return ModuleSpec(name, self, loader_state=target)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = self._load(placeholder.__spec__.loader_state)


def install() -> None:
    paths = {f"minigluon.{alias}": f"minigluon.{own}" for alias, own in MXNET_PATHS.items()}
    sys.meta_path.insert(0, Aliases(paths))


def left_out_of(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which raises for all but borrowed names: with advice, if any."""

    def refuse(name: str) -> Any:
        if place := _BORROWED.get(f"{module}.{name}".removeprefix("minigluon.")):
            return pkgutil.resolve_name(f"minigluon.{place}")
        refuse_if_left_out(f"{module}.{name}", AttributeLeftOut)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse


def submodules_of(package: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that imports its submodules when they are first asked for."""

    def get(name: str) -> Any:
        path = f"{package}.{name}"
        if (
            path in LEFT_OUT
            or name.startswith("_")
            or not name.isidentifier()
            or importlib.util.find_spec(path) is None
        ):
            return left_out_of(package)(name)
        return importlib.import_module(path)

    return get


def gathering(module: str, inner: str) -> Callable[[str], Any]:
    """Make a module stand for these `inner` modules of MXNet's, and return its `__getattr__`."""
    _inner[module] = inner.split()
    vars(sys.modules[module]).setdefault("__path__", [])  # only a package has submodules
    return submodules_of(module)
