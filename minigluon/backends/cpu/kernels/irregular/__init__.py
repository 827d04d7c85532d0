"""Kernels whose loops follow the data. They are plain Python, which numba compiles.

A function here takes the number of a task, then row-major arrays, then numbers. It allocates
nothing and raises nothing: it returns True to refuse its input, and the reference then says why.
"""
