"""MXNet's data iterators, which came before `gluon.data`. They give `mx.nd` arrays."""

from minigluon import aliases
from minigluon.image.records import ImageRecordIter as ImageRecordIter
from minigluon.iterators import (
    DataBatch,
    DataDesc,
    DataIter,
    MXDataIter,
    NDArrayIter,
    SampleIter as SampleIter,
)

__all__ = ["DataBatch", "DataDesc", "DataIter", "MXDataIter", "NDArrayIter"]

__getattr__ = aliases.left_out_of(__name__)
