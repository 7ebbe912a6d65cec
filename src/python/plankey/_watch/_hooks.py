"""Puts hooks in the place of libraries' functions while any watch is open, and takes them out."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

from plankey._origin import is_users_module

Handler = Callable[..., Any]
"""It is given the real function and the arguments, and makes the call."""


class Hook:
    """Stands for a function. It is equal to it, as code looks functions up in sets."""

    def __init__(self, real: Any, handler: Handler) -> None:
        self.__wrapped__ = self.__plankey_stands_for__ = real
        self._handler = handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._handler(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and type(self.__wrapped__) is types.FunctionType
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.__wrapped__]),)


class Hooks:
    def __init__(self) -> None:
        self._placed: list[tuple[Any, str, Hook]] = []
        self._hooks: dict[int, Hook] = {}
        self._older: set[str] = set()  # The modules that were loaded before any hook was placed.

    def place(self, handlers: Mapping[str, Handler], libraries: Collection[str] = ()) -> None:
        """Hooks those that are loaded and have no hook yet.

        handlers: by the path to a function, `module:name` or `module:Class.name`.
        """
        self._older = self._older or set(sys.modules)
        for path, handler in handlers.items():
            owner, name, real = find(path)
            if real is not None and type(real) is not Hook:
                self._set(owner, name, self._hooks.setdefault(id(real), Hook(real, handler)))
        # Other modules hold their own references, after `from time import time`.
        for name, module in list(sys.modules.items()):
            if type(module) is types.ModuleType and (name in libraries or is_users_module(name)):
                for variable, item in list(vars(module).items()):
                    if callable(item) and id(item) in self._hooks:
                        self._set(module, variable, self._hooks[id(item)])

    def _set(self, owner: Any, name: str, hook: Hook) -> None:
        setattr(owner, name, hook)
        self._placed.append((owner, name, hook))

    def remove(self) -> None:
        """A hook that other code has taken hold of meanwhile just passes its calls on."""
        for owner, name, hook in reversed(self._placed):
            if vars(owner).get(name) is hook:
                setattr(owner, name, hook.__wrapped__)
        for name in set(sys.modules) - self._older:
            module = sys.modules.get(name)
            space = vars(module) if type(module) is types.ModuleType else {}
            space.update({k: v.__wrapped__ for k, v in space.copy().items() if type(v) is Hook})
        self._placed, self._hooks, self._older = [], {}, set()


def find(path: str) -> tuple[Any, str, Any]:
    """The owner, name and value at a path. The value is None if there is no such thing."""
    module, _, rest = path.partition(":")
    owner: Any = sys.modules.get(module)
    *classes, name = rest.split(".")
    for step in classes:
        owner = getattr(owner, "__dict__", {}).get(step)
    return owner, name, getattr(owner, "__dict__", {}).get(name)
