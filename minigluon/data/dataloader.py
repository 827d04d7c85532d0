"""MXNet's module of the loader, with the names that packages import to make their own."""

from multiprocessing.reduction import ForkingPickler

from minigluon.data.batchify import Stack
from minigluon.data.loader import DataLoader

__all__ = ["DataLoader", "ForkingPickler", "default_batchify_fn", "default_mp_batchify_fn"]

default_batchify_fn = default_mp_batchify_fn = Stack()
