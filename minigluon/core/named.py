"""Classes that users can ask for by name, as in `Trainer(params, "sgd")`."""

from __future__ import annotations

from typing import Generic, TypeVar

from minigluon.core.errors import check_choice

Base = TypeVar("Base")
Class = TypeVar("Class", bound=type)


class Named(Generic[Base]):
    """A registry of one base class's subclasses, by their names in lower case."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.classes: dict[str, type[Base]] = {}

    def register(self, klass: Class, *aliases: str) -> Class:
        """Make a class known by its name. Serves as a decorator."""
        self.classes.update(dict.fromkeys((klass.__name__.lower(), *aliases), klass))
        return klass

    def create(self, name: str | Base, /, *args: object, **kwargs: object) -> Base:
        """Instantiate the class with this name. An instance is returned as it is."""
        if not isinstance(name, str):
            if args or kwargs:
                raise TypeError(f"options go with the name of the {self._kind}, not an instance")
            return name
        check_choice(f"the {self._kind}", name.lower(), *sorted(self.classes))
        return self.classes[name.lower()](*args, **kwargs)
