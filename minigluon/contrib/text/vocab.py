"""Numbering tokens."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from minigluon.core.errors import ArgumentError

__all__ = ["Vocabulary"]


class Vocabulary:
    """Numbers for tokens: 0 for all unknown ones, the reserved ones, then those of `counter`.

    Of these it takes the `most_freq_count` most frequent that occur at least `min_freq` times.
    `idx_to_token` lists the tokens, and `token_to_idx` has their numbers.
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: list[Any] | None = None,
    ) -> None:
        special, counts = [unknown_token, *(reserved_tokens or ())], counter or {}
        if len(set(special)) < len(special) or min_freq < 1:
            raise ArgumentError("expected distinct special tokens, and a min_freq of at least 1")
        self.unknown_token, self.reserved_tokens = unknown_token, reserved_tokens
        common = [token for token in counts if counts[token] >= min_freq and token not in special]
        common.sort(key=lambda token: (-counts[token], token))
        self._number([*special, *common[:most_freq_count]])

    def _number(self, tokens: Iterable[Any]) -> None:
        self.idx_to_token = list(tokens)
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        """The number of a token, or those of a list."""
        if isinstance(tokens, list):
            return [self.token_to_idx.get(token, 0) for token in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """The token with a number, or those of a list."""
        if isinstance(indices, list):
            return list(map(self.to_tokens, indices))
        if not 0 <= indices < len(self):
            raise ArgumentError(f"there is no token number {indices} among {len(self)}")
        return self.idx_to_token[indices]
