"""Probability distributions whose parameters are arrays, and blocks that use them.

Everything here has gradients and can be hybridized. What involves the gamma function or the
inverse error function needs SciPy, which the extra `special` installs.
"""

from minigluon.probability import (
    block as block,
    distributions as distributions,
    transformation as transformation,
)
from minigluon.probability.block import *
from minigluon.probability.distributions import *
from minigluon.probability.transformation import *
