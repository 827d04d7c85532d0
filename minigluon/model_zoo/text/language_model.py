"""Causal language models: the base class, and the decoders of GPT-2 and Llama."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from minigluon import nn, np
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.model_zoo.text.generation import Decoder, Generator, Prompts, positions_in
from minigluon.nn.initializer import Normal
from minigluon.ops.checks import expect_at_least, expect_shape

__all__ = ["GPT2", "LanguageModel", "Llama"]

Caches = Sequence[nn.KVCache | None]
_MOST_DECODERS = 8  # that a model keeps compiled


class LanguageModel(nn.HybridBlock):
    """A model that scores each next token, and can `generate`. A subclass defines `logits`.

    Args:
        num_layers: How many attention layers take a cache.
        max_length: The most tokens in a sequence.
        eos_token: The token, or the tokens, at which generation stops by default.
    """

    _BOOKKEEPING = (*nn.HybridBlock._BOOKKEEPING, "_decoders")

    def __init__(
        self,
        vocab_size: int,
        num_layers: int,
        max_length: int,
        eos_token: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        sizes = vocab_size, num_layers, max_length
        expect_at_least("vocab_size, num_layers and max_length", sizes, 1)
        self.vocab_size, self.num_layers, self.max_length = sizes
        self.eos_token = eos_token
        self._decoders: dict[tuple[int, str], Decoder] = {}

    def logits(
        self, tokens: ndarray, mask: ndarray | None, positions: ndarray, caches: Caches
    ) -> Any:
        """Score the token after each of `tokens`, as (batch, length, vocab_size).

        Embed the tokens and their `positions`, and call each causal layer as
        `layer(x, mask, positions, cache)`, with its own one of the `caches`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define logits")

    def forward(
        self,
        tokens: ndarray,
        mask: ndarray | None = None,
        positions: ndarray | None = None,
        caches: Sequence[nn.KVCache] | None = None,
    ) -> Any:
        """The `logits` for token ids of shape (batch, length).

        Args:
            mask: 1 for each token and 0 for padding. With caches, it covers their capacity.
            positions: Each token's position. By default padding does not count.
            caches: From `new_caches`. The tokens continue those that they hold, and are added.
        """
        if tokens.ndim != 2:
            raise ShapeError(f"tokens has shape {tokens.type.shape}; expected (batch, length)")
        if caches is not None and len(caches) != self.num_layers:
            raise ArgumentError(f"got {len(caches)} caches; expected {self.num_layers}")
        cache = caches[0] if caches else nn.KVCache(tokens.shape[1])
        if cache.capacity > self.max_length:
            raise ShapeError(
                f"a sequence of {cache.capacity} tokens is too long; "
                f"this model takes at most {self.max_length}"
            )
        if mask is not None:
            keys = tokens.type.shape[1] if caches is None else mask.type.shape[-1]
            expect_shape("mask", mask.type, (tokens.type.shape[0], keys))
            mask = mask.astype("bool")
        if positions is None:
            positions = cache.next_positions(tokens.shape[1])
            if mask is not None:
                positions = np.take(positions_in(mask), positions, 1)
        return self.logits(tokens, mask, positions, caches or [None] * self.num_layers)

    def new_caches(self, capacity: int) -> list[nn.KVCache]:
        """An empty cache for each layer, with room for so many tokens."""
        return [nn.KVCache(capacity) for _ in range(self.num_layers)]

    def generate(self, prompts: Prompts, max_new_tokens: int = 32, **options: Any) -> Any:
        """Continue a list of token ids, or each of several lists, and return the new ids alike.

        A result ends with its `eos_token`, if that comes. The `options` are those of `Generator`,
        which is compiled on first use and kept. By default the likeliest token is taken.
        """
        return self._decoder(options).generate(prompts, max_new_tokens)

    def stream(self, prompts: Prompts, max_new_tokens: int = 32, **options: Any) -> Iterator[Any]:
        """As `generate`, but yield each token as it is chosen.

        For several prompts it yields lists, with None for those that have ended.
        """
        return self._decoder(options).stream(prompts, max_new_tokens)

    def _decoder(self, options: dict[str, Any]) -> Decoder:
        key = id(self), repr((self.eos_token, sorted(options.items())))  # a copy has another id
        found = self._decoders.pop(key, None) or Decoder(Generator(self, **options))
        self._decoders[key] = found
        if len(self._decoders) > _MOST_DECODERS:
            del self._decoders[next(iter(self._decoders))]
        return found


def _embedding(rows: int, units: int) -> nn.Embedding:
    return nn.Embedding(rows, units, weight_initializer=Normal(0.02))


def _head(words: nn.Embedding, tied: bool) -> nn.Dense:
    vocab_size, units = words.weight.shape or ()
    head = nn.Dense(vocab_size, use_bias=False, flatten=False, in_units=units)
    return head.share_parameters(words.params if tied else None)


class GPT2(LanguageModel):
    """GPT-2 (Radford and others, 2019), with learned positions. The defaults are its smallest size.

    `hidden_size` is 4 × units by default. A `tied` output layer has the embedding's weight.
    """

    def __init__(
        self,
        vocab_size: int = 50257,
        units: int = 768,
        hidden_size: int | None = None,
        num_layers: int = 12,
        num_heads: int = 12,
        max_length: int = 1024,
        dropout: float = 0.1,
        epsilon: float = 1e-5,
        tied: bool = True,
        eos_token: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(vocab_size, num_layers, max_length, eos_token)
        self.words, self.positions = _embedding(vocab_size, units), _embedding(max_length, units)
        self.dropout, self.layers = nn.Dropout(dropout), nn.HybridSequential()
        sizes = units, hidden_size or 4 * units, num_heads
        for _ in range(num_layers):
            self.layers.add(
                nn.TransformerEncoderLayer(
                    *sizes, dropout, "gelu_tanh", norm_first=True, epsilon=epsilon, causal=True
                )
            )
        self.norm = nn.LayerNorm(epsilon=epsilon, in_channels=units)
        self.output = _head(self.words, tied)

    def logits(
        self, tokens: ndarray, mask: ndarray | None, positions: ndarray, caches: Caches
    ) -> Any:
        x = self.dropout(self.words(tokens) + self.positions(positions))
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, mask, positions, cache)
        return self.output(self.norm(x))


class Llama(LanguageModel):
    """Llama (Touvron and others, 2023): rotary positions, RMSNorm, SwiGLU and grouped queries.

    The default sizes are those of SmolLM2-135M. `rotary` is the `nn.RotaryEmbedding`, or its base.
    """

    def __init__(
        self,
        vocab_size: int = 49152,
        units: int = 576,
        hidden_size: int = 1536,
        num_layers: int = 30,
        num_heads: int = 9,
        num_kv_heads: int | None = 3,
        head_size: int | None = None,
        max_length: int = 8192,
        rotary: float | nn.RotaryEmbedding = 100000.0,
        epsilon: float = 1e-5,
        tied: bool = True,
        eos_token: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(vocab_size, num_layers, max_length, eos_token)
        if not isinstance(rotary, nn.RotaryEmbedding):
            rotary = nn.RotaryEmbedding(head_size or units // num_heads, rotary)
        self.words, self.layers = _embedding(vocab_size, units), nn.HybridSequential()
        for _ in range(num_layers):
            self.layers.add(
                nn.TransformerEncoderLayer(
                    *(units, hidden_size, num_heads),
                    activation="silu",
                    use_bias=False,
                    norm_first=True,
                    norm=nn.RMSNorm,
                    epsilon=epsilon,
                    gated=True,
                    causal=True,
                    num_kv_heads=num_kv_heads,
                    head_size=head_size,
                    rotary=rotary,
                )
            )
        self.norm = nn.RMSNorm(epsilon=epsilon, in_channels=units)
        self.output = _head(self.words, tied)

    def logits(
        self, tokens: ndarray, mask: ndarray | None, positions: ndarray, caches: Caches
    ) -> Any:
        x = self.words(tokens)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, mask, positions, cache)
        return self.output(self.norm(x))
