"""Tells mkdocstrings what the source alone does not show, such as functions made from tables."""

from __future__ import annotations

import importlib
import inspect
import itertools
import re
from pathlib import Path
from typing import Any

import griffe


def documented_modules() -> list[str]:
    pages = sorted(Path(__file__).parent.glob("*.md"))
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    return re.findall(r"^::: (\S+)", text, re.M)


def public_names(module: Any) -> list[str]:
    names = [name for name in getattr(module, "__all__", dir(module)) if name[0] != "_"]
    return [name for name in names if not inspect.ismodule(getattr(module, name))]


def _in_source(parent: Any, name: str) -> Any:
    try:
        found = parent.members[name]
        return found.final_target if found.is_alias else found
    except (KeyError, griffe.AliasResolutionError):
        return None


def _function(name: str, function: Any, is_method: bool) -> griffe.Function:
    def parameter(each: inspect.Parameter) -> griffe.Parameter:
        kinds = {kind.value: kind for kind in griffe.ParameterKind}
        default = None if each.default is each.empty else repr(each.default)
        return griffe.Parameter(each.name, kind=kinds[each.kind.description], default=default)

    parameters = [*map(parameter, inspect.signature(function).parameters.values())]
    return griffe.Function(name, parameters=griffe.Parameters(*parameters[is_method:]))


class AtRunTime(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, loader: griffe.GriffeLoader, **_: Any) -> None:
        self.style = {"parser": loader.docstring_parser, "parser_options": loader.docstring_options}
        modules = [*map(importlib.import_module, documented_modules())]
        self.shown = {id(getattr(real, name)) for real in modules for name in public_names(real)}
        for real in modules:
            module = pkg[real.__name__.removeprefix("minigluon.")]
            module.exports = public_names(real)
            self.complete(module, real, module.exports)

    def inherit(self, known: griffe.Class, real: type) -> None:
        """Take over the members of bases that have no entry of their own."""
        bases = itertools.takewhile(lambda base: id(base) not in self.shown, real.__mro__[1:])
        for name in {name for base in bases for name in vars(base)}:
            if name[0] != "_" and name not in known.members and name in known.inherited_members:
                known.set_member(
                    name, griffe.Alias(name, known.inherited_members[name].final_target)
                )

    def complete(self, parent: Any, real: Any, names: list[str]) -> None:
        for name in names:
            value, known = getattr(real, name, None), _in_source(parent, name)
            if not str(getattr(value, "__module__", "")).startswith("minigluon"):
                continue
            if inspect.isclass(value) and known is not None and known.is_class:
                self.inherit(known, value)
                self.complete(known, value, [*known.members])
            elif inspect.isclass(value):
                text = griffe.Docstring(f"Another name for `{value.__name__}`.")
                parent.set_member(name, griffe.Attribute(name, docstring=text))
            elif inspect.isroutine(value) and callable(value) and name[0] != "_":
                if known is None or not known.is_function:
                    parent.members.pop(name, None)
                    parent.set_member(name, known := _function(name, value, parent.is_class))
                if value.__doc__:
                    known.docstring = griffe.Docstring(value.__doc__, parent=known, **self.style)
