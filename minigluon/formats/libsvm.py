"""LIBSVM's text files: on each line a label, and `column:value` for the features that are not 0."""

from __future__ import annotations

import numpy as onp

from minigluon.core.errors import FormatError
from minigluon.core.files import PathLike
from minigluon.core.types import FLOAT32, INT64, Data
from minigluon.formats.validation import reading
from minigluon.ops.sparse import Compressed


def read(path: PathLike, width: int) -> tuple[Data, Compressed]:
    """The labels, and the features as a CSR matrix. As in MXNet, columns count from 0."""
    labels, starts, columns, values = [], [0], [], []
    with open(path, encoding="utf-8-sig") as file, reading(path):
        for number, line in enumerate(file, 1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                labels.append(float(words[0].partition(":")[0]))  # a weight may follow it
                pairs = [word.split(":") for word in words[1:] if not word.startswith("qid:")]
                row = sorted((int(column), float(value)) for column, value in pairs)
            except ValueError:
                raise FormatError(f"line {number} is not a label and column:value pairs") from None
            if row and not 0 <= row[0][0] <= row[-1][0] < width:
                raise FormatError(f"line {number} has a column outside 0 to {width - 1}")
            columns += [column for column, _ in row]
            values += [value for _, value in row]
            starts.append(len(values))
    indices = onp.array(starts, INT64), onp.array(columns, INT64)
    return onp.array(labels, FLOAT32), Compressed(
        (len(labels), width), onp.array(values, FLOAT32), indices
    )
