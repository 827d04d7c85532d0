"""The bodies of low-level methods whose results belong to `mx.nd` or `mx.sym`.

Those packages are built on the classes that declare the methods, so the link is made here, above
both. Each is imported at the first call, which keeps `import minigluon` light.
"""

# ruff: noqa: PLC0415

from minigluon.core.array import ndarray
from minigluon.core.introspection import implements
from minigluon.formats.mxnet.model import Model


@implements(ndarray)
def as_nd_ndarray(self: ndarray) -> ndarray:
    from minigluon.nd import from_np

    return from_np(self)


@implements(Model)
def as_symbol(self: Model) -> object:
    from minigluon.sym import Symbol

    return Symbol.of(self)
