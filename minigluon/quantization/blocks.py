"""`quantize_net`: from a block to a converter, and from what it writes to a block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from minigluon import np
from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.device import HOST, Device, current_device, resolve_device
from minigluon.core.errors import ArgumentError
from minigluon.core.state import modes
from minigluon.formats.mxnet.model import Model
from minigluon.graph.ir import Node
from minigluon.nn.block import Block
from minigluon.nn.export import capture
from minigluon.nn.hybridize.cache import signature_of
from minigluon.nn.symbol_block import SymbolBlock
from minigluon.quantization import report
from minigluon.quantization.calibration import Batches, as_input
from minigluon.quantization.choice import choose_forms
from minigluon.quantization.conversion import Writer
from minigluon.quantization.converter import Converter
from minigluon.quantization.forms import FLOAT
from minigluon.quantization.network import Network
from minigluon.quantization.options import FULL, TENSOR_WISE, Options
from minigluon.quantization.preparation import without_foreign_bodies

FEW_BATCHES = 16  # that are read, unless more are asked for, if no range needs them


def quantize_net(
    network: Block,
    quantized_dtype: str = "auto",
    quantize_mode: str = FULL,
    quantize_granularity: str = TENSOR_WISE,
    exclude_layers: Sequence[str] | None = None,
    exclude_layers_match: Sequence[str] | None = None,
    exclude_operators: Sequence[str] | None = None,
    calib_data: Iterable[Any] | None = None,
    data_shapes: Sequence[Any] | None = None,
    calib_mode: str = "none",
    num_calib_batches: int | None = None,
    device: Device | None = None,
    LayerOutputCollector: Any = None,
    logger: Any = None,
    *,
    percentile: float | None = None,
    max_error: float | None = None,
    ctx: Device | None = None,
) -> QuantizedBlock:
    """A new block whose layers compute in INT8. `network` stays as it is.

    With `calib_data`, each layer gets the fastest form that keeps the outputs within `max_error`.
    An `AccuracyWarning` names the layers at fault if the other arguments do not allow that.

    Args:
        quantized_dtype: Of activations. "auto" is "uint8" where that gives finer steps, with a
            zero point if need be, and "int8" elsewhere. Weights are always int8.
        quantize_mode: "full", if it is given, converts all that has an INT8 form, whatever the
            error. "smart" leaves embeddings and products of activations in float. Left out, it
            leaves only the latter.
        quantize_granularity: "tensor-wise", if it is given, makes the units of a dense layer share
            one weight scale. Otherwise each has its own, as every convolution filter does.
        exclude_layers: Paths of blocks to leave in float, such as "features.0", or names from
            the report.
        exclude_layers_match: Regular expressions that find such paths.
        exclude_operators: MXNet's names, such as "Convolution", "FullyConnected" or "Pooling".
        calib_data: Batches, such as a `DataLoader`. Fields after the network's inputs are ignored.
        data_shapes: The shape of each input. It is needed without `calib_data`, or if fields of
            a batch are to fill optional arguments of `forward`.
        calib_mode: How each activation gets the range outside which it saturates. "none" finds one
            for each row at run time. "naive" takes the extremes of the calibration data; "entropy",
            "mse" and "percentile" cut off outliers; "custom" asks `LayerOutputCollector`.
        LayerOutputCollector: An instance of a subclass of `CalibrationCollector`.
        logger: Is told which layers are quantized and which tensors are calibrated.
        percentile: The share of the magnitudes that "percentile" keeps; by default 99.99.
        max_error: The limit for the outputs' relative error, as `Report.error` measures it. With
            `math.inf`, nothing is measured. By default it is 0.1, but an error of up to 0.2 that is
            spread over many convolutions only gets a warning.
    """
    options = Options(
        quantized_dtype,
        quantize_mode,
        quantize_granularity,
        exclude_layers,
        exclude_layers_match,
        exclude_operators,
        calib_mode,
        LayerOutputCollector,
        percentile,
        logger,
        max_error,
    )
    with device_for(network, device or ctx):
        recipe = recipe_for(network, options, calib_data, data_shapes, num_calib_batches)
        choose_forms(recipe.converter)
        return QuantizedBlock(recipe)


@dataclass
class Recipe:
    """All that makes one INT8 block."""

    converter: Converter
    sample: list[ndarray]  # the inputs of the first batch
    in_float: Mapping[Node, str] = field(default_factory=dict)  # more layers, with the reason
    device: Device = field(default_factory=current_device)

    def writer(self) -> Writer:
        return self.converter.writer(self.converter.forms | dict.fromkeys(self.in_float, FLOAT))


def device_for(network: Block, device: Device | None) -> Device:
    """Return the device asked for, or else the network's GPU, if it is on one."""
    params = network.collect_params().values() if isinstance(network, Block) else ()
    gpus = (own for param in params for own in param._devices if own.memory != HOST)
    return resolve_device(device or next(gpus, None))


def recipe_for(
    network: Block,
    options: Options,
    calib_data: Iterable[Any] | None = None,
    data_shapes: Sequence[Any] | None = None,
    num_calib_batches: int | None = None,
) -> Recipe:
    """Trace `network`, and calibrate it if there is data."""
    if not isinstance(network, Block):
        raise TypeError(f"expected a block, got {type(network).__name__}; see quantize_model")
    if calib_data is None and options.calib_mode != "none":
        raise ArgumentError(f"calib_mode={options.calib_mode!r} needs calib_data")
    if any(isinstance(shape, Integral) for shape in data_shapes or ()):
        raise ArgumentError(f"data_shapes lists a shape for each input; write [{data_shapes}]")
    has_data = calib_data is not None
    if calib_data is None:
        if not data_shapes:
            raise ArgumentError("quantize_net needs calib_data or data_shapes to trace the network")
        calib_data = [[_zeros(shape) for shape in data_shapes]]
    batches = Batches(calib_data, num_calib_batches)
    if options.calib_mode == "none":
        batches.limit = batches.limit or FEW_BATCHES
    with modes(recording=False, training=False):
        model, arrays, sample, inputs = traced_on(network, batches, len(data_shapes or ()))
        converter = Converter(model, arrays, options)
        if has_data:
            converter.calibrate(inputs, batches.count)
        return Recipe(converter, sample)


def traced_on(
    network: Block, batches: Batches, count: int = 0
) -> tuple[Model, dict[str, ndarray], list[ndarray], Iterator[list[ndarray]]]:
    """The network's graph and weights, and the graph's inputs: the first batch's, then each one's.

    `count` is how many of a batch's fields are arguments; by default, those that `forward` needs.
    """
    count = count or network._count_inputs(len(batches.first))

    def arguments(fields: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(as_input, fields[:count]))

    sample, signature = signature_of(arguments(batches.first), {})
    model, arrays = capture(network, signature)
    return (
        replace(model, graph=without_foreign_bodies(model.graph)),
        {name: as_input(array) for name, array in arrays.items()},
        [array.detach().copy() for array in sample],
        (tree.flatten(arguments(fields))[0] for fields in batches),
    )


def _zeros(description: Any) -> ndarray:
    """From a shape, a name and a shape, or anything with a shape and a dtype, like a `DataDesc`."""
    shape = getattr(description, "shape", description)
    if len(shape) == 2 and isinstance(shape[0], str):
        shape = shape[1]
    return np.zeros(shape, getattr(description, "dtype", None))


class NetworkBlock(SymbolBlock):
    """Runs a network with copies of its weights, of which those named in `frozen` cannot train."""

    def __init__(self, network: Network, recipe: Recipe, frozen: set[str] | None) -> None:
        model, arrays = network.as_model(recipe.converter.model)
        model.frozen = model.frozen if frozen is None else frozen
        super().__init__(model, [value.name for value in network.graph.inputs])
        self.load_dict(arrays, recipe.device)
        self._recipe = recipe
        with modes(recording=False, training=False):
            self(*recipe.sample)  # so that it can be exported at once


class QuantizedBlock(NetworkBlock):
    """What `quantize_net` returns: a `SymbolBlock` in INT8 that can say what was done."""

    def __init__(self, recipe: Recipe) -> None:
        with modes(recording=False), recipe.device:
            network = recipe.writer().write()
        super().__init__(network, recipe, frozen=None)

    def report(self, *inputs: Any) -> report.Report:
        """Each layer's form, range, error against float32 and time, and why it is no faster.

        They are measured now, on the arguments of one call; by default the first calibration batch.
        """
        recipe = self._recipe
        with modes(recording=False, training=False), recipe.device:
            arrays = tree.flatten(tuple(map(as_input, inputs)))[0] or recipe.sample
            return report.measure(self, recipe.converter, recipe.writer(), recipe.in_float, arrays)
