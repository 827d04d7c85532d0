"""The names that programs import from `mxnet.base`."""

import numpy as onp

from minigluon.core.errors import MXNetError

__all__ = ["MXNetError", "integer_types", "mx_real_t", "numeric_types", "string_types"]

integer_types = (int, onp.integer)
numeric_types = (float, int, onp.generic)
string_types = (str,)
mx_real_t = onp.float32
