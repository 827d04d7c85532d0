from minigluon.model_zoo import *
