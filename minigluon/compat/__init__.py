"""Running programs that say `import mxnet`, without changing them.

Call `install()` before their first import, or run `python -m minigluon.compat script.py`.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec

import minigluon
from minigluon import aliases
from minigluon.core.errors import MXNetError, UnsupportedError

__all__ = ["install"]


def install(version: str = "2.0") -> None:
    """Make `import mxnet` and all its submodules give minigluon's, for the rest of this process.

    `version` is the MXNet that the program was written for.
    """
    if str(version) not in ("2", "2.0", "2.0.0"):
        raise UnsupportedError(f"version is {version!r}; only programs for MXNet 2.0 can be run")
    present = sys.modules.get("mxnet")
    if present is not None:
        if present.__doc__ != minigluon.__doc__:
            raise MXNetError("another mxnet is imported already; call install() before that import")
        return
    # A module of its own, so that it can have the version that programs look for.
    mxnet = importlib.util.module_from_spec(ModuleSpec("mxnet", None, is_package=True))
    vars(mxnet).update(
        __doc__=minigluon.__doc__,
        __version__="2.0.0",
        __file__=minigluon.__file__,
        __getattr__=functools.partial(getattr, minigluon),
        __dir__=functools.partial(dir, minigluon),
    )
    sys.meta_path.insert(0, aliases.Aliases({"mxnet": "minigluon"}))
    sys.modules["mxnet"] = mxnet
