"""Reads a pin's fields, which a person may have edited or another release of TorchRec written."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from typing import Any

from torchrec.distributed import types

from plankey._codec import Unstorable, is_data_class
from plankey._rules import class_name

from ..plan import PLACED, Fields


class Updater:
    """Rewrites the stored fields of one table as this release would have stored them.

    `source` is the table's live option, which has the user's own classes and cache statistics.
    """

    def __init__(self, fields: Fields, source: Any) -> None:
        self._fields = fields
        self._source = source

    def table(self, stored: dict[str, Any]) -> dict[str, Any]:
        if not stored.keys().isdisjoint(PLACED):
            raise Unstorable("its params would replace its checked shards")
        return self._known(types.ParameterSharding, stored)

    def _known(self, cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
        """Drops a field that the class lacks, but only if its value changes nothing."""
        names = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "_fields", ())
        is_torchrecs = cls.__module__.startswith(("torchrec.", "fbgemm_gpu."))
        kept = {}
        for name, item in stored.items():
            if name in names or not is_torchrecs:
                kept[name] = self._value(item)
            elif item is not None and item is not False:
                raise Unstorable(f"it sets {cls.__name__}.{name}, which this release does not have")
        return kept

    def _value(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._value(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if (
            stored.get("live") == "stats"
        ):  # Statistics only inform a planner, so a pin can do without them.
            stats = getattr(self._source.cache_params, "stats", None)
            return None if stats is None else stored
        if "type" not in stored:
            return {kind: self._value(items) for kind, items in stored.items()} or {"dict": []}
        cls = self._class(stored["type"])
        if "fields" not in stored:
            return {**stored, "type": class_name(cls)}
        fields = self._known(cls, stored["fields"])
        absent = {name: item for name, item in _defaults(cls).items() if name not in fields}
        return {"type": class_name(cls), "fields": fields | self._fields.dump_fields(absent)}

    def _class(self, name: str) -> Any:
        """Classes move between modules, so the name alone will do if only one class has it."""
        if is_data_class(found := self._fields.class_named(name)):
            return found
        assert self._fields.holdings is not None
        known = {*filter(is_data_class, [*vars(types).values(), *self._fields.holdings.classes()])}
        alike = [cls for cls in known if cls.__name__ == name.rpartition(".")[2]]
        if len(alike) != 1:
            raise Unstorable(f"it names {name!r}, which the planner's inputs do not use")
        return alike[0]


def _defaults(cls: Any) -> dict[str, Any]:
    if issubclass(cls, tuple):
        return dict(cls._field_defaults)
    found = {}
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        if field.default is not dataclasses.MISSING:
            found[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            found[field.name] = field.default_factory()
    return found


@functools.cache
def _declared(cls: Any) -> dict[str, type]:
    """The class that each field has where it is not None, if its annotation names just one."""
    found = {}
    for name, hint in typing.get_type_hints(cls).items():
        classes = [arg for arg in typing.get_args(hint) if arg is not type(None)]
        if typing.get_origin(hint) is typing.Union and len(classes) == 1:
            found[name] = classes[0]
    return {name: cls for name, cls in found.items() if isinstance(cls, type)}


def check_types(fields: dict[str, Any], source: Any, cls: Any = types.ParameterSharding) -> None:
    """Refuses a field that has neither the type that `cls` declares nor that of today's value.

    `source` has today's values as attributes: it is the table's option, or a part of that.
    """
    for name, item in fields.items():
        expected, today = _declared(cls).get(name), getattr(source, name, None)
        if item is None or expected is None or name == "stats":
            continue
        if expected is float and type(item) in (int, float):
            if not 0 <= item < math.inf and item != today:
                raise Unstorable(f"its {name} must be a number from 0 up, not {item!r}")
        elif not isinstance(item, expected) and type(item) is not type(today):
            raise Unstorable(f"its {name} must be a {expected.__name__} or null, not {item!r:.80}")
        elif isinstance(item, types.CacheParams):
            check_types(vars(item), today, types.CacheParams)
