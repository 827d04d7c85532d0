"""Rounding to 16 bits."""

import numpy as onp

from ops.table import Case


def bfloat16(a):
    """The upper half of each float, rounded to even, on the bits."""
    bits = a.view(onp.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(onp.float32)


HALF = "a.astype('float16').astype('float32')"
STEPS = {"smooth": False, "tolerance": 0}

CASES = [
    Case("mx.ops.precision.narrow(a)", bfloat16, **STEPS),
    Case("mx.ops.precision.narrow(a, dtype='float16')", HALF, **STEPS),
    Case("mx.ops.precision.amp_cast(a, dtype='bfloat16')", bfloat16, **STEPS),
    Case("mx.ops.precision.amp_cast(I, dtype='float16')", "I"),
]
