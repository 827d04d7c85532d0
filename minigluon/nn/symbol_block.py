"""`SymbolBlock`: a block made from a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, DTypeError, FormatError, MXNetError, ShapeError
from minigluon.core.files import PathLike
from minigluon.core.op import Trait
from minigluon.core.state import modes, state
from minigluon.core.types import as_tuple, precision_name
from minigluon.formats.mxnet import symbol
from minigluon.formats.mxnet.model import Label, Model
from minigluon.formats.params import without_role
from minigluon.formats.validation import reading
from minigluon.graph.edits import with_bodies
from minigluon.graph.faces import plain
from minigluon.graph.interpreter import Environment, interpret, resolved_attrs, run_node
from minigluon.graph.ir import Node
from minigluon.graph.shape_inference import name_layer
from minigluon.graph.tracer import Trace
from minigluon.nn import checkpoint
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.parameter import Devices, Parameter

# How a parameter starts, by the end of its name, unless a hint says otherwise.
_STARTS = {"zeros": ("bias", "beta", "_mean"), "ones": ("gamma", "_var")}


class Graphical(Protocol):
    """An `mx.sym.Symbol`."""

    def model(self, *others: Any) -> Model: ...


def _names(inputs: str | Graphical) -> list[str]:
    if isinstance(inputs, str):
        return [inputs]
    graph = inputs.model().graph
    if graph.nodes:
        raise ArgumentError(f"the input {inputs} is the result of an operator; expected a variable")
    return [value.name for value in graph.outputs]


def _parameter(label: Label, frozen: bool) -> Parameter:
    usual = next((start for start, ends in _STARTS.items() if label.name.endswith(ends)), None)
    return Parameter(
        label.name,
        shape=label.shape,
        dtype=label.dtype,
        lr_mult=float(label.hint("lr_mult") or 1),
        wd_mult=float(label.hint("wd_mult") or 1),
        init=label.hint("init") or usual,
        allow_deferred_init=True,
        differentiable=not frozen,
    )


class SymbolBlock(HybridBlock):
    """Runs a graph, such as one that `imports` has read. It starts hybridized.

    Its `forward` replays the graph's operators, so it is traced, compiled, trained and exported
    like any other block. A quantized graph always runs in predict mode.

    Args:
        outputs: The graph: a symbol, or a list of them.
        inputs: Its data inputs, as variables or names, in the order of the call's arguments.
        params: Parameters, or arrays to copy, for its other inputs by name. The rest are made
            anew, by their variables' hints, and get their shapes from the first call.
    """

    def __init__(
        self,
        outputs: Model | Graphical | Sequence[Graphical],
        inputs: str | Graphical | Sequence[str | Graphical],
        params: Mapping[str, Parameter | ndarray] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(outputs, Sequence):
            outputs = outputs[0].model(*outputs[1:])
        self._model = model = outputs if isinstance(outputs, Model) else outputs.model()
        self._input_names = tuple(name for item in as_tuple(inputs) for name in _names(item))
        self._quantized = model.is_quantized()
        variables = {value.name: model.label(value) for value in model.graph.inputs}
        unknown = [name for name in self._input_names if name not in variables]
        if unknown:
            likely = [name for name, label in variables.items() if label.shape is None][:5]
            raise ArgumentError(f"the graph has no input {unknown[0]!r}; it may expect {likely}")
        given = {without_role(name): value for name, value in (params or {}).items()}
        frozen = model.frozen | model.auxiliary()
        for name, label in variables.items():
            if name not in self._input_names:
                shared = given.get(name)
                self._reg_params[name] = (
                    shared if isinstance(shared, Parameter) else _parameter(label, name in frozen)
                )
        arrays = {name: plain(x) for name, x in given.items() if not isinstance(x, Parameter)}
        if arrays:
            self.load_dict(arrays, allow_missing=True, cast_dtype=True, dtype_source="saved")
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
        """Open the files that `export` wrote, here or in MXNet.

        The arguments after `param_file` are as in `load_parameters`, and have no effect without it.
        """
        block = SymbolBlock(symbol.load(symbol_file), input_names)
        if param_file is not None:
            options = checkpoint.Options(device or ctx, allow_missing, ignore_extra, True, "saved")
            checkpoint.load_file(param_file, block.collect_params(), options, block._labels())
            loaded = {name: p._arrays[0] for name, p in block._reg_params.items() if p._arrays}
            with reading(param_file):
                block._model.check_scales(loaded)
        return block

    @staticmethod
    def with_values(model: Model, arrays: Mapping[str, ndarray]) -> SymbolBlock:
        """A block with copies of `arrays` as its parameters. The graph's other inputs are data."""
        names = [value.name for value in model.graph.inputs if value.name not in arrays]
        block = SymbolBlock(model, names)
        block.load_dict(arrays)
        return block

    def cast(self, dtype: Any) -> None:
        """Convert all parameters to another dtype. A quantized graph keeps its own."""
        if not self._quantized:
            super().cast(dtype)
        elif precision_name(dtype) != "float32":
            raise DTypeError(
                f"a quantized block cannot be cast to {precision_name(dtype)}: it holds integers, "
                "and takes and gives float32"
            )

    def _labels(self) -> set[str]:
        """The variables that the loss heads of a Module's checkpoint take beside their data."""
        heads = (node for node in self._model.graph.nodes if Trait.LOSS_HEAD in node.op.traits)
        return {value.name for node in heads for value in node.inputs[1:]}

    def _count_inputs(self, offered: int) -> int:
        return len(self._input_names)

    def _describe(self) -> str:
        return f"\n  {', '.join(self._input_names)} -> {len(self._model.graph.nodes)} operators\n"

    def _data(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, ndarray]:
        """The inputs by name, in their order. None stands for an input that the graph lacks."""
        names = self._input_names
        data = tree.flatten(args, _expect_none)[0]
        named = {name: value for name, value in kwargs.items() if value is not None}
        for name, value in named.items():
            if name not in names[len(data) :]:
                raise ArgumentError(f"{name!r} is not among the inputs left: {names[len(data) :]}")
            if not isinstance(value, ndarray):
                _expect_none(value)
        if len(data) + len(named) != len(names):
            raise ArgumentError(
                f"got {len(data) + len(named)} minigluon arrays; expected {len(names)}, "
                f"for {list(names)}"
            )
        return dict(zip(names, [*data, *(named[name] for name in names[len(data) :])], strict=True))

    def _settle_and_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs and type(self).forward is SymbolBlock.forward:  # infer_shape goes by position
            args, kwargs = tuple(self._data(args, kwargs).values()), {}
        return super()._settle_and_forward(args, kwargs)

    def infer_shape(self, *args: Any) -> None:
        """Set the unknown shapes of the parameters from these inputs."""
        params, data = self._reg_params, self._data(args, {})
        shapes = {name: as_tuple(p.shape) for name, p in params.items() if p.has_shape}
        shapes |= {name: array.type.shape for name, array in data.items()}
        dtypes = {name: param.dtype for name, param in params.items()}
        dtypes |= {name: array.dtype for name, array in data.items()}
        for value, kind in self._model.infer_types(shapes, dtypes).items():
            if value.name in params:
                params[value.name].shape = kind.shape
        unknown = [name for name, param in params.items() if not param.has_shape]
        if unknown:
            raise ShapeError(f"cannot infer the shape of '{unknown[0]}'; give its variable one")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arrays = self._data(args, kwargs)
        arrays |= {name: param.data() for name, param in self._reg_params.items()}
        graph = self._model.graph
        with modes(training=state.training and not self._quantized):
            outputs = interpret(graph, [arrays[value.name] for value in graph.inputs], run_in_scope)
        return tree.unflatten(self._model.structure, outputs)


def _expect_none(argument: Any) -> None:
    if argument is not None:
        raise ArgumentError(
            f"an argument is {type(argument).__name__}; a graph takes minigluon arrays only, and "
            "has its other arguments fixed as they were when it was traced"
        )


def run_in_scope(node: Node, arrays: Environment) -> Any:
    """Keep the path of the layer that a node came from, in graphs and in errors."""
    trace = state.trace
    try:
        if not isinstance(trace, Trace):
            return _run(node, arrays)
        inner = _below(trace.scope, node) if trace.scope else node
        with trace.within(inner.scope):
            return _run(inner, arrays)
    except MXNetError as error:
        name_layer(error, node)
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise FormatError(
            f"layer '{node.scope}': {node.op.name} cannot take its {len(node.inputs)} inputs with "
            f"these attributes; is the symbol file damaged? ({error!r})"
        ) from error


def _below(path: str, node: Node) -> Node:
    """The node, and all in its bodies, as layers of the block at `path`."""
    node = with_bodies(node, lambda g: replace(g, nodes=[_below(path, each) for each in g.nodes]))
    return replace(node, scope=f"{path}.{node.scope}".strip("."))


def _run(node: Node, arrays: Environment) -> Any:
    """A file's bodies have no types, and may be in MXNet's forms, so they are traced anew."""
    if not node.bodies or node.op.formula is None:
        return run_node(node, arrays)
    return node.op.formula(*map(arrays.get, node.inputs), **resolved_attrs(node, arrays))
