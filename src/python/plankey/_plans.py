"""A general plan's dict, to and from its stored form, with nothing lost.

A canonical value has no order of dicts, and only the hash of an array. So the elements go into a
record of their own, and the order into the plan's `params`. docs/spec.md has both.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from plankey import _core
from plankey._core import InvalidError
from plankey._forms import Encoded, Record, rules

_ATOMS = frozenset({type(None), bool, int, float, str, bytes, Encoded})
_ORDER = "plankey.order"
_ELEMENTS = "elements"


def stored_form(plan: Any) -> Any:
    """What to give the engine for a plan that `make_plan` returned."""
    if type(plan) is not dict or "value" not in plan:
        return plan
    _core.encode(plan)  # It names the place of any fault, and bounds the walks below.
    value = _reduced(plan["value"])
    orders = list(_orders(value))
    params = plan.get("params", {})
    if any(orders) and type(params) is dict:
        return plan | {"value": value, "params": params | {_ORDER: orders}}
    return plan | {"value": value}


def _reduced(thing: Any) -> Any:
    """The form of a value, with the elements of each array."""
    cls = type(thing)
    if cls in _ATOMS:
        return thing
    if cls is dict:
        return {name: _reduced(item) for name, item in thing.items()}
    if cls is list or cls is tuple:
        return thing if _ATOMS.issuperset(map(type, thing)) else list(map(_reduced, thing))
    if cls is set or cls is frozenset:
        return Encoded(_core.encode(thing))
    if cls is Record:
        return Record(thing.name, _reduced(thing.value))
    rule = rules[cls]
    if rule.name is not None:
        return Record(rule.name, _reduced(rule.reduce(thing)))
    if hasattr(cls, "__array__") and hasattr(cls, "__len__") and not issubclass(cls, str | bytes):
        return Record(_ELEMENTS, _elements(thing))
    return _reduced(rule.reduce(thing))


def _elements(array: Any) -> Any:
    if hasattr(array, "__torch_function__"):
        from plankey._codec import _torch

        return _torch.elements(array)
    from plankey._codec import _numpy

    return _numpy.elements(array)


def _array(fields: Any) -> Any:
    try:
        if "device" in fields:
            from plankey._codec import _torch

            return _torch.from_elements(**fields)
        from plankey._codec import _numpy

        return _numpy.from_elements(**fields)
    except Exception as error:  # An entry may hold anything, and this host may lack the library.
        raise InvalidError(f"an array in it cannot be rebuilt: {error!r}") from None


@functools.lru_cache(maxsize=256)
def _places_of_names(names: tuple[str, ...]) -> list[int]:
    return _places(names)


def _places(keys: tuple[Any, ...]) -> list[int]:
    """For each key in canonical order, its place among `keys`."""
    return list(_core.decode(_core.encode(dict(zip(keys, itertools.count())))).values())


def _orders(value: Any) -> Iterator[list[int] | None]:
    """One item for each map, in the order in which they are stored; None if it is canonical."""
    if type(value) is Record:
        yield from _orders(value.value)
    elif type(value) is dict:
        keys, items = tuple(value), list(value.values())
        places = (_places_of_names if {str}.issuperset(map(type, keys)) else _places)(keys)
        yield None if places == sorted(places) else places
        for place in places:
            if type(items[place]) not in _ATOMS:
                yield from _orders(items[place])
    elif type(value) is list:
        for item in value:
            if type(item) not in _ATOMS:
                yield from _orders(item)


def whole_plan_of(data: bytes) -> dict[str, Any]:
    """Refuses a plan that has lost an array's elements, as those of release 1.1 had."""
    hashes: list[Record] = []
    plan = plan_of(data, hashes)
    if hashes:
        raise InvalidError("it holds only the hash of an array or tensor")
    return plan


def plan_of(data: bytes, hashes: list[Record]) -> dict[str, Any]:
    """A stored plan as its dict. `hashes` gets each array of which it holds only the hash."""
    plan = _core.decode_plan(data)
    plan.pop("format", None)
    if "value" not in plan:
        return plan
    order = plan.get("params", {}).pop(_ORDER, None)
    if plan.get("params") == {}:
        del plan["params"]
    if order or _ELEMENTS.encode() in data or b"tensor" in data:
        orders = iter(order if type(order) is list else ())
        plan["value"] = _restored(plan["value"], orders, hashes)
    return plan


def _restored(value: Any, orders: Iterator[Any], hashes: list[Record]) -> Any:
    cls = type(value)
    if cls is list and not _ATOMS.issuperset(map(type, value)):
        return [_restored(item, orders, hashes) for item in value]
    if cls is Record:
        inside = _restored(value.value, orders, hashes)
        is_array = type(inside) is dict and {"dtype", "shape"} <= inside.keys()
        if is_array and value.name == "tensor":
            hashes.append(value)
        is_whole = is_array and value.name == _ELEMENTS and "data" in inside
        return _array(inside) if is_whole else Record(value.name, inside)
    if cls is not dict:
        return value
    places = next(orders, None)
    pairs = [
        (name, item if type(item) in _ATOMS else _restored(item, orders, hashes))
        for name, item in value.items()
    ]
    if places is None:
        return dict(pairs)
    try:
        placed = dict(zip(places, pairs, strict=True))
        return dict([placed[place] for place in range(len(pairs))])
    except (TypeError, ValueError, KeyError):
        raise InvalidError(f"params.{_ORDER}: does not match the maps of the value") from None
