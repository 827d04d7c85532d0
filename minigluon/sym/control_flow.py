"""`sym.contrib`'s loops and branches: nodes that hold the symbols of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError, DTypeError
from minigluon.core.op import AnyOp
from minigluon.formats.mxnet import attributes, control_flow
from minigluon.formats.mxnet.model import Label, Model, flat_structure
from minigluon.graph.edits import new_node
from minigluon.graph.ir import Value
from minigluon.sym import names, vertex
from minigluon.sym.constructors import FUNCTIONS, var
from minigluon.sym.symbol import Symbol
from minigluon.sym.vertex import Head, Vertex

__all__ = ["cond", "foreach", "while_loop"]


def _heads(nested: Any, role: str) -> list[Head]:
    if isinstance(nested, list | tuple):
        return [head for item in nested for head in _heads(item, role)]
    if not isinstance(nested, Symbol | None):
        raise DTypeError(f"{role} must be symbols, alone or in lists; got {type(nested).__name__}")
    return [] if nested is None else nested._heads


def _nested(like: Any, heads: Iterator[Head]) -> Any:
    if isinstance(like, Symbol):
        return Symbol([next(heads) for _ in like])
    return [_nested(item, heads) for item in like or ()]


class _Scope:
    """The bodies of one node. What exists before it is computed outside, and passed in."""

    def __init__(self, name: str) -> None:
        self.name, self._start = names.new_name(None, name), next(vertex.SERIALS)
        self.inputs: list[Head] = []
        self._places: dict[Head, int] = {}  # the input that each variable of the bodies stands for

    def variables(self, nested: Any, role: str) -> Any:
        """Add inputs, and return variables that stand for them in a step."""
        made: list[Head] = []
        for head in _heads(nested, role):
            made += var(f"{self.name}_{role}{len(made)}")._heads
            self._places[made[-1]] = len(self.inputs)
            self.inputs.append(head)
        return _nested(nested, iter(made))

    def body(self, outputs: Sequence[Head], kept: Any = None) -> tuple[Model, tuple[int, ...]]:
        """The model of these outputs, with the places of its variables among the node's inputs.

        Each output is a copy, and all variables of `kept` are there, as MXNet expects.
        """
        copies = [FUNCTIONS["identity"](Symbol([head]))._heads[0] for head in outputs]
        inner, stand_ins = vertex.cut(
            [*copies, *_heads(kept, "")],
            lambda each: each.serial < self._start or isinstance(each.item, Value),
        )
        for head in stand_ins:
            if head not in self._places:
                self._places[head] = len(self.inputs)
                self.inputs.append(head)
        model = vertex.to_model(inner, flat_structure(len(outputs)))
        del model.graph.outputs[len(outputs) :]
        places = {new.value: self._places[old] for old, new in stand_ins.items()}
        return model, tuple(places[value] for value in model.graph.inputs)

    def node(self, op: AnyOp, bodies: Sequence[Model], **attrs: Any) -> Iterator[Head]:
        graphs = {name: x.graph for name, x in zip(control_flow.BODIES[op], bodies, strict=True)}
        node = new_node(op, (head.value for head in self.inputs), self.name, **attrs, **graphs)
        text = {name: attributes.to_mxnet(value) for name, value in attrs.items()}
        text["num_args"] = str(len(self.inputs) + len(bodies))
        label = Label(self.name, op.spellings[0].name, text, tuple(bodies))
        return iter(Vertex(node, label, tuple(head.vertex for head in self.inputs)).heads)


def _step(result: Any, count: int, function: str) -> tuple[Any, list[Head], list[Head]]:
    """What a step has returned: its outputs, those flattened, and its `count` new states."""
    if not isinstance(result, list | tuple) or len(result) != 2:
        raise ArgumentError(f"{function} must return a pair: the step's outputs and the new states")
    states = _heads(result[1], "the states")
    if len(states) != count:
        raise ArgumentError(f"{function} returns {len(states)} states; expected {count}")
    return result[0], _heads(result[0], "the outputs"), states


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """Run `outputs, states = body(row, states)` for each row along the first axis of `data`.

    Returns the stacked outputs and the last states. `body` is called once, with symbols.
    """
    scope = _Scope(name)
    rows = scope.variables(data, "data")
    sequences = len(scope.inputs)
    if not sequences:
        raise ArgumentError("foreach needs at least one symbol of data")
    states = scope.variables(init_states, "state")
    given, own = len(scope.inputs), _heads([rows, states], "")
    nesting, outputs, new = _step(body(rows, states), given - sequences, "the body of foreach")
    model, places = scope.body([*outputs, *new], Symbol(own))
    variables = tuple(map(places.index, range(len(places))))
    heads = scope.node(
        control_flow.foreach,
        [model],
        in_data_locs=variables[:sequences],
        in_state_locs=variables[sequences:given],
        remain_locs=variables[given:],
        num_out_data=len(outputs),
        num_outputs=len(outputs) + len(new),
    )
    return _nested(nesting, heads), _nested(init_states, heads)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> Any:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)` holds.

    Returns the outputs stacked into `max_iterations` rows, with zeros after the last step, and
    the last variables. Both functions are called once, with symbols.
    """
    if max_iterations is None:
        raise ArgumentError("while_loop needs max_iterations, which is the outputs' length")
    scope = _Scope(name)
    states = listed(scope.variables(loop_vars, "state"))
    count, own = len(scope.inputs), _heads(states, "")
    if not count:
        raise ArgumentError("while_loop needs at least one loop variable")
    test, test_places = scope.body([cond(*states).sole_output("the condition")])
    nesting, outputs, new = _step(func(*states), count, "the func of while_loop")
    model, places = scope.body([*outputs, *new], Symbol(own))
    heads = scope.node(
        control_flow.while_loop,
        [test, model],
        cond_input_locs=test_places,
        func_input_locs=places,
        func_var_locs=tuple(map(places.index, range(count))),
        max_iterations=int(max_iterations),
        num_out_data=len(outputs),
        num_outputs=len(outputs) + count,
    )
    return _nested(nesting, heads), _nested(loop_vars, heads)


def cond(
    pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    """`then_func()` if the one element of `pred` is not 0, or else `else_func()`."""
    scope = _Scope(name)
    results = then_func(), else_func()
    then, otherwise = (_heads(result, "the results of the branches") for result in results)
    if len(then) != len(otherwise):
        raise ArgumentError(f"the branches have {len(then)} and {len(otherwise)} results")
    bodies, places = zip(
        *map(scope.body, ([pred.sole_output("pred")], then, otherwise)), strict=True
    )
    heads = scope.node(
        control_flow.cond,
        bodies,
        cond_input_locs=places[0],
        then_input_locs=places[1],
        else_input_locs=places[2],
        num_outputs=len(then),
    )
    return _nested(results[0], heads)
