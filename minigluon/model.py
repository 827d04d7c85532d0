"""Checkpoints of MXNet's Module API: `PREFIX-symbol.json` and `PREFIX-EPOCH.params`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from minigluon import aliases, sym
from minigluon.core.array import ndarray
from minigluon.core.errors import DTypeError, FormatError
from minigluon.core.files import PathLike
from minigluon.formats import params
from minigluon.formats.validation import reading
from minigluon.nd.ndarray import NDArray, face
from minigluon.nn import export
from minigluon.npx.files import adopted

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]

Arrays = dict[str, NDArray]


class BatchEndParam(NamedTuple):
    """What a callback gets after each batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, ndarray],
    aux_params: Mapping[str, ndarray],
    remove_amp_cast: bool = True,
) -> None:
    """Write the arguments and auxiliary states, and the symbol unless it is None."""
    named = {f"arg:{name}": array for name, array in arg_params.items()}
    named |= {f"aux:{name}": array for name, array in aux_params.items()}
    for name, array in named.items():
        if not isinstance(array, ndarray):
            raise DTypeError(f"{name!r} is {type(array).__name__}; expected a minigluon array")
    text = None if symbol is None else symbol.tojson(remove_amp_cast)
    export.write_pair(text, named, *export.file_names(prefix, epoch))


def load_params(prefix: PathLike, epoch: int) -> tuple[Arrays, Arrays]:
    """The arguments and the auxiliary states of one epoch, by name."""
    return read_params(export.file_names(prefix, epoch)[1])


def read_params(path: PathLike, symbol: sym.Symbol | None = None) -> tuple[Arrays, Arrays]:
    """As `load_params`, from a path. The scales of a quantized `symbol` are checked."""
    found: dict[str, Arrays] = {"arg": {}, "aux": {}}
    arrays = params.load_dict(path)
    with reading(path):
        for key, data in arrays.items():
            role, _, name = key.partition(":")
            if role not in found:
                raise FormatError(
                    f"{key!r} starts with neither 'arg:' nor 'aux:'; a file from save_parameters "
                    "is for Block.load_parameters"
                )
            found[role][name] = face(adopted(data))
        if symbol is not None:
            symbol.model().check_scales(found["arg"])
    return found["arg"], found["aux"]


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[sym.Symbol, Arrays, Arrays]:
    """The symbol, its arguments and its auxiliary states."""
    symbol_file, params_file = export.file_names(prefix, epoch)
    symbol = sym.load(symbol_file)
    return symbol, *read_params(params_file, symbol)


if not TYPE_CHECKING:
    __getattr__ = aliases.left_out_of(__name__)
