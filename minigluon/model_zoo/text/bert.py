"""BERT (Devlin and others, 2018), and DistilBERT (Sanh and others, 2019), of half its depth."""

from __future__ import annotations

from typing import Any

from minigluon import nn, np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.ops.checks import expect_shape

__all__ = ["BERTClassifier", "BERTEncoder", "EncoderLayer", "SelfAttention"]


def _dense(units: int, in_units: int, activation: str | None = None) -> nn.Dense:
    return nn.Dense(units, activation, flatten=False, in_units=in_units)


def _norm(units: int) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-12, in_channels=units)


class SelfAttention(nn.HybridBlock):
    """softmax(Q Kᵀ / √size) V for each head, where Q, K and V are projections of x.

    x is (batch, length, units). `mask` broadcasts to (batch, heads, queries, keys).
    """

    def __init__(self, units: int, num_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if num_heads < 1 or units % num_heads:
            raise ArgumentError(f"num_heads is {num_heads}; expected a divisor of units, {units}")
        self._heads, self._scale = num_heads, (units // num_heads) ** -0.5
        self.qkv, self.output = _dense(3 * units, units), _dense(units, units)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: ndarray, mask: ndarray | None = None) -> ndarray:
        query, key, value = (
            npx.reshape(part, (-2, -2, self._heads, -1)).transpose(0, 2, 1, 3)
            for part in np.split(self.qkv(x), 3, axis=2)
        )
        scores = npx.batch_dot(query, key, transpose_b=True) * self._scale
        weights = npx.softmax(scores) if mask is None else npx.masked_softmax(scores, mask)
        context = npx.batch_dot(self.dropout(weights), value).transpose(0, 2, 1, 3)
        result: ndarray = self.output(npx.reshape(context, (-2, -2, -1)))
        return result


class EncoderLayer(nn.HybridBlock):
    """x <- norm(x + attention(x)), then x <- norm(x + contract(gelu(expand(x))))"""

    def __init__(self, units: int, hidden_size: int, num_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.attention, self.attention_norm = SelfAttention(units, num_heads, dropout), _norm(units)
        self.expand, self.act = _dense(hidden_size, units), nn.GELU()
        self.contract, self.output_norm = _dense(units, hidden_size), _norm(units)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: ndarray, mask: ndarray | None = None) -> Any:
        x = self.attention_norm(x + self.dropout(self.attention(x, mask)))
        return self.output_norm(x + self.dropout(self.contract(self.act(self.expand(x)))))


class BERTEncoder(nn.HybridBlock):
    """A vector of `units` values for each token. The default sizes are those of BERT-base.

    With `num_token_types=0` there are no token types, as in DistilBERT.
    """

    def __init__(
        self,
        vocab_size: int = 30522,
        units: int = 768,
        hidden_size: int = 3072,
        num_layers: int = 12,
        num_heads: int = 12,
        max_length: int = 512,
        num_token_types: int = 2,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.units, self.max_length = units, max_length
        self.words = nn.Embedding(vocab_size, units)
        self.positions = nn.Embedding(max_length, units)
        self.token_types = nn.Embedding(num_token_types, units) if num_token_types else None
        self.norm, self.dropout = _norm(units), nn.Dropout(dropout)
        self.layers = nn.HybridSequential()
        for _ in range(num_layers):
            self.layers.add(EncoderLayer(units, hidden_size, num_heads, dropout))

    def forward(
        self,
        tokens: ndarray,
        token_types: ndarray | None = None,
        valid_length: ndarray | None = None,
        mask: ndarray | None = None,
    ) -> Any:
        """Encode token ids of shape (batch, length) as (batch, length, units).

        Args:
            token_types: Each token's sentence, 0 by default.
            valid_length: For each row, how many tokens come before the padding.
            mask: In place of `valid_length`: 1 for each token, and 0 for padding.
        """
        self._check(tokens, token_types, valid_length, mask)
        # Slicing fails past the table's end, where a look-up would clip.
        positions = np.expand_dims(self.positions.weight.data(), 0)
        x = self.words(tokens) + npx.slice_like(positions, tokens, axes=(1,))
        if self.token_types is not None:
            x = x + self.token_types(np.zeros_like(tokens) if token_types is None else token_types)
        x = self.dropout(self.norm(x))
        if valid_length is not None:
            steps = npx.arange_like(tokens.astype("float32"), axis=1)  # uint8 ids could not count
            mask = steps < valid_length.astype("float32").reshape(-1, 1)
        if mask is not None:
            mask = npx.reshape(mask.astype("bool"), (-2, 1, 1, -1))
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def _check(
        self,
        tokens: ndarray,
        token_types: ndarray | None,
        valid_length: ndarray | None,
        mask: ndarray | None,
    ) -> None:
        shape = tokens.type.shape  # unlike `shape`, this leaves no guard in an exported graph
        if len(shape) != 2 or not 0 < shape[1] <= self.max_length:
            raise ShapeError(
                f"tokens has shape {shape}; expected (batch, length), "
                f"with a length from 1 to {self.max_length}"
            )
        if token_types is not None and self.token_types is None:
            raise ArgumentError("this model has no token types; pass valid_length or mask by name")
        if valid_length is not None and mask is not None:
            raise ArgumentError("got both valid_length and mask; pass one of them")
        for name, array, expected in (
            ("token_types", token_types, shape),
            ("valid_length", valid_length, shape[:1]),
            ("mask", mask, shape),
        ):
            if array is not None:
                expect_shape(name, array.type, expected)


class BERTClassifier(nn.HybridBlock):
    """A score per class, from the first token's vector. It is called as its `encoder` is."""

    def __init__(
        self, encoder: BERTEncoder, classes: int = 2, activation: str = "tanh", dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooler = _dense(encoder.units, encoder.units, activation)
        self.dropout, self.output = nn.Dropout(dropout), _dense(classes, encoder.units)

    def forward(
        self,
        tokens: ndarray,
        token_types: ndarray | None = None,
        valid_length: ndarray | None = None,
        mask: ndarray | None = None,
    ) -> Any:
        first = self.encoder(tokens, token_types, valid_length, mask)[:, 0]
        return self.output(self.dropout(self.pooler(first)))
