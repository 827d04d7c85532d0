"""Passes, AMP and file code go by an operator's traits, whatever it is called."""

import inspect
from types import SimpleNamespace

import numpy as onp
import pytest

import minigluon as mx
from minigluon import amp, np, npx
from minigluon.core import tree
from minigluon.core.op import REQUIRED, Op, Trait
from minigluon.core.registry import OPS
from minigluon.formats.mxnet.model import Model
from minigluon.graph.autodiff import differentiate
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.tracer import Trace, trace
from minigluon.nn import SymbolBlock
from minigluon.passes import PASSES

from support import assert_close


@pytest.fixture
def define():
    """Makes a user's operators, which are gone after the test."""
    made = []

    def make(name, formula, traits=Trait.NONE):
        made.append(name)
        return Op(name, formula=formula, traits=traits, in_files=False)

    yield make
    for name in made:
        del OPS[name]


def model_of(op, *names):
    inputs, result = [Value(name=name) for name in names], Value()
    return Model(Graph(inputs, [Node(op, tuple(inputs), {}, (result,))], [result]), tree.ARRAY)


def folded(op):
    tracer = Trace(exportable=True)
    with tracer.plain():
        graph = tracer.graph([op(np.full((2, 3), 2.0))])
    return PASSES["constant_folding"](graph)


def test_a_name_ending_in_scalar_is_not_pointwise(define):
    rowsum = define("rowsum_scalar", lambda x: x.sum(-1, keepdims=True))
    graph = folded(rowsum)
    assert graph.nodes[-1].op is rowsum
    assert interpret(graph, [])[0].tolist() == [[6], [6]]


def test_a_pointwise_operator_of_a_constant_is_folded(define):
    (node,) = folded(define("cube", lambda x: x**3, Trait.POINTWISE)).nodes
    assert (node.op.name, node.attrs["value"]) == ("full", 8)


def test_only_the_trait_makes_a_block_quantized(define):
    def block(*arguments):
        model = model_of(define(*arguments), "x", "step")
        return SymbolBlock.with_values(model, {"step": np.ones(1)})

    named = block("quantize_colors", lambda x, step: x // step)
    named.cast("float64")
    assert named.collect_params()["step"].data().dtype == "float64"
    with pytest.raises(mx.MXNetError, match="a quantized block cannot be cast"):
        block("to_steps", lambda x, step: x // step, Trait.QUANTIZED).cast("float64")


@pytest.mark.parametrize(
    ("name", "traits", "labels"),
    [("GatedOutput", Trait.NONE, set()), ("Head", Trait.LOSS_HEAD, {"y"})],
)
def test_only_a_loss_head_has_a_label(define, name, traits, labels):
    model = model_of(define(name, lambda x, y: x.copy(), traits), "x", "y")
    assert SymbolBlock(model, ["x"])._labels() == labels


def test_onnx_export_needs_every_input_of_an_operator_named_output(define, tmp_path):
    model = model_of(define("GatedOutput", lambda x, gate: x * gate), "x", "gate")

    symbol = SimpleNamespace(model=lambda: model, tojson=None)  # a file cannot hold the operator
    with pytest.raises(mx.MXNetError, match=r"expected a shape for each .*'x', 'gate'"):
        mx.onnx.export_model(symbol, {}, [(2,)], onnx_file_path=tmp_path / "model.onnx")


def test_amp_lists_every_contraction(define):
    assert "inner" not in amp.list_lp16_ops("float16")
    define("inner", lambda a, b: (a * b).sum(), Trait.CONTRACTION)
    assert "inner" in amp.list_lp16_ops("float16")


def is_unary(op):
    """Whether it takes one float array and needs no attribute."""
    parameters = inspect.signature(op.infer or op.formula).parameters.values()
    inputs = [x for x in parameters if x.name not in op.attrs and x.kind is not x.VAR_KEYWORD]
    needed = [x for x in inputs if x.default is x.empty and x.kind is not x.VAR_POSITIONAL]
    others = "bitwise_not", "classic_Reshape"  # one takes integers, and one needs its shape
    return len(needed) <= 1 and REQUIRED not in op.attrs.values() and op.name not in others


def unary_operators(trait):
    found = [op for op in OPS.values() if trait in op.traits and is_unary(op)]
    assert found
    return found


X = onp.linspace(-0.9, 0.9, 6, dtype="float32").reshape(1, 2, 3)


@pytest.mark.parametrize("op", unary_operators(Trait.POINTWISE), ids=repr)
def test_pointwise_results_do_not_depend_on_neighbours(op):
    alone = [op(np.array(number)).item() for number in X.flat]
    onp.testing.assert_allclose(op(np.array(X)).asnumpy().ravel(), alone, rtol=1e-5)


@pytest.mark.parametrize("op", unary_operators(Trait.MOVEMENT), ids=repr)
def test_movement_keeps_the_elements(op):
    assert_close(np.sort(op(np.array(X)).reshape(-1)), X.ravel())


@pytest.mark.parametrize("op", unary_operators(Trait.NON_NEGATIVE), ids=repr)
def test_non_negative_results(op):
    assert op(np.array(X * 50)).min() >= 0


def test_affine_gradients_read_no_values():
    calls = [
        *(lambda x: x.reshape(-1).T[1:].sum(), lambda x: np.broadcast_to(x.squeeze(), (4, 2, 3))),
        *(lambda x: x + x - x, lambda x: np.concatenate([x, np.expand_dims(x[0], 0)])),
        *(lambda x: (1 - (x + 1) * 2 - 3) / 4, lambda x: 2 * (1 + npx.batch_flatten(x))),
    ]
    seen = set()
    for call in calls:
        graph = trace(lambda x, call=call: [call(x)], [np.array(X).type])
        assert differentiate(graph, graph.inputs, graph.outputs).saved == []
        seen |= {node.op for node in graph.nodes}
    assert [op for op in OPS.values() if op.is_affine and op not in seen] == []
