"""Saving an `Estimator`'s progress, and resuming from it."""

from __future__ import annotations

import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from minigluon.core.files import PathLike, replacing
from minigluon.formats.validation import reading
from minigluon.train.estimator.event_handler.events import Counting, is_due
from minigluon.train.estimator.event_handler.stop_conditions import Best
from minigluon.train.metric import EvalMetric

__all__ = ["CheckpointHandler"]


class CheckpointHandler(Counting):
    """Writes `PREFIX-epochEbatchB.params` and `.states` every so many epochs and batches.

    E counts from 0, and B is the number of batches done. A hybridized net's graph goes to
    `PREFIX-symbol.json`.

    Args:
        verbose: Log each file written.
        save_best: Also keep the checkpoint at which `monitor` was best as `PREFIX-best`, with its
            score in `PREFIX-best.json`. `mode` is as in `EarlyStoppingHandler`.
        max_checkpoints: How many of this handler's latest checkpoints stay, besides the best.
        resume_from_checkpoint: Load the latest one, if any, and go on with the epoch after it.
            The epochs or batches given to `fit` then include those already done.
    """

    def __init__(
        self,
        model_dir: PathLike,
        model_prefix: str = "model",
        monitor: EvalMetric | None = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        self._best = Best(monitor, mode) if save_best else None
        self.model_dir, self.model_prefix, self.monitor = model_dir, model_prefix, monitor
        self.epoch_period, self.batch_period, self.verbose = epoch_period, batch_period, verbose
        self.max_checkpoints, self.resume_from_checkpoint = max_checkpoints, resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        os.makedirs(model_dir, exist_ok=True)

    def _path(self, ending: str) -> Path:
        return Path(self.model_dir, f"{self.model_prefix}-{ending}")

    def _resume(self, estimator: Any) -> None:
        """`fit` calls this before any `train_begin`, so that all handlers count from there."""
        pattern = re.escape(self.model_prefix) + r"-(epoch(\d+)batch(\d+))\.states"
        matches = (re.fullmatch(pattern, name) for name in os.listdir(self.model_dir))
        found = [(int(match[2]), int(match[3]), match[1]) for match in matches if match]
        if not (found and self.resume_from_checkpoint):
            return
        epoch, batch, name = max(found)
        estimator.net.load_parameters(self._path(f"{name}.params"))
        estimator.trainer.load_states(self._path(f"{name}.states"))
        estimator.resumed_at = epoch + 1, batch
        estimator.logger.info(f"Resumed from {self._path(name)}")

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        super().train_begin(estimator)
        self._has_symbol, record = False, self._path("best.json")
        if self._best is not None:
            self._best.reset()
            if self.current_batch and record.exists():
                with reading(record):
                    self._best.reset(float(json.loads(record.read_bytes())["score"]))

    def _after_batch(self, estimator: Any) -> None:
        if is_due(self.current_batch, self.batch_period):
            self._checkpoint(estimator, self.current_epoch)

    def _after_epoch(self, estimator: Any) -> None:
        if is_due(self.current_epoch, self.epoch_period):
            self._checkpoint(estimator, self.current_epoch - 1)

    def _checkpoint(self, estimator: Any, epoch: int) -> None:
        name = f"epoch{epoch}batch{self.current_batch}"
        if name not in self.saved_checkpoints:
            self.saved_checkpoints.append(name)
        self._save(estimator, name)
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for kind in ("states", "params"):
                self._path(f"{oldest}.{kind}").unlink(missing_ok=True)
        if self._best is not None and self._best.update():
            self._save(estimator, "best")
            with replacing(self._path("best.json")) as file:
                file.write(json.dumps({"checkpoint": name, "score": self._best.score}).encode())
        if getattr(estimator.net, "_active", False) and not self._has_symbol:
            with tempfile.TemporaryDirectory(dir=self.model_dir) as folder:
                os.replace(estimator.net.export(Path(folder, "net"))[0], self._path("symbol.json"))
            self._has_symbol = True

    def _save(self, estimator: Any, name: str) -> None:
        """The states come last, so that they mark a checkpoint as whole."""
        estimator.net.save_parameters(self._path(f"{name}.params"))
        estimator.trainer.save_states(self._path(f"{name}.states"))
        if self.verbose:
            estimator.logger.info(f"Saved {self._path(name)}")
