"""The `minigluon` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import minigluon
from minigluon.cli import bench, convert, demo, info, inspect, quantize, run
from minigluon.cli.terminal import complain

_COMMANDS = {
    "inspect": inspect,
    "run": run,
    "convert": convert,
    "quantize": quantize,
    "bench": bench,
    "info": info,
    "demo": demo,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message}; see '{self.prog} --help'")
        sys.exit(2)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="minigluon", description=minigluon.__doc__)
    parser.add_argument("--version", action="version", version=minigluon.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--traceback", action="store_true", help="show where an error arose")
        command.set_defaults(command=name)
    if not argv:
        parser.exit(2, parser.format_help())
    if argv[0] in _COMMANDS:  # only a parser without subcommands takes files after flags
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"'{error.filename}': {error.strerror}"
    if isinstance(error, MemoryError):
        return f"there is not enough memory; try smaller inputs. {error}"
    if isinstance(error, minigluon.MXNetError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where it arose)"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
            _COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would fail again in flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if arguments.traceback:
            raise
        complain(_explain(error))
        return 1
    return 0
