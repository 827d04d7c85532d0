"""MXNet 1.9's modules, as views of ours in which 1.x's names come first."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigluon import aliases, nn
from minigluon.compat.v1 import adapters, data, layers, loss, mode, rnn, zoo  # noqa: F401 (register)
from minigluon.data.dataset import Dataset

_FIRST_LAYERS = ",".join(f"{name}_v1={name}" for name in ("BatchNorm", "Convolution", "Pooling"))
# What a module has in 1.x besides, or in place of, its own names: "module" for all that the module
# exports, "module:name,name=source" for some. Paths are below `minigluon`, and `~` is this package.
_ADDED = {
    "": "~mode",
    "autograd": "~custom:Function compat.results:grad",
    "contrib.quantization": "~functions:quantize_net,quantize_net_v2"
    " contrib.quantization:quantize_model_mkldnn=quantize_model",
    "data": "~data",
    "gluon": "~parameter ~optimizer:Trainer nn.parameter:DeferredInitializationError",
    "model_zoo.vision.resnet": "~zoo:_conv3x3",
    "model": "~feed_forward ~updates",
    "nd": f"~update_operators ~functions:CachedOp nd:{_FIRST_LAYERS}",
    "sym": f"sym:{_FIRST_LAYERS}",
    "sym.contrib": "~functions:SparseEmbedding=sparse_embedding_symbol",
    "nn.rnn": "~functions:dynamic_unroll",
    "nd.contrib": "~update_operators:group_adagrad_update"
    " ~functions:getnnz,SparseEmbedding=sparse_embedding",
    "nd.sparse": "~update_operators ~update_operators:adagrad_update",
    "np": "~classes",
    "nn.initializer": "~symbol_rnn.fused:FusedRNN",
    "train.lr_scheduler": "~lr_scheduler",
    "nn": "~block ~layers ~parameter",
    "nn.loss": "~loss",
    "nn.parameter": "~parameter",
    "npx": "~mode ~functions:load,save",
    "optimizer": "~optimizer",
    "random": "nd.random ~functions:seed",
    "train.trainer": "~optimizer:Trainer",
    "train.utils": "~functions:shape_is_known",
    "util": "~mode",
    "compat.v1.metric": "train.metric:alias,check_label_shapes,register",
}
# The submodules that only 1.x has, by parent.
_SUBMODULES = {
    "": {
        "metric": "~metric",
        "executor": "~executor",
        "executor_manager": "~module.executor_group",
        "mod module": "~module",
        "mon monitor": "~monitor",
        "rnn": "~symbol_rnn",
    },
    "compat.v1.module": {
        "base_module": "~module.base",
        "bucketing_module python_module sequential_module": "~module",
    },
    "compat.v1.symbol_rnn": {"io rnn rnn_cell": "~symbol_rnn"},
    "sym": {"op sparse symbol": "sym"},
    "data": {"dataloader": "data"},
    "data.vision": {"datasets": "data.vision"},
    "gluon.contrib": {"cnn nn": "nn", "rnn": "nn.rnn"},
    "nd": {"ndarray op": "nd", "np": "np", "npx": "npx"},
}
# The functions whose results would otherwise be arrays or blocks of 2.0.
_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "grad": mode.handing_out,
    "split_and_load": mode.handing_out,
    "split_data": mode.handing_out,
    "import_to_gluon": adapters.adopting,
    "imdecode": mode.handing_out,
    "imread": mode.handing_out,
}


def _full(path: str) -> str:
    return f"minigluon.{path.replace('~', 'compat.v1.')}".rstrip(".")


class View(ModuleType):
    """One of our modules, as a 1.x program sees it. A name is looked up when it is first used."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__("mxnet" + module.__name__.removeprefix("minigluon"), module.__doc__)
        self.__spec__ = ModuleSpec(self.__name__, None, is_package=True)
        self.__path__, self.__file__ = [], module.__file__
        self._module, self._key = module, module.__name__.removeprefix("minigluon").lstrip(".")

    def _added(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for entry in _ADDED.get(self._key, "").split():
            path, _, names = entry.partition(":")
            source = importlib.import_module(_full(path))
            rows = (name.split("=") for name in (names.split(",") if names else source.__all__))
            found |= {row[0]: getattr(source, row[-1]) for row in rows}
        return found

    def _submodule(self, name: str) -> str | None:
        rows = _SUBMODULES.get(self._key, {}).items()
        return next((_full(path) for names, path in rows if name in names.split()), None)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            own = getattr(self._module, name, [x for x in dir(self._module) if x[0] != "_"])
            return list({*own, *self._added()})
        value: Any
        if path := self._submodule(name):
            value = importlib.import_module(path)
        elif (value := self._added().get(name)) is None:
            aliases.refuse_if_left_out(f"{self._module.__name__}.{name}", aliases.AttributeLeftOut)
            value = getattr(self._module, name)
        if name in _WRAPPERS:
            value = _WRAPPERS[name](value)
        if isinstance(value, bool):  # a setting, which may change
            return value
        return vars(self).setdefault(name, _presented(value))

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *dir(self._module), *self._added()})

    def __reduce__(self) -> tuple[Any, ...]:
        return view, (self._module.__name__,)


def _presented(value: Any) -> Any:
    """What 1.x code gets for something of ours."""
    if isinstance(value, ModuleType):
        return view(value.__name__) if f"{value.__name__}.".startswith("minigluon.") else value
    if isinstance(value, type) and issubclass(value, nn.Block):
        return adapters.adapter_of(value)
    home = str(getattr(value, "__module__", ""))
    if Dataset in getattr(value, "__mro__", ()) and ".data.vision." in home:
        return data.dataset_class(value)
    if callable(value) and not isinstance(value, type) and ".model_zoo.vision." in home:
        return zoo.constructor(value)
    return value


_views: dict[str, View] = {}


def view(name: str) -> View:
    """The view of the module with this name."""
    module = importlib.import_module(name)
    if module.__name__ not in _views:
        made = _views[module.__name__] = View(module)
        if made._key in ("nd.contrib", "sym.contrib"):  # packages look in their `__dict__`
            for operator in made.__all__:
                getattr(made, operator)
    return _views[module.__name__]


class Finder(aliases.Aliases):
    """An import hook for everything below `mxnet`. Each view knows its own submodules."""

    def _target(self, name: str) -> str | None:
        parent, _, child = name.rpartition(".")
        outer = sys.modules.get(parent)
        if not isinstance(outer, View):
            return None
        path = outer._submodule(child) or f"{outer._module.__name__}.{child}"
        aliases.refuse_if_left_out(path, aliases.ImportLeftOut)
        return path if outer._submodule(child) or hasattr(outer._module, "__path__") else None

    def _load(self, target: str) -> ModuleType:
        return view(target)
