"""Transformations from unconstrained numbers into the set that a constraint describes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from minigluon.core.errors import UnsupportedError
from minigluon.probability.distributions.constraint import Constraint, Range, Real, Simplex
from minigluon.probability.transformation import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftmaxTransform,
    Transformation,
)

__all__ = ["biject_to", "domain_map", "transform_to"]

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
