"""The layers of a transformer (Vaswani and others, 2017)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core.array import ndarray
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.layers.attention import KVCache, MultiHeadAttention
from minigluon.nn.layers.basic import Dense, Dropout
from minigluon.nn.layers.normalization import LayerNorm

__all__ = ["FeedForward", "TransformerDecoderLayer", "TransformerEncoderLayer"]


class FeedForward(HybridBlock):
    """contract(activation(expand(x))), or if it is `gated`, contract(activation(gate(x)) expand(x))

    It works on the last axis. Gated, and with "silu", it is SwiGLU.
    """

    def __init__(
        self,
        units: int,
        hidden_size: int,
        activation: str = "relu",
        use_bias: bool = True,
        gated: bool = False,
    ) -> None:
        super().__init__()
        options: dict[str, Any] = {"use_bias": use_bias, "flatten": False}
        self.gate = Dense(hidden_size, activation, in_units=units, **options) if gated else None
        self.expand = Dense(hidden_size, None if gated else activation, in_units=units, **options)
        self.contract = Dense(units, in_units=hidden_size, **options)

    def forward(self, x: ndarray) -> Any:
        return self.contract(self.gate(x) * self.expand(x) if self.gate else self.expand(x))


class _TransformerLayer(HybridBlock):
    _attends_to_memory = False

    def __init__(
        self,
        units: int,
        hidden_size: int,
        num_heads: int,
        dropout: float = 0.0,
        activation: str = "relu",
        use_bias: bool = True,
        *,
        norm_first: bool = False,
        norm: Callable[..., HybridBlock] = LayerNorm,
        epsilon: float = 1e-5,
        gated: bool = False,
        **attention: Any,
    ) -> None:
        super().__init__()
        self._norm_first, self.dropout = norm_first, Dropout(dropout)
        sizes = units, num_heads, dropout, use_bias
        memory_units = attention.pop("memory_units", None) if self._attends_to_memory else None
        self.attention = MultiHeadAttention(
            *sizes, **{"causal": self._attends_to_memory, **attention}
        )
        self.attention_norm = norm(epsilon=epsilon, in_channels=units)
        if self._attends_to_memory:
            heads: Any = {name: attention.get(name) for name in ("num_kv_heads", "head_size")}
            self.cross_attention = MultiHeadAttention(*sizes, **heads, memory_units=memory_units)
            self.cross_attention_norm = norm(epsilon=epsilon, in_channels=units)
        self.feed_forward = FeedForward(units, hidden_size, activation, use_bias, gated)
        self.feed_forward_norm = norm(epsilon=epsilon, in_channels=units)

    def _residual(self, block: HybridBlock, norm: HybridBlock, x: ndarray, *others: Any) -> Any:
        if self._norm_first:
            return x + self.dropout(block(norm(x), *others))
        return norm(x + self.dropout(block(x, *others)))


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention, then a `FeedForward`, each as  x <- norm(x + dropout(f(x))).

    With `causal=True` it is the layer of a language model such as GPT-2 or Llama.

    Args:
        hidden_size: The width of the `FeedForward`, which also takes `activation` and `gated`.
        dropout: The rate for the attention weights and for each f(x).
        norm_first: Compute x + dropout(f(norm(x))) instead.
        norm: Makes a normalization from `epsilon` and `in_channels`, as `RMSNorm` does.
        attention: Options of `MultiHeadAttention`, such as `causal` and `rotary`.
    """

    def forward(
        self,
        x: ndarray,
        mask: ndarray | None = None,
        positions: ndarray | None = None,
        cache: KVCache | None = None,
    ) -> Any:
        """The arguments are those of `MultiHeadAttention`."""
        x = self._residual(self.attention, self.attention_norm, x, None, mask, positions, cache)
        return self._residual(self.feed_forward, self.feed_forward_norm, x)


class TransformerDecoderLayer(_TransformerLayer):
    """As `TransformerEncoderLayer`, but causal, and with attention to an encoder's output next."""

    _attends_to_memory = True

    def forward(
        self,
        x: ndarray,
        memory: ndarray,
        mask: ndarray | None = None,
        memory_mask: ndarray | None = None,
        positions: ndarray | None = None,
        cache: KVCache | None = None,
    ) -> Any:
        """`memory_mask` is the mask for `memory`. The others go to the self-attention."""
        x = self._residual(self.attention, self.attention_norm, x, None, mask, positions, cache)
        x = self._residual(self.cross_attention, self.cross_attention_norm, x, memory, memory_mask)
        return self._residual(self.feed_forward, self.feed_forward_norm, x)
