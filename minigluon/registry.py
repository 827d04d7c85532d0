"""Registries of a base class's subclasses, by their names in lower case."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from minigluon.core.errors import check_choice
from minigluon.graph.source import warn
from minigluon.nn import initializer
from minigluon.train import metric, optimizer

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_classes: dict[type, dict[str, Any]] = {
    initializer.Initializer: initializer._named.classes,
    metric.EvalMetric: metric.base._named.classes,
    optimizer.Optimizer: optimizer._named.classes,
}


def get_registry(base_class: type) -> dict[str, type]:
    """A copy of the registry."""
    return dict(_classes.get(base_class, {}))


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function `register(klass, name=None)`, which serves as a decorator.

    `nickname` is what messages call the base class.
    """
    known = _classes.setdefault(base_class, {})

    def register(klass: type, name: str | None = None) -> type:
        if not issubclass(klass, base_class):
            raise TypeError(f"a {nickname} is a subclass of {base_class.__name__}; got {klass!r}")
        name = (name or klass.__name__).lower()
        if known.get(name, klass) is not klass:
            warn(f"{klass!r} replaces the {nickname} {name!r}")
        known[name] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function `alias(*names)`, which gives a decorator that registers a class under them."""
    register = get_register_func(base_class, nickname)

    def alias(*names: str) -> Callable[[type], type]:
        def decorate(klass: type) -> type:
            for name in names:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function `create(name, *args, **kwargs)`, which instantiates a registered class.

    The name may be given as the keyword `nickname`. In its place may stand an instance, a dict of
    all keywords, or the JSON of such a dict or of `[name, kwargs]`.
    """
    known = _classes.setdefault(base_class, {})

    def create(*args: Any, **kwargs: Any) -> Any:
        name, *others = args or [kwargs.pop(nickname)]
        if isinstance(name, str) and not name.startswith(("[", "{")):
            check_choice(f"the {nickname}", name.lower(), *sorted(known))
            return known[name.lower()](*others, **kwargs)
        if others or kwargs:
            raise TypeError(f"further arguments go only with the name of a {nickname}")
        if isinstance(name, base_class):
            return name
        settings = json.loads(name) if isinstance(name, str) else name
        return (
            create(**settings) if isinstance(settings, dict) else create(settings[0], **settings[1])
        )

    return create
