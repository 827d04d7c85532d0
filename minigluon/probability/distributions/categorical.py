"""Distributions built on a choice among `num_events` classes, which lie along the last axis.

The classes have the probabilities `prob`, which must sum to 1, or softmax(`logit`).
"""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

import math
from typing import Any

from minigluon import np, npx
from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.sizes import same
from minigluon.core.types import Shape
from minigluon.np import noise
from minigluon.ops import distributions
from minigluon.probability.distributions import constraint, utils
from minigluon.probability.distributions.distribution import Distribution
from minigluon.probability.distributions.utils import derived, weighted

__all__ = ["Categorical", "Multinomial", "OneHotCategorical", "RelaxedOneHotCategorical"]


class Choice(Distribution):
    """The base. To lose no digits, it computes from whichever of the two it was given."""

    arg_constraints = {"prob": constraint.Simplex(), "logit": constraint.Real()}
    _event_dims = {"prob": 1, "logit": 1}
    _is_vector = True

    def __init__(
        self,
        num_events: int,
        prob: Any = None,
        logit: Any = None,
        validate_args: bool | None = None,
        **others: Any,
    ) -> None:
        given = noise.one_of(prob=prob, logit=logit)
        super().__init__(int(self._is_vector), validate_args, **given, **others)
        self.num_events = num_events
        for name in given:
            shape = getattr(self, name).type.shape
            if shape[-1:] != (num_events,):
                raise ShapeError(f"{name} has shape {shape}; expected a last axis of {num_events}")

    @derived
    def prob(self) -> ndarray:
        """The probability of each class."""
        return utils.logit2prob(self.logit, binary=False)

    @derived
    def logit(self) -> ndarray:
        """log(prob), up to a constant."""
        return utils.prob2logit(self.prob, binary=False)

    def _log_chances(self) -> ndarray:
        return (
            utils.safe_log(self.prob) if "prob" in vars(self) else call("log_softmax", self.logit)
        )

    def _log_sequence(self, counts: ndarray) -> ndarray:
        """The log-probability of one sequence of choices with these counts."""
        return weighted(counts, self._log_chances()).sum(-1)


class Categorical(Choice):
    """The number of a class. Samples are int64."""

    _is_vector = False
    has_enumerate_support = True
    support = constraint.dependent_property(
        lambda self: constraint.IntegerInterval(0, self.num_events - 1)
    )

    def _log_prob(self, x: ndarray) -> ndarray:
        logs = self._log_chances()
        if same(logs.shape[:-1], x.shape):
            return call("pick", logs, x)
        shape = noise.joint_shape(logs, x, event_dims=(1, 0))
        return call(
            "pick", np.broadcast_to(logs, (*shape, self.num_events)), np.broadcast_to(x, shape)
        )

    def _sample(self, shape: Shape) -> ndarray:
        return noise.draw(distributions.categorical, self.prob, shape=shape)

    def enumerate_support(self) -> ndarray:
        return self._for_each_of_batch(np.arange(self.num_events, dtype=self._dtype))

    def entropy(self) -> ndarray:
        return -self._log_sequence(self.prob)


class Multinomial(Choice):
    """How often each class occurs in `total_count` choices."""

    total_count: ndarray
    arg_constraints = {"total_count": constraint.NonNegativeInteger(), **Choice.arg_constraints}
    support = constraint.dependent_property(lambda self: _Counts(self.total_count))

    def __init__(
        self,
        num_events: int,
        prob: Any = None,
        logit: Any = None,
        total_count: Any = 1,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(num_events, prob, logit, validate_args, total_count=total_count)

    def _log_prob(self, x: ndarray) -> ndarray:
        orders = npx.gammaln(x.sum(-1) + 1) - npx.gammaln(x + 1).sum(-1)
        return orders + self._log_sequence(x)

    def _sample(self, shape: Shape) -> ndarray:
        counts = noise.draw(distributions.multinomial, self.total_count, self.prob, shape=shape)
        return counts.astype(self._dtype)

    @property
    def mean(self) -> ndarray:
        return self.total_count[..., None] * self.prob

    @property
    def variance(self) -> ndarray:
        return self.mean * (1 - self.prob)


class _Counts(constraint.Constraint):
    _expected = "whole numbers of at least 0 that sum to the number of choices"

    def __init__(self, total: ndarray | int) -> None:
        self._total = total

    def _holds(self, value: ndarray) -> ndarray:
        whole: ndarray = constraint.NonNegativeInteger()._holds(value)
        return whole.all(-1) & (value.sum(-1) == self._total)


class OneHotCategorical(Choice):
    """A vector with a 1 for the chosen class, and 0 for the others."""

    has_enumerate_support = True
    support = _Counts(1)

    def _log_prob(self, x: ndarray) -> ndarray:
        return self._log_sequence(x)

    def _sample(self, shape: Shape) -> ndarray:
        chosen = noise.draw(distributions.categorical, self.prob, shape=shape)
        return call("one_hot", chosen, depth=self.num_events, dtype=self._dtype.name)

    def enumerate_support(self) -> ndarray:
        return self._for_each_of_batch(np.eye(self.num_events, dtype=self._dtype))

    @property
    def mean(self) -> ndarray:
        return self.prob

    @property
    def variance(self) -> ndarray:
        return self.prob * (1 - self.prob)

    def entropy(self) -> ndarray:
        return -self._log_sequence(self.prob)


class RelaxedOneHotCategorical(Choice):
    """softmax((logit + Gumbel noise) / T), which tends to one-hot as `T` falls to 0."""

    T: ndarray
    has_grad = True
    support = constraint.Simplex()
    arg_constraints = {"T": constraint.Positive(), **Choice.arg_constraints}

    def __init__(
        self,
        T: Any,
        num_events: int,
        prob: Any = None,
        logit: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(num_events, prob, logit, validate_args, T=T)

    def _log_prob(self, x: ndarray) -> ndarray:
        log_x, count = np.log(utils.off_the_edges(x)), self.num_events
        shares = call("log_softmax", self.logit - self.T[..., None] * log_x)
        return math.lgamma(count) + (count - 1) * np.log(self.T) + (shares - log_x).sum(-1)

    def _sample(self, shape: Shape) -> ndarray:
        noisy = self.logit + noise.gumbel((*shape, self.num_events), self._dtype)
        return utils.off_the_edges(call("softmax", noisy / self.T[..., None]))
