from minigluon.train.utils import *
