"""What the passes ask about a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from minigluon.core.op import AnyOp
from minigluon.core.types import DType
from minigluon.graph.ir import Graph, Node
from minigluon.graph.rewrite import Rule


@dataclass(frozen=True)
class Capabilities:
    """What a back end can compile, which it hands to `pipeline.optimize`.

    Attributes:
        can_emit: Whether a pointwise operator has code for these operand and result dtypes.
        most_taps: The longest reduction that a kernel can follow with an epilogue.
        int8_storage: The dtype in which the dot product takes quantized activations.
        fits_attention: Whether the kernel holds so many rows of scores, of so many features.
        layer_rules: The rules that rewrite layers into the back end's own operators. Given True,
            they choose direct methods only, whose results never have to be computed again.
        fuse_kernels: The back end's own last pass, on the graph of fused kernels.
    """

    can_emit: Callable[[AnyOp, Sequence[DType], DType], bool]
    most_taps: int
    int8_storage: DType
    fits_attention: Callable[[int, int], bool]
    layer_rules: Callable[[bool], Sequence[Rule]]
    fuse_kernels: Callable[[Graph], Graph]

    def is_fusible(self, node: Node) -> bool:
        """Whether a node can be an instruction of a fused pointwise program."""
        return self.can_emit(node.op, [x.type.dtype for x in node.inputs], node.output.type.dtype)
