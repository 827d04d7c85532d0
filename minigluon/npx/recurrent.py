"""The operator behind the fused recurrent layers."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, ndarray
from minigluon.graph.control_flow.rnn import rnn as rnn_op

__all__ = ["rnn"]


def rnn(
    data: ndarray,
    parameters: ndarray,
    state: ndarray,
    state_cell: ndarray | None = None,
    sequence_length: ndarray | None = None,
    mode: str | None = None,
    state_size: int | None = None,
    num_layers: int | None = None,
    bidirectional: bool = False,
    state_outputs: bool = False,
    p: float = 0.0,
    use_sequence_length: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool | None = None,
) -> Any:
    """Layers of "rnn_relu", "rnn_tanh", "lstm" or "gru" cells over (time, batch, features).

    Returns the last layer's outputs, or with `state_outputs` a list of them and the final states.

    Args:
        parameters: One flat vector; `gluon.utils.split_rnn_params` names its parts.
        state: Of shape (layers × directions, batch, size). With a batch of 0, it is zeros.
        state_cell: Likewise, an LSTM's memory.
        sequence_length: With `use_sequence_length`, each sample's number of steps. Beyond them
            its outputs are zero and its states stand still.
        p: The rate of dropout between layers, in training.
        projection_size: An LSTM's outputs are mapped to this size before they are fed back.
        lstm_state_clip_min: With `lstm_state_clip_max`, bounds on an LSTM's memory.
        lstm_state_clip_nan: If there are bounds, a NaN in the memory becomes the lower one.
    """
    optional = [array for array in (state_cell, sequence_length) if array is not None]
    results = rnn_op(
        *(data, parameters, state, *optional),
        mode=mode,
        state_size=as_attribute(state_size),
        num_layers=as_attribute(num_layers),
        bidirectional=bool(bidirectional),
        p=float(p),
        state_outputs=bool(state_outputs),
        projection_size=as_attribute(projection_size),
        lstm_state_clip_min=None if lstm_state_clip_min is None else float(lstm_state_clip_min),
        lstm_state_clip_max=None if lstm_state_clip_max is None else float(lstm_state_clip_max),
        lstm_state_clip_nan=bool(lstm_state_clip_nan),
        use_sequence_length=bool(use_sequence_length),
    )
    return list(results) if state_outputs else results[0]
