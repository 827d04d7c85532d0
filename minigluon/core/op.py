"""The operator record: everything that minigluon knows about one operator."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Final, Generic, TypeAlias

from typing_extensions import TypeVar

from minigluon.core import dispatch
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, GradientError, MXNetError
from minigluon.core.registry import OPS
from minigluon.core.sizes import same
from minigluon.core.types import ArrayType, Shape

Attrs: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Any]

Arrays: TypeAlias = tuple[ndarray, ...]
# What calling an operator returns: an array, or `Arrays` if it has `outputs`.
Result = TypeVar("Result", default=ndarray, covariant=True)

REQUIRED: Final = object()  # the default of an attribute that has none
ANY_VALUE: Final = ()


@dataclass(frozen=True)
class Spelling:
    """One way in which MXNet's files write an operator.

    `fixed` attributes select it among operators of the same name. `tolerated` ones are dropped
    on reading if they have one of the listed values, or any value for `ANY_VALUE`.
    """

    name: str
    fixed: Mapping[str, Any] = field(default_factory=dict)
    tolerated: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    counts_inputs: bool = False  # has a `num_args` attribute
    rest: str = ""  # the attribute that takes all others, as pairs of a name and its text


class Trait(enum.Flag):
    """Properties of an operator. Passes ask for these, and never go by its name."""

    NONE = 0
    POINTWISE = enum.auto()  # each result element follows from the inputs' elements at its place
    MOVEMENT = enum.auto()  # its one result holds just its inputs' elements, rearranged
    AFFINE = enum.auto()  # so its gradient reads no values, and the tape need not keep them
    NON_NEGATIVE = enum.auto()  # its result is never negative
    CONTRACTION = enum.auto()  # it sums products of its operands, which AMP rounds to 16 bits
    LAYER = enum.auto()  # it multiplies its first input by learned weights, or looks it up in them
    QUANTIZED = enum.auto()  # it takes or gives integers with a scale or a range
    LOSS_HEAD = enum.auto()  # it predicts from its first input; only its gradient reads the label
    GEMM = enum.auto()  # a back end's matrix-product kernel, which takes a fused epilogue
    INFALLIBLE = enum.auto()  # no input value makes it raise, so it may run ahead of a branch


@dataclass(eq=False, repr=False)
class Op(Generic[Result]):
    """An operator. Creating the record registers it; calling it applies it to arrays.

    A primitive has `infer` and `compute`. A composite has a `formula` instead of `compute`. One
    without `infer` is replaced by its formula wherever it is called, and so inherits its types
    and gradients; only an exported graph keeps it whole, so its formula may depend on shapes.

    Every rule takes the inputs by position and all attributes by keyword.

    Attributes:
        attrs: Each attribute's default. Values are None, numbers, strings or tuples of them.
        infer: From `ArrayType`s to the result's, or a tuple of them. Raises on bad input.
        compute: The meaning, in NumPy. Dispatch casts its result to the inferred dtype.
        formula: The meaning, in other operators.
        grad: One rule `(dy, y, *inputs)` per input, None where no gradient flows; or a single
            rule `(wanted, dy, y, *inputs)` that returns them all. With several results, `dy` and
            `y` are tuples and unused results have a `dy` of None. A gradient may come back in the
            broadcast shape. `()` says that none flows at all; None makes asking an error.
        weights: From the data's shape to the shapes of the remaining inputs.
        in_training: A formula that replaces the operator in training mode, unless it returns None.
        statistics: The positions of the inputs that `in_training` updates.
        outputs: The number of results, or a function of the attributes; None for one bare array.
        view: `compute` rearranges its first input without reading any values.
        pure: Equal inputs give equal results.
        dynamic: A result's size depends on the values, and `infer` gives only a sample.
        scalar_forms: The operators for `array ∘ number` and `number ∘ array`.
        mxnet: Its names in MXNet's files; the first is the one written.
        in_files: It may stand in a file. Those that only gradients and passes emit trust their
            inputs to fit, so they may not.
        traits: What passes may assume about it.
    """

    name: str
    _: KW_ONLY
    attrs: Attrs = field(default_factory=dict)
    infer: Rule | None = None
    compute: Rule | None = None
    formula: Rule | None = None
    grad: Sequence[Rule | None] | Rule | None = None
    weights: Callable[..., Sequence[Shape]] | None = None
    in_training: Rule | None = None
    statistics: tuple[int, ...] = ()
    outputs: int | Callable[..., int] | None = None
    view: bool = False
    pure: bool = True
    dynamic: bool = False
    scalar_forms: tuple[Op, Op] | None = None
    mxnet: str | Spelling | Sequence[str | Spelling] = ()
    in_files: bool = True
    traits: Trait = Trait.NONE

    if TYPE_CHECKING:

        def __call__(self, /, *inputs: ndarray, **attrs: object) -> Result: ...
    else:
        __call__ = dispatch.apply

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already an operator named {self.name!r}")

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _lookup, (self.name,)

    @property
    def spellings(self) -> list[Spelling]:
        names = [self.mxnet] if isinstance(self.mxnet, str | Spelling) else self.mxnet
        return [Spelling(name) if isinstance(name, str) else name for name in names]

    @functools.cached_property
    def is_affine(self) -> bool:
        return Trait.AFFINE in self.traits

    @functools.cached_property
    def is_built_in(self) -> bool:
        """Whether its rules are ours, and so read nothing but their arguments."""
        grads = self.grad if isinstance(self.grad, Sequence) else [self.grad]
        modules = (str(getattr(rule, "__module__", "")) for rule in (self.formula, *grads) if rule)
        return all(module.startswith("minigluon.") for module in modules)

    def count_outputs(self, attrs: Attrs) -> int:
        if callable(self.outputs):
            return self.outputs(**attrs)
        return self.outputs or 1

    def results(self, result: Any) -> tuple[Any, ...]:
        """What one of the rules returned, as a tuple."""
        return (result,) if self.outputs is None else tuple(result)

    def bare(self, results: Sequence[Any]) -> Any:
        """The inverse of `results`."""
        return results[0] if self.outputs is None else tuple(results)

    def result_types(self, types: Sequence[ArrayType], attrs: Attrs) -> tuple[ArrayType, ...]:
        """Check a call and return the types of its results."""
        assert self.infer is not None
        for name, value in attrs.items():
            if value is REQUIRED:
                raise ArgumentError(f"{self.name} needs a value for {name!r}")
        try:
            return self.results(self.infer(*types, **attrs))
        except MXNetError as error:
            error.args = (f"{self.name}: {error.args[0]}",)
            raise

    def gradients(
        self,
        wanted: Sequence[bool],
        heads: Sequence[ndarray | None],
        outputs: Sequence[ndarray],
        inputs: Sequence[ndarray],
        attrs: Attrs,
    ) -> list[ndarray | None]:
        """The gradients of the wanted inputs, each of its input's type. No others are computed."""
        if self.grad is None:
            raise GradientError(f"{self.name} has no gradient; detach() its input to stop there")
        arguments = (self.bare(heads), self.bare(outputs), *inputs)
        found: list[ndarray | None] = [None] * len(inputs)
        if callable(self.grad):
            found = list(self.grad(wanted, *arguments, **attrs))
        else:
            for position, (rule, want) in enumerate(zip(self.grad, wanted, strict=False)):
                if want and rule:
                    found[position] = rule(*arguments, **attrs)
        return [
            _fit(gradient, array.type) if want and gradient is not None else None
            for gradient, array, want in zip(found, inputs, wanted, strict=True)
        ]


AnyOp: TypeAlias = Op[Any]  # one that is known only at run time, such as a node's


def _lookup(name: str) -> AnyOp:
    return OPS[name]


def _fit(gradient: ndarray, wanted: ArrayType) -> ndarray:
    """Undo the broadcasting and promotion that an input went through."""
    shape, dtype = gradient.type
    if len(shape) != wanted.ndim or shape != wanted.shape:
        padded = (1,) * (len(shape) - wanted.ndim) + wanted.shape
        spread = tuple(axis for axis, size in enumerate(shape) if size != padded[axis])
        gradient = gradient.sum(spread) if spread else gradient
        if not same(gradient.type.shape, wanted.shape):
            gradient = gradient.reshape(wanted.shape)
    return gradient if dtype == wanted.dtype else gradient.astype(wanted.dtype)
