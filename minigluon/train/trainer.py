"""`Trainer`: applies an optimizer to a set of parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, FormatError, UnsupportedError
from minigluon.core.files import PathLike, replacing
from minigluon.core.keywords import explaining
from minigluon.core.state import modes
from minigluon.core.types import Shape
from minigluon.formats.validation import reading
from minigluon.nn.parameter import Parameter
from minigluon.train import optimizers  # noqa: F401 (registers them by name)
from minigluon.train.distributed.replicas import Replicas
from minigluon.train.kvstore import KVStore, KVStoreBase, create as create_store, total_of
from minigluon.train.optimizer import Optimizer, create
from minigluon.train.updater import Updater

__all__ = ["Trainer"]


class Trainer:
    """Updates parameters from the gradients that `backward` left.

    Args:
        params: As `collect_params` gives them, or a list. A shared parameter is updated once.
        optimizer: An `Optimizer`, or the name of one to make with `optimizer_params`.
        kvstore: A store from `mx.kv.create`, or its name. With "mpi", all ranks start from rank
            0's parameters, and gradients are summed over the ranks.
        update_on_kvstore: Has no effect: every rank applies the same update itself.
    """

    # Private in MXNet, but packages read them. Nothing here waits for a kvstore, or updates on it.
    _kv_initialized, _update_on_kvstore, _params_to_init = True, False, ()

    @explaining
    def __init__(
        self,
        params: Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | KVStoreBase | None = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if compression_params:
            raise UnsupportedError("a kvstore sends gradients whole; leave out compression_params")
        self._kvstore = (
            kvstore if isinstance(kvstore, KVStoreBase) else create_store(kvstore or "local")
        )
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
        self._updater = Updater(self._optimizer)
        self._replicas = None
        self._unsent: dict[int, Parameter] | None = None  # to a store of the user's
        if not isinstance(self._kvstore, KVStore):
            self._unsent = dict(enumerate(self._params))
            with modes(recording=False):
                self._broadcast()
        elif self._kvstore.size > 1:
            self._replicas = Replicas(
                {p: f"parameter {i} '{self._name_of(p)}'" for i, p in enumerate(self._params)}
            )

    def _broadcast(self) -> None:
        """Have the user's store send those parameters that have got their values by now."""
        assert self._unsent is not None
        for key, param in [*self._unsent.items()]:
            if param._arrays:
                self._kvstore.broadcast(key, param._arrays[0], list(param._arrays))
                del self._unsent[key]

    def _pushpull(self) -> None:
        """Have the user's store sum the gradients. Stale ones count as zeros."""
        self._broadcast()
        for key, param in enumerate(self._params):
            if _fresh_gradients(param):
                for array in param._arrays:
                    if array._grad is not None and not array._grad_is_fresh:
                        array._grad[...] = 0
                self._kvstore.pushpull(key, _gradients(param), priority=-key)

    @property
    def _updaters(self) -> list[Updater]:
        """MXNet has one for each device, and programs read the states from them."""
        return [self._updater]

    @property
    def optimizer(self) -> Optimizer:
        """The `Optimizer` that `step` applies."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's current rate, before each parameter's `lr_mult`."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Change the learning rate."""
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take one step along the gradients divided by `batch_size`.

        A parameter that `backward` has not reached since the last step is an error, which
        changes nothing. With `ignore_stale_grad` it is skipped instead, and so it always is if
        `backward` has passed through a hybridized block that holds it. On several ranks,
        `batch_size` is that of their joint batch.
        """
        due = self._due(batch_size, ignore_stale_grad)
        self.allreduce_grads()
        self._update(due, batch_size)

    def allreduce_grads(self) -> None:
        """Replace each parameter's gradient by the sum of its new ones on all devices and ranks."""
        if self._unsent is not None:
            with modes(recording=False):
                self._pushpull()
            return
        shared = [param for param in self._params if self._replicas or len(param._arrays) > 1]
        if not shared:
            return
        with modes(recording=False):
            totals = {p: total_of(fresh) for p in shared if (fresh := _fresh_gradients(p))}
            if self._replicas:
                self._replicas.sum(totals)
            for param, total in totals.items():
                for grad in _gradients(param):
                    if grad is not total:
                        grad._assign(total)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The part of `step` that comes after `allreduce_grads`."""
        self._update(self._due(batch_size, ignore_stale_grad), batch_size)

    def _due(self, batch_size: float, ignore_stale_grad: bool) -> dict[int, Parameter]:
        """Check a step, and return the parameters that it will change."""
        if not batch_size > 0:
            raise ArgumentError(f"batch_size is {batch_size}; expected a positive number")
        if self._replicas:
            for array in (x for param in self._params for x in param._arrays if _is_spared(x)):
                array.grad[...], array._grad_is_fresh = 0, True  # type: ignore[index]
            self._replicas.check_step(
                {param: bool(_fresh_gradients(param)) for param in self._params},
                batch_size=float(batch_size),
                learning_rate=float(self.learning_rate),
            )
        due = {}
        for index, param in enumerate(self._params):
            arrays = param._arrays
            if len(arrays) == 1 and arrays[0]._grad is not None and arrays[0]._grad_is_fresh:
                due[index] = param
                continue
            fresh = len(_fresh_gradients(param))
            if fresh:
                due[index] = param
            passed = fresh + sum(map(_is_spared, arrays))
            stale = passed < max(1, len(arrays)) and param.grad_req != "null"
            if stale and not ignore_stale_grad:
                raise UserWarning(
                    f"parameter '{self._name_of(param)}' has had no gradient"
                    f"{' on some of its devices' if fresh else ''} since the last step. Call "
                    "backward() first; if it is unused on purpose, pass ignore_stale_grad=True"
                )
        return due

    def _update(self, due: Mapping[int, Parameter], batch_size: float) -> None:
        """Update the copy on the first device, and give the others its values."""
        weights = [param._arrays[0] for param in due.values()]
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        try:
            self._updater(list(due), [weight._grad for weight in weights], weights)
        finally:  # or the optimizer's next trainer would divide by the batch size twice
            self._optimizer.rescale_grad = self._scale
        for param in self._params:
            for array in param._arrays:
                array._grad_is_fresh = array._grad_is_spared = False
        for first, *others in [param._arrays for param in due.values() if len(param._arrays) > 1]:
            with modes(recording=False):
                for array in others:
                    array._assign(first)

    def _name_of(self, param: Parameter) -> str:
        return self._names.get(param, param.name)

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's settings, schedule, step counts and state, for `load_states`."""
        content = self._updater.get_states(dump_optimizer=True)
        with replacing(fname) as file:
            file.write(content)

    def load_states(self, fname: PathLike) -> None:
        """Carry on where a trainer of the same parameters and kind of optimizer left off.

        If the file does not fit, nothing changes.
        """
        content = Path(fname).read_bytes()
        with reading(fname):
            self._updater._restore(content, self._check_state)

    def _check_state(self, index: int, shape: Shape, dtype: str) -> None:
        if not 0 <= index < len(self._params):
            raise FormatError(
                f"it has state for more than this trainer's {len(self._params)} parameters"
            )
        param = self._params[index]
        if not param.fits(shape) or param.dtype != dtype:
            raise FormatError(
                f"it has state for {dtype} {shape} where '{self._name_of(param)}' is "
                f"{param.dtype} {param.shape}"
            )


def _is_spared(array: ndarray) -> bool:
    """Whether `backward` has only passed it by, in a graph. Another rank may have reached it."""
    return array._grad is not None and array._grad_is_spared and not array._grad_is_fresh


def _gradients(param: Parameter) -> list[ndarray]:
    return [x._grad for x in param._arrays if x._grad is not None]


def _fresh_gradients(param: Parameter) -> list[ndarray]:
    """The gradients that `backward` has written since the last step."""
    return [x._grad for x in param._arrays if x._grad is not None and x._grad_is_fresh]
