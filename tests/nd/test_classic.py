"""What the operator table cannot say of the classic operators. The values are MXNet 1.9.1's."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, nd, sym
from minigluon.core.errors import ArgumentError, ShapeError

from support import assert_close

SCORES = [[2, -0.5, 0.25], [0, 1, -3]]


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda x: nd.MakeLoss(x, 3), onp.full((2, 3), 3)),
        (lambda x: nd.MakeLoss(x, normalization="batch"), onp.full((2, 3), 0.5)),
        (lambda x: nd.MakeLoss(x, 1, 0.5, "valid"), onp.full((2, 3), 0.5)),
        (lambda x: nd.SVMOutput(x, nd.array([0, 2])), [[0, 1, 2.5], [2, 4, -8]]),
        (lambda x: nd.SVMOutput(x, nd.array([0, 2]), use_linear=True), [[0, 1, 1], [1, 1, -1]]),
        (lambda x: nd.contrib.gradientmultiplier(x, -2), onp.full((2, 3), -10)),
        (lambda x: nd.random.normal(x, x.abs()) + x, onp.full((2, 3), 5)),
    ],
)
def test_gradients_that_are_no_derivatives(function, gradient):
    x = nd.array(SCORES)
    x.attach_grad()
    with autograd.record():
        y = 5 * function(x)
    y.backward()
    assert_close(x.grad, onp.array(gradient))


def test_one_element_has_an_axis_only_as_in_1_x(monkeypatch):
    v = nd.arange(3)
    assert v[0].shape == ()
    monkeypatch.setattr(nd.NDArray, "always_has_an_axis", True)
    results = v[0], nd.eye(2)[1, 1], nd.pick(v, nd.ones(1), 0), nd.linalg.det(nd.eye(2)), *v
    assert {x.shape for x in results} == {(1,)}


def test_a_random_symbol_draws_anew_and_apart_also_from_a_file():
    low = sym.var("low")
    first, second = (sym.random.uniform(shape=4) for _ in range(2))
    symbol = sym.fromjson(sym.Group([first, second, sym.random.uniform(low, low + 1, 2)]).tojson())
    executor = symbol.bind(mx.cpu(), {"low": nd.array([0, 10])})
    before, after = ([y.asnumpy() for y in executor.forward()] for _ in range(2))
    assert (before[0] != before[1]).all()
    assert (before[0] != after[0]).all()
    assert onp.floor(after[2]).tolist() == [[0, 0], [10, 10]]


def test_exponential_takes_a_mean_and_out_gives_the_shape():
    out = nd.zeros(10000, dtype="float64")
    assert nd.random.exponential(4, out=out) is out
    assert out.mean().asscalar() == pytest.approx(4, rel=0.1)


def test_the_calls_of_1_x_packages():
    x = nd.array([2, 3])
    assert nd.zeros(2, __layout__="NC", name="state", stype="default").tolist() == [0, 0]
    assert nd.broadcast_mul(x, x, axis=-1).tolist() == nd.power(base=x, exp=2).tolist() == [4, 9]
    assert x.broadcast_to((2, 0)).tolist() == [[2, 3], [2, 3]]
    assert nd.maximum(2, 3) == 3
    grown = sym.UpSampling(data=sym.var("x"), scale=2, sample_type="bilinear", name="up")
    assert grown.infer_shape(x=(1, 3, 5, 5))[:2] == ([(1, 3, 5, 5), (3, 1, 4, 4)], [(1, 3, 10, 10)])


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: nd.Crop(x, h_w=(3, 3), offset=(2, 0)), ShapeError, "does not lie in"),
        (lambda x: nd.contrib.BilinearResize2D(x[0], height=2), ShapeError, "NCHW"),
        (lambda x: nd.contrib.BilinearResize2D(x, height=0), ArgumentError, "new size"),
        (lambda x: nd.contrib.ROIAlign(x, nd.ones((1, 5)) / 0, 2, 1), ArgumentError, "not finite"),
        (lambda x: nd.BilinearSampler(x, x), ShapeError, "grid"),
        (nd.linalg.maketrian, ShapeError, "no triangle has 4"),
        (lambda x: nd.random.normal(0, -1), ArgumentError, "scale must not be negative"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_bad_input_says_why(action, error, message):
    with pytest.raises(error, match=message):
        action(nd.ones((1, 3, 4, 4)))
