"""The pass that compiles loop and branch bodies, and hoists their loop-invariant code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.passes.loops.code_motion import Loop, Results, run_hoisted
from minigluon.compiler.passes.loops.gates import split_matmuls
from minigluon.compiler.passes.loops.horizontal_fusion import fuse_horizontally
from minigluon.core.array import ndarray
from minigluon.core.op import Trait
from minigluon.graph.constants import constant_values
from minigluon.graph.control_flow.body import zeros_of
from minigluon.graph.control_flow.branch import branch
from minigluon.graph.control_flow.loop import length_of, loop, parts
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.rewrite import Match, rewrite, rule

native_loop = replace(loop, name="native_loop", grad=None)
native_branch = replace(branch, name="native_branch", grad=None)


def _may_fail(node: Node) -> bool:
    """Whether a node can raise, as a gather can, and so must not run ahead of its body."""
    return bool(node.inputs) and not (node.op.view or Trait.INFALLIBLE in node.op.traits)


@dataclass(frozen=True)
class BodyCompiler:
    """Gives loops and branches bodies of kernels. `optimize` is the pipeline, to run on each."""

    device: Capabilities
    optimize: Callable[[Graph, Sequence[bool]], tuple[Graph, Graph]]

    def compile(self, graph: Graph, fixed: Sequence[bool]) -> Graph:
        """Replace each loop and branch by its native form."""
        if not any(node.op in (loop, branch) for node in graph.nodes):
            return graph
        uses, constant = graph.uses(), constant_values(graph, list(compress(graph.inputs, fixed)))

        @rule(loop)
        def compile_loop(match: Match) -> Sequence[ndarray]:
            return self._native_loop(match, [uses[value] > 0 for value in match.node.outputs])

        @rule(branch)
        def compile_branch(match: Match) -> Sequence[ndarray]:
            return self._native_branch(
                match, [value in constant for value in match.node.inputs[1:]]
            )

        return rewrite(graph, [compile_loop, compile_branch])

    def _compile_body(
        self, body: Graph, inputs: Sequence[ndarray], fixed: Sequence[bool], *, runs: bool
    ) -> tuple[Graph, list[ndarray]]:
        """Return a body of kernels and its inputs. What follows from the fixed ones is hoisted.

        Unless the body surely `runs`, what may fail stays inside.
        """
        preparation, main = self.optimize(body, fixed)
        if not runs:
            risky = [
                node.output for node in fuse(preparation, self.device).nodes if _may_fail(node)
            ]
            behind = preparation.pruned(risky).uses()
            if any(behind[value] for value in preparation.inputs):  # try again with those not fixed
                safe = iter([not behind[value] for value in preparation.inputs])
                return self._compile_body(
                    body, inputs, [f and next(safe) for f in fixed], runs=runs
                )
        prepared = interpret(preparation, list(compress(inputs, fixed)))
        return main, [*compress(inputs, [not is_fixed for is_fixed in fixed]), *prepared]

    def _native_branch(self, match: Match, fixed: Sequence[bool]) -> Sequence[ndarray]:
        """Compile both sides. Each takes the prepared inputs of both, and ignores the other's."""
        test, *inputs = match.inputs
        (then, first), (otherwise, second) = (
            self._compile_body(match.attrs[side], inputs, fixed, runs=False)
            for side in ("then", "otherwise")
        )
        return native_branch(
            *(test, *first, *second),
            then=replace(then, inputs=[*then.inputs, *(Value(x.type) for x in second)]),
            otherwise=replace(
                otherwise, inputs=[*(Value(x.type) for x in first), *otherwise.inputs]
            ),
        )

    def _native_loop(self, match: Match, read: Sequence[bool]) -> Sequence[ndarray]:
        """Compile a loop. Of its stacked results, only those marked in `read` are made."""
        (limit, go, *inputs), attrs = match.inputs, match.attrs
        head = 1 + attrs["states"]
        kept = [True] * head + list(read[head:])
        body = attrs["body"].pruned(list(compress(attrs["body"].outputs, kept)))
        length = length_of(parts(inputs, **attrs)[1], attrs["length"])
        runs = attrs["whole"] and length > 0
        given = Loop.of(split_matmuls(body, attrs) if runs else body, inputs, length, attrs)
        # Rows of steps not taken must be zero in these. The others are only residuals.
        shown = set(given.outputs[: sum(read[head : len(read) - attrs["saved"]])])
        steps: Any = None

        def run(each: Loop) -> Results:
            nonlocal steps
            each = each.trimmed()
            graph, varying = each.graph(), len(each.states) + len(each.sequences)
            fixed = [index >= varying for index in range(len(graph.inputs))]
            arrays = [each.outer[value] for value in graph.inputs]
            graph, arrays = self._compile_body(graph, arrays, fixed, runs=runs)
            own = {
                "body": fuse_horizontally(graph, 1 + len(each.states), self.device),
                "states": len(each.states),
                "sequences": len(each.sequences),
                "length": length,
                "saved": sum(value not in shown for value in each.outputs),
            }
            steps, *results = native_loop(limit, go, *arrays, **(attrs | own))
            finals, stacks, _ = parts(results, len(each.states), len(each.outputs))
            return Results(
                dict(zip(each.states, finals, strict=True)),
                dict(zip(each.outputs, stacks, strict=True)),
            )

        finals, stacks = run_hoisted(given, run) if runs else run(given)
        made = iter(stacks[value] for value in given.outputs)
        outputs = [
            next(made) if is_read else zeros_of(x.type)
            for x, is_read in zip(match.node.outputs[head:], read[head:], strict=True)
        ]
        return [steps, *(finals[state] for state in given.states), *outputs]
