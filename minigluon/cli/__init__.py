"""The `minigluon` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import minigluon
from minigluon.cli import demo

_COMMANDS = {"demo": demo}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="minigluon", description=minigluon.__doc__)
    parser.add_argument("--version", action="version", version=minigluon.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    arguments = parser.parse_args(argv)
    try:
        _COMMANDS[arguments.command].run(arguments)
    except (minigluon.MXNetError, OSError) as error:
        print(f"minigluon: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
