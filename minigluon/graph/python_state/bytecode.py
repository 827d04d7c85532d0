"""The names that a function's code uses, and how it uses them."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from types import CodeType
from typing import TypeAlias

Line: TypeAlias = list[dis.Instruction]

_GLOBALS = "LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"
_LOOKUPS = "LOAD_ATTR", "LOAD_METHOD"
_ATTRIBUTES = *_LOOKUPS, "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"
_CLASSES = "LOAD_GLOBAL", "LOAD_DEREF"
_COMPARISONS = "COMPARE_OP", "IS_OP", "CONTAINS_OP"
_CELLS = "LOAD_DEREF", "STORE_DEREF"
# What only some versions of Python emit, and says nothing of names.
_FILLERS = "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOP", "RESUME", "COPY_FREE_VARS", "MAKE_CELL"
_READING_ALL = {"vars", "__dict__", "asdict", "astuple", "attrgetter", "methodcaller"}
_READING_ALL |= {"globals", "eval"}
_ADDING = "append", "extend", "add", "appendleft"
_FIELD = re.compile(r"{\w*\.(\w+)")  # in a format string
_SEEDED = "default_rng", "RandomState", "Random"
_ENTROPY = "SystemRandom", "urandom", "uuid4", "secrets"


@dataclass
class Names:
    """What some code names, with the functions nested in it.

    Attributes:
        attributes: With the `optional` ones, which it gives to `getattr` or `hasattr`.
        prefixes: Of attributes whose names it completes, as in `getattr(self, f"layer{n}")`.
        computes_names: It reads attributes of which it spells out nothing, as `vars(x)` does.
        imports: Modules, as `import` has them, each with a name that it takes from there or "".
        read: The names of all kinds whose values may reach its result. A counter's does not in
            `n += 1` or `counts[key] += 1`, nor a list's in `log.append(x)`.
        added: The names of such counters and lists.
        keys: Each string that it spells out and looks up in a dict, after the name of the dict.
        whole: The names that it uses in any other way.
        tested: The names of classes that it gives to `super` or `isinstance`.
        compared: The names of objects that it may compare, or make text of, as a whole.
        identified: Those of them that it may compare with another by `is`.
        exact_types: Dotted names, such as `int`, with which it may compare a value's `type()`.
        seeds: The random generators that it makes, each with the name of its seed, or "" for none.
        lines: For each name, its file and line, by preference one that writes to it.
    """

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    optional: set[str] = field(default_factory=set)
    prefixes: set[str] = field(default_factory=set)
    computes_names: bool = False
    strings: set[str] = field(default_factory=set)
    imports: set[tuple[str, str]] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    keys: set[tuple[str, str]] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)
    identified: set[str] = field(default_factory=set)
    exact_types: set[str] = field(default_factory=set)
    seeds: set[tuple[str, str]] = field(default_factory=set)
    lines: dict[str, tuple[str, int]] = field(default_factory=dict)

    def update(self, other: Names) -> None:
        """Add what other code names."""
        earlier = {x: self.lines[x] for x in other.lines.keys() - other.written if x in self.lines}
        for each in fields(self):
            vars(self)[each.name] |= vars(other)[each.name]
        self.lines |= earlier

    def extent(self) -> tuple[int, ...]:
        """Return counts that change whenever the code may come to use more attributes."""
        sets = self.attributes, self.optional, self.prefixes, self.compared
        return *map(len, sets), self.computes_names * (1 + len(self.strings))

    def is_tally(self, name: str) -> bool:
        """Whether the code only adds to this, as to a counter or a log."""
        return name in self.added and name not in self.read

    def keys_of(self, name: str) -> set[str]:
        """Return all the keys that the code uses of a dict with this name, if they are known."""
        is_whole = (
            name in self.whole or self.computes_names or name.startswith(tuple(self.prefixes))
        )
        return set() if is_whole else {key for table, key in self.keys if table == name}

    def spells(self, attribute: str) -> bool:
        """Whether the code has this attribute's name, or the start of it."""
        return attribute in self.attributes or attribute.startswith(tuple(self.prefixes))


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of the functions and classes in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _by_line(code: CodeType) -> dict[int, Line]:
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    lines: defaultdict[int, Line] = defaultdict(list)
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname not in _FILLERS:
            lines[line].append(instruction)
    return lines


def _end_of_path(line: Line, start: int) -> int:
    """Return the position after a load, such as that of `self.config.scale`."""
    later = range(start + 1, len(line))
    return next((n for n in later if line[n].opname not in _LOOKUPS), len(line))


def _is_call(line: Line, position: int) -> bool:
    return position < len(line) and line[position].opname.startswith("CALL")


def _is_subscript(each: dis.Instruction) -> bool:
    return each.opname == "BINARY_SUBSCR" or (each.opname, each.argrepr) == ("BINARY_OP", "[]")


def _string(each: dis.Instruction) -> str | None:
    return each.argval if each.opname == "LOAD_CONST" and isinstance(each.argval, str) else None


def _added_to(line: Line) -> int | None:
    """Find the load of what a line only adds to. That is the path with which it starts."""
    end = _end_of_path(line, 0)
    if end > 1 and line[end - 1].argval in _ADDING:
        return end - 2
    if not any(x.opname.startswith("INPLACE_") or x.argrepr in ("+=", "-=") for x in line):
        return None
    if end + 1 < len(line) and line[end].opname in ("COPY", "DUP_TOP"):  # of an attribute's holder
        return end + 1
    stored = {each.argval for each in line if each.opname.startswith("STORE_")}
    return end - 1 if stored & {None, line[end - 1].argval} else None


def _key_after(line: Line, position: int) -> str | None:
    """Return the string in a `["..."]` or a `.get("...")` that follows, with a constant default."""
    match line[position + 1 :]:
        case [key, then, *_] if _is_subscript(then):
            return _string(key)
        case [method, key, *rest] if method.opname in _LOOKUPS and method.argval == "get":
            has_default = bool(rest) and rest[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            return _string(key) if _is_call(rest, has_default) else None
    return None


def _tested_classes(line: Line) -> Iterator[int]:
    """Find the loads of classes that `super` and `isinstance` take."""
    for position, each in enumerate(line[:-2]):
        if each.argval == "super" and line[position + 1].opname in _CLASSES:
            yield position + 1
        if each.argval == "isinstance":
            rest = range(_end_of_path(line, position + 1), len(line))
            yield from itertools.takewhile(lambda n: line[n].opname in (*_CLASSES, *_LOOKUPS), rest)


def _read_lookup(line: Line, position: int, names: Names) -> None:
    """Note the attribute that a `getattr` or the like at this position takes."""
    second, *rest = line[_end_of_path(line, position + 1) :] or [line[position]]
    text = _string(second) if rest and not _is_subscript(rest[0]) else None
    prefix = re.split(r"\W", text or "")[0]
    if not prefix.strip("_"):
        names.computes_names |= line[position].argval != "setattr"
        return
    names.optional.add(prefix)
    names.attributes.add(prefix)
    names.read.add(prefix)
    names.whole.add(prefix)
    if prefix != text or any(x.opname.startswith(("FORMAT", "BINARY")) for x in rest):
        names.prefixes.add(prefix)


def _read_generator(line: Line, position: int, names: Names) -> None:
    name, first = line[position].argval, line[min(position + 1, len(line) - 1)]
    if name in _ENTROPY or (_is_call(line, position + 1) and not first.arg):
        names.seeds.add((name, ""))
    elif first.opname.startswith("LOAD_") and type(first.argval) is not int:
        seed = line[_end_of_path(line, position + 1) - 1]
        is_variable = seed.opname in (*_GLOBALS, *_LOOKUPS, *_CELLS)
        if is_variable or seed.argval is None:
            names.seeds.add((name, seed.argval or ""))


def _read_import(line: Line, position: int, names: Names) -> None:
    level, taken = (each.argval for each in line[position - 2 : position])
    names.imports |= {("." * level + line[position].argval, name) for name in taken or [""]}


def _read_comparison(line: Line, names: Names) -> None:
    ends = {n: _end_of_path(line, n) for n, x in enumerate(line) if x.opname not in _LOOKUPS}
    paths = {n: [str(x.argval) for x in line[n:end]] for n, end in ends.items()}
    names.compared |= {path[-1] for path in paths.values()}
    if any(
        x.opname == "IS_OP" and last.opname != "LOAD_CONST" for last, x in itertools.pairwise(line)
    ):
        names.identified |= {path[-1] for path in paths.values()}
    # An attribute holds no symbolic size and no traced array, so its type is the usual one.
    tested = (n + 1 for n, path in paths.items() if path == ["type"] and n + 1 in paths)
    if not all(len(paths[n]) > 1 and _is_call(line, ends[n]) for n in tested):
        names.exact_types |= {".".join(x) for n, x in paths.items() if line[n].opname in _GLOBALS}


def _read_line(line: Line, place: tuple[str, int], names: Names, is_constructor: bool) -> None:
    added_to, tested = _added_to(line), {*_tested_classes(line)}
    if any(x.opname in _COMPARISONS or x.argval in ("str", "repr") for x in line):
        _read_comparison(line, names)
    for position, each in enumerate(line):
        kind, name = each.opname, each.argval
        names.computes_names |= kind == "MATCH_CLASS"
        if kind == "IMPORT_NAME":
            _read_import(line, position, names)
        elif kind == "LOAD_CONST":
            held = name if isinstance(name, tuple | frozenset) else [name]
            names.strings |= {x for x in held if isinstance(x, str)}
            names.attributes.update(formatted := _FIELD.findall(_string(each) or ""))
            names.whole.update(formatted)
        if kind not in (*_GLOBALS, *_ATTRIBUTES, *_CELLS):
            continue
        if is_constructor and (kind == "STORE_ATTR" or name == "__init__"):  # of a new object
            continue
        names.computes_names |= name in _READING_ALL
        if name in ("getattr", "hasattr", "setattr"):
            _read_lookup(line, position, names)
        if name in (*_ENTROPY, *_SEEDED) and not is_constructor:
            _read_generator(line, position, names)
        if kind not in _CELLS:
            (names.globals if kind in _GLOBALS else names.attributes).add(name)
        if position != added_to and (key := _key_after(line, position)) is not None:
            names.keys.add((name, key))
        else:
            names.whole.add(name)
        if position == added_to:
            names.added.add(name)
        if position == added_to or kind.startswith(("STORE", "DELETE")):
            names.written.add(name)
            names.lines[name] = place
        elif position in tested:
            names.tested.add(name)
        else:
            names.read.add(name)
            names.lines.setdefault(name, place)
    for name in names.optional:
        names.lines.setdefault(name, place)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType, file: str) -> Names:
    """Read a function's code. Equal code in another `file` has other lines."""
    names = Names()
    for each in nested(code):
        for number, line in _by_line(each).items():
            _read_line(line, (file, number), names, each.co_name == "__init__")
    return names
