"""JPEG, PNG and the like, through Pillow. Pixels are (height, width, channels), red first."""

from __future__ import annotations

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.errors import ArgumentError, DTypeError, FormatError, ShapeError, check_choice
from minigluon.core.extras import how_to_install
from minigluon.core.types import Data
from minigluon.formats.validation import SIGNS_OF_DAMAGE

UNCHANGED, GRAY, COLOR = -1, 0, 1

# Pillow knows more, but hands some to other programs.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|BM....\0\0\0\0|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s", re.DOTALL
)
_CAMERA_JPEG, _ORIENTATION = b"\xff\xd8\xff\xe1", 0x112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def is_image(start: bytes) -> bool:
    """Whether a file that starts with these 16 bytes is of a kind that `decode` takes."""
    return _SIGNATURE.match(start) is not None


def _pillow() -> Any:
    try:
        from PIL import Image  # noqa: PLC0415 (an extra)
    except ImportError:
        raise ImportError(f"images need Pillow: {how_to_install('pillow')}") from None
    return Image


def _as_bytes(image: Any) -> Data:
    """Scale 16 bits down to 8. Wider pixels have no agreed range, so they must fit as they are."""
    pixels: Data = onp.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return (pixels >> 8).astype(onp.uint8)
    if not onp.isin(pixels, range(256)).all():
        raise ValueError(
            f"its {pixels.dtype} pixels, from {pixels.min()} to {pixels.max()}, do not fit in "
            "uint8; read it with Pillow, and scale it as your data needs"
        )
    return pixels.astype(onp.uint8)


Encoded: TypeAlias = tuple[bytes, int]  # the arguments of `decode`
Decoded: TypeAlias = tuple[Encoded, Data]
_at_hand = threading.local()


@contextmanager
def at_hand(decoded: Decoded | None) -> Iterator[None]:
    """Have this thread's next `decode` of the same arguments return these pixels."""
    _at_hand.image = decoded
    try:
        yield
    finally:
        _at_hand.image = None


def decode(content: bytes, flag: int) -> Data:
    """uint8 pixels with three channels (`flag` 1), one (0) or those of the file (-1).

    As in MXNet, a JPEG is turned upright if it starts with its EXIF data, as a camera's does,
    unless `flag` is -1.
    """
    check_choice("flag", flag, COLOR, GRAY, UNCHANGED)
    ready: Decoded | None = getattr(_at_hand, "image", None)
    if ready and ready[0] == (content, flag):
        _at_hand.image = None
        return ready[1]
    pillow = _pillow()
    try:
        image = pillow.open(io.BytesIO(content), formats=_DECODERS)
        if image.mode.startswith(("I", "F")):
            image = pillow.fromarray(_as_bytes(image))
        if flag != UNCHANGED and content.startswith(_CAMERA_JPEG):
            turn = _TURNS.get(image.getexif().get(_ORIENTATION))
            image = image.transpose(pillow.Transpose[turn]) if turn else image
        if flag == UNCHANGED and ("A" in image.mode or "transparency" in image.info):
            mode = "RGBA"
        else:
            is_gray = flag == GRAY or (flag == UNCHANGED and image.mode in ("1", "L"))
            mode = "L" if is_gray else "RGB"
        return onp.atleast_3d(onp.array(image if image.mode == mode else image.convert(mode)))
    except pillow.UnidentifiedImageError:
        raise FormatError(
            f"the data starts with {content[:8]!r}; expected an image ({', '.join(_DECODERS)})"
        ) from None
    except (OSError, *SIGNS_OF_DAMAGE, pillow.DecompressionBombError) as error:
        raise FormatError(f"the image cannot be decoded: {error}") from error


def encode(pixels: Data, extension: str, quality: int) -> bytes:
    """A file's content. `quality` is 0-100 for JPEG, and for PNG the compression, 9 at most."""
    check_choice("img_fmt", extension.lower(), ".jpg", ".jpeg", ".png")
    is_png = extension.lower() == ".png"
    channels = (1, 3, 4) if is_png else (1, 3)
    if not 0 <= quality <= 100:
        raise ArgumentError(f"quality is {quality}; expected 0 to 100")
    if pixels.dtype != onp.uint8:
        raise DTypeError(f"the image is {pixels.dtype}; expected uint8")
    if pixels.ndim != 3 or pixels.shape[2] not in channels or not pixels.size:
        raise ShapeError(
            f"the image has shape {pixels.shape}; expected (height, width, channels) with "
            f"{' or '.join(map(str, channels))} channels"
        )
    image, file = _pillow().fromarray(without_lone_channel(pixels)), io.BytesIO()
    if is_png:
        image.save(file, "PNG", compress_level=min(quality, 9))
    else:
        image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def without_lone_channel(pixels: Data) -> Data:
    """A gray image as (height, width); any other as it is."""
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def swap_red_and_blue(pixels: Data) -> Data:
    """From RGB(A) to OpenCV's BGR(A), or back."""
    channels = pixels.shape[-1]
    return pixels.take([2, 1, 0, *range(3, channels)], -1) if channels >= 3 else pixels
