"""Names for the classes that a model file may hold, and their settings as plain data.

A file names a class only through this table, never by an import path, so loading one runs no foreign code.
"""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from .errors import SurflowError

Class = TypeVar("Class", bound=type)
REGISTRY: dict[str, type] = {}


def register(name: str) -> Callable[[Class], Class]:
    """Let a class be saved under `name`. Its arguments must be plain data or registered objects.

    Start the name with your own package's, as in "mylab.Shear". Loading needs the class to be imported first.
    """

    def decorate(cls: Class) -> Class:
        taken = REGISTRY.get(name, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise SurflowError(f"The name {name!r} already belongs to {taken.__module__}.{taken.__qualname__}.")
        construct = cls.__init__  # type: ignore[misc]
        signature = inspect.signature(construct)
        # A class without a constructor of its own inherits (*args, **kwargs), and takes nothing.
        names = [p.name for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)][
            1:
        ]

        @functools.wraps(construct)
        def remember(self: Any, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()  # so that a changed default cannot change a saved model
            object.__setattr__(self, "_settings", {key: bound.arguments[key] for key in names})

        cls.__init__ = remember  # type: ignore[misc]
        cls._registered_as = name  # type: ignore[attr-defined]
        REGISTRY[name] = cls
        return cls

    return decorate


def describe(value: Any) -> Any:
    """JSON data from which `rebuild` makes an equal, unfitted object."""
    if hasattr(value, "tolist"):  # an array, a tensor or one of their numbers
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    name = vars(type(value)).get("_registered_as")
    if name is None:
        raise SurflowError(
            f"Cannot save a {type(value).__name__}: its class is not registered. See surflow.register."
        )
    return {"class": name, "settings": {key: describe(item) for key, item in value._settings.items()}}


def rebuild(description: Any) -> Any:
    if isinstance(description, list):
        return tuple(rebuild(item) for item in description)
    if not isinstance(description, dict):
        return description
    if str(description["class"]).startswith("fields."):
        import_module("surflow.fields")  # it needs xarray, so it is not imported until a file asks for it
    if description["class"] not in REGISTRY:
        raise SurflowError(
            f"it holds a {description['class']!r}, which is not a registered class. Import its module first"
        )
    settings = {key: rebuild(item) for key, item in description["settings"].items()}
    return REGISTRY[description["class"]](**settings)
