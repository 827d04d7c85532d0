"""What the operator table does not show of npx: odd gradients, `out=`, errors and settings."""

import numpy as onp
import pytest

from minigluon import autograd, np, npx
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError

from support import assert_close, block_of, reimported


def gradient(function, x, hybridize=False):
    block = block_of(lambda self, x: function(x))
    block.hybridize(hybridize)
    x.attach_grad()
    with autograd.record():
        y = block(x)
    y.backward()
    return x.grad


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("step", [npx.sign_ste, npx.round_ste])
def test_steps_pass_the_gradient_straight_through(step, hybridize):
    assert gradient(lambda x: 3 * step(x), np.array([-2.2, 0, 0.5]), hybridize).tolist() == [3] * 3


@pytest.mark.parametrize("hybridize", [False, True])
def test_masked_scores_reach_neither_result_nor_gradient(hybridize):
    x = np.array([[0, np.nan, 0], [np.inf, 1, 2]])
    mask, weights = np.array([[1, 0, 1], [0, 0, 0]], "bool"), np.array([1, 2, 5])
    assert npx.masked_softmax(x, mask).tolist() == [[0.5, 0, 0.5], [0, 0, 0]]
    found = gradient(lambda x: npx.masked_softmax(x, mask) * weights, x, hybridize)
    assert_close(found, [[-1, 0, 1], [0, 0, 0]])


def test_norms_of_zeros_have_a_gradient_of_zero():
    assert not gradient(npx.norm, np.zeros(3)).any()
    pool = {"kernel": 2, "pool_type": "lp", "p_value": 2}
    assert not gradient(lambda x: npx.pooling(x, **pool), np.zeros((1, 1, 3))).any()


def test_exported_attention_serves_other_batches_and_lengths(rng, tmp_path):
    def attend(self, x, lengths):
        steps = npx.arange_like(x, axis=1)
        x = npx.sequence_reverse(x + steps[:, None], lengths, True, axis=1)
        rows = npx.broadcast_like(lengths[:, None], x, 1, 1)
        weights = npx.softmax(npx.batch_dot(x, x, transpose_b=True), rows, use_length=True)
        mixed = npx.sequence_mask(npx.batch_dot(weights, x), lengths, True, axis=1)
        return npx.topk(npx.sequence_last(mixed, lengths, True, 1), k=2, ret_typ="value")

    block = block_of(attend)
    other = np.array(rng.standard_normal((3, 5, 4))), np.array([5, 1, 3])
    expected = block(*other)
    model = reimported(block, tmp_path, np.ones((2, 3, 4)), np.array([2, 3]))
    assert_close(model(*other), expected)


def test_out_receives_each_result():
    x, out = np.array([[-1, 2]]), np.zeros((1, 2))
    assert npx.relu(x, out=out, name="act") is out
    assert out.tolist() == [[0, 2]]
    parts = [np.zeros(1), np.zeros(1)]
    npx.slice_channel(x, 2, squeeze_axis=True, out=parts)
    assert [part.item() for part in parts] == [-1, 2]


def test_from_numpy_shares_memory_only_if_asked():
    source = onp.zeros(2)
    shared, copied = npx.from_numpy(source), npx.from_numpy(source, zero_copy=False)
    source[0] = 1
    assert (shared.tolist(), copied.tolist(), shared.dtype) == ([1, 0], [0, 0], onp.float64)


def test_resetting_leaves_numpy_semantics_on():
    npx.reset_np()
    assert npx.set_np_default_dtype(False) is False
    assert (npx.is_np_array(), npx.is_np_default_dtype()) == (True, False)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("npx.softmax(x, x[:, 0])", ArgumentError, "length and use_length=True go together"),
        ("npx.softmax(x, x[0], use_length=True)", ShapeError, r"\(3,\); expected \(2,\)"),
        ("npx.softmax(x, temperature=0)", ArgumentError, "temperature is 0"),
        ("npx.masked_softmax(x[0], x > 0)", ShapeError, "does not fit"),
        ("npx.sequence_mask(x, x[:, 0], True)", ShapeError, r"\(2,\); expected \(3,\)"),
        ("npx.sequence_last(x, x[0] * 9, True)", IndexError, "out of bounds"),
        ("npx.topk(x, k=4)", ShapeError, "k is 4"),
        ("npx.batch_dot(x, x)", ShapeError, "batch axes"),
        ("npx.interleaved_matmul_selfatt_qk(x[None], 2)", ShapeError, "2 heads of 3"),
        ("npx.gather_nd(x, x.T)", ShapeError, "a row for each"),
        ("npx.slice_like(x, x.T)", ShapeError, "cannot cut axis 0"),
        ("npx.slice(x, (0, 0), (1,))", ShapeError, "as many of each"),
        ("npx.pad(x, 'edge', (1, 1))", ShapeError, "two for each axis"),
        ("npx.add_n(x, x[0])", ShapeError, "to be equal"),
        ("npx.box_iou(x, x)", ShapeError, "4 numbers"),
        ("npx.box_nms(x)", ArgumentError, "rows of 3 numbers"),
        ("npx.bipartite_matching(x)", ArgumentError, "'threshold'"),
        ("npx.multibox_prior(x[None, None], sizes=(0,))", ArgumentError, "sizes is"),
        ("npx.relu(x, out=[x, x])", ArgumentError, "one for each result"),
        ("npx.from_numpy([1])", DTypeError, "NumPy array"),
        ("npx.set_np_default_dtype()", UnsupportedError, "always float32"),
    ],
)
def test_bad_input_is_explained(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"npx": npx, "x": np.ones((2, 3))})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: npx.one_hot(x, -1), "depth is -1"),
        (lambda x: npx.embedding(x, x), "expected a matrix"),
        (lambda x: npx.pooling(x, 2, pool_type="lp", p_value=-1), "p_value above 0"),
        (lambda x: npx.pooling(x, 2, pool_type="mean"), "'sum', 'lp'"),
        (lambda x: np.stack([x, x.T]), r"stack: shapes \(1, 2, 3\) and \(3, 2, 1\)"),
        (lambda x: np.roll(x, 1, ()), "do not go with the axes"),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(np.ones((1, 2, 3)))


def test_box_nms_drops_padding_before_it_suppresses_a_detection():
    rows = np.array([[-1, 0.9, 0, 0, 1, 1], [2, 0.5, 0, 0, 1, 1]])
    found = npx.box_nms(rows, id_index=0, force_suppress=True)
    assert found.tolist() == [[2, 0.5, 0, 0, 1, 1], [-1] * 6]
    assert npx.box_nms(rows, id_index=0, topk=0).tolist() == rows.tolist()
