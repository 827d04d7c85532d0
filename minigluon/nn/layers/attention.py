"""Multi-head attention, with its key-value cache and rotary position embeddings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as onp

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.tree import Record
from minigluon.core.types import Data
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.basic import Dense
from minigluon.ops.checks import expect_at_least, expect_probability

__all__ = ["KVCache", "MultiHeadAttention", "RotaryEmbedding"]


@dataclass
class KVCache(Record):
    """The keys and values that one attention layer has seen, with room for `capacity` steps.

    The first `append` makes both arrays, of shape (batch, heads, capacity, features). `length`
    is an array, so that one graph serves all steps.
    """

    capacity: int
    length: ndarray | None = None
    keys: ndarray | None = None
    values: ndarray | None = None

    def next_positions(self, count: int) -> ndarray:
        """The places of the next `count` steps."""
        steps = np.arange(count, dtype="int64")
        return steps if self.length is None else steps + self.length

    def append(self, keys: ndarray, values: ndarray) -> None:
        """Store more steps. Steps beyond the capacity raise an error."""
        start = np.zeros((), "int64") if self.length is None else self.length

        def extended(old: ndarray | None, new: ndarray) -> ndarray:
            if old is None:
                old = np.zeros((*new.shape[:2], self.capacity, new.shape[3]), new.dtype)
            return npx.dynamic_update_slice(old, new, start, axis=2)

        self.keys, self.values = extended(self.keys, keys), extended(self.values, values)
        self.length = start + keys.shape[2]


class RotaryEmbedding(HybridBlock):
    """Turns each pair of features by the angle position × base^(-2i / size) (Su and others, 2021).

    Feature i goes with feature i + size / 2, as in Transformers, or if they are `interleaved`,
    feature 2i with 2i + 1.
    """

    def __init__(self, size: int, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__()
        if size < 2 or size % 2 or base <= 0:
            raise ArgumentError(f"size is {size} and base {base}; expected even and positive")
        self._size, self._base, self._interleaved = size, base, interleaved

    def frequencies(self) -> Data:
        """Each pair's angle for one step, in NumPy. Override it to stretch the context."""
        return onp.power(float(self._base), -onp.arange(0, self._size, 2) / self._size)

    def forward(self, x: ndarray, positions: ndarray | None = None) -> ndarray:
        """`x` is (..., length, size). `positions` broadcast to (..., length), and count from 0."""
        if x.ndim < 2 or x.type.shape[-1] != self._size:
            raise ShapeError(f"x has shape {x.type.shape}; expected (..., length, {self._size})")
        dtype, half = onp.promote_types(x.dtype, "float32"), self._size // 2
        positions = np.arange(x.shape[-2]) if positions is None else positions
        angles = np.expand_dims(positions.astype(dtype), -1) * np.array(self.frequencies(), dtype)
        cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
        a, b = (x[..., ::2], x[..., 1::2]) if self._interleaved else (x[..., :half], x[..., half:])
        turned = a * cos - b * sin, a * sin + b * cos
        if self._interleaved:
            return np.stack(turned, -1).reshape(x.shape)
        return np.concatenate(turned, -1)

    def _describe(self) -> str:
        return f"{self._size}, base={self._base}, interleaved={self._interleaved}"


class MultiHeadAttention(HybridBlock):
    """output(`npx.attention` of the heads of query(x), key(memory) and value(memory))

    Args:
        dropout: The rate for the attention weights.
        causal: Each step sees only itself and those before it.
        num_kv_heads: Fewer heads for keys and values, each shared by a group of query heads.
        head_size: The features of a head, by default units / num_heads.
        rotary: A `RotaryEmbedding` for the queries and keys.
        memory_units: The features of `memory`, by default `units`.
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        *,
        causal: bool = False,
        num_kv_heads: int | None = None,
        head_size: int | None = None,
        rotary: HybridBlock | None = None,
        memory_units: int | None = None,
    ) -> None:
        super().__init__()
        shared = num_heads if num_kv_heads is None else num_kv_heads
        expect_at_least("units, num_heads and num_kv_heads", (units, num_heads, shared), 1)
        if head_size is None and units % num_heads:
            raise ArgumentError(f"num_heads is {num_heads}; expected a divisor of units, {units}")
        if num_heads % shared:
            raise ArgumentError(f"num_kv_heads is {shared}; expected a divisor of {num_heads}")
        self._size = size = units // num_heads if head_size is None else head_size
        self._dropout, self._causal = expect_probability("dropout", dropout), causal

        def dense(units: int, in_units: int) -> Dense:
            return Dense(units, use_bias=use_bias, flatten=False, in_units=in_units)

        self.query = dense(num_heads * size, units)
        self.key = dense(shared * size, memory_units or units)
        self.value = dense(shared * size, memory_units or units)
        self.output = dense(units, num_heads * size)
        self.rotary = rotary

    def forward(
        self,
        x: ndarray,
        memory: ndarray | None = None,
        mask: ndarray | None = None,
        positions: ndarray | None = None,
        cache: KVCache | None = None,
    ) -> ndarray:
        """Attend from `x`, of shape (batch, length, units), to `memory` or else to itself.

        Args:
            mask: True for the keys that may be seen: (batch, keys), (batch, queries, keys) or
                (batch, heads, queries, keys). With a cache, it has `cache.capacity` keys.
            positions: For `rotary`, (length,) or (batch, length). By default they count the
                steps, those in the cache too. Without `rotary` they have no effect.
            cache: It gets this call's keys and values, and earlier ones are attended to as well.
        """
        if memory is not None and (cache is not None or self.rotary is not None):
            raise ArgumentError("a cache and rotary embeddings are for self-attention, not memory")
        source = x if memory is None else memory
        if not x.ndim == source.ndim == 3:
            shapes = x.type.shape if memory is None else f"{x.type.shape} and {source.type.shape}"
            raise ShapeError(f"got shape {shapes}; expected (batch, length, units)")
        query = self._heads(self.query(x))
        key, value = self._heads(self.key(source)), self._heads(self.value(source))
        places = (cache or KVCache(0)).next_positions(x.shape[1])
        if self.rotary is not None:
            turns = np.expand_dims(places if positions is None else positions, -2)
            query, key = self.rotary(query, turns), self.rotary(key, turns)
        mask, causal = _per_head(mask), self._causal
        if cache is not None:
            is_first = cache.keys is None
            cache.append(key, value)
            if is_first:  # there is nothing to see in the rest of the cache
                mask = None if mask is None else mask[..., : x.shape[1]]
            else:
                key, value, mask = _seen_in(cache, places if causal else places[-1:], mask)
                causal = False
        context = npx.attention(query, key, value, mask, causal=causal, dropout=self._dropout)
        result: ndarray = self.output(npx.reshape(context.swapaxes(1, 2), (-2, -2, -5)))
        return result

    def _heads(self, x: ndarray) -> ndarray:
        """(batch, length, heads × size) as (batch, heads, length, size)."""
        heads = x.type.shape[-1] // self._size
        return npx.reshape(x, (-2, -2, heads, self._size)).swapaxes(1, 2)


def _per_head(mask: ndarray | None) -> ndarray | None:
    """Give a mask the axes (batch, heads, queries, keys)."""
    if mask is None or mask.ndim == 4:
        return mask
    if mask.ndim not in (2, 3):
        raise ShapeError(
            f"the mask has shape {mask.type.shape}; expected (batch, keys), "
            "(batch, queries, keys) or (batch, heads, queries, keys)"
        )
    return mask[:, None, None] if mask.ndim == 2 else mask[:, None]


def _seen_in(
    cache: KVCache, last: ndarray, mask: ndarray | None
) -> tuple[ndarray, ndarray, ndarray]:
    """The cache's keys and values, and the mask that ends each query's view at its `last` one."""
    assert cache.keys is not None and cache.values is not None
    filled = np.arange(cache.keys.shape[2], dtype="int64") <= last[:, None]
    return (
        cache.keys,
        cache.values,
        filled if mask is None else np.where(filled, mask, np.zeros((), mask.dtype)),
    )
