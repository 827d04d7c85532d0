from minigluon.data.vision.transforms import *
