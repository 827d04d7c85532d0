"""Moving the values of named parameters, and the outline of their blocks, to and from files."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as onp

from minigluon.core.array import as_array
from minigluon.core.dormant import for_saving
from minigluon.core.errors import FormatError, MismatchError, check_choice
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import Data
from minigluon.formats import params as files
from minigluon.formats.validation import check_version, content_of
from minigluon.nn.parameter import Devices, Parameter, device_list

if TYPE_CHECKING:
    from minigluon.nn.block import Block

FORMAT_VERSION = 1  # of the outline

# MXNet 1.x keeps a recurrent layer in pieces: `_unfused.0.l_cell.i2h_weight` or `l0_i2h_weight`.
_RNN_PIECE = re.compile(
    r"(?P<block>(.*\.)?)"
    r"(_unfused\.(?P<cell>\d+)\.((?P<side>[lr])_cell\.)?|(?P<short_side>[lr])(?P<layer>\d+)_)"
    r"(?P<role>i2h|h2h|h2r)_(?P<kind>weight|bias)"
)
_RNN_ROLES = ("i2h", "h2h", "h2r")


@dataclass(frozen=True)
class Options:
    """The arguments of `Block.load_parameters`."""

    device: Devices = None
    allow_missing: bool = False
    ignore_extra: bool = False
    cast_dtype: bool = False
    dtype_source: str = "current"


def save(path: PathLike, params: Mapping[str, Parameter], deduplicate: bool) -> None:
    if deduplicate:  # under the first of its paths, which is that of the layer that made it
        first = {param: name for name, param in reversed(list(params.items()))}
        params = {name: param for name, param in params.items() if first[param] == name}
    files.save(path, {name: _values_of(param) for name, param in params.items()})


def _values_of(param: Parameter) -> Data:
    first, *others = param.list_data()
    return param._merged() if others else for_saving(first)


def load_file(
    path: PathLike, params: Mapping[str, Parameter], options: Options, labels: Iterable[str] = ()
) -> None:
    """`labels` name inputs of loss heads, whose absence from the file has a cause of its own."""
    values, source = files.load_named(path), f"'{os.fsdecode(path)}'"
    for name in sorted(labels):
        if name in params and name not in values and not options.allow_missing:
            raise FormatError(
                f"'{name}' is the label of a loss head, so {source} has no array for it. Add it to "
                "input_names, or cut the symbol before the head with get_internals()"
            )
    load_values(values, source, params, options)


def load_dict(arrays: Mapping[str, Any], params: Mapping[str, Parameter], options: Options) -> None:
    values = {files.without_role(name): as_array(array).asnumpy() for name, array in arrays.items()}
    load_values(values, "the dict", params, options)


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


def _with_fused_rnns(values: dict[str, Data], params: Mapping[str, Parameter]) -> dict[str, Data]:
    """The pieces of each recurrent layer joined into its `rnn_param`: weights, then biases."""
    layers: dict[str, dict[tuple[Any, ...], str]] = defaultdict(dict)
    for name in values:
        piece = None if name in params else _RNN_PIECE.fullmatch(name)
        if piece and (whole := f"{piece['block']}rnn_param") in params and whole not in values:
            layer, side = int(piece["cell"] or piece["layer"]), piece["side"] or piece["short_side"]
            place = piece["kind"] == "bias", layer, side == "r", _RNN_ROLES.index(piece["role"])
            layers[whole][place] = name
    fused = dict(values)
    for whole, pieces in layers.items():
        fused[whole] = onp.concatenate([fused.pop(pieces[at]).ravel() for at in sorted(pieces)])
    return fused


def load_values(
    values: dict[str, Data], source: str, params: Mapping[str, Parameter], options: Options
) -> None:
    """Hand arrays over to the parameters. All is checked first, so a failure changes nothing."""
    check_choice("dtype_source", options.dtype_source, "current", "saved")
    device_list(options.device)
    values = _with_fused_rnns(values, params)
    matched = {name: param for name, param in params.items() if name in values}
    covered = set(matched.values())
    missing = [name for name, param in params.items() if param not in covered]
    if missing and not options.allow_missing:
        raise MismatchError(
            f"{source} lacks {_some(missing)}; it holds {_some(values) or 'nothing'}. "
            "Pass allow_missing=True to leave those parameters as they are"
        )
    extra = [name for name in values if name not in params]
    if extra and not options.ignore_extra:
        raise MismatchError(
            f"{source} holds {_some(extra)}, which the block lacks; "
            "pass ignore_extra=True to skip them"
        )
    for name, param in matched.items():
        found = values[name]
        if not param.fits(found.shape):
            raise MismatchError(
                f"'{name}' has shape {found.shape} in {source}; expected {param.shape}"
            )
        if found.dtype != param.dtype and not options.cast_dtype:
            raise MismatchError(
                f"'{name}' is {found.dtype} in {source}; expected {param.dtype}. "
                "Pass cast_dtype=True to convert it"
            )
    for name, param in matched.items():
        dtype = param.dtype if options.dtype_source == "current" else values[name].dtype
        param._load(values[name].astype(dtype, copy=False), options.device)


# `Block.save` and `Block.load`: the parameters, and a JSON outline of their blocks


def _file_names(prefix: PathLike) -> tuple[str, str]:
    return f"{os.fsdecode(prefix)}-model.json", f"{os.fsdecode(prefix)}-model.params"


def _blocks(root: Block) -> dict[str, Block]:
    """By path, parents before their children."""
    return {path.removesuffix("."): block for path, block in root._walk_blocks()}


def save_block(root: Block, prefix: PathLike) -> None:
    outline_file, params_file = _file_names(prefix)
    blocks = {
        path: {"class": type(block).__name__, "hybridized": bool(vars(block).get("_active"))}
        for path, block in _blocks(root).items()
    }
    with replacing(outline_file) as file:
        outline = {"format_version": FORMAT_VERSION, "blocks": blocks}
        file.write(json.dumps(outline, indent=1).encode())
        file.flush()  # a full disk must show before the other file is replaced
        root.save_parameters(params_file, deduplicate=True)


def load_block(root: Block, prefix: PathLike) -> None:
    outline_file, params_file = _file_names(prefix)
    blocks = _blocks(root)
    with content_of(outline_file) as content:
        outline = json.loads(content)
        if "format_version" not in outline:
            raise FormatError(
                "minigluon's Block.save did not write it; from MXNet, bring a model over with "
                "save_parameters or export"
            )
        check_version(outline["format_version"], FORMAT_VERSION)
        saved = outline["blocks"]
        for path in {**blocks, **saved}:
            found = saved[path]["class"] if path in saved else "nothing"
            expected = type(blocks[path]).__name__ if path in blocks else "nothing"
            if found != expected:
                place = f"at '{path}'" if path else "as the outermost block"
                raise FormatError(f"it has {found} {place}, where this model has {expected}")
        hybridized = {path: bool(saved[path]["hybridized"]) for path in blocks}
    root.load_parameters(params_file, cast_dtype=True, dtype_source="saved")
    for path, block in blocks.items():
        block.hybridize(hybridized[path])
