"""How each operator is written in ONNX, a module per family. See `table.Entry` for a rule's form.

A primitive needs a rule. A composite has one only where ONNX has an operator for it, or where its
formula would fix a size that can stay free.
"""

from minigluon.formats.onnx.rules import (
    control,
    elementwise,
    fourier,
    images,
    indexing,
    layers,
    quantized,
    random,
    recurrent,
    reduction,
    shape,
)
