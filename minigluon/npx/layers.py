"""The operators behind the dense, embedding, dropout and recurrent layers, and the CTC loss."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, deliver, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.types import as_dtype
from minigluon.graph.control_flow.rnn import rnn as rnn_op
from minigluon.npx.faces import biases, into, sizes, takes_out

__all__ = ["ctc_loss", "dropout", "embedding", "fully_connected", "rnn"]


@takes_out
def fully_connected(
    x: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    num_hidden: int | None = None,
    no_bias: bool = True,
    flatten: bool = True,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """x Wᵀ + b, over all axes but the first, or without `flatten` over the last.

    As in MXNet, a bias is added only with `no_bias=False`.
    """
    units = weight.type.shape[0] if num_hidden is None else as_attribute(num_hidden)
    return into(
        out,
        call(
            "fully_connected",
            x,
            weight,
            *biases(bias, no_bias),
            num_hidden=units,
            no_bias=no_bias,
            flatten=flatten,
        ),
    )


@takes_out
def dropout(
    data: ndarray,
    p: float = 0.5,
    mode: str = "training",
    axes: Any = None,
    cudnn_off: bool = False,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Zeroes each element with probability `p` and scales the rest up, in "training" or "always".

    One choice serves all along `axes`. `cudnn_off` has no effect.
    """
    check_choice("mode", mode, "training", "always")
    return into(out, call("dropout", data, p=p, mode=mode, axes=sizes(axes)))


@takes_out
def embedding(
    data: ndarray,
    weight: ndarray,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = "float32",
    sparse_grad: bool = False,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The rows of `weight` at the indices in `data`, which are clipped to its range.

    The result has the weight's dtype, so `dtype` has no effect. Nor has `sparse_grad`: the
    `grad_stype` of the weight's `Parameter` decides.
    """
    as_dtype(dtype)
    if weight.ndim != 2:
        raise ShapeError(f"embedding: the weight has shape {weight.type.shape}; expected a matrix")
    rows, columns = weight.type.shape
    return into(
        out,
        call(
            "embedding", data, weight, input_dim=input_dim or rows, output_dim=output_dim or columns
        ),
    )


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


def ctc_loss(
    data: ndarray,
    label: ndarray,
    data_lengths: ndarray | None = None,
    label_lengths: ndarray | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
    out: ndarray | None = None,
) -> ndarray:
    """-log P(label | data) for each sample, summed over all alignments of the two.

    `data` holds scores before softmax, as (time, batch, classes); `label` is (batch, length). The
    blank is the "first" class, and 0 pads the labels; or the "last", and -1 pads them. As in MXNet,
    labels that need more frames than there are get a loss and a gradient of zero.
    """
    loss = call(
        "ctc_loss",
        *(data, label, *(x for x in (data_lengths, label_lengths) if x is not None)),
        use_data_lengths=bool(use_data_lengths),
        use_label_lengths=bool(use_label_lengths),
        blank_label=blank_label,
    )
    return deliver(loss, out)
