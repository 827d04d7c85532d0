"""The exceptions that minigluon raises."""

from __future__ import annotations

from collections.abc import Callable


class MXNetError(RuntimeError):
    """Base of minigluon's errors. One that leaves a block's `forward` names that block."""

    _block: object = None
    _where = ""

    def leave(self, block: object, path_to: Callable[[object], str | None]) -> None:
        """Prefix the message with the path from `block` to the block that raised the error."""
        self._block = block if self._block is None else self._block
        inner, path = type(self._block).__name__, path_to(self._block)
        if path is not None:
            self._where = (
                f"in {inner} '{path}' of {type(block).__name__}: " if path else f"in {inner}: "
            )

    def __str__(self) -> str:
        return self._where + super().__str__()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self),)


class ShapeError(MXNetError, ValueError):
    """An array has a shape that the operation cannot take."""


class ParameterShapeError(ShapeError, AssertionError):
    """A parameter's shape does not fit. Programs for MXNet catch this as an `AssertionError`."""


class OutOfRangeError(MXNetError, IndexError):
    """An index array points outside an axis."""


class DTypeError(MXNetError, TypeError):
    """An array has a dtype that the operation cannot take."""


class ArgumentError(MXNetError, ValueError):
    """An option has a value that makes no sense."""


class UnsupportedError(MXNetError, NotImplementedError):
    """The request is valid in MXNet, but minigluon does not provide it."""


class NotImplementedForSymbol(MXNetError, TypeError):
    """A symbol was asked for what only an array has."""


class TraceError(MXNetError):
    """`forward` did something that a graph cannot hold."""


class GradientError(MXNetError):
    """A gradient cannot be computed, or would be wrong."""


class DeviceError(MXNetError):
    """Arrays on different devices were combined, or a device has failed."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A GPU has no room for an array. It can be used again, for smaller ones."""


class FormatError(MXNetError, ValueError):
    """A file is damaged, of another kind, or does not fit what it is loaded into."""


class MismatchError(FormatError, AssertionError):
    """Saved arrays do not fit a block. Programs for MXNet catch this as an `AssertionError`."""


class MissingFileError(FileNotFoundError, MXNetError, ValueError):
    """There is no such file. MXNet reports that as one of the other two bases."""


def out_of_range(index: int, axis: int, size: int) -> OutOfRangeError:
    return OutOfRangeError(f"index {index} is out of bounds for axis {axis} with size {size}")


def check_choice(name: str, value: object, *choices: object) -> None:
    """Raise unless the option `name` has one of the values that it may have."""
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
