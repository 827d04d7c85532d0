"""`Block`: a tree of layers and their parameters, with a `forward` in plain Python."""

from __future__ import annotations

import copy
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from minigluon.core.array import ndarray
from minigluon.core.device import current_device
from minigluon.core.errors import MXNetError
from minigluon.core.files import PathLike
from minigluon.core.state import state
from minigluon.graph.source import warn
from minigluon.nn import checkpoint
from minigluon.nn.hybridize.guards import Registry, Watched
from minigluon.nn.hybridize.op_hooks import OpHook
from minigluon.nn.parameter import Devices, Parameter
from minigluon.nn.summary import summarize

Self = TypeVar("Self", bound="Block")


def count_required(function: Callable[..., Any], offered: int) -> int:
    """How many arguments `function` needs; all that are offered if it takes any number."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return offered
    return sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)


def _in_order(kwargs: Mapping[str, Any], function: Callable[..., Any]) -> list[Any]:
    """The values of keyword arguments, in the order in which `function` declares them."""
    declared = [name for name in inspect.signature(function).parameters if name in kwargs]
    return [kwargs[name] for name in dict.fromkeys([*declared, *kwargs])]


def _refuse_hybrid_forward(cls: type) -> None:
    """Raise, showing the `forward` to write, if the class has a `hybrid_forward`."""
    method = getattr(cls, "hybrid_forward", None)
    if method is None:
        return
    names = list(inspect.signature(method).parameters)[2:]
    source = {name for base in cls.__mro__ for name in _assigned_by(base)}
    weights = [name for name in names[1:] if name in source]
    inputs = ", ".join(name for name in names if name not in weights)
    fetches = "".join(f"        {name} = self.{name}.data()\n" for name in weights)
    raise TypeError(
        f"{cls.__name__} defines hybrid_forward, which is Gluon 1.x. Write instead:\n\n"
        f"    def forward(self, {inputs or 'x'}):\n{fetches}"
        "        ...  # the same body, with np.NAME or npx.NAME in place of F.NAME\n\n"
        "Parameters are no longer passed in: read each with self.NAME.data().\n"
        'Or run the code as it is: call minigluon.compat.install(version="1.9") before '
        "`import mxnet`, or use `python -m minigluon.compat --version 1.9 script.py`."
    )


def _assigned_by(cls: type) -> tuple[str, ...]:
    """The attribute names that a class's own `__init__` mentions."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    return code.co_names if code else ()


def _blocks_in(value: Any, depth: int = 3) -> Iterator[Block]:
    """The blocks in nested lists, tuples and dicts."""
    if isinstance(value, Block):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(item, depth - 1)


class HookHandle:
    """Removes a hook on `detach()`, or at the end of a `with` statement."""

    def __init__(
        self, block: Block, hooks: dict[HookHandle, Any], hook: Callable[..., Any]
    ) -> None:
        self._block, self._hooks = block, hooks
        hooks[self] = hook
        block._touch()

    def detach(self) -> None:
        """Remove the hook."""
        self._hooks.pop(self, None)
        self._block._touch()

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()


class Block(Watched):
    """The base of all layers and models.

    A subclass assigns its child blocks and parameters to attributes in `__init__`, and defines
    `forward`. Parameters are named by their path of attributes, such as `features.0.weight`.
    """

    _BOOKKEEPING: tuple[str, ...] = (
        "_children",
        "_reg_params",
        "_forward_hooks",
        "_forward_pre_hooks",
        "_graph_cache",
        "_changed_at",
    )
    _op_hook: OpHook | None = None
    _is_summarized = True  # has a row in the table of `summary`
    _takes_hybrid_forward = False  # only the blocks of `minigluon.compat` do

    def __init__(self) -> None:
        if not self._takes_hybrid_forward:
            _refuse_hybrid_forward(type(self))
        self._children: dict[str, Block] = Registry()
        self._reg_params: dict[str, Parameter] = Registry()
        self._forward_hooks: dict[HookHandle, Callable[..., Any]] = {}
        self._forward_pre_hooks: dict[HookHandle, Callable[..., Any]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        self._unregister(name, unless=value)
        if isinstance(value, Block | Parameter):
            if "_children" not in vars(self):
                raise TypeError(
                    f"{type(self).__name__}.__init__ must first call super().__init__()"
                )
            registry: dict[str, Any] = (
                self._children if isinstance(value, Block) else self._reg_params
            )
            registry[name] = value
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._unregister(name)
        super().__delattr__(name)

    def _unregister(self, name: str, unless: Any = None) -> None:
        """Forget a child or parameter, but keep its place in the order for one of its kind."""
        for kind, registry in ((Block, "_children"), (Parameter, "_reg_params")):
            if isinstance(vars(self).get(name), kind) and not isinstance(unless, kind):
                getattr(self, registry).pop(name, None)

    def __copy__(self: Self) -> Self:
        """Shares the children and parameters, but not the lists of them, nor any graph."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for name in ("_children", "_reg_params", "_graph_cache"):
            if name in vars(self):
                vars(twin)[name] = copy.copy(vars(self)[name])
        return twin

    def __repr__(self) -> str:
        if not self._children:
            return f"{type(self).__name__}({self._describe()})"
        lines = "\n".join(f"({name}): {child!r}" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"

    def _describe(self) -> str:
        return ""

    def _user_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._BOOKKEEPING}

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the block itself, not this, so that hooks and graphs apply."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def infer_shape(self, *args: Any) -> None:
        """Set the unknown sizes of this block's own parameters from the first call's inputs."""
        unknown = [name for name, param in self._reg_params.items() if not param.has_shape]
        if unknown:
            raise MXNetError(
                f"the shape of '{unknown[0]}' is not known; give it, or define "
                f"infer_shape(self, x) and set self.{unknown[0]}.shape there"
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if state.trace is not None:
                with state.trace.calling(self):
                    return self._settle_and_forward(args, kwargs)
            if not (self._forward_pre_hooks or self._forward_hooks):
                return self._dispatch_call(args, kwargs)
            for hook in tuple(self._forward_pre_hooks.values()):
                hook(self, args)
            result = self._dispatch_call(args, kwargs)
            for hook in tuple(self._forward_hooks.values()):
                hook(self, args, result)
        except MXNetError as error:
            error.leave(self, self._path_to)
            raise
        return result

    def _settle_and_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for param in self._reg_params.values():
            if param._deferred is not None:
                if not param.has_shape:
                    self.infer_shape(*args or _in_order(kwargs, self.forward))
                param._finish_deferred_init()
        if (
            args
            and isinstance(args[0], ndarray)
            and args[0]._storage.device is not current_device()
        ):
            with args[0].device:  # where parameters on several devices are then read
                return self.forward(*args, **kwargs)
        return self.forward(*args, **kwargs)

    _dispatch_call = _settle_and_forward

    def _count_inputs(self, offered: int) -> int:
        """How many of a batch's fields `forward` needs; the rest are labels."""
        return count_required(self.forward, offered)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Have `hook(block, inputs)` called before each forward pass."""
        return HookHandle(self, self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Have `hook(block, inputs, output)` called after each forward pass."""
        return HookHandle(self, self._forward_hooks, hook)

    def register_op_hook(
        self, callback: Callable[..., Any] | None, monitor_all: bool = False
    ) -> None:
        """Have `callback(name, operator, array)` see a copy of each result in a hybridized block.

        With `monitor_all` it sees each operator's inputs too. The graph then runs operator by
        operator, which is slow. It replaces an earlier callback, and None removes that.
        """
        self._op_hook = None if callback is None else OpHook(callback, monitor_all)
        self._touch()
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def summary(self, *inputs: Any) -> None:
        """Run on `inputs`, and print each layer's output shape and number of parameters."""
        print(summarize(self, inputs))  # noqa: T201

    # The tree

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Add a child that is not an attribute. Without a name, it gets the next free number."""
        if not isinstance(block, Block):
            raise TypeError(f"a child must be a Block, not {block!r}")
        if name is None:
            numbers = map(str, itertools.count(len(self._children)))
            name = next(number for number in numbers if number not in self._children)
        self._children[name] = block
        self._touch()

    def _walk_blocks(self, path: str = "") -> Iterator[tuple[str, Block]]:
        """This block and all below it. Their paths end in a dot, but this one's is empty."""
        yield path, self
        for name, child in self._children.items():
            yield from child._walk_blocks(f"{path}{name}.")

    def _path_to(self, inner: object) -> str | None:
        return next((path[:-1] for path, block in self._walk_blocks() if block is inner), None)

    def apply(self: Self, fn: Callable[[Block], Any]) -> Self:
        """Call `fn` on every block of the tree, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Switch every `HybridBlock` in the tree to running as a compiled graph, or back."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    # Parameters

    @property
    def params(self) -> dict[str, Parameter]:
        """This block's own parameters, without those of its children."""
        return self._reg_params

    def collect_params(self, select: str | None = None) -> dict[str, Parameter]:
        """The parameters of the tree by path; with `select`, those whose path matches it."""
        found = {}
        for path, block in self._walk_blocks():
            block._warn_of_strays()
            found.update({path + name: param for name, param in block._reg_params.items()})
        return {name: param for name, param in found.items() if re.match(select or "", name)}

    def _warn_of_strays(self) -> None:
        for name, value in self._user_attributes().items():
            is_container = isinstance(value, list | tuple | dict) and not name.startswith("__")
            if is_container and any(self._path_to(x) is None for x in _blocks_in(value)):
                warn(
                    f"the blocks in {type(self).__name__}.{name} are not its children, so they "
                    "are neither initialized nor trained; use Sequential or register_child"
                )

    def _distinct_params(self) -> list[Parameter]:
        return list(dict.fromkeys(self.collect_params().values()))

    def initialize(
        self,
        init: Any = None,
        device: Devices = None,
        verbose: bool = False,
        force_reinit: bool = False,
        *,
        ctx: Devices = None,
    ) -> None:
        """Give all parameters values. `init`, by default `Uniform()`, serves those without one."""
        for param in self._distinct_params():
            param.initialize(None, device or ctx, init, force_reinit)
            if verbose:
                print(f"{param.name}: {param.init or init or 'Uniform()'}")  # noqa: T201

    def share_parameters(self: Self, shared: Mapping[str, Parameter] | None) -> Self:
        """Use these parameters in place of the ones with the same paths."""
        shared, blocks = dict(shared or {}), list(self._walk_blocks())
        paths = {path + name: (block, name) for path, block in blocks for name in block._reg_params}
        for path, param in shared.items():
            if not isinstance(param, Parameter):
                raise TypeError(f"'{path}' is {type(param).__name__}; expected a Parameter")
            if path not in paths:
                warn(f"{type(self).__name__} has no parameter '{path}' to share")
        for path in shared.keys() & paths.keys():
            block, name = paths[path]
            if name in vars(block):
                setattr(block, name, shared[path])
            block._reg_params[name] = shared[path]
            block._touch()
        return self

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req` or `lr_mult`, on all parameters."""
        for param in self._distinct_params():
            setattr(param, name, value)

    def cast(self, dtype: Any) -> None:
        """Convert all parameters to another dtype."""
        for child in self._children.values():
            child.cast(dtype)
        for param in self._reg_params.values():
            param.cast(dtype)

    def zero_grad(self) -> None:
        """Set all gradients to zero."""
        for param in self._distinct_params():
            param.zero_grad()

    def reset_device(self, device: Devices = None, *, ctx: Devices = None) -> None:
        """Move all parameters to another device."""
        for param in self._distinct_params():
            param.reset_device(device or ctx)

    reset_ctx = reset_device

    def save(self, prefix: PathLike) -> None:
        """Write `PREFIX-model.params`, and the tree's classes and modes to `PREFIX-model.json`."""
        checkpoint.save_block(self, prefix)

    def load(self, prefix: PathLike) -> None:
        """Restore what `save` wrote: parameters, their dtypes, and which blocks are hybridized.

        The files hold no code, so this block must have been built like the saved one.
        """
        checkpoint.load_block(self, prefix)

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the values by path, as an npz. `deduplicate` writes shared ones only once."""
        checkpoint.save(filename, self.collect_params(), deduplicate)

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
        """Read the values from a file. If anything does not fit, nothing changes.

        With `cast_dtype`, a difference in dtype is settled for the "current" or the "saved" one.
        """
        options = checkpoint.Options(
            device or ctx, allow_missing, ignore_extra, cast_dtype, dtype_source
        )
        checkpoint.load_file(filename, self.collect_params(), options)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        *,
        ctx: Devices = None,
    ) -> None:
        """As `load_parameters`, from a dict of arrays."""
        options = checkpoint.Options(
            device or ctx, allow_missing, ignore_extra, cast_dtype, dtype_source
        )
        checkpoint.load_dict(param_dict, self.collect_params(), options)
