"""Symbols that draw anew each time they run. The functions are those of `mx.nd.random`."""

from minigluon.nd import samplers
from minigluon.sym.constructors import FUNCTIONS, apply

globals().update(samplers.functions(apply, FUNCTIONS))
