"""Operators that a program writes in Python: `autograd.Function` and `mx.operator`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from minigluon import autograd, np
from minigluon.compat.v1.mode import handed_out, like
from minigluon.core.array import ndarray
from minigluon.core.device import current_device
from minigluon.core.errors import ArgumentError, MXNetError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op, Spelling
from minigluon.core.state import state
from minigluon.core.types import ArrayType, Shape, as_dtype
from minigluon.formats.mxnet import model, spellings
from minigluon.formats.mxnet.model import Label
from minigluon.graph.tracer import NeedsEagerRun, Trace
from minigluon.npx.faces import require_inputs
from minigluon.sym import Symbol, constructors, names, vertex

Options = tuple[tuple[str, str], ...]

_registered: dict[str, Callable[..., CustomOpProp]] = {}
# An executor's operators, and the count of the calls in its current pass.
_kept: ContextVar[tuple[dict[Any, CustomOp], Iterator[int]] | None] = ContextVar(
    "operators", default=None
)


class Function(autograd.Function):
    """As in 2.0. `backward` gets the kind of array that 1.x code expects."""

    def __call__(self, *inputs: Any) -> Any:
        backward = self.backward
        vars(self)["backward"] = lambda *heads: backward(*handed_out(heads))
        return like(inputs, super().__call__(*inputs))


class CustomOp:
    """A subclass defines `forward` and `backward`, which fill arrays with `assign`."""

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Fill `out_data`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        """Fill `in_grad`, which otherwise stays zero."""

    def assign(self, dst: Any, req: str, src: Any) -> None:
        """Write or add `src` to `dst`, as `req` says."""
        if req != "null":
            dst[:] = dst + src if req == "add" else src


class CustomOpProp:
    """Describes a `CustomOp`. `need_top_grad` has no effect: `backward` always gets gradients."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the arrays that follow the inputs, and that `forward` may write to."""
        return []

    def infer_shape(self, in_shape: Sequence[Sequence[int]]) -> tuple[Any, ...]:
        """The shapes of the inputs, outputs and states. By default outputs are like input 0."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Sequence[Any]) -> tuple[Any, ...]:
        """As `infer_shape`, for dtypes."""
        return in_type, [in_type[0]] * len(self.list_outputs()), []

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> Any:
        """What `backward` reads. It has no effect: all is kept."""
        return [*out_grad, *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The operator for one call, or for one node of an executor."""
        raise NotImplementedError(f"{type(self).__name__} must define create_operator")


def register(reg_name: str) -> Callable[[Any], Any]:
    """A decorator that makes a `CustomOpProp` known to `Custom` by this name."""

    def add(prop: Any) -> Any:
        _registered[reg_name] = prop
        return prop

    return add


def get_all_registered_operators() -> list[str]:
    """The names of the operators in files, and those that `register` has been given."""
    return [*spellings.by_name(), *_registered]


@contextmanager
def keeping_operators(operators: dict[Any, CustomOp]) -> Iterator[None]:
    """Have each call in this scope use the operator that it made in the last such scope."""
    token = _kept.set((operators, itertools.count()))
    try:
        yield
    finally:
        _kept.reset(token)


@contextmanager
def _blaming(op_type: str) -> Iterator[None]:
    try:
        yield
    except MXNetError:
        raise
    except Exception as error:
        raise MXNetError(f"the custom operator {op_type} has failed: {error!r}") from error


def _prop(op_type: str, options: Options) -> CustomOpProp:
    check_choice("op_type", op_type, *_registered)
    return _registered[op_type](**dict(options))


def _result_types(prop: CustomOpProp, inputs: Sequence[ndarray]) -> list[ArrayType]:
    shapes = prop.infer_shape([[int(size) for size in x.shape] for x in inputs])[1]
    dtypes = prop.infer_type([x.type.dtype.type for x in inputs])[1]
    pairs = zip(shapes, dtypes, strict=True)
    return [ArrayType(tuple(map(int, shape)), as_dtype(dtype)) for shape, dtype in pairs]


class _Call(Function):
    def __init__(self, op_type: str, prop: CustomOpProp, states: Sequence[ndarray]) -> None:
        self._op_type, self._prop, self._states = op_type, prop, handed_out(list(states))
        self._training = autograd.is_training()

    def _operator(self, inputs: Sequence[ndarray]) -> CustomOp:
        operators, calls = _kept.get() or ({}, itertools.count())
        key = next(calls), self._op_type, tuple(x.type for x in inputs)
        if key not in operators:
            types = [list(x.shape) for x in inputs], [x.type.dtype.type for x in inputs]
            operators[key] = self._prop.create_operator(self._device, *types)
        return operators[key]

    def forward(self, *inputs: Any) -> Any:
        self._device = inputs[0].device if inputs else current_device()
        with _blaming(self._op_type):
            types = _result_types(self._prop, inputs)
            outputs = [np.zeros(shape, dtype, device=self._device) for shape, dtype in types]
            self._arrays = handed_out([[x.detach() for x in inputs], outputs])
            self._op = self._operator(inputs)
            given, results = self._arrays
            self._op.forward(self._training, ["write"] * len(types), given, results, self._states)
        return outputs

    def backward(self, *heads: Any) -> Any:
        grads = [np.zeros_like(x.as_np_ndarray()) for x in self._arrays[0]]
        with _blaming(self._op_type):
            arrays = list(heads), *self._arrays, handed_out(grads), self._states
            self._op.backward(["write"] * len(grads), *arrays)
        return grads


def _run(*inputs: ndarray, op_type: str, options: Options) -> Any:
    prop = _prop(op_type, options)
    count = len(prop.list_arguments())
    if isinstance(state.trace, Trace):
        if not state.trace.outermost.for_types:
            raise NeedsEagerRun
        with _blaming(op_type):
            return [np.zeros(*kind) for kind in _result_types(prop, inputs[:count])]
    return [y.as_np_ndarray() for y in _Call(op_type, prop, inputs[count:])(*inputs[:count])]


def _other_shapes(shape: Shape, op_type: str, options: Options) -> list[Shape]:
    """The shapes that the first input's implies. There are none if the operator needs more."""
    prop = _prop(op_type, options)
    try:
        shapes = prop.infer_shape([list(shape), *([] for _ in prop.list_arguments()[1:])])
        found = [tuple(map(int, each)) for each in (*shapes[0][1:], *(*shapes, [])[2])]
    except (AssertionError, LookupError, TypeError, ValueError):
        return []
    return list(itertools.takewhile(lambda each: each and min(each) > 0, found))


def _states(op_type: str, options: Options) -> range:
    prop = _prop(op_type, options)
    return range(count := len(prop.list_arguments()), count + len(prop.list_auxiliary_states()))


custom = Op[Arrays](
    "custom",
    attrs={"op_type": REQUIRED, "options": ()},
    formula=_run,
    weights=_other_shapes,
    outputs=lambda **attrs: len(_prop(**attrs).list_outputs()),
    mxnet=Spelling("Custom", rest="options"),
    in_files=False,
)
vertex.OUTPUT_NAMES[custom] = lambda **attrs: _prop(**attrs).list_outputs()
model.STATES[custom] = _states


def _read_call(
    op_type: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], Options]:
    """The inputs by name, None where they are left out, and the other arguments as text."""
    named = {key: x for key, x in kwargs.items() if isinstance(x, ndarray | Symbol)}
    options = tuple((key, str(x)) for key, x in kwargs.items() if key not in named)
    prop = _prop(op_type, options)
    roles = [*prop.list_arguments(), *prop.list_auxiliary_states()]
    if len(args) > len(roles) or not named.keys() <= set(roles[len(args) :]):
        raise ArgumentError(f"{op_type} takes {roles}; got {len(args)} arrays and {list(named)}")
    return dict.fromkeys(roles) | dict(zip(roles, args, strict=False)) | named, options


def Custom(*inputs: Any, op_type: str, name: str | None = None, **kwargs: Any) -> Any:
    """Run a registered operator. Its other arguments reach it as text; `name` has no effect."""
    arrays, options = _read_call(op_type, inputs, kwargs)
    require_inputs(op_type, arrays)
    results = custom(*arrays.values(), op_type=op_type, options=options)
    return like(list(arrays.values()), list(results) if results[1:] else results[0])


def custom_symbol(
    *inputs: Any, op_type: str, name: str | None = None, attr: Any = None, **kwargs: Any
) -> Symbol:
    """A node of a registered operator. A graph that has one runs operator by operator."""
    hints = constructors.take_hints(attr, kwargs)
    symbols, options = _read_call(op_type, inputs, kwargs)
    label = Label(names.new_name(name, "custom"), "Custom", {"op_type": op_type, **dict(options)})
    attrs = {"op_type": op_type, "options": options}
    return constructors.new_symbol(custom, symbols, attrs, label, hints)


class NumpyOp(CustomOpProp):
    """The oldest kind of custom operator: one object, whose methods fill NumPy arrays."""

    def forward(self, in_data: Any, out_data: Any) -> None:
        """Fill `out_data`; by default, with the input."""
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        """Fill `in_grad`; by default, with ones."""
        in_grad[0][:] = 1

    def need_top_grad(self) -> bool:
        """What the constructor was given."""
        return self.need_top_grad_

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return _OnNumpy(self)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Symbol:
        """A node of this operator, which no other process can open."""
        op_type = f"{type(self).__name__}{len(_registered)}"
        register(op_type)(lambda: self)
        return custom_symbol(*args, op_type=op_type, **kwargs)

    __call__ = get_symbol


class _OnNumpy(CustomOp):
    def __init__(self, operator: NumpyOp) -> None:
        self._operator = operator

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        self._fill(self._operator.forward, in_data, out_data)

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        self._fill(self._operator.backward, out_grad, in_data, out_data, in_grad)

    def _fill(self, method: Callable[..., None], *lists: Any) -> None:
        copies = [[array.asnumpy() for array in arrays] for arrays in lists]
        method(*copies)
        for target, values in zip(lists[-1], copies[-1], strict=True):
            target[:] = values
