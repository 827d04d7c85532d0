"""Finding the files of a Hugging Face repository."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from minigluon.core.extras import how_to_install
from minigluon.core.files import PathLike

WEIGHTS = "model.safetensors"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def fetch(source: PathLike, filename: str, root: PathLike | None = None) -> Path:
    """The path of a file in `source`, a folder or a repository such as "timm/resnet18.a1_in1k".

    A repository's file is downloaded once, into `root` or else Hugging Face's cache.
    """
    folder = Path(source).expanduser()
    if folder.is_dir() or not isinstance(source, str) or not _REPOSITORY.fullmatch(source):
        if not (folder / filename).is_file():
            raise FileNotFoundError(f"there is no {filename} in the folder '{folder}'")
        return folder / filename
    try:
        from huggingface_hub import hf_hub_download  # noqa: PLC0415 (an extra)
    except ImportError as error:
        raise ImportError(
            f"downloading {source} needs huggingface_hub: {how_to_install('huggingface-hub')}"
        ) from error
    cache = os.path.expanduser(root) if root else None
    with suppress(FileNotFoundError):  # a file that is here already needs no network
        return Path(hf_hub_download(source, filename, cache_dir=cache, local_files_only=True))
    try:
        return Path(hf_hub_download(source, filename, cache_dir=cache))
    except Exception as error:  # its HTTP library, and so its errors, vary with its version
        raise FileNotFoundError(
            f"cannot download {filename} of {source} from Hugging Face. If you have the "
            f"repository's files, pass their folder as pretrained=. The cause: {error}"
        ) from error
