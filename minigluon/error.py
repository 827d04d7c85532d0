"""MXNet's module of exceptions."""

from minigluon.core.errors import MXNetError

__all__ = ["InternalError", "MXNetError"]


class InternalError(MXNetError):
    """A fault of the framework itself, and not of its caller."""
