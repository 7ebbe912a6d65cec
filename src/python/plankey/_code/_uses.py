"""What a function gets from each variable, import and library call that it uses."""

from __future__ import annotations

import builtins
import contextlib
import enum
import functools
import importlib
import importlib.util
import os
import re
import sys
from types import FunctionType, ModuleType
from typing import Any

from plankey._origin import is_users_file
from plankey._rules import module_name

from . import _bytecode, _libraries, _logs, _outside, _settings, _usage
from ._bytecode import Import, Use, digest
from ._classes import HANDED_ON
from ._configs import MISSING
from ._instructions import Op
from ._reads import Reads
from ._values import CACHED_FUNCTION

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

# `"{0.name}".format(thing)` reads an attribute, and so does pandas' `query("n < @self.limit")`.
FORMATS = ("format", "format_map", "query", "eval")
FIELD = re.compile(r"\.(\w+)")


class Uses(Reads):
    def __init__(self, libraries: _libraries.Libraries, watched: bool) -> None:
        super().__init__(libraries, watched)
        self._late: set[str] = set()  # The user's modules that code imports when it runs.
        self._changed_results: set[int] = set()  # The caches whose results the code may change.
        # For each attribute that code reads: the first place that does, under a hook and outside.
        self._read: dict[tuple[str, bool], str] = {}
        # Whether some code may call the class of any object, as `type(self)()` does.
        self._may_construct = False
        # The globals that were taken for constants, by the id of their module and their name.
        self._constants: list[tuple[int, str, str, bool]] = []

    @property
    def imports_late(self) -> bool:
        """Whether code that has not been read may run."""
        return bool(self._late)

    def is_harmless(self, function: FunctionType, what: str) -> bool:
        """Whether it is known not to matter that `function` uses the library's function `what`."""
        return False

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
        if type(thing) is str and rest and rest[0] in FORMATS:
            self.treat_as_named(FIELD.findall(thing), place)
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
            self.library(name, place, is_pure=name == "builtins.globals")
            if self.recall(space := function.__globals__) is None:
                self.remember(space, label := self.label(f"the globals of {place}"))
                self.entries[label] = digest(self.namespace(space, label))
            self._computes_name(function, place)
            return True
        if name in ("importlib.import_module", "builtins.__import__") and self.watched:
            module = self._argument(use, 0, function, place)
            if isinstance(module, str) and module in sys.modules:
                self.add(f"the module {module}", sys.modules[module])
                return True
            if name == "importlib.import_module":
                self._imports_late("", place, is_seen=True)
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
        is_probe = before[0] == "LOAD_GLOBAL" and global_of(function, before[2]) is hasattr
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
        value = global_of(function, op[2])
        if type(value) in (str, int):
            self._constants.append((id(function.__globals__), op[2], place, self.under_hook))
        return value

    def _argument(self, use: Use, index: int, function: FunctionType, place: str) -> object:
        call = use.call()
        if call is None or index >= len(call.arguments):
            return MISSING
        return self._constant(call.arguments[index], function, place)


def global_of(function: FunctionType, name: str) -> object:
    found = function.__globals__.get(name, MISSING)
    if name == "__name__" and isinstance(found, str):
        return module_name(found)
    return (
        getattr(function, "__builtins__", vars(builtins)).get(name, MISSING)
        if found is MISSING
        else found
    )
