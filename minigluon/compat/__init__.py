"""Running programs that say `import mxnet`, without changing them.

Call `install()` before their first import, or run `python -m minigluon.compat script.py`.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import minigluon
from minigluon import aliases
from minigluon.compat import gpus, results
from minigluon.core.errors import MXNetError, UnsupportedError

__all__ = ["install"]

ARGUMENTS_VARIABLE = "MINIGLUON_COMPAT"  # those of `install`, for `on_path/mxnet.py`

# What programs see as `mxnet.__version__`, to the ways of asking for it.
_VERSIONS = {"2.0.0": ("2", "2.0", "2.0.0"), "1.9.1": ("1", "1.9", "1.9.0", "1.9.1")}


def install(version: str = "2.0", cpu_as_gpu: bool = False) -> None:
    """Make `import mxnet` and all its submodules give minigluon's, for the rest of this process.

    That holds in the processes that it starts with `multiprocessing`, too.
    `version` is the MXNet that the program was written for: "2.0", or "1.9" for any Gluon 1.x code.
    With `cpu_as_gpu`, what it asks of `mx.gpu()` runs on the CPU, and a warning says so once.
    """
    full = next((full for full, names in _VERSIONS.items() if str(version) in names), None)
    if full is None:
        raise UnsupportedError(f"version is {version!r}; expected '2.0', or '1.9' for any 1.x")
    if cpu_as_gpu:
        gpus.run_on_cpu()
    present = sys.modules.get("mxnet")
    if present is not None:
        if present.__doc__ != minigluon.__doc__:
            raise MXNetError("another mxnet is imported already; call install() before that import")
        if present.__version__ != full:
            raise MXNetError(f"mxnet is installed as {present.__version__}; a process has only one")
        return
    mxnet, finder = _gluon_2() if full == "2.0.0" else _gluon_1()
    vars(mxnet)["__version__"] = full
    sys.meta_path.insert(0, finder)
    sys.modules["mxnet"] = mxnet
    os.environ[ARGUMENTS_VARIABLE] = json.dumps([full, cpu_as_gpu])
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "on_path"))


def _gluon_2() -> tuple[ModuleType, Any]:
    """A module of its own, so that it can have the version that programs look for."""
    results.install()
    mxnet = importlib.util.module_from_spec(ModuleSpec("mxnet", None, is_package=True))
    vars(mxnet).update(
        __doc__=minigluon.__doc__,
        __file__=minigluon.__file__,
        __getattr__=functools.partial(getattr, minigluon),
        __dir__=functools.partial(dir, minigluon),
    )
    return mxnet, aliases.Aliases({"mxnet": "minigluon"})


def _gluon_1() -> tuple[ModuleType, Any]:
    from minigluon.compat.v1 import classes, namespace  # noqa: PLC0415 (2.0 needs none of it)

    classes.install()
    return namespace.view("minigluon"), namespace.Finder()
