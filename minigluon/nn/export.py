"""A block as a graph that stands alone, with the values of its parameters."""

from __future__ import annotations

import os
from contextlib import ExitStack

from minigluon.core import tree
from minigluon.core.array import ndarray
from minigluon.core.dormant import for_saving
from minigluon.core.errors import TraceError
from minigluon.core.files import PathLike, replacing
from minigluon.formats import params
from minigluon.formats.mxnet import symbol
from minigluon.formats.mxnet.legalize.operators import legalize
from minigluon.formats.mxnet.model import Model
from minigluon.graph.source import warn
from minigluon.graph.tracer import SideEffect
from minigluon.nn.block import Block
from minigluon.nn.hybridize.trace import BlockTrace, Signature


def capture(block: Block, signature: Signature) -> tuple[Model, dict[str, ndarray]]:
    """The block's graph in predict mode, for any input sizes that it can serve, and its arrays."""
    trace = BlockTrace(block, exportable=True)
    try:
        traced = trace.run(signature._replace(training=False, recording=False))
    except SideEffect:
        trace.undo()
        raise
    if trace.effects.reason:
        warn(f"the graph will always do as forward did just now, although {trace.effects.reason}")
    if hooked := trace.hooked(trace.watched):
        warn(f"a {type(hooked[0]).__name__} inside has hooks, which the graph leaves out")
    graph, count = traced.graph, len(signature.types)
    if traced.written:
        raise TraceError(
            f"{type(block).__name__}.forward writes to '{graph.inputs[traced.written[0]].name}', "
            "which an exported graph cannot do; write to a copy"
        )
    used = graph.uses()
    pairs = zip(graph.inputs[count:], traced.captured, strict=True)
    weights = {value: array for value, array in pairs if used[value]}
    graph.inputs = [*graph.inputs[:count], *weights]
    arrays = {value.name: array for value, array in weights.items()}
    read = set(map(id, arrays.values()))
    for owner, name in traced.attributes():
        if read.intersection(map(id, tree.flatten(vars(owner).get(name))[0])):
            raise TraceError(
                f"forward carries {type(owner).__name__}.{name} from call to call, which an "
                "exported graph cannot do; pass it in as an argument, and return it"
            )
    trainable = {id(x) for p in block._distinct_params() if p._differentiable for x in p._arrays}
    frozen = {name for name, array in arrays.items() if id(array) not in trainable}
    result_structure = traced.structure[2][0]  # the first child of (result, stored, edits)
    return Model(graph, result_structure, frozen), arrays


def contents(block: Block, signature: Signature) -> tuple[str, dict[str, ndarray]]:
    """The text of the symbol file, and the arrays under their names in the other file."""
    model, arrays = capture(block, signature)
    model.graph = legalize(model.graph)
    for value in model.graph.inputs[: len(signature.types)]:
        value.known_type = None  # MXNet would take the sample's shape for a requirement
    auxiliary = model.auxiliary()
    named = {f"{'aux' if name in auxiliary else 'arg'}:{name}": x for name, x in arrays.items()}
    return symbol.dumps(model), named


def file_names(prefix: PathLike, epoch: int) -> tuple[str, str]:
    return f"{os.fsdecode(prefix)}-symbol.json", f"{os.fsdecode(prefix)}-{epoch:04d}.params"


def write_pair(
    text: str | None, arrays: dict[str, ndarray] | None, symbol_file: str, params_file: str
) -> None:
    """Neither file is replaced before both are written. None leaves one out."""
    with ExitStack() as stack:
        if text is not None:
            file = stack.enter_context(replacing(symbol_file))
            file.write(text.encode())
            file.flush()
        if arrays is not None:
            params.save_mxnet(params_file, {name: for_saving(x) for name, x in arrays.items()})


def write(
    text: str, arrays: dict[str, ndarray], path: PathLike, epoch: int
) -> tuple[str, str | None]:
    symbol_file, params_file = file_names(path, epoch)
    write_pair(text, arrays or None, symbol_file, params_file)
    return symbol_file, params_file if arrays else None
