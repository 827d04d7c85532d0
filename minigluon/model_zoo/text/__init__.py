"""Text encoders and classifiers, which take token ids."""

from minigluon.model_zoo.text.bert import *
from minigluon.model_zoo.text.pretrained import *
