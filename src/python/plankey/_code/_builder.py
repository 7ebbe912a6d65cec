"""Starts at some objects, and follows their functions to all that those can reach."""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import gc
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Container
from types import FunctionType, ModuleType
from typing import Any

from . import _bytecode, _libraries
from ._bytecode import Import, Op, Use, digest
from ._classes import CONSTRUCTORS, Classes
from ._identity import Identity
from ._values import CACHED_FUNCTION, MISSING, is_constant, plain_attribute

_MAX_FUNCTIONS = 5000
_MAX_IN_PACKAGE = 500

# `"{0.name}".format(thing)` reads an attribute.
_FORMATS = ("format", "format_map")
_FIELD = re.compile(r"\.(\w+)")

CACHED_RESULTS = " remembers"
"""Ends the name of an entry for a `functools.cache` whose results are all constants."""


class IdentityBuilder(Classes):
    """Identifies several things at once: `add` each, then `finish`.

    libraries: the names of modules whose functions and classes count by name. Their code is not
        read, so the caller must know what it depends on, and that it is unpatched (`ModuleCheck`).
    """

    def __init__(self, libraries: Container[str] = ()) -> None:
        super().__init__(libraries)
        self.followed: list[tuple[FunctionType, _bytecode.Scan]] = []
        """The functions whose code counts."""

        # For each attribute that code reads: the first place that does, under a hook and outside.
        self._read: dict[tuple[str, bool], str] = {}
        # Whether some code may call the class of any object, as `type(self)()` does.
        self._may_construct = False
        self._functions = 0
        self._in_package: collections.Counter[str] = collections.Counter()
        self._variables: dict[tuple[int, str, bool], tuple[str, object]] = {}
        # The globals that were taken for constants, by the id of their module and their name.
        self._constants: list[tuple[int, str, str, bool]] = []

    def has_function_limit(self, package: str) -> bool:
        """Whether an installed package is refused once too many of its functions are reached."""
        return not _libraries.is_library(package)

    def is_harmless(self, function: FunctionType, what: str) -> bool:
        """Whether it is known not to matter that `function` uses the library's function `what`."""
        return False

    def follow_all(self) -> None:
        """Follows all that has been added, and all that it leads to."""
        while True:
            self._run_tasks()
            if self._may_construct:
                for found in list(self._classes.values()):
                    if not self.only_named_members(found.cls):
                        self._follow_constructors(found)
            if not self._tasks:
                return

    def finish(self) -> Identity:
        self.follow_all()
        self._refuse_unbounded()
        for found in self._classes.values():
            self.entries[found.label] = digest(repr(sorted(found.members.items())))
        for name in ("__doc__", "__module__", "__annotations__"):
            if self._is_read(name):
                notes = [(label, getattr(thing, name, None)) for label, thing in self._defined]
                self.entries[name] = digest(repr(notes).replace("__mp_main__", "__main__"))
        if self.followed:
            self.entries["(python)"] = str(sys.implementation.cache_tag)
        unknown = [item for item, is_trusted in self._is_trusted.items() if not is_trusted]
        trusted = [item for item, is_trusted in self._is_trusted.items() if is_trusted]
        return Identity(self.entries, unknown, trusted)

    def _refuse_unbounded(self) -> None:
        """Refuses what can only be judged once all code has been read.

        One function may make a path, and another call `read_text`; or one may take a global for a
        constant, and another set it. They can be met in either order.
        """
        for (name, under_hook), place in self._read.items():
            if name in self._unbounded_attributes:
                self.refuse(place, f"what .{name} gives", under_hook=under_hook)
        stored = {
            (id(function.__globals__), name)
            for function, scan in self.followed
            for is_global, name in scan.stores
            if is_global
        }
        for module, name, place, under_hook in self._constants:
            if (module, name) in stored:
                self.refuse(
                    place, f"the value of {name}, which the code sets", under_hook=under_hook
                )

    def _is_read(self, name: str) -> bool:
        return (name, False) in self._read or (name, True) in self._read

    def add_cached_results(self, cached: Any, place: str) -> None:
        """Adds the results that a `functools.cache` holds, unless the arguments alone decide them.

        It keeps serving a result from before a global changed, or one that was edited since.
        """
        if not cached.cache_info().currsize:
            return
        held = _cached_results(cached)
        if not is_constant(tuple(held)):
            self.add(f"{place} holds", held)
            return
        alone = _BuilderWithoutCachedResults(self.libraries)
        alone.add(place, cached.__wrapped__)
        if not alone.reads_only_arguments():
            self.add(place + CACHED_RESULTS, held)

    def function(self, function: FunctionType, place: str) -> str:
        name = _libraries.name_of(function, self.libraries)
        if _libraries.is_own_function(function, self.libraries):
            self.note_held_method(function, place)
        if name is not None:
            return self.library(name, place)
        package = _libraries.installed_package(function)
        if package is not None and self.has_function_limit(package):
            self._in_package[package] += 1
            if self._in_package[package] > _MAX_IN_PACKAGE:
                self.library(package, place, is_pure=True)
                return self.refuse(package, f"more than {_MAX_IN_PACKAGE} of its functions")
        label = self.label(function.__qualname__)
        self.remember(function, label)
        self._later(lambda: self._follow(function, label))
        return "@" + label

    def _follow(self, function: FunctionType, label: str) -> None:
        self._functions += 1
        if self._functions > _MAX_FUNCTIONS:
            raise self.too_much(label, f"code that reaches over {_MAX_FUNCTIONS} functions")
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if _libraries.module_of(function) == "functools" and "registry" in vars(function):
            # `singledispatch`, whose other state is a cache of what it finds in the registry.
            self.entries[label] = digest(self.text(vars(function)["registry"], label))
            return
        if _libraries.is_own_function(function, self.libraries):
            # A library made this function, as a decorator does. Only what it was given is new.
            pieces = [self.library(f"{_libraries.module_of(function)}.{code.co_name}", label)]
            pieces += [
                self.text(_contents(cell), f"{label}.{name}") for name, cell in cells.items()
            ]
        else:
            self._defined.append((label, function))
            pieces = self._body(function, label, cells)
        given = function.__defaults__, function.__kwdefaults__
        pieces += [function.__name__, self.text(given, f"the defaults of {label}")]
        for name, item in vars(function).items():
            if name not in ("__signature__", "__wrapped__") or self._is_read(name):
                pieces += [name, self.text(item, f"{label}.{name}")]
        if "__wrapped__" in vars(function):
            place = f"{label}.__wrapped__"
            self.when_named("__wrapped__", lambda: self.add(place, vars(function)["__wrapped__"]))
        self.entries[label] = digest("\n".join(pieces))

    def _body(self, function: FunctionType, label: str, cells: dict[str, Any]) -> list[str]:
        """The pieces of text for a function: its bytecode, and each outside variable it uses."""
        if not _bytecode.KNOWN_PYTHON:
            latest = ".".join(map(str, _bytecode.LATEST_PYTHON))
            raise self.too_much(label, f"the bytecode of a Python later than {latest}")
        scan = _bytecode.scan(function.__code__)
        self.followed.append((function, scan))
        for name in sorted(scan.attributes):
            self.reads_attribute(name, label)
        self.treat_as_named(scan.strings, label)
        if not scan.attributes.isdisjoint(_FORMATS):
            self.treat_as_named(_FIELD.findall(" ".join(scan.strings)), label)
        if "__dict__" in scan.attributes or "__getattribute__" in scan.attributes:
            self._computes_name(function, label)
        names_constructor = not scan.attributes.isdisjoint(("__init__", "__post_init__"))
        if scan.may_construct or (names_constructor and function.__name__ not in CONSTRUCTORS):
            self._note_construction(function)
        imported: dict[str, list[object]] = {}
        for item in scan.imports:
            imported.setdefault(item.variable, []).append(self._import(item, function, label))

        pieces = [scan.digest]
        for use in scan.uses:
            sources: list[tuple[object, object]] = [
                (function, item) for item in imported.get(use.name, ())
            ]
            if use.is_global:
                sources.append((function.__globals__, _global(function, use.name)))
            elif use.name in cells:
                sources.append((cells[use.name], _contents(cells[use.name])))
            if use.name != "__class__" or use.is_global:
                pieces += [self._use(use, *source, function, label) for source in sources]
        if "__class__" in cells and isinstance(owner := _contents(cells["__class__"]), type):
            pieces.append(self.class_text(owner, label))
        return pieces

    def reads_attribute(self, name: str, place: str) -> None:
        self._read.setdefault((name, self.under_hook), place)
        self.named.setdefault(name, place)

    def _computes_name(self, function: FunctionType, place: str) -> None:
        if not self.is_harmless(function, "builtins.getattr"):
            self.computes_names = self.computes_names or place

    def _note_construction(self, function: FunctionType) -> None:
        self._may_construct |= not self.is_harmless(function, "builtins.type")

    def _import(self, item: Import, function: FunctionType, place: str) -> object:
        """What an import inside a function would bind. It runs no module of the user's."""
        package = function.__globals__.get("__package__")
        try:
            name = importlib.util.resolve_name("." * item.level + item.module, package)
            top = name.partition(".")[0]
            if name not in sys.modules and _libraries.is_pure(name + ".x"):
                importlib.import_module(name)
            if top not in sys.modules and importlib.util.find_spec(top) is None:
                return MISSING
        except ImportError:
            return MISSING
        found: Any = sys.modules.get(name if item.is_from else top)
        if item.is_global or sys.modules.get(name) is None:
            self.refuse(place, f"the module {name}, which it imports late")
            return MISSING
        for step in item.attributes:
            owner, found = found, self._member(found, step, place)
            if found is MISSING and hasattr(owner, "__path__"):
                self.refuse(place, f"the module {name}.{step}, which it imports late")
        return found

    def _member(self, module: Any, name: str, place: str) -> object:
        found = _libraries.own_attributes(module)
        if name in found:
            return found[name]
        if "__getattr__" in found or type(module) is not ModuleType:
            if _libraries.is_library(str(found.get("__name__"))):
                with contextlib.suppress(RuntimeError):  # As `torch.classes` raises.
                    return getattr(module, name, MISSING)
            self.refuse(place, f"what the module {found.get('__name__')} computes for .{name}")
        return MISSING

    def _use(self, use: Use, holder: object, thing: Any, function: FunctionType, place: str) -> str:
        """The text for one use of a variable. `holder` is the namespace or cell that it is in."""
        name, rest = use.name, use.attributes
        # Of a module or a plain object, only the attribute that is read counts.
        while rest:
            if issubclass(type(thing), ModuleType):
                holder, name, thing = thing, rest[0], self._member(thing, rest[0], place)
            elif (inner := plain_attribute(thing, rest[0])) is MISSING:
                break
            elif (known := self.stand_in(thing)) is not None:
                return known
            else:
                holder, name, thing = thing, f"{name}.{rest[0]}", inner
            rest = rest[1:]
        thing = _libraries.without_install_wrapper(thing)
        if type(thing) is str and rest and rest[0] in _FORMATS:
            self.treat_as_named(_FIELD.findall(thing), place)
        if thing is os.environ or thing is os.getenv:
            return self._environment(
                use, rest if thing is os.environ else ("get",), function, place
            )
        if issubclass(type(thing), ModuleType):
            return self._probed(use, thing, function, place)
        if (known := self.stand_in(thing)) is not None:
            return known
        full = _libraries.name_of(thing, self.libraries) if callable(thing) else None
        if full is not None and not self.is_bound(thing):
            if self.is_harmless(function, full):
                return full
            if self._is_bounded_call(full, use, function, place):
                return self.library(full, place, is_pure=True)
        if issubclass(type(thing), type):
            is_called = not rest and use.call() is not None
            if full is not None and rest and _libraries.is_pure_method(f"{full}.{rest[0]}"):
                return self.library(full, place, is_pure=True)
            if full is not None and (is_called or rest):
                # A new layer draws random weights, and a new config may refer to the environment.
                is_impure = is_called and full.startswith(("torch.nn.modules.", "omegaconf."))
                self.library(full, place, is_pure=False if is_impure else None)
            if not (is_called or rest):
                return self.text(thing, place)
            return self.class_text(thing, place, may_construct=is_called)
        if full is not None or type(thing) is FunctionType:
            return self.text(thing, place)
        namespace = vars(holder) if issubclass(type(holder), ModuleType) else holder
        key = id(namespace), name, self.under_hook
        if key not in self._variables or self._variables[key][1] is not thing:
            label = self.label(name)
            self._variables[key] = label, thing
            self.entry(label, thing)
        return "@" + self._variables[key][0]

    def _is_bounded_call(self, name: str, use: Use, function: FunctionType, place: str) -> bool:
        """Whether this is one of the few library calls that are safe with the right arguments.

        It also notes what such a call can reach, such as the attribute that `getattr` names.
        """
        if name == "builtins.type":
            if use.attributes or use.makes_a_callee():
                self._note_construction(function)
            return True
        if name == "dataclasses.replace":
            self._note_construction(function)
        elif name in ("typing.get_type_hints", "inspect.signature"):
            self.reads_attribute("__annotations__", place)
        elif name == "dataclasses.fields":
            read_types = functools.partial(self.reads_attribute, "__annotations__", place)
            self.when_named("type", read_types, computed=False)
        elif name in _libraries.COMPUTES_NAMES:
            attribute = self._argument(use, 1, function, place) if name.endswith("attr") else None
            if isinstance(attribute, str):
                self.reads_attribute(attribute, place)
            else:
                self._computes_name(function, place)
            return True
        elif _libraries.SEEDED.match(name):
            return type(self._argument(use, 0, function, place)) is int
        return False

    def _probed(self, use: Use, module: Any, function: FunctionType, place: str) -> str:
        """The text for a module that is used as a value. All but `hasattr(m, "x")` is refused."""
        before, (after, _, name) = use.ops[use.start - 1], use.ops[use.end]
        is_probe = before[0] == "LOAD_GLOBAL" and _global(function, before[2]) is hasattr
        is_last = "CALL" in use.ops[use.end + 1][0] if after == "LOAD_CONST" else False
        if is_probe and is_last and isinstance(name, str):
            return repr(self._member(module, name, place) is not MISSING)
        return self.text(module, place)

    def _environment(
        self, use: Use, rest: tuple[str, ...], function: FunctionType, place: str
    ) -> str:
        """Adds the variable of the environment that `use` reads, or refuses a computed name."""
        name = None
        if rest == ("get",):
            name = self._argument(use, 0, function, place)
        elif not rest:
            name = self._constant(use.key(), function, place)
        if not isinstance(name, str):
            return self.refuse(place, "which variables of the environment it reads")
        value = os.environ.get(name)
        self.entries[f"os.environ[{name}]"] = "unset" if value is None else digest(value)
        return "os.environ"

    def _constant(self, op: Op | None, function: FunctionType, place: str) -> object:
        """The value that an instruction loads, if that is known before the function runs."""
        if op is not None and op[0] == "LOAD_CONST":
            return op[2]
        if op is None or op[0] != "LOAD_GLOBAL":
            return MISSING
        value = _global(function, op[2])
        if type(value) in (str, int):
            self._constants.append((id(function.__globals__), op[2], place, self.under_hook))
        return value

    def _argument(self, use: Use, index: int, function: FunctionType, place: str) -> object:
        call = use.call()
        if call is None or index >= len(call.arguments):
            return MISSING
        return self._constant(call.arguments[index], function, place)


class _BuilderWithoutCachedResults(IdentityBuilder):
    def add_cached_results(self, cached: Any, place: str) -> None:
        pass

    def reads_only_arguments(self) -> bool:
        """Whether the code reaches nothing but functions: no variable, class or process state."""
        entries, unknown, trusted = self.finish()
        reads_state = any(name.startswith("os.environ[") or name.endswith("()") for name in entries)
        reads_data = any(
            type(value) is not CACHED_FUNCTION for _, value in self._variables.values()
        )
        return not (unknown or trusted or reads_state or reads_data or self._classes)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _global(function: FunctionType, name: str) -> object:
    found = function.__globals__.get(name, MISSING)
    if name == "__name__" and found == "__mp_main__":
        return "__main__"
    return (
        getattr(function, "__builtins__", vars(builtins)).get(name, MISSING)
        if found is MISSING
        else found
    )


def _cached_results(cached: Any) -> list[object]:
    """The arguments and results that a `functools.cache` holds. Only the collector lists them."""
    held: list[object] = []
    for item in gc.get_referents(cached):
        is_machinery = isinstance(item, type) and item.__module__ == "functools"
        if (
            is_machinery
            or item is cached.__wrapped__
            or item is vars(cached)
            or type(item) is object
        ):
            continue
        if type(item) is not dict:
            held.append(item)
        elif cached.cache_info().maxsize is None:  # The table from arguments to results.
            held += item.items()
        elif not any(type(link).__module__ == "functools" for link in item.values()):
            held.append(item)  # A result. The table of a bounded cache has only links to those.
    return held
