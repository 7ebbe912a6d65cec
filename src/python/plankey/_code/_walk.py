"""Follows functions and classes to all that they can reach."""

from __future__ import annotations

import builtins
import collections
import enum
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Container, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from plankey._core import InvalidError
from plankey._rules import class_name

from . import _bytecode, _libraries
from ._bytecode import Import, Op, Use, digest
from ._values import MISSING, Values, is_native_enum

_MAX_FUNCTIONS = 5000
_MAX_IN_PACKAGE = 500

_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")

# What Python notes in a class. It follows from the rest, or is a position, or comes and goes.
BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__qualname__", "__doc__", "__firstlineno__"}
    | {"__static_attributes__", "__annotations__", "__abstractmethods__", "_abc_impl"}
    | {"__slotnames__", "__orig_bases__", "__parameters__", "__dataclass_params__"}
    | {"__protocol_attrs__", "__non_callable_proto_members__", "__type_params__"}
    | {"__init_subclass__", "__set_name__", "__subclasshook__", "__plankey__", "__del__"}
)


class Unknown(NamedTuple):
    """Something that behaviour depends on, and that cannot be identified."""

    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.what} in {self.place}"


class Unidentified(InvalidError):
    def __init__(self, unknown: Unknown) -> None:
        super().__init__(unknown)
        self.unknown = unknown
        self.path = unknown.place

    def __str__(self) -> str:
        return f"{self.path}: cannot identify {self.unknown.what}"


class Identity(NamedTuple):
    entries: dict[str, str]
    """Short text for each function, class and setting, under its name."""

    unknown: list[Unknown]
    """What is missing from the entries, and no hook vouches for."""

    trusted: list[Unknown]
    """What is missing from the entries, and a hook vouches for."""

    def value(self) -> dict[str, str]:
        """The entries. Raises Unidentified unless they tell all."""
        if self.unknown:
            raise Unidentified(self.unknown[0])
        return self.entries


class _Class:
    def __init__(self, cls: type, label: str, hooked: bool) -> None:
        self.cls = cls
        self.label = label
        self.hooked = hooked
        self.is_built = False
        self.members: dict[str, str] = {}


class Walk(Values):
    """Identifies several things at once: `add` each, then `finish`.

    libraries: the names of modules whose functions and classes count by name. Whoever passes them
        answers for what they read, and for their being as shipped: see `Survey`.
    """

    def __init__(self, libraries: Container[str] = ()) -> None:
        super().__init__(libraries)
        self.mentioned: dict[str, str] = {}
        """Each attribute that the code may read, with the first place that names it."""

        self.computes_names = ""
        """The first place that reads an attribute by a computed name."""

        self.followed: list[tuple[FunctionType, _bytecode.Scan]] = []
        """The functions whose code counts."""

        self._read: dict[str, str] = {}
        self._watched = set(_libraries.UNBOUNDED_ATTRIBUTES)
        self._rebuilds = False
        self._functions = 0
        self._in_package: collections.Counter[str] = collections.Counter()
        self._classes: dict[tuple[int, bool], _Class] = {}
        self._variables: dict[tuple[int, str, bool], tuple[str, object]] = {}
        self._defined: list[tuple[str, Any]] = []
        self._tasks: collections.deque[tuple[bool, Callable[[], None]]] = collections.deque()
        self._offers: dict[tuple[str, bool], list[tuple[bool, Callable[[], None]]]] = {}

    def is_partial(self, cls: type) -> bool:
        """Whether only those methods of the class can run that some code names."""
        return False

    def is_rationed(self, package: str) -> bool:
        """Whether the walk gives up on an installed package that keeps leading further."""
        return not _libraries.is_library(package)

    def route_to(self, cls: type, name: str) -> tuple[str, bool]:
        """The name that leads to a partial class's member, and whether a computed one may."""
        return name, True

    def is_excused(self, function: FunctionType, what: str) -> bool:
        """Whether the function's use of a library's `what` is known not to matter."""
        return False

    def add(self, place: str, thing: Any) -> None:
        self.entry(self.label(place), thing)

    def mention(self, names: Iterable[str], place: str) -> None:
        """Says that code outside the walk may read these attributes."""
        self.mentioned = dict.fromkeys(names, place) | self.mentioned

    def offer(self, name: str, task: Callable[[], None], *, computed: bool = True) -> None:
        """Runs the task if any code names this attribute or, with `computed`, computes a name."""
        self._offers.setdefault((name, computed), []).append((self.hooked, task))

    def settle(self) -> None:
        """Follows all that has been reached."""
        while True:
            while self._tasks:
                self.hooked, task = self._tasks.popleft()
                task()
            for name, computed in list(self._offers):
                if name in self.mentioned or (computed and self.computes_names):
                    self._tasks += self._offers.pop((name, computed))
            if self._rebuilds:
                for found in list(self._classes.values()):
                    if not self.is_partial(found.cls):
                        self._build(found)
            if not self._tasks:
                self.hooked = False
                return

    def finish(self) -> Identity:
        self.settle()
        for found in self._classes.values():
            self.entries[found.label] = digest(repr(sorted(found.members.items())))
        for name in ("__doc__", "__module__", "__annotations__"):
            if name in self._read:
                notes = [(label, getattr(thing, name, None)) for label, thing in self._defined]
                self.entries[name] = digest(repr(notes).replace("__mp_main__", "__main__"))
        if self.followed:
            self.entries["(python)"] = str(sys.implementation.cache_tag)
        unknown = [Unknown(*item) for item, hooked in self.refusals.items() if not hooked]
        trusted = [Unknown(*item) for item, hooked in self.refusals.items() if hooked]
        return Identity(self.entries, unknown, trusted)

    def too_much(self, place: str, what: str) -> Exception:
        return Unidentified(Unknown(place, what))

    def _later(self, task: Callable[[], None]) -> None:
        self._tasks.append((self.hooked, task))

    # Functions

    def function(self, function: FunctionType, place: str) -> str:
        name = _libraries.name_of(function, self.libraries)
        if name is not None:
            return self.library(name, place)
        package = _libraries.installed_package(function)
        if package is not None and self.is_rationed(package):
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
        if _libraries.is_own_function(function, self.libraries):
            # A library made this function, as a decorator does. Only what it was given is new.
            parts = [self.library(f"{_libraries.home(function)}.{code.co_name}", label)]
            parts += [self.text(_contents(cell), f"{label}.{name}") for name, cell in cells.items()]
        else:
            self._defined.append((label, function))
            parts = self._body(function, label, cells)
        given = function.__defaults__, function.__kwdefaults__
        parts += [function.__name__, self.text(given, f"the defaults of {label}")]
        for name, item in vars(function).items():
            if name not in ("__signature__", "__wrapped__") or name in self._read:
                parts += [name, self.text(item, f"{label}.{name}")]
        if "__wrapped__" in vars(function):
            place = f"{label}.__wrapped__"
            self.offer("__wrapped__", lambda: self.add(place, vars(function)["__wrapped__"]))
        self.entries[label] = digest("\n".join(parts))

    def _body(self, function: FunctionType, label: str, cells: dict[str, Any]) -> list[str]:
        if not _bytecode.KNOWN_PYTHON:
            raise self.too_much(label, "the bytecode of a Python later than 3.13")
        scan = _bytecode.scan(function.__code__)
        self.followed.append((function, scan))
        for name in sorted(scan.attributes):
            self._reads(name, label)
        for word in scan.words:
            self.mentioned.setdefault(word, label)
        if "__dict__" in scan.attributes or "__getattribute__" in scan.attributes:
            self._computes_name(function, label)
        calls_constructor = "__init__" in scan.attributes and function.__name__ not in _CONSTRUCTORS
        if scan.rebuilds or calls_constructor:
            self._rebuild(function)
        imported: dict[str, list[object]] = {}
        for item in scan.imports:
            imported.setdefault(item.variable, []).append(self._import(item, function, label))

        parts = [scan.digest]
        for use in scan.uses:
            sources: list[tuple[object, object]] = [
                (function, item) for item in imported.get(use.name, ())
            ]
            if use.is_global:
                sources.append((function.__globals__, _global(function, use.name)))
            elif use.name in cells:
                sources.append((cells[use.name], _contents(cells[use.name])))
            if use.name != "__class__" or use.is_global:
                parts += [self._use(use, *source, function, label) for source in sources]
        if "__class__" in cells and isinstance(owner := _contents(cells["__class__"]), type):
            parts.append(self.kind(owner, label))
        return parts

    def _reads(self, name: str, place: str) -> None:
        self._read.setdefault(name, place)
        self.mentioned.setdefault(name, place)
        if name in self._watched:
            self.refuse(place, f"what .{name} gives")

    def _computes_name(self, function: FunctionType, place: str) -> None:
        if not self.is_excused(function, "builtins.getattr"):
            self.computes_names = self.computes_names or place

    def _rebuild(self, function: FunctionType) -> None:
        self._rebuilds |= not self.is_excused(function, "builtins.type")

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
                return getattr(module, name, MISSING)
            self.refuse(place, f"what the module {found.get('__name__')} computes for .{name}")
        return MISSING

    def _use(self, use: Use, holder: object, thing: Any, function: FunctionType, place: str) -> str:
        name, rest = use.name, use.attributes
        while rest and issubclass(type(thing), ModuleType):
            holder, name, rest = vars(thing), rest[0], rest[1:]
            thing = self._member(thing, name, place)
        thing = _libraries.unrouted(thing)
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
            if self.is_excused(function, full):
                return full
            if self._is_bounded_call(full, use, function, place):
                return self.library(full, place, is_pure=True)
        if issubclass(type(thing), type):
            is_called = not rest and use.call() is not None
            if full is not None and (is_called or rest):
                is_random = is_called and full.startswith("torch.nn.modules.")
                self.library(full, place, is_pure=False if is_random else None)
            if not (is_called or rest):
                return self.text(thing, place)
            return self.kind(thing, place, is_built=is_called)
        if full is not None or type(thing) is FunctionType:
            return self.text(thing, place)
        key = id(holder), name, self.hooked
        if key not in self._variables or self._variables[key][1] is not thing:
            label = self.label(name)
            self._variables[key] = label, thing
            self.entry(label, thing)
        return "@" + self._variables[key][0]

    def _is_bounded_call(self, name: str, use: Use, function: FunctionType, place: str) -> bool:
        """Looks at the arguments of the few library calls whose reach depends on them."""
        if name == "builtins.type":
            if use.attributes or (use.call() is not None and use.makes_a_callee()):
                self._rebuild(function)
            return True
        if name == "dataclasses.replace":
            self._rebuild(function)
        elif name in _libraries.COMPUTES_NAMES:
            attribute = _argument(use, 1, function) if name.endswith("attr") else None
            if isinstance(attribute, str):
                self._reads(attribute, place)
            else:
                self._computes_name(function, place)
            return True
        elif _libraries.SEEDED.match(name):
            return type(_argument(use, 0, function)) is int
        return False

    def _probed(self, use: Use, module: Any, function: FunctionType, place: str) -> str:
        """A module as a value. Only `hasattr(module, "name")` is bounded."""
        before, (after, _, name) = use.ops[use.start - 1], use.ops[use.end]
        is_probe = before[0] == "LOAD_GLOBAL" and _global(function, before[2]) is hasattr
        is_last = "CALL" in use.ops[use.end + 1][0] if after == "LOAD_CONST" else False
        if is_probe and is_last and isinstance(name, str):
            return repr(self._member(module, name, place) is not MISSING)
        return self.text(module, place)

    def _environment(
        self, use: Use, rest: tuple[str, ...], function: FunctionType, place: str
    ) -> str:
        name = None
        if rest == ("get",):
            name = _argument(use, 0, function)
        elif not rest:
            name = _constant(use.key(), function)
        if not isinstance(name, str):
            return self.refuse(place, "which variables of the environment it reads")
        value = os.environ.get(name)
        self.entries[f"os.environ[{name}]"] = "unset" if value is None else digest(value)
        return "os.environ"

    # Classes

    def kind(self, cls: type, place: str, *, is_built: bool = False, is_value: bool = False) -> str:
        if (known := self.stand_in(cls)) is not None:
            return known
        name = _libraries.name_of(cls, self.libraries)
        if name is not None:
            return self._library_class(cls, name, place, is_value)
        found = self._classes.get((id(cls), False)) or self._classes.get((id(cls), self.hooked))
        if found is None:
            found = _Class(cls, self.label(cls.__qualname__), self.hooked)
            self._classes[id(cls), self.hooked] = found
            self._defined.append((found.label, cls))
            self._later(lambda: self._follow_class(found))
        if is_built:
            self._build(found)
        return "@" + found.label

    def _library_class(self, cls: type, name: str, place: str, is_value: bool) -> str:
        # Code that holds one of PyTorch's classes without calling it is testing for it.
        is_inert = is_value and name.startswith("torch.")
        is_inert |= issubclass(cls, (BaseException, enum.Enum)) or is_native_enum(cls)
        self.library(name, place, is_pure=is_inert or None)
        if self.recall(cls) is None:
            self.remember(cls, name)
            for method in sorted(_libraries.unbounded_methods(cls) - self._watched):
                self._watched.add(method)
                if method in self._read:
                    self._reads(method, self._read[method])
            for base in cls.__mro__:
                if (
                    not base.__flags__ & _libraries.IMMUTABLE
                    and base.__module__ not in self.libraries
                ):
                    self._add_patches(base)
        return name

    def _add_patches(self, cls: type) -> None:
        for name, member in vars(cls).items():
            inner = member.fget if type(member) is property else member
            for layer in _libraries.layers(inner) if callable(inner) else ():
                if type(layer) is FunctionType:
                    module = _libraries.home(layer)
                    is_own = _libraries.is_library(module) or module.startswith("namedtuple_")
                else:
                    is_own = not type(layer).__module__.startswith("unittest")
                place = f"{class_name(cls)}.{name}"
                if not is_own and name not in BOOKKEEPING and place not in self.entries:
                    self.add(place, member)

    def _follow_class(self, found: _Class) -> None:
        cls, label = found.cls, found.label
        if is_native_enum(cls):
            found.members = {name: str(int(item)) for name, item in cls.__members__.items()}  # type: ignore[attr-defined]
            return
        if _libraries.native_base(cls) is cls:
            self.refuse(label, f"the native class {class_name(cls)}")
            return
        is_partial = self.is_partial(cls)
        bases = [
            self.kind(base, label, is_value=is_partial) for base in (type(cls), *cls.__bases__)
        ]
        found.members["(bases)"] = ",".join(bases)
        members = dict(vars(cls))
        if issubclass(cls, enum.Enum):
            members = {k: v for k, v in members.items() if _is_enum_code(cls, k, v)}
            values = [(name, _enum_data(item)) for name, item in cls.__members__.items()]
            found.members["(members)"] = self.text(values, label)
        if "__dataclass_fields__" in members:
            fields = members.pop("__dataclass_fields__").values()
            kept = [
                (field.name, field.init, field.compare, dict(field.metadata)) for field in fields
            ]
            found.members["(fields)"] = self.text(kept, label)
        for name, member in members.items():
            if name in _CONSTRUCTORS:
                code = getattr(getattr(member, "__func__", member), "__code__", None)
                if code is not None and not is_partial:
                    found.members.setdefault(name, _bytecode.scan(code).digest)
            elif name not in BOOKKEEPING:
                self._add_member(found, name, member, is_partial)

    def _add_member(self, found: _Class, name: str, member: Any, is_partial: bool) -> None:
        def follow() -> None:
            place = f"{found.label}.{name}"
            if type(member) in (FunctionType, property, staticmethod, classmethod):
                found.members[name] = self.text(member, place)
            else:
                self.add(place, member)

        route, computed = self.route_to(found.cls, name) if is_partial else (name, True)
        if is_partial and (name == "__call__" or not name.startswith("__")):
            self.offer(route, follow, computed=computed)
        else:
            follow()
        if type(member) is classmethod:
            # It may call its class, or a subclass.
            self.offer(route, lambda: self._build_family(found.cls), computed=computed)

    def _build_family(self, cls: type) -> None:
        for other in list(self._classes.values()):
            if cls in other.cls.__mro__:
                self._build(other)

    def _build(self, found: _Class) -> None:
        """Follows the constructors. For an existing object, its attributes show what they did."""
        if found.is_built:
            return
        found.is_built = True

        def follow() -> None:
            for name in _CONSTRUCTORS:
                if name in vars(found.cls) and not issubclass(found.cls, enum.Enum):
                    found.members[name] = self.text(vars(found.cls)[name], f"{found.label}.{name}")
            for base in found.cls.__bases__:
                self.kind(base, found.label, is_built=True)

        if _libraries.native_base(found.cls) is not found.cls:
            self._tasks.append((found.hooked, follow))


def _is_enum_code(cls: type[enum.Enum], name: str, member: object) -> bool:
    """Whether the class's own body put this there, beside its members."""
    is_internal = name.startswith("_") and name.endswith("_")
    if is_internal and type(inner := getattr(member, "__func__", member)) is FunctionType:
        return not _libraries.is_own_function(inner)
    return not is_internal and name not in cls.__members__


def _enum_data(member: enum.Enum) -> dict[str, object]:
    notes = ("_name_", "__objclass__", "_sort_order_", "_inverted_")
    return {name: item for name, item in vars(member).items() if name not in notes}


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


def _constant(op: Op | None, function: FunctionType) -> object:
    """The value that an instruction loads, if that is known before the function runs."""
    if op is not None and op[0] == "LOAD_CONST":
        return op[2]
    if op is not None and op[0] == "LOAD_GLOBAL":
        return _global(function, op[2])
    return MISSING


def _argument(use: Use, index: int, function: FunctionType) -> object:
    call = use.call()
    if call is None or index >= len(call.arguments):
        return MISSING
    return _constant(call.arguments[index], function)
