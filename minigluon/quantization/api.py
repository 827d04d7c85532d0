"""`quantize_net`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from minigluon.core.device import Device, resolve_device
from minigluon.nn.block import Block
from minigluon.quantization.blocks import QuantizedBlock, recipe_for
from minigluon.quantization.converter import Options


def quantize_net(
    network: Block,
    quantized_dtype: str = "auto",
    quantize_mode: str = "full",
    quantize_granularity: str = "tensor-wise",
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
    ctx: Device | None = None,
) -> QuantizedBlock:
    """A new block whose layers compute in INT8. `network` stays as it is.

    Args:
        quantized_dtype: Of activations. "auto" is "uint8" where nothing is negative, and "int8"
            elsewhere. Weights are always int8.
        quantize_mode: "full" converts all that has an INT8 form. "smart" converts convolutions,
            dense layers and what lies between them, and leaves embeddings and batch products.
        quantize_granularity: "channel-wise" gives each unit of a dense layer its own weight
            scale, as every convolution filter has.
        exclude_layers: Paths of blocks to leave in float, such as "features.0".
        exclude_layers_match: Regular expressions that find such paths.
        exclude_operators: MXNet's names, such as "Convolution", "FullyConnected" or "Pooling".
        calib_data: Batches, such as a `DataLoader`. Fields after the network's inputs are ignored.
        data_shapes: The shape of each input. It is needed without `calib_data`, or if fields of
            a batch are to fill optional arguments of `forward`.
        calib_mode: How each activation gets the range outside which it saturates. "none" finds it
            on every call. "naive" takes the extremes of the calibration data; "entropy", "mse" and
            "percentile" cut off outliers; "custom" asks `LayerOutputCollector`.
        LayerOutputCollector: An instance of a subclass of `CalibrationCollector`.
        logger: Is told which layers are quantized and which tensors are calibrated.
        percentile: The share of the magnitudes that "percentile" keeps; by default 99.99.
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
    )
    with resolve_device(device, ctx):
        recipe = recipe_for(network, options, calib_data, data_shapes, num_calib_batches)
        return QuantizedBlock(recipe)
