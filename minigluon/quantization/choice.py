"""Giving each layer the fastest form with which the network's outputs stay close to float.

The cheap choices follow from calibration's statistics. The network is then run. Only if it is too
far off is each layer's effect measured, and the layers that cost most accuracy for the time that
they save take slower forms.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.random import Stream
from minigluon.core.state import modes
from minigluon.core.types import Data
from minigluon.formats.mxnet.model import Model, flat_structure
from minigluon.graph.ir import Node
from minigluon.graph.source import warn
from minigluon.nn.symbol_block import SymbolBlock
from minigluon.ops.convolution import convolution
from minigluon.ops.indexing import embedding
from minigluon.ops.standardization import layer_norm
from minigluon.quantization.converter import Converter
from minigluon.quantization.fidelity import Yardstick
from minigluon.quantization.forms import DYNAMIC, FLOAT, WEIGHTS, Form, Kind
from minigluon.quantization.layers import mixing_products
from minigluon.quantization.network import nodes_in
from minigluon.quantization.scheme import step_for
from minigluon.quantization.smoothing import Smoothing, rounding_noise

_SMALL_NOISE = 0.015  # in one layer's result
_WORTH_SMOOTHING = 1.5  # the factor by which it must lessen a convolution's noise, and the error
_WORTH_MEASURING = 1.5  # how much worse a batch must be, for all effects to be measured anew on it
_TOLERATED = 3  # an error so many times below the limit is left alone
_MOST_ELEMENTS = 1 << 23  # of float outputs, after which no more batches are compared
_MARGIN = 0.9  # by which to aim below the limit, since effects do not add exactly
_LENIENCE = 2  # times the default limit, up to which a widely spread error only gets a warning
_CULPRIT = 1 / 4  # the share of the squared error that is worth mending in any case
_NAMED_LAYERS = 5


class AccuracyWarning(UserWarning):
    """A quantized network is far from the float one, may be, or was hardly quantized."""


def _estimated_form(converter: Converter, layer: Node, smoothing: Smoothing) -> Form:
    form, seen = converter.forms[layer], converter.calibration.channels[layer]
    is_dense, dtype = layer.op is not convolution, converter.options.quantized_dtype
    if is_dense and (form == DYNAMIC or smoothing.common is not None):
        return Form(Kind.DYNAMIC, smoothed=True)
    span = converter.calibration.ranges.get(layer.inputs[0]) or seen.range
    steps = step_for(span, dtype), step_for(smoothing.range, dtype) * smoothing.factor
    plain, smoothed = rounding_noise(layer, converter.network.weights, seen, steps)
    if plain <= _SMALL_NOISE:
        return form
    if is_dense:
        return Form(Kind.DYNAMIC, smoothed=True)
    return Form(form.kind, smoothed=plain > _WORTH_SMOOTHING * smoothed)


def estimate_forms(converter: Converter) -> None:
    """Smooth the inputs that rounding would damage, and give such dense layers dynamic scales."""
    for layer, smoothing in converter.smoothings.items():
        converter.forms[layer] = _estimated_form(converter, layer, smoothing)


def _results(run: Callable[[Sequence[ndarray]], Any], batch: Sequence[ndarray]) -> list[Data]:
    """Every run draws the same random numbers, so that those count as no error."""
    with modes(recording=False, training=False, stream=Stream()):
        return [x.asnumpy() for x in tree.flatten(run(batch))[0]]


class Trials:
    """Runs the network on sample batches with its layers in given forms, and compares."""

    def __init__(self, converter: Converter, batches: Sequence[Sequence[ndarray]]) -> None:
        self._converter, self._yardstick = converter, Yardstick(converter.network.graph)
        self._judged = self._yardstick.values
        exact = replace(converter.network, graph=converter.network.graph.pruned(self._judged))
        run, self._expected = exact.runner(), list[list[Data]]()
        for batch in batches:
            if sum(x.size for outputs in self._expected for x in outputs) < _MOST_ELEMENTS:
                self._expected.append(_results(run, batch))
        self._batches = batches[: len(self._expected)]
        self._witness = 0  # the batch on which layers' effects are measured
        self.effect = functools.cache(self._effect)

    def error(self, forms: Mapping[Node, Form]) -> float:
        """The outputs' error. It compiles the network, whose kernels the result then reuses."""
        network = self._converter.writer(forms).write(self._judged)
        model, arrays = network.as_model(Model(network.graph, flat_structure(len(self._judged))))
        block = SymbolBlock(model, [value.name for value in network.graph.inputs], arrays)
        results = [_results(lambda inputs: block(*inputs), batch) for batch in self._batches]
        self._choose_witness(results)
        return self._yardstick.error(results, self._expected)

    def _choose_witness(self, results: Sequence[Sequence[Data]]) -> None:
        """A batch that shows little of the error cannot tell which layers cause it."""
        pairs = zip(results, self._expected, strict=True)
        errors = [self._yardstick.error([ours], [theirs]) for ours, theirs in pairs]
        if max(errors) > _WORTH_MEASURING * errors[self._witness]:
            self._witness = errors.index(max(errors))
            self.effect.cache_clear()

    def _effect(self, layer: Node, form: Form) -> float:
        """One batch's error, with just this layer and its embeddings quantized."""
        if form == FLOAT:
            return 0.0
        tied = (x for x in self._converter.layers if x.inputs[1] is layer.inputs[1])
        forms = {x: WEIGHTS for x in tied if x.op is embedding} | {layer: form}
        run = self._converter.writer(forms, unties=True).write(self._judged).runner()
        results = _results(run, self._batches[self._witness])
        return self._yardstick.error([results], [self._expected[self._witness]])


def _strict_limit(converter: Converter) -> float:
    """The error above which convolutions are slowed down, however little each of them gains."""
    options = converter.options
    return options.error_limit * (_LENIENCE if options.max_error is None else 1)


def _try_equalizing(converter: Converter, trials: Trials) -> float:
    """Keep the convolutions' smoothing, which costs fusion, only if it pays. Return the error."""
    forms, limit = converter.forms, converter.options.error_limit
    plain = forms | {x: Form(form.kind) for x, form in forms.items() if x.op is convolution}
    error = trials.error(plain)
    if plain != forms and error > limit / _TOLERATED:
        equalized = trials.error(forms)
        if equalized * (1 if error > _strict_limit(converter) else _WORTH_SMOOTHING) < error:
            return equalized
    converter.forms = plain
    return error


def _next_form(converter: Converter, layer: Node, form: Form) -> Form | None:
    return next((each for each in converter.ladder(layer) if each.cost > form.cost), None)


def _step_down(converter: Converter, trials: Trials, error: float) -> bool:
    """Give layers slower forms until the error should be within its limit. False if none can."""
    forms, work = converter.forms, converter.calibration.work

    def damage(layer: Node, form: Form) -> float:
        return min(trials.effect(layer, form), 1e3) ** 2

    def total() -> float:
        return sum(damage(layer, form) for layer, form in forms.items())

    def worth(layer: Node, slower: Form, least: float) -> tuple[bool, float]:
        """The most that a step could gain, for the time that it costs. Trifles come last."""
        gain = damage(layer, forms[layer])
        return gain >= least, gain / ((slower.cost - forms[layer].cost) * work[layer])

    limit, moved = _MARGIN * converter.options.error_limit, False
    goal = max(total() * (limit / error) ** 2, min(limit**2, total() / 2))
    of_convolutions = sum(damage(x, form) for x, form in forms.items() if x.op is convolution)
    is_lenient = error <= _strict_limit(converter) and of_convolutions > total() / 2
    while not moved or total() > goal:
        steps = {x: slower for x in work if (slower := _next_form(converter, x, forms[x]))}
        if is_lenient:
            steps = {x: steps[x] for x in steps if damage(x, forms[x]) >= _CULPRIT * total()}
        if not steps:
            break
        least = total() / (2 * len(work))
        layer = max(steps, key=lambda x: worth(x, steps[x], least))
        effect = trials.effect(layer, forms[layer])
        converter.reasons[layer] = f"as {forms[layer]}, it alone gives an error of {effect:.1%}"
        forms[layer], moved = steps[layer], True
    return moved


def _work_in_integers(converter: Converter) -> float:
    work = {x: converter.calibration.work.get(x, 0) for x in converter.forms}
    return sum(work[x] for x, form in converter.forms.items() if form.is_integer)


def choose_forms(converter: Converter) -> None:
    """Set the converter's forms, and warn if they leave the error above its limit."""
    limit, samples = converter.options.error_limit, converter.calibration.samples
    if not samples:
        nodes = list(nodes_in(converter.network.graph))
        if limit < math.inf and (mixing_products(nodes) or any(x.op is layer_norm for x in nodes)):
            _warn(
                "without calib_data the error cannot be measured, and a network with attention or "
                "LayerNorm often has outlier channels that INT8 loses; give quantize_net or "
                "quantize_model a few batches"
            )
        return
    estimate_forms(converter)
    if limit == math.inf or not Yardstick(converter.network.graph).values:
        return
    before = _work_in_integers(converter)
    with modes(recording=False, training=False):
        trials = Trials(converter, samples)
        error = _try_equalizing(converter, trials)
        while error > limit and _step_down(converter, trials, error):
            error = trials.error(converter.forms)
        if error > limit and set(converter.forms.values()) != {FLOAT}:
            effects = {x: trials.effect(x, form) for x, form in converter.forms.items()}
            _warn(
                f"the quantized network's outputs are {error:.1%} off those in float32, most of "
                f"all because of {_worst(converter, effects)}. For less error and less speed, put "
                f"such layers in exclude_layers, or {_advice(converter)}"
            )
        elif _work_in_integers(converter) < before / 2:
            slowed = {
                x: trials.effect(x, fastest)
                for x, form in converter.forms.items()
                if not form.is_integer and (fastest := converter.ladder(x)[0]).is_integer
            }
            _warn(
                f"most of the work stays in float32, to keep the error under {limit:.1%}; INT8 "
                f"fails above all in {_worst(converter, slowed)}. Raise max_error for more speed"
            )
    if converter.options.logger is not None:
        converter.options.logger.info("The outputs' error is %.2f%%", 100 * error)


def _advice(converter: Converter) -> str:
    if converter.options.converts_all:
        return "leave out quantize_mode"
    if converter.options.fixes_ranges:
        return "calibrate wider ranges"
    return f"pass max_error={converter.options.error_limit}"


def _worst(converter: Converter, effects: Mapping[Node, float]) -> str:
    ranked = sorted(effects, key=effects.__getitem__, reverse=True)[:_NAMED_LAYERS]
    return ", ".join(f"'{converter.layer_names[x]}' ({effects[x]:.1%} alone)" for x in ranked)


def _warn(message: str) -> None:
    warn(message, AccuracyWarning)
