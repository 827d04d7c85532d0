"""Datasets, samplers, and the loader that makes batches of them."""

from minigluon.data import batchify, vision
from minigluon.data.dataset import *
from minigluon.data.loader import DataLoader
from minigluon.data.records import RecordFileDataset
from minigluon.data.sampler import *
