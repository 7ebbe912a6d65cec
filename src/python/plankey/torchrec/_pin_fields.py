"""Reads the fields that a pin holds under another release of TorchRec, whose classes differ."""

from __future__ import annotations

import dataclasses
from typing import Any

from torchrec.distributed import types

from plankey._rules import class_name

from ._fields import Fields, Unstorable, data_classes
from ._plan import PLACED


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
        """A field that the class lacks may go only if it asks for nothing."""
        names = cls._fields if issubclass(cls, tuple) else cls.__dataclass_fields__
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
        if "live" in stored:  # Statistics only inform a planner, so a pin can do without them.
            stats = getattr(self._source.cache_params, "stats", None)
            return None if stats is None else stored
        if "type" not in stored:
            return {kind: self._value(items) for kind, items in stored.items()}
        cls = self._class(stored["type"])
        if "fields" not in stored:
            return {**stored, "type": class_name(cls)}
        fields = self._known(cls, stored["fields"])
        absent = {name: item for name, item in _defaults(cls).items() if name not in fields}
        return {"type": class_name(cls), "fields": fields | self._fields.dump(absent)}

    def _class(self, name: str) -> Any:
        """Classes move between modules, so the name alone will do if only one class has it."""
        known = data_classes(self._source)
        short = name.rpartition(".")[2]
        alike = [cls for cls in known.values() if cls.__name__ == short]
        if name not in known and len(alike) != 1:
            raise Unstorable(f"it names {name!r}, which the planner's inputs do not use")
        return known.get(name) or alike[0]


def _defaults(cls: Any) -> dict[str, Any]:
    if issubclass(cls, tuple):
        return dict(cls._field_defaults)  # type: ignore[attr-defined]
    found = {}
    for field in dataclasses.fields(cls):
        if field.default is not dataclasses.MISSING:
            found[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            found[field.name] = field.default_factory()
    return found
