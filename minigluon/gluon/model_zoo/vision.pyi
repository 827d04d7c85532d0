from minigluon.model_zoo.vision import *
