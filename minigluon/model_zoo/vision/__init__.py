"""Image classifiers. Each has `features`, followed by an `output` that gives a score per class.

The functions that make them take `pretrained`, `device` and `root` (see `get_model`), and pass
other options, such as `classes`, on to the class.
"""

from minigluon.model_zoo.vision.alexnet import *
from minigluon.model_zoo.vision.catalogue import *
from minigluon.model_zoo.vision.densenet import *
from minigluon.model_zoo.vision.inception import *
from minigluon.model_zoo.vision.mobilenet import *
from minigluon.model_zoo.vision.resnet import *
from minigluon.model_zoo.vision.squeezenet import *
from minigluon.model_zoo.vision.vgg import *
from minigluon.model_zoo.vision.vit import *
