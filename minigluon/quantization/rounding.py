"""Rounding a matrix to 8 or 4 bits, in the forms that `dequantize_weight` reads."""

from __future__ import annotations

import numpy as onp

from minigluon.core.types import FLOAT32, INT8, UINT8, Data

_TINY = onp.finfo(FLOAT32).tiny
_SHRINKAGES = 1, 0.95, 0.9, 0.85, 0.8  # of a group's range, of which the best is taken
_DAMPING = 0.1  # of the inputs' typical energy; calibration rarely has more rows than columns
_LEAST_SPREAD = 1e-3  # of a column, next to the widest
_BLOCK = 64  # columns, whose errors reach the later ones in one matrix product


def _group_grids(groups: Data, importance: Data) -> tuple[Data, Data]:
    """The scale and zero point for each group along the last axis, with the least squared error."""
    low, high = groups.min(-1, initial=0, keepdims=True), groups.max(-1, initial=0, keepdims=True)
    full = onp.maximum((high - low) / 15, _TINY)
    zeros, best, least = onp.rint(-low / full), full, onp.full_like(full, onp.inf)
    units = groups / full
    for shrinkage in _SHRINKAGES:
        lost = onp.rint(units / shrinkage).clip(-zeros, 15 - zeros) * shrinkage - units
        error = onp.einsum("rgc,rgc,gc->rg", lost, lost, importance)[..., None]
        best, least = onp.where(error < least, full * shrinkage, best), onp.minimum(error, least)
    return onp.maximum(best, _TINY), zeros


def _with_feedback(weight: Data, scales: Data, low: Data, high: Data, moments: Data) -> Data:
    """Round column by column, and have the later columns make up for each one's error.

    This is GPTQ (Frantar and others, 2023). `moments` is Σ x xᵀ over the layer's inputs, and the
    columns with the largest inputs go first. The other arrays are (rows, groups).
    """
    energy = moments.diagonal()
    order, group = onp.argsort(-energy, kind="stable"), weight.shape[1] // scales.shape[1]
    damped = moments[onp.ix_(order, order)].astype(float)
    damped += onp.eye(len(order)) * (
        _DAMPING * onp.median(energy[energy > 0]) + 1e-6 * energy.max()
    )
    # H = U Uᵀ with U upper triangular. Row i of U says how column i's error moves the later ones.
    upper = onp.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    pull = (upper / upper.diagonal()).T.astype(FLOAT32)
    exact, steps = weight.T[order], onp.empty(weight.shape[::-1], FLOAT32)
    scales, low, high, lost = scales.T.copy(), low.T.copy(), high.T.copy(), onp.empty_like(exact)
    for start in range(0, len(order), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = exact[block] + pull[block, :start] @ lost[:start]
        for at, column in enumerate(order[block], start):
            own, target = column // group, wanted[at - start] + pull[at, start:at] @ lost[start:at]
            steps[column] = onp.rint(target / scales[own]).clip(low[own], high[own])
            lost[at] = exact[at] - steps[column] * scales[own]
    return steps.T


def _steps(groups: Data, scales: Data, low: Data, high: Data, moments: Data | None) -> Data:
    """Each weight in steps of its group's scale. All arrays are (rows, groups, ...)."""
    if moments is None or not moments.any():
        return onp.asarray(onp.rint(groups / scales).clip(low, high))
    scales, low, high = (onp.broadcast_to(x, scales.shape)[..., 0] for x in (scales, low, high))
    return _with_feedback(groups.reshape(len(groups), -1), scales, low, high, moments).reshape(
        groups.shape
    )


def to_bytes(weight: Data, moments: Data | None) -> list[Data]:
    """The integers, and a scale for each row."""
    groups, end = weight[:, None], onp.array(127, FLOAT32)
    scales = onp.maximum(abs(groups).max(-1, keepdims=True) / end, _TINY)
    return [
        _steps(groups, scales, -end, end, moments)[:, 0].astype(INT8, order="C"),
        scales.ravel(),
    ]


def to_standardized_bytes(table: Data, moments: Data | None) -> list[Data]:
    """`to_bytes` for a table with its columns standardized, then their spreads and means.

    An output layer's inputs are huge only where its weights hardly vary, so those need fine steps.
    """
    mean, spread = table.mean(0), table.std(0)
    spread = onp.maximum(spread, max(_LEAST_SPREAD * spread.max(), _TINY))
    spread /= spread.max()
    moments = None if moments is None else moments * onp.outer(spread, spread)
    return [*to_bytes((table - mean) / spread, moments), spread, mean]


def to_nibbles(weight: Data, moments: Data | None, group_size: int) -> list[Data]:
    """The pairs of numbers, and a scale and a zero point for each group of each row."""
    extra = -weight.shape[1] % group_size
    groups = onp.pad(weight, [(0, 0), (0, extra)]).reshape(len(weight), -1, group_size)
    moments = onp.pad(moments, (0, extra)) if moments is not None and moments.any() else None
    energy = onp.ones(groups[0].size) if moments is None else moments.diagonal() / moments.max()
    scales, zeros = _group_grids(groups, energy.astype(FLOAT32).reshape(-1, group_size))
    numbers = (_steps(groups, scales, -zeros, 15 - zeros, moments) + zeros).astype(UINT8, order="C")
    pairs = numbers[..., 0::2] | numbers[..., 1::2] << 4
    return [pairs.view(INT8), scales[..., 0], zeros[..., 0].astype(INT8)]
