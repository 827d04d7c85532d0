"""`BucketingModule`: a symbol for each length of sequence, all with the same parameters."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any

from minigluon import model, nd, sym
from minigluon.compat.v1.module.base import BaseModule
from minigluon.compat.v1.module.module import Module
from minigluon.core.errors import ArgumentError
from minigluon.executor import Requests
from minigluon.sym.names import NameManager

__all__ = ["BucketingModule"]


def _of_current(name: str) -> Any:
    """The property or method of this name of the current bucket's module."""

    def find(self: BucketingModule) -> Any:
        return getattr(self._curr_module or self._default, name)

    def call(self: BucketingModule, *args: Any, **kwargs: Any) -> Any:
        return find(self)(*args, **kwargs)

    original = getattr(Module, name)
    if isinstance(original, property):
        return property(find, doc=original.__doc__)
    return functools.wraps(original)(call)


class BucketingModule(BaseModule):
    """Runs each batch through the module of its `bucket_key`, which it makes on first use.

    `sym_gen(key)` returns a symbol, its `data_names` and its `label_names`. The symbol of
    `default_bucket_key` must have all parameters. The other arguments are those of `Module`.
    """

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ArgumentError("a BucketingModule needs a default_bucket_key")
        self._sym_gen, self._options = sym_gen, (args, kwargs)
        self._default_bucket_key = self._curr_bucket_key = default_bucket_key
        self._default = self._module(default_bucket_key)
        self._curr_module: Module | None = None
        self._buckets: dict[Any, Module] = {}
        self._monitor: Any = None
        self._grad_req: Requests = "write"

    def _module(self, key: Any) -> Module:
        with NameManager():  # so that unnamed parameters have the same names in all buckets
            symbol, data_names, label_names = self._sym_gen(key)
        args, kwargs = self._options
        return Module(symbol, data_names, label_names, self.logger, *args, **kwargs)

    symbol = _of_current("symbol")
    data_names, output_names = map(_of_current, ("data_names", "output_names"))
    data_shapes, label_shapes = map(_of_current, ("data_shapes", "label_shapes"))
    output_shapes, backward, update = map(_of_current, ("output_shapes", "backward", "update"))
    get_outputs, get_input_grads = map(_of_current, ("get_outputs", "get_input_grads"))
    get_states, set_states = map(_of_current, ("get_states", "set_states"))
    update_metric = _of_current("update_metric")

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BucketingModule | None = None,
        grad_req: Requests = "write",
    ) -> None:
        """As `Module.bind`, with the shapes of the default bucket."""
        if self.binded and not force_rebind:
            return
        shared = shared_module._default if shared_module else None
        self._default.bind(
            data_shapes, label_shapes, for_training, inputs_need_grad, True, shared, grad_req
        )
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        self.params_initialized, self._grad_req = self._default.params_initialized, grad_req
        self._curr_module, self._curr_bucket_key = self._default, self._default_bucket_key
        self._buckets = {self._default_bucket_key: self._default}

    def _bucket(self, key: Any, data_shapes: Any, label_shapes: Any) -> Module:
        self._expect()
        if key not in self._buckets:
            module, modes = self._module(key), (self.for_training, self.inputs_need_grad)
            module.bind(data_shapes, label_shapes, *modes, False, self._default, self._grad_req)
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[key] = module
        return self._buckets[key]

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        """Make a bucket the current one, and bind it for these shapes if it is new."""
        self._curr_module = self._bucket(bucket_key, data_shapes, label_shapes)
        self._curr_bucket_key = bucket_key

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """As `Module.forward`, in the batch's bucket."""
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._buckets[data_batch.bucket_key].forward(data_batch, is_train)

    def get_params(self) -> Any:
        """As `Module.get_params`."""
        return self._default.get_params()

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        """As `Module.init_params`."""
        self._default.init_params(*args, **kwargs)
        for module in (self, *self._buckets.values()):
            module.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """As `Module.init_optimizer`."""
        self._default.init_optimizer(*args, **kwargs)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def install_monitor(self, mon: Any) -> None:
        """Have a `Monitor` watch all buckets."""
        self._expect()
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: str, epoch: int, remove_amp_cast: bool = False) -> None:
        """Write the parameters, each bucket's symbol, and the list of their integer keys."""
        self.save_params(f"{prefix}-{epoch:04}.params")
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json", remove_amp_cast)
        nd.save(f"{prefix}.buckets", nd.array(list(self._buckets), dtype="int32"))

    @staticmethod
    def load(
        prefix: str, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> BucketingModule:
        """The module that `save_checkpoint` wrote. It still has to be bound."""
        keys = nd.load(f"{prefix}.buckets")[0].asnumpy().tolist()
        symbols = {key: sym.load(f"{prefix}-{key}-symbol.json") for key in keys}
        arrays = model.load_params(prefix, epoch)
        return BucketingModule.load_dict(symbols, sym_gen, default_bucket_key, *arrays, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Any = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        **kwargs: Any,
    ) -> BucketingModule:
        """A module with these parameters. The symbols in `sym_dict` replace those of `sym_gen`."""

        def generate(key: Any) -> Any:
            symbol, *names = sym_gen(key)
            return (sym_dict or {}).get(key, symbol), *names

        module = BucketingModule(generate, default_bucket_key, **kwargs)
        module._default._arg_params, module._default._aux_params = arg_params, aux_params or {}
        module.params_initialized = module._default.params_initialized = True
        return module
