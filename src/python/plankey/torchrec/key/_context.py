"""Builds a planner context from TorchRec's live objects."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torchrec.distributed.planner import enumerators, planners, types

import plankey
from plankey import _torchrec
from plankey._rules import attributes, class_name

from . import _audit
from ._components import identify
from ._describe import (
    RESERVATION_RESULTS,
    Describer,
    is_audited,
    is_torchrecs,
    memory_of,
    reestimates,
)

# Part of every key: raise it when the same objects come to be described differently.
_ADAPTER = 1

_PLANNER = f"{planners.__name__}.EmbeddingShardingPlanner"

_POLICIES = {
    "FixedPercentageStorageReservation": "fixed_percentage",
    "FixedAbsoluteStorageReservation": "fixed_absolute",
    "HeuristicalStorageReservation": "heuristical",
    "SKUAwareStorageReservation": "sku_aware",
    "InferenceStorageReservation": "inference",
}

# The planner's attributes that have their own place in a context.
_NOT_SETTINGS = ("_topology", "_batch_size", "_constraints", "_enumerator", "_storage_reservation")
_COMPONENTS = ("_partitioner", "_perf_model", "plan_loader")

# An option's attributes that the C extension reads itself, or that the table's name stands for.
_NOT_PARAMS = frozenset(
    {"sharding_type", "compute_kernel", "partition_by", "shards", "_tensor", "_module"}
)

RELEASE: dict[str, Any] = {
    "name": "torchrec",
    "version": _audit.VERSION,
    "adapter": _ADAPTER,
    # Options come out of a set, so their order changes with the hash seed.
    "option_order_matters": False,
}
"""A context's `planner`, before any settings."""


def reservation(describer: Describer, policy: Any, reserved: Any) -> dict[str, Any]:
    cls = type(policy)
    name = _POLICIES.get(cls.__name__) if is_torchrecs(cls) else None
    # All that a policy does is in the reserved topology, so a user's policy needs no identity.
    params = {}
    if name is not None:
        params = describer.fields(vars(policy), "storage_reservation", skip=RESERVATION_RESULTS)
        if name == "fixed_absolute" and params.get("percentage") == 0:
            del params["percentage"]
    return {"policy": name or class_name(cls), "params": params, "available": memory_of(reserved)}


def reserved_topology(describer: Describer, topology: Any, reserved: Any) -> dict[str, Any]:
    """The partitioner sees the reserved topology, in which a policy may change more than memory."""
    noted, before = len(describer.needs_code), describer.shared("topology")
    changed = {
        name: item
        for name, item in describer.topology(reserved).items()
        if name != "devices" and item != before[name]
    }
    if reserved is not topology:
        describer.needs_code_in["topology"] += describer.needs_code[noted:]
    return {"reserved_topology": changed} if changed else {}


def _noting(
    describer: Describer, custom: dict[str, Any], place: str, thing: Any, how: Callable[[], Any]
) -> Any:
    """What `how` describes. If only code can identify `thing`, it goes into `custom` too."""
    noted = len(describer.needs_code)
    described = how()
    if len(describer.needs_code) > noted:
        custom[place] = thing
    return described


def settings(describer: Describer, parts: Any, custom: dict[str, Any]) -> dict[str, Any]:
    """What steers the search and shows in neither the search space nor the reserved topology."""

    def component(place: str, thing: Any) -> Any:
        how = functools.partial(describer.component, thing, f"planner.{place}")
        return _noting(describer, custom, place, thing, how)

    # The first two are the same for every planner. They keep the keys of stored plans as they are.
    described: dict[str, Any] = {"class": _PLANNER, "callbacks": []}
    found = vars(parts)
    for name, item in found.items():
        if name == "_proposers":
            described["proposers"] = [component(f"proposers[{i}]", p) for i, p in enumerate(item)]
        elif name in _COMPONENTS:
            if item is not None:
                described[name.lstrip("_")] = component(name.lstrip("_"), item)
        elif name not in _NOT_SETTINGS:
            how = functools.partial(describer.fields, found, "planner", found.keys() - {name})
            described |= _noting(describer, custom, name, item, how)
    if reestimates(parts):
        described["estimators"] = _estimators(describer, parts._enumerator)
    return described


def constants(describer: Describer, custom: dict[str, Any]) -> dict[str, Any]:
    described = {}
    for module, found in _audit.AUDIT.constants.items():
        how = functools.partial(describer.fields, found, module)
        described[module] = _noting(describer, custom, f"constants of {module}", found, how)
    return described


def _estimators(describer: Describer, enumerator: Any) -> list[Any]:
    populate = getattr(type(enumerator), "populate_estimates", None)
    if populate is enumerators.EmbeddingEnumerator.populate_estimates:
        return [
            describer.component(estimator, f"enumerator.estimators[{index}]")
            for index, estimator in enumerate(enumerator._estimators)
        ]
    return [describer.component(enumerator, "enumerator")]


def _option_params(describer: Describer, option: Any) -> dict[str, Any]:
    given = {name: item for name, item in vars(option).items() if item is not None}
    params = describer.fields(given, f"search_space[{option.fqn!r}]", skip=_NOT_PARAMS)
    params["element_size"] = option.tensor.element_size()
    return params


def _option_source(describer: Describer, option: Any) -> dict[str, Any]:
    """One option in the source form. Slow, but it takes shards of any class."""
    params = _option_params(describer, option)
    params["partition_by"] = describer.value(option.partition_by)
    classes = {type(shard.perf): None for shard in option.shards}
    classes |= {type(item): None for shard in option.shards for item in (shard, shard.storage)}
    if custom := [cls for cls in classes if cls is not type(None) and not is_audited(cls)]:
        describer.needs_code += custom
        params["classes"] = [
            [type(item).__qualname__ for item in (shard, shard.storage, shard.perf)]
            for shard in option.shards
        ]
    shards = []
    for index, shard in enumerate(option.shards):
        place = f"search_space[{option.fqn!r}].shards[{index}]"
        rest = {name: item for name, item in attributes(shard).items() if item is not None}
        source = {name: [int(n) for n in rest.pop(name)] for name in ("size", "offset")}
        storage = {"hbm": 0, "ddr": 0, "ssd": 0}
        if "storage" in rest:
            tiers = attributes(rest.pop("storage"))
            storage |= {tier: int(tiers[tier]) for tier in storage if tier in tiers}
            rest |= {f"storage.{k}": v for k, v in tiers.items() if storage.get(k) != v}
        perf = describer.fields(attributes(rest.pop("perf")), place) if "perf" in rest else {}
        shards.append({**source, "storage": storage, "perf": perf})
        if rest:
            params[f"shard {index}"] = describer.fields(rest, place)
    return {
        "fqn": option.fqn,
        "sharding_type": option.sharding_type,
        "compute_kernel": option.compute_kernel,
        "params": params,
        "shards": shards,
    }


def first_options(search_space: Sequence[Any]) -> dict[str, Any]:
    """One option of each table, by the table's full name, in order."""
    first: dict[str, Any] = {}
    last = None
    for option in search_space:
        # Far quicker than making each option's full name.
        table = option._module[0], option.name
        if table != last:
            first.setdefault(option.fqn, option)
            last = table
    return first


def build(
    describer: Describer,
    search_space: Sequence[Any],
    make_source: Callable[[dict[str, Any], list[Any]], dict[str, Any]],
) -> plankey.Context:
    """The whole context.

    `make_source` gives the source form without tables and options. It gets one option of each
    table, and whatever the options hold that only its code can identify.
    """
    first = first_options(search_space)
    describer.table_names = dict.fromkeys(option.name for option in first.values())
    tables = [{"fqn": fqn, "shape": list(option.tensor.shape)} for fqn, option in first.items()]
    of_options = Describer(has_search_space=True)

    def describe(option: Any) -> tuple[str, int, bytes]:
        return option.fqn, option.tensor.dim(), plankey.encode(_option_params(of_options, option))

    if all(is_audited(cls) for cls in set(map(type, search_space))):
        source = make_source(first, [])
        context = plankey.Context({**source, "tables": tables, "search_space": []})
        classes = types.Shard, types.Storage, types.Perf
        perf_names = tuple(field.name for field in dataclasses.fields(types.Perf))
        tiers = len(dataclasses.fields(types.Storage))
        options = tuple(search_space)
        is_usual = _torchrec.add_search_space(
            context, options, describe, *classes, perf_names, tiers
        )
        if is_usual and not of_options.needs_code:
            return context
    of_options = Describer(has_search_space=True)
    # What they hold is listed as it is met, and the hash seed may have ordered a table's options.
    places = {fqn: index for index, fqn in enumerate(first)}
    search_space = sorted(
        search_space, key=lambda o: (places[o.fqn], str(o.sharding_type), str(o.compute_kernel))
    )
    described = [_option_source(of_options, option) for option in search_space]
    for option, source in zip(search_space, described, strict=True):
        if not is_audited(type(option)):
            source["params"]["class"] = type(option).__qualname__
            of_options.needs_code.append(type(option))
    unique = list({id(thing): thing for thing in of_options.needs_code}.values())
    return plankey.Context(
        {**make_source(first, unique), "tables": tables, "search_space": described}
    )


def hash_planner_context_inputs(
    topology: types.Topology,
    batch_size: int,
    enumerator: types.Enumerator,
    storage_reservation: types.StorageReservation,
    constraints: Mapping[str, types.ParameterConstraints] | None,
) -> int:
    """A stable key for a planner's inputs, in place of TorchRec's function of this name.

    `enumerator.enumerate` and `storage_reservation.reserve` must have run. The arguments do not
    show proposers, partitioner or cost model; `CachedPlanner.context_key` covers those.
    """
    if not hasattr(enumerator, "last_stored_search_space"):
        raise plankey.InvalidError(
            f"enumerator: {class_name(type(enumerator))} keeps no last_stored_search_space"
        )
    search_space = enumerator.last_stored_search_space
    if search_space is None:
        raise plankey.InvalidError(
            "enumerator: there is no search space; run enumerator.enumerate(module, sharders) first"
        )
    # TorchRec's own policies answer the property with a deep copy, which takes milliseconds.
    reserved = None
    if is_torchrecs(type(storage_reservation)):
        reserved = vars(storage_reservation).get("_last_reserved_topology")
    reserved = reserved or storage_reservation.last_reserved_topology
    if reserved is None:
        raise plankey.InvalidError(
            "storage_reservation: nothing is reserved; run storage_reservation.reserve(...) first"
        )
    describer = Describer(has_search_space=True)

    def make_source(_: object, in_options: list[Any]) -> dict[str, Any]:
        source: dict[str, Any] = {
            "topology": describer.share("topology", topology),
            "batch_size": int(batch_size),
            "reservation": reservation(describer, storage_reservation, reserved),
            "constraints": describer.share("constraints", constraints),
            "planner": RELEASE | reserved_topology(describer, topology, reserved),
        }
        if in_options:
            source["planner"]["code"] = identify(in_options).value()
        return source

    return int(build(describer, search_space, make_source).key())
