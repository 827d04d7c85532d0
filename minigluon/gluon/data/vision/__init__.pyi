from minigluon.data.vision import *
