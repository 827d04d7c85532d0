"""A model's files, opened: which variables are inputs, and what they can take."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from minigluon import np
from minigluon.cli.paths import Files, find
from minigluon.core.errors import ArgumentError, FormatError, MXNetError
from minigluon.core.op import Trait
from minigluon.core.types import FLOAT32, ArrayType, Data, DType, Shape
from minigluon.formats import params
from minigluon.formats.mxnet import pruning, symbol
from minigluon.formats.mxnet.model import WEIGHT_ENDINGS, Model
from minigluon.formats.validation import content_of, reading
from minigluon.graph.ir import Value
from minigluon.graph.shape_inference import infer_dtypes
from minigluon.nn.symbol_block import SymbolBlock
from minigluon.sym.constructors import Group
from minigluon.sym.symbol import Symbol, fromjson

_QUANTIZED_ENDINGS = ("_quantize", "_quantize_min", "_quantize_max")
_USUAL_WIDTHS = (224, 299, 256, 112, 128, 100, 96, 64, 48, 32, 28, 24)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="PREFIX-symbol.json, PREFIX-0000.params, their prefix or their folder",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--epoch", type=int, metavar="N", help="default: the last one")
    choice.add_argument("--params", type=Path, metavar="FILE", help="parameters by another name")
    parser.add_argument(
        "--layer",
        action="append",
        default=[],
        metavar="NAME",
        help="end the graph at this layer (see inspect --layers); may be repeated",
    )


def find_files(arguments: argparse.Namespace) -> Files:
    return find(arguments.model, arguments.params, arguments.epoch)


def open_model(arguments: argparse.Namespace) -> Opened:
    """The model on the command line, with all its parameters."""
    opened = Opened(find_files(arguments), arguments.layer)
    if opened.missing:
        graph, arrays = opened.files
        raise FormatError(
            f"'{graph}' needs {len(opened.missing)} parameters, such as {opened.missing[0]!r}, "
            + (f"that '{arrays}' lacks" if arrays else "and there is no .params file beside it")
            + "; name its parameter file with --params"
        )
    return opened


def prepare_output(path: Path, files: Files) -> None:
    """Fail before the work, not after it, if `path` cannot or must not be written."""
    if path.is_dir():
        raise ArgumentError(f"'{path}' is a folder; give the name of a file")
    if path.exists() and any(file and path.samefile(file) for file in files):
        raise ArgumentError(f"'{path}' is the model's own file; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)


def _load(path: Path, layers: list[str]) -> Model:
    """The whole graph; if that cannot be read, the part that `_layer` may need for `layers`."""

    def is_wanted(node: str) -> bool:
        return any(
            node in (name, name.rpartition("_output")[0]) or node.startswith(f"{name}.")
            for name in layers
        )

    with content_of(path) as content:
        try:
            return symbol.loads(content)
        except MXNetError as error:
            if "not supported" not in str(error):
                raise
            part = pruning.up_to(content, is_wanted)
            if part is None:
                raise FormatError(f"{error}; --layer can end the graph at a node before") from None
            return symbol.loads(part)


def _without_labels(model: Model) -> Symbol:
    """A head such as SoftmaxOutput predicts without reading its label, so any array will do."""
    for node in model.graph.nodes:
        if Trait.LOSS_HEAD in node.op.traits and len(node.inputs) == 2:
            node.inputs = (node.inputs[0], node.inputs[0])
    return fromjson(symbol.dumps(model))


def _evident_parameters(model: Model) -> set[str]:
    """The variables that are not data, even if the parameter file lacks them."""
    graph = model.graph
    weights = {value.name for node in graph.nodes if node.op.weights for value in node.inputs[1:]}
    return {
        *model.frozen,
        *(name for name in weights if name.endswith(WEIGHT_ENDINGS)),
        *(value.name for value in graph.inputs if value.name.endswith(_QUANTIZED_ENDINGS)),
    }


def _layer(whole: Symbol, name: str) -> Symbol:
    """A node or an output, or else the last node of the block with this path."""
    inner = list(whole.get_internals())
    found = [each for each in inner if name in (each.name, *each.list_outputs())]
    if found:
        return Group(found)
    variables, names = set(whole.list_inputs()), (each.name or "" for each in inner)
    inside = [x for x in names if x.startswith(f"{name}.") and x not in variables]
    if not inside:
        raise ArgumentError(f"there is no layer {name!r}; 'inspect --layers' lists them")
    return _layer(whole, inside[-1])


class Opened:
    """A graph for prediction, cut at `layers` if there are any, with the arrays that it reads."""

    def __init__(self, files: Files, layers: list[str]) -> None:
        self.files = files
        saved = params.load_named(files.params) if files.params else {}
        if files.symbol is None:
            raise FormatError(
                f"'{files.params}' holds only arrays, and there is no symbol file beside it; give "
                "that file as MODEL, and this one with --params"
            )
        stored = _load(files.symbol, layers)
        with reading(files.params or files.symbol):
            stored.check_scales(saved)
        variables = [value.name for value in stored.graph.inputs]
        whole = _without_labels(stored)
        self.labels = sorted(set(variables) - {*whole.list_inputs(), *saved})
        self.unused = sorted(saved.keys() - set(variables))
        self.symbol = Group([_layer(whole, name) for name in layers]) if layers else whole
        self.model = self.symbol.model()
        self._variables = {value.name: value for value in self.model.graph.inputs}
        self.arrays = {name: saved[name] for name in self._variables if name in saved}
        unset = [name for name in self._variables if name not in saved]
        parameters = _evident_parameters(self.model)
        self.missing = [name for name in unset if name in parameters]
        self.inputs = _in_order([name for name in unset if name not in self.missing])
        self.outputs = _distinct(self.symbol.list_outputs())

    def block(self) -> SymbolBlock:
        arrays = {name: np.array(data, data.dtype) for name, data in self.arrays.items()}
        return SymbolBlock(self.model, self.inputs, arrays)

    def recorded_shape(self, name: str) -> Shape | None:
        return self.model.label(self._variables[name]).shape

    def dtype(self, name: str) -> DType:
        """The one that the file records for an input, or the kind of float that the weights imply.

        Positions and masks among the arrays say nothing of the data that they meet.
        """
        known = self.model.dtypes({name: data.dtype for name, data in self.arrays.items()})
        variable = self._variables[name]
        dtype = infer_dtypes(self.model.graph, known).get(variable, FLOAT32)
        return dtype if variable in known or dtype.kind == "f" else FLOAT32

    def types(self, inputs: Mapping[str, ArrayType]) -> dict[Value, ArrayType]:
        """Those of all the values that follow from the types of these inputs."""
        known: dict[str, Data | ArrayType] = {**self.arrays, **inputs}
        shapes = {name: kind.shape for name, kind in known.items()}
        return self.model.infer_types(shapes, {name: kind.dtype for name, kind in known.items()})

    def fits(self, inputs: Mapping[str, ArrayType]) -> bool:
        try:
            self.types(inputs)
        except MXNetError:
            return False
        return True

    def example_shape(self) -> Shape | None:
        """A usual shape that fits the weights of a model with one input, as a hint for its user."""
        if len(self.inputs) != 1 or self.missing:
            return None
        [name], shapes = self.inputs, [data.shape for data in self.arrays.values()]
        usual: list[Shape]
        if any(len(shape) == 4 for shape in shapes):
            usual = [(1, channels, width, width) for channels in (3, 1) for width in _USUAL_WIDTHS]
        else:
            usual = [(1, shape[1]) for shape in shapes if len(shape) == 2]
        dtype = self.dtype(name)
        for shape in usual:
            with suppress(MXNetError):
                first = self.types({name: ArrayType(shape, dtype)}).get(self.model.graph.outputs[0])
                if first is None or first.shape[:1] == (1,):  # or a reshape made up for the size
                    return shape
        return None


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) == len(names):
        return names
    return [f"{name}_{index}" for index, name in enumerate(names)]


def _in_order(names: list[str]) -> list[str]:
    """`export` numbers the inputs, but MXNet writes them in the order of their first use."""
    if all(name.startswith("data") and name[4:].isdecimal() for name in names):
        return sorted(names, key=lambda name: int(name[4:]))
    return names
