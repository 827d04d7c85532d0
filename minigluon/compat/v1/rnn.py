"""Recurrent cells and layers as 1.x has them."""

# mypy: disable-error-code="misc"
# (It cannot follow base classes that are made at run time.)

from __future__ import annotations

from typing import Any

from minigluon import np
from minigluon.compat.v1 import mode
from minigluon.compat.v1.adapters import adapter_of, replaces
from minigluon.compat.v1.parameter import ParameterDict
from minigluon.compat.v1.prefixes import Scope
from minigluon.core.array import ndarray
from minigluon.core.types import DType, Shape
from minigluon.nn import rnn
from minigluon.nn.parameter import Parameter, deferred
from minigluon.nn.rnn import base, layers

__all__: list[str] = []


@replaces(base.Stateful)
class Stateful(adapter_of(base.Stateful)):
    """A block that passes states from one call to the next."""

    def begin_state(self, *args: Any, **kwargs: Any) -> Any:
        """States to start from, as in 2.0."""
        return mode.handed_out(super().begin_state(*args, **kwargs))


@replaces(base.RecurrentCell)
class RecurrentCell(adapter_of(base.RecurrentCell)):
    """One step of a recurrent network. A subclass defines `state_info` and its computation."""

    _counter = 0  # programs put the number of the step into the names of their symbols

    def unroll(self, length: int, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Run the cell for `length` steps, as in 2.0."""
        given, args, kwargs = mode.plainly((inputs, args, kwargs))
        return mode.like(inputs, super().unroll(length, given, *args, **kwargs))

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation given by name or as a block. Subclasses in 1.x call this."""
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs)


@replaces(rnn.ModifierCell)
class ModifierCell(adapter_of(rnn.ModifierCell)):
    """The base of cells that wrap `base_cell`, whose prefix theirs starts with."""

    def _new_scope(self, prefix: str | None, params: ParameterDict | None) -> Scope:
        return Scope(prefix or self.base_cell.prefix + self._alias(), params, "")

    @property
    def params(self) -> Any:
        """Those of the wrapped cell."""
        return self.base_cell.params


@replaces(rnn.BidirectionalCell)
class BidirectionalCell(adapter_of(rnn.BidirectionalCell)):
    """Two cells, one for each direction. `output_prefix` has no effect: arrays have no names."""

    def __init__(self, l_cell: Any, r_cell: Any, output_prefix: str = "bi_") -> None:
        super().__init__(l_cell, r_cell, prefix="")


class _Joined:
    """A fused layer's separate parameters, in the place of the flat one of 2.0."""

    def __init__(self, layer: FusedLayer) -> None:
        self._cells, self._params = layer._stack, layer._reg_params

    @property
    def dtype(self) -> DType:
        return self._params["l0_i2h_weight"].dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        return (self._cells.vector_size(max(self._params["l0_i2h_weight"].shape[1], 0)),)

    @shape.setter
    def shape(self, shape: Shape) -> None:
        for name, part in self._cells.part_shapes(self._cells.input_size(shape[0])).items():
            self._params[name].shape = part

    def data(self) -> ndarray:
        parts = [self._params[name].data() for name in self._cells.part_shapes(0)]
        return np.concatenate([part.reshape(-1) for part in mode.plainly(parts)])


@replaces(layers._FusedLayer)
class FusedLayer(adapter_of(layers._FusedLayer)):
    """A layer with a parameter for each matrix and bias, such as `l0_i2h_weight`."""

    def _rearrange(self) -> None:
        flat = vars(self)["rnn_param"]
        shapes = self._stack.part_shapes(self._stack.input_size(flat.shape[0]) or 0)
        cells = list(dict.fromkeys(name.partition("_")[0] for name in shapes))
        for name in sorted(shapes, key=lambda name: cells.index(name.partition("_")[0])):
            init = flat.init._kwargs[f"{name.partition('_')[2]}_initializer"]
            setattr(self, name, deferred(name, shapes[name], init, dtype=flat.dtype))
        self.rnn_param = _Joined(self)

    def _names_in_files(self) -> dict[str, Parameter]:
        """MXNet saves them as those of a stack of cells."""
        names = {}
        for name, param in self._reg_params.items():
            cell, _, kind = name.partition("_")
            side = f"{cell[0]}_cell." if self._stack.bidirectional else ""
            names[f"_unfused.{cell[1:]}.{side}{kind}"] = param
        return names
