"""A trainer's state as a file: an npz of arrays, with the rest as JSON in one of them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as onp

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.formats import params
from minigluon.formats.reading import check_version, reading
from minigluon.train.optimizer import Optimizer

FORMAT_VERSION = 1
_HEADER = "header"


def _numbers(holder: object) -> dict[str, Any]:
    fields = getattr(holder, "__dict__", {})
    plain = {name: x.item() if isinstance(x, onp.generic) else x for name, x in fields.items()}
    return {name: value for name, value in plain.items() if isinstance(value, int | float)}


def save(path: PathLike, optimizer: Optimizer, states: Mapping[int, Any]) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "optimizer": type(optimizer).__name__,
        "settings": _numbers(optimizer),
        "scheduler": _numbers(optimizer.lr_scheduler),
        "counts": list(optimizer._index_update_count.items()),
        "states": list(states),
    }
    arrays = {_HEADER: onp.frombuffer(json.dumps(header).encode(), onp.uint8)}
    for index, state in states.items():
        arrays |= {
            f"{index}.{n}": array.asnumpy() for n, array in enumerate(tree.flatten(state)[0])
        }
    params.save_npz(path, arrays)


def load(path: PathLike, optimizer: Optimizer, new_state: Callable[[int], Any]) -> dict[int, Any]:
    """The states by index. The optimizer takes the file's settings, unless anything is wrong."""
    arrays = params.load_named(path)
    with reading(path):
        if _HEADER not in arrays:
            raise FormatError("it was not written by Trainer.save_states")
        header = json.loads(arrays.pop(_HEADER).tobytes())
        check_version(header["format_version"], FORMAT_VERSION)
        if header["optimizer"] != type(optimizer).__name__:
            raise FormatError(f"it is for {header['optimizer']}, not {type(optimizer).__name__}")
        counts = {int(index): int(count) for index, count in header["counts"]}
        before = _numbers(optimizer)
        _restore(optimizer, header["settings"])  # they may decide what a state holds
        try:
            states = {index: new_state(index) for index in header["states"]}
            _fill(states, arrays)
        except Exception:
            _restore(optimizer, before)
            raise
        _restore(optimizer.lr_scheduler, header["scheduler"])
    optimizer._index_update_count = counts
    return states


def _restore(holder: object, numbers: Mapping[str, Any]) -> None:
    for name in numbers.keys() & getattr(holder, "__dict__", {}).keys():
        setattr(holder, name, numbers[name])


def _fill(states: Mapping[int, Any], arrays: Mapping[str, Any]) -> None:
    slots: dict[str, ndarray] = {
        f"{index}.{n}": array
        for index, state in states.items()
        for n, array in enumerate(tree.flatten(state)[0])
    }
    if slots.keys() != arrays.keys():
        raise FormatError(f"it holds {len(arrays)} arrays of state; expected {len(slots)}")
    for name, array in slots.items():
        if arrays[name].shape != array.shape:
            raise FormatError(
                f"state {name} has shape {arrays[name].shape}; expected {array.shape}"
            )
        array[...] = arrays[name]
