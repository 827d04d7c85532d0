"""Iterable datasets, samples with names and text, and the samplers that MXNet lacks."""

import itertools
import os

import numpy as onp
import pytest

import minigluon as mx
from minigluon import np
from minigluon.gluon import data
from minigluon.gluon.data import batchify


class Lines(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


def record(number):
    noise = np.random.uniform()
    return {"number": number, "text": f"line {number}", "noise": noise, "pid": os.getpid()}


def test_workers_transform_each_sample_of_a_stream_once_with_the_same_draws():
    def epoch(**options):
        mx.random.seed(3)
        batches = list(data.DataLoader(Lines().shuffle(4).transform(record), 3, **options))
        return [{k: list(x) if k == "text" else x.tolist() for k, x in b.items()} for b in batches]

    alone, helped = epoch(), epoch(num_workers=2)
    numbers = [n for batch in alone for n in batch["number"]]
    assert sorted(numbers) == [*range(7)] != numbers
    assert alone[2]["text"] == [f"line {numbers[6]}"]
    assert os.getpid() not in helped[0]["pid"]
    assert [b | {"pid": 0} for b in alone] == [b | {"pid": 0} for b in helped]


def test_a_stream_may_be_endless_and_an_iterator_serves_one_pass():
    endless = data.IterableDataset(itertools.count).filter(lambda n: n % 2).shard(2, 1)
    loader = data.DataLoader(endless.take(5), 2, last_batch="discard")
    assert [x.tolist() for x in loader] == [x.tolist() for x in loader] == [[3, 7], [11, 15]]
    once = data.DataLoader((n for n in range(3)), 2)
    assert len(list(once)) == 2
    with pytest.raises(ValueError, match="an earlier pass has read"):
        list(once)
    with pytest.raises(ValueError, match=r"shuffle\(buffer_size\)"):
        data.DataLoader(Lines(), 2, shuffle=True)


def test_dicts_and_strings_make_batches():
    samples = [{"ids": [1, 2], "name": "a"}, {"name": "b", "ids": [3]}]
    batch = batchify.Group({"ids": batchify.Pad(), "name": batchify.Stack()})(samples)
    assert (batch["ids"].tolist(), batch["name"]) == ([[1, 2], [3, 0]], ["a", "b"])
    ((names, values),) = data.DataLoader(data.ArrayDataset(onp.array(["x", "y"]), np.ones(2)), 2)
    assert (names, values.tolist()) == (["x", "y"], [1, 1])
    with pytest.raises(ValueError, match=r"keys \['b'\]; expected a dict with \['a'\]"):
        batchify.Stack()([{"a": 1}, {"b": 1}])


def test_weighted_draws_follow_the_weights():
    counts = onp.bincount(list(data.WeightedRandomSampler(np.array([1, 0, 3]), 4000)))
    assert counts[1] == 0
    assert abs(counts[2] - 3000) < 150
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]
    for weights in ([1, -1, 3], [0, 0], [1, onp.nan]):
        with pytest.raises(ValueError, match="finite numbers"):
            data.WeightedRandomSampler(weights)


@pytest.mark.parametrize(("last_batch", "count"), [("keep", 203), ("discard", 200)])
def test_buckets_hold_each_sample_once_with_little_padding(last_batch, count, rng):
    lengths = rng.integers(1, 100, 203)
    sampler = data.BucketSampler(lengths, 4, bucket_size=20, last_batch=last_batch)
    batches = list(sampler)
    visited = [n for batch in batches for n in batch]
    assert (len(visited), len(set(visited)), len(batches)) == (count, count, len(sampler))
    assert sum(lengths[b].max() * len(b) for b in batches) < 1.1 * lengths.sum()
    assert sorted(batches) != sorted(sampler)
    assert list(data.BucketSampler([5, 1, 3], 2, shuffle=False)) == [[1, 2], [0]]


def test_a_random_split_deals_every_sample_once():
    parts = [list(part) for part in data.random_split(range(11), [0.7, 0.2, 0.1], seed=1)]
    assert [*map(len, parts)] == [8, 2, 1]
    assert sorted(itertools.chain(*parts)) == [*range(11)] != [*itertools.chain(*parts)]
    assert [list(part) for part in data.random_split(range(11), [8, 2, 1], seed=1)] == parts
    with pytest.raises(ValueError, match="sum to 11"):
        data.random_split(range(11), [8, 2])
