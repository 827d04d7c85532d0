"""The strides of a program's inputs, in symbolic sizes, so that they hold for other calls."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.core.sizes import ShapeEnv, hint, same
from minigluon.core.types import ArrayType, Data, Shape


class InputStrides:
    """Guesses from one call's arrays how those of other calls will lie. Make it in an open `env`.

    An axis that follows densely on the next one in memory is expected to do so at any size. Other
    strides are new symbols: those of slices, and those that were in an `earlier` guess.
    A static graph's strides are all static.
    """

    def __init__(
        self,
        env: ShapeEnv,
        types: Sequence[ArrayType],
        arrays: Sequence[Data],
        earlier: Sequence[InputStrides],
    ) -> None:
        self._irregular = {(n, axis) for guess in earlier for n, axis, _ in guess._free}
        self._env, self._is_static = env, not env.symbols
        self._free: list[tuple[int, int, int]] = []  # array, axis, and the stride's signed unit
        pairs = enumerate(zip(types, arrays, strict=True))
        self.expected = [self._strides(number, kind.shape, data) for number, (kind, data) in pairs]

    def _strides(self, number: int, shape: Shape, data: Data) -> Shape:
        if self._is_static:
            return data.strides
        strides, dense = [0] * data.ndim, data.itemsize
        for axis in _innermost_first(data):
            own = data.strides[axis]
            is_dense = own == hint(dense) and (number, axis) not in self._irregular
            if is_dense or data.shape[axis] == 1 or not data.size:
                strides[axis] = dense
            elif own:
                unit = data.itemsize if own > 0 else -data.itemsize
                is_aligned = own % unit == 0
                strides[axis] = self._env.symbol(own // unit, 1) * unit if is_aligned else own
                self._free += [(number, axis, unit)] * is_aligned
            if not same(strides[axis], 0):
                dense = abs(strides[axis]) * shape[axis]
        return tuple(strides)

    def values(self, arrays: Sequence[Data]) -> list[int]:
        """Read the values of the new symbols from a call's arrays."""
        return [arrays[number].strides[axis] // unit for number, axis, unit in self._free]


def _innermost_first(data: Data) -> list[int]:
    """Order the axes as in memory. One of size 1 lies inside another with the same stride."""
    axes = range(data.ndim)[::-1]
    return sorted(axes, key=lambda axis: (abs(data.strides[axis]), data.shape[axis] > 1))


def has_strides(arrays: Sequence[Data], expected: Sequence[Shape]) -> bool:
    """Whether the arrays' elements lie where these strides say."""
    return all(
        data.strides == strides
        or not data.size
        or all(
            size == 1 or a == b
            for size, a, b in zip(data.shape, data.strides, strides, strict=False)
        )
        for data, strides in zip(arrays, expected, strict=True)
    )
