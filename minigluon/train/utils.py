"""Helpers for training loops."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

from minigluon import np
from minigluon.core.array import as_array, ndarray
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.graph.faces import call_plainly
from minigluon.nn.block import HookHandle
from minigluon.nn.rnn import split_rnn_params
from minigluon.train.clipping import clip_global_norm
from minigluon.train.downloads import (
    _get_repo_file_url as _get_repo_file_url,
    _get_repo_url as _get_repo_url,
    check_sha1,
    download,
)

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "shape_is_known",
    "split_and_load",
    "split_data",
    "split_rnn_params",
]

replace_file = os.replace


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether there is a shape, and none of its sizes is -1."""
    return shape is not None and -1 not in shape


def split_data(
    data: ndarray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[ndarray]:
    """Equal parts of a batch. Without `even_split`, the first ones may have one sample more."""
    if num_slice < 1:
        raise ArgumentError(f"cannot split a batch into {num_slice} parts")
    size, rest = divmod(data.shape[batch_axis], num_slice)
    if rest and even_split:
        raise ShapeError(
            f"shape {data.shape} does not split evenly into {num_slice} along axis {batch_axis}; "
            "pass even_split=False"
        )
    cuts = itertools.accumulate(size + (index < rest) for index in range(num_slice - 1))
    if getattr(data, "stype", None) == "csr" and batch_axis == 0:  # its rows stay sparse
        return [data[start:stop] for start, stop in itertools.pairwise([0, *cuts, len(data)])]
    parts: list[ndarray] = call_plainly(
        lambda args, _: np.split(args[0], list(cuts), batch_axis), (data,), {}
    )
    return parts


def split_and_load(
    data: Any, ctx_list: Sequence[Device], batch_axis: int = 0, even_split: bool = True
) -> list[ndarray]:
    """`split_data`, with one part on each device. A NumPy array keeps its dtype."""
    data, count = data if isinstance(data, ndarray) else as_array(data), len(ctx_list)
    parts = [data] if count == 1 else split_data(data, count, batch_axis, even_split)
    return [part.to_device(device) for part, device in zip(parts, ctx_list, strict=True)]
