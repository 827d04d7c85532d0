"""The static type of an array, and how dtypes combine."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as onp

from minigluon.core.errors import DTypeError, ShapeError
from minigluon.core.sizes import same

if TYPE_CHECKING:
    from minigluon.core.array import ndarray

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = "onp.dtype[Any]"
Data: TypeAlias = "onp.ndarray[tuple[int, ...], onp.dtype[Any]]"
Axes: TypeAlias = "int | tuple[int, ...] | None"

# What public functions accept for these.
ArrayLike: TypeAlias = "ndarray | Data | onp.generic | float | Sequence[ArrayLike]"
DTypeLike: TypeAlias = "onp.typing.DTypeLike | None"
ShapeLike: TypeAlias = "SupportsIndex | Iterable[SupportsIndex]"
AxesLike: TypeAlias = "ShapeLike | None"

BOOL: DType = onp.dtype("bool")
INT8: DType = onp.dtype("int8")
UINT8: DType = onp.dtype("uint8")
INT16: DType = onp.dtype("int16")
INT32: DType = onp.dtype("int32")
INT64: DType = onp.dtype("int64")
UINT32: DType = onp.dtype("uint32")
UINT64: DType = onp.dtype("uint64")
FLOAT32: DType = onp.dtype("float32")
FLOAT16: DType = onp.dtype("float16")
FLOAT64: DType = onp.dtype("float64")
BFLOAT16 = "bfloat16"  # no array has it: such values are held in float32
BFLOAT16_BITS = onp.dtype("uint16")


class ArrayType(NamedTuple):
    """An array's shape and dtype."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_shape(self, shape: Shape) -> ArrayType:
        return ArrayType(shape, self.dtype)

    def with_dtype(self, dtype: DType) -> ArrayType:
        return ArrayType(self.shape, dtype)

    def dummy(self) -> Data:
        """Return read-only zeros of this type that take no memory."""
        return onp.ndarray(self.shape, self.dtype, bytes(8), 0, (0,) * len(self.shape))

    def __str__(self) -> str:
        dtype = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        return f"{dtype}[{','.join(map(str, self.shape))}]"


def precision_name(dtype: DTypeLike) -> str:
    """Return a dtype's name. It knows bfloat16, which NumPy may not, and MXNet makes a record."""
    names = (getattr(dtype, key, None) for key in ("name", "__name__", "names"))
    is_bfloat16 = any(name in (BFLOAT16, (BFLOAT16,)) for name in (str(dtype), *names))
    return BFLOAT16 if is_bfloat16 else as_dtype(dtype).name


def as_dtype(dtype: DTypeLike, default: DType = FLOAT32) -> DType:
    """Return the NumPy dtype that `dtype` names, or `default` for None."""
    if dtype is None:
        return default
    try:
        result: DType = onp.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        _refuse_bfloat16(dtype)
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    if result.kind not in "biuf" or result.itemsize > 8:
        _refuse_bfloat16(result)
        raise DTypeError(f"arrays hold booleans, integers or floats, not {result}")
    return result if result.isnative else result.newbyteorder("=")


def _refuse_bfloat16(dtype: DTypeLike) -> None:
    if str(dtype) == BFLOAT16:
        raise DTypeError(
            "no array has the dtype bfloat16; astype('bfloat16') gives float32 with such values, "
            "and mx.amp computes with them"
        ) from None


@functools.cache
def promote(*dtypes: DType) -> DType:
    """Return the promoted dtype. Unlike in NumPy, an integer never widens a float."""
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return onp.result_type(*(floats or dtypes))


def with_scalar(dtype: DType, is_int: bool) -> DType:
    """Return the promoted dtype of an array and a Python number."""
    if dtype.kind == "f":
        return dtype
    return (INT64 if dtype == BOOL else dtype) if is_int else FLOAT32


def floating(dtype: DType) -> DType:
    """Return `dtype` if it is a float, and otherwise float32."""
    return dtype if dtype.kind == "f" else FLOAT32


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if same(size, 1):
                continue
            if same(result[axis], 1) or (result[axis] != size and result[axis] == 1):
                result[axis] = size
            elif size not in (result[axis], 1):
                named = " and ".join(map(str, shapes))
                raise ShapeError(f"shapes {named} cannot be broadcast together")
    return tuple(result)


def normalize_axis(axis: int, ndim: int) -> int:
    """Check `axis` and count it from the front."""
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} is out of range for an array of {ndim} dimensions")
    return axis % ndim


def normalize_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Check the axes and count them from the front, in the order given; None means all."""
    if axes is None:
        return tuple(range(ndim))
    result = tuple(normalize_axis(axis, ndim) for axis in as_tuple(axes))
    if len(set(result)) != len(result):
        raise ShapeError(f"an axis is repeated in {axes}")
    return result


def as_tuple(value: Any, length: int = 1) -> tuple[Any, ...]:
    """Convert a sequence to a tuple, or repeat a single value `length` times."""
    if isinstance(value, tuple | list | range):
        return tuple(value)
    return tuple(value.tolist()) if getattr(value, "ndim", 0) else (value,) * length


# For `map`, on paths where a comprehension would cost too much.
memory_of = operator.attrgetter("_data")
type_of = operator.attrgetter("shape", "dtype")  # equal to the `ArrayType`


def ceil_div(size: int, divisor: int) -> int:
    return (size + divisor - 1) // divisor


def rounded_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple
