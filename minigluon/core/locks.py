"""Locks that are safe across `fork`."""

from __future__ import annotations

import os
import threading
import weakref

# Held for what happens once: giving a parameter its first values, and compiling. Threads that need
# the same thing wait for the first, and a fork waits too, so that no child finds it half done.
setting_up = threading.RLock()


class Locked:
    """A base class with a `_lock` for each instance, which a forked child gets unlocked."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locked.add(self)


_locked: weakref.WeakSet[Locked] = weakref.WeakSet()


def _start_child() -> None:
    setting_up.release()
    for each in _locked:
        each._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=setting_up.acquire, after_in_parent=setting_up.release, after_in_child=_start_child
    )
