"""Every check, for every row of the operator table."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, debug, np
from minigluon.core import dispatch, replay
from minigluon.core.errors import MXNetError, TraceError, UnsupportedError
from minigluon.core.op import Op
from minigluon.core.registry import OPS
from minigluon.core.state import modes
from minigluon.formats.onnx.lowering import Lowering
from minigluon.formats.onnx.qdq import in_qdq_form
from minigluon.formats.onnx.table import RULES
from minigluon.graph.edits import all_nodes
from minigluon.nn.export import capture
from minigluon.nn.hybridize.cache import signature_of

from onnx_support import free_axes, runtime
from ops import onnx_limits as limits
from ops.table import all_cases, as_block, variables_of
from support import arrays_in, assert_close, block_of, reimported

CASES = all_cases()
every_case = pytest.mark.parametrize("case", CASES, ids=str)


differentiable_cases = pytest.mark.parametrize(
    "case", [case for case in CASES if case.smooth and variables_of(case.draw())], ids=str
)


def as_arrays(operands):
    return {name: np.array(values, values.dtype) for name, values in operands.items()}


def leaves(nested):
    return (
        [x for item in nested for x in leaves(item)]
        if isinstance(nested, list | tuple)
        else [nested]
    )


def assert_all_close(actual, expected, tolerance):
    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(got, want, tolerance)


def call(case, block, arrays):
    mx.random.seed(1)
    with modes(training=case.training):
        return block(*arrays.values())


@every_case
def test_eager_result_is_the_expected_one(case):
    operands = case.draw()
    arrays = as_arrays(operands)
    result = call(case, as_block(case, arrays), arrays)
    assert_all_close(result, case.expectation(operands), case.tolerance)
    for output in arrays_in(result):
        for array in arrays.values():  # only views, which say so, may share memory
            assert output._storage is array._storage or not onp.shares_memory(
                output._data, array._data
            )


@every_case
def test_hybridized_and_reimported_results_are_the_eager_one(case, tmp_path):
    operands = case.draw()
    block = as_block(case, operands)
    expected = call(case, block, as_arrays(operands))
    block.hybridize()
    if not case.traceable:
        with pytest.raises(TraceError):
            call(case, block, as_arrays(operands))
        return
    for model in (block, reimported(block, tmp_path, *as_arrays(operands).values())):
        result = call(case, model, as_arrays(operands))
        assert_all_close(result, expected, case.tolerance)
        assert [x.dtype for x in arrays_in(result)] == [x.dtype for x in arrays_in(expected)]


@every_case
def test_a_replay_gives_the_bits_of_the_first_call(case, monkeypatch):
    replay.shared.clear()
    monkeypatch.setattr(dispatch, "_routines", {})
    operands, found = case.draw(), []
    for often in (100, 0, 0, 0):
        monkeypatch.setattr(replay, "OFTEN", often)
        arrays = as_arrays(operands)
        block = as_block(case, arrays)
        results = leaves(call(case, block, arrays))
        if case.smooth and variables_of(operands):
            results += gradients(case, block, operands).values()
        found.append([onp.asarray(x).tobytes() for x in results])
    assert found[0] == found[-1]


def graph_of(case, operands):
    signature = signature_of(tuple(as_arrays(operands).values()), {})[1]
    return capture(as_block(case, operands), signature)[0].graph


ONNX_CASES = [
    case
    for case in CASES
    if case.traceable and not case.training and not case.source.startswith(limits.NAN_IS_UNDEFINED)
]
REFUSED = [case for case in ONNX_CASES if case.source.startswith(limits.REFUSED)]
EXPORTED = [case for case in ONNX_CASES if not case.source.startswith(limits.REFUSED)]


def onnx_operands(case):
    return case.draw() or {"unused": onp.zeros((), "float32")}


def to_onnx(case, file, *, dynamic):
    operands = onnx_operands(case)
    arrays = as_arrays(operands).values()
    mx.onnx.export_block(as_block(case, operands), file, *arrays, dynamic=dynamic)


def eager_results(case, operands):
    results = call(case, as_block(case, operands), as_arrays(operands))
    return [x.asnumpy() for x in arrays_in(results)]


def lengthened(operands, names):
    return operands | {
        name: onp.concatenate([operands[name], operands[name][:1]]) for name in names
    }


def goes_together(case, operands):
    try:
        eager_results(case, operands)
    except (MXNetError, IndexError, ValueError):
        return False
    return True


def test_every_onnx_limit_is_that_of_a_row():
    for starts, cases in [
        (limits.NAN_IS_UNDEFINED, CASES),
        (limits.REFUSED, ONNX_CASES),
        (limits.FIXED + limits.PARTLY_FIXED + limits.NOT_ONE_LONGER, EXPORTED),
    ]:
        assert [x for x in starts if not any(case.source.startswith(x) for case in cases)] == []


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_onnx_refuses_a_listed_row(case, tmp_path):
    with pytest.raises(UnsupportedError, match="have no ONNX form"):
        to_onnx(case, tmp_path / "model.onnx", dynamic=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("case", EXPORTED, ids=str)
def test_onnx_runtime_gives_the_eager_result(case, tmp_path):
    operands, file = onnx_operands(case), tmp_path / "model.onnx"
    is_fixed = case.source.startswith(limits.FIXED)
    if is_fixed:
        with pytest.raises(MXNetError, match=r"cannot be free in ONNX|follows a free size"):
            to_onnx(case, file, dynamic=True)
    to_onnx(case, file, dynamic=not is_fixed)

    samples, with_axes = [operands], [name for name, x in operands.items() if x.ndim]
    if with_axes and not is_fixed:
        free = [name for name, axes in zip(operands, free_axes(file), strict=True) if axes]
        assert free
        fixed = (name for name in with_axes if name not in free)
        could_grow = [name for name in fixed if goes_together(case, lengthened(operands, [name]))]
        assert bool(could_grow) == case.source.startswith(limits.PARTLY_FIXED), could_grow
        if case.source.startswith(limits.NOT_ONE_LONGER):
            assert not goes_together(case, lengthened(operands, free))
        else:
            samples.append(lengthened(operands, free))

    run = runtime(file)
    for inputs in samples:
        found, expected = run(*inputs.values()), eager_results(case, inputs)
        assert_all_close(found, expected, 10 * case.tolerance)
        assert [x.dtype for x in found] == [x.dtype for x in expected]


def test_every_onnx_rule_has_a_case(monkeypatch, tmp_path):
    written = set()
    for name, entry in RULES.items():

        def write(*arguments, _name=name, _write=entry.write, **attrs):
            written.add(_name)
            return _write(*arguments, **attrs)

        monkeypatch.setitem(RULES, name, entry._replace(write=write))
    for case in EXPORTED:
        graph = graph_of(case, onnx_operands(case))
        lowered = Lowering(in_qdq_form(graph), [value.type for value in graph.inputs]).graph
        if any(node.op.name not in written for node in all_nodes(lowered)):
            to_onnx(case, tmp_path / "model.onnx", dynamic=not case.source.startswith(limits.FIXED))
    assert sorted(set(RULES) - written) == []


def projected(case, block, arrays):
    """A number that depends on every element of the result."""
    outputs = [x for x in arrays_in(call(case, block, arrays)) if x.dtype.kind == "f"]
    rng = onp.random.default_rng(2)
    return sum((x * np.array(rng.standard_normal(x.shape), x.dtype)).sum() for x in outputs)


def gradients(case, block, operands):
    arrays = as_arrays(operands)
    for name in variables_of(operands):
        arrays[name].attach_grad()
    with autograd.record():
        total = projected(case, block, arrays) + 0 * arrays[variables_of(operands)[0]].sum()
    total.backward()
    return {name: arrays[name].grad.asnumpy() for name in variables_of(operands)}


def in_float64(operands):
    return {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in operands.items()}


@differentiable_cases
def test_gradient_matches_finite_differences(case, rng):
    operands, step = in_float64(case.draw()), 1e-6
    block = as_block(case, operands)
    for name, gradient in gradients(case, block, operands).items():
        direction = rng.standard_normal(gradient.shape)
        ends = [
            operands | {name: onp.asarray(operands[name] + d * direction)} for d in (step, -step)
        ]
        high, low = (float(projected(case, block, as_arrays(end))) for end in ends)
        assert_close((gradient * direction).sum(), (high - low) / (2 * step), 1e-5)


@differentiable_cases
def test_hybridized_gradient_is_the_eager_one(case):
    operands = case.draw()
    block = as_block(case, operands)
    with debug.reference():
        expected = gradients(case, block, operands)
    block.hybridize(case.traceable)
    for name, gradient in gradients(case, block, operands).items():
        assert_close(gradient, expected[name], 10 * case.tolerance)


def test_every_operator_has_a_case(monkeypatch):
    called, apply = set(), Op.__call__
    monkeypatch.setattr(Op, "__call__", lambda op, /, *a, **k: called.add(op) or apply(op, *a, **k))
    for case in CASES:
        operands = case.draw()
        block = as_block(case, operands)
        call(case, block, as_arrays(operands))
        if case.smooth and variables_of(operands):
            gradients(case, block, operands)
        if case.traceable:
            called.update(node.op for node in all_nodes(graph_of(case, operands)))
    # The compiler's own operators are checked against the kernels in test_kernels.py.
    meant = {op for op in OPS.values() if op.in_files}
    assert sorted(op.name for op in meant - called) == []


def test_clipping_to_a_size_leaves_its_axis_free_in_onnx(tmp_path):
    block = block_of(lambda self, x, positions: np.take(x, positions, 0, mode="clip"))
    mx.onnx.export_block(block, tmp_path / "model.onnx", np.ones(3), np.ones(2))
    [found] = runtime(tmp_path / "model.onnx")(onp.arange(5.0, dtype="f"), onp.array([1, 9], "f"))
    assert found.tolist() == [1, 4]
