"""Checkpoints with an array for each gate, which fused and unfused cells both read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon import model
from minigluon.compat.v1.callback import every
from minigluon.core.arguments import listed

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]


def save_rnn_checkpoint(
    cells: Any, prefix: str, epoch: int, symbol: Any, arg_params: Any, aux_params: Any
) -> None:
    """`save_checkpoint`, with the weights of a cell or a list of cells unpacked."""
    for cell in listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: str, epoch: int) -> tuple[Any, Any, Any]:
    """`load_checkpoint`, with the weights packed for these cells."""
    symbol, arguments, states = model.load_checkpoint(prefix, epoch)
    for cell in listed(cells):
        arguments = cell.pack_weights(arguments)
    return symbol, arguments, states


def do_rnn_checkpoint(cells: Any, prefix: str, period: int = 1) -> Callable[..., None]:
    """An epoch's callback that calls `save_rnn_checkpoint` every `period` epochs."""
    return every(period, lambda *checkpoint: save_rnn_checkpoint(cells, prefix, *checkpoint))
