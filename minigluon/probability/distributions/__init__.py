"""The distributions, a file for each kind of support, and the divergences between them."""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.probability.distributions import (
    constraint as constraint,
    divergence as divergence,
    utils as utils,
)
from minigluon.probability.distributions.binary import *
from minigluon.probability.distributions.bounded import *
from minigluon.probability.distributions.categorical import *
from minigluon.probability.distributions.compound import *
from minigluon.probability.distributions.distribution import *
from minigluon.probability.distributions.divergence import *
from minigluon.probability.distributions.multivariate import *
from minigluon.probability.distributions.positive import *
from minigluon.probability.distributions.real import *
from minigluon.probability.distributions.utils import *

if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(
        __name__,
        """bernoulli beta binomial cauchy chi2 dirichlet exp_family exponential fishersnedecor
        gamma geometric gumbel half_cauchy half_normal independent laplace multinomial
        multivariate_normal negative_binomial normal one_hot_categorical pareto poisson
        relaxed_bernoulli relaxed_one_hot_categorical studentT transformed_distribution uniform
        weibull""",
    )
