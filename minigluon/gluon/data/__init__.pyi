from minigluon.data import *
