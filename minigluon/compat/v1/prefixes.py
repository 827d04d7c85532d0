"""How a block comes by its prefix and its `ParameterDict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from minigluon.compat.v1.parameter import ParameterDict
from minigluon.sym import names

_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


class Scope:
    """The names of one block, which is made inside the current scope.

    Without a `prefix`, it gets `hint` and a number. With `params`, its parameters are those.
    """

    def __init__(self, prefix: str | None, params: ParameterDict | None, hint: str) -> None:
        if not isinstance(prefix, str | None) or not isinstance(params, ParameterDict | None):
            raise TypeError(
                f"got prefix={prefix!r} and params={params!r}; expected text and a ParameterDict"
            )
        outer = _current.get()
        self._is_transparent = prefix == ""  # its children are numbered among its siblings
        self._counts = Counter[str]()
        if prefix is None:
            prefix = f"{names.new_name(None, hint) if outer is None else outer._number(hint)}_"
        self.prefix: str = prefix if outer is None else outer.prefix + prefix
        self.params: ParameterDict
        if params is not None:
            self.params = ParameterDict(params.prefix, params)
        elif outer is None:
            self.params = ParameterDict(prefix)
        else:
            self.params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)

    def _number(self, hint: str) -> str:
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put its prefix in front of the names of new blocks and symbols."""
        if self._is_transparent:
            yield
            return
        token = _current.set(self)
        try:
            with names.Prefix(self.prefix):
                yield
        finally:
            _current.reset(token)
