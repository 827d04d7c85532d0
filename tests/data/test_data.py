"""Datasets, samplers, batchify functions and the loader without workers."""

import numpy as onp
import pytest

import minigluon as mx
from minigluon import data, np
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError
from minigluon.data.batchify import Append, AsList, Group, Pad, Stack

TEN = data.SimpleDataset(range(10))


def test_datasets_select_samples():
    assert list(TEN.filter(lambda n: n % 4 == 0)) == [0, 4, 8]
    assert [list(TEN.take(count)) for count in (0, 2)] == [[], [0, 1]]
    assert len(TEN.take(99)) == len(TEN.take(None)) == 10
    assert [list(TEN.shard(3, i)) for i in range(3)] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert list(TEN.sample([7, 2, 7])) == [7, 2, 7]


def test_transforms_get_the_fields_and_run_when_asked():
    pairs = data.ArrayDataset([1, 2], [3, 4])
    assert list(pairs.transform(lambda a, b: a * b)) == [3, 8]
    assert list(pairs.transform_first(str)) == [("1", 3), ("2", 4)]
    calls = []
    TEN.transform(calls.append)
    assert calls == []
    list(TEN.take(2).transform(calls.append, lazy=False))
    assert calls == [0, 1]


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (data.SequentialSampler(3, start=2), [2, 3, 4]),
        (data.IntervalSampler(7, 3), [0, 3, 6, 1, 4, 2, 5]),
        (data.IntervalSampler(7, 3, rollover=False), [0, 3, 6]),
        (data.FilterSampler(lambda n: n > 4, [9, 1, 5]), [0, 2]),
        (data.BatchSampler(range(5), 2), [[0, 1], [2, 3], [4]]),
        (data.BatchSampler(range(5), 2, "discard"), [[0, 1], [2, 3]]),
    ],
)
def test_samplers(sampler, expected):
    assert (list(sampler), len(sampler)) == (expected, len(expected))


def test_rollover_begins_the_next_epoch():
    sampler = data.BatchSampler(range(5), 3, "rollover")
    epochs = [(len(sampler), list(sampler)) for _ in range(2)]
    assert epochs == [(1, [[0, 1, 2]]), (2, [[3, 4, 0], [1, 2, 3]])]


def test_shuffling_follows_the_seed_and_differs_between_epochs():
    def epochs():
        mx.random.seed(3)
        loader = data.DataLoader(data.ArrayDataset(onp.arange(30)), 7, shuffle=True)
        return [[n for batch in loader for n in batch.tolist()] for _ in range(2)]

    first, second = epochs()
    assert epochs() == [first, second]
    assert first != second
    assert sorted(first) == list(range(30))


def test_batchify():
    numbers, rows = Stack()([(1, onp.ones(2, "int8")), (2, np.zeros(2, "int8"))])
    assert (numbers.tolist(), rows.tolist(), rows.dtype) == ([1, 2], [[1, 1], [0, 0]], "int8")
    tokens = Pad(-1, round_to=2)([[1, 2, 3], []])
    assert (tokens.tolist(), tokens.dtype.kind) == ([[1, 2, 3, -1], [-1] * 4], "i")
    boxes = Pad(dtype="float16")([onp.ones((1, 2)), np.ones((2, 1))])
    assert (boxes.tolist(), boxes.dtype) == ([[[1, 1], [0, 0]], [[1, 0], [1, 0]]], "float16")
    assert [x.tolist() for x in Append(batch_axis=1)([[1, 2], [3]])] == [[[1], [2]], [[3]]]
    assert [x.tolist() for x in Append(expand=False)([[1, 2], [3]])] == [[1, 2], [3]]
    padded, words = Group([Pad(), AsList()])([([1], "a"), ([2, 3], "b")])
    assert (padded.tolist(), words) == ([[1, 0], [2, 3]], ["a", "b"])


def test_one_step_batches_are_the_stacked_ones(rng):
    dataset = data.ArrayDataset(np.array(rng.random((5, 2))), onp.arange(5, dtype="int16"))
    fast, slow = (list(data.DataLoader(dataset, 3, batchify_fn=fn)) for fn in (None, Stack()))
    described = [[[(x.tolist(), x.dtype) for x in batch] for batch in run] for run in (fast, slow)]
    assert described[0] == described[1]
    assert type(fast[0]) is type(slow[0])
    assert fast[1][1].tolist() == [3, 4]


def test_a_subclass_of_array_dataset_is_asked_for_each_sample():
    class Doubled(data.ArrayDataset):
        def __getitem__(self, idx):
            return 2 * super().__getitem__(idx)

    assert [x.tolist() for x in data.DataLoader(Doubled(onp.arange(3)), 3)] == [[0, 2, 4]]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: data.ArrayDataset([1], [1, 2]), ArgumentError, r"\[1, 2\]"),
        (lambda: TEN.shard(2, 2), ArgumentError, "no shard 2"),
        (lambda: TEN.take(-1), ArgumentError, "-1"),
        (lambda: data.IntervalSampler(3, 4), ArgumentError, "interval is 4"),
        (lambda: data.DataLoader(TEN), ArgumentError, "batch_size"),
        (lambda: data.DataLoader(TEN, 0), ArgumentError, "batch_size is 0"),
        (lambda: data.DataLoader(TEN, 2, True, [0]), ArgumentError, "only one"),
        (lambda: data.DataLoader(TEN, 2, batch_sampler=[[0]]), ArgumentError, "replaces"),
        (lambda: data.DataLoader(TEN, 2, last_batch="pad"), ArgumentError, "'pad'"),
        (lambda: data.DataLoader(TEN, 2, num_workers=-1), ArgumentError, "num_workers is -1"),
        (lambda: data.DataLoader(TEN, 2, timeout=0), ArgumentError, "timeout is 0"),
        (lambda: Stack()([onp.ones(1), onp.ones(2)]), ShapeError, r"\(1,\) and \(2,\)"),
        (lambda: Stack()([[1, 2], [3]]), ShapeError, "Pad"),
        (lambda: Stack()([None]), DTypeError, "AsList"),
        (lambda: Stack()([]), ArgumentError, "no samples"),
        (lambda: Pad()([[1], [[2]]]), ShapeError, "1 and of 2"),
        (lambda: Pad(-1)([onp.ones(1, "uint8")]), DTypeError, "val=-1"),
        (lambda: Group(Stack(), Stack())([(1, 2, 3)]), ShapeError, "3 fields; expected 2"),
    ],
)
def test_bad_input_is_explained(action, error, message):
    with pytest.raises(error, match=message):
        action()


def epochs_of(batches, count):
    found = []
    for _ in range(count):
        found.append([(batch.data[0].asnumpy().tolist(), batch.pad) for batch in batches])
        batches.reset()
    return found


@pytest.mark.parametrize(
    ("size", "handle", "expected"),
    [
        (3, "pad", [[([0, 1, 2], 0), ([3, 4, 0], 1)]] * 2),
        (12, "pad", [[([0, 1, 2, 3, 4] * 2 + [0, 1], 7)]]),
        (3, "discard", [[([0, 1, 2], 0)]] * 2),
        (3, "roll_over", [[([0, 1, 2], 0)], [([3, 4, 0], 2), ([1, 2, 3], 0)]]),
    ],
)
def test_ndarray_iter_ends_an_epoch(size, handle, expected):
    batches = mx.io.NDArrayIter(onp.arange(5), None, size, last_batch_handle=handle)
    assert epochs_of(batches, len(expected)) == expected


def test_ndarray_iter_names_its_arrays_and_shuffles_them_together():
    numbers = onp.arange(20)
    labels = {"z": np.array(numbers, "int32"), "b": -numbers}
    batches = mx.io.NDArrayIter([numbers, onp.ones((20, 2))], labels, 20, shuffle=True)
    assert batches.provide_data == [("_0_data", (20,)), ("_1_data", (20, 2))]
    assert [(x.name, x.dtype) for x in batches.provide_label] == [
        ("b", onp.float32),
        ("z", onp.int32),
    ]
    batch = next(batches)
    order = batch.data[0].asnumpy()
    assert isinstance(batch.data[0], mx.nd.NDArray)
    assert order.tolist() != sorted(order) == numbers.tolist()
    assert [x.asnumpy().tolist() for x in batch.label] == [(-order).tolist(), order.tolist()]
    with pytest.raises(ArgumentError, match=r"'softmax_label': \(3,\)"):
        mx.io.NDArrayIter(numbers, numbers[:3])
