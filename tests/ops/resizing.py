"""Other sizes for the operands of a row of the operator table."""

import itertools
import operator

import numpy as onp

from ops.table import variables_of

# By how much a group of axes grows in each call. Neighbouring groups overtake each other.
STEPS = [(0, 1, 8, 2), (0, 1, 2, 11), (0, 2, 5, 4)]
GROWTHS = [operator.add, lambda size, step: size * (1 + step)]


def grown(operands, groups, call):
    """The operands of one call. A longer axis repeats its elements, so indices stay valid."""
    operands, rng = dict(operands), onp.random.default_rng(call)
    for (axes, grow), steps in zip(groups, itertools.cycle(STEPS)):
        for name, axis in axes:
            size = grow(operands[name].shape[axis], steps[call])
            operands[name] = operands[name].take(onp.arange(size), axis, mode="wrap")
    for name in variables_of(operands) if call else ():  # or matrices would be singular
        x = operands[name]
        operands[name] = onp.asarray(x * rng.uniform(0.5, 1, x.shape), x.dtype)
    return operands


def resizings(operands, accepts):
    """The operands for several calls, in which every axis varies as freely as `accepts` allows."""
    axes = [(name, axis) for name, x in operands.items() for axis in range(x.ndim)]
    groups, calls = [], range(len(STEPS[0]))
    for size in sorted({size for x in operands.values() for size in x.shape if size > 1}):
        left = [(name, axis) for name, axis in axes if operands[name].shape[axis] == size]
        subsets = [x for n in range(len(left)) for x in itertools.combinations(left, n + 1)]
        for subset, grow in itertools.product(subsets, GROWTHS):
            if set(subset).issubset(left):
                tried = [*groups, (subset, grow)]
                if all(accepts(grown(operands, tried, call)) for call in calls[1:]):
                    groups, left = tried, [axis for axis in left if axis not in subset]
    return [grown(operands, groups, call) for call in calls] if groups else []
