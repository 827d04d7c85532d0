"""Vocabularies, and vectors for their tokens from local files."""

from minigluon.contrib.text import embedding as embedding, utils as utils, vocab as vocab
