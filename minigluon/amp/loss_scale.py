"""Loss scaling, which keeps small gradients from rounding to zero in float16."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.errors import DTypeError, MXNetError
from minigluon.core.state import modes
from minigluon.nn.parameter import Parameter
from minigluon.train.trainer import Trainer

_FIRST_SCALE, _LARGEST_SCALE, _PATIENCE = 2.0**16, 2.0**24, 2000
_SMALLEST_SCALE = 2.0**-8  # a run of NaN batches must not take it to where float32 ends


class LossScaler:
    """A power of two that halves after an overflow, and doubles after 2000 steps without one."""

    def __init__(self) -> None:
        self.loss_scale = _FIRST_SCALE
        self._good_steps = 0

    def has_overflow(self, params: Iterable[Parameter]) -> bool:
        """Whether a gradient holds infinity or NaN. The scale adapts to the answer."""
        with modes(recording=False):
            overflow = not all(np.isfinite(grad).all() for grad in _gradients(params))
        self._good_steps = 0 if overflow else self._good_steps + 1
        if overflow:
            self.loss_scale = max(self.loss_scale / 2, _SMALLEST_SCALE)
        elif self._good_steps == _PATIENCE:
            self.loss_scale, self._good_steps = min(2 * self.loss_scale, _LARGEST_SCALE), 0
        return overflow


def _gradients(params: Iterable[Parameter]) -> list[ndarray]:
    return [x._grad for param in params for x in param._arrays if x._grad is not None]


class _ScaledUpdate:
    """Stands in for a trainer's `_update`, which comes once all gradients have been summed."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.scaler = trainer, LossScaler()
        self.factor = 1.0  # by which the gradients are too large now

    def __call__(self, due: Mapping[int, Parameter], batch_size: float) -> None:
        factor, self.factor = self.factor, 1.0
        if self.scaler.has_overflow(due.values()):
            for array in (x for param in due.values() for x in param._arrays):
                array._grad_is_fresh = False
        else:
            type(self.trainer)._update(self.trainer, due, batch_size * factor)


def _checked(trainer: Any) -> Trainer:
    if not isinstance(trainer, Trainer):
        raise DTypeError(f"got {type(trainer).__name__}; loss scaling works with a gluon.Trainer")
    return trainer


def _update_of(trainer: Any) -> _ScaledUpdate:
    update = vars(_checked(trainer)).get("_update")
    if not isinstance(update, _ScaledUpdate):
        raise MXNetError("this trainer has no loss scaler; call amp.init_trainer(trainer) first")
    return update


def init_trainer(optimizer_or_trainer: Trainer) -> None:
    """Give a trainer a loss scaler. From now on it skips a step whose gradients are not finite."""
    update = _ScaledUpdate(_checked(optimizer_or_trainer))
    vars(optimizer_or_trainer).update(_update=update, _amp_loss_scaler=update.scaler)


@contextmanager
def scale_loss(loss: Any, optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """Give the loss, or a list of losses, scaled for `backward`. The next step undoes the scale."""
    update = _update_of(optimizer_or_trainer)
    update.factor = update.scaler.loss_scale
    with modes(recording=True):  # so that it also works after the `record` block has ended
        is_list = isinstance(loss, list | tuple)
        scaled = [x * update.factor for x in loss] if is_list else loss * update.factor
    yield scaled


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Undo the scale in the gradients now, so that they can be clipped or read before the step."""
    update = _update_of(optimizer_or_trainer)
    with modes(recording=False):
        for grad in _gradients(optimizer_or_trainer._params):
            grad._assign(grad / update.factor)
    update.factor = 1.0
