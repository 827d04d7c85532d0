"""Loading weights that PyTorch saved, under our names."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.arguments import listed
from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import Data
from minigluon.formats import params
from minigluon.formats.validation import by_name, reading
from minigluon.model_zoo import hub
from minigluon.nn import checkpoint
from minigluon.nn.block import Block
from minigluon.nn.parameter import Devices, Parameter

__all__ = ["load_pytorch"]

# For our name of a parameter, theirs; or for a pattern that starts ours, what starts theirs.
# Several names, between spaces, are those of arrays that we keep as one, stacked.
Naming: TypeAlias = Mapping[str, str]


def load_pytorch(
    net: Block,
    source: PathLike | Mapping[str, Any],
    names: Naming | None = None,
    *,
    transposed: str | Sequence[str] = (),
    unused: str | Sequence[str] = (),
    device: Devices = None,
    root: PathLike | None = None,
) -> None:
    """Set all of a block's parameters from a PyTorch checkpoint, or raise and set none.

    A `gamma` is looked up as `weight`, and a `beta` as `bias`.

    Args:
        source: A safetensors or npz file; a folder or a Hugging Face repository with a
            `model.safetensors` or its shards; or a `state_dict` on the CPU.
        names: For a regular expression that starts our names, what starts theirs in its place.
            The first that matches counts. Several of their names, between spaces, are stacked
            into one parameter; parameters that get the same name divide its rows, in order.
        transposed: Regular expressions for those of their matrices that are stored as
            (in_units, units).
        unused: Regular expressions for those of their arrays that may be left over, besides
            `num_batches_tracked`.
        root: Where downloads are kept, in place of Hugging Face's cache.
    """
    if isinstance(source, Mapping):
        weights = Weights(
            "the state_dict", {name: onp.array(onp.asarray(x)) for name, x in source.items()}
        )
    elif (file := Path(source).expanduser()).is_file():
        weights = Weights.of([file])
    else:
        weights = Weights.of(hub.weight_files(source, root))
    patterns: list[str] = listed(transposed)
    weights.transpose(*patterns)
    weights.load_into(net, names or {}, device, unused=listed(unused))


def _spelled(name: str) -> str:
    """A name with PyTorch's words for the scale and shift of a normalization."""
    return re.sub(r"(^|\.)beta$", r"\1bias", re.sub(r"(^|\.)gamma$", r"\1weight", name))


def _their_names(name: str, naming: Naming) -> tuple[str, ...]:
    if name in naming:
        return tuple(map(_spelled, naming[name].split()))
    for pattern, theirs in naming.items():
        if match := re.match(pattern, name):
            starts = match.expand(theirs).split() or [""]
            return tuple(_spelled(start + name[match.end() :]) for start in starts)
    return (_spelled(name),)


class Weights:
    """A checkpoint's `arrays`, by name. `origin` names it in errors."""

    def __init__(self, origin: PathLike, arrays: Mapping[str, Data]) -> None:
        self._origin = origin
        self.arrays = {_spelled(name): data for name, data in arrays.items()}

    @staticmethod
    def of(paths: Sequence[PathLike]) -> Weights:
        """Read a file, or the shards of one checkpoint."""
        origin = paths[0] if len(paths) == 1 else os.path.dirname(paths[0])
        pairs = [pair for path in paths for pair in params.load_named(path).items()]
        with reading(origin):
            return Weights(origin, by_name(pairs))

    def prefix(self, prefix: str) -> str:
        """`prefix` if a name starts with it, and otherwise nothing."""
        return prefix if any(name.startswith(prefix) for name in self.arrays) else ""

    def transpose(self, *patterns: str) -> None:
        for pattern in patterns:
            found = {
                k: x.T for k, x in self.arrays.items() if x.ndim == 2 and re.search(pattern, k)
            }
            with reading(self._origin):
                if not found:
                    raise FormatError(f"it has no matrix to transpose that matches {pattern!r}")
            self.arrays |= found

    def load_into(
        self,
        net: Block,
        naming: Naming,
        device: Devices,
        skip: tuple[str, ...] = (),
        unused: Sequence[str] | None = None,
    ) -> None:
        """Set each parameter of `net`, apart from those whose names start with one of `skip`.

        Given `unused`, each array that no parameter takes must match one of those patterns. The
        arrays go to the parameters, so this can be done once.
        """
        paths: dict[Parameter, list[str]] = {}  # a shared parameter has several
        for name, param in net.collect_params().items():
            if not name.startswith(skip):
                paths.setdefault(param, []).append(name)
        with reading(self._origin):
            sources = {param: self._source(own, naming) for param, own in paths.items()}
            sharers, taken = Counter(sources.values()), Counter[tuple[str, ...]]()
            values: dict[str, Data] = {}
            for param, theirs in sources.items():
                data = self._joined(theirs)
                if sharers[theirs] > 1 and param.shape and not param.fits(data.shape):
                    data = data[taken[theirs] :][: param.shape[0]]
                    taken[theirs] += len(data)
                if not param.fits(data.shape):
                    raise FormatError(
                        f"'{theirs[0]}' gives '{paths[param][0]}' the shape {data.shape}; "
                        f"expected {param.shape}"
                    )
                values |= {paths[param][0]: data.copy() if sharers[theirs] > 1 else data}
            for theirs, rows in taken.items():
                if rows != len(whole := self._joined(theirs)):
                    raise FormatError(f"'{theirs[0]}' has {len(whole)} rows; expected {rows}")
            if unused is not None:
                names = (name for own in paths.values() for name in own)
                used = {x for name in names for x in _their_names(name, naming)}
                self._expect_only(used, ["num_batches_tracked$", *unused])
        self.arrays.clear()  # so that each transposed one is freed once it has been laid out anew
        for name, data in values.items():
            values[name] = onp.asarray(data, order="C")
        options = checkpoint.Options(device, allow_missing=bool(skip), cast_dtype=True)
        checkpoint.load_values(
            values, str(self._origin), dict(net.collect_params().items()), options
        )

    def _source(self, paths: list[str], naming: Naming) -> tuple[str, ...]:
        """Their names for a parameter. A shared one may be saved under any of its paths."""
        wanted = [_their_names(path, naming) for path in paths]
        found = [names for names in wanted if all(name in self.arrays for name in names)]
        if not found:
            missing = next(name for name in wanted[0] if name not in self.arrays)
            raise FormatError(f"it lacks '{missing}', so it is for another model")
        for other in found[1:]:
            if not onp.array_equal(self._joined(found[0]), self._joined(other)):
                raise FormatError(f"'{found[0][0]}' and '{other[0]}' differ, but are shared here")
        return found[0]

    def _joined(self, names: tuple[str, ...]) -> Data:
        arrays = [self.arrays[name] for name in names]
        return arrays[0] if len(arrays) == 1 else onp.concatenate(arrays)

    def _expect_only(self, used: set[str], patterns: Sequence[str]) -> None:
        for name in self.arrays:
            if name not in used and not any(re.search(pattern, name) for pattern in patterns):
                raise FormatError(f"it also holds '{name}', so it is for another model")
