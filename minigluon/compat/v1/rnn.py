"""Recurrent cells and layers as 1.x has them."""

# mypy: disable-error-code="misc"
# (It cannot follow base classes that are made at run time.)

from __future__ import annotations

from typing import Any

from minigluon import np, sym
from minigluon.compat.v1 import mode
from minigluon.compat.v1.adapters import adapter_of, replaces
from minigluon.compat.v1.parameter import ParameterDict
from minigluon.compat.v1.prefixes import Scope
from minigluon.compat.v1.symbol_rnn import steps
from minigluon.compat.v1.symbolic import SymbolArray, as_arrays, as_symbols, has_symbols
from minigluon.core.arguments import listed
from minigluon.core.array import ndarray
from minigluon.core.types import DType, Shape
from minigluon.nn import rnn
from minigluon.nn.parameter import Parameter, deferred
from minigluon.nn.rnn import base, cells, containers, layers, modifiers
from minigluon.nn.rnn.sequences import Timeline
from minigluon.sym import names

__all__: list[str] = []


def _makes_symbols(func: Any) -> bool:
    return any(func is each for module in (sym, sym.random) for each in vars(module).values())


@replaces(base.Stateful)
class Stateful(adapter_of(base.Stateful)):
    """A block that passes states from one call to the next."""

    def begin_state(self, *args: Any, **kwargs: Any) -> Any:
        """States to start from, as in 2.0. A `func` of `mx.sym` makes symbols."""
        func = (*args, None)[1] if args[1:] else kwargs.get("func")
        if func is not None and _makes_symbols(func):
            size = args[0] if args else kwargs.pop("batch_size", 0)
            options = {name: value for name, value in kwargs.items() if name != "func"}
            return [
                steps.first_state(
                    func, names.new_name(None, f"{self.prefix}begin_state_"), info, options
                )
                for info in self.state_info(size)
            ]
        return mode.handed_out(super().begin_state(*args, **kwargs))


@replaces(base.RecurrentCell)
class RecurrentCell(adapter_of(base.RecurrentCell)):
    """One step of a recurrent network. A subclass defines `state_info` and its computation."""

    _counter = -1  # the number of the step, which goes into the names of its symbols

    def reset(self) -> None:
        """Forget what belongs to the last sequence."""
        super().reset()
        self.__dict__.pop("_counter", None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_symbols(args):
            self.__dict__["_counter"] = self._counter + 1
        return super().__call__(*args, **kwargs)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Any:
        """Run the cell for `length` steps, as in 2.0, on arrays or on symbols."""
        if not has_symbols([inputs]):
            given, first, lengths = mode.plainly((inputs, begin_state, valid_length))
            found = super().unroll(length, given, first, layout, merge_outputs, lengths)
            return mode.like(inputs, found)
        self.reset()
        timeline = Timeline(length, layout, valid_length)
        first = self.begin_state(func=sym.zeros) if begin_state is None else begin_state
        outputs, states = self._unroll_symbols(
            timeline, steps.as_steps(inputs, length, timeline.axis), first
        )
        if valid_length is not None:
            outputs = sym.SequenceMask(
                sym.stack(*outputs, axis=timeline.axis), valid_length, True, axis=timeline.axis
            )
        return steps.in_form(outputs, length, timeline.axis, merge_outputs), states

    def _unroll_symbols(self, timeline: Timeline, inputs: list[Any], states: Any) -> Any:
        """A list of the outputs, which are not yet masked, and the final states."""
        outputs, history, lengths = [], [], timeline.valid_length
        for step in inputs:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if lengths is not None:
            states = [
                sym.SequenceLast(sym.stack(*x), lengths, True) for x in zip(*history, strict=True)
            ]
        return outputs, states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """Apply an activation given by name or as a block. Subclasses in 1.x call this."""
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs)


def _unrolled(cell: Any, timeline: Timeline, inputs: Any, first: Any) -> Any:
    return timeline.unroll(cell, inputs, first, merge=False)


def _taking_a_name(activation: Any) -> Any:
    return activation if isinstance(activation, str) else lambda x, name=None: activation(x)


@replaces(cells.WeightedCell)
class WeightedCell(adapter_of(cells.WeightedCell)):
    """On symbols, its step is that of `mx.rnn`, whose nodes have MXNet's names."""

    def _built_in(self, inputs: Any, states: Any) -> Any:
        if not isinstance(inputs, SymbolArray):
            return super()._built_in(inputs, states)
        x, states = as_symbols((inputs, states))
        name, is_projected = f"t{self._counter}_", "h2r_weight" in self._reg_params
        terms = self._term("i2h", x, name), self._term("h2h", states[0], name)
        activation, gate = map(_taking_a_name, (self._activation, self._recurrent_activation))
        step = steps.Step(name + "hidden_" * is_projected, activation, gate, self._channel_axis)
        new = step.with_gates(self._kind.gates)(*terms, states)
        if is_projected:
            weight, size = as_symbols(self.h2r_weight.data()), self.h2r_weight.shape[0]
            new[0] = sym.FullyConnected(
                new[0], weight, num_hidden=size, no_bias=True, name=f"{name}out"
            )
        return as_arrays((new[0], new))

    def _term(self, role: str, x: Any, name: str) -> Any:
        weights = as_symbols([self._reg_params[f"{role}_{n}"].data() for n in ("weight", "bias")])
        rows, window = self._kind.gates * self._hidden_size, vars(self).get(f"_{role}")
        if window is None:
            return sym.FullyConnected(x, *weights, num_hidden=rows, name=name + role)
        options = {"num_filter": rows, "layout": self._conv_layout, **window}
        return sym.Convolution(x, *weights, **options, name=name + role)


@replaces(containers._Stack)
class Stack(adapter_of(containers._Stack)):
    """Cells of which each gets the output of the one before."""

    def _unroll_symbols(self, timeline: Timeline, inputs: list[Any], states: Any) -> Any:
        new = []
        for cell, own in self._share_out(states):
            inputs, last = _unrolled(cell, timeline, inputs, own)
            new += last
        return inputs, new


@replaces(rnn.ModifierCell)
class ModifierCell(adapter_of(rnn.ModifierCell)):
    """The base of cells that wrap `base_cell`, whose prefix theirs starts with."""

    def _new_scope(self, prefix: str | None, params: ParameterDict | None) -> Scope:
        return Scope(prefix or self.base_cell.prefix + self._alias(), params, "")

    @property
    def params(self) -> Any:
        """Those of the wrapped cell."""
        return self.base_cell.params


@replaces(modifiers._RememberingCell)
class RememberingCell(adapter_of(modifiers._RememberingCell)):
    """A cell that keeps arrays or symbols from step to step."""

    def _recall(self, name: str) -> Any:
        kept = (self._kept or {}).get(name)
        return kept if isinstance(kept, SymbolArray) else super()._recall(name)


@replaces(rnn.ResidualCell)
class ResidualCell(adapter_of(rnn.ResidualCell)):
    """Adds the input to the output of `base_cell`."""

    def _unroll_symbols(self, timeline: Timeline, inputs: list[Any], states: Any) -> Any:
        outputs, states = _unrolled(self.base_cell, timeline, inputs, states)
        return [y + x for y, x in zip(outputs, inputs, strict=True)], states


@replaces(rnn.BidirectionalCell)
class BidirectionalCell(adapter_of(rnn.BidirectionalCell)):
    """Two cells, one for each direction. `output_prefix` names the symbols that join them."""

    def __init__(self, l_cell: Any, r_cell: Any, output_prefix: str = "bi_") -> None:
        super().__init__(l_cell, r_cell, prefix="")
        self._output_prefix = output_prefix

    def _unroll_symbols(self, timeline: Timeline, inputs: list[Any], states: Any) -> Any:
        def backwards(sequence: list[Any]) -> list[Any]:
            if timeline.valid_length is None:
                return sequence[::-1]
            turned = sym.SequenceReverse(sym.stack(*sequence), timeline.valid_length, True)
            return steps.as_steps(turned, timeline.length, 0)

        (_, l_first), (_, r_first) = self._share_out(states)
        left, l_last = _unrolled(self.l_cell, timeline, inputs, l_first)
        right, r_last = _unrolled(self.r_cell, timeline, backwards(inputs), r_first)
        pairs = enumerate(zip(left, backwards(right), strict=True))
        outputs = [sym.concat(*x, dim=1, name=f"{self._output_prefix}t{time}") for time, x in pairs]
        return outputs, [*l_last, *r_last]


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

    def _built_in(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if not isinstance(inputs, SymbolArray):
            return super()._built_in(inputs, states, sequence_length)
        x, given, lengths, vector = as_symbols(
            (inputs, states, sequence_length, self.rnn_param.data())
        )
        first = self.begin_state(func=sym.zeros) if given is None else listed(given)
        x = x.swapaxes(0, 1) if self._layout == "NTC" else x
        y, *last = sym.RNN(
            x, vector, *first, sequence_length=lengths, state_outputs=True, **self._options
        )
        y = y.swapaxes(0, 1) if self._layout == "NTC" else y
        return as_arrays(y if given is None else (y, last))

    def _unfuse(self) -> Any:
        """A stack of cells with this layer's parameters. Private in MXNet, but programs call it."""
        stack, kind = self._stack, self._stack.mode.removeprefix("rnn_")
        make = {"lstm": rnn.LSTMCell, "gru": rnn.GRUCell}.get(kind, rnn.RNNCell)
        options = {"activation": kind} if make is rnn.RNNCell else {}
        chain = adapter_of(rnn.HybridSequentialRNNCell)(prefix=self.prefix, params=self.params)
        with chain.name_scope():
            for layer in range(stack.num_layers):
                sides = [
                    adapter_of(make)(stack.state_size, prefix=f"{side}{layer}_", **options)
                    for side in "lr"[: 1 + stack.bidirectional]
                ]
                chain.add(adapter_of(rnn.BidirectionalCell)(*sides) if sides[1:] else sides[0])
                if self._options["p"] and layer < stack.num_layers - 1:
                    chain.add(adapter_of(rnn.DropoutCell)(self._options["p"]))
        return chain

    def _names_in_files(self) -> dict[str, Parameter]:
        """MXNet saves them as those of a stack of cells."""
        names = {}
        for name, param in self._reg_params.items():
            cell, _, kind = name.partition("_")
            side = f"{cell[0]}_cell." if self._stack.bidirectional else ""
            names[f"_unfused.{cell[1:]}.{side}{kind}"] = param
        return names
