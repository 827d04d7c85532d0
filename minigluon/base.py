"""The names that programs import from `mxnet.base`."""

import numpy as onp

from minigluon.core.arguments import listed
from minigluon.core.errors import MXNetError, NotImplementedForSymbol
from minigluon.core.files import mxnet_folder

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "data_dir",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "py_str",
    "string_types",
]

integer_types = (int, onp.integer)
numeric_types = (float, int, onp.generic)
string_types = (str,)
mx_real_t = onp.float32
py_str = bytes.decode
_as_list = listed


def data_dir() -> str:
    """The folder of datasets and models: `$MXNET_HOME`, or `~/.mxnet`."""
    return str(mxnet_folder(None))
