"""Stores the options that a search chose as a table plan, and reads such a plan."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torch.distributed.remote_device import _remote_device
from torchrec.distributed import types
from torchrec.distributed.planner.utils import placement

import plankey
from plankey import _placed
from plankey._codec import Unstorable

from . import _options, _release_1_0
from ._fields import FIELDS, PLACED, Fields
from ._options import MALFORMED, NOTES

if TYPE_CHECKING:
    from ._restore import Inputs

PRODUCER = "plankey.torchrec/1"

BEFORE_CALLBACKS = "before_callbacks"
"""In a plan's params: the job that stored it went on to run code of its own on these options."""

_REPLICATED = types.ShardingType.DATA_PARALLEL.value


def table_of(option: Any, fields: Fields) -> dict[str, Any]:
    """An option as a table of a plan, with no notes."""
    shards: list[dict[str, Any]] = [
        {
            "rank": int(shard.rank),
            "size": [int(n) for n in shard.size],
            "offset": [int(n) for n in shard.offset],
            "storage": _options.storage_of(shard),
        }
        for shard in option.shards
    ]
    given = {name: getattr(option, name) for name in FIELDS if hasattr(option, name)}
    dumped = fields.of(option.path, option.name).dump_fields(given)
    params: dict[str, Any] = {"module": option.path, "fields": dumped}
    shape = list(option.tensor.shape)
    ends = [[a + b for a, b in zip(s["offset"], s["size"], strict=True)] for s in shards]
    if shape not in ends:  # They are placeholders, from which a pin could not tell the shape.
        params["shape"] = shape
    return {
        "fqn": option.fqn,
        "sharding_type": option.sharding_type,
        "compute_kernel": option.compute_kernel,
        "params": params,
        "shards": shards,
    }


def encode(options: Sequence[Any], fields: Fields, notes: dict[str, Any] | None) -> dict[str, Any]:
    """The plan's dict, with the tables in the order of a ShardingPlan. Raises Unstorable.

    With `notes`, it also holds those and all else that the options are.
    """
    modules: dict[str, list[Any]] = {}
    with _reading("its options are not those of tables"):
        for option in options:
            modules.setdefault(option.path, []).append(table_of(option, fields))
        tables = [table for tables in modules.values() for table in tables]
        stored: dict[str, Any] = {"producer": PRODUCER, "tables": tables}
        if notes is not None:
            stored["params"] = {NOTES: dict(notes)}
            _options.add(stored, options, fields)
            if not all(map(_converts, tables)):
                stored["params"][NOTES]["unconvertible"] = True
    return stored


def _converts(table: dict[str, Any]) -> bool:
    """Whether TorchRec's conversion takes these shards. It refuses those that overlap."""
    if table["sharding_type"] != _REPLICATED:
        try:
            shards = [types.ShardMetadata(s["offset"], s["size"]) for s in table["shards"]]
            types.EnumerableShardingSpec(shards)
        except ValueError:
            return False
    return True


@contextlib.contextmanager
def _reading(fault: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise Unstorable(f"{fault}: {error!r}") from None


class Stored:
    """A stored plan. Its methods make fresh objects each time, and raise Unstorable."""

    def __init__(self, data: bytes, fields: Fields) -> None:
        self.data = data
        self.fields = fields
        self.notes: dict[str, Any] = {}
        """The plan's, once either method has run."""

    @property
    def is_self_contained(self) -> bool:
        """Whether a process without the planner's inputs could make the same plan of it."""
        return not (self.fields.holdings and self.fields.holdings.is_used)

    def _begin(self, producer: Any, params: Any) -> None:
        if producer != PRODUCER:
            raise Unstorable("it was not written by plankey.torchrec")
        self.notes = dict((params or {}).get(NOTES, {}))

    def options(self, inputs: Inputs) -> list[Any]:
        """The options, as the search left them."""
        with _reading("it is not a plan that TorchRec can use"):
            stored = plankey.decode(self.data)
            self._begin(stored.get("producer"), stored.get("params"))
            for table in stored["tables"]:
                _require_unplaced(table["fqn"], table["params"]["fields"])
            if "option" in self.notes:
                return _options.rebuild(stored, self.fields, inputs.locate)
            return _release_1_0.pick(stored, self.fields, inputs.enumerate(), inputs.enumerator)

    def plan(self, compute_device: str, local_world_size: int) -> types.ShardingPlan:
        """What TorchRec's conversion would make of the options, several times as quickly."""
        device = functools.partial(_device, compute_device, local_world_size)
        decode = functools.cache(plankey.decode)  # Most tables have the same params.
        plan: dict[str, Any] = {}
        with _reading("it is not a plan that TorchRec can use"):
            producer, params, tables = _placed.read_tables(
                self.data, _REPLICATED, types.ShardMetadata, _remote_device, device
            )
            self._begin(producer, params and plankey.decode(params))
            for fqn, kind, kernel, encoded, ranks, shards in tables:
                table: Any = {"fqn": fqn, "params": decode(encoded) if encoded else {}}
                path, name = _options.place_of(table)
                fields = self.fields.of(path, name).load_fields(table["params"]["fields"])
                _require_unplaced(fqn, fields)
                sharding = types.ParameterSharding(kind, kernel, ranks, _spec(shards))
                vars(sharding).update(fields)
                if path not in plan:
                    plan[path] = types.EmbeddingModuleShardingPlan()
                plan[path][name] = sharding
        return types.ShardingPlan(plan)


def _require_unplaced(fqn: str, fields: dict[str, Any]) -> None:
    if not fields.keys().isdisjoint(PLACED):
        raise Unstorable(f"the params of {fqn!r} would replace its checked shards")


def _device(compute_device: str, local_world_size: int, rank: int) -> dict[str, Any]:
    return vars(_remote_device(placement(compute_device, rank, local_world_size)))


def _spec(shards: list[Any] | None) -> Any:
    """The constructor would only repeat the check of `encode`, and in quadratic time for a grid."""
    if shards is None:
        return None
    spec = object.__new__(types.EnumerableShardingSpec)
    spec.shards = shards
    return spec
