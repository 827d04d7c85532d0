"""Custom VJPs, whose backward is a Python function of the user's: a tape entry, or a node."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.core import tape
from minigluon.core.array import ndarray, wrap
from minigluon.core.errors import GradientError, TraceError
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.state import modes, state
from minigluon.graph.control_flow.body import Body, Flat, emit
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
from minigluon.graph.tracer import Trace
from minigluon.ops.creation import full_like


def with_backward(
    results: Sequence[ndarray], inputs: Sequence[ndarray], backward: Flat, saved: Sequence[ndarray]
) -> list[ndarray]:
    """Give `results` a custom VJP to `inputs`: `backward`, which reads the arrays `saved`."""
    if isinstance(state.trace, Trace) and (state.recording or state.trace.exportable):
        with modes(recording=False, training=False):
            body = Body(backward, [array.type for array in results])
        if body.written:
            raise TraceError("in a hybridized block, backward may not draw or write to arrays")
        graph = body.graph([*body.arguments, *body.captured], body.results)
        arrays = *results, *inputs, *body.captured
        return list(emit(custom_gradient, function, *arrays, backward=graph, results=len(results)))
    if not state.recording:
        return list(results)
    outputs = [wrap(array._data, array._storage) for array in results]

    def pullback(
        wanted: Sequence[bool], heads: Sequence[ndarray | None], *_: object
    ) -> Sequence[ndarray]:
        # Other VJPs may read the same gradients, and `backward` may write to its own.
        return backward(*(dy.copy() for dy in _fill_zeros(heads, results)))

    tape.record("an autograd.Function", pullback, inputs, outputs, saved)
    return outputs


def _fill_zeros(heads: Sequence[ndarray | None], results: Sequence[ndarray]) -> list[ndarray]:
    if state.recording:
        raise GradientError("an autograd.Function has no gradient of a higher order")
    pairs = zip(heads, results, strict=True)
    return [full_like(y, fill_value=0) if dy is None else dy for dy, y in pairs]


def _vjp(
    wanted: Sequence[bool],
    heads: Sequence[ndarray | None],
    outputs: Arrays,
    *arrays: ndarray,
    backward: Graph,
    results: int,
) -> list[ndarray | None]:
    saved = arrays[results + len(backward.outputs) :]
    gradients = interpret(backward, [*_fill_zeros(heads, outputs), *saved])
    return [*[None] * results, *gradients, *[None] * len(saved)]


def _retrace(*arrays: ndarray, backward: Graph, results: int) -> list[ndarray]:
    end = results + len(backward.outputs)
    inputs, saved = arrays[results:end], arrays[end:]
    return with_backward(
        arrays[:results], inputs, lambda *dy: interpret(backward, [*dy, *saved]), saved
    )


# Inputs: the results, which it hands on; what they came from; what `backward` reads.
custom_gradient = Op[Arrays](
    "custom_gradient",
    attrs={"backward": REQUIRED, "results": REQUIRED},
    infer=lambda *types, backward, results: types[:results],
    compute=lambda *arrays, backward, results: [x.copy() for x in arrays[:results]],
    grad=_vjp,
    outputs=lambda backward, results: results,
    in_files=False,
)
function = Op[Arrays](
    "function", attrs=custom_gradient.attrs, formula=_retrace, outputs=custom_gradient.outputs
)
