"""Writing graphs as ONNX models.

`lowering` replaces operators that have no rule by their formulas, `free_axes` finds the sizes that
follow the free axes, and `translator` applies the `rules`, which add nodes to a `builder`.
"""

from minigluon.core.extras import how_to_install

try:
    import onnx
except ImportError as error:
    raise ImportError(f"writing ONNX needs the package onnx: {how_to_install('onnx')}") from error
