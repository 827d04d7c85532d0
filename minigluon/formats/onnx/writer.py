"""From a graph and its weights to an ONNX file."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper, shape_inference

from minigluon.core.errors import ArgumentError, UnsupportedError
from minigluon.core.files import PathLike, is_stream, replacing
from minigluon.core.types import ArrayType, Data
from minigluon.formats.onnx import rules as _rules  # noqa: F401 (fills the table)
from minigluon.formats.onnx.builder import Builder, Tensor
from minigluon.formats.onnx.free_axes import Axis, Probes
from minigluon.formats.onnx.lowering import Lowering
from minigluon.formats.onnx.qdq import in_qdq_form
from minigluon.formats.onnx.ties import untied
from minigluon.formats.onnx.translator import Translator
from minigluon.formats.validation import write_values
from minigluon.graph.ir import Graph, Value

OPSET, IR_VERSION = 18, 8
_MOST_BYTES = 2**31 - 2**26  # of weights in a protocol buffer, with room for the nodes
_INLINE = 1024  # bytes up to which a constant stays in the model's own file
_ALIGNMENT = 64


@dataclass
class Interface:
    """A model's ends. Axes are numbered by the position of their input in `inputs`."""

    inputs: dict[str, ArrayType]  # with the types of an example
    outputs: list[str]
    free: dict[Axis, str] = field(default_factory=dict)  # the axes that take any size, with names
    lenient: bool = False  # some of them may stay fixed, if they must


@dataclass
class Converted:
    """A model without its constants, which join it when it is saved."""

    model: ModelProto
    constants: dict[str, Data]


def convert(graph: Graph, interface: Interface, weights: Mapping[Value, Data]) -> Converted:
    """The inputs of `graph` are the interface's, and then the weights."""
    types = [*interface.inputs.values(), *(ArrayType(x.shape, x.dtype) for x in weights.values())]
    lowering = Lowering(in_qdq_form(graph), types)
    lowered, probes = lowering.graph, Probes(lowering, interface.free, interface.lenient)

    g = Builder([*interface.inputs, *interface.outputs])
    starts = dict(zip(interface.inputs, lowered.inputs, strict=False))
    inputs = [Tensor(g, name, v.type.dtype, probes.layout(v)) for name, v in starts.items()]
    constants = [g.constant(data, value.name) for value, data in weights.items()]
    translator = Translator(g, probes, lowering.origins)
    results = translator.run(lowered, [*inputs, *constants])
    if translator.unsupported:
        raise UnsupportedError(
            f"these operators have no ONNX form: {', '.join(translator.unsupported)}. Export the "
            "part of the model before them, and run them on its outputs"
        )
    ends = starts | dict(zip(interface.outputs, lowered.outputs, strict=True))
    dimensions = {name: probes.dimensions(value) for name, value in ends.items()}
    outputs = dict(zip(interface.outputs, results, strict=True))
    proto, reads = g.finish("model", inputs, outputs, dimensions)
    stored, copies = untied({name: x for name, x in g.constants.items() if name in reads})
    for node in copies:
        proto.node.insert(0, node)
    model = helper.make_model(
        proto,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="minigluon",
    )
    return Converted(model, stored)


def save(converted: Converted, path: PathLike, *, apart: bool, with_types: bool) -> None:
    """Write the model; with `apart`, or if they need it, its weights go to a file beside it.

    That file is named after its content, so the previous model stays whole until the new one is.
    Runtimes look for it beside the path that they are given, so a link and its target each get one.
    """
    target, model, constants = Path(os.path.realpath(path)), converted.model, converted.constants
    large = {name: x for name, x in constants.items() if x.nbytes > _INLINE}
    apart = bool(large) and (apart or sum(x.nbytes for x in constants.values()) > _MOST_BYTES)
    if apart and is_stream(path):
        raise ArgumentError(f"the weights go to a file of their own, so '{path}' must be a file")
    digest = hashlib.sha256()
    for data in large.values() if apart else ():
        write_values(digest.update, data)
    beside = f"{target.name}.{digest.hexdigest()[:16]}.data"
    folders = {target.parent, Path(os.fsdecode(path)).parent.resolve()}
    small = (numpy_helper.from_array(x, name) for name, x in constants.items() if name not in large)
    model.graph.initializer.extend([*small, *_references(large, beside)])
    if with_types:
        model = shape_inference.infer_shapes(model, data_prop=True)
    with replacing(path) as file:
        _write_model(file, model, {} if apart else large)
        file.flush()
        for folder in folders if apart else ():
            with replacing(folder / beside) as weights:
                for data in large.values():
                    write_values(weights.write, data)
                    weights.write(bytes(-data.nbytes % _ALIGNMENT))
    outdated = re.compile(re.escape(target.name) + r"\.[0-9a-f]{16}\.data")
    with suppress(OSError):
        for other in (other for folder in folders for other in folder.iterdir()):
            if other.name != beside and outdated.fullmatch(other.name):
                other.unlink()


def _write_model(file: BinaryIO, model: ModelProto, inlined: Mapping[str, Data]) -> None:
    """Write the last initializers with their values, which protobuf would copy several times."""
    del model.graph.initializer[len(model.graph.initializer) - len(inlined) :]
    heads = []
    for name, data in inlined.items():
        start = _tensor(name, data).SerializeToString()
        start += _field(TensorProto.RAW_DATA_FIELD_NUMBER, data.nbytes)
        heads.append(_field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + data.nbytes) + start)
    graph = model.graph.SerializeToString()
    size = len(graph) + sum(map(len, heads)) + sum(data.nbytes for data in inlined.values())
    model.ClearField("graph")
    file.write(model.SerializeToString() + _field(ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
    for head, data in zip(heads, inlined.values(), strict=True):
        file.write(head)
        write_values(file.write, data)


def _field(number: int, size: int) -> bytes:
    """The start of a protobuf field of `size` bytes: its tag, then the size in 7-bit groups."""
    groups = [size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def _tensor(name: str, data: Data) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(data.dtype)
    return TensorProto(name=name, dims=data.shape, data_type=kind)


def _references(arrays: Mapping[str, Data], location: str) -> Sequence[TensorProto]:
    """Tensors that lie one after another in the file `location`."""
    tensors, offset = [], 0
    for name, data in arrays.items():
        tensor = _tensor(name, data)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": data.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        tensors.append(tensor)
        offset += data.nbytes + -data.nbytes % _ALIGNMENT
    return tensors
