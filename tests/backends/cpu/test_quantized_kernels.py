"""Zero points, dynamic scales and narrow weights against the reference, on every target."""

import re

import numpy as onp
import pytest
from backends.cpu.test_kernels import (  # noqa: F401
    check,
    floats,
    guarded,
    random_convolution,
    rng,
    size,
    target,
    whole,
)

from minigluon import np
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.backends.cpu.kernels.target import TARGETS
from minigluon.backends.cpu.lowering import table_for
from minigluon.backends.cpu.runtime import jit
from minigluon.compiler.view import View
from minigluon.graph.tracer import trace
from minigluon.ops import quantized, quantized_rows
from minigluon.ops.linear import fully_connected
from minigluon.ops.quantized_weights import dequantize_weight

# ruff: noqa: F811 (fixtures)

two_seeds = pytest.mark.parametrize("seed", range(2))


@two_seeds
def test_sums_with_a_zero_point_are_exact(target, rng):
    data, weight, attrs = random_convolution(rng)
    x, w = whole(rng, "uint8", *data), whole(rng, "int8", *weight)
    matrix = whole(rng, "int8", size(rng, 70), data[-1])
    options = {"no_bias": True, "zero_point": size(rng, 255)}

    def function(x, w, matrix):
        one, units = np.ones(1), len(matrix)
        return [
            quantized.quantized_convolution(
                x, one, w, np.ones(len(w)), num_filter=len(w), **attrs, **options
            ),
            quantized.quantized_fully_connected(
                x, one, matrix, np.ones(units), num_hidden=units, flatten=False, **options
            ),
        ]

    check(target, function, [x, w, matrix], tolerance=0, fixed=[False, True, True])


@pytest.mark.parametrize("seed", [0])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    "pair", [(64, 64), (-127, -1), (127, -128), (65, 64), (-128, -128)], ids=str
)
@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_sums_are_exact_whether_or_not_pairs_are_as_small_as_a_node_says(
    name, pair, dtype, rng, monkeypatch
):
    monkeypatch.setenv("MINIGLUON_TARGET", name)
    x = np.full((7, 36), np.iinfo(dtype).max, dtype)
    x[1:] = whole(rng, dtype, 6, 36)
    w = np.array(rng.integers(-64, 65, (20, 36)), "int8")
    w[19, 34:] = np.array(pair, "int8")
    options = {"num_hidden": 20, "no_bias": True, "small_pairs": True}
    graph = trace(lambda x, w: [quantized.fully_connected_sums(x, w, **options)], [x.type, w.type])
    executable = CpuExecutable(graph, [False, True])
    expected = x.asnumpy().astype(int) @ w.asnumpy().astype(int).T
    assert executable([x, w])[0].tolist() == expected.tolist()
    assert (executable._direct_fallback is None) == (abs(sum(pair)) <= 128)


@pytest.mark.parametrize("seed", [0])
def test_dynamic_dense_layer(target, rng):
    depth, units = 3 + size(rng, 200), size(rng, 100)
    x = np.array(rng.integers(-55, 201, (size(rng, 3), size(rng, 9), depth)), "float32")
    x[..., :2] = np.array([-55, 200])  # so that no rounding can fall the other way

    def function(x, w):
        rows = quantized_rows.quantize_rows(x * 4)
        options = {"num_hidden": units, "no_bias": True, "flatten": False}
        return [quantized_rows.dynamic_fully_connected(*rows, w, np.ones(units), **options)]

    check(target, function, [x, whole(rng, "int8", units, depth)], 0, fixed=[False, True])


def narrow_layer(rng, bits, units, depth):
    parts = [whole(rng, "int8", units, depth), floats(rng, units)]
    if bits == 4:
        half = int(rng.choice([4, 16, 32]))
        groups = units, -(-depth // (2 * half))
        zeros = np.array(rng.integers(0, 16, groups), "int8")
        parts = [whole(rng, "int8", *groups, half), floats(rng, *groups), zeros]

    def function(x, *parts):
        weight = dequantize_weight(*parts, columns=depth if bits == 4 else None)
        return [fully_connected(x, weight, num_hidden=units, no_bias=True, flatten=False) + 1]

    return function, parts


@two_seeds
@pytest.mark.parametrize("bits", [8, 4])
def test_narrow_weights(target, rng, seed, bits):
    rows, depth = [(1, 1), (size(rng, 3), 3 + size(rng, 9))][seed], size(rng, 2000)
    function, parts = narrow_layer(rng, bits, size(rng, 150), depth)
    kernels = check(
        target, function, [floats(rng, *rows, depth), *parts], fixed=[False, *[True] * len(parts)]
    )
    assert type(kernels[-1].tile).__name__ == (
        "ByteMicrokernel" if bits == 8 else "NibbleMicrokernel"
    )


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("name", "cpu"), [("avx2", "znver3"), ("avx512", "skylake-avx512")])
def test_one_row_takes_few_instructions_for_a_vector_of_narrow_weights(name, cpu, bits):
    function, parts = narrow_layer(onp.random.default_rng(1), bits, 128, 256)
    types = [np.ones((1, 256)).type, *(x.type for x in parts)]
    fixed = [False, *[True] * len(parts)]
    graph = CpuExecutable(trace(function, types), fixed, TARGETS[name]).optimized[1]
    steps, _ = table_for(TARGETS[name]).lower(graph, [View.allocate(x.type) for x in graph.inputs])
    listing = jit.assembly(str(steps[-1][1].kernel.generate()), "x86_64-unknown-linux-gnu", cpu)
    loop = max(re.split(r"\n\.LBB|\n\tj", listing), key=lambda block: block.count("vcvtdq2ps"))
    assert len(re.findall(r"\n\tv", loop)) < 4.5 * loop.count("vcvtdq2ps")
