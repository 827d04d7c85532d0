"""NumPy's interface to arrays that can be differentiated and traced."""

from math import e, inf, nan, pi

from numpy import (
    bool_,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    newaxis,
    set_printoptions,
    uint8,
    uint16,
    uint32,
    uint64,
)

from minigluon.core.array import ndarray
from minigluon.np import linalg, random
from minigluon.np.binary import *
from minigluon.np.creation import *
from minigluon.np.deferred import *
from minigluon.np.elementwise import *
from minigluon.np.inspection import *
from minigluon.np.joining import *
from minigluon.np.manipulation import *
from minigluon.np.positions import *
from minigluon.np.products import *
from minigluon.np.ranges import *
from minigluon.np.reduction import *
from minigluon.np.selection import *
from minigluon.np.sets import *
from minigluon.np.statistics import *
from minigluon.np.unary import *

bool = bool_
