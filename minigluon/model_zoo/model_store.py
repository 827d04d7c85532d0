"""Finding the weight files that MXNet downloaded."""

from __future__ import annotations

import os
import re

from minigluon.core.errors import check_choice
from minigluon.core.files import PathLike, mxnet_folder

__all__ = ["get_model_file"]

_model_sha1: dict[str, str] = {}  # packages enter the digests of their models here, by name


def short_hash(name: str) -> str:
    """The start of the digest that a package has entered for this model."""
    check_choice("the model", name, *_model_sha1)
    return _model_sha1[name][:8]


def get_model_file(name: str, root: PathLike | None = None) -> str:
    """The newest `NAME-HASH.params` or `NAME.params` in `root`.

    By default that is MXNet's folder: `models` in `$MXNET_HOME`, or in `~/.mxnet`.
    """
    folder = mxnet_folder(root, "models")
    digest = re.escape(short_hash(name)) if name in _model_sha1 else "[0-9a-f]{8}"
    pattern = rf"{re.escape(name)}(-{digest})?\.params"
    found = [path for path in folder.glob("*.params") if re.fullmatch(pattern, path.name)]
    if not found:
        raise FileNotFoundError(
            f"there is no {name}-HASH.params or {name}.params in '{folder}', and no source of "
            "pretrained weights in MXNet's format. Put the file there, or pass its folder as root="
        )
    return str(max(found, key=os.path.getmtime))
