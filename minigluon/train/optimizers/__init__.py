"""The built-in optimizers. `minigluon.optimizer` says what they have in common."""

from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.train.optimizers.adam import *
from minigluon.train.optimizers.adaptive import *
from minigluon.train.optimizers.descent import *
from minigluon.train.optimizers.layerwise import *

_explain_keywords(__name__)
