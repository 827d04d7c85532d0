"""Sentences as numbers, in batches of about equal length."""

from __future__ import annotations

import bisect
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as onp

from minigluon import nd
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.graph.source import warn
from minigluon.io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """The sentences as numbers, and the vocabulary, which is a new one unless `vocab` is given.

    New words are numbered from `start_label`. With an `unknown_token`, that stands for them all.
    """
    grows, vocab = vocab is None, {invalid_key: invalid_label} if vocab is None else vocab
    free = (number for number in itertools.count(start_label) if number != invalid_label)

    def number(word: Any) -> int:
        if word not in vocab and not (grows or unknown_token):
            raise ArgumentError(f"{word!r} is not in the vocabulary; give an unknown_token")
        word = word if word in vocab else unknown_token or word
        return vocab[word] if word in vocab else vocab.setdefault(word, next(free))

    return [[number(word) for word in sentence] for sentence in sentences], vocab


class BucketSentenceIter(DataIter):
    """Batches for a language model, each padded with `invalid_label` to the length of a bucket.

    A label is the next word. By default, each length that fills a batch is a bucket. As in MXNet,
    the order comes from `random` and `numpy.random`, and what fills no batch is left out.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        check_choice("layout", layout, "NT", "TN")
        counts = Counter(map(len, sentences))
        lengths = sorted(buckets or (n for n, count in counts.items() if count >= batch_size))
        rows: dict[int, list[list[int]]] = {length: [] for length in lengths}
        for words in sentences:
            if (place := bisect.bisect_left(lengths, len(words))) < len(lengths):
                rows[lengths[place]].append(
                    [*words, *[invalid_label] * (lengths[place] - len(words))]
                )
        if dropped := len(sentences) - sum(map(len, rows.values())):
            warn(f"{dropped} sentences are longer than the largest bucket")
        self.buckets = [length for length in rows if rows[length]]
        if not self.buckets:
            raise ArgumentError("no sentence falls into a bucket")
        self.data = [onp.array(rows[length], dtype) for length in self.buckets]
        self.data_name, self.label_name, self.dtype = data_name, label_name, dtype
        self.invalid_label, self.layout = invalid_label, layout
        self.default_bucket_key = max(self.buckets)
        self.provide_data, self.provide_label = self._descriptions(self.default_bucket_key)
        self.idx = [
            (bucket, start)
            for bucket, table in enumerate(self.data)
            for start in range(0, len(table) - batch_size + 1, batch_size)
        ]
        self.reset()

    def _descriptions(self, length: int) -> list[list[DataDesc]]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [[DataDesc(n, shape, layout=self.layout)] for n in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for table in self.data:
            onp.random.shuffle(table)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        following = onp.pad(words[:, 1:], ((0, 0), (0, 1)), constant_values=self.invalid_label)
        data, label = (
            [nd.array(x if self.layout == "NT" else x.T, dtype=self.dtype)]
            for x in (words, following)
        )
        length = self.buckets[bucket]
        return DataBatch(data, label, 0, None, length, *self._descriptions(length))
