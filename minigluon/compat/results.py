"""Functions whose results have another form in MXNet, as a program that imports `mxnet` expects."""

from __future__ import annotations

import functools
from typing import Any

from minigluon import autograd, np
from minigluon.core.arguments import listed
from minigluon.np import sets


def unique_all(x: Any) -> sets.UniqueAll:
    """All that `unique` can return. The inverse is flat, unlike the array API's."""
    return sets.UniqueAll(*np.unique(x, True, True, True))


def unique_inverse(x: Any) -> sets.UniqueInverse:
    """The distinct elements, and the indices into them that give the flattened `x` back."""
    return sets.UniqueInverse(*np.unique(x, return_inverse=True))


_grad = autograd.grad


@functools.wraps(_grad)
def grad(*args: Any, **kwargs: Any) -> list[Any]:
    return listed(_grad(*args, **kwargs))  # for a single variable too


def install() -> None:
    vars(np).update(unique_all=unique_all, unique_inverse=unique_inverse)
    vars(autograd).update(grad=grad)
