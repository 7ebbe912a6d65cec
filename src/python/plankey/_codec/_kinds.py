"""The classes of Python, NumPy and PyTorch that are stored as `{kind: [parts]}`."""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import importlib
import pathlib
import sys
import types
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plankey._core import Key
from plankey._forms._record import Record
from plankey._rules import find_loaded


class Unstorable(Exception):
    """Says why an object could not be rebuilt exactly from its entry."""


class Kind(NamedTuple):
    parts: Callable[[Any], Sequence[Any]]
    build: Callable[[list[Any]], Any]


def _called(cls: Callable[..., Any], *attributes: str) -> Kind:
    """For a class that takes these attributes as its arguments."""
    return Kind(lambda thing: [getattr(thing, name) for name in attributes], lambda p: cls(*p))


def _converted(cls: Callable[[Any], Any], to: Callable[[Any], Any]) -> Kind:
    return Kind(lambda thing: [to(thing)], lambda parts: cls(_of_type(parts[0], str, bytes)))


def _of_type(part: Any, *classes: type) -> Any:
    if type(part) not in classes:
        raise TypeError(f"expected {classes[0].__name__}, not {type(part).__name__}")
    return part


def _pairs(mapping: Any) -> list[Any]:
    """Its keys and values in turn."""
    if getattr(mapping, "__dict__", None):
        raise Unstorable(f"a {type(mapping).__name__} has attributes beside its items")
    return [part for pair in mapping.items() for part in pair]


def _dict(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _ordered_parts(mapping: Any) -> list[Any]:
    """An odd last part holds its attributes, as PyTorch keeps `_metadata` on a state dict."""
    return _pairs(dict(mapping)) + ([vars(mapping)] if vars(mapping) else [])


def _ordered(parts: list[Any]) -> Any:
    attributes = parts.pop() if len(parts) % 2 else {}
    mapping = collections.OrderedDict(_dict(parts))
    vars(mapping).update(attributes)
    return mapping


def _moment(cls: Any) -> Kind:
    return Kind(
        lambda thing: [thing.replace(tzinfo=None).isoformat(), thing.tzinfo, thing.fold],
        lambda p: cls.fromisoformat(p[0]).replace(tzinfo=p[1], fold=p[2]),
    )


_FACTORIES = {None: None} | {c.__name__: c for c in (int, float, str, list, tuple, dict, set)}


def _defaultdict(mapping: Any) -> list[Any]:
    names = [name for name, cls in _FACTORIES.items() if cls is mapping.default_factory]
    if not names:
        raise Unstorable("it holds a defaultdict whose factory is not a built-in class")
    return names + _pairs(mapping)


def _late(module: str, name: str) -> Kind:
    """A kind whose module imports NumPy or PyTorch."""

    def kind() -> Kind:
        found: Kind = importlib.import_module(f"plankey._codec.{module}").KINDS[name]
        return found

    return Kind(lambda thing: kind().parts(thing), lambda parts: kind().build(parts))


_BY_CLASS: dict[type, Kind] = {
    tuple: Kind(tuple, tuple),
    set: Kind(tuple, set),
    frozenset: Kind(tuple, frozenset),
    dict: Kind(tuple, dict),
    bytearray: _converted(bytearray, bytes),
    complex: _called(complex, "real", "imag"),
    range: _called(range, "start", "stop", "step"),
    slice: _called(slice, "start", "stop", "step"),
    collections.OrderedDict: Kind(_ordered_parts, _ordered),
    collections.Counter: Kind(_pairs, lambda p: collections.Counter(_dict(p))),
    collections.defaultdict: Kind(
        _defaultdict, lambda p: collections.defaultdict(_FACTORIES[p[0]], _dict(p[1:]))
    ),
    collections.deque: Kind(lambda q: [q.maxlen, *q], lambda p: collections.deque(p[1:], p[0])),
    types.SimpleNamespace: Kind(
        lambda space: _pairs(vars(space)), lambda p: types.SimpleNamespace(**_dict(p))
    ),
    pathlib.PosixPath: _converted(pathlib.PosixPath, str),
    pathlib.PurePosixPath: _converted(pathlib.PurePosixPath, str),
    decimal.Decimal: _converted(decimal.Decimal, str),
    fractions.Fraction: _called(fractions.Fraction, "numerator", "denominator"),
    datetime.timedelta: _called(datetime.timedelta, "days", "seconds", "microseconds"),
    datetime.date: _called(datetime.date, "year", "month", "day"),
    datetime.time: _moment(datetime.time),
    datetime.datetime: _moment(datetime.datetime),
    datetime.timezone: Kind(lambda zone: zone.__getinitargs__(), lambda p: datetime.timezone(*p)),
    uuid.UUID: _converted(uuid.UUID, str),
    Key: _converted(Key, bytes),
    Record: _called(Record, "name", "value"),
}
_TORCH = ("Tensor", "Parameter", "Size", "dtype", "device")

KINDS = {cls.__name__: kind for cls, kind in _BY_CLASS.items()}
KINDS |= {f"numpy.{name}": _late("_numpy", name) for name in ("ndarray", "generic", "dtype")}
KINDS |= {f"torch.{name}": _late("_torch", name) for name in (*_TORCH, "Placement", "return_types")}


def kind_of(cls: type) -> str | None:
    """No subclass has its base's kind, since it may hold more."""
    if cls in _BY_CLASS:
        return cls.__name__
    package = str(cls.__module__).partition(".")[0]
    if package == "torch" and cls.__name__ in _TORCH:
        return f"torch.{cls.__name__}"
    if cls.__module__ == "torch.return_types":
        return cls.__module__
    if issubclass(cls, find_loaded("torch._C._distributed", "Placement") or ()):
        return "torch.Placement"
    if package == "numpy" and (numpy := sys.modules.get("numpy")):
        if cls is numpy.ndarray:
            return "numpy.ndarray"
        for base in (numpy.generic, numpy.dtype):
            if issubclass(cls, base):
                return f"numpy.{base.__name__}"
    return None
