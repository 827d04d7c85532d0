"""What the tests of files share: the fixtures, and symbol files that are written out by hand."""

from pathlib import Path

from minigluon import nn

FIXTURES = Path(__file__).with_name("fixtures")
MXNET = FIXTURES / "mxnet"


def imported(prefix, names):
    return nn.SymbolBlock.imports(f"{prefix}-symbol.json", list(names), f"{prefix}-0000.params")


def graph(*rows, heads=None, key="attrs", **more):
    """A row is a variable's name, or (operator, inputs, attributes, subgraphs...)."""
    nodes = []
    for row in rows:
        op, inputs, attrs, *bodies = ("null", [], {}) if isinstance(row, str) else row
        name = row if op == "null" else f"n{len(nodes)}"
        nodes.append({"op": op, "name": name, key: attrs, "inputs": [[i, 0] for i in inputs]})
        nodes[-1] |= {"subgraphs": bodies} if bodies else {}
    return {"nodes": nodes, "heads": heads or [[len(nodes) - 1, 0]], **more}
