"""Show the versions, the CPU target, the threads and the cache folder."""

from __future__ import annotations

import argparse
import platform
from importlib import metadata

import minigluon
from minigluon.backends.cpu.kernels.target import TARGETS, current_target
from minigluon.backends.cpu.runtime.kernel_cache import cache_folder
from minigluon.cli.terminal import say
from minigluon.core.extras import EXTRAS, how_to_install
from minigluon.core.thread_count import thread_count

_REQUIRED = ("numpy", "llvmlite", "ml-dtypes", "cloudpickle", "tqdm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return f"not installed: {how_to_install(package)}" if package in EXTRAS else "unknown"


def run(arguments: argparse.Namespace) -> None:
    from minigluon.backends.cpu.runtime import jit  # noqa: PLC0415 (loads LLVM)

    target, cache = current_target(), cache_folder()
    sizes = [file.stat().st_size for file in cache.glob("*.o")]
    facts = {
        "minigluon": minigluon.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in (*_REQUIRED, *EXTRAS)},
        "CPU": jit.host_cpu(),
        "target": target.name + ("" if target == TARGETS[target.name] else " (emulated)"),
        "threads": thread_count(),
        "GPUs": minigluon.num_gpus(),
        "cache": f"{cache} ({len(sizes):,} kernels, {sum(sizes) / 1e6:,.1f} MB)",
    }
    for name, fact in facts.items():
        say(f"{name:<17} {fact}")
