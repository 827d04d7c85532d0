"""Attributes as the text that symbol files hold."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from minigluon.core.errors import FormatError
from minigluon.graph.ir import SizeExpression, Value, sampled
from minigluon.graph.sizes import OPERATORS

_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_MOST_BITS = 2**16
_ROW = re.compile(r"[(\[][^()\[\]]*[)\]]")
_INTEGER = re.compile(r"[-+]?\d+L?")
_FLOAT = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)


def to_mxnet(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(to_mxnet, value))}{',' * (len(value) == 1)})"
    return str(value)


def from_mxnet(text: str) -> Any:
    """None, a boolean, a number, a tuple or one of tuples, as MXNet spells them; or text."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        if rows := _ROW.findall(text, 1, len(text) - 1):
            if _ROW.sub("", text[1:-1]).strip(", "):
                return text
            return tuple(map(from_mxnet, rows))
        return tuple(_scalar(item.strip()) for item in text[1:-1].split(",") if item.strip())
    return _scalar(text)


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text.removesuffix("L"))
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text, text)


def to_json(value: Any, entry_of: Callable[[Value], Any]) -> str:
    """Any attribute, nested or with formulas. A value in a formula is written as its entry."""

    def encode(item: Any) -> Any:
        if isinstance(item, SizeExpression):
            return {"operator": item.operator, "operands": item.operands, "sample": item.sample}
        return entry_of(item)

    return json.dumps(value, default=encode)


def _check_power(base: Any, exponent: Any) -> None:
    """Python would work on a huge power of integers until it has no memory left."""
    number, times = sampled((base, exponent))
    if isinstance(number, int) and isinstance(times, int):
        grows = isinstance(base, SizeExpression) or abs(number) > 1
        if grows and max(number.bit_length(), 1) * times > _MOST_BITS:
            raise FormatError(f"a size is {number} to the power of {times}")


def from_json(text: str, value_at: Callable[[Any], Value]) -> Any:
    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(decode, item))
        if not isinstance(item, dict):
            return item
        first, second = item["operands"]
        if not isinstance(item["sample"], int | float):
            raise FormatError(f"a size is {item['sample']!r}; expected a number")
        if item["operator"] == "size":
            return SizeExpression("size", (value_at(first), int(second)), item["sample"])
        if item["operator"] not in OPERATORS:
            raise FormatError(f"a size has the unknown operator {item['operator']!r}")
        operands = decode(first), decode(second)
        if not all(isinstance(operand, int | float | SizeExpression) for operand in operands):
            raise FormatError(f"a size is made of {first!r} and {second!r}; expected numbers")
        if item["operator"] == "pow":
            _check_power(*operands)
        return SizeExpression(item["operator"], operands, item["sample"])

    return decode(json.loads(text))
