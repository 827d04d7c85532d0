"""The table of ONNX rules, which the modules in `rules` fill."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from minigluon.core.op import AnyOp, Attrs, Rule
from minigluon.core.types import ArrayType


class Entry(NamedTuple):
    """`write(g, y, *inputs, **attrs)` adds an operator to the builder `g` and returns its results.

    `y` is the first result's `Layout`; each result is cast to its dtype afterwards. A number in an
    attribute is a scalar tensor if it follows a free size. `fits(*types, **attrs)` tells whether
    the rule serves a call; if not, the operator's formula is written instead.
    """

    write: Rule
    fits: Rule | None = None


RULES: dict[str, Entry] = {}  # by operator name


def writes(*names: str, fits: Rule | None = None) -> Callable[[Rule], Rule]:
    """Decorator for the rule of these operators."""

    def register(write: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, Entry(write, fits)))
        return write

    return register


def add_rules(rows: Mapping[str, Rule], fits: Rule | None = None) -> None:
    RULES.update({name: Entry(write, fits) for name, write in rows.items()})


def has_rule(op: AnyOp, types: Sequence[ArrayType], attrs: Attrs) -> bool:
    entry = RULES.get(op.name)
    return entry is not None and (entry.fits is None or bool(entry.fits(*types, **attrs)))


def of_floats(*types: ArrayType, **_: object) -> bool:
    """Whether all inputs hold floats of one dtype, as most of ONNX's layers need."""
    return types[0].dtype.kind == "f" and len({kind.dtype for kind in types}) == 1
