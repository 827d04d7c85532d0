"""Making a kernel of a Python function. numba is loaded only if the kernel cache lacks it."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as onp

from minigluon.backends.cpu.kernels.kernel import REPEAT_FLAG, Call
from minigluon.compiler.view import View
from minigluon.core.types import DType


@dataclass(frozen=True)
class PythonKernel:
    """The arrays are those of the function, then `REPEAT_FLAG`. The sizes are their shapes, then
    its numbers, of which a float is given by its bits.
    """

    module: str
    name: str
    arrays: tuple[tuple[DType, int], ...]  # with their numbers of axes
    are_floats: tuple[bool, ...]

    def generate(self) -> str:
        from minigluon.backends.cpu.kernels.irregular import numba_ir  # noqa: PLC0415 (slow to load)

        module = vars(importlib.import_module(self.module))
        scope: dict[str, Any] = dict(module)
        for name, each in module.items():
            if isinstance(each, FunctionType) and each.__module__ == self.module:
                scope[name] = numba_ir.jitted(FunctionType(each.__code__, scope))
        return numba_ir.standalone(self._entry(), {"body": scope[self.name], "onp": onp})

    def _entry(self) -> str:
        """Write the function that unpacks a kernel's arguments. No user's text is in it."""
        words = (f"arguments[{n}]" for n in range(2 * len(self.arrays) + 2, 1 << 10))
        values = [
            f"carray(pointer(buffers[arguments[{2 * n}]] + arguments[{2 * n + 1}]), "
            f"({', '.join(next(words) for _ in range(ndim)) or 1},), onp.{dtype.type.__name__})"
            for n, (dtype, ndim) in enumerate([*self.arrays, (REPEAT_FLAG.dtype, 0)])
        ]
        flag = values.pop()
        values += [
            f"onp.int64({next(words)}).view(onp.float64)" if is_float else next(words)
            for is_float in self.are_floats
        ]
        return f"""def kernel(arguments, buffers, begin, end, scratch):
            for task in range(begin, end):
                if body(task, {", ".join(values)}):
                    {flag}[0] = 1"""


def plan_python(
    function: Callable[..., bool],
    arrays: Sequence[View],
    numbers: Sequence[float],
    tasks: int,
    work: int,
) -> Call:
    """Plan calls of `function` for each task. The arrays must be row-major."""
    are_floats = tuple(type(number) is float for number in numbers)
    kinds = tuple((view.dtype, len(view.shape)) for view in arrays)
    kernel = PythonKernel(function.__module__, function.__name__, kinds, are_floats)
    words: list[Any] = [
        struct.unpack("q", struct.pack("d", number))[0] if is_float else number + 0
        for number, is_float in zip(numbers, are_floats, strict=True)
    ]
    shapes = [size for view in arrays for size in view.shape]
    return Call(kernel, [*arrays, REPEAT_FLAG], (*shapes, *words), tasks, work)
