from minigluon.probability import *
