"""Fetching files, and checking them."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from minigluon.core.errors import ArgumentError, FormatError, UnsupportedError
from minigluon.core.files import PathLike, replacing
from minigluon.graph.source import warn

_CHUNK = 1 << 20
_TIMEOUT = 60  # seconds of silence
_WORTH_RETRYING = (408, 429)  # besides the server's own errors


def _get_repo_url() -> str:
    """The server of models and data, `$MXNET_GLUON_REPO`. Packages import this private name."""
    if not (url := os.environ.get("MXNET_GLUON_REPO")):
        raise UnsupportedError(
            "minigluon does not download from MXNet's servers: put the file where it is looked "
            "for, or set MXNET_GLUON_REPO to the address of a mirror"
        )
    return url.removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    """The address of a file on that server."""
    return f"{_get_repo_url()}{namespace}/{filename}"


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Whether the file's SHA-1 digest, in hexadecimal, is this one."""
    digest = hashlib.sha1(usedforsecurity=False)
    with open(filename, "rb") as file:
        while chunk := file.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest() == sha1_hash.lower()


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch an http or https URL and return the file's name. A failure leaves an old file whole.

    Args:
        path: The file to write, or a folder in which it gets the last part of the URL as its name.
        overwrite: Fetch even if the file exists and has the right `sha1_hash`.
        retries: How many more attempts follow a broken connection, a server error or a wrong hash.
    """
    from http.client import HTTPException  # noqa: PLC0415 (slow to import)
    from urllib.parse import urlsplit  # noqa: PLC0415

    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ArgumentError(f"expected a URL that starts with http:// or https://; got {url!r}")
    if retries < 0:
        raise ArgumentError(f"retries is {retries}; expected 0 or more")
    target = os.path.expanduser(path or "")
    if not os.path.basename(target) or os.path.isdir(target):
        name = os.path.basename(parts.path)
        if name in ("", ".", ".."):
            raise ArgumentError(f"{url} does not end in a file name; give one as path")
        target = os.path.join(target, name)
    if (
        os.path.exists(target)
        and not overwrite
        and (not sha1_hash or check_sha1(target, sha1_hash))
    ):
        return target
    if not verify_ssl:
        warn(f"verify_ssl=False lets anyone pose as {parts.hostname}")
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            _fetch(url, target, sha1_hash, verify_ssl)
        except (OSError, HTTPException, FormatError) as error:
            status = getattr(error, "code", 500)
            if not retries or (status < 500 and status not in _WORTH_RETRYING):
                raise OSError(f"cannot download {url}: {error}") from error
            retries -= 1
        else:
            return target


def _fetch(url: str, target: str, sha1_hash: str | None, verify_ssl: bool) -> None:
    import ssl  # noqa: PLC0415 (slow to import)
    from urllib.request import urlopen  # noqa: PLC0415

    context = None
    if not verify_ssl:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    digest = hashlib.sha1(usedforsecurity=False)
    with urlopen(url, timeout=_TIMEOUT, context=context) as response, replacing(target) as file:
        while chunk := response.read(_CHUNK):
            digest.update(chunk)
            file.write(chunk)
        if response.length:
            raise FormatError(f"the connection closed {response.length} bytes early")
        if sha1_hash and digest.hexdigest() != sha1_hash.lower():
            raise FormatError(f"its SHA-1 is {digest.hexdigest()}; expected {sha1_hash}")
