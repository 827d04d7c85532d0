"""The distributions, a file for each kind of support, and the divergences between them."""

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
