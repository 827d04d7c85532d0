"""Writing graphs as ONNX models.

`lowering` replaces operators that have no rule by their formulas, `probing` finds the sizes that
follow the free axes, and `translating` applies the `rules`, which add nodes to a `builder`.
"""

try:
    import onnx
except ImportError as error:
    raise ImportError(
        "writing ONNX needs the package onnx: pip install 'minigluon[onnx]'"
    ) from error
