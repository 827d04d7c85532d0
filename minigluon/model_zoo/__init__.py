"""Well-known architectures, with the parameter names that they have in MXNet."""

from minigluon.model_zoo import model_store, text, vision
from minigluon.model_zoo.foreign import load_pytorch
from minigluon.model_zoo.vision.catalogue import get_model

__all__ = ["get_model", "load_pytorch", "model_store", "text", "vision"]
