"""Datasets, samplers, and the loader that makes batches of them."""

from minigluon.core.keywords import explain_keywords as _explain_keywords
from minigluon.data import batchify as batchify, dataloader as dataloader, vision as vision
from minigluon.data.dataset import *
from minigluon.data.iterable import *
from minigluon.data.loader import DataLoader as DataLoader
from minigluon.data.sampler import *

_explain_keywords(__name__)
