"""The two ways in which a classic operator comes to be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Op, Rule, Spelling, Trait


def also_spelled(op: Op, *spellings: str | Spelling) -> None:
    """Let files name an operator in these ways too. What is written for it stays the same."""
    op.mxnet = [*op.spellings, *spellings]


def classic(
    spellings: str | Spelling | Sequence[str | Spelling],
    formula: Rule,
    outputs: int | Rule | None = None,
    /,
    *,
    traits: Any = Trait.NONE,  # a `Trait`; mypy would hold unpacked attributes to that type
    **attrs: Any,
) -> AnyOp:
    """A composite that is named after the first of its spellings, with these defaults."""
    first = spellings if isinstance(spellings, str | Spelling) else spellings[0]
    name = first if isinstance(first, str) else first.name
    return Op(
        f"classic_{name.lstrip('_')}",
        attrs=attrs,
        formula=formula,
        outputs=outputs,
        mxnet=spellings,
        traits=traits,
    )


def with_dtype_of(result: ndarray, x: ndarray) -> ndarray:
    return result.astype(x.dtype, copy=False)


def with_an_axis(result: ndarray) -> ndarray:
    return result if result.ndim else result.reshape(1)
