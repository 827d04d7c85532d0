"""Weights that another library saved: fetching them, and loading them under our names."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.extras import how_to_install
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.formats import params
from minigluon.formats.validation import reading
from minigluon.nn.block import Block
from minigluon.nn.parameter import Devices

# For our name of a parameter, theirs; or for a pattern that starts ours, what starts theirs.
# Several names, between spaces, are those of arrays that we keep as one, stacked.
Naming: TypeAlias = Mapping[str, str]


WEIGHTS = "model.safetensors"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def fetch(source: PathLike, filename: str, root: PathLike | None = None) -> Path:
    """The path of a file in `source`, a folder or a repository such as "timm/resnet18.a1_in1k".

    A repository's file is downloaded once, into `root` or else Hugging Face's cache.
    """
    folder = Path(source).expanduser()
    if folder.is_dir() or not isinstance(source, str) or not _REPOSITORY.fullmatch(source):
        if not (folder / filename).is_file():
            raise FileNotFoundError(f"there is no {filename} in the folder '{folder}'")
        return folder / filename
    try:
        from huggingface_hub import hf_hub_download  # noqa: PLC0415 (an extra)
    except ImportError as error:
        raise ImportError(
            f"downloading {source} needs huggingface_hub: {how_to_install('huggingface-hub')}"
        ) from error
    cache = os.path.expanduser(root) if root else None
    with suppress(FileNotFoundError):  # a file that is here already needs no network
        return Path(hf_hub_download(source, filename, cache_dir=cache, local_files_only=True))
    try:
        return Path(hf_hub_download(source, filename, cache_dir=cache))
    except Exception as error:  # its HTTP library, and so its errors, vary with its version
        raise FileNotFoundError(
            f"cannot download {filename} of {source} from Hugging Face. If you have the "
            f"repository's files, pass their folder as pretrained=. The cause: {error}"
        ) from error


def _spelled(name: str) -> str:
    """A name with PyTorch's words for the scale and shift of a normalization."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _their_names(name: str, naming: Naming) -> list[str]:
    if name in naming:
        return [naming[name]]
    for pattern, theirs in naming.items():
        if match := re.match(pattern, name):
            return [_spelled(start + name[match.end() :]) for start in match.expand(theirs).split()]
    return [_spelled(name)]


class Weights:
    """The arrays of a file. Those that have not been loaded yet are `left`."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self.left = {_spelled(name): data for name, data in params.load_named(path).items()}

    def load_into(
        self, net: Block, naming: Naming, device: Devices, skip: tuple[str, ...] = ()
    ) -> None:
        """Set each parameter of `net`, apart from those whose names start with one of `skip`."""
        values = {}
        with reading(self._path):
            for name, param in net.collect_params().items():
                if not name.startswith(skip):
                    theirs = _their_names(name, naming)
                    values[name] = data = self._take(theirs)
                    if not param.fits(data.shape):
                        raise FormatError(
                            f"'{theirs[0]}' gives '{name}' the shape {data.shape}; "
                            f"expected {param.shape}"
                        )
        net.load_dict(values, device, allow_missing=bool(skip), cast_dtype=True)

    def _take(self, names: list[str]) -> Data:
        if missing := [name for name in names if name not in self.left]:
            raise FormatError(f"it lacks '{missing[0]}', so it is for another model")
        return onp.concatenate([self.left.pop(name) for name in names])

    def expect_none_left(self, *unused: str) -> None:
        """Raise if an array is left whose name ends in none of `unused`."""
        with reading(self._path):
            if extra := [name for name in self.left if not name.endswith(unused)]:
                raise FormatError(f"it also holds '{extra[0]}', so it is for another model")
