"""Branches, loops and custom gradients."""

from ops.table import Case

CASES = [
    Case(
        "npx.cond(lambda x, y: x.sum() < 99, lambda x, y: x * y, lambda x, y: x - y, [a, b])",
        "a * b",
    ),
    Case("npx.foreach(lambda x, state: (x * state, x + state), a, v)[1]", "a.sum(0) + v"),
    Case("npx.while_loop(lambda x: x.max() < 1e9, lambda x: (None, x * x), [p], 2)[1]", "[p ** 4]"),
    Case(
        "mx.graph.control_flow.custom_gradient.with_backward([a.detach() * 3], [a], lambda dy: [dy * 3], [])",
        "[a * 3]",
    ),
]
