"""Graphs: the IR, the tracer that builds it, and what reads, rewrites and differentiates it."""
