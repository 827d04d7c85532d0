"""MXNet's data iterators, which came before `gluon.data`. They give `mx.nd` arrays."""

from minigluon import aliases
from minigluon.image.records import ImageRecordIter as ImageRecordIter
from minigluon.iterator_wrappers import PrefetchingIter, ResizeIter
from minigluon.iterators import (
    DataBatch,
    DataDesc,
    DataIter,
    MXDataIter,
    NDArrayIter,
    SampleIter as SampleIter,
)
from minigluon.table_iterators import CSVIter, LibSVMIter, MNISTIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]

__getattr__ = aliases.gathering(__name__, "io utils")
