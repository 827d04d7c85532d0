from minigluon.train.metric import *
