from minigluon.train.estimator import *
