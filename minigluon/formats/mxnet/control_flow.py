"""MXNet's branches and loops, as formulas in ours.

A body's variables are bound by position. The `..._locs` attributes say which of the node's inputs
each one is. A body gives `num_out_data` outputs of a step, and then the new states.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import FormatError
from minigluon.core.op import REQUIRED, Arrays, Op, Rule, Spelling
from minigluon.graph.control_flow.body import replay
from minigluon.graph.control_flow.branch import as_condition, choose
from minigluon.graph.control_flow.loop import always, iterate
from minigluon.graph.ir import Graph, Node, sampled

Places = tuple[int, ...]


def _run(body: Graph, inputs: Sequence[ndarray], places: Places) -> list[ndarray]:
    return replay(body, [inputs[place] for place in places])


def _cond(*inputs: ndarray, test: Graph, then: Graph, otherwise: Graph, **attrs: Any) -> Any:
    return choose(
        _run(test, inputs, attrs["cond_input_locs"])[0],
        lambda: _run(then, inputs, attrs["then_input_locs"]),
        lambda: _run(otherwise, inputs, attrs["else_input_locs"]),
        inputs,
    )


def _while_loop(*inputs: ndarray, test: Graph, body: Graph, **attrs: Any) -> Any:
    """Every variable that takes a state's input follows that state: 2.0 makes several of them."""
    sources, produced = attrs["func_input_locs"], attrs["num_out_data"]
    homes = [sources[variable] for variable in attrs["func_var_locs"]]

    def current(states: Sequence[ndarray]) -> list[ndarray]:
        moved = dict(zip(homes, states, strict=True))
        return [moved.get(place, array) for place, array in enumerate(inputs)]

    def go_on(states: Sequence[ndarray]) -> ndarray:
        return as_condition(_run(test, current(states), attrs["cond_input_locs"])[0])

    def step(*states: ndarray) -> list[ndarray]:
        now, own = current(states), dict(zip(attrs["func_var_locs"], states, strict=True))
        results = replay(body, [own.get(i, now[place]) for i, place in enumerate(sources)])
        return [go_on(results[produced:]), *results[produced:], *results[:produced]]

    first = [inputs[place] for place in homes]
    looped = iterate(step, first, length=attrs["max_iterations"], go=go_on(first))
    return [*looped.outputs, *looped.states]


def _state_of_each(in_state_locs: Places, in_state_index: Places | None, **_: Any) -> Places:
    """2.0 has a variable, and an input, for each use of a state."""
    return tuple(range(len(in_state_locs))) if in_state_index is None else in_state_index


def _foreach(*inputs: ndarray, body: Graph, **attrs: Any) -> Any:
    """Its inputs are the sequences, the states and the rest."""
    follows, produced = _state_of_each(**attrs), attrs["num_out_data"]
    sequences = inputs[: len(attrs["in_data_locs"])]
    starts, rest = inputs[len(sequences) :], inputs[len(sequences) + len(follows) :]
    first = [starts[follows.index(state)] for state in range(attrs["num_outputs"] - produced)]
    if attrs["in_state_index"] is None:  # 1.x has no scalars: a row of a vector is a vector
        sequences = tuple(x[:, None] if x.ndim == 1 else x for x in sequences)
    variables = attrs["in_data_locs"] + attrs["in_state_locs"] + attrs["remain_locs"]

    def step(*arrays: ndarray) -> list[ndarray]:
        given = [*arrays[len(first) :], *(arrays[state] for state in follows), *rest]
        bound = dict(zip(variables, given, strict=True))
        results = replay(body, [bound[variable] for variable in range(len(bound))])
        return [always(), *results[produced:], *results[:produced]]

    looped = iterate(step, first, sequences)
    return [*looped.outputs, *looped.states]


def _define(name: str, formula: Rule, required: str, **optional: Any) -> Op[Arrays]:
    """2.0 cannot open its own `_npx_` forms, so the first spelling is that of 1.x."""
    return Op[Arrays](
        f"mxnet_{name}",
        attrs=dict.fromkeys([*required.split(), "num_outputs"], REQUIRED) | optional,
        formula=formula,
        outputs=lambda num_outputs, **_: num_outputs,
        mxnet=[Spelling(f"{prefix}_{name}", counts_inputs=True) for prefix in ("", "_npx")],
        in_files=False,  # under a name of our own
    )


cond = _define("cond", _cond, "test then otherwise cond_input_locs then_input_locs else_input_locs")
while_loop = _define(
    "while_loop",
    _while_loop,
    "test body cond_input_locs func_input_locs func_var_locs num_out_data max_iterations",
)
foreach = _define(
    "foreach",
    _foreach,
    "body in_data_locs in_state_locs remain_locs num_out_data",
    in_state_index=None,
)
# The attributes that a node's `subgraphs` are, in their order.
BODIES = {cond: ("test", "then", "otherwise"), while_loop: ("test", "body"), foreach: ("body",)}
_SOURCES = {
    "test": "cond_input_locs",
    "then": "then_input_locs",
    "otherwise": "else_input_locs",
    "body": "func_input_locs",
}


def sources(node: Node, body: str) -> Places:
    """For each variable of a body, the position of the node's input that it is or starts as."""
    if node.op is not foreach:
        return tuple(node.attrs[_SOURCES[body]])
    variables = node.attrs["in_data_locs"] + node.attrs["in_state_locs"] + node.attrs["remain_locs"]
    _expect(sorted(variables) == [*range(len(node.inputs))], "its inputs and variables differ")
    return tuple(sorted(range(len(variables)), key=variables.__getitem__))


def check(node: Node) -> None:
    """Raise unless the attributes bind the bodies to this node."""
    attrs, results = node.attrs, len(node.outputs)
    for name, body in node.bodies.items():
        places = sources(node, name)
        _expect(_are_below(places, len(node.inputs)), f"{places} are not among its inputs")
        _expect(len(places) == len(body.inputs), f"{places} do not go with the {name}'s variables")
        expected = 1 if name == "test" else results
        _expect(len(body.outputs) == expected, f"the {name} should have {expected} outputs")
    if node.op is cond:
        return
    _expect(_are_below([attrs["num_out_data"]], results + 1), "num_out_data is out of range")
    states = results - attrs["num_out_data"]
    if node.op is while_loop:
        variables, limit = attrs["func_var_locs"], sampled(attrs["max_iterations"])
        fit = len(variables) == states and _are_below(variables, len(attrs["body"].inputs))
        _expect(type(limit) is int and limit >= 0, f"max_iterations is {limit!r}")
    else:
        follows = _state_of_each(**attrs)
        fit = len(follows) == len(attrs["in_state_locs"]) and {*follows} == {*range(states)}
        _expect(bool(attrs["in_data_locs"]), "it has no sequence")
    _expect(fit, f"its variables do not go with its {states} states")


def _are_below(places: Sequence[Any], count: int) -> bool:
    return all(type(place) is int and 0 <= place < count for place in places)


def _expect(holds: bool, problem: str) -> None:
    if not holds:
        raise FormatError(problem)
