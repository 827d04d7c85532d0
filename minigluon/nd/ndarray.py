"""`NDArray`, and the classic operators on it."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from minigluon.core.array import as_array, deliver, ndarray
from minigluon.core.device import resolve_device
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError, check_choice
from minigluon.graph.faces import Face, Link, plain, twin
from minigluon.graph.tracer import TracedArray
from minigluon.nd import calls, table
from minigluon.npx.faces import require_inputs
from minigluon.ops.sparse import STYPES

SPARSE_CLASSES: dict[str, Any] = {}  # by storage type; `sparse_array.py` defines them


def face(array: ndarray) -> NDArray:
    """An `NDArray` for an array that nobody else keeps."""
    result = twin(array)
    result.__class__ = TracedNDArray if isinstance(result, TracedArray) else NDArray
    return cast("NDArray", result)


def from_np(array: ndarray) -> NDArray:
    """The same memory and history as an `NDArray`."""
    array._storage.has_views = True
    return face(array)


def compute(call: calls.Call) -> Sequence[ndarray]:
    """Run an operator on dense arrays."""
    return call.op.results(call.op(*map(plain, call.inputs.values()), **call.attrs))


def _results_of(call: calls.Call) -> Sequence[ndarray]:
    sparse = [x for x in call.inputs.values() if type(x) in SPARSE_CLASSES.values()]
    results = sparse[0]._compute(call) if sparse else compute(call)
    stype = call.given.get("stype") or call.given.get("forward_stype")
    return results if stype is None else [_result(results[0]).tostype(stype)]


def _result(array: ndarray) -> NDArray:
    if isinstance(array, Face):
        return cast("NDArray", array)
    return face(array[None] if NDArray.always_has_an_axis and not array.ndim else array)


def apply(signature: table.Signature, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Run an operator. Names and hints, which only symbols keep, have no effect."""
    kwargs = {k: v for k, v in kwargs.items() if k not in ("name", "attr") and not calls.is_hint(k)}
    device, names = kwargs.pop("device", None), signature.inputs + signature.attributes
    if len(args) == len(names) and names[-1] == "out":
        args, out = args[:-1], args[-1]
    if isinstance(out, ndarray) and not signature.inputs:  # it says what to make
        for name in {"shape", "dtype"}.intersection(names[len(args) :]):
            kwargs[name] = getattr(out, name) if kwargs.get(name) is None else kwargs[name]
    call = calls.read_call(signature, args, kwargs)
    require_inputs(call.operator, call.inputs)
    with resolve_device(device, call.given.get("ctx")):
        results = _results_of(call)
    if out is None:
        return _result(results[0]) if len(results) == 1 else list(map(_result, results))
    targets = [out] if isinstance(out, ndarray) else out
    if len(targets) != len(results):
        raise ArgumentError(f"{call.operator} has {len(results)} results; out has {len(targets)}")
    for result, target in zip(results, targets, strict=True):
        deliver(result, target)
    return out


FUNCTIONS = calls.main_functions(apply)


def _keeping_face(name: str) -> Callable[..., NDArray]:
    def method(self: NDArray, *args: Any, **kwargs: Any) -> NDArray:
        array = twin(self)
        result = getattr(array, name)(*args, **kwargs)
        return self if result is array else face(result)

    return functools.update_wrapper(method, getattr(ndarray, name))


def _optional_view(name: str) -> Callable[..., Any]:
    def method(self: NDArray, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
        result = FUNCTIONS[name](self, *args, **kwargs)
        return self.reshape_view(result.shape) if inplace else result

    own = inspect.signature(FUNCTIONS[name])
    inplace = inspect.Parameter("inplace", inspect.Parameter.KEYWORD_ONLY, default=False)
    vars(method)["__signature__"] = own.replace(parameters=[*own.parameters.values(), inplace])
    method.__doc__ = f"{FUNCTIONS[name].__doc__}\n\nWith `inplace`, it shares this array's memory."
    return method


def _in_place(name: str) -> Callable[..., Any]:
    return lambda self, other: deliver(twin(FUNCTIONS[name](self, other)), self)


class _BaseOfAllArrays(type):
    """In MXNet, `np.ndarray` is a subclass of `NDArray`, and programs test for arrays by that."""

    def __instancecheck__(cls, value: object) -> bool:
        return issubclass(type(value), ndarray if cls is NDArray else cls)


class NDArray(Face, metaclass=_BaseOfAllArrays):
    """An array with the methods of MXNet 1.x. Every classic operator is one of them.

    Comparisons give 0 and 1 in the operands' dtype, reductions over all axes have shape (1,), and
    `reshape` takes the classic codes. `as_np_ndarray()` is the same memory and history with
    NumPy's meanings. A block that is called with an `NDArray` returns `NDArray`s.

    As in MXNet, `isinstance(x, NDArray)` holds for the arrays of `mx.np` too.
    """

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]

    # As in MXNet 1.x, where even one element, such as `x[0]` of a vector, has the shape (1,).
    always_has_an_axis: ClassVar[bool] = False

    astype = _keeping_face("astype")
    copy = _keeping_face("copy")
    detach = _keeping_face("detach")
    to_device = _keeping_face("to_device")
    reshape_view = _keeping_face("reshape_view")
    expand_dims = _optional_view("expand_dims")
    flatten = _optional_view("flatten")
    squeeze = _optional_view("squeeze")

    def as_np_ndarray(self) -> ndarray:
        """The same memory and history, with NumPy's meanings."""
        self._storage.has_views = True
        return twin(self)

    def as_nd_ndarray(self) -> NDArray:
        """This array."""
        return self

    def asscalar(self) -> Any:
        """The only element, as a NumPy number."""
        if self.size != 1:
            raise ShapeError(f"the array has shape {self.shape}; expected a single element")
        return self.asnumpy().flat[0]

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
        """Running sums along an axis, or over all elements."""
        return FUNCTIONS["cumsum"](self, axis, dtype, out=out)

    def tostype(self, stype: str) -> NDArray:
        """A copy that is stored as "default", "csr" or "row_sparse"."""
        check_choice("stype", stype, *STYPES)
        if stype == "default":
            return face(twin(self).copy())
        return cast("NDArray", SPARSE_CLASSES[stype]._compressed(self))

    def _shown_as(self, stype: str) -> NDArray:
        """Return a sparse array in the same memory."""
        return cast("NDArray", SPARSE_CLASSES[stype]._showing(self))

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any = ()) -> NDArray:
        """Write `rhs` where `slice(begin, end, step)` reads, and return this array."""
        self[tuple(itertools.starmap(slice, itertools.zip_longest(begin, end, step)))] = rhs
        return self

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any = ()) -> NDArray:
        """`slice_assign` with a number."""
        return self.slice_assign(value, begin, end, step)

    def __getitem__(self, key: Any) -> NDArray:
        key = tuple(map(plain, key)) if isinstance(key, tuple) else plain(key)
        return _result(twin(self)[key])

    def __index__(self) -> int:
        return twin(self).reshape(()).__index__() if self.size == 1 else super().__index__()

    def __matmul__(self, other: Any) -> NDArray:
        return face(twin(self) @ plain(as_array(other)))

    def __reduce__(self) -> tuple[Any, ...]:
        return face, (twin(self),)

    def __repr__(self) -> str:
        sizes = "x".join(map(str, self.type.shape))
        return f"\n{twin(self)}\n<NDArray {sizes} @{self.device}>"

    __str__ = __repr__

    @property
    def grad(self) -> NDArray | None:
        """Where `backward` leaves this array's gradient; None before `attach_grad`."""
        entry = self._source and self._source[0]
        gradient = entry.inputs[0]._grad if isinstance(entry, Link) else self._grad
        return None if gradient is None else gradient.as_nd_ndarray()

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make this a variable. Each `backward` will "write" or "add" to `grad`; "null" neither.

        `grad` has the storage type `stype`, by default this array's.
        """
        check_choice("stype", stype, None, *STYPES)
        super().attach_grad(grad_req)
        if self._grad is not None and (kind := SPARSE_CLASSES.get(stype or self.stype)):
            self._grad = kind._showing(self._grad)

    def backward(
        self, out_grad: ndarray | None = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """As `ndarray.backward`."""
        super().backward(plain(out_grad), retain_graph, train_mode)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class TracedNDArray(NDArray, TracedArray):
    """An `NDArray` inside a hybridized `forward`."""

    __slots__ = ()


calls.add_methods(NDArray, FUNCTIONS, (ndarray, *calls.NUMBERS))
for _special, _name in table.ARITHMETIC.items():
    setattr(NDArray, f"__i{_special}__", _in_place(_name))


def require_dense(stype: str | None) -> None:
    if stype not in (None, "default"):
        raise UnsupportedError(f"stype={stype!r}: all arrays are dense; use 'default'")


if not TYPE_CHECKING:

    def __getattr__(name):
        """MXNet's module of this name also has the functions of `mx.nd`."""
        if name.startswith("__") or name not in vars(sys.modules[__package__]):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return vars(sys.modules[__package__])[name]
