"""Finding the fewest float layers with which a network stays accurate enough."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError
from minigluon.core.state import modes
from minigluon.graph.ir import Node
from minigluon.nn.block import Block
from minigluon.quantization.blocks import QuantizedBlock, Recipe, device_for, recipe_for
from minigluon.quantization.choice import Trials, estimate_forms
from minigluon.quantization.forms import FLOAT
from minigluon.quantization.options import unlimited


def tune_net(
    network: Block,
    evaluate: Callable[[Block], float],
    max_loss: float,
    calib_data: Iterable[Any] | None = None,
    *,
    data_shapes: Sequence[Any] | None = None,
    num_calib_batches: int | None = None,
    device: Device | None = None,
    ctx: Device | None = None,
    **options: Any,
) -> QuantizedBlock:
    """As `quantize_net`, but with the most sensitive layers in float if accuracy demands it.

    A layer's sensitivity is the error that it alone gives the outputs of the first calibration
    batch. A bisection finds how many of the most sensitive must stay in float. Each of those is
    then tried in INT8 again, the one with the most multiplications first. If no layer can be
    quantized, the result is all float.

    Args:
        evaluate: From a block to its score; higher is better.
        max_loss: How far the score may fall below that of `network`, in the score's own units.
        options: Those of `quantize_net`, without `max_error`. `calib_mode` is "naive" by default.
    """
    if not max_loss >= 0:
        raise ArgumentError(f"max_loss is {max_loss}; expected a number that is not negative")
    with device_for(network, device or ctx):
        recipe = recipe_for(network, unlimited(options), calib_data, data_shapes, num_calib_batches)
        estimate_forms(recipe.converter)
        return _tuned(recipe, network, evaluate, max_loss)


def _tuned(
    recipe: Recipe, network: Block, evaluate: Callable[[Block], float], max_loss: float
) -> QuantizedBlock:
    logger, baseline = recipe.converter.options.logger, float(evaluate(network))
    if not math.isfinite(baseline):
        raise ArgumentError(f"evaluate gives the float network {baseline}; expected a finite score")
    errors: dict[Node, float] = {}
    passed: list[QuantizedBlock] = []

    def block_with(in_float: Iterable[Node]) -> QuantizedBlock:
        reasons = {x: f"tuning: it alone gives an error of {errors[x]:.2%}" for x in in_float}
        return QuantizedBlock(replace(recipe, in_float=reasons))

    @functools.cache
    def passes(in_float: frozenset[Node]) -> bool:
        block = block_with(in_float)
        score = float(evaluate(block))
        if logger is not None:
            logger.info("With %d more layers in float, the score is %g", len(in_float), score)
        if score >= baseline - max_loss:
            passed[:] = [block]  # the search never goes back to more float layers
        return score >= baseline - max_loss

    if passes(frozenset()):
        return passed[0]
    with modes(recording=False):
        trials, forms = Trials(recipe.converter, [recipe.sample]), recipe.converter.forms
        errors = {
            layer: trials.effect(layer, form) for layer, form in forms.items() if form != FLOAT
        }
    work = recipe.converter.calibration.work
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    count = bisect.bisect_left(
        range(len(ranked)), True, key=lambda n: passes(frozenset(ranked[:n]))
    )
    in_float = frozenset(ranked[:count])
    for layer in sorted(ranked[:count], key=lambda layer: work.get(layer, 0), reverse=True):
        if passes(in_float - {layer}):
            in_float -= {layer}
    return passed[0] if passed else block_with(in_float)
