"""Elementwise kernels against NumPy, over the whole range of each dtype."""

import itertools
import math

import ml_dtypes
import numpy as onp
import pytest

from minigluon import np, npx
from minigluon.backends.cpu.executable import CpuExecutable
from minigluon.compiler.lowering import Fallback
from minigluon.graph.tracer import trace
from minigluon.ops.precision import narrow

ERRORS = {"float32": 5e-7, "float64": 2e-15, "float16": 1e-3}  # relative; docs/architecture.md
EXACT = "sign floor ceil rint trunc negative abs isnan isinf isfinite isposinf isneginf"
ROUNDED = """exp expm1 log log1p log2 log10 cbrt sqrt sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh erf"""
floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def compiled(function, *values):
    arrays = [np.array(each, each.dtype) for each in values]
    executable = CpuExecutable(trace(lambda *x: [function(*x)], [x.type for x in arrays]))
    (result,) = executable(arrays)
    (version,) = executable._versions.compiled
    assert not any(isinstance(step, Fallback) for step in version.program.steps)
    return result


def corners(dtype):
    info = onp.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 10, info.smallest_subnormal, info.tiny, info.max, math.inf, math.nan]
    return onp.array([*sizes, *(-x for x in sizes)], dtype)


def everywhere(dtype, rng, count=40_000):
    """Random bits, ordinary numbers, and the corners."""
    bits = onp.frombuffer(rng.bytes(count * onp.dtype(dtype).itemsize), dtype)
    ordinary = rng.standard_normal(count) * rng.choice([0.01, 1, 5, 50, 5000], count)
    return onp.concatenate([bits[onp.isfinite(bits)], ordinary.astype(dtype), corners(dtype)])


def pairs(dtype, rng):
    a, b = (rng.permutation(everywhere(dtype, rng))[:70_000] for _ in range(2))
    more = onp.array([*itertools.product(corners(dtype), repeat=2)]).T
    return onp.concatenate([a, more[0]]), onp.concatenate([b, more[1]])


def assert_like_numpy(name, values, error):
    dtype = values[0].dtype
    ours, theirs = (
        (npx.erf, onp.vectorize(math.erf))
        if name == "erf"
        else (getattr(x, name) for x in (np, onp))
    )
    with onp.errstate(all="ignore"):
        expected = theirs(*(x.astype(float) if error else x for x in values))
        found = compiled(ours, *values)
        expected = expected.astype(found.dtype)
    tiny = onp.finfo(dtype).smallest_subnormal * 2 if error else 0
    onp.testing.assert_allclose(found, expected, rtol=error, atol=tiny)
    if found.dtype.kind == "f" and name not in ("sign", "fmax", "fmin"):
        zeros = (expected == 0) & (found == 0)
        onp.testing.assert_array_equal(onp.signbit(found[zeros]), onp.signbit(expected[zeros]))


@floats
@pytest.mark.parametrize("name", [*EXACT.split(), *ROUNDED.split()])
def test_a_function_of_one_float(name, dtype, rng):
    assert_like_numpy(name, [everywhere(dtype, rng)], ERRORS[dtype] * (name in ROUNDED.split()))


@floats
@pytest.mark.parametrize("name", ["arctan2", "hypot", "power"])
def test_a_function_of_two_floats(name, dtype, rng):
    assert_like_numpy(name, pairs(dtype, rng), ERRORS[dtype] * (1 + (name == "power")))


@floats
@pytest.mark.parametrize("name", ["mod", "fmod", "floor_divide", "fmax", "fmin", "copysign"])
def test_an_exact_function_of_two_floats(name, dtype, rng):
    assert_like_numpy(name, pairs(dtype, rng), 0)


@floats
def test_results_that_are_floats_are_exact(dtype):
    def power(x, y):  # in integers: NumPy 1.26's float64 power is not exact with AVX-512
        return (onp.asarray(x, "int64") ** onp.asarray(y, "int64")).astype(dtype)

    base, exponent = onp.array([*itertools.product(range(1, 60), range(5))], dtype).T
    assert (compiled(np.power, base, exponent) == power(base, exponent)).all()
    assert (compiled(np.cbrt, power(base, 3)) == base).all()
    assert (compiled(np.log2, power(2, base)) == base).all()
    assert (compiled(np.log10, power(10, base % 10)) == base % 10).all()
    assert (compiled(np.hypot, 5 * base, 12 * base) == 13 * base).all()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize(
    "name", ["floor_divide", "mod", "fmod", "left_shift", "right_shift", "bitwise_xor"]
)
def test_a_function_of_two_integers(name, dtype, rng):
    info = onp.iinfo(dtype)
    edges = onp.array([0, 1, 2, 7, 8, 63, 64, -1, -2, -7]).astype(dtype).tolist()
    values = [*edges, info.min, info.max, *rng.integers(info.min, info.max, 20, dtype).tolist()]
    a, b = onp.array([*itertools.product(values, repeat=2)], dtype).T
    ours = getattr(np, f"bitwise_{name}" if "shift" in name else name)
    with onp.errstate(all="ignore"):
        onp.testing.assert_array_equal(compiled(ours, a, b), getattr(onp, name)(a, b))


def test_every_float16_converts_and_computes(rng):
    halves = onp.arange(2**16).astype("uint16").view("float16")
    wide = everywhere("float32", rng)
    with onp.errstate(all="ignore"):
        onp.testing.assert_array_equal(
            compiled(lambda x: x.astype("f"), halves), halves.astype("f")
        )
        onp.testing.assert_array_equal(compiled(lambda x: x.astype("e"), wide), wide.astype("e"))
        onp.testing.assert_array_equal(compiled(lambda x: x * x + 1, halves), halves * halves + 1)
    assert_like_numpy("sin", [halves], ERRORS["float16"])


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, onp.float16])
def test_rounding_to_16_bits(dtype, rng):
    x = everywhere("float32", rng)
    with onp.errstate(all="ignore"):
        expected = x.astype(dtype).astype("float32")
    found = compiled(lambda x: narrow(x, dtype=dtype.__name__), x)
    onp.testing.assert_array_equal(found, expected)
