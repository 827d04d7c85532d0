"""The functions that NumPy computes for us. `defer` gives each declaration its body."""

from __future__ import annotations

import math
from typing import Any

from minigluon.np.fallback import defer

# fmt: off
__all__ = [
    "allclose", "apply_along_axis", "apply_over_axes", "argpartition", "argwhere", "array_equal",
    "array_equiv", "choose", "compress", "corrcoef", "correlate", "cov", "digitize", "extract",
    "frexp", "heaviside", "histogram2d", "histogram_bin_edges", "histogramdd", "i0", "intersect1d",
    "isin", "ix_", "lexsort", "may_share_memory", "min_scalar_type", "modf", "nanargmax",
    "nanargmin", "nanmedian", "nanpercentile", "nanquantile", "nanstd", "nanvar", "packbits",
    "partition", "piecewise", "poly", "polyadd", "polydiv", "polyfit", "polyint", "polymul",
    "polysub", "roots", "setdiff1d", "setxor1d", "shares_memory", "signbit", "spacing",
    "trim_zeros", "union1d", "unpackbits", "unwrap", "vander",
]
# fmt: on


@defer
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """Whether `isclose` holds for every element, as one Python bool."""


@defer
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """`func1d` of each row along an axis. It is given NumPy arrays."""


@defer
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    """`func(a, axis)` for each axis in turn, kept with size 1. It is given NumPy arrays."""


@defer
def argpartition(
    a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Any:
    """The positions that put the array in the order of `partition`."""


@defer
def argwhere(a: Any) -> Any:
    """The position of each non-zero element, as a row of indices."""


@defer
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether the shapes and all values agree, as one Python bool."""


@defer
def array_equiv(a1: Any, a2: Any) -> Any:
    """Whether all values agree after broadcasting, as one Python bool."""


@defer
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    """At each position i, `choices[a[i]][i]`."""


@defer
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    """The slices along an axis for which the vector `condition` is true."""


@defer
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """`cov`, with each entry divided by the standard deviations of its two variables."""


@defer
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """Σₙ a[n + k] v[n] of two vectors, for the shifts k that `mode` picks."""


@defer
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """The covariances between the rows of `m`, or without `rowvar` between its columns."""


@defer
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """For each value, the i with bins[i - 1] ≤ x < bins[i]; `right` closes the other end."""


@defer
def extract(condition: Any, arr: Any) -> Any:
    """The elements where `condition` is true, as a vector."""


@defer
def frexp(x: Any, /, **options: Any) -> Any:
    """(m, e) with x = m · 2ᵉ, where m is 0 or of a magnitude in [0.5, 1)."""


@defer
def heaviside(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    """0 where x1 < 0, 1 where x1 > 0, and x2 where x1 is 0."""


@defer
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    """The counts of the points (x, y) on a grid, then the grid's edges for x and for y."""


@defer
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    """The edges of a histogram's bins, without the counts."""


@defer
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    """The counts of the rows of `sample` on a grid, then a list of its edges for each column."""


@defer
def i0(x: Any) -> Any:
    """I₀(x) = Σₖ (x / 2)²ᵏ / (k!)², the modified Bessel function."""


@defer
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The distinct values that occur in both arrays, in ascending order."""


@defer
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """For each element, whether it occurs among `test_elements`."""


@defer
def ix_(*args: Any) -> Any:
    """Index vectors, each along an axis of its own, so that `a[ix_(rows, columns)]` is a block."""


@defer
def lexsort(keys: Any, axis: int | None = -1) -> Any:
    """The positions that sort by the last key, with ties broken by the keys before it."""


@defer
def may_share_memory(a: Any, b: Any, /, max_work: int = 0) -> Any:
    """Whether the address ranges of two arrays overlap; `shares_memory` is exact."""


@defer
def min_scalar_type(a: Any, /) -> Any:
    """The narrowest dtype whose range holds a number."""


@defer
def modf(x: Any, /, **options: Any) -> Any:
    """(x - trunc(x), trunc(x))"""


@defer
def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """`argmax`, skipping NaN. A row of nothing else raises."""


@defer
def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """`argmin`, skipping NaN. A row of nothing else raises."""


@defer
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    """`median` of the values that are not NaN. `overwrite_input=` has no effect."""


@defer
def nanpercentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **options: Any,
) -> Any:
    """`nanquantile`, with `q` from 0 to 100."""


@defer
def nanquantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    **options: Any,
) -> Any:
    """`quantile` of the values that are not NaN.

    `interpolation=` is another name for `method`. `overwrite_input=` has no effect.
    """


@defer
def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    """The square root of `nanvar`."""


@defer
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    """Σ (a - mean)² / (n - ddof), over the n values that are not NaN."""


@defer
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    """Each eight truth values as one uint8; zeros fill the last."""


@defer
def partition(
    a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: Any = None
) -> Any:
    """A copy whose element `kth` is where sorting puts it, with none larger before it and none
    smaller after.
    """


@defer
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function or number of `funclist` where its condition holds; one more serves the rest, or
    else 0.
    """


@defer
def poly(seq_of_zeros: Any) -> Any:
    """The coefficients of Π (x - root), highest power first. A square matrix stands for its
    eigenvalues.
    """


@defer
def polyadd(a1: Any, a2: Any) -> Any:
    """The coefficients of a1(x) + a2(x), highest power first."""


@defer
def polydiv(u: Any, v: Any) -> Any:
    """The coefficients of q and r with u(x) = q(x) v(x) + r(x), highest power first."""


@defer
def polyfit(
    x: Any,
    y: Any,
    deg: Any,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: bool = False,
) -> Any:
    """The coefficients, highest power first, of the polynomial of degree `deg` with the least
    squared error.
    """


@defer
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    """The coefficients of a polynomial integrated `m` times, with the constants `k`."""


@defer
def polymul(a1: Any, a2: Any) -> Any:
    """The coefficients of a1(x) a2(x), highest power first."""


@defer
def polysub(a1: Any, a2: Any) -> Any:
    """The coefficients of a1(x) - a2(x), highest power first."""


@defer
def roots(p: Any) -> Any:
    """Where `polyval(p, x)` is 0. Complex roots come as a NumPy array."""


@defer
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct values of `ar1` that `ar2` lacks."""


@defer
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct values that only one of the two has, in ascending order."""


@defer
def shares_memory(a: Any, b: Any, /, max_work: int = -1) -> Any:
    """Whether a write to one array could change the other."""


@defer
def signbit(x: Any, /, out: Any = None, **options: Any) -> Any:
    """Whether the sign is minus, as it is for -0.0."""


@defer
def spacing(x: Any, /, out: Any = None, **options: Any) -> Any:
    """The step from x to the next float farther from zero."""


@defer
def trim_zeros(filt: Any, trim: str = "fb", **options: Any) -> Any:
    """Without the zeros at the front ("f"), the back ("b") or both."""


@defer
def union1d(ar1: Any, ar2: Any) -> Any:
    """The distinct values that occur in either array, in ascending order."""


@defer
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    """Each uint8 as its eight bits: the inverse of `packbits`."""


@defer
def unwrap(p: Any, discont: Any = None, axis: int | None = -1, *, period: float = math.tau) -> Any:
    """Angles shifted by whole periods, so that neighbours differ by at most half of one."""


@defer
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    """The matrix with the columns xᴺ⁻¹, ..., x, 1, or with `increasing` the reverse."""
