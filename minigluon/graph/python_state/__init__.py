"""The Python state that traced code can reach: globals, closures, attributes and containers.

It is found before a trace, by following the names in the code. Comparing it after the trace shows
the code's side effects, and comparing it before a call shows that a graph is stale.
"""
