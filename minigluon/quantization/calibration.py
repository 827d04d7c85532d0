"""Running the float network on real data, one batch at a time, to see what its tensors hold."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as onp

from minigluon.core import tree
from minigluon.core.array import as_array, ndarray
from minigluon.core.device import current_device
from minigluon.core.errors import ArgumentError
from minigluon.core.types import Data
from minigluon.graph.faces import plain
from minigluon.graph.ir import Node, Value
from minigluon.ops import window
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import as_rows
from minigluon.ops.quantized_ranges import is_range
from minigluon.quantization.channels import Channels
from minigluon.quantization.collectors import CalibrationCollector, Range
from minigluon.quantization.layers import MATMULS, WITH_WEIGHTS
from minigluon.quantization.network import Network, Watcher, nodes_in
from minigluon.quantization.plan import Plan, convolution_results

_KEPT_BATCHES, _KEPT_SAMPLES = 4, 16
_STORING = 32  # a result's cost in multiplications, besides its sum


class Batches:
    """The fields of each batch of `data`. The first is known at once; iterate over them once.

    Of an iterator that has fields of all the `names`, it takes those, in that order.
    """

    def __init__(self, data: Iterable[Any], limit: int | None, names: Sequence[str] = ()) -> None:
        if hasattr(data, "shape"):
            raise TypeError(
                "calib_data must give batches: pass a DataLoader, or a list such as [x]"
            )
        if limit is not None and (not isinstance(limit, int | onp.integer) or limit < 1):
            raise ArgumentError(f"num_calib_batches is {limit!r}; expected at least 1, or None")
        self.limit, self._length = limit, len(data) if isinstance(data, Sized) else None
        self._rest: Iterator[Sequence[Any]] = map(_fields_of, data)
        provided = [name for name, *_ in getattr(data, "provide_data", None) or ()]
        if names and set(names) <= set(provided):
            self._rest = ([fields[provided.index(n)] for n in names] for fields in self._rest)
        first = next(self._rest, None)
        if first is None:
            advice = "; if it has been read before, reset() it" if hasattr(data, "reset") else ""
            raise ArgumentError(f"calib_data holds no samples{advice}")
        self.first = first

    @property
    def count(self) -> int | None:
        """How many there are, if that is known."""
        return min(filter(None, (self.limit, self._length)), default=None)

    def __iter__(self) -> Iterator[Sequence[Any]]:
        return itertools.islice(itertools.chain([self.first], self._rest), self.limit)


def _fields_of(batch: Any) -> Sequence[Any]:
    fields = batch.data if hasattr(batch, "label") else batch  # an mx.io.DataBatch
    return fields if isinstance(fields, list | tuple) else [fields]


def as_input(field: Any) -> Any:
    """A field as plain arrays in the default device's memory. Nested ones stay nested."""
    if field is None:
        return None
    arrays, structure = tree.flatten(field)
    device = current_device()
    near = (x if x.device.memory == device.memory else x.to_device(device) for x in arrays)
    return tree.unflatten(structure, map(plain, near)) if arrays else as_array(field)


@dataclass
class Calibration:
    ranges: dict[Value, Range] = field(default_factory=dict)
    # For a layer, the mean of what each weight of a filter is multiplied by.
    means: dict[Node, Data] = field(default_factory=dict)
    channels: dict[Node, Channels] = field(default_factory=dict)  # of a layer's input
    results: dict[Value, Channels] = field(default_factory=dict)  # of convolutions
    work: dict[Node, float] = field(default_factory=dict)  # roughly, a layer's multiplications
    samples: list[list[ndarray]] = field(default_factory=list)  # the first few batches


def calibrate(
    network: Network,
    plan: Plan,
    names: Mapping[Value, str],
    collector: CalibrationCollector,
    batches: Iterable[Sequence[ndarray]],
    count: int | None,
) -> Calibration:
    """A tensor that is all zeros, or in a branch that the data never takes, gets no range."""
    from tqdm.auto import tqdm  # noqa: PLC0415 (slow to import)

    makers = {value: node.op for node in nodes_in(network.graph) for value in node.outputs}
    result, seen, visits = Calibration(), set[Value](), dict[Node, int]()
    number = 0

    def observe(value: Value, array: ndarray) -> None:
        low, high = float(array.min()), float(array.max())
        if not math.isfinite(low + high):
            raise ArgumentError(
                f"in calibration batch {number}, the input of layer '{plan.ends[value].scope}' "
                f"ranges from {low} to {high}; expected finite values"
            )
        seen.add(value)
        op = makers.get(value)
        op_name = "null" if op is None else op.spellings[0].name if op.spellings else op.name
        collector.collect(names[value], op_name, array.as_nd_ndarray())

    def average(layer: Node, array: ndarray) -> None:
        before, rows = visits.get(layer, 0), array.size
        visits[layer] = before + rows
        mean = _mean_input(layer, onp.asarray(array))
        result.means[layer] = (result.means.get(layer, 0) * before + mean * rows) / visits[layer]
        result.channels[layer] = Channels.of(layer, onp.asarray(array)).joined(
            result.channels.get(layer)
        )

    def survey(layer: Node, value: Value, array: ndarray) -> None:
        channels = Channels.of(layer, onp.asarray(array))
        result.results[value] = channels.joined(result.results.get(value))

    depths = {
        layer: math.prod(network.weights[layer.inputs[1]].shape[1:])
        for layer in plan.layers
        if layer.op in WITH_WEIGHTS
    }

    def measure(layer: Node, array: ndarray) -> None:
        depths[layer] = array.shape[-2 if layer.attrs.get("transpose_a") else -1]

    def count_work(layer: Node, array: ndarray) -> None:
        work = array.size * (depths.get(layer, 0) + _STORING)
        result.work[layer] = result.work.get(layer, 0) + work

    watchers: list[tuple[Value, Watcher]] = [(v, functools.partial(observe, v)) for v in plan.ends]
    for layer in plan.layers:
        if layer.op in WITH_WEIGHTS:
            watchers.append((layer.inputs[0], functools.partial(average, layer)))
        elif layer.op in MATMULS:
            watchers.append((layer.inputs[0], functools.partial(measure, layer)))
        watchers.append((layer.output, functools.partial(count_work, layer)))
    for layer, value in convolution_results(network.graph, plan.layers).items():
        if value not in plan.ends:
            watchers.append((value, functools.partial(survey, layer, value)))
    collector.include_layers = tensor_names(plan, names)
    run, samples = network.runner(watchers), result.samples
    for inputs in tqdm(batches, "Calibrating", count, leave=False, unit="batch", disable=None):
        if all(array.size for array in inputs):
            run(inputs)
            if _is_worth_keeping(inputs, samples):
                samples.append([array.detach().copy() for array in inputs])
        number += 1
    if not samples:
        raise ArgumentError("calib_data holds no samples")
    ranges = collected_ranges(collector)
    found = {value: ranges[names[value]] for value in seen if names[value] in ranges}
    if seen and not found:
        raise ArgumentError(f"the collector gave a range for none of {collector.include_layers}")
    result.ranges = {value: ends for value, ends in found.items() if any(ends)}
    return result


def _is_worth_keeping(batch: Sequence[ndarray], kept: Sequence[Sequence[ndarray]]) -> bool:
    """To measure errors on. Among a few samples, one that is unusually sensitive, or unusually
    tame, would decide. With enough of them, a batch of other sizes is not worth its compilation.
    """
    if sum(math.prod(each[0].shape[:1]) for each in kept) < _KEPT_SAMPLES:
        return True
    return len(kept) < _KEPT_BATCHES and [x.type for x in batch] == [x.type for x in kept[0]]


def tensor_names(plan: Plan, names: Mapping[Value, str]) -> list[str]:
    """The names of the tensors that need a range, in the network's order."""
    return [name for value, name in names.items() if value in plan.ends]


def collected_ranges(collector: CalibrationCollector) -> dict[str, Range]:
    """What a collector has found, checked."""
    found = collector.post_collect()
    ranges = {}
    for name, ends in (collector.min_max_dict if found is None else found).items():
        low, high = (float(onp.asarray(end).item()) for end in ends)
        if not is_range(low, high):
            raise ArgumentError(
                f"the range of {name!r} is {low} to {high}; expected two finite numbers in order"
            )
        ranges[name] = low, high
    return ranges


def _mean_input(layer: Node, x: Data) -> Data:
    """(features,) for a dense layer; (channels, taps) for a convolution, with padding as zeros."""
    if layer.op is not convolution:
        return onp.asarray(as_rows(x, layer.attrs["flatten"]).mean(0, onp.float64))
    axes = window.slides(x.shape, **layer.attrs)
    image = window.padded(x.mean(0, keepdims=True), axes)[0]
    pixels = tuple(range(1, image.ndim))
    return onp.stack([image[seen].mean(pixels, onp.float64) for _, seen in window.taps(axes)], 1)
