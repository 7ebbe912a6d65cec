"""Keeps the rest of the chosen options in the notes of their stored plan, and rebuilds them.

Callbacks get these options, so they must be all that the search's own were. In the plan's notes:

    option   the attributes that the first option has, and every other too
    order    the options' order, unless it is that of the tables
    shared   which of their parts are one object, as runs of `[first, count, original]`

In a table's notes:

    option   the attributes in which it differs from the plan's
    perf     its shards' estimates, as runs of `[count, estimate]`
    shards   in place of `perf`, the shards themselves, if they are more than TorchRec's own
    class    the option's class, if that is not TorchRec's own
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torchrec.distributed.planner import types

import plankey
from plankey._codec import Unstorable
from plankey._rules import class_name

from ._fields import FIELDS, Fields

NOTES = "plankey.notes"  # the field of `params` that pins and diffs leave out
TIERS = ("hbm", "ddr", "ssd")

# What reading a malformed entry raises.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)

# The attributes of an option that the plan's own format holds, or that belong to the model.
_ELSEWHERE = frozenset(
    {"name", "sharding_type", "compute_kernel", "shards", "_tensor", "_module", *FIELDS}
)
_STORAGE = [field.name for field in dataclasses.fields(types.Storage)]


def place_of(table: dict[str, Any]) -> tuple[str, str]:
    """The path of a stored table's module, and the table's name in it."""
    path = table["params"]["module"]
    if not table["fqn"].startswith(path + "."):
        raise Unstorable(f"{table['fqn']!r} is not in the module {path!r}")
    return path, table["fqn"][len(path) + 1 :]


def storage_of(shard: Any) -> dict[str, int]:
    return {tier: math.ceil(getattr(shard.storage, tier, 0)) for tier in TIERS}


def attributes_of(option: Any) -> dict[str, Any]:
    """Those that a table of a plan does not hold."""
    return {name: item for name, item in vars(option).items() if name not in _ELSEWHERE}


def add(stored: dict[str, Any], options: Sequence[Any], fields: Fields) -> None:
    """Adds the notes to the stored plan of `options`."""
    positions = {table["fqn"]: index for index, table in enumerate(stored["tables"])}
    order = [positions[option.fqn] for option in options]
    tables = [stored["tables"][index] for index in order]
    dumped = [_dump(*pair, fields) for pair in zip(options, tables, strict=True)]
    first = dumped[0]["option"] if dumped else {}
    common = {k: v for k, v in first.items() if all(k in notes["option"] for notes in dumped)}
    encoded = {name: plankey.encode(item) for name, item in common.items()}  # As 1 == 1.0 == True.
    for table, notes in zip(tables, dumped, strict=True):
        own = {k: v for k, v in notes["option"].items() if plankey.encode(v) != encoded.get(k)}
        table["params"][NOTES] = notes | {"option": own}
    notes = stored["params"][NOTES]
    notes["option"] = common
    if order != sorted(order):
        notes["order"] = order
    if shared := _shared(options):
        notes["shared"] = shared


def _dump(option: Any, table: dict[str, Any], fields: Fields) -> dict[str, Any]:
    fields.of(option.path, option.name, prefers_data=False)
    notes: dict[str, Any] = {"option": fields.dump_fields(attributes_of(option))}
    if type(option) is not types.ShardingOption:
        notes["class"] = class_name(type(option))
        if fields.class_named(notes["class"]) is not type(option):
            raise Unstorable(f"another process could not find the class {notes['class']}")
    fields.of(option.path, option.name)
    if all(type(shard.perf) is types.Perf for shard in option.shards):
        perfs = itertools.groupby(vars(shard.perf) for shard in option.shards)
        runs = [[len(list(run)), fields.dump_fields(perf)] for perf, run in perfs]
        pairs = zip(option.shards, shards_of(table, runs), strict=True)
        if type(option.shards) is list and all(_is_same(*pair) for pair in pairs):
            return notes | {"perf": runs}
    return notes | {"shards": fields.dump(option.shards)}


def _is_same(shard: Any, rebuilt: Any) -> bool:
    pairs = (shard, rebuilt), (shard.storage, rebuilt.storage), (shard.perf, rebuilt.perf)
    return all(type(a) is type(b) and vars(a) == vars(b) for a, b in pairs)


def shards_of(table: dict[str, Any], runs: Sequence[Any]) -> list[Any]:
    if sum(max(count, 0) for count, _ in runs) != len(table["shards"]):
        raise Unstorable(f"the estimates of {table['fqn']!r} are not those of its shards")
    perfs = (perf for count, perf in runs for _ in range(count))
    return [
        types.Shard(
            size=shard["size"],
            offset=shard["offset"],
            storage=types.Storage(*[shard["storage"].get(tier, 0) for tier in _STORAGE]),
            perf=perf and _perf(perf),
            rank=shard["rank"],
        )
        for shard, perf in zip(table["shards"], perfs, strict=True)
    ]


def _perf(stored: dict[str, Any]) -> Any:
    perf = object.__new__(types.Perf)
    vars(perf).update(stored)
    return perf


def rebuild(
    stored: dict[str, Any], fields: Fields, locate: Callable[[str, str], tuple[Any, Any]]
) -> list[Any]:
    """`locate` gives a table's module and its tensor."""
    notes, tables = stored["params"][NOTES], stored["tables"]
    order = notes.get("order") or range(len(tables))
    if sorted(order) != list(range(len(tables))):
        raise Unstorable("its order is not one of its tables")
    options = []
    for table in (tables[index] for index in order):
        own, (path, name) = table["params"][NOTES], place_of(table)
        cls = fields.class_named(own["class"]) if "class" in own else types.ShardingOption
        if not issubclass(cls, types.ShardingOption):
            raise Unstorable(f"it names {own['class']!r}, which is no class of options")
        given = {k: v for k, v in table["params"]["fields"].items() if k in FIELDS}
        found = fields.of(path, name).load_fields(notes["option"] | own["option"] | given)
        shards = fields.load(own["shards"]) if "shards" in own else shards_of(table, own["perf"])
        if "shards" in own and _placed(map(vars, shards)) != _placed(table["shards"]):
            raise Unstorable(f"the notes of {table['fqn']!r} would replace its checked shards")
        module, tensor = locate(path, name)
        option = object.__new__(cls)
        vars(option).update(found, name=name, _tensor=tensor, _module=(path, module), shards=shards)
        option.sharding_type, option.compute_kernel = (
            table["sharding_type"],
            table["compute_kernel"],
        )
        options.append(option)
    if runs := notes.get("shared"):
        slots = list(_slots(options))
        for first, count, original in runs:
            holder, name = slots[original]
            for other, other_name in slots[first : first + count]:
                if other[other_name] == holder[name] or other_name not in ("size", "offset"):
                    other[other_name] = holder[name]
    return options


def _placed(shards: Any) -> list[Any]:
    return [(shard["rank"], list(shard["size"]), list(shard["offset"])) for shard in shards]


def _slots(options: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Each place in the options that holds a list, a dict or a dataclass, in a fixed order.

    Tables with one constraint share its fields, and the planner's copy keeps them shared. A
    callback that changes such a field in place must change it for all of them on a hit too.
    """
    for option in options:
        found = vars(option)
        pending = [(found, name) for name in sorted(found.keys() - {"_module", "shards"})]
        for holder, name in pending:
            thing = holder[name]
            if type(thing) is list:
                pending += [(thing, index) for index in range(len(thing))]
            elif type(thing) is dict:
                pending += [(thing, key) for key in thing]
            elif _is_record(thing):
                pending += [(vars(thing), key) for key in sorted(vars(thing))]
            else:
                continue
            yield holder, name
        shards = [vars(shard) for shard in option.shards]
        for name in ("size", "offset", "storage", "perf"):
            yield from zip(shards, itertools.repeat(name))


def _is_record(thing: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(type(thing)) and hasattr(thing, "__dict__")
    return is_dataclass and not hasattr(thing, "expected_miss_rate")  # Statistics stay live.


def _shared(options: Sequence[Any]) -> list[list[int]]:
    runs: list[list[int]] = []
    firsts: dict[int, int] = {}
    for index, (holder, name) in enumerate(_slots(options)):
        original = firsts.setdefault(id(holder[name]), index)
        if original == index or holder[name] is None:
            continue
        if runs and runs[-1][0] + runs[-1][1] == index and runs[-1][2] == original:
            runs[-1][1] += 1
        else:
            runs.append([index, 1, original])
    return runs
