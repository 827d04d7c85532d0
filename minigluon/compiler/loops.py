"""Rules for loops and branches."""

from __future__ import annotations

from minigluon.graph.rewrite import Rule

RULES: list[Rule] = []
