"""CSR and row-sparse arrays, against dense ones."""

import pickle

import numpy as onp
import pytest
import scipy.sparse

import minigluon as mx
from minigluon import autograd, gluon, nd
from minigluon.core.errors import ArgumentError, ShapeError

from support import assert_close

DENSE = onp.array([[0, 1, 0], [0, 0, 0], [2, 0, -3], [0, 0, 4]], "float32")
both_stypes = pytest.mark.parametrize("stype", ["csr", "row_sparse"])


def stored(stype):
    return nd.array(DENSE).tostype(stype)


def test_the_parts_are_the_nonzero_elements_or_rows():
    csr, rows = stored("csr"), stored("row_sparse")
    assert [x.tolist() for x in (csr.data, csr.indices, csr.indptr)] == [
        [1, 2, -3, 4],
        [1, 0, 2, 2],
        [0, 1, 1, 3, 4],
    ]
    assert (rows.indices.tolist(), rows.data.tolist()) == ([0, 2, 3], DENSE[[0, 2, 3]].tolist())


@pytest.mark.parametrize(
    "source",
    [
        DENSE,
        DENSE.tolist(),
        scipy.sparse.coo_matrix(DENSE),
        ([1, 2, -3, 4], [1, 0, 2, 2], [0, 1, 1, 3, 4]),
        ([4, 1, 2, -1, -2], ([3, 0, 2, 2, 2], [2, 1, 0, 2, 2])),
    ],
)
def test_a_matrix_is_made_from_each_description(source):
    matrix = nd.sparse.csr_matrix(source)
    matrix.check_format()
    assert (matrix.dtype, matrix.asscipy().toarray().tolist()) == ("float32", DENSE.tolist())


@both_stypes
def test_a_result_is_sparse_where_zeros_stay(stype):
    x, dense = stored(stype), nd.array(DENSE)
    for function, is_kept in [
        (lambda x: 2 * x.abs().sqrt(), True),
        (lambda x: x * x - x, True),
        (lambda x: x > 1, True),
        (lambda x: x.astype("float64"), True),
        (lambda x: x + 1, False),
        (lambda x: x + dense, False),
        (lambda x: x.sum(1), False),
    ]:
        assert function(x).stype == (stype if is_kept else "default")
        assert_close(function(x), function(dense).asnumpy())


def test_a_huge_matrix_is_never_made_dense():
    weights = nd.arange(10**6).reshape(-1, 1)
    matrix = nd.sparse.csr_matrix(([2.0], ([7], [999_999])), shape=(10**6, 10**6))
    assert nd.dot((-matrix).copy()[5:9], weights).tolist() == [[0], [0], [-1_999_998], [0]]


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("is_first", [False, True])
def test_dot_and_its_gradient_are_the_dense_ones(transpose_a, transpose_b, is_first):
    inner = DENSE.shape[not transpose_a if is_first else transpose_b]
    shape = (inner, 2)[:: -1 if (transpose_b if is_first else not transpose_a) else 1]
    found = []
    for matrix in (stored("csr"), nd.array(DENSE)):
        other = nd.arange(2 * inner).reshape(shape)
        other.attach_grad()
        with autograd.record():
            y = nd.dot(*(matrix, other)[:: 1 if is_first else -1], transpose_a, transpose_b)
            (y * y).backward()
        found.append((y.asnumpy().tolist(), other.grad.tolist()))
    assert found[0] == found[1]


@both_stypes
def test_every_kind_of_write_reaches_the_stored_values(stype):
    x = stored(stype)
    twin = x.copy()
    x[:] = 0
    assert not x.data.size
    nd.elemwise_add(twin, twin, out=x)
    x.as_np_ndarray()[1] = 5
    x += 1
    mx.optimizer.SGD(learning_rate=1).update([0], [x], [nd.ones(x.shape)], [None])
    expected = 2 * DENSE + [[0], [5], [0], [0]]
    assert (x.stype, x.asnumpy().tolist()) == (stype, expected.tolist())
    assert x.data.sum().asscalar() == expected.sum()
    assert twin.asnumpy().tolist() == DENSE.tolist()


def test_a_gradient_has_the_storage_type_that_was_asked_for():
    weight = nd.ones((3, 2))
    weight.attach_grad(stype="row_sparse")
    for rows, columns in ((slice(0, 1), [1]), (slice(2, 4), [0, 2])):
        with autograd.record():
            nd.dot(stored("csr")[rows], weight).backward()
        assert weight.grad.indices.tolist() == columns
    assert weight.grad.retain([2]).asnumpy().tolist() == [[0, 0], [0, 0], [1, 1]]


@both_stypes
def test_blocks_take_sparse_arrays(stype):
    net = gluon.nn.Dense(2)
    net.initialize()
    expected = net(nd.array(DENSE)).asnumpy()
    net.hybridize()
    assert_close(net(stored(stype)), expected)


@both_stypes
def test_files_and_pickles_keep_the_storage_type(stype, tmp_path):
    path, arrays = tmp_path / "x.nd", {"x": stored(stype), "0": nd.zeros((2, 5), stype=stype)}
    nd.save(path, arrays)
    pickled = pickle.loads(pickle.dumps(arrays))
    for loaded in (nd.load(path), nd.load_frombuffer(path.read_bytes()), pickled):
        assert [(x.stype, x.shape) for x in loaded.values()] == [(stype, (4, 3)), (stype, (2, 5))]
        assert loaded["x"].asnumpy().tolist() == DENSE.tolist()
    assert mx.npx.load(path)["x"].tolist() == DENSE.tolist()


def test_parts_that_do_not_fit_are_refused_before_any_use():
    outside = nd.sparse.csr_matrix(([1.0], [7], [0, 1]), shape=(1, 3))
    for use in (outside.check_format, outside.asnumpy, lambda: nd.dot(outside, nd.ones((3, 1)))):
        with pytest.raises(ShapeError, match="do not fit its shape"):
            use()
    with pytest.raises(ShapeError, match="out of order"):
        nd.sparse.row_sparse_array(([[1], [2]], [1, 0])).check_format()
    with pytest.raises(ShapeError, match="two axes"):
        nd.ones(3).tostype("csr")
    with pytest.raises(ArgumentError, match="stype is 'coo'"):
        nd.ones(3).tostype("coo")
