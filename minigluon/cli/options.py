"""The values of flags. argparse reports what these refuse."""

from __future__ import annotations

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from minigluon.core.errors import MXNetError
from minigluon.core.types import DType, Shape, as_dtype

T = TypeVar("T")


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"got {text!r}; expected a whole number of at least 1")
    return int(text)


def shape(text: str) -> Shape:
    try:
        return tuple(map(positive, re.split("[,x]", text.strip("()[], "))))
    except ArgumentTypeError:
        raise ArgumentTypeError(f"got {text!r}; expected sizes such as 1,3,224,224") from None


def axes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"none|\d+(,\d+)*", text):
        raise ArgumentTypeError(f"got {text!r}; expected axes such as 0,2,3, or none")
    return tuple(map(int, re.findall(r"\d+", text)))


def dtype(text: str) -> DType:
    try:
        return as_dtype(text)
    except (MXNetError, TypeError):
        raise ArgumentTypeError(f"got {text!r}; expected a dtype such as int32") from None


def numbers(text: str) -> tuple[float, ...]:
    values = tuple(map(float, text.split(",")))
    if not all(map(math.isfinite, values)):
        raise ArgumentTypeError(f"got {text!r}; expected finite numbers")
    return values


def named(parse: Callable[[str], T]) -> Callable[[str], tuple[str, T]]:
    """A parser of `[NAME=]VALUE`."""

    def parse_named(text: str) -> tuple[str, T]:
        name, _, value = text.rpartition("=")
        return name, parse(value)

    return parse_named
