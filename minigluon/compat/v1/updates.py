"""Updating parameters that have a copy on each device. The names are those of `mx.model`.

They are private in MXNet, but programs with a `Module` of their own import them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigluon.train.kvstore import KVStore

# fmt: off
__all__ = [
    "_create_kvstore", "_initialize_kvstore", "_update_params", "_update_params_on_kvstore",
]
# fmt: on

Copies = Sequence[Sequence[Any]]  # for each parameter, an array on each device


def _create_kvstore(kvstore: Any, num_device: int, arg_params: Any) -> tuple[KVStore | None, bool]:
    """The store, if one is needed, and whether it is to update. `arg_params` has no effect."""
    if isinstance(kvstore, str):
        kvstore = KVStore(kvstore)
        kvstore = kvstore if num_device * kvstore.num_workers > 1 else None
    return kvstore, kvstore is not None


def _initialize_kvstore(
    kvstore: KVStore,
    param_arrays: Copies,
    arg_params: Mapping[str, Any],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    """Store the parameters, and give all devices those of rank 0 if the store is to update."""
    kvstore.init(list(param_names), [arg_params[name] for name in param_names])
    if update_on_kvstore:
        kvstore.pull(list(param_names), param_arrays)


def _trained(grad_arrays: Copies) -> list[int]:
    return [index for index, grads in enumerate(grad_arrays) if grads[0] is not None]


def _update_params_on_kvstore(
    param_arrays: Copies, grad_arrays: Copies, kvstore: KVStore, param_names: Sequence[str]
) -> None:
    """Push the gradients, and pull the new parameters."""
    trained = _trained(grad_arrays)
    names = [param_names[index] for index in trained]
    kvstore.push(names, [grad_arrays[index] for index in trained])
    kvstore.pull(names, [param_arrays[index] for index in trained])


def _update_params(
    param_arrays: Copies,
    grad_arrays: Copies,
    updater: Any,
    num_device: int,
    kvstore: KVStore | None = None,
    param_names: Sequence[str] | None = None,
) -> None:
    """Update each copy by its own gradient, or with a store by the sum of all."""
    for index in _trained(grad_arrays):
        if kvstore is not None and param_names is not None:
            kvstore.pushpull(param_names[index], grad_arrays[index])
        pairs = zip(grad_arrays[index], param_arrays[index], strict=True)
        for device, pair in enumerate(pairs):
            updater(index * num_device + device, *pair)
