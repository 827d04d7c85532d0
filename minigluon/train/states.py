"""An optimizer's state as bytes that can run no code: an npz, with JSON in its `header`.

In the JSON, None, numbers and strings stand for themselves. Anything else is `[kind, content]`:
the items of a list or tuple, the pairs of a dict, or the name of an array in the npz.
"""

from __future__ import annotations

import io
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as onp

from minigluon.core.array import from_values
from minigluon.core.errors import FormatError, UnsupportedError
from minigluon.formats.params import read_npz
from minigluon.formats.validation import check_version

FORMAT_VERSION = 1
_HEADER = "header"
_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "dict": dict}
_ARRAYS: dict[str, Any] = {
    "np": from_values,
    "nd": lambda data: from_values(data).as_nd_ndarray(),
    "numpy": lambda data: data,
    "scalar": lambda data: data[()],
}


def dumps(record: Any) -> bytes:
    found: list[Any] = []
    header = {"format_version": FORMAT_VERSION, "record": _encode(record, found)}
    arrays = {
        str(number): x.asnumpy() if hasattr(x, "asnumpy") else x for number, x in enumerate(found)
    }
    arrays[_HEADER] = onp.frombuffer(json.dumps(header).encode(), onp.uint8)
    onp.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    arrays = read_npz(io.BytesIO(content)) if content.startswith(b"PK") else {}
    if _HEADER not in arrays:
        raise FormatError(
            "it is not from minigluon's save_states; MXNet's are pickles, which are not read"
        )
    header = json.loads(arrays[_HEADER].tobytes())
    check_version(header["format_version"], FORMAT_VERSION)
    return _decode(header["record"], arrays)


def _encode(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, onp.ndarray | onp.generic) and value.dtype.kind in "biuf":
        kind = "numpy" if isinstance(value, onp.ndarray) else "scalar"
    elif hasattr(value, "as_np_ndarray"):
        kind = "np" if value.as_np_ndarray() is value else "nd"
    elif value is None or isinstance(value, int | float | str):
        return value
    elif type(value) in _CONTAINERS.values():
        items = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, [_encode(item, arrays) for item in items]]
    else:
        raise UnsupportedError(
            f"cannot save a {type(value).__name__} in an optimizer's state; use arrays, numbers "
            "and strings, in plain lists, tuples and dicts"
        )
    arrays.append(value)
    return [kind, str(len(arrays) - 1)]


def _decode(value: Any, arrays: Mapping[str, Any]) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_decode(item, arrays) for item in content)
    return _ARRAYS[kind](arrays[content])


def fields(holder: object, skip: Collection[str] = ()) -> dict[str, Any]:
    """The attributes that are data. The others, such as functions, come from the program."""
    found = {}
    for name, value in getattr(holder, "__dict__", {}).items():
        with suppress(UnsupportedError):
            _encode(value, [])
            found[name] = value
    return {name: value for name, value in found.items() if name not in skip}


def set_fields(holder: object, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if not callable(getattr(holder, name, None)):
            vars(holder)[name] = value
