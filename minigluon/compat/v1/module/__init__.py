"""`mx.mod`: training and running symbols."""

from minigluon.compat.v1.module.base import BaseModule
from minigluon.compat.v1.module.bucketing import BucketingModule
from minigluon.compat.v1.module.in_python import PythonLossModule, PythonModule
from minigluon.compat.v1.module.module import Module
from minigluon.compat.v1.module.sequential import SequentialModule

# fmt: off
__all__ = [
    "BaseModule", "BucketingModule", "Module", "PythonLossModule", "PythonModule",
    "SequentialModule",
]
# fmt: on
