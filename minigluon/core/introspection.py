"""Keeping `help` and `dir` right for what is put together at run time."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def add_note(function: Callable[..., object], note: str) -> None:
    """End a docstring with a paragraph that several functions share."""
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{note}"


def implements(cls: type) -> Callable[[Function], Function]:
    """Make a function the body of the method of its name, which `cls` declares and documents."""

    def attach(function: Function) -> Function:
        declared = getattr(cls, function.__name__)
        setattr(cls, function.__name__, functools.update_wrapper(function, declared))
        return function

    return attach


def offering(package: str, submodules: str = "") -> Callable[[], list[str]]:
    """Make a package's `__dir__`, which lists no modules but `submodules`, imported or not."""

    def names() -> list[str]:
        members = vars(sys.modules[package]).items()
        own = [name for name, value in members if not isinstance(value, ModuleType)]
        return sorted({*own, *submodules.split()} - {"Any", "Callable", "TYPE_CHECKING"})

    return names
