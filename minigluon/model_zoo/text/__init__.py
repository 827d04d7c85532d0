"""Text encoders, classifiers and language models, which take token ids."""

from minigluon.model_zoo.text.bert import *
from minigluon.model_zoo.text.generation import *
from minigluon.model_zoo.text.language_model import *
from minigluon.model_zoo.text.pretrained import *
from minigluon.model_zoo.text.pretrained_decoders import *
