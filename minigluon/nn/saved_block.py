"""`Block.save` and `Block.load`: the parameters, and a JSON outline of their blocks."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike, replacing
from minigluon.formats.validation import check_version, content_of

if TYPE_CHECKING:
    from minigluon.nn.block import Block

FORMAT_VERSION = 1


def _files(prefix: PathLike) -> tuple[str, str]:
    return f"{os.fsdecode(prefix)}-model.json", f"{os.fsdecode(prefix)}-model.params"


def _blocks(root: Block) -> dict[str, Block]:
    """By path, parents before their children."""
    return {path.removesuffix("."): block for path, block in root._walk_blocks()}


def save(root: Block, prefix: PathLike) -> None:
    outline_file, params_file = _files(prefix)
    blocks = {
        path: {"class": type(block).__name__, "hybridized": bool(vars(block).get("_active"))}
        for path, block in _blocks(root).items()
    }
    with replacing(outline_file) as file:
        outline = {"format_version": FORMAT_VERSION, "blocks": blocks}
        file.write(json.dumps(outline, indent=1).encode())
        file.flush()  # a full disk must show before the other file is replaced
        root.save_parameters(params_file, deduplicate=True)


def load(root: Block, prefix: PathLike) -> None:
    outline_file, params_file = _files(prefix)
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
