"""Finding the weight files that MXNet downloaded."""

from __future__ import annotations

import os
import re

from minigluon.core.files import PathLike, mxnet_folder

__all__ = ["get_model_file"]


def get_model_file(name: str, root: PathLike | None = None) -> str:
    """The newest `NAME-HASH.params` or `NAME.params` in `root`.

    By default that is MXNet's folder: `models` in `$MXNET_HOME`, or in `~/.mxnet`.
    """
    folder = mxnet_folder(root, "models")
    pattern = re.escape(name) + r"(-[0-9a-f]{8})?\.params"
    found = [path for path in folder.glob("*.params") if re.fullmatch(pattern, path.name)]
    if not found:
        raise FileNotFoundError(
            f"there is no {name}-HASH.params or {name}.params in '{folder}', and no source of "
            "pretrained weights in MXNet's format. Put the file there, or pass its folder as root="
        )
    return str(max(found, key=os.path.getmtime))
