"""What MXNet calls a layer once it has fused it. Its users' lists of operators go by that."""

from minigluon.ops.attention import batch_dot
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import fully_connected

FUSED_LAYERS = {
    f"_sg_{library}_{name}": op
    for library in ("onednn", "mkldnn")
    for name, op in {
        "conv": convolution,
        "fully_connected": fully_connected,
        "batch_dot": batch_dot,
    }.items()
}
