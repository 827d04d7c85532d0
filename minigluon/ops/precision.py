"""Reduced precision. Arrays stay float32, and hold values that a 16-bit format can hold."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.errors import DTypeError, check_choice
from minigluon.core.op import Op
from minigluon.core.types import BFLOAT16, FLOAT32, ArrayType, Data

NARROW_DTYPES = (BFLOAT16, "float16")


def _narrow_type(x: ArrayType, dtype: str) -> ArrayType:
    check_choice("dtype", dtype, *NARROW_DTYPES)
    if x.dtype != FLOAT32:
        raise DTypeError(f"got {x.dtype}; expected float32")
    return x


def _round(x: Data, dtype: str) -> Any:
    import ml_dtypes  # noqa: PLC0415 (slow to load)

    with onp.errstate(over="ignore", invalid="ignore"):
        return x.astype(ml_dtypes.bfloat16 if dtype == BFLOAT16 else dtype).astype(FLOAT32)


# Rounds to the nearest value of `dtype`, ties to even. NaN stays NaN, and overflow gives infinity.
narrow: Op = Op(
    "narrow",
    attrs={"dtype": BFLOAT16},
    infer=_narrow_type,
    compute=_round,
    grad=[lambda dy, y, x, dtype: narrow(dy, dtype=dtype)],
)

# The rounding that AMP inserts. It lets other dtypes through, and a file may be written without it.
amp_cast = Op(
    "amp_cast",
    attrs=narrow.attrs,
    formula=lambda x, dtype: narrow(x, dtype=dtype) if x.dtype == FLOAT32 else x.copy(),
)
