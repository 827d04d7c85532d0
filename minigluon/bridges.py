"""The bodies of low-level methods that need `mx.nd`, `mx.sym` or the file formats.

Those packages are built on the classes that declare the methods, so the link is made here, above
both. Each is imported at the first call, which keeps `import minigluon` light.
"""

# ruff: noqa: PLC0415

from minigluon.core.array import Storage, ndarray
from minigluon.core.introspection import implements
from minigluon.formats.mxnet.model import Model
from minigluon.formats.params import load_pickled
from minigluon.graph.faces import variable_behind


@implements(ndarray)
def as_nd_ndarray(self: ndarray) -> ndarray:
    from minigluon.nd import from_np

    return from_np(self)


@implements(ndarray)
def __setstate__(self: ndarray, fields: dict[str, bytes]) -> None:
    self._data, self._storage = load_pickled(fields["handle"]), Storage()
    self._source = self._grad = None


def _is_fresh(array: ndarray) -> bool:
    """Whether `backward` has run since the last update. Packages' own trainers use it."""
    return getattr(variable_behind(array), "_grad_is_fresh", False)


def _set_fresh(array: ndarray, is_fresh: bool) -> None:
    variable_behind(array)._grad_is_fresh = bool(is_fresh)


ndarray._fresh_grad = property(_is_fresh, _set_fresh)  # type: ignore[attr-defined]


@implements(Model)
def as_symbol(self: Model) -> object:
    from minigluon.sym import Symbol

    return Symbol.of(self)
