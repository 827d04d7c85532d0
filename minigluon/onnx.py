"""Export to ONNX, from a block or from a symbol and its parameters. See docs/onnx.md."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError
from minigluon.core.files import PathLike
from minigluon.core.op import Trait
from minigluon.core.types import ArrayType, Data, Shape, as_dtype
from minigluon.formats import params as params_file
from minigluon.formats.mxnet import symbol as symbol_file
from minigluon.formats.mxnet.model import Model
from minigluon.formats.onnx import writer
from minigluon.formats.onnx.free_axes import Axis, FixedAxis
from minigluon.graph.edits import redirected, with_nodes
from minigluon.nn.block import Block
from minigluon.nn.export import capture
from minigluon.nn.hybridize.cache import signature_of
from minigluon.nn.symbol_block import Graphical, SymbolBlock

__all__ = ["FixedAxis", "export_block", "export_model"]

# For each input, a size or, for a free axis, None or a name.
FreeShapes: TypeAlias = Sequence[Sequence[int | str | None]]


def export_block(
    block: Block,
    file: PathLike,
    *example_inputs: Any,
    dynamic: bool | FreeShapes = True,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    large_model: bool = False,
) -> str:
    """Write what `block` computes in predict mode as an ONNX model, and return the file's name.

    Args:
        example_inputs: The arguments of one call. Its arrays become the model's inputs.
        dynamic: True frees the first axis of every input where it can vary, and False none.
            Otherwise a shape for each input, with None or a name for each free axis.
        input_names: By default `data`, or `data0`, `data1` and so on; a `SymbolBlock`'s own.
        output_names: By default `output`, or `output0`, `output1` and so on.
        large_model: Put the weights in a file beside the model, as those above 2 GB always are.
    """
    if not isinstance(block, Block):
        raise ArgumentError(f"got {type(block).__name__}; expected a block, or use export_model")
    signature = signature_of(example_inputs, {})[1]
    if not signature.types:
        raise ArgumentError("got no example input; pass the arrays of one call after the file")
    model, arrays = capture(block, signature)
    graph, count = model.graph, len(signature.types)
    usual = [value.name for value in graph.inputs[:count]]
    if isinstance(block, SymbolBlock) and len(block._input_names) == count:
        usual = list(block._input_names)
    starts = _names("input_names", input_names, usual)
    numbered = [f"output{index}" for index in range(len(graph.outputs))]
    ends = _names("output_names", output_names, ["output"] if len(numbered) == 1 else numbered)
    if len({*starts, *ends}) < len(starts) + len(ends):
        raise ArgumentError(f"the inputs {starts} and outputs {ends} need names that all differ")
    inputs = dict(zip(starts, signature.types, strict=True))
    weights = {value: arrays[value.name]._read() for value in graph.inputs[count:]}
    converted = writer.convert(graph, _interface(inputs, ends, dynamic), weights)
    writer.save(converted, file, apart=large_model, with_types=False)
    return os.fsdecode(file)


def export_model(
    sym: PathLike | Graphical,
    params: PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None,
    in_shapes: Sequence[Shape] | None = None,
    in_types: Any = onp.float32,
    onnx_file_path: PathLike = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: FreeShapes | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Shape] | None = None,
    large_model: bool = False,
) -> str:
    """Write a symbol and its parameters as an ONNX model, and return the file's name.

    Args:
        sym: A symbol, or its file.
        params: Their file, a dict of arrays, or a list of such dicts, like `[args, auxs]`.
        in_shapes: An example's shape for each input: the variables that are neither parameters
            nor labels of a loss, in the symbol's order. By default, the variables' own shapes.
        in_types: A dtype for all inputs, or one for each.
        verbose: List the model's nodes on standard error.
        dynamic: Free the axes that `dynamic_input_shapes` marks, or else the inputs' first axes.
        dynamic_input_shapes: `in_shapes` with None, or a name, for each free axis.
        run_shape_inference: Store the types of inner values too.
        input_type, input_shape: Older names of `in_types` and `in_shapes`.
        large_model: Put the weights in a file beside the model, as those above 2 GB always are.
    """
    model, arrays = _model(sym), _arrays(params)
    model.check_scales(arrays)
    shapes = in_shapes if input_shape is None else input_shape
    inputs = _input_types(model, arrays, shapes, in_types if input_type is None else input_type)
    variables = {value.name: value for value in model.graph.inputs}
    weights = {variables[name]: x for name, x in arrays.items() if name in variables}
    # A prediction does not depend on the labels, so any will do.
    for label in (v for name, v in variables.items() if name not in inputs and v not in weights):
        weights[label] = onp.zeros(1, onp.float32)
    # Variables of one name are one, as in a `SymbolBlock`.
    same = {value: variables[value.name] for value in model.graph.inputs}
    graph = with_nodes(model.graph, [redirected(x, same) for x in model.graph.nodes], same).pruned()
    graph.inputs = [*map(variables.__getitem__, inputs), *weights]
    free = dynamic if dynamic_input_shapes is None else dynamic_input_shapes
    converted = writer.convert(graph, _interface(inputs, _outputs(model), free), weights)
    for node in converted.model.graph.node if verbose else ():
        sys.stderr.write(f"{node.op_type}({', '.join(node.input)}) -> {', '.join(node.output)}\n")
    writer.save(converted, onnx_file_path, apart=large_model, with_types=run_shape_inference)
    return os.fsdecode(onnx_file_path)


def _names(option: str, given: Sequence[str] | None, usual: list[str]) -> list[str]:
    names = usual if given is None else [given] if isinstance(given, str) else list(given)
    if len(names) != len(usual) or not all(isinstance(name, str) and name for name in names):
        raise ArgumentError(f"{option} is {given!r}; expected {len(usual)} names, like {usual}")
    return names


def _model(sym: Any) -> Model:
    if isinstance(sym, str | bytes | os.PathLike):
        return symbol_file.load(os.fsdecode(sym))
    if not hasattr(sym, "tojson"):
        raise ArgumentError(
            f"sym is {type(sym).__name__}; expected a symbol or its file. A block goes to "
            "export_block"
        )
    model: Model = sym.model()
    return model


def _arrays(params: Any) -> dict[str, Data]:
    if isinstance(params, str | bytes | os.PathLike):
        return params_file.load_named(os.fsdecode(params))
    arrays = {}
    for group in params if isinstance(params, list | tuple) else [{} if params is None else params]:
        if not isinstance(group, Mapping):
            raise ArgumentError(
                f"params holds {type(group).__name__}; expected a file or dicts of arrays"
            )
        for name, array in group.items():
            if not isinstance(array, ndarray | onp.ndarray):
                raise DTypeError(f"the parameter {name!r} is {type(array).__name__}, not an array")
            arrays[params_file.without_role(name)] = (
                array._read() if isinstance(array, ndarray) else array
            )
    return arrays


def _input_types(
    model: Model, arrays: Mapping[str, Data], shapes: Any, dtypes: Any
) -> dict[str, ArrayType]:
    """The model's inputs. The labels of its losses count only if there are shapes for them."""
    unset = {value.name: value for value in model.graph.inputs if value.name not in arrays}
    uses = model.graph.uses()
    for node in model.graph.nodes:
        uses.subtract(node.inputs[1:] if Trait.LOSS_HEAD in node.op.traits else ())
    used = {value.name for value in model.graph.inputs if uses[value]}
    names = [name for name in unset if name in used]
    if shapes is None:
        shapes = [model.label(unset[name]).shape for name in names]
    elif shapes and not isinstance(shapes[0], list | tuple):
        shapes = [shapes]
    names = list(unset) if len(shapes) == len(unset) else names
    if len(shapes) != len(names) or None in shapes:
        raise ArgumentError(
            f"in_shapes is {shapes}; expected a shape for each variable that is not among the "
            f"parameters: {names[:10]}{' and more' * (len(names) > 10)}"
        )
    dtypes = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(names)
    if len(dtypes) != len(names):
        raise ArgumentError(f"in_types has {len(dtypes)} dtypes; expected one for each of {names}")
    return dict(zip(names, map(ArrayType, map(_shape, shapes), map(as_dtype, dtypes)), strict=True))


def _shape(sizes: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise ShapeError(
            f"in_shapes holds {sizes!r}; expected an example's sizes, and free axes in "
            "dynamic_input_shapes"
        )
    return shape


def _outputs(model: Model) -> list[str]:
    """As in MXNet, the names of the last nodes; numbered where one would repeat."""
    producers, taken = model.graph.producers(), {value.name for value in model.graph.inputs}
    names = []
    for index, value in enumerate(model.graph.outputs):
        node = producers.get(value)
        name = model.labels[node].name if node in model.labels else f"output{index}"
        name += str(node.outputs.index(value)) if node and len(node.outputs) > 1 else ""
        while name in taken or not name:
            name += f"_{index}"
        taken.add(name)
        names.append(name)
    return names


def _interface(
    inputs: dict[str, ArrayType], outputs: list[str], dynamic: bool | FreeShapes
) -> writer.Interface:
    if not outputs:
        raise ArgumentError("the model returns no array, so there is nothing to export")
    examples = [kind.shape for kind in inputs.values()]
    shapes: Any = dynamic
    if not isinstance(dynamic, list | tuple):
        shapes = [(None, *shape[1:])[: len(shape)] if dynamic else shape for shape in examples]
    elif dynamic and not isinstance(dynamic[0], list | tuple):
        shapes = [dynamic]
    misfit = ShapeError(
        f"the dynamic shapes are {dynamic}; expected {examples}, with None or a name in the place "
        "of each free size"
    )
    if list(map(len, shapes)) != list(map(len, examples)):
        raise misfit
    free: dict[Axis, str] = {}
    sizes: dict[str, int] = {}
    for position, (name, shape, example) in enumerate(zip(inputs, shapes, examples, strict=True)):
        for axis, (size, known) in enumerate(zip(shape, example, strict=True)):
            if size is None or isinstance(size, str):
                free[position, axis] = title = size or f"{name}_axis{axis}"
                if sizes.setdefault(title, known) != known:
                    raise ShapeError(f"the axes named {title!r} differ in size in {examples}")
            elif size != known:
                raise misfit
    return writer.Interface(inputs, outputs, free, lenient=not isinstance(dynamic, list | tuple))
