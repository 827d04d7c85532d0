"""A small builder of LLVM IR, in which a kernel reads like the loops that it emits.

Python runs the body of `for i in code.loop(...)` once; the emitted function runs it many times.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as onp

from minigluon.core.expressions import Atom, Expr, constant_of, evaluate
from minigluon.core.types import BOOL, INT32, INT64, UINT8, DType

POINTER = onp.dtype("V8")
_FLOATS = {2: "half", 4: "float", 8: "double"}
_MANGLED = {name: f"f{8 * size}" for size, name in _FLOATS.items()}
_MASKABLE = 4  # bytes in a lane, for which all x86 targets have masked loads and stores
Number: TypeAlias = "Reg | int"  # where a kernel's description has an int, it may have an `Expr`


@dataclass(frozen=True)
class Type:
    """A scalar if `lanes` is 0, otherwise a vector of any width: LLVM fits it to the registers."""

    dtype: DType
    lanes: int = 0
    spelling: str = ""  # of the element, if LLVM is not to know it by its dtype

    @property
    def element(self) -> str:
        names = {"b": "i1", "f": _FLOATS.get(self.dtype.itemsize, ""), "V": "ptr"}
        return self.spelling or names.get(self.dtype.kind, f"i{8 * self.dtype.itemsize}")

    @property
    def mangled(self) -> str:
        """As the name of an intrinsic has it."""
        return f"v{self.lanes}{_MANGLED.get(self.element, self.element)}"

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element


INDEX, ADDRESS = Type(INT64), Type(POINTER)

# fmt: off
_INSTRUCTIONS = {
    #      float   signed  unsigned
    "+":  ("fadd", "add",  "add"),
    "-":  ("fsub", "sub",  "sub"),
    "*":  ("fmul", "mul",  "mul"),
    "/":  ("fdiv", "udiv", "udiv"),  # only sizes and positions are divided
    ">>": ("",     "ashr", "lshr"),
    "<<": ("",     "shl",  "shl"),
    "&":  ("",     "and",  "and"),
    "|":  ("",     "or",   "or"),
    "^":  ("",     "xor",  "xor"),
    "<":  ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">":  ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq",  "icmp eq"),
    "!=": ("fcmp une", "icmp ne",  "icmp ne"),
}
# fmt: on


def _operator(symbol: str, step: int = 1) -> Callable[[Reg, Reg | float], Reg]:
    def method(self: Reg, other: Reg | float) -> Reg:
        left, right = (self, self.like(other))[::step]
        instruction = _INSTRUCTIONS[symbol][{"f": 0, "i": 1}.get(self.dtype.kind, 2)]
        kind = Type(BOOL, self.lanes) if "cmp" in instruction else self.type
        return self.code.emit(kind, f"{instruction} {left}, {right.name}")

    return method


@dataclass(frozen=True, eq=False)
class Reg:
    """A value in the emitted function. Python's operators emit the instructions."""

    code: Builder
    type: Type
    name: str

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("this value exists only when the kernel runs; use Builder.when or select")

    __add__, __radd__ = _operator("+"), _operator("+", -1)
    __sub__, __rsub__ = _operator("-"), _operator("-", -1)
    __mul__, __rmul__ = _operator("*"), _operator("*", -1)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", -1)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __rshift__, __lshift__ = _operator(">>"), _operator("<<")
    __and__, __or__, __xor__ = map(_operator, "&|^")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    equals, differs = _operator("=="), _operator("!=")

    def __neg__(self) -> Reg:
        return self.code.emit(self.type, f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Reg:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __divmod__(self, divisor: Number) -> tuple[Reg, Reg]:
        quotient = self // divisor
        return quotient, self - quotient * divisor

    def like(self, value: Reg | float) -> Reg:
        if isinstance(value, Expr):
            return self.code.index(value)
        return value if isinstance(value, Reg) else self.code.constant(self.type, value)

    def intrinsic(self, name: str, *others: Reg | float) -> Reg:
        """An LLVM intrinsic on float vectors of this type."""
        return self.code.call(
            f"llvm.{name}.{self.type.mangled}", self.type, self, *map(self.like, others)
        )

    def multiply_add(self, factor: Reg | float, addend: Reg | float) -> Reg:
        return self.intrinsic("fmuladd", factor, addend)

    def reduced(self, name: str) -> Reg:
        """Combine the lanes into a scalar, by one of LLVM's reductions of integers."""
        intrinsic = f"llvm.vector.reduce.{name}.{self.type.mangled}"
        return self.code.call(intrinsic, Type(self.dtype), self)

    def any(self) -> Reg:
        """Whether this condition holds in some lane."""
        return self.reduced("or")

    def all(self) -> Reg:
        """Whether this condition holds in every lane."""
        return self.reduced("and")

    def splat(self, lanes: int) -> Reg:
        """Repeat a scalar in each lane of a vector."""
        return self.reinterpreted(Type(self.dtype, 1)).shuffle([0] * lanes)

    def select(self, chosen: Reg | float, otherwise: Reg | float) -> Reg:
        """`chosen` where this condition holds."""
        like = chosen if isinstance(chosen, Reg) else otherwise
        like = like if isinstance(like, Reg) else self.code.constant(INDEX, 0)
        text = f"select {self}, {like.like(chosen)}, {like.like(otherwise)}"
        return self.code.emit(like.type, text)

    def at_most(self, bound: Reg | float) -> Reg:
        """The smaller of the two; a NaN here stays."""
        return (self > bound).select(bound, self)

    def at_least(self, bound: Reg | float) -> Reg:
        """The larger of the two; a NaN here stays."""
        return (self < bound).select(bound, self)

    def to(self, dtype: DType) -> Reg:
        """Convert to another dtype. Out of an integer's range, the result is the CPU's."""
        kind, signed = Type(dtype, self.lanes), self.dtype.kind == "i"
        if kind.element == self.type.element:
            return Reg(self.code, kind, self.name)
        if dtype == BOOL:
            return self.differs(0)
        if dtype.kind == self.dtype.kind == "f":
            instruction = "fpext" if dtype.itemsize > self.dtype.itemsize else "fptrunc"
        elif dtype.kind == "f":
            instruction = "sitofp" if signed else "uitofp"
        elif self.dtype.kind == "f":
            whole = self.code.emit(kind, f"fptosi {self} to {kind}")
            return self.code.emit(kind, f"freeze {whole}")
        elif dtype.itemsize < self.dtype.itemsize:
            instruction = "trunc"
        else:
            instruction = "sext" if signed else "zext"
        return self.code.emit(kind, f"{instruction} {self} to {kind}")

    def nearest(self, dtype: DType) -> Reg:
        """The nearest integer, which must fit `dtype`. Halves go to the even one."""
        whole = self.code.call(
            f"llvm.lrint.v{self.lanes}i32.v{self.lanes}f32", Type(INT32, self.lanes), self
        )
        if dtype.itemsize < 4:  # this changes nothing, but selects the packing instruction
            whole = whole.at_least(onp.iinfo(dtype).min).at_most(onp.iinfo(dtype).max)
        return whole.to(dtype)

    def bits_as(self, dtype: DType) -> Reg:
        return self.reinterpreted(Type(dtype, self.lanes * self.dtype.itemsize // dtype.itemsize))

    def reinterpreted(self, kind: Type) -> Reg:
        return self.code.emit(kind, f"bitcast {self} to {kind}")

    def shuffle(self, lanes: Sequence[int]) -> Reg:
        return self.interleave(Reg(self.code, self.type, "poison"), lanes)

    def interleave(self, other: Reg, lanes: Sequence[int]) -> Reg:
        """Shuffle two vectors, with `other`'s lanes numbered after this one's."""
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.emit(
            Type(self.dtype, len(lanes)), f"shufflevector {self}, {other}, {mask}"
        )

    def add_in_place(self, other: Reg) -> Reg:
        """Add int32 in x86 inline assembly. LLVM would reassociate its own chain, and spill."""
        text = f'call {self.type} asm sideeffect "vpaddd $2, $0, $0", "=v,0,v"({self}, {other})'
        return self.code.emit(self.type, text)

    # For addresses. All distances are in bytes.

    def plus(self, distance: Number) -> Reg:
        if isinstance(distance, int) and not distance:
            return self
        if isinstance(distance, Expr) and (fixed := constant_of(distance)):
            return self.plus(distance - fixed).plus(fixed)  # which an instruction can hold
        return self.code.emit(ADDRESS, f"getelementptr i8, {self}, {self.code.index(distance)}")

    def load(self, kind: Type) -> Reg:
        return self.code.emit(kind, f"load {kind}, {self}, align 1")

    def store(self, value: Reg) -> None:
        self.code.do(f"store {value}, {self}, align 1")

    def prefetch(self) -> None:
        """Ask for a line to be read into the L2 cache. Any address is safe."""
        options = (self.code.constant(Type(INT32), value) for value in (0, 2, 1))
        self.code.do(self.code.declare("llvm.prefetch.p0", "void", self, *options))

    def word(self, index: int, kind: Type = INDEX) -> Reg:
        """Load an entry of a table of 64-bit words."""
        return self.plus(8 * index).load(kind)

    def gather(self, kind: Type, stride: int) -> Reg:
        """Load a vector whose lanes lie `stride` apart."""
        if kind.dtype == BOOL:  # a byte in memory, a bit in a register
            return self.gather(Type(UINT8, kind.lanes), stride).to(BOOL)
        code, is_dense = self.code, stride == kind.dtype.itemsize
        if kind.lanes == 1 or (is_dense and not code.is_masked):
            return self.load(kind)
        if stride == 0:
            return self.load(Type(kind.dtype, 1)).shuffle([0] * kind.lanes)
        if is_dense and stride >= _MASKABLE:
            name, zeros = f"llvm.masked.load.{kind.mangled}.p0", code.constant(kind, 0)
            return code.call(
                name, kind, self, code.constant(Type(INT32), 1), code.mask(kind), zeros
            )
        vector = Reg(self.code, kind, "poison")
        for lane in range(kind.lanes):
            element = self.plus(code.lane(lane) * stride).load(Type(kind.dtype))
            vector = self.code.emit(kind, f"insertelement {vector}, {element}, i32 {lane}")
        return vector

    def scatter(self, vector: Reg, stride: int) -> None:
        vector = vector.to(UINT8) if vector.dtype == BOOL else vector
        code, kind, is_dense = self.code, vector.type, stride == vector.dtype.itemsize
        if is_dense and not code.is_masked:
            self.store(vector)
        elif is_dense and stride >= _MASKABLE:
            name, alignment = f"llvm.masked.store.{kind.mangled}.p0", code.constant(Type(INT32), 1)
            code.do(code.declare(name, "void", vector, self, alignment, code.mask(kind)))
        else:
            for lane in reversed(range(vector.lanes)):  # so a masked lane's store is overwritten
                self.plus(code.lane(lane) * stride).store(vector.shuffle([lane]))


def joined(vectors: Sequence[Reg]) -> Reg:
    """Concatenate vectors."""
    result = vectors[0]
    for vector in vectors[1:]:
        wide = vector.shuffle([lane % vector.lanes for lane in range(result.lanes)])
        result = result.interleave(wide, range(result.lanes + vector.lanes))
    return result


def transposed(rows: Sequence[Reg]) -> list[Reg]:
    """Transpose a square of 4 or 8 vectors, by shuffles that are one instruction each."""
    rows, lanes = list(rows), len(rows)
    quads = range(0, lanes, 4)

    def mix(distance: int, low: Sequence[int], high: Sequence[int]) -> None:
        for first in (index for index in range(lanes) if not index & distance):
            a, b = rows[first], rows[first + distance]
            rows[first], rows[first + distance] = a.interleave(b, low), a.interleave(b, high)

    for distance, pattern in ((1, (0, lanes, 1, lanes + 1)), (2, (0, 1, lanes, lanes + 1))):
        low = [quad + lane for quad in quads for lane in pattern]
        mix(distance, low, [lane + 2 for lane in low])
    if lanes == 8:
        mix(4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
    return [rows[quad + index] for quad in quads for index in (0, 2, 1, 3)]


class Variable:
    """A value that changes in a loop. LLVM moves it from the stack to a register."""

    def __init__(self, initial: Reg) -> None:
        self._type = initial.type
        self._address = initial.code.stack(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._address.load(self._type)

    def set(self, value: Reg) -> None:
        self._address.store(value)


class Builder:
    """One function under construction."""

    def __init__(self, name: str, *parameters: Type) -> None:
        self.name = name
        self.parameters = [Reg(self, kind, f"%p{index}") for index, kind in enumerate(parameters)]
        self._numbers = itertools.count()
        self._declarations: dict[str, str] = {}
        self._frame: list[str] = []
        self._body: list[str] = []
        self.symbols: dict[Atom, Reg] = {}  # loaded before the first loop
        self._sizes: dict[Expr, Reg] = {}
        self._active: Reg | None = None  # the number of lanes that reach memory, if not all

    def __str__(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        # Without this attribute LLVM splits 512-bit vectors in two on CPUs that prefer 256.
        head = f'define void @{self.name}({parameters}) nounwind "min-legal-vector-width"="512" {{'
        lines = [*self._declarations.values(), head, *self._frame, *self._body, "ret void", "}\n"]
        return "\n".join(lines)

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def emit(self, kind: Type, instruction: str) -> Reg:
        result = Reg(self, kind, f"%v{next(self._numbers)}")
        self.do(f"{result.name} = {instruction}")
        return result

    def constant(self, kind: Type, value: float) -> Reg:
        text = str(int(value)) if kind.dtype.kind != "f" else _float_literal(value, kind.dtype)
        return Reg(self, kind, f"splat ({kind.element} {text})" if kind.lanes else text)

    def index(self, value: Number) -> Reg:
        if not isinstance(value, Expr):
            return value if isinstance(value, Reg) else self.constant(INDEX, value)
        if value not in self._sizes:
            with self.at_entry():
                self._sizes[value] = evaluate(
                    value, self.symbols, lambda call, *given: call(*given)
                )
        return self._sizes[value]

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the start of the function, so that the results can be used anywhere."""
        body, self._body = self._body, self._frame
        yield
        self._body = body

    @contextmanager
    def masked(self, count: Reg) -> Iterator[None]:
        """Have `gather` and `scatter` touch memory for the first `count` lanes only, 1 or more."""
        self._active = count
        yield
        self._active = None

    @property
    def is_masked(self) -> bool:
        return self._active is not None

    def mask(self, kind: Type) -> Reg:
        """Make a vector that is true in the active lanes."""
        assert self._active is not None
        count = self._active.to(INT32).splat(kind.lanes)
        return (
            Reg(self, count.type, f"<{', '.join(map('i32 {}'.format, range(kind.lanes)))}>") < count
        )

    def lane(self, number: int) -> Number:
        """The lane whose memory this one uses: itself, or if it is masked, the last active one."""
        return number if self._active is None else (self._active - 1).at_most(number)

    def stack(self, kind: Type, count: int = 1) -> Reg:
        address = Reg(self, ADDRESS, f"%v{next(self._numbers)}")
        self._frame.append(f"{address.name} = alloca {kind}, i32 {count}, align 64")
        return address

    def table(self, name: str, dtype: DType, values: Sequence[float]) -> Reg:
        """Return the address of a constant array."""
        kind, name = Type(dtype), f"@kernel_{name}"
        items = ", ".join(str(self.constant(kind, value)) for value in values)
        self._declarations[name] = f"{name} = private constant [{len(values)} x {kind}] [{items}]"
        return Reg(self, ADDRESS, name)

    def declare(self, name: str, result: Type | str, *arguments: Reg) -> str:
        types = ", ".join(str(argument.type) for argument in arguments)
        self._declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def call(self, name: str, result: Type, *arguments: Reg) -> Reg:
        return self.emit(result, self.declare(name, result, *arguments))

    def call_address(self, function: Reg, *arguments: Reg) -> None:
        self.do(f"call void {function.name}({', '.join(map(str, arguments))})")

    def fence(self) -> None:
        """Emit an empty instruction across which LLVM's scheduler moves nothing."""
        self.do('call void asm sideeffect "", ""()')

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def when(self, condition: Reg | Literal[True]) -> Iterator[None]:
        if condition is True:
            yield
            return
        body, after = self._label(), self._label()
        self.do(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def either(self, condition: Reg) -> Iterator[Callable[[], None]]:
        """Emit if/else. Call the yielded function where `else` would stand."""
        first, second, after = self._label(), self._label(), self._label()
        self.do(f"br {condition}, label %{first}, label %{second}\n{first}:")
        yield lambda: self.do(f"br label %{after}\n{second}:")
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator[Callable[[Reg], None]]:
        """Emit an endless loop. The yielded function breaks unless its argument holds."""
        top, after = self._label(), self._label()

        def carry_on(condition: Reg) -> None:
            rest = self._label()
            self.do(f"br {condition}, label %{rest}, label %{after}\n{rest}:")

        self.do(f"br label %{top}\n{top}:")
        yield carry_on
        self.do(f"br label %{top}\n{after}:")

    def loop(self, start: Number, stop: Number, step: Number = 1) -> Iterator[Reg]:
        counter = Variable(self.index(start))
        with self.when(counter.get() < stop), self.forever() as carry_on:
            position = counter.get()
            yield position
            counter.set(position + step)
            carry_on(counter.get() < stop)

    def repeat(self, count: int, unroll_up_to: int = 1) -> Iterator[Number]:
        """Loop over `range(count)`, unrolled if it is short."""
        is_short = isinstance(count, int) and count <= unroll_up_to
        return iter(range(count)) if is_short else self.loop(0, count)


def _float_literal(value: float, dtype: DType) -> str:
    """LLVM spells any float as the bits of the equal float64."""
    return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
