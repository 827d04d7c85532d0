"""The INT8 operators of `mx.nd.contrib` and `mx.sym.contrib`, from the declarations of `npx`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from minigluon import npx
from minigluon.nd.calls import Functions
from minigluon.nd.table import Signature
from minigluon.npx.quantized import ROWS, Row


def functions(apply: Callable[..., Any]) -> Functions:
    """A function for each row. `apply(signature, **arguments)` does the work."""

    def function(name: str, row: Row) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            inputs, others = row.read(args, kwargs)
            signature = Signature(name, f"_contrib_{name}", tuple(inputs), ())
            return apply(signature, **inputs, **others)

        call.__name__ = call.__qualname__ = name
        call.__doc__ = row.summary
        declared = inspect.signature(getattr(npx, name)).parameters.values()
        vars(call)["__signature__"] = inspect.Signature(
            [
                each.replace(name=each.name.replace("newshape", "shape"), annotation=each.empty)
                for each in declared
                if each.name not in ("order", "out")
            ]
        )
        return call

    classic = ROWS["quantized_reshape"]._replace(attributes=("shape", "reverse"))
    rows = ROWS | {"quantized_reshape": classic}
    return {name: function(name, row) for name, row in rows.items()}
