"""`python -m minigluon.compat script.py`: run a program that was written for MXNet."""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path

from minigluon.compat import install
from minigluon.core.errors import MXNetError


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m minigluon.compat",
        description="Run a Python script in which `import mxnet` gives minigluon.",
    )
    parser.add_argument("--version", default="2.0", help="its MXNet: 2.0, or 1.9 for any 1.x")
    parser.add_argument("--cpu-as-gpu", action="store_true", help="run mx.gpu() on the CPU")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    if not Path(options.script).is_file():
        parser.error(f"there is no file {options.script!r}")
    try:
        install(options.version, options.cpu_as_gpu)
    except MXNetError as error:
        parser.error(str(error))
    sys.argv = [options.script, *options.arguments]
    sys.path.insert(0, str(Path(options.script).resolve().parent))
    runpy.run_path(options.script, run_name="__main__")


if __name__ == "__main__":
    main()
