"""What the operator table leaves out: degenerate matrices, second derivatives and errors."""

import numpy as onp
import pytest

from minigluon import autograd, np
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.np import linalg

from support import assert_close, block_of, reimported


def gradient(function, values):
    x = np.array(values, "float64")
    x.attach_grad()
    with autograd.record():
        y = function(x).sum()
    y.backward()
    return x.grad


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (linalg.norm, onp.zeros(3), onp.zeros(3)),
        (lambda x: linalg.norm(x, 3), onp.zeros(3), onp.zeros(3)),
        (linalg.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (linalg.svdvals, onp.eye(3), onp.eye(3)),
        (linalg.eigvalsh, onp.eye(3), onp.eye(3)),
        (linalg.pinv, onp.eye(2), -onp.ones((2, 2))),
    ],
)
def test_gradient_where_the_plain_formula_divides_by_zero(function, at, expected):
    assert_close(gradient(function, at), expected)


@pytest.mark.parametrize(
    "function",
    [
        linalg.det,
        linalg.inv,
        linalg.svdvals,
        lambda x: linalg.cholesky(x @ x.T),
        lambda x: linalg.qr(x)[0],
    ],
)
def test_second_derivative(function, rng):
    at, direction = rng.standard_normal((2, 3, 3))

    def slope(x):
        return autograd.grad(function(x).sum(), [x], create_graph=True)[0] * np.array(
            direction, "float64"
        )

    high, low = (gradient(function, at + step * direction) for step in (1e-6, -1e-6))
    assert_close(gradient(slope, at), (high - low) / 2e-6)


@pytest.mark.parametrize(
    ("given", "result"), [("float16",) * 2, ("float64",) * 2, ("int32", "float32")]
)
def test_dtypes(given, result):
    a = np.array([[400, 0], [0, 300]], given)
    assert {x.dtype.name for x in (linalg.inv(a), linalg.norm(a), *linalg.svd(a))} == {result}
    assert_close(linalg.norm(a), 500.0)


def test_exported_graph_serves_other_batches_and_sizes(tmp_path):
    def forward(self, a):
        return (
            linalg.solve(a, a[:, 0]),
            linalg.norm(a, 2, (1, 2), True),
            linalg.pinv(a[:, 1:]),
            linalg.matrix_rank(a),
            linalg.trace(a),
        )

    block = block_of(forward)
    imported = reimported(block_of(forward), tmp_path, np.random.randn(2, 3, 3))
    a = np.random.randn(5, 4, 4)
    for got, expected in zip(imported(a), block(a), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (linalg.inv, linalg.LinAlgError, "inv: singular matrix"),
        (lambda a: linalg.cholesky(-a), onp.linalg.LinAlgError, "not positive definite"),
        (lambda a: linalg.eig([[0, 1], [-1, 0]]), linalg.LinAlgError, "complex"),
        (lambda a: linalg.det(a[:1]), ShapeError, "expected a square matrix"),
        (lambda a: linalg.svd(a[0]), ShapeError, "expected a matrix"),
        (lambda a: linalg.solve(a, np.ones(3)), ShapeError, "right side"),
        (lambda a: linalg.norm(a, 3), ArgumentError, "order of a matrix norm"),
        (lambda a: linalg.norm(a[0], "fro"), ArgumentError, "for matrices"),
        (lambda a: linalg.qr(a, "complete"), UnsupportedError, "use 'reduced'"),
        (lambda a: linalg.multi_dot([a]), ShapeError, "two or more"),
        (linalg.tensorinv, ShapeError, "differ in size"),
    ],
)
def test_errors(function, error, message, hybridize):
    block = block_of(lambda self, a: function(a))
    block.hybridize(hybridize)
    with pytest.raises(error, match=message):
        block(np.ones((2, 2)))
