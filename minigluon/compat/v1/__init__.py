"""Gluon 1.x, as adapters over the blocks, tracer and operators of 2.0.

`namespace.py` presents these modules under MXNet's paths.
"""
