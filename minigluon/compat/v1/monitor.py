"""`mx.monitor`: statistics of the arrays in an executor."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from minigluon.compat.v1.executor import Executor
from minigluon.core.arguments import listed

__all__ = ["Monitor"]


def _root_mean_square(array: Any) -> Any:
    return array.norm() / math.sqrt(array.size)


class Monitor:
    """Every `interval` batches, takes `stat_func` of the arrays whose names match `pattern`.

    Those are the forward results, the arguments and the auxiliary states; with `monitor_all`, also
    each operator's inputs. Such a batch runs operator by operator.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[Any], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval, self.stat_func = interval, stat_func or _root_mean_square
        self.re_prog, self.sort, self.monitor_all = re.compile(pattern), sort, monitor_all
        self.step, self.activated = 0, False
        self.exes: list[Executor] = []
        self.queue: list[tuple[int, str, Any]] = []

    def _note(self, name: str, array: Any) -> None:
        if self.re_prog.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def install(self, exe: Executor) -> None:
        """Watch this executor too."""
        self.exes.append(exe)
        if self.activated:
            exe.set_monitor_callback(self._note, self.monitor_all)

    def tic(self) -> None:
        """Begin a batch."""
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
            for exe in self.exes:
                exe.set_monitor_callback(self._note, self.monitor_all)
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """End a batch. Returns its number, a name and the statistic as text, for each array."""
        for exe in self.exes if self.activated else ():
            exe.set_monitor_callback(None)
            for name, array in (exe.arg_dict | exe.aux_dict).items():
                self._note(name, array)
        rows = sorted(self.queue, key=lambda row: row[1]) if self.sort else self.queue
        self.queue, self.activated = [], False
        return [(step, name, _text(statistic)) for step, name, statistic in rows]

    def toc_print(self) -> None:
        """Log what `toc` returns."""
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)


def _text(statistic: Any) -> str:
    return "".join(f"{x.asscalar() if x.size == 1 else x.asnumpy()!s}\t" for x in listed(statistic))
