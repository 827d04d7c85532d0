"""Putting AMP's casts into the graph of a block or a symbol."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from minigluon.amp.policy import Conditions, Names, Policy
from minigluon.core import tree
from minigluon.core.array import ndarray, wrap
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, DTypeError
from minigluon.core.state import modes
from minigluon.formats.mxnet.model import Model
from minigluon.formats.mxnet.model_passes import relabelled, unfused
from minigluon.graph.control_flow.branch import cond
from minigluon.graph.control_flow.loop import scan
from minigluon.graph.edits import all_nodes
from minigluon.graph.faces import Face, plain
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.source import warn
from minigluon.nn.export import capture
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.nn.hybridize.cache import signature_of
from minigluon.nn.hybridize.trace import Signature
from minigluon.nn.symbol_block import SymbolBlock
from minigluon.ops.precision import amp_cast
from minigluon.sym.symbol import Symbol

Function = TypeVar("Function", bound=Callable[..., Any])
Params = Mapping[str, ndarray]


def _after(count: int, *names: str) -> Callable[[Function], Function]:
    """Late builds of MXNet 2.0 have these arguments after the first `count`, and others do not.

    With this decorator both orders work: they are taken to be there unless a dtype is.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = list(args)
            for name in names:
                if given[count:] and isinstance(given[count], ndarray | list | tuple | Mapping):
                    kwargs[name] = given.pop(count)
            return function(*given, **kwargs)

        return call  # type: ignore[return-value]

    return decorate


@_after(1, "data_example")
def convert_hybrid_block(
    block: HybridBlock,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    device: Device | None = None,
    cast_optional_params: bool = False,
    *,
    data_example: Any = None,
    cast_params_offline: bool = False,
    ctx: Device | None = None,
) -> SymbolBlock:
    """A new block whose products round their operands to `target_dtype`. `block` stays as it is.

    Args:
        data_example: An input, or a list of all. It may also come second. Without it, `block`
            must have been hybridized and called.
        target_dtype_ops: The operators whose operands are rounded, instead of the products.
        fp32_ops: Operators to leave alone.
        conditional_fp32_ops: Rows of an operator, an attribute, and the values at which it is
            left alone.
        excluded_sym_names: Layers to leave alone, by their paths, such as "features.0".
        cast_params_offline, cast_optional_params: Round the parameters themselves, where nothing
            reads them unrounded. No result changes.
    """
    if not isinstance(block, HybridBlock):
        raise DTypeError(f"the block is {type(block).__name__}; expected a HybridBlock")
    policy = Policy.of(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    signature = _signature(block, data_example)
    model, arrays = capture(block, signature._replace(amp=None))
    model = replace(model, graph=_convert(model, policy, excluded_sym_names))
    if cast_params_offline or cast_optional_params:
        arrays = _rounded(model.graph, arrays, policy)
    converted = SymbolBlock.with_values(model, arrays)
    if device := device or ctx or next(iter(signature.devices), None):
        converted.reset_device(resolve_device(device))
    samples = tuple(wrap(kind.dummy()) for kind in signature.types)
    converted._graph_cache.last_call = signature_of(samples, {})[1]  # so that it can be exported
    return converted


def _signature(block: HybridBlock, example: Any) -> Signature:
    if example is not None:
        arrays, structure = tree.flatten(
            example if isinstance(example, list | tuple) else [example]
        )
        return signature_of(tuple(tree.unflatten(structure, map(plain, arrays))), {})[1]
    if block._graph_cache.last_call is None:
        raise ArgumentError(
            f"{type(block).__name__} has not been traced: give data_example, or hybridize() it "
            "and call it once first"
        )
    return block._graph_cache.last_call


@_after(1, "input_dtypes", "param_dtypes")
def convert_symbol(
    sym: Symbol,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    data_names: Names = None,
    cast_optional_params: bool = False,
    *,
    input_dtypes: Mapping[str, Any] | None = None,
    param_dtypes: Mapping[str, Any] | None = None,
    cast_params_offline: bool = False,
) -> Symbol:
    """As `convert_hybrid_block`, for a symbol; `excluded_sym_names` may also name nodes.

    The arguments from `data_names` on cannot change a result, and have no effect: a symbol has no
    values to round, and its casts let any dtype but float32 through.
    """
    policy = Policy.of(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    return _converted_symbol(sym, policy, excluded_sym_names)


@_after(3, "input_dtypes")
def convert_model(
    sym: Symbol,
    arg_params: Params,
    aux_params: Params,
    target_dtype: Any = "float16",
    target_dtype_ops: Names = None,
    fp32_ops: Names = None,
    conditional_fp32_ops: Conditions = None,
    excluded_sym_names: Names = None,
    cast_optional_params: bool = False,
    *,
    input_dtypes: Mapping[str, Any] | None = None,
    cast_params_offline: bool = False,
) -> tuple[Symbol, dict[str, ndarray], dict[str, ndarray]]:
    """`convert_symbol`, with new dicts of the parameters. `input_dtypes` has no effect."""
    policy = Policy.of(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    converted = _converted_symbol(sym, policy, excluded_sym_names)
    if cast_params_offline or cast_optional_params:
        arg_params = _rounded(converted.model().graph, arg_params, policy)
    return converted, dict(arg_params), dict(aux_params)


def _converted_symbol(sym: Symbol, policy: Policy, excluded: Names) -> Symbol:
    if not isinstance(sym, Symbol):
        raise DTypeError(f"sym is {type(sym).__name__}; expected a Symbol")
    model = unfused(sym.model(), but=excluded or ())
    return Symbol.of(relabelled(model, _convert(model, policy, excluded)))


def _convert(model: Model, policy: Policy, excluded: Names) -> Graph:
    if isinstance(excluded, str):
        raise ArgumentError(f"excluded_sym_names go in a list; write [{excluded!r}]")
    names = set(excluded or ())

    def names_of(node: Node) -> set[str]:
        """Its own, and the paths of the blocks that it is in."""
        steps = node.scope.split(".")
        paths = {".".join(steps[: depth + 1]) for depth in range(len(steps))}
        return paths | ({model.labels[node].name} if node in model.labels else set())

    if missing := names.difference(*map(names_of, all_nodes(model.graph))):
        warn(f"excluded_sym_names has {sorted(missing)}, which the graph lacks")
    return policy.convert(model.graph, lambda node: not names.isdisjoint(names_of(node)))


def _rounded(graph: Graph, arrays: Params, policy: Policy) -> dict[str, ndarray]:
    """The arrays, with a rounded copy of each that the graph reads through casts alone."""
    wide, result = _read_unrounded(graph, policy.dtype), dict(arrays)
    with modes(recording=False):
        for value in graph.inputs:
            if value.name in arrays and value not in wide:
                array = arrays[value.name]
                rounded = amp_cast(array, dtype=policy.dtype)
                result[value.name] = rounded.as_nd_ndarray() if isinstance(array, Face) else rounded
    return result


def _read_unrounded(graph: Graph, dtype: str) -> set[Value]:
    found = set(graph.outputs)
    for node in graph.nodes:
        if node.op in (cond, scan):  # their last inputs are those of their bodies
            for body in node.bodies.values():
                skipped, inner = len(node.inputs) - len(body.inputs), _read_unrounded(body, dtype)
                found.update(node.inputs[:skipped])
                pairs = zip(node.inputs[skipped:], body.inputs, strict=True)
                found.update(outer for outer, value in pairs if value in inner)
        elif node.op is not amp_cast or node.attrs["dtype"] != dtype:
            found.update(node.inputs)
    return found
