"""The passes from graph to graph, and the check on what a user's pass returns."""

from dataclasses import replace

import pytest

from minigluon import nn, np, npx
from minigluon.compiler.passes.fold_batch_norm import fold_batch_norm
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Value
from minigluon.graph.rewrite import rewrite
from minigluon.graph.tracer import Trace, trace
from minigluon.nn.hybridize.cache import signature_of
from minigluon.nn.hybridize.trace import BlockTrace
from minigluon.passes import OPS, PASSES, Pass, PassError

from support import assert_close, block_of, scrambled

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -3.0]])


def names(graph):
    return [node.op.name for node in all_nodes(graph)]


def exportable(function, x=X):
    tracer = Trace(exportable=True)
    with tracer.plain():
        return tracer.graph(function(tracer.input(x.type)))


def after(name, graph, *inputs):
    """The graph after a pass, which must be well formed and give what it gave before."""
    result = replace(PASSES[name], automatic=False)(graph)
    for got, expected in zip(interpret(result, inputs), interpret(graph, inputs), strict=True):
        assert got.dtype == expected.dtype
        assert_close(got, expected)
    return result


def test_equal_chains_are_merged():
    graph = trace(lambda x: [np.exp(x * 2) + np.exp(x * 2), np.exp(x * 2)], [X.type])
    assert names(after("common_subexpressions", graph, X)) == ["multiply_scalar", "exp", "add"]
    assert len(graph.nodes) == 7


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (1, 1.0), (1, True), ((1,), (True,))])
def test_attributes_that_only_compare_equal_are_not_merged(first, second):
    graph = trace(lambda x: [x * 2, x * 2], [X.type])
    for node, value in zip(graph.nodes, (first, second), strict=True):
        node.attrs = node.attrs | {"scalar": value}
    assert len(PASSES["common_subexpressions"](graph).nodes) == 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: np.random.uniform(size=3),
        npx.dropout,
        lambda x: npx.dropout(x, mode="always"),
        lambda x: OPS["image_random_flip_left_right"](x.reshape(2, 1, 3)),
        lambda x: npx.cond(lambda y: y.sum() > 0, npx.dropout, npx.dropout, [x]),
    ],
)
def test_draws_are_not_merged(draw):
    graph = exportable(lambda x: [draw(x), draw(x)])
    first, second = PASSES["common_subexpressions"](graph).outputs
    assert first is not second


def test_sizes_follow_a_merged_value():
    def function(x):
        first, second = x.clip(0, 1), x.clip(0, 1)
        return [x.clip(0, 1) + first, x.reshape(second.shape[0], -1, 1)]

    graph = after("common_subexpressions", exportable(function), X)
    assert names(graph).count("clip") == 1
    assert interpret(graph, [np.ones((5, 3))])[1].shape == (5, 3, 1)


def test_bodies_are_simplified_too():
    def step(row, total):
        return np.sin(row) * np.sin(row), total + np.ones(3) * 2

    graph = trace(lambda x: [*npx.foreach(step, x, x[0])], [X.type])
    assert names(after("common_subexpressions", graph, X)).count("sin") == 1
    assert "multiply_scalar" not in names(after("constant_folding", graph, X))


def test_dead_code_goes_but_a_draw_stays():
    graph = exportable(lambda x: [np.exp(x), np.sin(x) + np.random.uniform(size=3)])
    graph.outputs = graph.outputs[:1]
    assert names(PASSES["dead_code"](graph)) == ["exp", "random_key"]


def test_constants_are_folded():
    def function(x):
        return [x * np.sqrt(np.full((3, 1), 8.0) * 2).T, (np.ones(2, "int32") * 7) // 2 > 2]

    graph = after("constant_folding", trace(function, [X.type]), X)
    assert [node.attrs["value"] for node in graph.nodes if node.op.name == "full"] == [4, True]
    assert sorted(names(graph)) == ["full", "full", "multiply"]


def test_a_constant_that_follows_a_size_is_not_folded():
    graph = after("constant_folding", exportable(lambda x: [np.ones(x.shape[0]) * 2]), X)
    assert interpret(graph, [np.ones((4, 3))])[0].tolist() == [2] * 4


LAYERS = {
    "dense": lambda **options: nn.Dense(4, **options),
    "convolution": lambda **options: nn.Conv2D(4, 3, groups=2, **options),
    "transposed": lambda **options: nn.Conv2DTranspose(4, 3, 2, groups=2, **options),
}


def folded(forward, layer, *, is_exportable=False, **members):
    x = np.random.normal(size=(4, 6, 6, 6))
    net = scrambled(block_of(forward, layer=layer, **members), x)
    traced = BlockTrace(net, exportable=is_exportable).run(signature_of((x,), {})[1])
    graph = rewrite(traced.graph, [fold_batch_norm], exportable=is_exportable)
    assert_close(interpret(graph, [x, *traced.captured])[0], net(x))
    changing = {graph.inputs[0]}
    for node in graph.nodes:
        if changing.intersection(node.inputs):
            changing.update(node.outputs)
    return [node.op.name for node in graph.nodes if node.output in changing]


@pytest.mark.parametrize("is_exportable", [False, True])
@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_batch_norm_folds_into_the_layer(kind, use_bias, is_exportable):
    layer, norm = LAYERS[kind](use_bias=use_bias), nn.BatchNorm()
    left = folded(
        lambda self, x: self.norm(self.layer(x)), layer, is_exportable=is_exportable, norm=norm
    )
    assert left[1:] == ["add"] * (kind == "transposed" and not is_exportable)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.norm(y := self.layer(x)) + y,
        lambda self, x: self.rows(self.layer(x)),
        lambda self, x: self.norm(self.layer(x.astype("bfloat16"))),
    ],
)
def test_what_must_not_fold(forward):
    norms = {"norm": nn.BatchNorm(in_channels=4), "rows": nn.BatchNorm(2, in_channels=4)}
    assert "batch_norm" in folded(forward, LAYERS["convolution"](), **norms)


def edited(change):
    def transform(graph):
        change(graph)
        return graph

    return transform


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda graph: None, "it is NoneType; expected a Graph"),
        (edited(lambda g: g.nodes.reverse()), r"node 0 \(sum\) reads a value that is not defined"),
        (edited(lambda g: g.nodes.pop()), "returns a value that no node defines"),
        (edited(lambda g: g.nodes.append(g.nodes[0])), "no new Value"),
        (edited(lambda g: g.outputs.append(g.inputs[0])), "its outputs are"),
        (edited(lambda g: g.inputs.append(Value(X.type))), "its inputs are"),
        (edited(lambda g: g.nodes[1].attrs.update(axis=1)), r"declares the results \['f32\[3\]'\]"),
        (edited(lambda g: g.nodes[1].attrs.update(axis=7)), "axis 7 is out of range"),
        (edited(lambda g: g.nodes[1].attrs.update(axes=0)), "has attributes"),
        (edited(lambda g: setattr(g.nodes[0], "op", OPS["add"])), "cannot take its inputs"),
    ],
)
def test_a_broken_graph_is_refused_and_the_original_kept(transform, message):
    graph = trace(lambda x: [np.exp(x).sum(0)], [X.type])
    before = str(graph)
    with pytest.raises(PassError, match=f"the pass 'mine' returned a broken graph: .*{message}"):
        Pass("mine", transform)(graph)
    assert str(graph) == before
