"""Starts at some objects, and follows their functions to all that those can reach."""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import gc
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Container
from types import CodeType, FunctionType, ModuleType
from typing import Any

from plankey._origin import is_users_file
from plankey._rules import module_name

from . import _bytecode, _instructions, _libraries, _logs, _outside, _settings, _state, _usage
from ._bytecode import Import, Use, digest
from ._classes import CONSTRUCTORS, HANDED_ON
from ._configs import MISSING
from ._identity import Identity
from ._instructions import Op
from ._reads import Reads
from ._values import CACHED_FUNCTION, is_constant

_MAX_FUNCTIONS = 5000
_GETENV = os.getenv

# Most of what code calls. Nothing can patch them, and they reach only their arguments.
_PLAIN_BUILTINS = {
    id(item): f"builtins.{name}"
    for name, item in vars(builtins).items()
    if (type(item) is type(len) or (type(item) is type and item is not type))
    and _libraries.name_of(item) == f"builtins.{name}"
    and _outside.is_pure(f"builtins.{name}")
    and f"builtins.{name}" not in _outside.COMPUTES_NAMES
}

# `"{0.name}".format(thing)` reads an attribute.
_FORMATS = ("format", "format_map")
_FIELD = re.compile(r"\.(\w+)")


class IdentityBuilder(Reads):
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
        self._late = set(before.late if before else ())
        self._results = dict(before.results if before else {})
        self._changed_results: set[int] = set()  # The caches whose results the code may change.
        self._caches: list[tuple[bool, Any, str]] = []
        self.followed: list[tuple[FunctionType, _bytecode.Scan]] = []
        """The functions whose code counts."""

        # For each attribute that code reads: the first place that does, under a hook and outside.
        self._read: dict[tuple[str, bool], str] = {}
        # Whether some code may call the class of any object, as `type(self)()` does.
        self._may_construct = False
        self._codes: dict[bool, set[CodeType]] = {False: set(), True: set()}  # By `under_hook`.
        self._functions = 0
        # The globals that were taken for constants, by the id of their module and their name.
        self._constants: list[tuple[int, str, str, bool]] = []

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
        )

    def _add_settings(self) -> None:
        """With no watcher to do so, finds what installed libraries may read."""
        from ._settings_text import settings_text

        search = _settings.Search(self.reached.values(), self.named)
        for module, paths in search.settings.items():
            self.entries[f"(the settings of {module})"] = settings_text(module, paths)
        for name in sorted(search.variables & os.environ.keys()):
            self.entries[f"os.environ[{name}]"] = digest(os.environ[name])
        # A class's methods lead to much that they never run, so those go by their names.
        called = [item for item in self.reached.values() if not isinstance(item, type)]
        for name, function in _settings.Search(called, ()).calls.items():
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
                self.text(_contents(cell), f"{label}.{name}") for name, cell in cells.items()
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
        if not scan.attributes.isdisjoint(_FORMATS):
            self.treat_as_named(_FIELD.findall(" ".join(scan.strings)), label)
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
                sources.append((function.__globals__, _global(function, use.name)))
            elif use.name in cells:
                sources.append((cells[use.name], _contents(cells[use.name])))
            if use.name != "__class__" or use.is_global:
                pieces += [self._use(use, *source, function, label) for source in sources]
        # What the code sets counts, so that a run which sets it is seen to change it.
        for is_global, name in sorted(scan.stores) if self.watched else ():
            holder = function.__globals__ if is_global else cells[name]
            held = _global(function, name) if is_global else _contents(cells[name])
            pieces.append(self.add_paths(holder, name, held, {(_usage.WRITTEN,)}))
        if "__class__" in cells and isinstance(owner := _contents(cells["__class__"]), type):
            pieces.append(self.class_text(owner, label))
        return pieces

    def reads_attribute(self, name: str, place: str) -> None:
        self._read.setdefault((name, self.under_hook), place)
        self.treat_as_named([name], place)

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
            if name not in sys.modules:
                if (spec := importlib.util.find_spec(top)) is None:
                    return MISSING
                files = [*(spec.submodule_search_locations or ()), spec.origin or ""]
                is_librarys = not (spec.has_location or files[1:]) or not is_users_file(files[0])
                if is_librarys and (self.watched or _outside.is_pure(name + ".x")):
                    importlib.import_module(name)
        except (ImportError, ValueError):
            return MISSING
        if item.is_global:
            return self._imports_late(name, place, is_seen=False)
        if sys.modules.get(name) is None or name in self._late:
            return self._imports_late(name, place, is_seen=self.watched)
        found: Any = sys.modules.get(name if item.is_from else top)
        for step in item.attributes:
            owner, found, inner = found, self._member(found, step, place), f"{name}.{step}"
            if (found is MISSING or inner in self._late) and hasattr(owner, "__path__"):
                if not (self.watched and name in _libraries.ALL):
                    return self._imports_late(inner, place, is_seen=self.watched)
                with contextlib.suppress(ImportError):
                    found = importlib.import_module(inner)
        return found

    def _imports_late(self, name: str, place: str, *, is_seen: bool) -> object:
        """A watcher sees the module's file read, if the import happens."""
        self._late.add(name)
        self.named.setdefault(HANDED_ON, place)
        self.computes_names = self.computes_names or place
        if not is_seen:
            self.refuse(place, f"the module {name}, which it imports late")
        return MISSING

    def _member(self, module: Any, name: str, place: str) -> object:
        found = _libraries.own_attributes(module)
        if name in found:
            return found[name]
        if "__getattr__" in found or type(module) is not ModuleType:
            if str(found.get("__name__")) in _libraries.ALL:
                with contextlib.suppress(RuntimeError):  # As `torch.classes` raises.
                    return getattr(module, name, MISSING)
            self.refuse(place, f"what the module {found.get('__name__')} computes for .{name}")
        return MISSING

    def _use(self, use: Use, holder: object, thing: Any, function: FunctionType, place: str) -> str:
        """The text for one use of a variable. `holder` is the namespace or cell that it is in."""
        if id(thing) in _PLAIN_BUILTINS:
            return _PLAIN_BUILTINS[id(thing)]
        name, rest = use.name, use.attributes
        # A watcher hooks the globals of loaded modules, and libraries' own references.
        is_hooked = holder is function or holder is vars(
            sys.modules.get(_libraries.module_of(function), builtins)
        )
        while rest and issubclass(type(thing), ModuleType):
            holder, name, is_hooked = vars(thing), rest[0], True
            thing, rest = self._member(thing, name, place), rest[1:]
        thing = _libraries.seen_through(thing)
        if type(thing) is str and rest and rest[0] in _FORMATS:
            self.treat_as_named(_FIELD.findall(thing), place)
        if (thing is os.environ or thing is _GETENV) and not self.watched:
            read = rest if thing is os.environ else ("get",)
            return self._environment(use, read, function, place)
        if issubclass(type(thing), ModuleType) and use.ops[use.end][0] == "STORE_ATTR":
            name = use.ops[use.end][2]
            held = self._member(thing, name, place)
            return self.add_paths(vars(thing), name, held, {(_usage.WRITTEN,)})
        if issubclass(type(thing), ModuleType):
            return self._probed(use, thing, function, place)
        if (known := self.stand_in(thing)) is not None:
            return known
        full = _libraries.name_of(thing, self.libraries) if callable(thing) else None
        if full is not None and not self.is_bound(thing):
            if self.is_harmless(function, full):
                return full
            if self._is_bounded_call(full, use, function, place):
                return self.library_object(full, place, thing, is_pure=True)
            if is_hooked and not issubclass(type(thing), type):
                self.note_held_method(thing, place)
                return self.library_object(full, place, thing)
        if issubclass(type(thing), type):
            return self._use_of_class(thing, full, rest, use, place)
        if full is not None or type(thing) is FunctionType:
            return self.text(thing, place)
        if type(thing) is CACHED_FUNCTION:
            call = None if rest else use.call()
            results = _usage.paths_from(use.code, call.end) if call else ()
            if not call or _usage.may_change(_usage.through_calls(function, results)):
                self._changed_results.add(id(thing))
        taken = len(use.attributes) - len(rest)
        paths = _usage.through_calls(function, _usage.paths_of_variable(use.code, use.start))
        is_past = all(path[:taken] == use.attributes[:taken] for path in paths)
        return self.add_paths(holder, name, thing, {p[taken:] for p in paths} if is_past else {()})

    def _use_of_class(
        self, cls: type, full: str | None, rest: tuple[str, ...], use: Use, place: str
    ) -> str:
        is_called = not rest and use.call() is not None
        if full is not None and rest and _outside.is_pure_method(f"{full}.{rest[0]}"):
            return self.library(full, place, is_pure=True)
        if full is not None and (is_called or rest) and not issubclass(cls, enum.Enum):
            # A new layer draws random weights, and a new config may refer to the environment.
            is_impure = is_called and full.startswith(("torch.nn.modules.", "omegaconf."))
            is_impure |= is_called and _settings.may_open_a_file(cls)
            self.library_object(
                full, place, cls, is_pure=False if is_impure and not self.watched else None
            )
        if not (is_called or rest):
            return self.text(cls, place)
        return self.class_text(cls, place, may_construct=is_called)

    def _is_bounded_call(self, name: str, use: Use, function: FunctionType, place: str) -> bool:
        """Whether this is one of the few library calls that are safe with the right arguments.

        It also notes what such a call can reach, such as the attribute that `getattr` names.
        """
        if name == "builtins.type":
            if use.attributes or use.makes_a_callee():
                self._note_construction(function)
            return True
        if name in ("builtins.globals", "builtins.eval", "builtins.exec") and self.watched:
            # A salt may stand for the text that is run, but not for the globals that it reads.
            if self.recall(space := function.__globals__) is None:
                self.remember(space, label := self.label(f"the globals of {place}"))
                self.entries[label] = digest(self.namespace(space, label))
            self._computes_name(function, place)
            return name == "builtins.globals"
        if name in ("importlib.import_module", "builtins.__import__") and self.watched:
            module = self._argument(use, 0, function, place)
            if isinstance(module, str) and module in sys.modules:
                self.add(f"the module {module}", sys.modules[module])
                return True
        if name == "dataclasses.replace":
            self._note_construction(function)
        elif name in ("typing.get_type_hints", "inspect.signature"):
            self.reads_attribute("__annotations__", place)
        elif name == "dataclasses.fields":
            read_types = functools.partial(self.reads_attribute, "__annotations__", place)
            self.when_named("type", read_types, computed=False)
        elif name in _outside.COMPUTES_NAMES:
            attribute = self._argument(use, 1, function, place) if name.endswith("attr") else None
            if isinstance(attribute, str):
                self.reads_attribute(attribute, place)
            else:
                self._computes_name(function, place)
            return True
        elif _outside.SEEDED.match(name):
            call = use.call()
            has_seed = call is not None and call.is_certain and any(call.arguments[:1])
            return has_seed and self._argument(use, 0, function, place) is not None
        elif _outside.CLOCKS.match(name) and not self.watched:
            return _logs.is_timer(use.code, use.end)
        elif name.startswith("torch.") and "rand" in name and not self.watched:
            return "generator" in _bytecode.scan(use.code).strings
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
        entries = (identity := self.finish()).entries
        reads_state = any(name.startswith("os.environ[") or name.endswith("()") for name in entries)
        reads_data = any(
            type(item) is not CACHED_FUNCTION for _, (_, item) in self._variables.values()
        )
        is_open = identity.unknown or identity.trusted or self._classes or self.reached
        return not (is_open or reads_state or reads_data)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _global(function: FunctionType, name: str) -> object:
    found = function.__globals__.get(name, MISSING)
    if name == "__name__" and isinstance(found, str):
        return module_name(found)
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
