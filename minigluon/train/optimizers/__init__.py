"""The built-in optimizers. Each also takes the options of `Optimizer`.

In their formulas, g is the rescaled and clipped gradient plus wd × w, unless they say where the
weight decay goes. `lazy_update` has no effect: gradients are dense.
"""

from minigluon.train.optimizers.adam import *
from minigluon.train.optimizers.adaptive import *
from minigluon.train.optimizers.descent import *
from minigluon.train.optimizers.layerwise import *
