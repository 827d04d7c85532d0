"""`Updater`: an optimizer together with its state for each weight."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.errors import FormatError
from minigluon.core.registry import GPUS
from minigluon.core.state import modes
from minigluon.core.types import Shape
from minigluon.formats.validation import reading
from minigluon.train import lr_scheduler, states
from minigluon.train.optimizer import Optimizer


class Updater:
    """`updater(index, grad, weight)` takes one step. The arguments may also be lists."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self._types: dict[Any, tuple[Shape, str]] = {}  # of the weights that the states are for
        self._memories: dict[Any, str] = {}  # where each state is known to lie

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if not isinstance(index, list | tuple):
            index, grad, weight = [index], [grad], [weight]
        is_ready = not GPUS and self.states.keys() >= {*index}
        for each, array in () if is_ready else zip(index, weight, strict=True):
            memory = array._storage.device.memory
            if each not in self.states:
                with modes(recording=False), array.device:
                    self.states[each] = self.optimizer.create_state_multi_precision(each, array)
                self._types[each] = array.shape, array.as_np_ndarray().dtype.name
            if self._memories.get(each) != memory:
                self._move_state(each, array)
                self._memories[each] = memory
        self.optimizer.update_multi_precision(index, weight, grad, [*map(self.states.get, index)])

    def _move_state(self, index: Any, weight: ndarray) -> None:
        """Bring a state to its weight, after it has been loaded or the weight has moved."""
        arrays, structure = tree.flatten(self.states[index])
        if any(array.device.memory != weight.device.memory for array in arrays):
            with modes(recording=False):
                self.states[index] = tree.unflatten(structure, (x._beside(weight) for x in arrays))

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states; with `dump_optimizer`, also the settings, step counts and schedule."""
        record: dict[str, Any] = {
            "optimizer": type(self.optimizer).__name__,
            "states": self.states,
            "types": self._types,
        }
        if dump_optimizer:
            apart = "param_dict", "lr_scheduler", "_last_written"
            record["settings"] = states.fields(self.optimizer, skip=apart)
            if (scheduler := self.optimizer.lr_scheduler) is not None:
                record["scheduler"] = type(scheduler).__name__, states.fields(scheduler)
        return states.dumps(record)

    def set_states(self, states: bytes) -> None:
        """Take over what `get_states` gave for the same kind of optimizer."""
        with reading("the states"):
            self._restore(states, lambda *weight: None)

    def _restore(self, content: bytes, check: Callable[[Any, Shape, str], None]) -> None:
        """Nothing changes unless all fits. `check` sees the index and type of each weight."""
        record, optimizer = states.loads(content), self.optimizer
        if record["optimizer"] != type(optimizer).__name__:
            raise FormatError(f"it is for {record['optimizer']}, not {type(optimizer).__name__}")
        found, types = dict(record["states"]), dict(record["types"])
        for index, (shape, dtype) in types.items():
            check(index, shape, dtype)
        settings = dict(record.get("settings", {}))
        if "scheduler" in record:
            optimizer.lr_scheduler = _scheduler(optimizer.lr_scheduler, *record["scheduler"])
        states.set_fields(optimizer, settings)
        self.states, self._types, self._memories = found, types, {}


def _scheduler(current: Any, kind: str, fields: dict[str, Any]) -> Any:
    """The saved schedule. Only a built-in one can be made from its name."""
    if type(current).__name__ != kind:
        if kind not in lr_scheduler.__all__:
            raise FormatError(f"it was saved with a {kind} as lr_scheduler; give the optimizer one")
        current = object.__new__(getattr(lr_scheduler, kind))
    states.set_fields(current, fields)
    return current


def get_updater(optimizer: Optimizer) -> Updater:
    """An `Updater` for this optimizer."""
    return Updater(optimizer)
