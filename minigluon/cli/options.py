"""Kinds of flags, and the parsers of their values. argparse reports what these refuse."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable

from minigluon.core.errors import MXNetError
from minigluon.core.types import DType, Shape, as_dtype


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


def add_count(
    parser: ArgumentParser, flag: str, help: str, default: int | None = None, metavar: str = "N"
) -> None:
    """Add a flag that takes a positive number."""
    parser.add_argument(flag, type=positive, default=default, metavar=metavar, help=help)


def add_named(
    parser: ArgumentParser, flag: str, parse: Callable[[str], object], metavar: str, help: str
) -> None:
    """Add a flag that takes `[NAME=]VALUE`, and collects such pairs when it is repeated."""

    def parse_named(text: str) -> tuple[str, object]:
        name, _, value = text.rpartition("=")
        return name, parse(value)

    parser.add_argument(
        flag, type=parse_named, action="append", default=[], metavar=f"[NAME=]{metavar}", help=help
    )
