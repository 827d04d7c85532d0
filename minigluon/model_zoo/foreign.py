"""Loading weights that another library saved, under names of its own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.formats import params
from minigluon.formats.validation import reading
from minigluon.nn.block import Block
from minigluon.nn.parameter import Devices

# For our name of a parameter, theirs; or for a pattern that starts ours, what starts theirs.
# Several names, between spaces, are those of arrays that we keep as one, stacked.
Naming: TypeAlias = Mapping[str, str]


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
