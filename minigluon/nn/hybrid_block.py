"""`HybridBlock`: a block whose `forward` can be traced into a compiled graph."""

from __future__ import annotations

import importlib
from typing import Any

from minigluon.core import tree
from minigluon.core.errors import MXNetError, check_choice
from minigluon.core.files import PathLike
from minigluon.core.types import promote
from minigluon.graph.faces import call_plainly
from minigluon.nn import exporting
from minigluon.nn.block import Block
from minigluon.nn.cache import GraphCache, signature_of


class HybridBlock(Block):
    """A block that, after `hybridize()`, runs as a graph and can be exported.

    `forward` is then called once for each kind of call (shapes, dtypes, other arguments, mode), on
    arrays without values. It gives the eager result or raises; see docs/hybridize.md.
    """

    def __init__(self) -> None:
        super().__init__()
        self._active = False
        self._graph_cache = GraphCache()

    def _dispatch_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._active:
            return call_plainly(self._run_graph, args, kwargs)
        return self._settle_and_forward(args, kwargs)

    def _run_graph(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arrays, signature = signature_of(args, kwargs)
        graph = self._graph_cache.get(self, signature)
        if graph.function is None:
            return self._settle_and_forward(args, kwargs)
        return graph(arrays, (args, kwargs))

    def _settle_and_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
        inlined, and planned for its shapes.
        """
        self._active = active
        self._graph_cache.clear()
        super().hybridize(active)

    def optimize_for(
        self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **options: Any
    ) -> None:
        """Hybridize, and compile now for inputs like these: BatchNorm folded, activations fused.

        Plain `hybridize()` applies the same passes on its first call, so `backend` ("ONEDNN" or
        "MKLDNN") and `clear` have no effect. The options are those of `hybridize`.
        """
        check_choice("backend", backend, "ONEDNN", "MKLDNN", None)
        self.hybridize(**options)
        arrays, signature = signature_of((x, *args), {})
        graph = self._graph_cache.get(self, signature._replace(training=False, recording=False))
        if graph.function is not None:
            graph.function.compile([*arrays, *graph.traced.captured])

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
        there are no parameters. `remove_amp_cast` has no effect: graphs have no such casts.

        With `path=None` it returns what the files would hold: a `Symbol` and a dict of arrays.
        """
        if self._graph_cache.last_call is None:
            raise MXNetError(
                f"{type(self).__name__} has not been traced: hybridize() it and call it once first"
            )
        text, arrays = exporting.contents(self, self._graph_cache.last_call)
        if path is not None:
            return exporting.write(text, arrays, path, epoch)
        symbol = importlib.import_module("minigluon.sym").fromjson(text)  # it is built on blocks
        return symbol, {name: array.detach().copy() for name, array in arrays.items()}
