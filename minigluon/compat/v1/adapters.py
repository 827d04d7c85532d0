"""Any block class of 2.0 as one of 1.x."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from minigluon import nn
from minigluon.compat.v1.block import Block, HybridBlock
from minigluon.compat.v1.parameter import Parameter

Class = TypeVar("Class", bound=type)
Prefixes: TypeAlias = Mapping[nn.Block, str | None]

_ADAPTERS: dict[type, Any] = {nn.Block: Block, nn.HybridBlock: HybridBlock}
# The layers whose prefixes are not their class's name in lower case, by the name of a base class.
_ALIASES: dict[str, Callable[[Any], str]] = {
    "Activation": lambda layer: str(layer._act_type),
    "Convolution": lambda layer: "conv",
    "_Deformable": lambda layer: "deformable_conv",
    "_Pool": lambda layer: "pool",
    "DropoutCell": lambda cell: "dropout",
    "GRU": lambda layer: "gru",
    "LSTM": lambda layer: "lstm",
    "RNN": lambda layer: "rnn",
    "GRUCell": lambda cell: "gru",
    "LSTMCell": lambda cell: "lstm",
    "LSTMPCell": lambda cell: "lstmp",
    "RNNCell": lambda cell: "rnn",
    "_ConvCell": lambda cell: "conv_" + {1: "rnn", 3: "gru", 4: "lstm"}[cell._kind.gates],
    "VariationalDropoutCell": lambda cell: "vardrop",
    "ZoneoutCell": lambda cell: "zoneout",
}


def adapter_of(cls: type) -> Any:
    """The subclass of a 2.0 block class that takes `prefix` and `params`, and has 1.x's methods."""
    if issubclass(cls, Block):
        return cls
    if cls not in _ADAPTERS:
        _ADAPTERS[cls] = _generic(cls)
    return _ADAPTERS[cls]


def replaces(cls: type) -> Callable[[Class], Class]:
    """A decorator for a subclass of `adapter_of(cls)`, which from then on serves in its place."""

    def register(adapter: Class) -> Class:
        _ADAPTERS[cls] = adapter
        return adapter

    return register


def _generic(cls: Any) -> type:
    own = list(inspect.signature(cls.__init__).parameters.values())[1:]
    count = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in own)
    # In 1.x, a Sequential's first argument is its prefix.
    takes_any = any(p.kind is p.VAR_POSITIONAL and p.name != "blocks" for p in own)

    def __init__(
        self: Block, *args: Any, prefix: Any = None, params: Any = None, **kw: Any
    ) -> None:
        extra = () if takes_any else args[count:]  # prefix and params may also come by position
        cls.__init__(self, *args[: len(args) - len(extra)], **kw)
        name(self, *extra, *(prefix, params)[len(extra) :])

    alias = {"_alias": _ALIASES[cls.__name__]} if cls.__name__ in _ALIASES else {}
    bases = tuple(adapter_of(base) for base in cls.__bases__ if issubclass(base, nn.Block))
    return subclass(cls, bases, __init__=__init__, **alias)


def subclass(cls: type, before: tuple[type, ...], **methods: Any) -> type:
    """A subclass of the same name, which `pickle` finds in the same place below `mxnet`."""
    home = "mxnet" + cls.__module__.removeprefix("minigluon")
    body = {"__module__": home, "__doc__": cls.__doc__, **methods}
    return type(cls.__name__, (*before, cls), body)


def name(
    block: Block, prefix: str | None = None, params: Any = None, inner: Prefixes | None = None
) -> None:
    """Give a prefix to a block that a 2.0 constructor has filled, and to all that it made."""
    block._rearrange()
    block._scope = block._new_scope(prefix, params)
    for attribute, made in list(block._reg_params.items()):
        if not isinstance(made, Parameter):
            param = block._reg_params[attribute] = block.params.adopt(attribute, made)
            if attribute in vars(block):
                setattr(block, attribute, param)
    with block.name_scope():
        for attribute, child in block._children.items():
            if not isinstance(child, Block):
                adopt(child, (inner or {}).get(child, _usual_prefix(attribute, child)), inner)


def _usual_prefix(attribute: str, child: Any) -> str | None:
    """Layers are numbered. What only groups them adds nothing to their names."""
    if attribute == "act":
        return f"{child._act_type}_"
    return "" if child._children and not child._reg_params else None


def adopt(block: Any, prefix: str | None = None, inner: Prefixes | None = None) -> Any:
    """Turn a block of 2.0 into one of 1.x, in place. `inner` has unusual prefixes of its parts."""
    block.__class__ = adapter_of(type(block))
    name(block, prefix, None, inner)
    return block


def adopting(function: Callable[..., nn.Block]) -> Callable[..., Any]:
    """`function`, with the block that it makes turned into one of 1.x."""
    return functools.wraps(function)(lambda *args, **kwargs: adopt(function(*args, **kwargs)))
