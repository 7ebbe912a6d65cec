"""Tells a library's functions and classes, which count by name, from all others."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Container, Iterator
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from plankey._origin import is_users_module, release_of_file
from plankey._rules import find_loaded

IMMUTABLE = 1 << 8  # A flag of classes that only C can set.

# Libraries whose settings are known, so that there is no need to search their code for them.
_KNOWN = frozenset(
    {"numpy", "scipy", "torch", "omegaconf", "typing_extensions", "pyre_extensions", "tqdm"}
)


class Libraries:
    """Contains the names of the modules that count by name: all that are not the user's.

    also: further modules. read: libraries' modules that are read as the user's are.
    """

    def __init__(self, also: Container[str] = (), read: Container[str] = ()) -> None:
        self.also, self.read = also, read

    def __contains__(self, module: Any) -> bool:
        return module in self.also or not (is_users_module(module) or module in self.read)


ALL = Libraries()


def is_core(module: str) -> bool:
    """Whether it is in the standard library, or in one of a few that are known as well."""
    package = module.partition(".")[0]
    is_listed = package in _KNOWN or package in sys.stdlib_module_names
    return is_listed and not is_users_module(package)


def module_in(name: str) -> str:
    """The loaded module that a full name begins with."""
    while name and name not in sys.modules:
        name = name.rpartition(".")[0]
    return name


def release(name: str) -> tuple[str, str | None]:
    """The package that has this module, function or class, and its version if it is installed."""
    package = name.partition(".")[0]
    while name and not isinstance(file := getattr(sys.modules.get(name), "__file__", None), str):
        name = name.rpartition(".")[0]
    return package, release_of_file(str(file)) if name and package != "plankey" else None


def seen_through(thing: Any) -> Any:
    """What a wrapper of plankey's own stands for. Anything else is returned as it is."""
    while callable(thing) and not isinstance(thing, type):
        held = own_attributes(thing)
        # `functools.wraps` copies the mark to other wrappers.
        is_copy = type(thing) is FunctionType and not module_of(thing).startswith("plankey.")
        if is_copy or "__plankey_stands_for__" not in held:
            break
        thing = held["__plankey_stands_for__"]
    return thing


def module_of(function: FunctionType) -> str:
    """The module that the function runs in. Unlike `__module__`, `functools.wraps` leaves it."""
    return str(function.__globals__.get("__name__"))


def is_from_file(function: FunctionType) -> bool:
    """Whether its code came from its module's file, and not from text run in that module."""
    file = function.__code__.co_filename
    return file == function.__globals__.get("__file__") or file.startswith("<frozen ")


@functools.lru_cache(maxsize=4096)
def _is_native(cls: type) -> bool:
    native = (MethodDescriptorType, WrapperDescriptorType)
    return bool(cls.__flags__ & IMMUTABLE) or any(
        getattr(item, "__objclass__" if type(item) in native else "__self__") is cls
        for item in vars(cls).values()
        if type(item) in native or type(item) is type(len)
    )


def compiled_base(cls: type) -> type:
    """The nearest class written in C. It finds more than `native_base`, which keys have fixed."""
    return next(filter(_is_native, cls.__mro__))


def is_extension(cls: type, name: str, method: object) -> bool:
    """Whether an installed package has given a library's class a method that the class never calls.

    transformers adds `smart_apply` to every `nn.Module`, for its own use.
    """
    if type(method) is not FunctionType or not is_own_function(method) or name.startswith("__"):
        return False
    return not any(
        name in vars(base) if _is_native(base) else _mentions(base.__module__, name)
        for base in cls.__mro__
    )


@functools.lru_cache(maxsize=1024)
def _mentions(module: str, name: str) -> bool:
    """Whether the module's source has this name, or cannot be read."""
    try:
        return name in inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return True


def own_attributes(thing: object) -> dict[str, Any]:
    """The object's dictionary, without running any code of its class."""
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else dict(found)


def layers(thing: Any) -> Iterator[Any]:
    """A decorated function from the outside in."""
    for _ in range(32):
        thing = seen_through(thing)
        yield thing
        if issubclass(type(thing), (staticmethod, classmethod)):
            thing = thing.__func__
        elif (thing := own_attributes(thing).get("__wrapped__")) is None:
            return


def name_of(thing: Any, libraries: Container[str] = ALL) -> str | None:
    """The full name of a library's own function or class, or None for anything else."""
    kind = type(thing)
    is_class = issubclass(kind, type)
    is_native = compiled_base(kind) is kind and kind is not functools.partial
    if not (is_class or is_native):
        return None
    module = getattr(thing, "__module__", None)
    has_no_module = kind is not FunctionType and not is_class and not isinstance(module, str)
    if has_no_module:
        module = getattr(thing, "__objclass__", kind).__module__
    path = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if not (isinstance(module, str) and isinstance(path, str)):
        return None
    if module not in libraries:
        return None
    if is_class:
        is_own = compiled_base(thing) is thing or seen_through(find_loaded(module, path)) is thing
        return f"{module}.{path}" if is_own else None
    for layer in layers(thing):
        if type(layer) is FunctionType and not is_own_function(layer, libraries):
            return None
    # A native callable with no module may hold anything, as one from `numpy.frompyfunc` does.
    is_member = hasattr(thing, "__objclass__") or getattr(thing, "__self__", None) is not None
    must_be_found = kind is FunctionType or (has_no_module and not is_member)
    if must_be_found and seen_through(find_loaded(module, path)) is not thing:
        return None
    return f"{module}.{path}"


def is_own_function(function: FunctionType, libraries: Container[str] = ALL) -> bool:
    """Whether a library's own file defines it."""
    module, file = module_of(function), function.__code__.co_filename
    # Libraries such as NetworkX compile their wrappers from text, and name it for what it is.
    is_compiled = file[:1] == "<" and file not in ("<string>", "<stdin>")
    return module in libraries and (is_from_file(function) or is_compiled)
