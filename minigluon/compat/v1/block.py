"""The blocks of Gluon 1.x: prefixes, name scopes and `hybrid_forward`.

Among a class's bases, these two come before every class of 2.0. So `super()` in them leads to the
built-in layer, if there is one.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from minigluon import nn
from minigluon.compat.v1 import mode, parameter, shapes, symbolic
from minigluon.compat.v1.parameter import ParameterDict
from minigluon.compat.v1.prefixes import Scope
from minigluon.core import tree
from minigluon.core.array import wrap
from minigluon.core.errors import TraceError
from minigluon.core.files import PathLike
from minigluon.formats import params as files
from minigluon.graph.passes import plan
from minigluon.graph.source import warn
from minigluon.nn import checkpoint
from minigluon.nn.block import HookHandle, count_required
from minigluon.nn.parameter import Devices

__all__ = ["Block", "HybridBlock", "_flatten"]


@functools.cache
def operators(kind: str) -> Any:
    """`F`: the module "nd" or "sym" as 1.x programs import it."""
    return importlib.import_module("minigluon.compat.v1.namespace").view(f"minigluon.{kind}")


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], tree.Structure]:
    """The arrays in nested lists, and their nesting. `inout_str` has no effect."""
    return tree.flatten(args)


class Block(nn.Block):
    """A block whose parameters are named by prefixes, such as `net0_dense1_weight`.

    Args:
        prefix: Starts the names of its parameters, and of blocks made in its `name_scope()`.
        params: A `ParameterDict` whose parameters it uses in place of new ones.
    """

    _BOOKKEEPING = (*nn.Block._BOOKKEEPING, "_scope")
    _takes_hybrid_forward = True
    _scope: Scope

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._scope = self._new_scope(prefix, params)
        super().__init__()

    def _new_scope(self, prefix: str | None, params: ParameterDict | None) -> Scope:
        return Scope(prefix, params, self._alias())

    def _alias(self) -> str:
        """What its prefix starts with, unless it is given one."""
        return type(self).__name__.lower()

    def _rearrange(self) -> None:
        """Change what a 2.0 constructor has made to what 1.x has, before it is named."""

    @property
    def prefix(self) -> str:
        return self._scope.prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self.prefix.removesuffix("_")

    @property
    def params(self) -> Any:
        """The `ParameterDict` of its own parameters."""
        return self._scope.params

    _prefix, _params = prefix, params

    def name_scope(self) -> AbstractContextManager[None]:
        """Blocks that are made in this scope get names that start with this one's prefix."""
        return self._scope.entered()

    def register_op_hook(
        self, callback: Callable[..., Any] | None, monitor_all: bool = False
    ) -> None:
        """As in 2.0, with the current kind of array."""
        super().register_op_hook(
            None if callback is None else mode.HandingOut.of(callback), monitor_all
        )

    # Calling

    def _runs_1x_code(self) -> bool:
        """Whether its computation was written for 1.x, and not by a built-in layer."""
        return not mode.is_built_in(type(self).forward)

    def _settle_and_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args, kwargs
        if self._runs_1x_code():
            return mode.like(given, nn.Block._settle_and_forward(self, *mode.handed_out(given)))
        return mode.like(given, super()._settle_and_forward(*mode.plainly(given)))

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._settle_and_forward(args, kwargs)

    def infer_shape(self, *args: Any) -> None:
        """Settle a built-in layer's shapes. A `forward` of 1.x sets those of its own parameters."""
        if not self._runs_1x_code():
            super().infer_shape(*args)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Have `hook(block, inputs)` called before each forward pass."""
        return super().register_forward_pre_hook(functools.partial(_call_hook, hook))

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Have `hook(block, inputs, output)` called after each forward pass."""
        return super().register_forward_hook(functools.partial(_call_hook, hook))

    # Parameters

    def collect_params(self, select: str | None = None) -> Any:
        """A `ParameterDict` of the tree's parameters; with `select`, those whose name matches."""
        found = ParameterDict(self.params.prefix)
        for path, block in self._walk_blocks():
            block._warn_of_strays()
            own: Any = block.params
            if not isinstance(block, Block):
                own = {self.prefix + path + name: x for name, x in block._reg_params.items()}
            found.update({name: x for name, x in own.items() if re.match(select or "", name)})
        return found

    def _distinct_params(self) -> list[nn.Parameter]:
        own = ([*x.params.values(), *x._reg_params.values()] for _, x in self._walk_blocks())
        return list(dict.fromkeys(param for params in own for param in params))

    def cast(self, dtype: Any) -> None:
        """Convert all parameters to another dtype."""
        super().cast(dtype)
        for param in set(self.params.values()) - set(self._reg_params.values()):
            param.cast(dtype)

    def _names_in_files(self) -> dict[str, nn.Parameter]:
        """Its own parameters, as `save_parameters` names them."""
        return self._reg_params

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, nn.Parameter]:
        return {
            path + name: param
            for path, block in self._walk_blocks(prefix and f"{prefix}.")
            for name, param in (
                block._names_in_files() if isinstance(block, Block) else block._reg_params
            ).items()
        }

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the values by path, in MXNet's layout. `deduplicate` writes shared ones once."""
        params = self._collect_params_with_prefix()
        if deduplicate:
            params = {name: x for x, name in {x: name for name, x in params.items()}.items()}
        parameter.save(filename, params)

    def save_params(self, filename: PathLike) -> None:
        """Write the values by their names, less this block's prefix."""
        self.collect_params().save(filename, self.prefix)

    def load_parameters(
        self,
        filename: PathLike,
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        ctx: Devices = None,
    ) -> None:
        """Read a file of `save_parameters`, `save_params` or `export`, or else change nothing."""
        arrays = {name: wrap(values) for name, values in files.load_named(filename).items()}
        options = ctx or device, allow_missing, ignore_extra, cast_dtype, dtype_source
        self.load_dict(arrays, *options)

    load_params = load_parameters

    def load_dict(
        self,
        param_dict: Any,
        device: Devices = None,
        *options: Any,
        ctx: Devices = None,
        **named_options: Any,
    ) -> None:
        """As `load_parameters`, from a dict of arrays."""
        names = set(map(files.without_role, param_dict))
        params = max(self._namings(names), key=lambda naming: len(names & naming.keys()))
        chosen = checkpoint.Options(ctx or device, *options, **named_options)
        checkpoint.load_dict(param_dict, params, chosen)

    def _namings(self, names: set[str]) -> list[dict[str, nn.Parameter]]:
        """The ways in which a file with these names may name the parameters, the usual first."""
        by_path = self._collect_params_with_prefix()
        if names <= by_path.keys():
            return [by_path]
        by_attribute = nn.Block.collect_params(self)
        if any("." in name for name in names):
            return [by_path, by_attribute]
        full = self.collect_params()
        return [by_path, {name.removeprefix(self.prefix): x for name, x in full.items()}, full]


def _call_hook(hook: Callable[..., Any], block: Block, *arrays: Any) -> None:
    hook(block, *mode.handed_out(arrays))


class HybridBlock(Block, nn.HybridBlock):
    """A block that defines `hybrid_forward(self, F, x, ..., weight, ...)`.

    `F` is `mx.nd`, whether or not it is hybridized, and `mx.sym` if it is called with a symbol.
    Its parameters arrive as keywords. Their unknown sizes follow from the operators that use them.
    """

    # Programs copy these from block to block. A graph here keeps the nesting itself.
    _in_format: ClassVar[None] = None
    _out_format: ClassVar[None] = None

    def _has_hybrid_forward(self) -> bool:
        return type(self).hybrid_forward is not HybridBlock.hybrid_forward

    def _runs_1x_code(self) -> bool:
        return self._has_hybrid_forward() or super()._runs_1x_code()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not symbolic.has_symbols(args):
            return super().__call__(*args, **kwargs)
        result = self.forward(*symbolic.as_symbols(args), **kwargs)
        return symbolic.as_arrays(result) if tree.flatten(args)[0] else result

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._active:
            return self._settle_and_forward(args, kwargs)
        self._np_array = mode.is_np_array()  # a change of it makes the graphs stale
        given = args, kwargs
        try:
            return mode.like(given, super(Block, self)._dispatch_call(*mode.plainly(given)))
        except TraceError as error:
            # In MXNet it may have been hybridized all the same, by another branch for symbols.
            warn(f"{type(self).__name__} runs eagerly from now on: {error}")
            self._active = False
        return self._settle_and_forward(args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `hybrid_forward` with the parameters."""
        if symbolic.has_symbols(args):
            with self.name_scope():
                variables = {name: param.var() for name, param in self._reg_params.items()}
                return self.hybrid_forward(operators("sym"), *args, **kwargs, **variables)
        if not self._has_hybrid_forward():
            return self._built_in(*mode.plainly(args), **kwargs)
        arrays = {name: param.data() for name, param in self._reg_params.items()}
        return self.hybrid_forward(operators("nd"), *args, **kwargs, **arrays)

    def _built_in(self, *args: Any, **kwargs: Any) -> Any:
        """The `forward` of the 2.0 layer that this class adapts."""
        if super().forward.__func__ is nn.Block.forward:  # type: ignore[attr-defined]
            raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")
        return super().forward(*args, **kwargs)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """A built-in layer's computation, for subclasses. The parameters follow the inputs."""
        own = self._reg_params
        given = {name: kwargs.pop(name) for name in own.keys() & kwargs.keys()}
        kwargs = {name: x for name, x in kwargs.items() if x is not None}  # such as no bias
        inputs = args
        if own.keys() - given.keys():
            inputs = args[: count_required(super().forward, len(args))]
            given |= zip(own, args[len(inputs) :], strict=False)
        values = {own[name]: symbolic.as_arrays(x) for name, x in given.items()}
        with parameter.substituting(values):
            if symbolic.has_symbols(inputs):
                return symbolic.run(self, functools.partial(self._built_in, **kwargs), inputs)
            return mode.like(inputs, self._built_in(*mode.plainly(inputs), **kwargs))

    def _count_inputs(self, offered: int) -> int:
        if self._has_hybrid_forward():
            names = list(inspect.signature(self.hybrid_forward).parameters)
            filled = dict.fromkeys(self._reg_params.keys() & names)
            return count_required(functools.partial(self.hybrid_forward, None, **filled), offered)
        counting = super()._count_inputs
        is_general = counting.__func__ is nn.Block._count_inputs  # type: ignore[attr-defined]
        return count_required(super().forward, offered) if is_general else counting(offered)

    def infer_shape(self, *args: Any) -> None:
        """Settle the shapes of the parameters from inputs like these."""
        if self._runs_1x_code() or not self._reg_params:
            # On a first call, its children settle their own when their turn comes.
            waiting = [param for param in self._reg_params.values() if not param.has_shape]
            shapes.infer(self, args, waiting or self._distinct_params())
        else:
            super().infer_shape(*mode.plainly(args))

    def hybridize(  # type: ignore[override]
        self, active: bool = True, backend: str | None = None, clear: bool = True, **kwargs: Any
    ) -> None:
        """As in 2.0, with the passes of `backend`. `clear` first drops those of earlier calls."""
        steps = plan([] if backend is None else backend, **kwargs.pop("backend_opts", None) or {})
        self._pass_steps = (*(() if clear and backend else self._pass_steps), *steps)
        super().hybridize(active, **kwargs)

    def _clear_cached_op(self) -> None:
        """Drop the graphs. Private in MXNet, but its model zoos call it."""
        self._graph_cache.clear()
