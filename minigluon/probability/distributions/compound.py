"""Distributions made from other distributions."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.types import DType, Shape
from minigluon.np import noise
from minigluon.probability.distributions.constraint import dependent_property
from minigluon.probability.distributions.distribution import Distribution, Self
from minigluon.probability.distributions.utils import sum_right_most
from minigluon.probability.transformation import ComposeTransform, Transformation

__all__ = ["Independent", "TransformedDistribution"]


class _Compound(Distribution):
    """`size` means to it what it does to its base."""

    def __init__(self, base: Distribution, event_dim: int, validate_args: bool | None) -> None:
        self.base_dist = self._base_dist = base
        super().__init__(event_dim, validate_args)

    @property
    def has_grad(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_grad

    @property
    def _dtype(self) -> DType:
        return self.base_dist._dtype

    @property
    def _absorbed(self) -> int:
        """How many of the base's batch axes belong to an outcome here."""
        return self.event_dim - self.base_dist.event_dim

    def _split_batch(self) -> tuple[Shape, Shape]:
        shape = self.base_dist._batch_shape()
        kept = max(len(shape) - self._absorbed, 0)
        return shape[:kept], shape[kept:]

    def _batch_shape(self, size: Any = None) -> Shape:
        return self._split_batch()[0]

    def _from_base(self, x: ndarray) -> ndarray:
        return x

    def sample(self, size: Any = None) -> ndarray:
        return self._from_base(self.base_dist.sample(size))

    def sample_n(self, size: Any = None) -> ndarray:
        return self._from_base(self.base_dist.sample_n(size))

    def broadcast_to(self: Self, batch_shape: Any) -> Self:
        result: Any = copy.copy(self)
        shape = (*noise.as_shape(batch_shape), *result._split_batch()[1])
        result.base_dist = result._base_dist = result.base_dist.broadcast_to(shape)
        return result  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist!r})"


class Independent(_Compound):
    """The last `reinterpreted_batch_ndims` axes of a batch, taken as one outcome."""

    support = dependent_property(lambda self: self.base_dist.support)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        if reinterpreted_batch_ndims < 0:
            raise ArgumentError(
                f"reinterpreted_batch_ndims is {reinterpreted_batch_ndims}; expected at least 0"
            )
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        event_dim = base_distribution.event_dim + reinterpreted_batch_ndims
        super().__init__(base_distribution, event_dim, validate_args)

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not self._absorbed and self.base_dist.has_enumerate_support

    def enumerate_support(self) -> ndarray:
        return super().enumerate_support() if self._absorbed else self.base_dist.enumerate_support()

    def log_prob(self, value: Any) -> ndarray:
        return sum_right_most(self.base_dist.log_prob(self._outcome(value)), self._absorbed)

    @property
    def mean(self) -> ndarray:
        return self.base_dist.mean

    @property
    def variance(self) -> ndarray:
        return self.base_dist.variance

    def _total(self, summary: ndarray) -> ndarray:
        """The sum over an outcome of a summary, which may lack axes that it does not vary on."""
        shape = noise.joint_shape(summary, size=self._split_batch()[1])
        return sum_right_most(np.broadcast_to(summary, shape), self._absorbed)

    def entropy(self) -> ndarray:
        return self._total(self.base_dist.entropy())


class TransformedDistribution(_Compound):
    """f(x), for x from `base_dist` and an invertible f: one transformation, or several in order."""

    def __init__(
        self,
        base_dist: Distribution,
        transforms: Transformation | Sequence[Transformation],
        validate_args: bool | None = None,
    ) -> None:
        self._transforms = [transforms] if isinstance(transforms, Transformation) else [*transforms]
        self._map = ComposeTransform(self._transforms)
        super().__init__(base_dist, max(base_dist.event_dim, self._map.event_dim), validate_args)

    def _from_base(self, x: ndarray) -> ndarray:
        return self._map(x)

    def log_prob(self, value: Any) -> ndarray:
        y, stretch = self._outcome(value), []
        for part in reversed(self._transforms):
            x = part.inv(y)
            stretch.append(
                sum_right_most(part.log_det_jacobian(x, y), self.event_dim - part.event_dim)
            )
            y = x
        return sum_right_most(self.base_dist.log_prob(y), self._absorbed) - sum(stretch)

    def _reflected(self, u: ndarray) -> ndarray:
        """A decreasing map exchanges the tails."""
        sign: ndarray | int = self._map.sign
        return u * sign + (1 - sign) / 2

    def cdf(self, value: Any) -> ndarray:
        return self._reflected(self.base_dist.cdf(self._map.inv(self._outcome(value))))

    def _icdf(self, u: ndarray) -> ndarray:
        return self._map(self.base_dist.icdf(self._reflected(u)))
