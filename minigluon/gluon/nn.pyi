from minigluon.nn import *
