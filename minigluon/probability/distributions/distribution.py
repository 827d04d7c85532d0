"""The base of all distributions."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.device import first_gpu
from minigluon.core.errors import MXNetError, UnsupportedError
from minigluon.core.replay import replayed
from minigluon.core.types import FLOAT32, DType, Shape
from minigluon.np import noise
from minigluon.probability.distributions.constraint import Constraint, Range, is_dependent

__all__ = ["Distribution", "ExponentialFamily"]

Self = TypeVar("Self", bound="Distribution")


class Distribution:
    """A batch of distributions: one for each position in the broadcast of the parameters.

    A subclass keeps its parameters in the attributes that `arg_constraints` names, calls this
    `__init__` after setting them, and defines the public methods that it can offer.

    Attributes:
        event_dim: The number of last axes that make up one outcome.
        has_grad: Samples are reparameterized: gradients flow from them to the parameters.
        support: The `Constraint` that outcomes meet.
        arg_constraints: The `Constraint` of each parameter. They and `support` are enforced only
            with `validate_args`.
    """

    has_grad = False
    has_enumerate_support = False
    support: Any = None
    arg_constraints: Mapping[str, Constraint] = {}
    _event_dims: Mapping[str, int] = {}  # of the parameters that are vectors or matrices
    _validate_args = False

    def __init__(
        self, event_dim: int | None = None, validate_args: bool | None = None, **parameters: Any
    ) -> None:
        self.event_dim = event_dim or 0
        if not noise.are_floats(parameters.values()):
            with noise.device_for(None, *parameters.values()):
                parameters = dict(
                    zip(parameters, noise.as_floats(*parameters.values()), strict=True)
                )
        vars(self).update(parameters)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._parameters().items():
                if not is_dependent(self.arg_constraints[name]):
                    setattr(self, name, self._check(name, self.arg_constraints[name], value))

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check parameters and outcomes when not told."""
        Distribution._validate_args = bool(value)

    def _check(self, name: str, constraint: Constraint, value: ndarray) -> ndarray:
        try:
            return constraint.check(value)
        except MXNetError as error:
            error.args = (f"{name} of {type(self).__name__}: {error.args[0]}",)
            raise

    def _validate_samples(self, value: Any) -> ndarray:
        return self._check("the value", self.support, value)

    def _parameters(self) -> dict[str, ndarray]:
        """The parameters that were given, as opposed to those derived from them."""
        names = [name for name in self.arg_constraints if vars(self).get(name) is not None]
        return dict(zip(names, noise.as_floats(*(vars(self)[name] for name in names)), strict=True))

    @property
    def _dtype(self) -> DType:
        return next((x.dtype for x in self._parameters().values()), FLOAT32)

    def _batch_shape(self, size: Any = None) -> Shape:
        """The shape of the batch, broadcast against `size`."""
        parameters = self._parameters()
        if not parameters:
            raise self._lacks("known batch shape, since its arg_constraints name no parameter")
        dims = tuple(self._event_dims.get(name, 0) for name in parameters)
        return noise.joint_shape(*parameters.values(), size=size, event_dims=dims)

    def _as_floats(self, value: Any) -> ndarray:
        return noise.as_floats(value, at_least=self._dtype)[0]

    def _outcome(self, value: Any) -> ndarray:
        array = self._as_floats(value)
        return self._validate_samples(array) if self._validate_args and self.support else array

    def _lacks(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{type(self).__name__} has no {what}")

    def _replayed(
        self, method: Callable[..., ndarray], settings: tuple[Hashable, ...], *given: ndarray
    ) -> ndarray:
        """Call a method, or replay it. A subclass of the user's may read more than its fields."""
        fields = vars(self)
        names = [name for name, value in fields.items() if type(value) is ndarray]
        others = [item for item in fields.items() if type(item[1]) in (int, bool)]
        is_known = type(self).__module__.startswith("minigluon.") and not self._validate_args
        if not (is_known and names and len(names) + len(others) == len(fields)):
            return method(self, *settings, *given)

        def call(*arrays: ndarray) -> list[ndarray]:
            twin = object.__new__(type(self))
            vars(twin).update(fields, **dict(zip(names, arrays, strict=False)))
            return [method(twin, *settings, *arrays[len(names) :])]

        key: Any = type(self), method, *settings, *names, *others
        return replayed(key, call, [*map(fields.get, names), *given])[0]  # type: ignore[list-item, return-value]

    def __repr__(self) -> str:
        shown = (f"{name}: {value.type}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    # Probabilities

    def log_prob(self, value: Any) -> ndarray:
        """The logarithm of the density or the mass. Beyond the bounds of the support it is -inf."""
        if type(value) is ndarray:
            return self._replayed(Distribution._bounded_log_prob, (), value)
        return self._bounded_log_prob(value)

    def _bounded_log_prob(self, value: Any) -> ndarray:
        x, support = self._outcome(value), self.support
        if not isinstance(support, Range):
            return self._log_prob(x)
        # The formula must not see those values at all, or its gradient would be NaN.
        beyond = abs(support._clip(x) - x) > 0
        return np.where(beyond, -math.inf, self._log_prob(np.where(beyond, support._middle(), x)))

    def pdf(self, value: Any) -> ndarray:
        """The density or the mass."""
        return np.exp(self.log_prob(value))

    def cdf(self, value: Any) -> ndarray:
        """The probability of an outcome of at most `value`."""
        x, support = self._outcome(value), self.support
        return self._cdf(support._clip(x) if isinstance(support, Range) else x)

    def icdf(self, value: Any) -> ndarray:
        """The inverse of `cdf`."""
        return self._icdf(self._as_floats(value))

    def _log_prob(self, x: ndarray) -> ndarray:
        raise self._lacks("log_prob")

    def _cdf(self, x: ndarray) -> ndarray:
        raise self._lacks("cdf")

    def _icdf(self, u: ndarray) -> ndarray:
        raise self._lacks("icdf")

    # Outcomes

    def sample(self, size: Any = None) -> ndarray:
        """Independent outcomes. `size` includes the batch's axes, but not those of an outcome."""
        return self._replayed(Distribution._placed_sample, (noise.as_shape(size),))

    def _placed_sample(self, size: Shape) -> ndarray:
        with noise.device_for(None, *self._parameters().values()):
            return self._sample(self._batch_shape(size))

    def sample_n(self, size: Any = None) -> ndarray:
        """`size` outcomes from each distribution of the batch, along new first axes."""
        return self.sample((*noise.as_shape(size), *self._batch_shape()))

    def _sample(self, shape: Shape) -> ndarray:
        raise self._lacks("sample")

    def enumerate_support(self) -> ndarray:
        """Every possible outcome, along a new first axis."""
        raise self._lacks("finite support to enumerate")

    def _for_each_of_batch(self, outcomes: ndarray) -> ndarray:
        batch, (count, *event) = self._batch_shape(), outcomes.shape
        device = first_gpu(x.device for x in self._parameters().values()) or outcomes.device
        spaced = outcomes.to_device(device).reshape(count, *[1] * len(batch), *event)
        return np.broadcast_to(spaced, (count, *batch, *event))

    def broadcast_to(self: Self, batch_shape: Any) -> Self:
        """The same distributions, repeated to fill a larger batch."""
        result = copy.copy(self)
        for name, value in self._parameters().items():
            event = value.shape[value.ndim - self._event_dims.get(name, 0) :]
            setattr(result, name, np.broadcast_to(value, (*noise.as_shape(batch_shape), *event)))
        return result

    # Summaries. Each has the shape of the parameters that it depends on.

    @property
    def mean(self) -> ndarray:
        """E[x]. It is inf where the integral diverges, and NaN where it has no sign."""
        raise self._lacks("formula for the mean")

    @property
    def variance(self) -> ndarray:
        """E[(x - mean)²] of each element."""
        raise self._lacks("formula for the variance")

    @property
    def stddev(self) -> ndarray:
        """The square root of `variance`."""
        return np.sqrt(self.variance)

    def entropy(self) -> ndarray:
        """-E[log p(x)]"""
        raise self._lacks("formula for the entropy")

    def perplexity(self) -> ndarray:
        """exp(entropy)"""
        return np.exp(self.entropy())


class ExponentialFamily(Distribution):
    """Marks the distributions whose density has the form h(x) exp(η · T(x) - A(η))."""
