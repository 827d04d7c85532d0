"""The names that a function's code uses, and whether it reads them or only adds to them."""

from __future__ import annotations

import dis
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_GLOBALS = "LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"
_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM"
_CELLS = "LOAD_DEREF", "STORE_DEREF"
_READING_ALL = {"vars", "__dict__", "asdict", "astuple"}
_ADDING = "append", "extend", "add", "appendleft"


class Names(NamedTuple):
    """What some code names, with the functions nested in it.

    Attributes:
        attributes: With the `optional` ones, which it gives to `getattr` or `hasattr`.
        read: The names of all kinds whose values may reach its result. A counter's does not in
            `n += 1` or `counts[key] += 1`, nor a list's in `log.append(x)`.
        added: The names of such counters and lists.
        computes_names: It reads attributes that it does not spell out, as `vars(x)` does.
        lines: For each name, its file and line, by preference one that writes to it.
    """

    globals: frozenset[str]
    attributes: frozenset[str]
    optional: frozenset[str]
    imports: frozenset[str]
    read: frozenset[str]
    added: frozenset[str]
    written: frozenset[str]
    computes_names: bool
    lines: dict[str, tuple[str, int]]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _by_line(code: CodeType) -> dict[int, list[dis.Instruction]]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    lines: defaultdict[int, list[dis.Instruction]] = defaultdict(list)
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        lines[line].append(instruction)
    return lines


def _added_to(line: list[dis.Instruction]) -> int | None:
    """Find the load of what a line only adds to, and return its position."""
    named = [n for n, each in enumerate(line) if each.opname in (*_GLOBALS, *_ATTRIBUTES, *_CELLS)]
    for first, second in itertools.pairwise(named):
        if second == first + 1 and line[second].argval in _ADDING:
            return first
    if not any(x.opname.startswith("INPLACE_") or x.argrepr in ("+=", "-=") for x in line):
        return None
    stored = {each.argval for each in line if each.opname.startswith("STORE_")}
    if None not in stored:
        return next((n for n in named if line[n].argval in stored), None)
    # An item's container is the last of the names with which the line starts.
    steps = itertools.pairwise([*named, -1])
    return next((n for n, then in steps if then != n + 1 or line[then].opname != "LOAD_ATTR"), None)


def _computes_names(line: list[dis.Instruction]) -> bool:
    values = [each.argval for each in line if isinstance(each.argval, str)]
    spelled = (x.opname == "LOAD_CONST" and isinstance(x.argval, str) for x in line)
    formats = (x.opname.startswith(("FORMAT", "BINARY")) for x in line)
    is_spelled = any(spelled) and not any(formats) and "format" not in values
    return not _READING_ALL.isdisjoint(values) or ("getattr" in values and not is_spelled)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType, file: str) -> Names:
    """Read a function's code. Equal code in another `file` has other lines."""
    used: defaultdict[str, set[str]] = defaultdict(set)  # by the instruction, and by the use
    lines: dict[str, tuple[str, int]] = {}
    computes_names = False
    for each in _nested(code):
        for number, line in _by_line(each).items():
            added_to = _added_to(line)
            computes_names |= _computes_names(line)
            is_lookup = any(x.argval in ("getattr", "hasattr", "setattr") for x in line)
            for position, (kind, name) in enumerate((x.opname, x.argval) for x in line):
                is_string = is_lookup and kind == "LOAD_CONST" and isinstance(name, str)
                if is_string or kind in (*_GLOBALS, *_ATTRIBUTES, *_CELLS, "IMPORT_NAME"):
                    use = "stored" if kind.startswith("STORE") else "read"
                    use = "added" if position == added_to else use
                    used[kind].add(name)
                    used[use].add(name)
                    if use != "read" or name not in lines:
                        lines[name] = file, number

    def of(*kinds: str) -> frozenset[str]:
        return frozenset().union(*map(used.__getitem__, kinds))

    found = of(*_GLOBALS), of(*_ATTRIBUTES, "LOAD_CONST"), of("LOAD_CONST"), of("IMPORT_NAME")
    return Names(*found, of("read"), of("added"), of("added", "stored"), computes_names, lines)
