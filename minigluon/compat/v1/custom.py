"""Operators that a program writes in Python: `autograd.Function` and `mx.operator`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigluon import autograd, nd
from minigluon.compat.v1.mode import handed_out, like
from minigluon.core.device import current_device
from minigluon.core.errors import ArgumentError, check_choice

_registered: dict[str, Callable[..., CustomOpProp]] = {}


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

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The operator for one call."""
        raise NotImplementedError(f"{type(self).__name__} must define create_operator")


def register(reg_name: str) -> Callable[[Any], Any]:
    """A decorator that makes a `CustomOpProp` known to `nd.Custom` by this name."""

    def add(prop: Any) -> Any:
        _registered[reg_name] = prop
        return prop

    return add


class _Call(Function):
    def __init__(self, prop: CustomOpProp, states: list[Any]) -> None:
        self._prop, self._states, self._training = prop, states, autograd.is_training()

    def forward(self, *inputs: Any) -> Any:
        shapes, dtypes = [list(x.shape) for x in inputs], [x.dtype for x in inputs]
        types = zip(
            self._prop.infer_shape(shapes)[1], self._prop.infer_type(dtypes)[1], strict=True
        )
        outputs = [nd.empty(tuple(shape), dtype=dtype) for shape, dtype in types]
        self._op = self._prop.create_operator(current_device(), shapes, dtypes)
        self._op.forward(self._training, ["write"] * len(outputs), inputs, outputs, self._states)
        self._arrays = list(inputs), outputs
        return outputs if outputs[1:] else outputs[0]

    def backward(self, *heads: Any) -> Any:
        grads = [nd.empty(x.shape, dtype=x.dtype) for x in self._arrays[0]]
        self._op.backward(["write"] * len(grads), heads, *self._arrays, grads, self._states)
        return grads


def Custom(*inputs: Any, op_type: str, name: str | None = None, **kwargs: Any) -> Any:
    """Run a registered operator. Its other arguments reach it as text; `name` has no effect."""
    check_choice("op_type", op_type, *_registered)
    arrays = {key: value for key, value in kwargs.items() if isinstance(value, nd.NDArray)}
    prop = _registered[op_type](**{k: str(v) for k, v in kwargs.items() if k not in arrays})
    names = [*prop.list_arguments(), *prop.list_auxiliary_states()]
    count = len(prop.list_arguments())
    if len(inputs) > len(names) or arrays.keys() != set(names[len(inputs) :]):
        raise ArgumentError(f"{op_type} takes {names}; got {len(inputs)} arrays and {list(arrays)}")
    given = [*inputs, *(arrays[key] for key in names[len(inputs) :])]
    return _Call(prop, given[count:])(*given[:count])
