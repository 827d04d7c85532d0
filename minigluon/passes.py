"""What it takes to write a pass of one's own, for `optimize_for`. See docs/passes.md."""

from minigluon.compiler.passes import fold_batch_norm as _fold_batch_norm  # noqa: F401 (registers its pass)
from minigluon.core.registry import OPS
from minigluon.formats.mxnet.onednn import partition as _partition  # noqa: F401 (registers the backends)
from minigluon.graph.edits import bypassed
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import BACKENDS, PASSES, Pass, register_backend, register_pass
from minigluon.graph.rewrite import Match, rule
from minigluon.graph.verifier import PassError

__all__ = [
    "BACKENDS",
    "OPS",
    "PASSES",
    "Graph",
    "Match",
    "Node",
    "Pass",
    "PassError",
    "Value",
    "bypassed",
    "register_backend",
    "register_pass",
    "rule",
]
