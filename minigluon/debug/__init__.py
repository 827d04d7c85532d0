"""Inspect, check and profile compiled graphs. Results print as text, or as tables in a notebook."""

from minigluon.debug.comparison import check, reference
from minigluon.debug.graphs import backward_graph, optimized_graph, retraces, traced_graph
from minigluon.debug.profiler import profile

__all__ = [
    "backward_graph",
    "check",
    "optimized_graph",
    "profile",
    "reference",
    "retraces",
    "traced_graph",
]
