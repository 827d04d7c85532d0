"""Where in the user's program minigluon was called from."""

from __future__ import annotations

import os
import traceback

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_ours(file: str) -> bool:
    """Whether a source file is minigluon's."""
    return file.startswith(_PACKAGE)


def user_line(*, with_folder: bool = True) -> str:
    """File, line number and text of the innermost call from outside minigluon and NumPy."""
    for frame in reversed(traceback.extract_stack()):
        if not is_ours(frame.filename) and f"{os.sep}numpy{os.sep}" not in frame.filename:
            file = frame.filename if with_folder else os.path.basename(frame.filename)
            return f"{file}:{frame.lineno}" + (f" (`{frame.line}`)" if frame.line else "")
    return "an unknown line"
