"""`mx.kv`: sums and broadcasts among devices and a job's processes, and a store of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from minigluon import aliases
from minigluon.core.arguments import listed
from minigluon.core.array import ndarray
from minigluon.core.device import CPU
from minigluon.core.errors import (
    ArgumentError,
    DTypeError,
    ShapeError,
    UnsupportedError,
    check_choice,
)
from minigluon.core.files import PathLike, replacing
from minigluon.core.state import modes, state
from minigluon.train.distributed.job import Job, RankError, current_job
from minigluon.train.optimizer import Optimizer
from minigluon.train.updater import Updater

__all__ = ["KVStore", "KVStoreBase", "RankError", "create"]

Store = TypeVar("Store", bound="KVStoreBase")

_LOCAL = (
    "local",
    "device",
    "nccl",
    "local_allreduce_cpu",
    "local_allreduce_device",
    "local_update_cpu",
)
_DISTRIBUTED = "mpi", "horovod", "dist_sync", "dist_sync_device", "dist_device_sync"


class KVStoreBase:
    """The base of a store of your own, through which a `Trainer` sums gradients.

    A subclass defines `broadcast` and `pushpull`, and may offer `rank` and `num_workers`.
    """

    OPTIMIZER = "optimizer"  # the one capability
    kv_registry: ClassVar[dict[str, type[KVStoreBase]]] = {}
    rank, num_workers = 0, 1

    @staticmethod
    def register(klass: type[Store]) -> type[Store]:
        """A class decorator that lets `create` make the store by its name, in any case."""
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Write the first worker's `value` to each array of `out`."""
        raise NotImplementedError(f"{type(self).__name__} must define broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Sum the arrays of `value` over all workers, into `out` or else into themselves."""
        raise NotImplementedError(f"{type(self).__name__} must define pushpull")


class KVStore(KVStoreBase):
    """Connects the ranks of a job, or for a local `name` stands for this process alone.

    It also keeps arrays by key, for `init`, `push` and `pull`. There are no servers: each rank
    has them all. No `priority` has an effect.

    Attributes:
        rank: This process's number, from 0; `local_rank` counts those of its machine only.
        num_workers: The number of ranks, also called `size`.
    """

    def __init__(self, name: str = "local") -> None:
        if not isinstance(name, str) or name.lower() not in _LOCAL + _DISTRIBUTED:
            raise UnsupportedError(
                f"there is no kvstore {name!r}; expected one of {', '.join(_LOCAL + _DISTRIBUTED)}"
            )
        self.type = name.lower()
        job = self._job
        self.rank, self.local_rank, self.size = (
            (job.rank, job.local_rank, job.size) if job else (0, 0, 1)
        )
        self.num_workers = self.size
        self._stored: dict[Any, ndarray] = {}
        self._updater: Callable[[Any, Any, Any], None] | None = None

    @property
    def _job(self) -> Job | None:
        return current_job() if self.type in _DISTRIBUTED else None

    def barrier(self) -> None:
        """Return when every rank has called this."""
        if self._job:
            self._job.agree("pass a barrier")

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Write rank 0's `value` to `out`. The arguments are as for `pushpull`."""
        for name, values, targets in _entries(key, value, out):
            _write(self._of_first_rank(name, values[0]), targets)

    def _of_first_rank(self, key: Any, value: ndarray) -> ndarray:
        result = value.copy()
        if self._job:
            result = result.to_device(CPU)
            self._job.broadcast("broadcast an array", {f"key {key!r}": result._data})
        return result.to_device(value.device)

    def _total(self, key: Any, values: list[ndarray]) -> ndarray:
        result = total_of([values[0].copy(), *values[1:]])
        if self._job:
            result = result.to_device(CPU)
            self._job.sum("sum an array", {f"key {key!r}": result._data})
        return result

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Write the sum of all ranks' `value` to `out`, by default to `value` itself.

        Each is an array, or a list with one for each device. `key` names it, alike on all ranks;
        a list of keys goes with a list of such values. Keys from `init` get `push`, then `pull`.
        """
        out = value if out is None else out
        if self._stored and all(each in self._stored for each in listed(key)):
            self.push(key, value)
            self.pull(key, out)
            return
        for name, values, targets in _entries(key, value, out):
            _write(self._total(name, values), targets)

    # Arrays by key

    def init(self, key: Any, value: Any) -> None:
        """Store a copy of rank 0's `value` under a new key: an integer or text, or a list."""
        entries = list(_entries(key, value, value))
        for name, _, _ in entries:
            if name in self._stored:
                raise ArgumentError(f"the key {name!r} has a value already; push changes it")
            if isinstance(name, str) != isinstance(next(iter(self._stored), name), str):
                raise ArgumentError(f"got the key {name!r}; keys are all integers or all text")
        for name, values, _ in entries:
            self._stored[name] = self._of_first_rank(name, values[0])

    def _found(self, key: Any, value: Any) -> list[tuple[Any, ndarray, list[ndarray], list[Any]]]:
        """As `_entries`, with the stored array after each key."""
        rows = []
        for name, values, targets in _entries(key, value, value):
            if name not in self._stored:
                raise ArgumentError(f"there is no key {name!r}; call init with it first")
            if (shape := self._stored[name].shape) != values[0].shape:
                raise ShapeError(f"key {name!r} has shape {shape}; got {values[0].shape}")
            rows.append((name, self._stored[name], values, targets))
        return rows

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum `value` over devices and ranks. It replaces the stored array, or is its gradient."""
        rows = [
            (name, self._total(name, values)._beside(stored), stored)
            for name, stored, values, _ in self._found(key, value)
        ]
        if isinstance(self._updater, Updater) and rows:  # it takes all in one compiled update
            self._updater(*map(list, zip(*rows, strict=True)))
            return
        for name, total, stored in rows:
            if self._updater is None:
                _write(total, [stored])
            else:
                self._updater(name, total.as_nd_ndarray(), stored.as_nd_ndarray())

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        """Write the stored arrays to `out`; with `ignore_sparse`, only to its dense ones."""
        for _, stored, _, targets in self._found(key, out):
            _write(stored, [x for x in targets if not (ignore_sparse and _is_sparse(x))])

    def row_sparse_pull(
        self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> None:
        """Write the rows `row_ids`, an array or one for each of `out`, and zeros for the others."""
        pairs = [(stored, x) for _, stored, _, targets in self._found(key, out) for x in targets]
        lists: Any = row_ids if isinstance(row_ids, list | tuple) else [row_ids] * len(pairs)
        lists = [rows for item in lists for rows in listed(item)]
        if len(lists) != len(pairs) or not all(_is_sparse(target) for _, target in pairs):
            raise ArgumentError("row_sparse_pull needs row-sparse arrays, with row_ids for each")
        for (stored, target), rows in zip(pairs, lists, strict=True):
            _write(stored.as_nd_ndarray().tostype("row_sparse").retain(rows.reshape(-1)), [target])

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on, what is pushed is a gradient, by which this updates the stored array."""
        self._updater = Updater(optimizer)

    def _set_updater(self, updater: Callable[[Any, Any, Any], None]) -> None:
        """Have `push` call `updater(key, total, stored)`. Private in MXNet, but in its tutorial."""
        self._updater = updater

    def _optimizing(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise ArgumentError("this store has no optimizer; call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states; with `dump_optimizer`, also its settings and schedule."""
        content = self._optimizing().get_states(dump_optimizer)
        with replacing(fname) as file:
            file.write(content)

    def load_optimizer_states(self, fname: PathLike) -> None:
        """Read what `save_optimizer_states` wrote."""
        self._optimizing().set_states(Path(fname).read_bytes())

    def set_gradient_compression(self, compression_params: Any) -> None:
        """Raises, unless the type is "none": gradients are sent whole."""
        if dict(compression_params).get("type") != "none":
            raise UnsupportedError("a kvstore sends gradients whole; leave out the compression")

    @staticmethod
    def is_capable(capability: str) -> bool:
        """Whether it can do this. The one capability is "optimizer"."""
        check_choice("capability", capability.lower(), "optimizer")
        return True


def create(name: str = "local") -> Any:
    """A store. "mpi", "dist_sync" and "horovod" all join the processes that mpiexec started.

    A class that has been registered under the name comes first.
    """
    own = KVStoreBase.kv_registry.get(name.lower()) if isinstance(name, str) else None
    return own() if own else KVStore(name)


def total_of(arrays: list[ndarray]) -> ndarray:
    """Sum arrays on the device of the first, which is itself the sum if it is the only one."""
    return sum((array._beside(arrays[0]) for array in arrays[1:]), arrays[0])


def _entries(key: Any, value: Any, out: Any) -> Iterator[tuple[Any, list[ndarray], list[ndarray]]]:
    """Each key, its detached values and targets, once all of them have been checked."""
    if state.trace is not None:
        raise UnsupportedError("a kvstore cannot be used in a hybridized forward; call it outside")
    columns = [listed(x) if isinstance(key, list | tuple) else [x] for x in (key, value, out)]
    if len({*map(len, columns)}) > 1:
        raise ArgumentError("got {} keys, {} values and {} outputs".format(*map(len, columns)))
    rows = [(k, listed(v), listed(o)) for k, v, o in zip(*columns, strict=True)]
    for name, values, targets in rows:
        if not (values and all(isinstance(x, ndarray) for x in values + targets)):
            raise DTypeError(f"key {name!r} needs minigluon arrays, alone or in a list")
        if len(shapes := {x.shape for x in values + targets}) > 1:
            raise ShapeError(
                f"key {name!r} has arrays of shapes {sorted(shapes)}; expected one shape"
            )
    return (
        (name, [x.as_np_ndarray().detach() for x in values], targets)
        for name, values, targets in rows
    )


def _is_sparse(array: ndarray) -> bool:
    return getattr(array, "stype", "default") != "default"


def _write(result: ndarray, targets: list[ndarray]) -> None:
    with modes(recording=False):
        for target in targets:
            target._assign(result)


if not TYPE_CHECKING:
    __getattr__ = aliases.gathering(__name__, "base kvstore")
