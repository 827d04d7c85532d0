"""Dense, embedding, dropout and flattening layers."""

from __future__ import annotations

from typing import Any

from minigluon import np, npx
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.initializer import InitDesc
from minigluon.nn.layers.activations import Activation, fusable_name
from minigluon.nn.parameter import Parameter, deferred, settle_shapes
from minigluon.ops.checks import expect_at_least, expect_probability
from minigluon.ops.eager_fusion import activated_dense
from minigluon.ops.linear import fully_connected

__all__ = ["Dense", "DropPath", "Dropout", "Embedding", "Flatten"]


class Dense(HybridBlock):
    """y = activation(x Wᵀ + b), with W of shape (units, in_units).

    With `flatten`, all axes but the first are features; without it, only the last one is.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
    ) -> None:
        super().__init__()
        self._units, self._flatten = int(units), flatten
        expect_at_least("units", self._units, 1)
        self.weight = deferred("weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = deferred("bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        self.act = Activation(activation) if activation else None

    def infer_shape(self, x: ndarray, *args: Any) -> None:
        options = {"num_hidden": self._units, "flatten": self._flatten}
        settle_shapes(fully_connected, x, [self.weight, self.bias], options)

    def forward(self, x: ndarray) -> ndarray:
        inputs = [x, self.weight.data()]
        if self.bias is not None:
            inputs.append(self.bias.data())
        attrs = {"num_hidden": self._units, "no_bias": self.bias is None, "flatten": self._flatten}
        if activation := fusable_name(self.act):
            return activated_dense(*inputs, activation=activation, **attrs)
        y = fully_connected(*inputs, **attrs)
        return self.act(y) if self.act else y

    def __repr__(self) -> str:
        units, features = self.weight.shape or ()
        return f"Dense({features} -> {units}, {self.act or 'linear'})"


class _PaddedTable(Parameter):
    """An embedding's weight, whose row `padding_idx` starts as zeros."""

    padding_idx: int

    def _fill(self, fill: Any, desc: InitDesc, array: ndarray) -> None:
        super()._fill(fill, desc, array)
        array[self.padding_idx] = 0


class Embedding(HybridBlock):
    """Turns each index below `input_dim` into a learned vector of `output_dim` values.

    The vector of `padding_idx` starts as zeros, and gets no gradient from this layer. With
    `sparse_grad`, the weight has `grad_stype="row_sparse"`.
    """

    _padding_idx: int | None = None

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        *,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.weight = (Parameter if padding_idx is None else _PaddedTable)(
            "weight",
            shape=(input_dim, output_dim),
            dtype=dtype,
            init=weight_initializer,
            grad_stype="row_sparse" if sparse_grad else "default",
        )
        if padding_idx is not None:
            if not -input_dim <= padding_idx < input_dim:
                raise ArgumentError(f"padding_idx is {padding_idx}; expected one below {input_dim}")
            self._padding_idx = vars(self.weight)["padding_idx"] = int(padding_idx % input_dim)

    def forward(self, x: ndarray) -> ndarray:
        y = npx.embedding(x, self.weight.data())
        if self._padding_idx is None:
            return y
        return np.where(np.expand_dims(x == self._padding_idx, -1), y.detach(), y)

    def _describe(self) -> str:
        rows, columns = self.weight.shape or ()
        return f"{rows} -> {columns}, {self.weight.dtype}"


class Dropout(HybridBlock):
    """In training, zeroes each value with probability `rate` and scales the rest to keep the mean.

    One choice serves all along `axes`.
    """

    def __init__(self, rate: float, axes: Any = ()) -> None:
        super().__init__()
        self._rate, self._axes = expect_probability("the dropout rate", rate), axes

    def forward(self, x: ndarray) -> ndarray:
        return npx.dropout(x, self._rate, axes=self._axes) if self._rate else x

    def _describe(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"


class DropPath(HybridBlock):
    """`Dropout` of whole samples. On a residual branch, it is stochastic depth."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._rate = expect_probability("the rate", rate)

    def forward(self, x: ndarray) -> ndarray:
        return npx.dropout(x, self._rate, axes=tuple(range(1, x.ndim))) if self._rate else x

    def _describe(self) -> str:
        return f"p = {self._rate}"


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def forward(self, x: ndarray) -> ndarray:
        return npx.batch_flatten(x)
