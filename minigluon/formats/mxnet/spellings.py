"""From one of MXNet's operator names, with its attributes, to our operator."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from minigluon.core.errors import ArgumentError, MXNetError, UnsupportedError
from minigluon.core.op import REQUIRED, AnyOp, Attrs, Spelling
from minigluon.core.registry import OPS
from minigluon.formats.mxnet import operators  # noqa: F401 (registers those that only files hold)
from minigluon.ops import classic  # noqa: F401 (registers the operators of 1.x)

OWN_PREFIX = "_minigluon_"


def by_name() -> Mapping[str, list[tuple[AnyOp, Spelling]]]:
    """The operators that each name may stand for, in the order of their definition."""
    return _table(len(OPS))


@functools.lru_cache(maxsize=1)
def _table(operator_count: int) -> dict[str, list[tuple[AnyOp, Spelling]]]:
    table: dict[str, list[tuple[AnyOp, Spelling]]] = {}
    for op in OPS.values():
        for spelling in (*op.spellings, *[Spelling(OWN_PREFIX + op.name)] * op.in_files):
            table.setdefault(spelling.name, []).append((op, spelling))
    return table


def resolve(name: str, given: Mapping[str, Any], where: str) -> tuple[AnyOp, Attrs]:
    """The first operator of this name that takes the attributes, and all of its attributes.

    For MXNet, None means the default, except for `axis`. `where` is what errors call the operator.
    """
    problem: MXNetError | None = None
    for op, spelling in by_name().get(name, ()):
        if all(key in op.attrs or given.get(key) == value for key, value in spelling.fixed.items()):
            try:
                return op, _complete(op, spelling, given, where)
            except MXNetError as error:
                problem = error
    raise problem or UnsupportedError(f"{where} is not supported with the attributes {dict(given)}")


def _complete(op: AnyOp, spelling: Spelling, given: Mapping[str, Any], where: str) -> Attrs:
    attrs = op.attrs | {name: value for name, value in spelling.fixed.items() if name in op.attrs}
    for name, value in given.items():
        allowed = spelling.tolerated.get(name)
        if name in op.attrs:
            if value is not None or name == "axis" or spelling.name.startswith(OWN_PREFIX):
                attrs[name] = value
        elif name in spelling.fixed or (name == "num_args" and spelling.counts_inputs):
            continue
        elif allowed is None or (allowed and value not in allowed):
            raise UnsupportedError(f"{where} has {name}={value!r}, which is not supported")
    for name, value in attrs.items():
        if value is REQUIRED:
            raise ArgumentError(f"{where} lacks the attribute {name!r}")
    return attrs
