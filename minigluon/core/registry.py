"""Every operator by name. `minigluon.ops` fills the table; the array's methods read it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minigluon.core.op import Op

OPS: dict[str, Op] = {}
