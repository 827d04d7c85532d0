"""Distributions built on trials that succeed with probability `prob`, or sigmoid(`logit`)."""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.types import Shape
from minigluon.np import noise
from minigluon.ops import distributions
from minigluon.probability.distributions import constraint, utils
from minigluon.probability.distributions.constraint import NonNegativeInteger, Positive
from minigluon.probability.distributions.distribution import Distribution, ExponentialFamily
from minigluon.probability.distributions.utils import derived, safe_log, softplus, weighted

__all__ = ["Bernoulli", "Binomial", "Geometric", "NegativeBinomial", "RelaxedBernoulli"]


class Trials(Distribution):
    """The base. To lose no digits, it computes from whichever of the two it was given."""

    arg_constraints = {"prob": constraint.UnitInterval(), "logit": constraint.Real()}

    def __init__(
        self, prob: Any = None, logit: Any = None, validate_args: bool | None = None, **others: Any
    ) -> None:
        super().__init__(0, validate_args, **noise.one_of(prob=prob, logit=logit), **others)

    @derived
    def prob(self) -> ndarray:
        """The probability of success."""
        return utils.logit2prob(self.logit)

    @derived
    def logit(self) -> ndarray:
        """log(prob / (1 - prob))"""
        return utils.prob2logit(self.prob)

    @property
    def _failure(self) -> ndarray:
        return 1 - self.prob if "prob" in vars(self) else utils.logit2prob(-self.logit)

    def _log_chances(self) -> tuple[ndarray, ndarray]:
        if "prob" in vars(self):
            return safe_log(self.prob), safe_log(-self.prob, plus_one=True)
        return -softplus(-self.logit), -softplus(self.logit)

    def _log_sequence(self, successes: ndarray | float, failures: ndarray | float) -> ndarray:
        """The log-probability of one sequence of trials with these counts."""
        success, failure = self._log_chances()
        return weighted(successes, success) + weighted(failures, failure)


class Bernoulli(Trials, ExponentialFamily):
    """1 with probability `prob`, otherwise 0. `log_prob` also takes the values between."""

    support = constraint.Boolean()
    has_enumerate_support = True

    def _log_prob(self, x: ndarray) -> ndarray:
        return self._log_sequence(x, 1 - x)

    def _sample(self, shape: Shape) -> ndarray:
        return npx.random.bernoulli(self.prob, size=shape, dtype=self._dtype)

    def enumerate_support(self) -> ndarray:
        return self._for_each_of_batch(np.arange(2, dtype=self._dtype))

    @property
    def mean(self) -> ndarray:
        return self.prob

    @property
    def variance(self) -> ndarray:
        return self.prob * self._failure

    def entropy(self) -> ndarray:
        return -self._log_sequence(self.prob, self._failure)


class Binomial(Trials):
    """The number of successes in `n` trials."""

    n: ndarray
    arg_constraints = {"n": NonNegativeInteger(), **Trials.arg_constraints}
    support = constraint.dependent_property(lambda self: constraint.IntegerInterval(0, self.n))

    def __init__(
        self, n: Any = 1, prob: Any = None, logit: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(prob, logit, validate_args, n=n)

    def _log_prob(self, x: ndarray) -> ndarray:
        orders = -np.log1p(self.n) - utils.log_beta(x + 1, self.n - x + 1)
        return orders + self._log_sequence(x, self.n - x)

    def _sample(self, shape: Shape) -> ndarray:
        return noise.draw(distributions.binomial, self.n, self.prob, shape=shape).astype(
            self._dtype
        )

    @property
    def mean(self) -> ndarray:
        return self.n * self.prob

    @property
    def variance(self) -> ndarray:
        return self.mean * self._failure


class Geometric(Trials):
    """The number of failures before the first success."""

    support = NonNegativeInteger()

    def _log_prob(self, x: ndarray) -> ndarray:
        return self._log_sequence(1, x)

    def _sample(self, shape: Shape) -> ndarray:
        return np.floor(noise.exponential(shape, self._dtype) / -self._log_chances()[1])

    @property
    def mean(self) -> ndarray:
        return self._failure / self.prob

    @property
    def variance(self) -> ndarray:
        return self.mean / self.prob

    def entropy(self) -> ndarray:
        return -self._log_sequence(1, self.mean)


class NegativeBinomial(Trials):
    """The number of successes before the `n`th failure. `n` need not be whole.

    SciPy counts failures instead: this is its `nbinom(n, 1 - prob)`.
    """

    n: ndarray
    support = NonNegativeInteger()
    arg_constraints = {"n": Positive(), **Trials.arg_constraints}

    def __init__(
        self, n: Any, prob: Any = None, logit: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(prob, logit, validate_args, n=n)

    def _log_prob(self, x: ndarray) -> ndarray:
        orders = -np.log(x + self.n) - utils.log_beta(x + 1, self.n)
        return orders + self._log_sequence(x, self.n)

    def _sample(self, shape: Shape) -> ndarray:
        rate = noise.gamma(shape, self.n) * self.prob / self._failure
        return noise.draw(distributions.poisson, rate, shape=shape).astype(self._dtype)

    @property
    def mean(self) -> ndarray:
        return self.n * self.prob / self._failure

    @property
    def variance(self) -> ndarray:
        return self.mean / self._failure


class RelaxedBernoulli(Trials):
    """sigmoid((logit + logistic noise) / T), which tends to a Bernoulli as `T` falls to 0."""

    T: ndarray
    has_grad = True
    support = constraint.OpenInterval(0, 1)
    arg_constraints = {"T": Positive(), **Trials.arg_constraints}

    def __init__(
        self, T: Any, prob: Any = None, logit: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(prob, logit, validate_args, T=T)

    def _log_prob(self, x: ndarray) -> ndarray:
        x = utils.off_the_edges(x)
        log_x, log_rest = np.log(x), np.log1p(-x)
        shift = self.logit - self.T * (log_x - log_rest)
        return np.log(self.T) + shift - 2 * softplus(shift) - log_x - log_rest

    def _sample(self, shape: Shape) -> ndarray:
        noisy = self.logit + noise.logistic(shape, self._dtype)
        return utils.off_the_edges(utils.logit2prob(noisy / self.T))
