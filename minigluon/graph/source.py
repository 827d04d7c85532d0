"""Where in the user's program minigluon was called from."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_ours(file: str) -> bool:
    """Whether a source file is minigluon's."""
    return file.startswith(_PACKAGE)


def shown_line(file: str, number: int, *, with_folder: bool = True) -> str:
    text = linecache.getline(file, number).strip()
    return f"{file if with_folder else os.path.basename(file)}:{number}" + f" (`{text}`)" * bool(
        text
    )


def user_line(*, with_folder: bool = True) -> str:
    """File, line number and text of the innermost call from outside minigluon and NumPy."""
    for frame in reversed(traceback.extract_stack()):
        if not is_ours(frame.filename) and f"{os.sep}numpy{os.sep}" not in frame.filename:
            return shown_line(frame.filename, frame.lineno or 0, with_folder=with_folder)
    return "an unknown line"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost call from outside minigluon."""
    frames = traceback.walk_stack(sys._getframe())
    levels = (n for n, (frame, _) in enumerate(frames, 1) if not is_ours(frame.f_code.co_filename))
    warnings.warn(message, category, stacklevel=next(levels, 1))
