"""NumPy's interface to arrays that can be differentiated and traced."""

from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING

from numpy import (
    bool_ as bool_,
    dtype as dtype,
    finfo as finfo,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    iinfo as iinfo,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    newaxis as newaxis,
    set_printoptions as set_printoptions,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)

from minigluon import aliases
from minigluon.core.array import ndarray as ndarray
from minigluon.core.introspection import offering as _offering
from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.np import fft as fft, linalg as linalg, protocols as _protocols, random as random
from minigluon.np.binary import *
from minigluon.np.creation import *
from minigluon.np.deferred import *
from minigluon.np.elementwise import *
from minigluon.np.inspection import *
from minigluon.np.linalg import matrix_transpose as matrix_transpose, vecdot as vecdot
from minigluon.np.manipulation import *
from minigluon.np.positions import *
from minigluon.np.products import *
from minigluon.np.reduction import *
from minigluon.np.selection import *
from minigluon.np.sets import *
from minigluon.np.statistics import *
from minigluon.np.unary import *

# isort: split
# jedi ignores `__all__`, and would take the operators that the modules above import for these.
from minigluon.np.selection import select as select
from minigluon.np.unary import isnan as isnan

bool = bool_
NAN = NaN = nan
PINF, NINF, PZERO, NZERO = inf, -inf, 0.0, -0.0

boolean_dtypes = [dtype(bool_)]
integer_dtypes = [dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
floating_dtypes = [dtype(f"float{bits}") for bits in (16, 32, 64)]
numeric_dtypes = integer_dtypes + floating_dtypes

__dir__ = _offering(__name__, "fft linalg random")
_explain_keywords(__name__, linalg.__name__, fft.__name__, ndarray)


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(
        __name__,
        """arrayprint function_base io multiarray set_functions stride_tricks
        type_functions utils""",
    )
