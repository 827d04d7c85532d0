from minigluon.nn.loss import *
