"""Starts at some objects, and follows their functions to all that those can reach."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Container
from types import CodeType, FunctionType
from typing import Any

from . import _bytecode, _instructions, _libraries, _logs, _outside, _settings, _state, _usage
from ._bytecode import cell_contents, digest
from ._classes import CONSTRUCTORS, HANDED_ON
from ._configs import MISSING
from ._identity import Identity
from ._uses import FIELD, FORMATS, Uses, global_of
from ._values import CACHED_FUNCTION, is_constant

_MAX_FUNCTIONS = 5000


class IdentityBuilder(Uses):
    """Identifies several things at once: `add` each, then `finish`.

    libraries: further modules whose functions and classes count by name, and whose settings are not
        looked for. The caller must know what they depend on, and that they are unpatched.
    read: modules of installed libraries whose code is read, as the user's is.
    watched: a `Watch` sees the run, so files, the environment and libraries' calls are left to it.
    before: the identity of the same things from before a run, to be compared with this one.
    """

    def __init__(
        self,
        libraries: Container[str] = (),
        *,
        read: Container[str] = (),
        watched: bool = False,
        before: Identity | None = None,
    ) -> None:
        super().__init__(_libraries.Libraries(libraries, read), watched)
        self._late.update(before.late if before else ())
        self._results = dict(before.results if before else {})
        self._caches: list[tuple[bool, Any, str]] = []
        self.followed: list[tuple[FunctionType, _bytecode.Scan]] = []
        """The functions whose code counts."""

        self._codes: dict[bool, set[CodeType]] = {False: set(), True: set()}  # By `under_hook`.
        self._functions = 0

    def follow_all(self) -> None:
        """Follows all that has been added, and all that it leads to."""
        while True:
            self._run_tasks()
            if self._may_construct:
                for found in list(self._classes.values()):
                    if not self.only_named_members(found.cls):
                        self._follow_constructors(found)
            if (self.reached or "scipy" in self._packages) and HANDED_ON not in self.named:
                self.named[HANDED_ON] = "a library"
                continue
            self._add_what_is_read(and_the_rest=False)
            if not (self._tasks or self.watched):  # The caller's own code may read any attribute.
                self._add_what_is_read(and_the_rest=True)
            while self._caches and not self._tasks:
                self.under_hook, *cache = self._caches.pop(0)
                self._add_results(*cache)
            if not self._tasks:
                return

    def finish(self) -> Identity:
        self.follow_all()
        self._refuse_unbounded()
        if self.reached and not self.watched:
            self._add_settings()
        for found in self._classes.values():
            self.entries[found.label] = digest(repr(sorted(found.members.items())))
        for name in ("__doc__", "__module__", "__annotations__"):
            if name in self.named and self._is_read(name):
                notes = [(label, getattr(thing, name, None)) for label, thing in self._defined]
                self.entries[name] = digest(repr(notes).replace("__mp_main__", "__main__"))
        if (self._loggers or "logging" in self._packages) and any(
            map(self._is_read, _state.TESTS_LEVEL)
        ):
            modules = [_libraries.module_of(function) for function, _ in self.followed]
            levels = _state.levels([*self._loggers, *modules, *self.named])
            self.entries["the levels of loggers"] = digest(repr(levels))
        if self._is_read("parse_args") or self._is_read("parse_known_args"):
            self.entries["sys.argv"] = digest(repr(sys.argv[1:]))
        if self.followed:
            self.entries["(python)"] = str(sys.implementation.cache_tag)
        return Identity(
            self.entries,
            [item for item, is_trusted in self._is_trusted.items() if not is_trusted],
            [item for item, is_trusted in self._is_trusted.items() if is_trusted],
            self._codes[True] - self._codes[False],
            [found.cls for found in self._classes.values()],
            self._late,
            list(self.reached.values()),
            self.named,
            self.texts,
            self._results,
            {key[0] for key in self._seen},
            {name for _, scan in self.followed for name in scan.sets} - self._readers.keys(),
            self.strings,
        )

    def _add_settings(self) -> None:
        """With no watcher to do so, finds what installed libraries may read."""
        from ._settings_text import settings_text

        search = _settings.Survey(self.reached.values(), self.named)
        for module, paths in search.settings.items():
            self.entries[f"(the settings of {module})"] = settings_text(module, paths)
        for name in sorted(search.variables & os.environ.keys()):
            self.entries[f"os.environ[{name}]"] = digest(os.environ[name])
        # A class's methods lead to much that they never run, so those go by their names.
        called = [item for item in self.reached.values() if not isinstance(item, type)]
        for name, function in _settings.Survey(called, (), for_calls=True).calls.items():
            if _outside.FILES.match(name):
                what = f"what {name.removeprefix('builtins.')} gives"
                self.refuse(function.__qualname__, what, under_hook=bool(self._codes[True]))

    def _refuse_unbounded(self) -> None:
        """Refuses what can only be judged once all code has been read.

        One function may make a path, and another call `read_text`; or one may take a global for a
        constant, and another set it. They can be met in either order.
        """
        if self.reached:  # Libraries have their own dates.
            self._unbounded_attributes |= _outside.DATES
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
        self._caches.append((self.under_hook, cached, place))

    def _add_results(self, cached: Any, place: str) -> None:
        """Adds the results that a `functools.cache` holds, unless the arguments alone decide them.

        It keeps serving a result from before a global changed, or one that was edited since.
        """
        held = _cached_results(cached) if cached.cache_info().currsize else []
        if id(cached) not in self._changed_results:
            # What a run has added is no effect: it is just worked out again when it is next needed.
            held = self._results.setdefault(id(cached), held)
        if held and is_constant(tuple(held)):
            alone = _BuilderWithoutCachedResults(self.libraries.also)
            alone.add(place, cached.__wrapped__)
            held = [] if alone.reads_only_arguments() else held
        if held:
            self.add(f"{place} holds", held)

    def function(self, function: FunctionType, place: str) -> str:
        if _libraries.is_own_function(function, self.libraries):
            self.note_held_method(function, place)
        if (name := _libraries.name_of(function, self.libraries)) is not None:
            return self.held_function(name, place, function)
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
            name = f"{_libraries.module_of(function)}.{code.co_name}"
            pieces = [self.library_object(name, label, function)]
            pieces += [
                self.text(cell_contents(cell, MISSING), f"{label}.{name}")
                for name, cell in cells.items()
            ]
        else:
            self._defined.append((label, function))
            pieces = self._body(function, label, cells)
        given = function.__defaults__, function.__kwdefaults__
        pieces.append(function.__name__)
        if function.__defaults__ or function.__kwdefaults__:
            pieces.append(self.text(given, f"the defaults of {label}"))
        for name, item in vars(function).items():
            if name not in ("__signature__", "__wrapped__") or self._is_read(name):
                pieces += [name, self.text(item, f"{label}.{name}")]
        if "__wrapped__" in vars(function):
            place = f"{label}.__wrapped__"
            self.when_named("__wrapped__", lambda: self.add(place, vars(function)["__wrapped__"]))
        self.entries[label] = digest("\n".join(pieces))

    def _body(self, function: FunctionType, label: str, cells: dict[str, Any]) -> list[str]:
        """The pieces of text for a function: its bytecode, and each outside variable it uses."""
        if not _instructions.KNOWN_PYTHON:
            latest = ".".join(map(str, _instructions.LATEST_PYTHON))
            raise self.too_much(label, f"the bytecode of a Python later than {latest}")
        scan = _bytecode.scan(function.__code__)
        self.followed.append((function, scan))
        self._codes[self.under_hook].add(function.__code__)
        for name in sorted(scan.attributes):
            self.named.setdefault(name, label)
            self._readers.setdefault(name, []).append(function)
            if name not in _outside.DATES or not _logs.is_only_a_timer(function.__code__, name):
                self._read.setdefault((name, self.under_hook), label)
        self.treat_as_named([*scan.strings, *scan.sets], label)
        self.texts.update(scan.strings)
        if not scan.attributes.isdisjoint(FORMATS):
            self.treat_as_named(FIELD.findall(" ".join(scan.strings)), label)
        if not scan.attributes.isdisjoint(("__dict__", "__getattribute__", "__setattr__")):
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
                sources.append((function.__globals__, global_of(function, use.name)))
            elif use.name in cells:
                sources.append((cells[use.name], cell_contents(cells[use.name], MISSING)))
            if use.name != "__class__" or use.is_global:
                pieces += [self._use(use, *source, function, label) for source in sources]
        for name in _usage.named_in_queries(function.__code__):
            held = global_of(function, name)
            pieces.append(self.add_paths(function.__globals__, name, held, {()}))
        # What the code sets counts, so that a run which sets it is seen to change it.
        for is_global, name in sorted(scan.stores) if self.watched else ():
            holder = function.__globals__ if is_global else cells[name]
            held = global_of(function, name) if is_global else cell_contents(cells[name], MISSING)
            pieces.append(self.add_paths(holder, name, held, {(_usage.WRITTEN,)}))
        if "__class__" in cells and isinstance(owner := cell_contents(cells["__class__"]), type):
            pieces.append(self.class_text(owner, label))
        return pieces


class _BuilderWithoutCachedResults(IdentityBuilder):
    def add_cached_results(self, cached: Any, place: str) -> None:
        pass

    def reads_only_arguments(self) -> bool:
        """Whether the code reaches nothing but functions: no variable, class or process state."""
        entries = (identity := self.finish()).entries
        reads_state = any(name.startswith("os.environ[") or name.endswith("()") for name in entries)
        reads_data = any(
            type(item) is not CACHED_FUNCTION for _, (_, item) in self._variables.values()
        )
        is_open = identity.unknown or identity.trusted or self._classes or self.reached
        return not (is_open or reads_state or reads_data)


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
