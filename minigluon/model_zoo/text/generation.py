"""Generating tokens: a pass over the prompts fills the caches, then each step adds a token."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as onp

from minigluon import autograd, nn, np, npx
from minigluon.core.array import as_attribute, ndarray
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError
from minigluon.core.types import as_tuple
from minigluon.ops.checks import expect_at_least, expect_shape

if TYPE_CHECKING:
    from minigluon.model_zoo.text.language_model import LanguageModel

__all__ = ["Generator"]

Prompts: TypeAlias = "Sequence[int] | Sequence[Sequence[int]] | ndarray"


class _State(NamedTuple):
    """What a step hands to the next. Arrays have a row for each prompt, or for each beam."""

    token: ndarray  # the latest, which the caches lack
    position: ndarray  # of that token, without padding
    ended: ndarray
    length: ndarray  # of the caches: one number
    caches: list[tuple[Any, Any]]  # keys and values


def positions_in(mask: ndarray) -> ndarray:
    """Count the tokens before each token, without the padding."""
    return np.maximum(np.cumsum(mask.astype("int64"), 1) - 1, 0)


class Generator(nn.HybridBlock):
    """A `LanguageModel` with its decoding loop, as one block that hybridizes and exports.

    Args:
        temperature: Tokens are drawn from softmax(logits / temperature); 0 takes the likeliest.
            By default it is 1 with `top_k` or `top_p`, and otherwise 0.
        top_k: Draw only from so many of the likeliest tokens.
        top_p: Draw only from the fewest likeliest tokens whose probabilities reach this sum.
        num_beams: With more than 1, beam search follows so many sequences for each prompt.
        length_penalty: It returns the beam with the best log-probability / length^length_penalty.
        eos_token: The token, or the tokens, that end a sequence. By default they are the model's,
            and with `()` there are none.
    """

    def __init__(
        self,
        model: LanguageModel,
        max_new_tokens: int = 32,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        num_beams: int = 1,
        length_penalty: float = 1.0,
        eos_token: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        is_filtered = top_k is not None or top_p is not None
        temperature = float(is_filtered) if temperature is None else temperature
        top_k, num_beams = as_attribute(top_k), as_attribute(num_beams)
        expect_at_least("top_k", 1 if top_k is None else top_k, 1)
        expect_at_least("num_beams", num_beams, 1)
        if not 0 <= temperature < math.inf:
            raise ArgumentError(f"temperature is {temperature}; expected 0 or a positive number")
        if top_p is not None and not 0 < top_p <= 1:
            raise ArgumentError(f"top_p is {top_p}; expected more than 0, and at most 1")
        if num_beams > 1 and temperature:
            raise ArgumentError("beam search draws nothing; leave out temperature, top_k and top_p")
        self.model, self.max_new_tokens = model, max_new_tokens
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._beams, self._length_penalty = num_beams, length_penalty
        ends = model.eos_token if eos_token is None else eos_token
        self._ends = () if ends is None else as_tuple(as_attribute(ends))
        if not all(0 <= end < model.vocab_size for end in self._ends):
            raise ArgumentError(f"eos_token is {ends}; expected ids below {model.vocab_size}")

    def forward(
        self, tokens: ndarray, mask: ndarray | None = None, max_new_tokens: int | None = None
    ) -> ndarray:
        """Continue token ids of shape (batch, length). `mask` is 0 for padding, on either side.

        Returns the new ids, as int32 of shape (batch, max_new_tokens). A row that ends early is
        filled up with the first `eos_token`.
        """
        count = self.max_new_tokens if max_new_tokens is None else max_new_tokens
        state, mask = self._start(tokens, mask, count)
        if self._beams > 1:
            return self._search(state, mask, count)

        def step(state: _State) -> tuple[ndarray, list[_State]]:
            state = self._step(state, mask)
            return state.token - self._filler, [state]  # steps that are not taken give 0

        new: ndarray = npx.while_loop(_goes_on, step, [state], count)[0]
        return new.T + self._filler

    @property
    def _filler(self) -> int:
        return self._ends[0] if self._ends else 0

    def _start(
        self, tokens: ndarray, mask: ndarray | None, count: int
    ) -> tuple[_State, ndarray | None]:
        """Fill the caches from the prompts. Return the first state, and the mask for the caches.

        The last token is given again in the first step, so a graph computes no logits here.
        """
        if tokens.ndim != 2 or not tokens.type.shape[1]:
            raise ShapeError(f"tokens has shape {tokens.type.shape}; expected (batch, length > 0)")
        expect_at_least("max_new_tokens", count, 1)
        (batch, length), tokens = tokens.shape, tokens.astype("int32")
        positions = np.broadcast_to(np.arange(length, dtype="int64"), (batch, length))
        if mask is not None:
            expect_shape("mask", mask.type, tokens.type.shape)
            mask = mask.astype("bool")
            order = np.argsort(np.where(mask, positions + length, positions), 1)  # padding first
            tokens, mask = (np.take_along_axis(x, order, 1) for x in (tokens, mask))
            positions = positions_in(mask)
            mask = np.concatenate([mask, np.ones((batch, count), "bool")], 1)
        caches = self.model.new_caches(length + count)
        self.model(tokens, mask, positions, caches)
        if any(cache.keys is None for cache in caches):
            raise ArgumentError(
                f"{type(self.model).__name__}.logits left a cache empty; give each attention "
                "layer its own, or generation would forget all but the latest token"
            )
        arrays = [(cache.keys, cache.values) for cache in caches]
        ended, filled = np.zeros(batch, "bool"), np.full((), length - 1, "int64")
        return _State(tokens[:, -1], positions[:, -1], ended, filled, arrays), mask

    def _predict(self, state: _State, mask: ndarray | None) -> tuple[ndarray, _State]:
        """Add the latest token to the caches. Return the next one's logits, and that state."""
        caches = [nn.KVCache(k.shape[2], state.length, k, v) for k, v in state.caches]
        logits = self.model(state.token[:, None], mask, state.position[:, None], caches)
        return logits[:, 0].astype("float32", copy=False), state._replace(
            position=state.position + 1,
            length=state.length + 1,
            caches=[(cache.keys, cache.values) for cache in caches],
        )

    def _with_token(self, state: _State, token: ndarray) -> _State:
        token = np.where(state.ended, np.full((), self._filler, "int32"), token.astype("int32"))
        ended = state.ended
        for end in self._ends:
            ended = ended | (token == end)
        return state._replace(token=token, ended=ended)

    def _step(self, state: _State, mask: ndarray | None) -> _State:
        logits, state = self._predict(state, mask)
        token = self._sample(logits / self._temperature) if self._temperature else logits.argmax(-1)
        return self._with_token(state, token)

    def _sample(self, logits: ndarray) -> ndarray:
        if self._top_k is None and self._top_p in (None, 1):
            return _draw(logits)
        count = min(self._top_k or self.model.vocab_size, self.model.vocab_size)
        logits, tokens = npx.topk(logits, k=count, ret_typ="both", dtype="int32")
        if self._top_p not in (None, 1):
            shares = npx.softmax(logits)
            logits = np.where(np.cumsum(shares, -1) - shares < self._top_p, logits, -math.inf)
        return np.take_along_axis(tokens, _draw(logits)[:, None], 1)[:, 0]

    def _search(self, state: _State, mask: ndarray | None, count: int) -> ndarray:
        """Beam search. A beam that has ended keeps its score, and its place while that is good."""
        batch, beams, size = state.token.shape[0], self._beams, self.model.vocab_size
        first = np.arange(batch, dtype="int64")[:, None] * beams  # each prompt's first row
        rows = np.arange(batch * beams, dtype="int64")
        state = _rows_of(state, rows // beams)
        mask = None if mask is None else np.take(mask, rows // beams, 0)
        only_filler = np.where(np.arange(size) == self._filler, np.zeros(()), -math.inf)
        start = state.length

        def step(state: _State, scores: ndarray, lengths: ndarray, history: ndarray) -> Any:
            place = state.length - start
            logits, state = self._predict(state, mask)
            gains = np.where(state.ended[:, None], only_filler, npx.log_softmax(logits))
            totals = (scores[:, None] + gains).reshape(batch, beams * size)
            scores, best = npx.topk(totals, k=beams, ret_typ="both", dtype="int64")
            parents = (first + best // size).reshape(-1)
            state = _rows_of(state, parents)
            lengths = np.take(lengths, parents) + ~state.ended
            state = self._with_token(state, (best % size).reshape(-1))
            history = np.take(history, parents, 0)
            history[:, place : place + 1] = state.token[:, None]
            return None, [state, scores.reshape(-1), lengths, history]

        scores = np.where(rows % beams == 0, np.zeros(()), -math.inf)  # all beams start alike
        history = np.full((batch * beams, count), self._filler, "int32")
        variables = [state, scores, np.zeros_like(scores), history]
        _, scores, lengths, history = npx.while_loop(_goes_on, step, variables, count)[1]
        best = (scores / lengths**self._length_penalty).reshape(batch, beams).argmax(1)
        return np.take(history, first[:, 0] + best, 0)


def _goes_on(state: _State, *_: ndarray) -> ndarray:
    return ~state.ended.all()


def _rows_of(state: _State, rows: ndarray) -> _State:
    token, position, ended = (np.take(x, rows, 0) for x in state[:3])
    caches = [(np.take(k, rows, 0), np.take(v, rows, 0)) for k, v in state.caches]
    return _State(token, position, ended, state.length, caches)


def _draw(logits: ndarray) -> ndarray:
    """Draw an index from softmax(logits): the largest, after adding Gumbel noise."""
    uniform = np.maximum(np.random.uniform(size=logits.shape), 1e-10)
    return (logits - np.log(-np.log(uniform))).argmax(-1)


# Lists of token ids


class _Method(nn.HybridBlock):
    """One of a generator's methods as a graph. Unlike `hybridize`, it leaves the model as it is."""

    def __init__(self, generator: Generator, method: Callable[..., Any]) -> None:
        super().__init__()
        self.generator, self._method, self._active = generator, method, True

    def forward(self, *args: Any) -> Any:
        return self._method(self.generator, *args)


class Decoder:
    """A generator's graphs, called on lists of token ids."""

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        methods = Generator.__call__, Generator._start, Generator._step
        self._whole, self._start, self._step = (_Method(generator, each) for each in methods)

    def generate(self, prompts: Prompts, count: int) -> Any:
        tokens, mask, is_batch = self._padded(prompts)
        with autograd.pause():
            rows = self._whole(tokens, mask, as_attribute(count)).tolist()
        for row in rows:
            ends = (n for n, token in enumerate(row, 1) if token in self._generator._ends)
            del row[next(ends, len(row)) :]
        return rows if is_batch else rows[0]

    def stream(self, prompts: Prompts, count: int) -> Iterator[Any]:
        if self._generator._beams > 1:
            raise ArgumentError("beam search cannot stream: it knows its best beam only at the end")
        tokens, mask, is_batch = self._padded(prompts)
        with autograd.pause():
            state, mask = self._start(tokens, mask, as_attribute(count))
        steps = self._steps(state, mask, count)
        return steps if is_batch else (token for (token,) in steps)

    def _steps(self, state: _State, mask: ndarray | None, count: int) -> Iterator[list[int | None]]:
        for _ in range(count):
            if all(ended := state.ended.tolist()):
                return
            with autograd.pause():
                state = self._step(state, mask)
            yield [None if end else x for x, end in zip(state.token.tolist(), ended, strict=True)]

    def _padded(self, prompts: Any) -> tuple[ndarray, ndarray | None, bool]:
        """Return the tokens, their mask if they need one, and whether they came as a batch."""
        prompts = prompts.asnumpy() if isinstance(prompts, ndarray) else prompts
        is_batch = not isinstance(prompts, str) and bool(len(prompts)) and onp.ndim(prompts[0]) > 0
        rows = [onp.asarray(row) for row in (prompts if is_batch else [prompts])]
        model = self._generator.model
        for row in rows:
            if row.dtype.kind not in "iuf" or (row != row.round()).any():
                raise DTypeError(f"a prompt holds {row.dtype}; expected a tokenizer's integer ids")
            if row.ndim != 1 or not row.size:
                raise ShapeError(f"a prompt has shape {row.shape}; expected one or more token ids")
            if row.min() < 0 or row.max() >= model.vocab_size:
                raise ArgumentError(
                    f"a prompt has the ids {row.min()} to {row.max()}; "
                    f"expected 0 to {model.vocab_size - 1}"
                )
        lengths = onp.array([*map(len, rows)])
        mask = onp.arange(lengths.max()) < lengths[:, None]
        tokens = onp.zeros(mask.shape, "int32")
        tokens[mask] = onp.concatenate(rows)
        with next(iter(model.collect_params().values())).list_device()[0]:
            return (
                np.array(tokens, "int32"),
                None if mask.all() else np.array(mask, "bool"),
                is_batch,
            )
