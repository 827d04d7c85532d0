"""Recording computations, and taking their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any

from minigluon.core import tape, tree
from minigluon.core.array import call, ndarray
from minigluon.core.errors import GradientError, ShapeError
from minigluon.core.state import modes, state
from minigluon.graph.control_flow.custom_gradient import with_backward
from minigluon.graph.faces import Face

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]

Arrays = ndarray | Sequence[ndarray]


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """A scope in which operations are recorded for `backward`, by default in training mode."""
    return modes(recording=True, paused=False, training=train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """A scope in which nothing is recorded, by default in predict mode."""
    return modes(recording=False, paused=True, training=train_mode)


def train_mode() -> AbstractContextManager[None]:
    """A scope in which Dropout drops and BatchNorm uses the batch's statistics."""
    return modes(training=True)


def predict_mode() -> AbstractContextManager[None]:
    """A scope in which Dropout does nothing and BatchNorm uses its running statistics."""
    return modes(training=False)


def is_recording() -> bool:
    """Whether this thread is recording."""
    return state.recording


def is_training() -> bool:
    """Whether this thread is in training mode."""
    return bool(state.training)


def set_recording(is_recording: bool) -> bool:
    """Start or stop recording, and return the previous setting."""
    previous, state.recording, state.paused = state.recording, bool(is_recording), not is_recording
    return previous


def set_training(train_mode: bool) -> bool:
    """Choose training or predict mode, and return the previous setting."""
    previous, state.training = state.training, bool(train_mode)
    return previous


def mark_variables(variables: Arrays, gradients: Arrays, grad_reqs: Any = "write") -> None:
    """As `attach_grad`, with the gradients going into arrays of the caller's."""
    variables, gradients = _array_list(variables), _array_list(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for variable, gradient, request in zip(variables, gradients, requests, strict=True):
        if gradient.type != variable.type:
            raise ShapeError(f"the gradient is {gradient.type}; expected {variable.type}")
        variable.attach_grad(request)
        variable._grad = None if request == "null" else gradient


def backward(
    heads: Arrays, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Leave in each variable's `grad` the gradient of the sum of `heads × head_grads`.

    `train_mode` has no effect: each operator is differentiated in the mode that it ran in.
    """
    tape.backward(*_paired(heads, head_grads), retain_graph)


def grad(
    heads: Arrays,
    variables: Arrays,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """As `backward`, but returns the gradients of `variables` and leaves their `grad` alone.

    One variable that is not in a list gives one array. With `create_graph` the results are
    recorded, so that they can be differentiated again.
    `train_mode` has no effect, as in `backward`.
    """
    keep = create_graph if retain_graph is None else retain_graph
    with modes(recording=create_graph):
        found = tape.gradients(*_paired(heads, head_grads), _array_list(variables), keep)
        results = [gradient.copy() for gradient in found if gradient is not None]
    if len(results) < len(found):
        position = [gradient is None for gradient in found].index(True)
        raise GradientError(f"the heads were not recorded from variable number {position}")
    for dx, x in zip(results if create_graph else (), _array_list(variables), strict=False):
        if not dx._is_on_tape():  # as for relu, whose second derivative is zero
            tape.record("a constant gradient", _zero_gradient, [x], [dx], ())
    results = [
        dx.as_nd_ndarray() if isinstance(x, Face) else dx
        for dx, x in zip(results, _array_list(variables), strict=True)
    ]
    return results[0] if isinstance(variables, ndarray) else results


def _zero_gradient(wanted: object, heads: Sequence[ndarray], *arrays: object) -> list[ndarray]:
    return [call("full", shape=heads[0].shape, value=0, dtype=heads[0].dtype.name)]


class Function:
    """An operation with a gradient of your own. A subclass defines `forward` and `backward`.

    Neither is recorded. Use each instance for one call. In a hybridized block both are traced, so
    they must keep to array operations.
    """

    saved_tensors: tuple[Any, ...] = ()
    _used = False

    def save_for_backward(self, *args: Any) -> None:
        """Keep arrays for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = args

    def forward(self, *inputs: Any) -> Any:
        """The result: an array, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        """From a gradient for each result to one for each array among the inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def __call__(self, *inputs: Any) -> Any:
        if self._used:
            raise GradientError(f"this {type(self).__name__} has been called; make a new one")
        self._used = True
        with pause(state.training):
            results, structure = tree.flatten(self.forward(*inputs))
        arrays, saved = (tree.flatten(values)[0] for values in (inputs, self.saved_tensors))

        def gradients(*heads: ndarray) -> list[ndarray]:
            found = _array_list(self.backward(*heads))
            got, expected = ([getattr(x, "type", (x,))[0] for x in xs] for xs in (found, arrays))
            if got != expected:
                raise ShapeError(f"{type(self).__name__}.backward gave {got}; expected {expected}")
            return [dx.astype(x.dtype, copy=False) for dx, x in zip(found, arrays, strict=True)]

        return tree.unflatten(structure, with_backward(results, arrays, gradients, saved))


def _array_list(arrays: Any) -> list[Any]:
    return [arrays] if isinstance(arrays, ndarray) else list(arrays)


def _paired(heads: Arrays, head_grads: Any) -> tuple[list[ndarray], list[ndarray | None]]:
    heads = _array_list(heads)
    grads = [None] * len(heads) if head_grads is None else _array_list(head_grads)
    if len(grads) != len(heads):
        raise GradientError(f"got {len(grads)} head gradients for {len(heads)} heads")
    # Among several results, labels and counts have no history, and add nothing.
    counts = [head.dtype.kind == "f" or head._is_on_tape() for head in heads]
    if not any(counts):
        return heads, grads
    return [*compress(heads, counts)], [*compress(grads, counts)]
