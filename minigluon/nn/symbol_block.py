"""`SymbolBlock`: a block made from a graph."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, MXNetError
from minigluon.core.files import PathLike
from minigluon.core.state import modes, state
from minigluon.formats import symbol
from minigluon.formats.symbol import Model
from minigluon.graph.interpreter import Arrays, interpret, run_node
from minigluon.graph.ir import Node
from minigluon.graph.tracer import Trace
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.parameter import Devices, Parameter
from minigluon.ops.quantized import quantize


class SymbolBlock(HybridBlock):
    """Runs a graph, such as one that `imports` has read. It starts hybridized.

    Its `forward` replays the graph's operators, so it is traced, compiled, trained and exported
    like any other block. A quantized graph always runs in predict mode.

    Args:
        outputs: The graph.
        inputs: The names of its data inputs, in the order of the call's arguments.
        params: Parameters to use for its other inputs, by name. The rest are made anew.
    """

    def __init__(
        self,
        outputs: Model,
        inputs: str | Sequence[str],
        params: Mapping[str, Parameter] | None = None,
    ) -> None:
        super().__init__()
        self._model = outputs
        self._input_names = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self._quantized = any(node.op is quantize for node in outputs.graph.nodes)
        variables = {value.name: value.known_type for value in outputs.graph.inputs}
        unknown = [name for name in self._input_names if name not in variables]
        if unknown:
            likely = [name for name, kind in variables.items() if kind is None][:5]
            raise ArgumentError(f"the graph has no input {unknown[0]!r}; it may expect {likely}")
        frozen = outputs.frozen | outputs.auxiliary()
        for name, kind in variables.items():
            if name not in self._input_names:
                self._reg_params[name] = (params or {}).get(name) or Parameter(
                    name,
                    shape=kind and kind.shape,
                    dtype=kind and kind.dtype,
                    differentiable=name not in frozen,
                )
        self.hybridize()

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        *,
        ctx: Devices = None,
    ) -> SymbolBlock:
        """Open the files that `export` wrote, here or in MXNet."""
        block = SymbolBlock(symbol.load(os.fspath(symbol_file)), input_names)
        if param_file is not None:
            block.load_parameters(
                param_file,
                device or ctx,
                allow_missing,
                ignore_extra,
                cast_dtype=True,
                dtype_source="saved",
            )
        return block

    @staticmethod
    def with_values(model: Model, arrays: Mapping[str, ndarray]) -> SymbolBlock:
        """A block with copies of `arrays` as its parameters. The graph's other inputs are data."""
        names = [value.name for value in model.graph.inputs if value.name not in arrays]
        block = SymbolBlock(model, names)
        block.load_dict(arrays)
        return block

    def _count_inputs(self, offered: int) -> int:
        return len(self._input_names)

    def _describe(self) -> str:
        return f"{', '.join(self._input_names)} -> {len(self._model.graph.nodes)} operators"

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        data = tree.flatten((args, kwargs))[0]
        if len(data) != len(self._input_names):
            raise ArgumentError(
                f"got {len(data)} minigluon arrays; expected {len(self._input_names)}, "
                f"for {list(self._input_names)}"
            )
        arrays: dict[str, ndarray] = dict(zip(self._input_names, data, strict=True))
        arrays |= {name: param.data() for name, param in self._reg_params.items()}
        graph = self._model.graph
        with modes(training=state.training and not self._quantized):
            outputs = interpret(
                graph, [arrays[value.name] for value in graph.inputs], _run_in_scope
            )
        return tree.unflatten(self._model.structure, outputs)


def _run_in_scope(node: Node, arrays: Arrays) -> Any:
    """Keep the path of the layer that a node came from, in graphs and in errors."""
    trace = state.trace
    try:
        if not isinstance(trace, Trace):
            return run_node(node, arrays)
        with trace.within(f"{trace.scope}.{node.scope}".strip(".")):
            return run_node(node, arrays)
    except MXNetError as error:
        error.args = (f"layer '{node.scope}': {error.args[0]}",) if node.scope else error.args
        raise
