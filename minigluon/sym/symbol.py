"""`Symbol`: outputs of a graph that is put together without types or values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from minigluon import nd
from minigluon.core import tree
from minigluon.core.array import as_attribute
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ArgumentError, DeviceError, NotImplementedForSymbol, ShapeError
from minigluon.core.files import PathLike, replacing
from minigluon.core.types import ArrayType, DType, Shape, as_dtype, as_tuple
from minigluon.executor import Arrays, Executor, Requests, checked_arrays, requests_by_name
from minigluon.formats.mxnet import model_passes, symbol as symbol_file
from minigluon.formats.mxnet.model import (
    PLAIN_HINTS,
    VARIABLE,
    Model,
    flat_structure,
    written_hints,
)
from minigluon.formats.params import without_role
from minigluon.formats.validation import reading
from minigluon.graph.ir import Value
from minigluon.graph.passes import plan
from minigluon.graph.shape_inference import infer_dtypes
from minigluon.graph.source import warn
from minigluon.nd.ndarray import NDArray
from minigluon.sym import partial_shapes, vertex
from minigluon.sym.partial_shapes import UNKNOWN
from minigluon.sym.vertex import Head

Inferred = tuple[Any, Any, Any]  # for the arguments, the outputs and the auxiliary states


class Symbol:
    """One or more outputs of a graph. Make one with `var`, the classic operators or `load`.

    Every classic operator is also a method. Calling a symbol puts other symbols in the place of
    its variables.
    """

    # As in MXNet 1.x, where a size of 0 is an unknown one, and () an unknown shape.
    zero_is_unknown: ClassVar[bool] = False

    def __init__(self, heads: Iterable[Head], structure: tree.Structure = None) -> None:
        self._heads, self._structure = list(heads), structure

    @staticmethod
    def of(model: Model) -> Symbol:
        """The outputs of a model that has all its labels."""
        return Symbol(vertex.from_model(model), model.structure)

    def model(self, *others: Symbol) -> Model:
        """The graph of this symbol, or of a group of it and `others`."""
        heads = [head for symbol in (self, *others) for head in symbol._heads]
        nesting = None if others else self._structure
        return vertex.to_model(heads, nesting or flat_structure(len(heads)))

    def sole_output(self, role: str) -> Head:
        """The only output. If there are several, the error calls this symbol `role`."""
        if len(self._heads) != 1:
            raise ArgumentError(f"{role} has {len(self)} outputs; choose one, as in symbol[0]")
        return self._heads[0]

    def __repr__(self) -> str:
        names = ", ".join(head.vertex.label.name for head in self._heads)
        return f"<Symbol {f'group [{names}]' if self.name is None else self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return fromjson, (self.tojson(remove_amp_cast=False),)

    def __bool__(self) -> bool:
        raise NotImplementedForSymbol(
            "a symbol has no value to be true or false; bind or eval it first"
        )

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol([head]) for head in self._heads)

    def __getitem__(self, index: int | slice | str) -> Symbol:
        if not isinstance(index, str):
            return Symbol(self._heads[index] if isinstance(index, slice) else [self._heads[index]])
        found = [head for head in self._heads if head.name == index]
        if len(found) != 1:
            raise ArgumentError(f"{len(found)} outputs are named {index!r}; see list_outputs()")
        return Symbol(found)

    def __call__(self, *args: Symbol, **kwargs: Any) -> Symbol:
        name = kwargs.pop("name") if isinstance(kwargs.get("name"), str) else None
        given = self._by_name(args, kwargs)
        heads = {name: symbol.sole_output(name) for name, symbol in given.items()}
        composed = Symbol(vertex.substituted(self._heads, heads), self._structure)
        if name and composed.name and composed._heads[0].vertex.needs:
            last = composed._heads[0].vertex
            last.label = replace(last.label, name=name)
        return composed

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Values for variables, given in the order of the arguments or by name; None is none."""
        names = self.list_inputs()
        for name in kwargs.keys() - set(names):
            raise ArgumentError(f"the symbol has no variable {name!r}; it has {names}")
        if len(args) > len(self.list_arguments()):
            raise ArgumentError(f"got {len(args)} values for {self.list_arguments()}")
        given = dict(zip(self.list_arguments(), args, strict=False)) | dict(kwargs)
        return {name: value for name, value in given.items() if value is not None}

    def as_np_ndarray(self) -> Symbol:
        """This symbol: there is one kind, and its operators are the classic ones."""
        return self

    as_nd_ndarray = as_np_ndarray

    # Names and attributes

    @property
    def name(self) -> str | None:
        """The name of the node or variable; None for a group of several."""
        vertices = {head.vertex for head in self._heads}
        return vertices.pop().label.name if len(vertices) == 1 else None

    def list_attr(self) -> dict[str, str]:
        """The attributes of this node or variable, as text."""
        return {} if self.name is None else _in_both_spellings(self._heads[0].vertex.label.text)

    def attr(self, key: str) -> str | None:
        """One attribute as text, or None. A hint such as `__lr_mult__` needs no underscores."""
        text = self.list_attr()
        return text.get(key, text.get(f"__{key}__"))

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """The attributes of each node and variable that has some, by its name."""
        labels = (each.label for each in vertex.ordered(self._heads))
        return {label.name: _in_both_spellings(label.text) for label in labels if label.text}

    def _set_attr(self, **kwargs: Any) -> None:
        """Change hints in place. Private in MXNet, but programs call it."""
        for each in dict.fromkeys(head.vertex for head in self._heads):
            each.label = replace(each.label, text=each.label.text | written_hints(kwargs))

    def debug_str(self) -> str:
        """The graph as text."""
        return str(self.model().graph)

    def list_inputs(self) -> list[str]:
        """The names of all variables."""
        return self.get_inputs().list_outputs()

    def list_arguments(self) -> list[str]:
        """The names of the variables that the forward pass only reads."""
        return [value.name for value in self.model().arguments()]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that training updates: BatchNorm's statistics."""
        return [value.name for value in self.model().states()]

    def list_outputs(self) -> list[str]:
        """`NAME_output` for a node, numbered if it has several, and `NAME` for a variable."""
        return [head.name for head in self._heads]

    def get_internals(self) -> Symbol:
        """A group of all variables and of the outputs of all nodes."""
        return Symbol(head for each in vertex.ordered(self._heads) for head in each.heads)

    def get_inputs(self) -> Symbol:
        """A group of all variables."""
        heads = self.get_internals()._heads
        return Symbol(head for head in heads if head.vertex.label.operator == VARIABLE)

    def get_children(self) -> Symbol | None:
        """A group of the last nodes' inputs; None for a variable."""
        vertices = dict.fromkeys(head.vertex for head in self._heads)
        heads = [head for each in vertices for head in each.inputs]
        return Symbol(heads) if heads else None

    # Types

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_shape`, with -1 for each size that stays unknown, and None for a shape."""
        found = self._infer_shapes(args, kwargs)
        if not self.zero_is_unknown:
            return found
        arguments, outputs, states = (
            [tuple(max(size, 0) for size in shape or ()) for shape in part] for part in found
        )
        return arguments, outputs, states

    def _infer_shapes(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Inferred:
        given = _shapes(self._by_name(args, kwargs))
        model, _, shapes = partial_shapes.infer(self.model(), given, {})
        return _listed(model, shapes.get)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, from some variables'.

        If they do not settle all, it warns and gives three Nones.
        """
        return self._complete("shape", self._infer_shapes(args, kwargs))

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_type`, with None for each dtype that stays unknown."""
        model, given = model_passes.plain(self.model()), _dtypes(self._by_name(args, kwargs))
        dtypes = infer_dtypes(model.graph, model.dtypes(given))
        return _listed(model, lambda value: dtypes[value].type if value in dtypes else None)

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """As `infer_shape`, for dtypes."""
        return self._complete("dtype", self.infer_type_partial(*args, **kwargs))

    def _complete(self, what: str, found: Inferred) -> Inferred:
        names = self.list_arguments() + self.list_outputs() + self.list_auxiliary_states()
        pairs = zip(names, [item for part in found for item in part], strict=True)
        unknown = [
            name for name, item in pairs if item is None or (what == "shape" and UNKNOWN in item)
        ]
        if unknown:
            warn(f"cannot infer the {what} of {', '.join(unknown)}")
        return (None, None, None) if unknown else found

    # Passes

    def optimize_for(
        self,
        backend: str | Sequence[str],
        args: Mapping[str, Any] | None = None,
        aux: Mapping[str, Any] | None = None,
        ctx: Device | None = None,
        shape_dict: Mapping[str, Any] | None = None,
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        skip_infer: bool = False,
        *,
        device: Device | None = None,
        **options: Any,
    ) -> Symbol:
        """A new symbol, after all the passes of a backend. See `HybridBlock.optimize_for`.

        Unless `skip_infer` is set, the passes see the types that follow from the arrays in `args`
        and `aux`, from `shape_dict` and `type_dict`, and from the variables' hints. A
        pass of the user's gets the parts of any node that was fused before. `stype_dict` has no
        effect: graphs compute densely.
        """
        resolve_device(device, ctx)
        steps, model = plan(backend, **options), self.model()
        if any(step.named.needs_types or not step.named.automatic for step in steps):
            model = model_passes.unfused(model)
        if not all(isinstance(given, Mapping | None) for given in (args, aux)):
            raise ArgumentError("args and aux are dicts of arrays by name")
        arrays = {without_role(k): x for k, x in {**(args or {}), **(aux or {})}.items()}
        shapes = {name: x.shape for name, x in arrays.items()} | dict(shape_dict or {})
        dtypes = {name: x.dtype for name, x in arrays.items()} | dict(type_dict or {})
        known = _shapes(self._by_name((), shapes)), _dtypes(self._by_name((), dtypes))
        types = {} if skip_infer else partial_shapes.infer(model, *known)[1]
        return Symbol.of(model_passes.optimized(model, steps, types))

    def get_backend_symbol(self, backend: str) -> Symbol:
        """`optimize_for`, without types."""
        return self.optimize_for(backend, skip_infer=True)

    # Running

    def bind(
        self,
        ctx: Device | None,
        args: Arrays,
        args_grad: Arrays | None = None,
        grad_req: Requests = "write",
        aux_states: Arrays | None = None,
        static_alloc: bool = False,
    ) -> Executor:
        """An executor that works on these very arrays. `static_alloc` has no effect.

        Arrays, and a `grad_req` for each argument, come as a list or as a dict by name. An
        argument that a dict of gradients or requests lacks gets no gradient.
        """
        model = self._bindable(ctx, args, args_grad, aux_states)
        return Executor(model, self.list_outputs(), args, args_grad, grad_req, aux_states)

    def _bindable(self, ctx: Device | None, args: Arrays, *others: Arrays | None) -> Model:
        """Check the arrays' devices, and return the model with the sizes that they settle."""
        device, model = resolve_device(ctx), self.model()
        for array in tree.flatten((args, others))[0] if ctx else ():
            if array.device.memory != device.memory:
                raise DeviceError(f"cannot bind an array on {array.device} for {device}; move it")
        if not any(map(partial_shapes.is_open, model.graph.nodes)):
            return model
        arrays = checked_arrays("args", args, self.list_arguments())
        shapes = {name: array.shape for name, array in arrays.items()}
        model = partial_shapes.infer(model, shapes, {n: x.type.dtype for n, x in arrays.items()})[0]
        for node in filter(partial_shapes.is_open, model.graph.nodes):
            raise ShapeError(f"cannot infer the shape {node.attrs['shape']} of {node.scope}")
        return model

    def _types(
        self, shapes: Mapping[str, Any], dtypes: Mapping[str, Any]
    ) -> tuple[Model, dict[Value, ArrayType]]:
        """The model and its values' types, from some variables'. All variables must get one."""
        given = _shapes(self._by_name((), shapes)), _dtypes(self._by_name((), dtypes))
        model, types, found = partial_shapes.infer(self.model(), *given)
        opened = {n.output: n.scope for n in model.graph.nodes if partial_shapes.is_open(n)}
        needed = {value: value.name for value in model.graph.inputs} | opened
        unknown = [name for v, name in needed.items() if UNKNOWN in found.get(v, [UNKNOWN])]
        if unknown:
            raise ShapeError(f"cannot infer the shape of {', '.join(unknown)}; give it by name")
        return model, types

    def simple_bind(
        self,
        ctx: Device | None = None,
        grad_req: Requests = "write",
        type_dict: Mapping[str, Any] | None = None,
        **shapes: Any,
    ) -> Executor:
        """An executor with new arrays of zeros, whose shapes follow from those given by name."""
        model, types = self._types(shapes, type_dict or {})

        def zeros(values: Iterable[Value]) -> dict[str, NDArray]:
            return {v.name: nd.zeros(types[v].shape, ctx, types[v].dtype) for v in values}

        arguments, requests = model.arguments(), requests_by_name(grad_req, self.list_arguments())
        gradients = zeros(value for value in arguments if requests[value.name] != "null")
        arrays = zeros(arguments), gradients, requests, zeros(model.states())
        return Executor(model, self.list_outputs(), *arrays)

    _bind, _simple_bind = bind, simple_bind  # their names in MXNet 2.0

    def eval(self, ctx: Device | None = None, **kwargs: Any) -> list[NDArray]:
        """The outputs in predict mode, for an array for each variable by name."""
        return self.bind(ctx, kwargs, aux_states=kwargs).forward()

    # Files

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The text of a symbol file. `remove_amp_cast` leaves out the casts of `mx.amp`."""
        model = self.model()
        return model_passes.dumps(
            model_passes.without_amp_casts(model) if remove_amp_cast else model
        )

    def save(self, fname: PathLike, remove_amp_cast: bool = True) -> None:
        """Write `tojson()` to a file."""
        with replacing(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _shapes(given: Mapping[str, Any]) -> dict[str, Shape]:
    shapes = {name: as_tuple(as_attribute(shape)) for name, shape in given.items()}
    if not Symbol.zero_is_unknown:
        return {name: tuple(max(n, UNKNOWN) for n in shape) for name, shape in shapes.items()}
    return {name: tuple(n if n > 0 else UNKNOWN for n in x) for name, x in shapes.items() if x}


def _dtypes(given: Mapping[str, Any]) -> dict[str, DType]:
    return {name: as_dtype(dtype) for name, dtype in given.items()}


def _listed(model: Model, describe: Callable[[Value], Any]) -> Inferred:
    arguments, outputs, states = (
        list(map(describe, values))
        for values in (model.arguments(), model.graph.outputs, model.states())
    )
    return arguments, outputs, states


def fromjson(json_str: str) -> Symbol:
    """The symbol in the text of a symbol file."""
    with reading("the symbol's text"):
        return Symbol.of(symbol_file.loads(json_str))


def load(fname: PathLike) -> Symbol:
    """The symbol in a `-symbol.json` file."""
    return Symbol.of(symbol_file.load(fname))


def _in_both_spellings(text: Mapping[str, str]) -> dict[str, str]:
    """MXNet lists a hint such as `__lr_mult__` without its underscores too."""
    return {**text, **{name: text[key] for name in PLAIN_HINTS if (key := f"__{name}__") in text}}
