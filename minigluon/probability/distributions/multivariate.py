"""Continuous distributions of vectors."""

# ruff: noqa: RUF012 (nothing writes to the tables of constraints)
from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.types import Shape
from minigluon.np import linalg, noise
from minigluon.probability.distributions import constraint, utils
from minigluon.probability.distributions.distribution import Distribution, ExponentialFamily
from minigluon.probability.distributions.utils import LOG_ROOT_TAU, derived

__all__ = ["Dirichlet", "MultivariateNormal"]


class Dirichlet(ExponentialFamily):
    """p(x) ∝ Π xᵢ^(alphaᵢ - 1), for probabilities x along the last axis."""

    alpha: ndarray
    has_grad = True
    support = constraint.Simplex()
    arg_constraints = {"alpha": constraint.Positive()}
    _event_dims = {"alpha": 1}

    def __init__(self, alpha: Any, validate_args: bool | None = None) -> None:
        super().__init__(1, validate_args, alpha=alpha)
        if not self.alpha.ndim:
            raise ShapeError("alpha has shape (); expected a last axis with a value for each class")

    @property
    def _total(self) -> ndarray:
        return self.alpha.sum(-1, keepdims=True)

    def _log_normalizer(self) -> ndarray:
        return npx.gammaln(self.alpha).sum(-1) - npx.gammaln(self.alpha.sum(-1))

    def _log_prob(self, x: ndarray) -> ndarray:
        return utils.xlogy(self.alpha - 1, x).sum(-1) - self._log_normalizer()

    def _sample(self, shape: Shape) -> ndarray:
        logs = noise.log_gamma((*shape, self.alpha.shape[-1]), self.alpha)
        return utils.off_the_edges(call("softmax", logs))

    @property
    def mean(self) -> ndarray:
        return self.alpha / self._total

    @property
    def variance(self) -> ndarray:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def _cross_entropy(self, other: Dirichlet) -> ndarray:
        """-E[log other(x)]"""
        log_x = npx.digamma(self.alpha) - npx.digamma(self._total)
        return other._log_normalizer() - ((other.alpha - 1) * log_x).sum(-1)

    def entropy(self) -> ndarray:
        return self._cross_entropy(self)


class MultivariateNormal(Distribution):
    """loc + scale_tril @ z, for a vector z of standard normal values.

    Give one of `cov`, its inverse `precision`, and its Cholesky factor `scale_tril`.
    """

    loc: ndarray
    has_grad = True
    support = constraint.Real()
    arg_constraints = {
        "loc": constraint.Real(),
        "cov": constraint.PositiveDefinite(),
        "precision": constraint.PositiveDefinite(),
        "scale_tril": constraint.LowerCholesky(),
    }
    _event_dims = {"loc": 1, "cov": 2, "precision": 2, "scale_tril": 2}

    def __init__(
        self,
        loc: Any,
        cov: Any = None,
        precision: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        given = noise.one_of(cov=cov, precision=precision, scale_tril=scale_tril)
        super().__init__(1, validate_args, loc=loc, **given)
        for name in given:
            noise.expect_square_for(self.loc, getattr(self, name))

    @derived
    def scale_tril(self) -> ndarray:
        """The lower triangular L with cov = L Lᵀ."""
        if "cov" in vars(self):
            return linalg.cholesky(self.cov)
        # With both axes reversed, the Cholesky factor is an upper U with precision = U Uᵀ.
        upper = linalg.cholesky(self.precision[..., ::-1, ::-1])[..., ::-1, ::-1]
        return linalg.inv(upper).mT

    @derived
    def cov(self) -> ndarray:
        """The covariance matrix."""
        factor = self.scale_tril
        return factor @ factor.mT

    @derived
    def precision(self) -> ndarray:
        """The inverse of `cov`."""
        inverse = linalg.inv(self.scale_tril)
        return inverse.mT @ inverse

    def _log_prob(self, x: ndarray) -> ndarray:
        factor = self.scale_tril
        return -_whitened_square(factor, (x - self.loc)[..., None]) / 2 - _log_normalizer(factor)

    def _sample(self, shape: Shape) -> ndarray:
        return noise.correlated(shape, self.loc, self.scale_tril)

    @property
    def mean(self) -> ndarray:
        return self.loc

    @property
    def variance(self) -> ndarray:
        return np.square(self.scale_tril).sum(-1)

    def _cross_entropy(self, other: MultivariateNormal) -> ndarray:
        """-E[log other(x)]"""
        return _whitened_square(other.scale_tril, self.scale_tril) / 2 - other._log_prob(self.loc)

    def entropy(self) -> ndarray:
        return self.loc.shape[-1] / 2 + _log_normalizer(self.scale_tril)


def _whitened_square(factor: ndarray, columns: ndarray) -> ndarray:
    """|L⁻¹ columns|². Unlike `solve`, the inverse is computed once however many samples share L."""
    return np.square(linalg.inv(factor) @ columns).sum((-2, -1))


def _log_normalizer(factor: ndarray) -> ndarray:
    return (np.log(linalg.diagonal(factor)) + LOG_ROOT_TAU).sum(-1)
