"""MXNet's module paths, as other names for our modules. Each is imported on first use."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigluon.core.errors import UnsupportedError

MXNET_PATHS = {
    "context": "device",
    "contrib.nd": "nd.contrib",
    "contrib.ndarray": "nd.contrib",
    "contrib.onnx": "onnx",
    "contrib.sym": "sym.contrib",
    "contrib.symbol": "sym.contrib",
    "img": "image",
    "init": "nn.initializer",
    "initializer": "nn.initializer",
    "kv": "train.kvstore",
    "kvstore": "train.kvstore",
    "lr_scheduler": "train.lr_scheduler",
    "ndarray": "nd",
    "numpy": "np",
    "numpy_extension": "npx",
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


_INSTEAD = {
    "symbols are dense; use the operators of mx.sym itself": "sym.sparse",
    "train a gluon.Block with gluon.Trainer; gluon.SymbolBlock makes one from a symbol, and"
    " SymbolBlock.imports from a checkpoint": "mod module model.FeedForward",
    "there are no servers; start the workers with mpiexec": "kvstore_server",
    "use the event handlers of gluon.contrib.estimator": "callback",
    "use Block.register_forward_hook": "mon monitor",
    "subclass autograd.Function": "operator nd.Custom sym.Custom library rtc",
    "every operation has finished when it returns; remove the call": "engine",
    "use minigluon.debug.profile": "profiler",
    "give each operator its name= and attr=": "name attribute AttrScope",
    "use gluon.metric": "metric",
    "use autograd": "contrib.autograd",
    "see `minigluon info`": "runtime",
    "write a gluon.data.Dataset, and read it with a DataLoader": "contrib.io contrib.text"
    " gluon.contrib.data image.ImageDetIter io.ImageDetRecordIter io.LibSVMIter",
    "use gluon.utils.download": "test_utils.download",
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
    """A module's `__getattr__`, which only raises: with advice for a name of `LEFT_OUT`."""

    def refuse(name: str) -> Any:
        refuse_if_left_out(f"{module}.{name}", AttributeLeftOut)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """A module's `__getattr__` that imports its submodules when they are first asked for."""

    def get(name: str) -> ModuleType:
        path = f"{package}.{name}"
        if (
            path in LEFT_OUT
            or name.startswith("_")
            or not name.isidentifier()
            or importlib.util.find_spec(path) is None
        ):
            left_out_of(package)(name)
        return importlib.import_module(path)

    return get
