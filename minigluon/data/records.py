"""A RecordIO file as a dataset."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from minigluon.core.files import PathLike
from minigluon.data.dataset import Dataset
from minigluon.formats.recordio import read_index, read_indexed_record


class RecordFileDataset(Dataset):
    """The records of NAME.rec as bytes, in the order in which NAME.idx lists them."""

    def __init__(self, filename: PathLike) -> None:
        self.filename = Path(filename).expanduser().absolute()
        self.idx_file = self.filename.with_suffix(".idx")
        for path in (self.filename, self.idx_file):
            if not path.is_file():
                raise FileNotFoundError(
                    f"'{path.parent}' has no {path.name}; put {self.filename.name} and "
                    f"{self.idx_file.name} there, as recordio.MXIndexedRecordIO writes them"
                )
        self._offsets = [offset for _, offset in read_index(self.idx_file, self.filename, str)]

    def __getitem__(self, idx: int) -> Any:
        return read_indexed_record(self.filename, self._offsets[idx])[0]

    def __len__(self) -> int:
        return len(self._offsets)
