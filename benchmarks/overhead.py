"""What one small eager operation and `import minigluon` cost, beside NumPy in the same run."""

import subprocess
import sys
import timeit

import numpy as onp

from minigluon import autograd, np

EXPRESSIONS = ["a + b", "a * 2", "np.exp(a)", "a.sum()", "a @ b"]
IMPORTS = """
import time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import minigluon
print(middle - start, time.perf_counter() - middle)
"""


def microseconds(expression, module):
    a, b = module.ones((4, 4), "float32"), module.ones((4, 4), "float32")
    if autograd.is_recording():
        a.attach_grad()
    names = {"np": module, "a": a, "b": b}
    return min(timeit.repeat(expression, globals=names, number=200, repeat=500)) / 200 * 1e6


def main():
    print(f"{'µs':<12}{'NumPy':>8}{'eager':>8}{'ratio':>8}{'recording':>11}{'ratio':>8}")
    for expression in EXPRESSIONS:
        peer, eager = microseconds(expression, onp), microseconds(expression, np)
        with autograd.record():
            recording = microseconds(expression, np)
        print(
            f"{expression:<12}{peer:>8.1f}{eager:>8.1f}{eager / peer:>8.1f}"
            f"{recording:>11.1f}{recording / peer:>8.1f}"
        )
    runs = [subprocess.check_output([sys.executable, "-c", IMPORTS]).split() for _ in range(7)]
    numpy, ours = (min(map(float, column)) * 1e3 for column in zip(*runs, strict=True))
    print(f"import: NumPy {numpy:.0f} ms, then minigluon {ours:.0f} ms ({ours / numpy:.2f} of it)")


if __name__ == "__main__":
    main()
