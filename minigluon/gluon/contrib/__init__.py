"""MXNet's `gluon.contrib` namespace."""

from typing import TYPE_CHECKING

from minigluon import aliases

if TYPE_CHECKING:
    from minigluon.train import estimator as estimator
else:
    __getattr__ = aliases.submodules_of(__name__)
