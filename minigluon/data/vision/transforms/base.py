"""What the transforms have in common."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import DTypeError
from minigluon.core.op import AnyOp
from minigluon.nn.block import Block
from minigluon.nn.hybrid_block import HybridBlock
from minigluon.ops.checks import expect_probability


def probability(p: float) -> float:
    return float(expect_probability("the probability", p))


class ImageTransform(Block):
    """Changes its first argument, and passes the others on."""

    def change(self, x: ndarray) -> ndarray:
        """The new image."""
        raise NotImplementedError

    def _count_inputs(self, offered: int) -> int:
        return 1

    def forward(self, x: ndarray, *args: Any) -> Any:
        if not isinstance(x, ndarray):
            kind = f"{type(x).__module__}.{type(x).__name__}"
            raise DTypeError(f"the image is a {kind}; convert it with mx.np.array")
        return (self.change(x), *args) if args else self.change(x)


class OperatorTransform(ImageTransform, HybridBlock):
    """A transform that applies one operator."""

    def __init__(self, op: AnyOp, **attrs: Any) -> None:
        super().__init__()
        self._op, self._attrs = op, attrs

    def change(self, x: ndarray) -> ndarray:
        result: ndarray = self._op(x, **self._attrs)
        return result
