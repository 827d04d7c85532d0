"""The error that meets a block written for Gluon 1.x."""

from __future__ import annotations

import inspect


def refuse_hybrid_forward(cls: type) -> None:
    """Raise, showing the `forward` to write, if the class has a `hybrid_forward`."""
    method = getattr(cls, "hybrid_forward", None)
    if method is None:
        return
    names = list(inspect.signature(method).parameters)[2:]
    source = {name for base in cls.__mro__ for name in _assigned_by(base)}
    weights = [name for name in names[1:] if name in source]
    inputs = ", ".join(name for name in names if name not in weights)
    fetches = "".join(f"        {name} = self.{name}.data()\n" for name in weights)
    raise TypeError(
        f"{cls.__name__} defines hybrid_forward, which is Gluon 1.x. Write instead:\n\n"
        f"    def forward(self, {inputs or 'x'}):\n{fetches}"
        "        ...  # the same body, with np.NAME or npx.NAME in place of F.NAME\n\n"
        "Parameters are no longer passed in: read each with self.NAME.data().\n"
        'Or run the code as it is: call minigluon.compat.install(version="1.9") before '
        "`import mxnet`, or use `python -m minigluon.compat --version 1.9 script.py`."
    )


def _assigned_by(cls: type) -> tuple[str, ...]:
    """The attribute names that a class's own `__init__` mentions."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    return code.co_names if code else ()
