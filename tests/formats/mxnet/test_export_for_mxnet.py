"""Exports use only MXNet's operators where it has them, and still serve other sizes here."""

import json
import re

import pytest

from minigluon import autograd, nn, np, npx
from minigluon.graph.edits import all_nodes
from minigluon.nn.export import capture
from minigluon.nn.hybridize.cache import signature_of
from minigluon.ops.recurrent import time_steps

from ops.table import assign
from support import arrays_in, assert_close, block_of, reimported

PROGRAMS = {
    "cond": lambda x: npx.cond(x.sum() > 0, lambda: [x, x], lambda: [np.ones(x.shape), -x]),
    "foreach": lambda x: npx.foreach(lambda row, h: (row * h / x.shape[0], row + h), x, x[0]),
    "foreach of a vector": lambda x: npx.foreach(lambda n, h: (n, x[0]), x[:, 0], x[1]),
    "cond in foreach": lambda x: npx.foreach(
        lambda row, h: (npx.cond(row.sum() > 0, lambda: row, lambda: h), h + row), x, x[0]
    ),
    "while_loop": lambda x: npx.while_loop(
        lambda y, n: n < 2, lambda y, n: ([y.sum(), y], [y * x, n + 1]), [x, x.sum() * 0], len(x.T)
    ),
    "positions": lambda x: (x[x.argmax(1) % 2 - 1], x[None, :, x.argmin(1)], x[1, x.argmin(1)]),
    "assignment": lambda x: [
        x * assign(x.detach(), key, 2) for key in (-1, (..., slice(1, 3)), x > 0, x.argmax() % 2)
    ],
    "order": lambda x: (np.sort(x, 0), np.argsort(x), np.take_along_axis(x, np.argsort(x), 1)),
    "shapes": lambda x: (np.repeat(x, 2, 0), np.array_split(x, 3), np.broadcast_arrays(x[0], x)),
    "padding": lambda x: (np.pad(x, 2, constant_values=3), np.pad(x, (0, 1), "reflect")),
    "norms": lambda x: np.linalg.vector_norm(x, axis=0),
    "infinite norms": lambda x: [
        np.linalg.norm(x, order, axis) for order in (np.inf, -np.inf) for axis in (0, None, (1, 0))
    ],
    "booleans": lambda x: (np.maximum(x > 0, x), (x > 0).T @ x, (x > 0) * 0.5, np.exp(x > 0)),
    "masks": lambda x: [
        (np.flip(m, 1), np.tril(m), np.split(m, 2, 1), m >= 0.5, np.sort(m), m.std(0) * x)
        for m in [x > 0]
    ],
    "draws": lambda x: np.random.uniform(x, x) + np.random.normal(x, x * 0),
    "time steps": lambda x: time_steps(x.T, 4),
}


def graphs_in(document):
    yield document
    for node in document["nodes"]:
        for subgraph in node.get("subgraphs", ()):
            yield from graphs_in(subgraph)


def variables_from_the_outputs(document):
    def reached(entry):
        node = document["nodes"][entry[0]]
        return (
            [entry[0]] if node["op"] == "null" else [n for e in node["inputs"] for n in reached(e)]
        )

    return list(dict.fromkeys(n for head in document["heads"] for n in reached(head)))


def results_and_gradient(block, x):
    x.attach_grad()
    with autograd.record():
        results = arrays_in(block(x))
        total = sum((y * y).sum() for y in results if y.dtype.kind == "f")
    total.backward()
    return [*results, x.grad.copy()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_export_is_in_mxnets_terms(name, tmp_path, rng):
    plain, exported = (block_of(lambda self, x: PROGRAMS[name](x)) for _ in range(2))
    block = reimported(exported, tmp_path, np.ones((3, 4)))
    _, *bodies = graphs = list(graphs_in(json.loads((tmp_path / "model-symbol.json").read_text())))
    assert not [n["op"] for g in graphs for n in g["nodes"] if n["op"].startswith("_minigluon")]
    for body in bodies:  # MXNet binds the variables in the order in which it finds them
        assert variables_from_the_outputs(body) == body["arg_nodes"]
    x = np.array(rng.standard_normal((5, 4)), "float32")
    block.hybridize(False)
    pairs = zip(results_and_gradient(block, x), results_and_gradient(plain, x), strict=True)
    for got, want in pairs:
        assert_close(got, want)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda x: np.maximum(x > 0, x), ["greater_scalar", "Cast", "maximum"]),
        (lambda x: (x > 0) * 0.5, ["greater_scalar", "Cast", "multiply_scalar"]),
        (lambda x: (x > 0).T, ["greater_scalar", "Cast", "transpose", "Cast"]),
        (lambda x: (x > 0) > 0.5, ["greater_scalar", "Cast", "greater_scalar"]),
        (lambda x: np.tril(x > 0), ["greater_scalar", "Cast", "tril", "Cast"]),
        (lambda x: x.astype("int32").std(), ["Cast", "Cast", "std"]),
        (lambda x: np.linalg.norm(x, np.inf, 0), ["absolute", "max", "squeeze"]),
    ],
)
def test_an_operator_gets_only_what_mxnets_takes(program, expected, tmp_path):
    reimported(block_of(lambda self, x: program(x)), tmp_path, np.ones((3, 4)))
    nodes = json.loads((tmp_path / "model-symbol.json").read_text())["nodes"][1:]
    assert [re.sub("^(_npi?|broadcast)_", "", node["op"]) for node in nodes] == expected


def test_layers_in_loops_and_branches_keep_their_paths(tmp_path):
    def forward(self, x):
        def step(row, state):
            y = npx.cond(row.sum() > 0, lambda: self.above(row), lambda: self.below(row))
            return self.last(y + state), y

        return npx.foreach(step, x, x[0])[0]

    x, layers = np.ones((4, 3, 6)), {name: nn.Dense(6) for name in ("above", "below", "last")}
    outer = nn.HybridSequential()
    outer.add(reimported(block_of(forward, **layers), tmp_path, x))
    for block, prefix in (outer[0], ""), (outer, "0."):
        nodes = all_nodes(capture(block, signature_of([x], {})[1])[0].graph)
        paths = [node.scope for node in nodes if node.op.name == "fully_connected"]
        assert paths == [prefix + name for name in layers]


def test_mxnet_is_told_which_sizes_follow_the_input(tmp_path):
    def forward(self, x):
        return x.reshape(x.shape[0], 2, x.shape[1] // 2), np.zeros((5, x.shape[0]))

    block = reimported(block_of(forward), tmp_path, np.ones((3, 4)))
    nodes = json.loads((tmp_path / "model-symbol.json").read_text())["nodes"]
    attrs = {node["op"]: node["attrs"] for node in nodes}
    assert attrs["_npx_reshape"]["newshape"] == "(-2, 2, -1)"
    assert (attrs["_npi_zeros"]["shape"], attrs["broadcast_like"]["lhs_axes"]) == ("(5, 1)", "(1,)")
    assert [y.shape for y in block(np.ones((7, 6)))] == [(7, 2, 3), (5, 7)]
