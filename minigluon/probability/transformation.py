"""Maps of random variables that know their inverse and how they stretch a density."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from minigluon import aliases, np
from minigluon.core.array import ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.np.noise import as_floats
from minigluon.probability.distributions import utils
from minigluon.probability.distributions.constraint import Constraint, Range, Real, Simplex

# fmt: off
__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "PowerTransform",
    "SigmoidTransform", "SoftmaxTransform", "TransformBlock", "Transformation", "biject_to",
    "domain_map", "transform_to",
]
# fmt: on


class Transformation:
    """y = f(x). A subclass defines `_forward_compute`, `_inverse_compute` and `log_det_jacobian`.

    Attributes:
        bijective: Every y comes from exactly one x.
        event_dim: The number of last axes along which elements depend on each other.
    """

    bijective = False
    event_dim = 0

    def __call__(self, x: Any) -> ndarray:
        return self._forward_compute(*as_floats(x))

    @property
    def inv(self) -> Transformation:
        """The inverse map."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 where a monotone map of each element increases, and -1 where it decreases."""
        raise self._lacks("sign")

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        """log |det dy/dx| for y = f(x), without the last `event_dim` axes."""
        raise self._lacks("log_det_jacobian")

    def _forward_compute(self, x: ndarray) -> ndarray:
        raise self._lacks("_forward_compute")

    def _inverse_compute(self, y: ndarray) -> ndarray:
        raise self._lacks("_inverse_compute")

    def _lacks(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{type(self).__name__} does not define {what}")


class TransformBlock(HybridBlock, Transformation):
    """A transformation that is a block, and so can have parameters to learn."""

    def forward(self, x: Any) -> ndarray:
        return self._forward_compute(x)


class _Inverse(Transformation):
    def __init__(self, original: Transformation) -> None:
        self._original = original
        self.bijective, self.event_dim = original.bijective, original.event_dim

    @property
    def inv(self) -> Transformation:
        return self._original

    @property
    def sign(self) -> Any:
        return self._original.sign

    def _forward_compute(self, x: ndarray) -> ndarray:
        return self._original._inverse_compute(x)

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        return -self._original.log_det_jacobian(y, x)


class ComposeTransform(Transformation):
    """The `parts` applied one after another."""

    def __init__(self, parts: Sequence[Transformation]) -> None:
        self._parts = list(parts)
        self.bijective = all(part.bijective for part in self._parts)
        self.event_dim = max((part.event_dim for part in self._parts), default=0)

    @property
    def inv(self) -> Transformation:
        return ComposeTransform([part.inv for part in reversed(self._parts)])

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self._parts)

    def _forward_compute(self, x: ndarray) -> ndarray:
        for part in self._parts:
            x = part(x)
        return x

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        total: ndarray = utils.sum_right_most(np.zeros_like(x), self.event_dim)
        for count, part in enumerate(self._parts, 1):
            after = y if count == len(self._parts) else part(x)
            stretch = part.log_det_jacobian(x, after)
            total, x = total + utils.sum_right_most(stretch, self.event_dim - part.event_dim), after
        return total


class ExpTransform(Transformation):
    """y = exp(x)"""

    bijective, sign = True, 1

    def _forward_compute(self, x: ndarray) -> ndarray:
        return np.exp(x)

    def _inverse_compute(self, y: ndarray) -> ndarray:
        return np.log(y)

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        return as_floats(x)[0]


class AffineTransform(Transformation):
    """y = loc + scale * x"""

    bijective = True

    def __init__(self, loc: ndarray | float, scale: ndarray | float, event_dim: int = 0) -> None:
        self._loc, self._scale, self.event_dim = loc, scale, event_dim

    @property
    def sign(self) -> ndarray:
        return np.sign(self._scale)

    def _forward_compute(self, x: ndarray) -> ndarray:
        return x * self._scale + self._loc

    def _inverse_compute(self, y: ndarray) -> ndarray:
        return (y - self._loc) / self._scale

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        scale, y = as_floats(self._scale, y)
        return utils.sum_right_most(np.log(abs(scale)) + np.zeros_like(y), self.event_dim)


class PowerTransform(Transformation):
    """y = x ** exponent, for x > 0."""

    bijective = True

    def __init__(self, exponent: ndarray | float) -> None:
        self._exponent = exponent

    @property
    def sign(self) -> ndarray:
        return np.sign(self._exponent)

    def _forward_compute(self, x: ndarray) -> ndarray:
        return x**self._exponent

    def _inverse_compute(self, y: ndarray) -> ndarray:
        return y ** (1 / self._exponent)

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        exponent, x = as_floats(self._exponent, x)
        return np.log(abs(exponent)) + utils.xlogy(exponent - 1, x)


class SigmoidTransform(Transformation):
    """y = 1 / (1 + exp(-x)), kept from rounding to 0 or 1."""

    bijective, sign = True, 1

    def _forward_compute(self, x: ndarray) -> ndarray:
        return utils.off_the_edges(utils.logit2prob(x))

    def _inverse_compute(self, y: ndarray) -> ndarray:
        y = utils.off_the_edges(y)
        return np.log(y) - np.log1p(-y)

    def log_det_jacobian(self, x: Any, y: Any) -> ndarray:
        (x,) = as_floats(x)
        return -utils.softplus(x) - utils.softplus(-x)


class SoftmaxTransform(Transformation):
    """y = softmax(x) along the last axis. Of the many x that give y, the inverse picks log y."""

    event_dim = 1

    def _forward_compute(self, x: ndarray) -> ndarray:
        return utils.logit2prob(x, binary=False)

    def _inverse_compute(self, y: ndarray) -> ndarray:
        return np.log(y)


class AbsTransform(Transformation):
    """y = |x|. Of the two x that give y, the inverse picks y."""

    def _forward_compute(self, x: ndarray) -> ndarray:
        return abs(x)

    def _inverse_compute(self, y: ndarray) -> ndarray:
        return y


# From unconstrained numbers into the set that a constraint describes


Factory: TypeAlias = Callable[[Any], Transformation]


class domain_map:
    """Called with a constraint, it gives the transformation registered for its nearest class."""

    def __init__(self) -> None:
        self._factories: dict[type, Factory] = {}

    def register(self, constraint: Constraint | type, factory: Factory | None = None) -> Any:
        """Use `factory(constraint)` for this class of constraints. Also works as a decorator."""
        if factory is None:
            return lambda function: self.register(constraint, function)
        self._factories[constraint if isinstance(constraint, type) else type(constraint)] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transformation:
        for kind in type(constraint).__mro__:
            if kind in self._factories:
                return self._factories[kind](constraint)
        raise _no_map(constraint)


def _no_map(constraint: Constraint) -> UnsupportedError:
    return UnsupportedError(f"no transformation to {type(constraint).__name__} is registered")


def _to_range(constraint: Range) -> Transformation:
    low, high = constraint._lower_bound, constraint._upper_bound
    if constraint._integer:
        raise _no_map(constraint)
    if low is None or high is None:
        shift = AffineTransform(high, -1) if low is None else AffineTransform(low, 1)
        return ComposeTransform([ExpTransform(), shift])
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


biject_to = domain_map()  # one to one, with a `log_det_jacobian`: for densities
transform_to = domain_map()  # merely onto: for optimizing a constrained parameter

for _domains in (biject_to, transform_to):
    _domains.register(Real, lambda constraint: ComposeTransform([]))
    _domains.register(Range, _to_range)
transform_to.register(Simplex, lambda constraint: SoftmaxTransform())


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "domain_map transformation")
