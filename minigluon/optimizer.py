"""The optimizers. Each also takes the options of `Optimizer`.

In their formulas, g is the rescaled and clipped gradient plus wd × w, unless they say where the
weight decay goes. With `lazy_update`, a weight whose `grad_stype` is "row_sparse" changes, with its
state, only in the rows whose gradient is not all zero.
"""

from typing import TYPE_CHECKING

from minigluon import aliases
from minigluon.train.optimizer import Optimizer as Optimizer, create as create, register as register
from minigluon.train.optimizers import *
from minigluon.train.updater import Updater as Updater, get_updater as get_updater

if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(
        __name__,
        """adabelief adadelta adagrad adam adamW adamax contrib dcasgd ftml ftrl lamb lans lars
        nadam nag optimizer rmsprop sgd sgld signum updater""",
    )
