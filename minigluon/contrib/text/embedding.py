"""Vectors for tokens, from text files with a token and its numbers on each line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon import nd
from minigluon.contrib.text.vocab import Vocabulary
from minigluon.core.arguments import listed
from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.files import PathLike, mxnet_folder
from minigluon.core.named import Named
from minigluon.core.types import Data
from minigluon.formats.validation import reading

__all__ = ["CompositeEmbedding", "CustomEmbedding", "FastText", "GloVe", "create", "register"]


class _TokenEmbedding(Vocabulary):
    """A vocabulary with the matrix `idx_to_vec`, whose rows have `vec_len` numbers."""

    def _adopt(self, vocabulary: Vocabulary, vectors: Data) -> None:
        self.unknown_token = vocabulary.unknown_token
        self.reserved_tokens = vocabulary.reserved_tokens
        self._number(vocabulary.idx_to_token)
        self.idx_to_vec, self.vec_len = nd.array(vectors), vectors.shape[1]

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> Any:
        """The vector of a token, or a row for each of a list.

        With `lower_case_backup`, an unknown token is tried in lower case.
        """
        known = [
            token.lower() if lower_case_backup and token not in self.token_to_idx else token
            for token in listed(tokens)
        ]
        rows = self.idx_to_vec[onp.array(self.to_indices(known), int)]
        return rows if isinstance(tokens, list | tuple) else rows[0]

    def update_token_vectors(self, tokens: Any, new_vectors: Any) -> None:
        """Replace the vector of a known token, or those of a list."""
        if unknown := [token for token in listed(tokens) if token not in self.token_to_idx]:
            raise ArgumentError(
                f"{unknown[0]!r} is unknown; its vector is {self.unknown_token!r}'s"
            )
        rows = self.to_indices(listed(tokens))
        self.idx_to_vec[rows] = new_vectors.reshape((len(rows), self.vec_len))


def _read(path: PathLike, delimiter: str, encoding: str) -> dict[str, Data]:
    """Each token's first vector. A first line of two numbers is a header."""
    vectors: dict[str, Data] = {}
    with open(path, encoding=encoding, newline="\n") as file, reading(path):
        for number, line in enumerate(file, 1):
            token, *values = line.rstrip().split(delimiter)
            if number == 1 and len(values) == 1 and (token + values[0]).isdecimal():
                continue
            width = len(next(iter(vectors.values()), values))
            if not values or len(values) != width:
                raise FormatError(f"line {number} has {len(values)} numbers; expected {width or 1}")
            vectors.setdefault(token, onp.array(values, "float32"))
        if not vectors:
            raise FormatError("it has no vectors")
    return vectors


class CustomEmbedding(_TokenEmbedding):
    """The vectors in a file: for all its tokens, or for those of `vocabulary`.

    A token without one has that of the unknown token: the file's, or `init_unknown_vec(shape=)`.
    The other options are those of `Vocabulary`.
    """

    def __init__(
        self,
        pretrained_file_path: PathLike,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Callable[..., Any] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        vectors = _read(pretrained_file_path, elem_delim, encoding)
        unknown = vectors.get(self.unknown_token)
        if unknown is None:
            unknown = onp.asarray(init_unknown_vec(shape=len(next(iter(vectors.values())))))
        if vocabulary is None:
            self._number(dict.fromkeys([*self.idx_to_token, *vectors]))
        chosen = self if vocabulary is None else vocabulary
        self._adopt(
            chosen, onp.stack([vectors.get(token, unknown) for token in chosen.idx_to_token])
        )


class _Published(CustomEmbedding):
    _default_file: str

    def __init__(
        self,
        pretrained_file_name: str | None = None,
        embedding_root: PathLike | None = None,
        init_unknown_vec: Callable[..., Any] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        folder = mxnet_folder(embedding_root, "embeddings") / type(self).__name__.lower()
        path = folder / (pretrained_file_name or self._default_file)
        if not path.is_file():
            raise FileNotFoundError(f"there is no '{path}'; minigluon downloads no vectors")
        super().__init__(path, " ", "utf8", init_unknown_vec, vocabulary, **kwargs)


_named: Named[Any] = Named("embedding")


def register(embedding_cls: Any) -> Any:
    """Make a class known to `create`. Serves as a decorator."""
    return _named.register(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    """The embedding of a registered class, such as "glove" or "fasttext"."""
    return _named.create(embedding_name, **kwargs)


@register
class GloVe(_Published):
    """A `CustomEmbedding` from `glove/` in `embedding_root`, by default `~/.mxnet/embeddings`."""

    _default_file = "glove.840B.300d.txt"


@register
class FastText(_Published):
    """As `GloVe`, from `fasttext/`."""

    _default_file = "wiki.simple.vec"


class CompositeEmbedding(_TokenEmbedding):
    """For each token of a vocabulary, its vectors in one or more embeddings, joined."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        parts: Sequence[Any] = listed(token_embeddings)
        columns = [each.get_vecs_by_tokens(vocabulary.idx_to_token).asnumpy() for each in parts]
        self._adopt(vocabulary, onp.hstack(columns))
