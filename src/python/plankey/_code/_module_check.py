"""Tells whether a library's modules, as loaded, are what their files define."""

from __future__ import annotations

import enum
import functools
import importlib.util
import itertools
import operator
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, GenericAlias, ModuleType, UnionType
from typing import Any

from . import _bytecode, _libraries
from ._classes import BOOKKEEPING
from ._configs import MISSING
from ._instructions import nested

_NOTES = BOOKKEEPING | {"__dataclass_fields__", "__match_args__", "__slots__", "__hash__"}
_LEFT_BY_USE = {"__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__"}
_MAKES_ANNOTATIONS = ("__annotate__", "__annotate_func__")  # From Python 3.14.
_GENERATORS = ("enum", "dataclasses", "reprlib", "typing", "typing_extensions", "collections")
_FUNCTION_FIELDS = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
_IS_FUNCTION = 0x2  # The flag that the body of a class lacks.


class _Package:
    """Contains the names of a package's modules, and those of the libraries that all code uses."""

    def __init__(self, module: str) -> None:
        self._top = module.partition(".")[0]

    def __contains__(self, module: object) -> bool:
        return str(module).partition(".")[0] == self._top or _libraries.is_core(str(module))


class ModuleCheck:
    """One module, compared with the code that its file compiles to.

    Making one reads the file. After that `refresh` takes microseconds, unless something changed.
    """

    patches: dict[str, Any]
    """By full name, each function, class or method that is not the one that the file defines or
    imports, with what stands in its place. It includes what the module calls through another, as
    in `torch.empty`."""

    data: dict[str, Any]
    """By full name, what only running the file could check: constants, attributes of classes,
    bases, the values of enums and the defaults of functions."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self._package = _Package(module.__name__)
        try:
            self._body = module.__spec__.loader.get_code(module.__name__)  # type: ignore[union-attr]
        except (AttributeError, ImportError, OSError, SyntaxError):
            self._body = None
        self._codes = list(_functions_in(self._body))
        self._imports: dict[str, list[_bytecode.Import]] = {}
        for item in _bytecode.imports(self._body) if self._body else ():
            self._imports.setdefault(item.variable, []).append(item)
        self._inspect()

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """Every name and text constant in the module's functions: all that they may look up."""
        found: set[str] = set()
        for code in self._codes:
            found.update(code.co_names, [item for item in code.co_consts if type(item) is str])
        return frozenset(found)

    def refresh(self) -> bool:
        """Brings `patches` and `data` up to date. Returns whether anything was rebound."""
        is_same = all(map(operator.is_, self._details(), self._before))
        if is_same and all(map(_holds_the_same, self._spaces, self._copies)):
            return False
        self._inspect()
        return True

    def _details(self) -> list[object]:
        return [
            *itertools.chain.from_iterable(map(_FUNCTION_FIELDS, self._functions)),
            *[space.get(name) for space, name in self._used_from_modules],
            *[cls.__bases__ for cls in self._classes],
        ]

    def _inspect(self) -> None:
        self.patches, self.data = {}, {}
        self._spaces: list[Mapping[str, Any]] = []
        self._functions: list[FunctionType] = []
        self._classes: list[type] = []
        self._used_from_modules: list[tuple[Mapping[str, Any], str]] = []
        if self._body is None:
            self.patches[self.module.__name__] = self.module
        else:
            self._namespace(self.module, self._body, self.module.__name__)
            self._calls_through_modules()
        self._before = self._details()
        self._copies = [dict(space) for space in self._spaces]

    def _namespace(self, owner: Any, body: CodeType, prefix: str) -> None:
        space = vars(owner)
        self._spaces.append(space)
        is_module = owner is self.module
        defined: dict[str, list[CodeType]] = {}
        for code in nested(body):
            name = code.co_name
            if not is_module and name.startswith("__") and not name.endswith("__"):
                name = f"_{owner.__name__.lstrip('_')}{name}"
            if name not in _MAKES_ANNOTATIONS:
                defined.setdefault(name, []).append(code)
        for name, item in space.items():
            place = f"{prefix}.{name}"
            if is_module and name in self._imports and self._is_imported(name, item, place):
                continue
            if name in defined:
                is_shipped = self._is_defined(item, defined[name], place)
            elif (
                (is_module and name.startswith("__"))
                or name in _MAKES_ANNOTATIONS
                or (name in _NOTES and not callable(item))
                or (not is_module and self._is_generated(owner, name, item, place))
            ):
                continue
            elif is_module and name in self._imports:
                is_shipped = False
            elif _is_annotation(item):
                continue
            else:
                is_assigned = name in body.co_names or self._is_made_here(item)
                is_shipped = not _is_code(item) or (is_assigned and self._is_own(item))
                self.data[place] = item
            if not is_shipped:
                self.patches[place] = item
                self.data.pop(place, None)
        if not is_module:
            for name in sorted(defined.keys() - space.keys()):
                if not name.startswith("<"):
                    self.patches[f"{prefix}.{name}"] = MISSING

    def _is_imported(self, name: str, item: Any, place: str) -> bool:
        for source in self._imports[name]:
            last = source.attributes[-1] if source.attributes else source.module.partition(".")[0]
            origin = importlib.util.resolve_name(
                "." * source.level + source.module, self.module.__package__
            )
            exported = vars(sys.modules.get(origin, sys)).get(last)
            is_named = str(getattr(item, "__name__", "")).rpartition(".")[2] == last
            if isinstance(item, ModuleType) or _is_annotation(item):
                is_right = exported is item or is_named
            elif not _is_code(item):
                is_right = source.is_from and not _is_code(exported)
                self.data[place] = item
            elif self._is_own(item) or self._is_from(item, origin):
                is_right = source.is_from and (exported is item or is_named)
            else:
                # A class that the package passes on from another.
                is_right = isinstance(item, type) and exported is item and is_named
                self.data[place] = item
            if is_right:
                return True
        return False

    def _is_made_here(self, item: Any) -> bool:
        """Whether it is a function nested in one of the module's, as a class decorator adds."""
        if type(item) is not FunctionType or item.__globals__ is not vars(self.module):
            return False
        return any(item.__code__ in nested(code) for code in self._codes)

    def _is_from(self, item: Any, module: str) -> bool:
        """Whether it belongs to the package that it was imported from."""
        return self._is_own(item, _Package(module))

    def _is_own(self, item: Any, package: _Package | None = None) -> bool:
        """Whether it, and each decorator around it, comes from the package or from a library."""
        package = package or self._package
        for layer in _libraries.layers(item):
            if type(layer) is FunctionType:
                if not _libraries.is_own_function(layer, package):
                    return False
                module = _libraries.module_of(layer)
            elif isinstance(layer, type):
                module = layer.__module__
            elif type(layer) is property:
                return self._is_own(layer.fget, package)
            elif _libraries.compiled_base(type(layer)) is type(layer):
                # A partial or a bound method holds more than its type says.
                if hasattr(layer, "func") or type(layer).__name__ == "method":
                    return False
                continue
            else:
                module = type(layer).__module__
            # A mock or a functools wrapper runs other code, unlike those modules' own functions.
            may_wrap = module.startswith(("unittest", "functools"))
            if module not in package or (may_wrap and _libraries.name_of(layer) is None):
                return False
        return True

    def _is_defined(self, item: Any, codes: list[CodeType], place: str) -> bool:
        if isinstance(item, type):
            bodies = [code for code in codes if not code.co_flags & _IS_FUNCTION]
            # A package may give its own name to a class that it exports, as with DTensor.
            is_from_here = f"{self.module.__name__}.".startswith(f"{item.__module__}.")
            has_name = f"{self.module.__name__}.{item.__qualname__}" == place
            if not (bodies and is_from_here and has_name):
                return False
            self._classes.append(item)
            self.data[f"{place}.__bases__"] = item.__bases__
            self._namespace(item, bodies[-1], place)
            return True
        if isinstance(item, property):
            pieces = [piece for piece in (item.fget, item.fset, item.fdel) if piece is not None]
            is_whole = type(item) is property and item.fget is not None
            return is_whole and all(self._is_defined(piece, codes, place) for piece in pieces)
        if type(item) is functools.cached_property:
            item = item.func
        *wrappers, inner = _libraries.layers(item)
        if type(inner) is not FunctionType or inner.__globals__ is not vars(self.module):
            return False
        self._functions += [layer for layer in (*wrappers, inner) if type(layer) is FunctionType]
        self._defaults(inner, place)
        return inner.__code__ in codes and self._is_own(item)

    def _defaults(self, function: FunctionType, place: str) -> None:
        if function.__defaults__:
            self.data[f"{place}.__defaults__"] = function.__defaults__
        if function.__kwdefaults__:
            self.data[f"{place}.__kwdefaults__"] = function.__kwdefaults__

    def _is_generated(self, cls: type, name: str, item: Any, place: str) -> bool:
        """Whether the standard library put it there, for an enum, a dataclass or the like."""
        if issubclass(cls, enum.Enum):
            if name in cls.__members__:
                self.data[place] = cls.__members__[name]._value_
                return True
            if name.startswith("_") and name.endswith("_") and not _is_code(item):
                return True
        if type(item).__name__ in ("member_descriptor", "_tuplegetter"):
            return True
        if not name.startswith("_"):
            return False
        inner = getattr(item, "__func__", item)
        if type(inner) is not FunctionType:
            return name == "_is_protocol" or (_is_code(item) and self._is_standard(item))
        module = _libraries.module_of(inner)
        is_made = inner.__code__.co_filename == "<string>" and (
            module.startswith("namedtuple_")
            or (inner.__globals__ is vars(self.module) and "__dataclass_fields__" in vars(cls))
        )
        if is_made:
            self._functions.append(inner)
            self._defaults(inner, place)
        return is_made or (self._is_standard(inner) and _libraries.is_from_file(inner))

    @staticmethod
    def _is_standard(item: Any) -> bool:
        if type(item) is FunctionType:
            module = _libraries.module_of(item)
            return module in _GENERATORS
        return type(item).__module__ in ("builtins", "enum") and type(item) is not property

    def _calls_through_modules(self) -> None:
        space = vars(self.module)
        modules = {name for name, item in space.items() if isinstance(item, ModuleType)}
        for code in self._codes:
            if modules.isdisjoint(code.co_names):
                continue
            for name, *path in _bytecode.paths(code, modules):
                item = space[name]
                for step in path:
                    if not isinstance(item, ModuleType):
                        break
                    owner, item = item, vars(item).get(step)
                    self._used_from_modules.append((vars(owner), step))
                    if _is_code(item) and not self._is_from(item, owner.__name__):
                        self.patches[f"{owner.__name__}.{step}"] = item


def _holds_the_same(space: Mapping[str, Any], copy: dict[str, Any]) -> bool:
    if len(space) == len(copy) and all(map(operator.is_, space.values(), copy.values())):
        return True
    return all(
        _libraries.seen_through(space.get(name, MISSING))
        is _libraries.seen_through(copy.get(name, MISSING))
        for name in (space.keys() | copy.keys()) - _LEFT_BY_USE
    )


def _is_annotation(item: object) -> bool:
    return type(item) in (GenericAlias, UnionType) or type(item).__module__ in (
        "typing",
        "typing_extensions",
        "__future__",
    )


def _is_code(item: object) -> bool:
    return (callable(item) or hasattr(type(item), "__get__")) and not _is_annotation(item)


def _functions_in(code: CodeType | None) -> Iterator[CodeType]:
    for item in nested(code) if code else ():
        if item.co_flags & _IS_FUNCTION:
            yield item
        yield from _functions_in(item)
