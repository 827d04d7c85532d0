"""`HybridBlock`: a block whose `forward` can be traced into a compiled graph."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.compiler.passes import fold_batch_norm  # noqa: F401 (registers its pass)
from minigluon.compiler.segments import OtherSizes
from minigluon.compiler.variants import Shapes
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import MXNetError
from minigluon.core.files import PathLike
from minigluon.core.state import modes, state
from minigluon.core.tape import follows_integers
from minigluon.core.types import BFLOAT16, ArrayType, precision_name, promote
from minigluon.formats.mxnet import model_passes, symbol as symbol_file
from minigluon.formats.mxnet.model import Model
from minigluon.formats.params import without_role
from minigluon.graph.control_flow.checkpoint import checkpointed
from minigluon.graph.faces import call_plainly
from minigluon.graph.ir import Value
from minigluon.graph.passes import Step, plan
from minigluon.graph.tracer import Trace
from minigluon.nn import export
from minigluon.nn.block import Block
from minigluon.nn.hybridize.cache import GraphCache, signature_of


class HybridBlock(Block):
    """A block that, after `hybridize()`, runs as a graph and can be exported.

    `forward` is then called on arrays without values: once for each kind of call (dtypes, other
    arguments, mode), and again when an axis first changes its size. It gives the eager result or
    raises; see docs/hybridize.md.
    """

    _pass_steps: tuple[Step, ...] = ()  # from `optimize_for`
    _is_checkpoint = False

    def __init__(self) -> None:
        super().__init__()
        self._active = False
        self._graph_cache = GraphCache()

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._active or (self._is_checkpoint and state.recording):
            shortcut = self._graph_cache.shortcut
            if shortcut and not kwargs and (result := shortcut(args)) is not None:
                return result
            return call_plainly(self._run_graph, args, kwargs)
        return self._settle_and_forward(args, kwargs)

    def _run_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if state.amp is not None:  # a graph has its casts, and must get no more while it compiles
            with modes(amp=None):
                return self._run_graph(args, kwargs)
        arrays, signature = signature_of(args, kwargs)
        known: Shapes = ()
        while not (state.recording and follows_integers(arrays)):
            graph, sizes = self._graph_cache.get(self, signature, arrays, known)
            if graph.function is None:
                break
            if graph.minds_aliases and graph.is_aliased(arrays, (args, kwargs)):
                if graph.undo is not None:
                    graph.undo()
                break
            try:
                result = graph(arrays, sizes, (args, kwargs))
                if (cache := self._graph_cache).repeats and not kwargs:
                    cache.shortcut = graph.shortcut(args, sizes, result, cache.has_same_weights)
                return result
            except OtherSizes as found:
                if len(found.shapes) <= len(known):  # rounding has given the trace another size
                    break
                known = found.shapes
        return self._settle_and_forward(args, kwargs)

    def _settle_and_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace = state.trace
        if self._is_checkpoint and state.recording and isinstance(trace, Trace):
            run = functools.partial(call_plainly, super()._settle_and_forward, args, kwargs)
            return run() if trace.exportable else checkpointed(run)
        if state.amp_in_blocks is None or trace is not None:  # a trace has set its own
            return call_plainly(super()._settle_and_forward, args, kwargs)
        with modes(amp=state.amp_in_blocks):
            return call_plainly(super()._settle_and_forward, args, kwargs)

    def hybridize(  # type: ignore[override]
        self,
        active: bool = True,
        partition_if_dynamic: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
    ) -> None:
        """Run as a compiled graph from the next call on, or with `active=False` eagerly again.

        The other arguments tune MXNet's executor and have no effect: every graph here is
        inlined, and has its memory planned.
        """
        self._active = active
        self._graph_cache.clear()
        super().hybridize(active)

    def checkpoint_gradients(self, active: bool = True) -> None:
        """Keep only this block's inputs for `backward`, which runs it again for the rest.

        Call it on each layer of a deep model, to save most of the memory of training for one more
        forward pass. The gradients are the same. Under `autograd.record()` the block then runs as
        a graph, even if it is not hybridized.
        """
        self._is_checkpoint = active

    def optimize_for(
        self,
        x: Any,
        *args: Any,
        backend: str | Sequence[str] | None = None,
        clear: bool = False,
        partition_if_dynamic: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
        dedup_subgraph: bool = False,
        skip_infer: bool = False,
        **options: Any,
    ) -> None:
        """Hybridize with more passes, and compile now for inputs like these. See docs/passes.md.

        The passes apply to every later graph of this block, and to what it exports.

        Args:
            backend: The name of a list of passes, such as "ONEDNN", or of a pass; or several.
            clear: Forget the passes of earlier calls, which otherwise run first.
            dedup_subgraph: An exported fused node takes each value once.
            skip_infer: Has no effect: passes always get a graph with its types.
            options: Go to the passes that have such arguments. The other arguments are those of
                `hybridize`, and have no effect.
        """
        steps = plan([] if backend is None else backend, dedup_subgraph, **options)
        before = self._pass_steps, self._graph_cache, self._active
        self._pass_steps = (*(() if clear else self._pass_steps), *steps)
        self._graph_cache = GraphCache()  # the old one comes back if a pass fails
        try:
            with modes(training=False, recording=False, amp=None):
                call_plainly(self._compile, (x, *args), {})
        except BaseException:
            self._pass_steps, self._graph_cache, self._active = before
            raise

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.hybridize()
        arrays, signature = signature_of(args, kwargs)
        graph, sizes = self._graph_cache.get(self, signature, arrays)
        if graph.undo is not None:
            graph.undo()
        elif graph.function is not None:
            graph.function.compile([*arrays, *graph.traced.captured], sizes)

    def cast(self, dtype: Any) -> None:
        """Convert all parameters to another dtype. For "bfloat16", see `ndarray.astype`."""
        is_bfloat16 = precision_name(dtype) == BFLOAT16
        super().cast("float32" if is_bfloat16 else dtype)
        for param in self._distinct_params() if is_bfloat16 else ():
            if param._arrays:
                param.set_data(param._arrays[0].detach().astype(BFLOAT16))

    def infer_type(self, *args: Any) -> None:
        """Cast the float parameters to the dtype of these inputs, if any of them holds floats."""
        dtypes = [array.dtype for array in tree.flatten(args)[0] if array.dtype.kind == "f"]
        for param in self._distinct_params():
            if dtypes and param.dtype.kind == "f":
                param.cast(promote(*dtypes))

    def export(
        self, path: PathLike | None, epoch: int = 0, remove_amp_cast: bool = True
    ) -> tuple[Any, Any]:
        """Write `PATH-symbol.json` and `PATH-EPOCH.params`, and return their names.

        The inputs are named `data`, or `data0`, `data1` and so on. The second name is None if
        there are no parameters. With `remove_amp_cast`, the graph computes in plain float32.

        With `path=None` it returns what the files would hold: a `Symbol` and a dict of arrays.
        """
        if self._graph_cache.last_call is None:
            raise MXNetError(
                f"{type(self).__name__} has not been traced: hybridize() it and call it once first"
            )
        signature = self._graph_cache.last_call._replace(amp=state.amp_in_blocks)
        text, arrays = export.contents(self, signature)
        model = traced = symbol_file.loads(text)
        if remove_amp_cast:
            model = model_passes.without_amp_casts(model)
        if steps := [step for step in self._pass_steps if step.named.descriptive]:
            model = model_passes.optimized(model, steps, _types(model, signature.types, arrays))
        if path is not None:
            text = text if model is traced else model_passes.dumps(model)
            return export.write(text, arrays, path, epoch)
        return model.as_symbol(), {name: array.detach().copy() for name, array in arrays.items()}


def _types(
    model: Model, data: Sequence[ArrayType], arrays: Mapping[str, ndarray]
) -> dict[Value, ArrayType]:
    """Of all values of an export, whose first inputs are the data."""
    types = dict(zip((value.name for value in model.graph.inputs), data, strict=False))
    types |= {without_role(name): array.type for name, array in arrays.items()}
    shapes = {name: kind.shape for name, kind in types.items()}
    return model.infer_types(shapes, {name: kind.dtype for name, kind in types.items()})
