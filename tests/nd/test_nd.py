"""`mx.nd` as a second face on arrays. The operators' values are in the operator table."""

import pickle

import numpy as onp
import pytest

import minigluon as mx
from minigluon import autograd, gluon, nd, nn, np
from minigluon.core.errors import ArgumentError, GradientError, ShapeError, UnsupportedError
from minigluon.formats.mxnet import spellings
from minigluon.nd import table

from support import assert_close, block_of, chain, reimported


def test_every_function_names_an_operator():
    signatures = [*table.FUNCTIONS.values(), *table.CONTRIB.values()]
    assert {signature.operator for signature in signatures} <= set(spellings.by_name())


def test_results_have_the_classic_types():
    x = nd.array(onp.arange(6).reshape(2, 3))
    results = [x > 2, 2 - x, x.argmax(1), x.sum(), -x, x.T, x[0], x[:, ::2], x.copy(), x @ x.T]
    assert {(type(y), y.dtype.name) for y in results} == {(nd.NDArray, "float32")}
    assert (x.sum().shape, x.sum().asscalar(), x.reshape(0, 1, -1).shape) == ((1,), 15, (2, 1, 3))
    assert (x.astype("int32") + 1).dtype == "int32"
    assert repr(x[0]) == "\n[0. 1. 2.]\n<NDArray 3 @cpu(0)>"
    assert_close(pickle.loads(pickle.dumps(x)) > 3, onp.array([[0.0, 0, 0], [0, 1, 1]]))
    assert type(np.ones(3) + x) is nd.NDArray


def test_faces_share_memory():
    plain = np.zeros((2, 2))
    classic = plain.as_nd_ndarray()
    classic[0] = 1
    classic += 1
    classic.as_np_ndarray()[1, 1] = 7
    nd.square(classic[0], out=classic[0])
    assert plain.tolist() == classic.asnumpy().tolist() == [[4, 4], [1, 7]]


@pytest.mark.parametrize("make", [np.array, nd.array])
def test_gradients_through_both_faces_add_up(make):
    x = make([1, 2])
    x.attach_grad()
    plain, classic = x.as_np_ndarray(), x.as_nd_ndarray()
    for _ in range(2):  # the faces outlive a backward pass
        with autograd.record():
            y = (plain * plain).as_nd_ndarray() + 3 * classic
        y.backward(nd.array([1, 10]))
        assert_close(classic.grad, [5, 70])
    assert type(classic.grad) is nd.NDArray
    with autograd.record(), pytest.raises(GradientError):
        classic += 1


@pytest.mark.parametrize("hybridize", [False, True])
def test_blocks_take_and_give_classic_arrays(hybridize):
    net = chain(nn.Dense(3), block_of(lambda self, x: x.flatten() * (x.sum() > -99)))
    net.hybridize(hybridize)
    x = nd.random.normal(shape=(2, 4))
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    assert type(y) is nd.NDArray
    assert_close(y, net(x.as_np_ndarray()))
    assert_close(x.grad, onp.ones((2, 3)) @ net[0].weight.data().asnumpy())


def test_a_loop_on_classic_arrays_trains_and_is_measured():
    x = nd.random.normal(shape=(64, 2))
    labels = x[:, 0] > x[:, 1]
    net, loss = chain(nn.Dense(2)), gluon.loss.SoftmaxCrossEntropyLoss()
    trainer, accuracy = gluon.Trainer(net.collect_params(), "sgd"), gluon.metric.Accuracy()
    trainer.set_learning_rate(1)
    for _ in range(40):
        with autograd.record():
            value = loss(net(x), labels)
        value.backward()
        trainer.step(64)
    accuracy.update([labels], [net(x)])
    assert accuracy.get()[1] == (net(x).argmax(axis=1) == labels).mean().asscalar() > 0.9


def test_classic_code_in_a_block_exports_for_other_sizes(tmp_path):
    def forward(self, x):
        y = x.as_nd_ndarray().reshape(0, -1) * 1
        y[0] = 0
        y += y > 0
        return y.sum(axis=0, exclude=True).as_np_ndarray()

    block = reimported(block_of(forward), tmp_path, np.ones((2, 2, 2)))
    assert block(np.ones((3, 1, 3))).tolist() == [0, 6, 6]


def test_batch_norm_updates_the_statistics_that_it_is_given():
    x, mean, var = nd.array([[1], [3]]), nd.zeros(1), nd.ones(1)
    with autograd.train_mode():
        y = nd.BatchNorm(x, nd.ones(1), nd.zeros(1), mean, var, eps=0, momentum=0.5)
    assert (y.asnumpy().tolist(), mean.asscalar()) == ([[-1], [1]], 1)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (lambda x, y: nd.SoftmaxOutput(x, y[:, 0]), [[-0.5, 0.5], [0.5, -0.5]]),
        (lambda x, y: nd.SoftmaxOutput(x, y[:, 0], 2, 1, use_ignore=True), [[-1, 1], [0, 0]]),
        (lambda x, y: nd.SoftmaxOutput(x, y, normalization="batch"), [[0.5, -1.5], [-0.5, 0.5]]),
        (lambda x, y: nd.SoftmaxOutput(x, y[:, 0], smooth_alpha=0.1), [[-0.4, 0.4], [0.4, -0.4]]),
        (lambda x, y: nd.SoftmaxOutput(x, y[:, 0], out_grad=True), [[-4.5, 4.5], [4.5, -4.5]]),
        (nd.LinearRegressionOutput, [[0, -1], [-0.5, 0]]),
        (nd.MAERegressionOutput, [[0, -0.5], [-0.5, 0]]),
        (nd.LogisticRegressionOutput, [[0.25, -0.75], [-0.25, 0.25]]),
    ],
)
def test_outputs_send_back_the_gradient_of_their_loss(output, expected):
    x = nd.zeros((2, 2))
    x.attach_grad()
    with autograd.record():
        y = output(x, nd.array([[0, 2], [1, 0]]))
    y.backward(nd.full((2, 2), 9))
    assert_close(x.grad, expected)


def test_random_arrays():
    assert nd.random.uniform().shape == (1,)
    drawn = nd.random.normal(nd.array([0, 100]), 1, shape=500)
    assert_close(drawn.mean(axis=1), [0, 100], 0.003)
    out = nd.zeros(100, mx.cpu(1))
    assert nd.random.uniform(2, 3, out=out) is out
    assert 2 <= out.min().asscalar() < out.max().asscalar() < 3
    assert sorted(nd.shuffle(nd.arange(5)).asnumpy()) == [0, 1, 2, 3, 4]
    assert set(nd.random.randint(0, 2, 50).asnumpy()) == {0, 1}


def test_saving_and_loading(tmp_path):
    x, path = nd.array([1, 2], dtype="int8"), tmp_path / "arrays"
    nd.save(path, x)
    assert [(type(y), y.dtype, y.tolist()) for y in nd.load(path)] == [(type(x), x.dtype, [1, 2])]
    nd.save(path, {"a": x, "b": x * 2})
    with pytest.raises(TypeError, match="takes a minigluon array"):
        nd.save(path, [onp.ones(2)])
    assert {name: y.tolist() for name, y in nd.load(path).items()} == {"a": [1, 2], "b": [2, 4]}


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x.reshape(0, 5), ShapeError, r"\(2, 3\) the shape \(0, 5\)"),
        (lambda x: x.asscalar(), ShapeError, "single element"),
        (lambda x: nd.FullyConnected(x, x), ArgumentError, "num_hidden"),
        (lambda x: nd.FullyConnected(x, x, num_hidden=2), ArgumentError, "array for 'bias'"),
        (lambda x: nd.FullyConnected(x, x, x, 2, True), ArgumentError, "takes no bias"),
        (lambda x: nd.relu(x, slope=2), UnsupportedError, "slope=2"),
        (lambda x: nd.relu(x, x), TypeError, "too many"),
        (lambda x: nd.relu(x.asnumpy()), TypeError, "numpy.ndarray"),
        (lambda x: x.tostype("coo"), ArgumentError, "row_sparse"),
        (lambda x: nd.zeros(2, mx.gpu(99)), UnsupportedError, "cannot use gpu"),
    ],
)
def test_bad_calls_say_why(action, error, message):
    with pytest.raises(error, match=message):
        action(nd.ones((2, 3)))


def test_rules_never_meet_a_classic_array():
    def gradient(make):
        x, head = make([[1, 2], [3, 5], [4, 9]]), make([[1, 0], [0, 2], [5, 1]])
        x.attach_grad()
        with autograd.record():
            y = mx.npx.batch_norm(x, *(np.ones(2) for _ in range(4)))
        autograd.backward([y], [head])
        return x.grad

    assert_close(gradient(nd.array), gradient(np.array))


def test_cumsum_takes_its_output_by_position():
    out = nd.zeros((2, 2))
    assert nd.ones((2, 2)).cumsum(0, None, out) is out
    assert_close(out, [[1, 1], [2, 2]])
