"""The layers that differ in 1.x by more than their names, and those of `gluon.contrib.nn`."""

# mypy: disable-error-code="misc"
# (It cannot follow base classes that are made at run time.)

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from minigluon import nn, npx
from minigluon.compat.v1.adapters import adapter_of, adopt, adopting, name, replaces
from minigluon.compat.v1.block import Block, HybridBlock, operators
from minigluon.compat.v1.mode import plainly
from minigluon.compat.v1.parameter import Parameter, ParameterDict
from minigluon.compat.v1.prefixes import Scope
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError
from minigluon.formats.mxnet import symbol
from minigluon.formats.mxnet.model import Model
from minigluon.nn.layers.containers import _Chain
from minigluon.sym import Group, partial_shapes

__all__ = ["Concurrent", "HybridConcurrent", "SparseEmbedding"]


@replaces(_Chain)
class Chain(adapter_of(_Chain)):
    """Each block gets the result of the one before as one argument, even if it is a list."""

    _spreads_results = False

    def _count_inputs(self, offered: int) -> int:
        return int(super()._count_inputs(offered)) if self._runs_1x_code() else 1

    def __getitem__(self, key: int | slice) -> Any:
        part = super().__getitem__(key)
        return adopt(part, self.prefix) if isinstance(key, slice) else part


class Concurrent(adapter_of(nn.Concatenate)):
    """Blocks that all get the same input, with their results joined along `axis`."""


class HybridConcurrent(adapter_of(nn.HybridConcatenate)):
    """`Concurrent`, hybridized into one graph."""


@replaces(nn.Embedding)
class Embedding(adapter_of(nn.Embedding)):
    """As in 2.0. With `sparse_grad`, the weight has `grad_stype="row_sparse"`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_dim, output_dim, dtype, weight_initializer, sparse_grad, **kwargs)


class SparseEmbedding(Embedding):
    """An `Embedding` with `sparse_grad`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, sparse_grad=True, **kwargs)


def _checked(function: Any) -> Any:
    if not (
        hasattr(operators("nd"), function) if isinstance(function, str) else callable(function)
    ):
        raise ArgumentError(f"{function!r} is neither a function nor one's name in mx.nd")
    return function


@replaces(nn.Lambda)
class Lambda(Block):
    """A function as a block. It may be given by its name in `mx.nd`."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func = _checked(function)

    def _runs_1x_code(self) -> bool:
        return True

    def forward(self, *args: Any) -> Any:
        named = isinstance(self._func, str)
        return (getattr(operators("nd"), self._func) if named else self._func)(*args)


@replaces(nn.HybridLambda)
class HybridLambda(HybridBlock):
    """A function of `F` and the inputs as a block, or one of `F`'s by its name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func = _checked(function)

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        if isinstance(self._func, str):
            return getattr(F, self._func)(x, *args)
        return self._func(F, x, *args)


@replaces(nn.GroupNorm)
class GroupNorm(adapter_of(nn.GroupNorm)):
    """As in 2.0, but with one gamma and beta for each group."""

    def _rearrange(self) -> None:
        self.gamma.shape = self.beta.shape = (self._kwargs["num_groups"],)

    def _built_in(self, x: ndarray) -> Any:
        each = x.shape[1] // self._kwargs["num_groups"]
        gamma, beta = (plainly(param.data()).repeat(each) for param in (self.gamma, self.beta))
        return npx.group_norm(x, gamma, beta, **self._kwargs)


def _runnable(outputs: Any) -> Model:
    """The model without initializers, which 1.x ignores here, and with no size left open."""
    outputs = Group(outputs) if isinstance(outputs, list | tuple) else outputs
    model = outputs if isinstance(outputs, Model) else outputs.model()
    if any(map(partial_shapes.is_open, model.graph.nodes)):  # reading makes them broadcast
        model = symbol.loads(symbol.dumps(model))
    labels = {
        item: replace(label, text={k: v for k, v in label.text.items() if k != "__init__"})
        for item, label in model.labels.items()
    }
    return replace(model, labels=labels)


@replaces(nn.SymbolBlock)
class SymbolBlock(HybridBlock, nn.SymbolBlock):
    """Runs a symbol. Its parameters are named as their variables, and `params` may supply them."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        nn.SymbolBlock.__init__(self, _runnable(outputs), inputs, params)
        name(self)

    def _new_scope(self, prefix: str | None, params: ParameterDict | None) -> Scope:
        scope = Scope("", ParameterDict(), "")
        scope.prefix = ""
        scope.params.update({n: x for n, x in self._reg_params.items() if isinstance(x, Parameter)})
        return scope

    def _names_in_files(self) -> dict[str, nn.Parameter]:
        start = len(os.path.commonprefix(list(self._reg_params)))  # noqa: RUF071 (not paths)
        return {name[start:]: param for name, param in self._reg_params.items()}

    imports = staticmethod(adopting(nn.SymbolBlock.imports))
