"""Counting what a hybridized block builds as its sizes change, with or without machine code."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress
from unittest import mock

import numpy as onp

import minigluon as mx
from minigluon import autograd, debug, np
from minigluon.backends.cpu.runtime.program import Program
from minigluon.compiler.function import Recorded
from minigluon.core.registry import BACKENDS
from minigluon.core.state import modes
from minigluon.graph.interpreter import interpret
from minigluon.graph.specialization import specialized
from minigluon.nn.hybridize.cache import CachedGraph

from support import arrays_in, assert_close


def _interpreter(graph, fixed=(), written=()):
    def run(arrays, sizes=()):
        with modes(recording=False, training=False):
            found = [x.asnumpy() for x in interpret(specialized(graph, sizes), arrays)]
        results = len(found) - len(written)
        for number, values in zip(written, found[results:], strict=True):
            arrays[number]._data[...] = values
        return found[:results]

    run.pinned = lambda arrays, sizes: None
    return run


@contextmanager
def interpreted():
    """Hybridized blocks trace and differentiate as ever, but NumPy runs their graphs."""
    with mock.patch.dict(BACKENDS):
        replace(BACKENDS["cpu"], compile=_interpreter, eager={})
        yield


@contextmanager
def counting_builds():
    """A list that gains an entry for each trace, gradient graph, program or eager backward pass."""
    builds = []

    def counted(method):
        return lambda *args, **kwargs: builds.append(method.__qualname__) or method(*args, **kwargs)

    spied = [(kind, "__init__") for kind in (CachedGraph, Recorded, Program)]
    with ExitStack() as stack:
        for kind, name in [*spied, (Recorded, "_eager_vjp")]:
            stack.enter_context(mock.patch.object(kind, name, counted(getattr(kind, name))))
        yield builds


def observed(block, operands, wanted, training):
    """The block's results, then the gradients of the `wanted` inputs and of its parameters."""
    mx.random.seed(1)
    arrays = [np.array(x, x.dtype) for x in operands]
    variables = [*compress(arrays, wanted)]
    for x in variables:
        x.attach_grad()
    with modes(recording=bool(variables), training=training):
        results = arrays_in(block(*arrays))
    gradients = []
    if heads := [y for y in results if y._is_on_tape()]:
        weights = [np.array(onp.cos(onp.arange(y.size)).reshape(y.shape), y.dtype) for y in heads]
        autograd.backward(heads, weights)
        gradients = [p.grad() for p in block.collect_params().values() if p.grad_req != "null"]
    return [x.asnumpy() for x in (*results, *(x.grad for x in variables), *gradients)]


def later_builds(block, calls, tolerance, **options):
    """Check each hybridized call against the reference. Return the builds after the second."""
    block.hybridize(False)
    with debug.reference():
        expected = [observed(block, operands, **options) for operands in calls]
    block.hybridize()
    with counting_builds() as builds:
        for number, (operands, arrays) in enumerate(zip(calls, expected, strict=True)):
            for found, array in zip(observed(block, operands, **options), arrays, strict=True):
                assert_close(found, array, tolerance)
            if number < 2:
                builds.clear()
    return builds
