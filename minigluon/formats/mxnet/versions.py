"""The nodes of all MXNet versions, put into the one form that is read from there on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from minigluon.formats.mxnet import attributes
from minigluon.formats.mxnet.model import PLAIN_HINTS, VARIABLE, Label
from minigluon.formats.mxnet.synonyms import SYNONYMS
from minigluon.graph.ir import Value
from minigluon.ops.window import CHANNELS_LAST

UNVERSIONED = 800  # files have had a version since 0.9
_IN_NUMPY_MODE = (
    "all any copy diag diagflat diagonal dot max min moveaxis prod roll squeeze trace transpose"
)
# Operators that are the same as another, once their attributes have its names.
RENAMED = {
    **SYNONYMS,
    "CuDNNBatchNorm": "BatchNorm",
    **{f"{name}_v1": name for name in ("BatchNorm", "Convolution")},
    "_MaximumScalar": "_maximum_scalar",
    "_MinimumScalar": "_minimum_scalar",
    "_contrib_SparseEmbedding": "Embedding",
    "_zeros_without_dtype": "_zeros",
    "_npi_advanced_indexing_multiple": "gather_nd",
    "_npi_concatenate": "Concat",
    "_npi_stack": "stack",
    **{f"_np_{name}": f"_npi_{name}" for name in _IN_NUMPY_MODE.split()},
}
_RENAMED_ATTRIBUTES = {
    "SoftmaxActivation": {"type": "mode"},
    "_npi_around": {"decimal": "decimals"},  # MXNet writes a name that it cannot read
    "_npi_concatenate": {"axis": "dim"},
    "_npi_pad": {"constant_value": "constant_values"},
    **{name: {"is_ascend_s": "is_ascend"} for name in ("sort", "argsort")},
}
_WINDOWED = ("Convolution", "Deconvolution", "Pooling")

Add = Callable[[Label, Sequence[Value]], Sequence[Value]]


def text_of(item: dict[str, Any]) -> dict[str, str]:
    """A node's attributes. Beside the `param` of the oldest files, `attr` holds only hints."""
    middle = item.get("attr", {})
    if "param" in item:
        middle = {k if k in PLAIN_HINTS else f"__{k.strip('_')}__": v for k, v in middle.items()}
    return {**item.get("param", {}), **middle, **item.get("attrs", {})}


class Upgrader:
    """Stands between a file's nodes and `add`, which puts one into the graph.

    A -1 in the shape of `_zeros`, or outside NumPy mode a 0, is a size that follows from its
    consumer: the batch size of a recurrent state. It becomes 1. Arithmetic then broadcasts it, and
    the operators that do not are given a broadcast copy.
    """

    def __init__(self, add: Add, version: int, numpy_mode: bool) -> None:
        self._add, self._version, self._numpy_mode = add, version, numpy_mode
        self._open_axes: dict[Value, tuple[int, ...]] = {}

    def add(self, label: Label, inputs: Sequence[Value], /) -> Sequence[Value]:
        if names := _RENAMED_ATTRIBUTES.get(label.operator):
            label = replace(label, text={names.get(k, k): v for k, v in label.text.items()})
        if label.operator in RENAMED:
            label = replace(label, operator=RENAMED[label.operator])
        if label.operator != VARIABLE and self._version < 905:
            label, inputs = self._from_the_first_years(label, inputs)
        if label.operator.startswith("_sg_mkldnn_selfatt_") and self._version < 20000:
            label = _interleaved(label)
        if label.operator == "_split_v2" and label.text.get("indices") == "[]":
            label = _unevenly(label)
        if label.operator == "GroupNorm" and self._version < 20000:
            return self._scaled_by_group(label, inputs)
        if label.operator in _WINDOWED and label.text.get("layout") in CHANNELS_LAST:
            return self._channels_first(label, inputs)
        if label.operator == "Concat" and label.text.get("dim") == "None":  # it flattens them first
            flattening = Label(f"{label.name}_input", "_npx_reshape", {"newshape": "(-1,)"})
            inputs = [self._add(flattening, [value])[0] for value in inputs]
            label = replace(label, text=label.text | {"dim": "0"})
        if not self._open_axes.keys().isdisjoint(inputs):
            inputs = [self._widened(label, inputs, index) for index in range(len(inputs))]
        if label.operator not in ("_zeros", "_ones", "_full"):
            return self._add(label, inputs)
        shape = attributes.from_mxnet(label.text.get("shape", "()"))
        shape = shape if isinstance(shape, tuple) else (shape,)
        unknown = (-1,) if self._numpy_mode else (-1, 0)
        if not (axes := tuple(axis for axis, size in enumerate(shape) if size in unknown)):
            return self._add(label, inputs)
        known = attributes.to_mxnet(tuple(1 if size in unknown else size for size in shape))
        outputs = self._add(replace(label, text=label.text | {"shape": known}), inputs)
        self._open_axes[outputs[0]] = axes
        return outputs

    def _from_the_first_years(
        self, label: Label, inputs: Sequence[Value]
    ) -> tuple[Label, Sequence[Value]]:
        text = dict(label.text)
        if label.operator in ("argmax", "argmin") and text.get("axis") == "-1":
            del text["axis"]  # it meant all axes
        if label.operator == "BatchNorm" and len(inputs) == 3:
            for role in ("mean", "var"):
                variable = Label(f"{label.name}_moving_{role}", VARIABLE, {})
                inputs = [*inputs, *self._add(variable, ())]
        if self._version <= UNVERSIONED:
            text = {name: _signed(value) for name, value in text.items()}
        return label if text == label.text else replace(label, text=text), inputs

    def _scaled_by_group(self, label: Label, inputs: Sequence[Value]) -> Sequence[Value]:
        """1.x's GroupNorm has a gamma and a beta for each group, and 2.0's for each channel."""
        text = {"eps": "1e-5"} | label.text
        shape = {"shape": f"(0, {text.pop('num_groups', 1)}, -1)"}
        if not attributes.from_mxnet(text.get("output_mean_var", "0")):
            text.pop("output_mean_var", None)
        [x] = self._add(Label(f"{label.name}_groups", "Reshape", shape), inputs[:1])
        [y] = self._add(Label(f"{label.name}_norm", "InstanceNorm", text), [x, *inputs[1:]])
        return self._add(Label(label.name, "reshape_like", {}), [y, inputs[0]])

    def _channels_first(self, label: Label, inputs: Sequence[Value]) -> Sequence[Value]:
        """The operator between transposes. A weight has the layout of the data."""

        def transposed(name: str, value: Value, *axes: int) -> Value:
            text = {"axes": attributes.to_mxnet(axes)}
            return self._add(Label(name, "transpose", text), [value])[0]

        text = dict(label.text)
        last = len(text.pop("layout")) - 1
        moved = [
            transposed(f"{label.name}_input{index}", value, 0, last, *range(1, last))
            for index, value in enumerate(inputs[:2])
        ]
        [y] = self._add(Label(f"{label.name}_nc", label.operator, text), [*moved, *inputs[2:]])
        return [transposed(label.name, y, 0, *range(2, last + 1), 1)]

    def _widened(self, label: Label, inputs: Sequence[Value], index: int) -> Value:
        value, axes = inputs[index], self._open_axes.get(inputs[index])
        like = next((other for other in inputs if other not in self._open_axes), None)
        if axes is None or like is None:
            return value
        if label.operator in ("RNN", "_foreach") and len(axes) == 1:
            theirs: tuple[int, ...] = (1,)  # the data is (time, batch, ...)
        elif label.operator in ("Concat", "concat", "stack", "where"):
            theirs = axes
        else:
            return value
        text = {"lhs_axes": attributes.to_mxnet(axes), "rhs_axes": attributes.to_mxnet(theirs)}
        widening = Label(f"{label.name}_input{index}", "broadcast_like", text)
        return self._add(widening, [value, like])[0]


def _interleaved(label: Label) -> Label:
    """2.0 has given the names of 1.x's fused attention to operators with another layout."""
    if attributes.from_mxnet(label.text.get("quantized", "False")):
        return Label(label.name, label.operator, label.text | {"interleaved": "True"})
    operator = label.operator.replace("_sg_mkldnn", "_contrib_interleaved_matmul")
    return Label(label.name, operator, {k: v for k, v in label.text.items() if k == "heads"})


def _unevenly(label: Label) -> Label:
    """2.0 writes `split` and `array_split` alike. Our own `split` has its indices as "()"."""
    text = {name: value for name, value in label.text.items() if name != "indices"}
    return replace(label, operator="_npi_array_split", text=text)


def _signed(text: str) -> str:
    """Shapes were unsigned 32-bit numbers, so that -1 was printed as 4294967295."""
    value = attributes.from_mxnet(text)
    if not isinstance(value, tuple) or not any(type(n) is int and n >= 2**31 for n in value):
        return text
    return attributes.to_mxnet(tuple(n - 2**32 if n >= 2**31 else n for n in value))
