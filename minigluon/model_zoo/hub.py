"""Finding a model's files: in a folder, or in a repository on Hugging Face."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from minigluon.core.errors import ArgumentError, FormatError
from minigluon.core.extras import how_to_install
from minigluon.core.files import PathLike
from minigluon.formats.validation import reading

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def fetch(source: PathLike, root: PathLike | None, *filenames: str) -> Path:
    """The path of the first of these files that a folder or a repository has.

    A repository's file is downloaded once, into `root` or else Hugging Face's cache.
    """
    folder = Path(source).expanduser()
    if folder.is_dir() or not isinstance(source, str) or not _REPOSITORY.fullmatch(source):
        for name in filenames:
            if (folder / name).is_file():
                return folder / name
        raise FileNotFoundError(f"there is no {filenames[0]} in the folder '{folder}'")
    try:
        from huggingface_hub import hf_hub_download  # noqa: PLC0415 (an extra)
    except ImportError as error:
        raise ImportError(
            f"downloading {source} needs huggingface_hub: {how_to_install('huggingface-hub')}"
        ) from error
    cache, errors = os.path.expanduser(root) if root else None, []
    for name in filenames:
        with suppress(FileNotFoundError):  # a file that is here already needs no network
            return Path(hf_hub_download(source, name, cache_dir=cache, local_files_only=True))
    for name in filenames:
        try:
            return Path(hf_hub_download(source, name, cache_dir=cache))
        except Exception as error:  # its HTTP library, and so its errors, vary with its version
            errors.append(error)
    raise FileNotFoundError(
        f"cannot download {filenames[0]} of {source} from Hugging Face, and there is no folder "
        "of that name. If you have the repository's files, pass their folder as pretrained=. "
        f"The cause: {errors[0]}"
    ) from errors[0]


def weight_files(source: PathLike, root: PathLike | None) -> list[Path]:
    """A model's `model.safetensors`, or all the shards that its index names."""
    path = fetch(source, root, _WEIGHTS, _INDEX)
    if path.name == _WEIGHTS:
        return [path]
    content = path.read_bytes()
    with reading(path):
        shards = sorted(set(json.loads(content)["weight_map"].values()))
        if not shards or not all(re.fullmatch(r"[\w.-]+\.safetensors", x) for x in shards):
            raise FormatError(f"its shards are {shards}; expected safetensors files beside it")
    return [fetch(source, root, name) for name in shards]


def read_config(
    source: PathLike, root: PathLike | None, fixed: Mapping[str, Any]
) -> tuple[Path, dict[str, Any]]:
    """Read a `config.json`, which may hold only these values for the `fixed` keys."""
    path = fetch(source, root, "config.json")
    content = path.read_bytes()
    with reading(path):
        config = json.loads(content)
        for key, expected in fixed.items():
            if config.get(key, expected) != expected:
                raise FormatError(f"its {key} is {config[key]!r}; expected {expected!r}")
    return path, config


def check_options(source: PathLike, saved: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """Raise if an option contradicts a pretrained model's."""
    for option, value in saved.items():
        if options.get(option, value) != value:
            raise ArgumentError(f"{option} is {options[option]}, but {source} has {value}")
