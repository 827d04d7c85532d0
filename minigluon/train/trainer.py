"""`Trainer`: applies an optimizer to a set of parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from minigluon.core.errors import ArgumentError, FormatError, UnsupportedError
from minigluon.core.files import PathLike
from minigluon.nn.parameter import Parameter
from minigluon.train import optimizers, states  # noqa: F401 (registers them by name)
from minigluon.train.optimizer import Optimizer, create


class Trainer:
    """Updates parameters from the gradients that `backward` left.

    Args:
        params: As `collect_params` gives them, or a list. A shared parameter is updated once.
        optimizer: An `Optimizer`, or the name of one to make with `optimizer_params`.
        kvstore, update_on_kvstore: With one device, the local kinds of store have no effect.
    """

    def __init__(
        self,
        params: Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if kvstore not in ("device", "local", None) or compression_params:
            raise UnsupportedError("training runs in one process, without a distributed kvstore")
        listed = (
            [params[name] for name in sorted(params)]
            if isinstance(params, Mapping)
            else list(params)
        )
        if not all(isinstance(param, Parameter) for param in listed):
            raise TypeError(
                "params must be Parameters in a dict or list, as from net.collect_params()"
            )
        self._params = list(dict.fromkeys(listed))
        self._names = (
            {param: name for name, param in params.items()} if isinstance(params, Mapping) else {}
        )
        self._optimizer = create(optimizer, **(optimizer_params or {}))
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self._optimizer.rescale_grad
        self._states: dict[int, Any] = {}

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take one step along the gradients divided by `batch_size`.

        A parameter that `backward` has not reached since the last step is an error, which
        changes nothing. With `ignore_stale_grad` it is skipped instead.
        """
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Sum the gradients over devices. With one device, there is nothing to do."""

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The part of `step` that comes after `allreduce_grads`."""
        if not batch_size > 0:
            raise ArgumentError(f"batch_size is {batch_size}; expected a positive number")
        due = []
        for index, param in enumerate(self._params):
            if param.grad_req == "null":
                continue
            if param._array is not None and param._array._grad_is_fresh:
                due.append(index)
            elif not ignore_stale_grad:
                raise UserWarning(
                    f"parameter '{self._names.get(param, param.name)}' has had no gradient since "
                    "the last step. Call backward() first; if this parameter is unused on "
                    "purpose, pass ignore_stale_grad=True"
                )
        for index in due:
            if index not in self._states:
                self._states[index] = self._new_state(index)
        weights = [self._params[index].data() for index in due]
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        self._optimizer.update_multi_precision(
            due,
            weights,
            [weight.grad for weight in weights],
            [self._states[index] for index in due],
        )
        for weight in weights:
            weight._grad_is_fresh = False

    def _new_state(self, index: int) -> Any:
        if not 0 <= index < len(self._params):
            raise FormatError(
                f"it has state for more than this trainer's {len(self._params)} parameters"
            )
        return self._optimizer.create_state_multi_precision(
            index, self._params[index].data().detach()
        )

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's settings, step counts and state, for `load_states`."""
        states.save(fname, self._optimizer, self._states)

    def load_states(self, fname: PathLike) -> None:
        """Carry on where a trainer of the same parameters and optimizer left off."""
        self._states = states.load(fname, self._optimizer, self._new_state)
