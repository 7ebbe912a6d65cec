"""Builds a planner context from TorchRec's live objects."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torchrec.distributed.planner import enumerators, proposers, types

import plankey
from plankey import _torchrec
from plankey._rules import class_name

from . import _code
from ._describe import Describer, Unidentified, attributes, inherited, is_torchrecs, memory_of

# Part of every key: raise it when the same objects come to be described differently.
_ADAPTER = 1

_POLICIES = {
    "FixedPercentageStorageReservation": "fixed_percentage",
    "FixedAbsoluteStorageReservation": "fixed_absolute",
    "HeuristicalStorageReservation": "heuristical",
    "SKUAwareStorageReservation": "sku_aware",
    "InferenceStorageReservation": "inference",
}

# The planner's attributes that have their own place in a context, or do not steer the search.
_NOT_SETTINGS = frozenset(
    {"_topology", "_batch_size", "_constraints", "_enumerator", "_storage_reservation"}
    | {"_stats", "_debug", "_num_proposals", "_num_plans", "_best_plan", "_search_space"}
)
_PARTS = ("_partitioner", "_perf_model", "plan_loader")
_PART_LISTS = ("_proposers", "_callbacks")

# An option's attributes that the walk in C reads itself, or that the table's name stands for.
_NOT_PARAMS = frozenset(
    {"sharding_type", "compute_kernel", "partition_by", "shards", "_tensor", "_module"}
)


def _release() -> dict[str, Any]:
    """The context's `planner`, before any settings."""
    return {
        "name": "torchrec",
        "version": _code.VERSION,
        "adapter": _ADAPTER,
        # Options come out of a set, so their order changes with the hash seed.
        "option_order_matters": False,
    }


def _reservation(describer: Describer, policy: Any, reserved: Any) -> dict[str, Any]:
    cls = type(policy)
    name = _POLICIES.get(cls.__name__) if is_torchrecs(cls) else None
    # The reserved topology shows all that a policy does, so the user's own needs no identity.
    params = {}
    if name is not None:
        results = {"_last_reserved_topology", "_dense_storage", "_kjt_storage"}
        params = describer.fields(vars(policy), "storage_reservation", skip=results)
        if name == "fixed_absolute" and params.get("percentage") == 0:
            del params["percentage"]
    return {"policy": name or class_name(cls), "params": params, "available": memory_of(reserved)}


def small_parts(
    describer: Describer,
    topology: Any,
    batch_size: int,
    policy: Any,
    reserved: Any,
    constraints: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """A context's source form, but for the tables, the search space and the planner's settings."""
    source = {
        "topology": describer.share("topology", topology),
        "batch_size": int(batch_size),
        "reservation": _reservation(describer, policy, reserved),
        "constraints": describer.share("constraints", constraints),
        "planner": _release(),
    }
    # The partitioner sees the reserved topology, in which a policy may change more than memory.
    changed = {
        name: item
        for name, item in describer.topology(reserved).items()
        if name != "devices" and item != source["topology"][name]
    }
    if changed:
        source["planner"]["reserved_topology"] = changed
    return source


def reestimates(planner: Any) -> bool:
    """Whether a proposer may ask for estimates of options that are not in the search space."""
    return any(
        isinstance(proposer, proposers.EmbeddingOffloadScaleupProposer)
        or not is_torchrecs(type(proposer))
        for proposer in planner._proposers
    )


def settings(
    describer: Describer, planner: Any, salt: str | None, patches: _code.Patches
) -> dict[str, Any]:
    """What steers the search and shows in neither the search space nor the reserved topology."""
    found = vars(planner)
    described: dict[str, Any] = {}
    if is_torchrecs(type(planner)):
        described["class"] = class_name(type(planner))
    else:
        try:
            described["class"] = describer.identity(planner)
        except Unidentified as error:
            raise error.within("planner") from None
        found = inherited(planner)
    described |= describer.fields(found, "planner", {*_NOT_SETTINGS, *_PARTS, *_PART_LISTS})
    for name in _PARTS:
        if (part := getattr(planner, name, None)) is not None:
            described[name.lstrip("_")] = describer.part(part, f"planner.{name.lstrip('_')}")
    for name in _PART_LISTS:
        described[name[1:]] = [
            describer.part(part, f"planner.{name[1:]}[{index}]")
            for index, part in enumerate(getattr(planner, name))
        ]

    unshown = patches.searching
    if reestimates(planner):
        described["estimators"] = _estimators(describer, planner._enumerator)
        unshown = unshown + patches.estimating
    if unshown and salt is None:
        raise Unidentified("the patch that replaces it", unshown[0])
    return {
        "settings": described,
        "salt": salt,
        "source": _code.SOURCE_KEY,
        "patches": unshown,
        "constants": _code.constants(describer),
        "default_dtype": str(torch.get_default_dtype()),
    }


def _estimators(describer: Describer, enumerator: Any) -> list[Any]:
    if type(enumerator).populate_estimates is enumerators.EmbeddingEnumerator.populate_estimates:
        return [
            describer.part(estimator, f"enumerator.estimators[{index}]")
            for index, estimator in enumerate(enumerator._estimators)
        ]
    return [describer.part(enumerator, "enumerator")]


def _option_params(describer: Describer, option: Any) -> dict[str, Any]:
    given = {name: item for name, item in vars(option).items() if item is not None}
    params = describer.fields(given, f"search_space[{option.fqn!r}]", skip=_NOT_PARAMS)
    params["element_size"] = option.tensor.element_size()
    return params


def _option_source(describer: Describer, option: Any) -> dict[str, Any]:
    """One option in the source form. Slow, but it takes shards of any make."""
    params = _option_params(describer, option)
    params["partition_by"] = describer.value(option.partition_by)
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
    parts: Callable[[], dict[str, Any]],
) -> plankey.Context:
    """The whole context. `parts` is called once the describer knows the tables."""
    first = first_options(search_space)
    describer.table_names = {option.name for option in first.values()}
    source = parts()
    source["tables"] = [
        {"fqn": fqn, "shape": list(option.tensor.shape)} for fqn, option in first.items()
    ]
    context = plankey.Context({**source, "search_space": []})

    def describe(option: Any) -> tuple[str, int, bytes]:
        return option.fqn, option.tensor.dim(), plankey.encode(_option_params(describer, option))

    classes = types.Shard, types.Storage, types.Perf
    perf_names = tuple(field.name for field in dataclasses.fields(types.Perf))
    if _torchrec.add_search_space(context, tuple(search_space), describe, *classes, perf_names):
        return context
    source["search_space"] = [_option_source(describer, option) for option in search_space]
    return plankey.Context(source)


def hash_planner_context_inputs(
    topology: types.Topology,
    batch_size: int,
    enumerator: types.Enumerator,
    storage_reservation: types.StorageReservation,
    constraints: Mapping[str, types.ParameterConstraints] | None,
) -> int:
    """A stable key for a planner's inputs, in place of TorchRec's function of this name.

    `enumerator.enumerate` and `storage_reservation.reserve` must have run. The arguments do not
    show proposers, partitioner, cost model or callbacks; `CachedPlanner.context_key` covers those.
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
    describer = Describer(shown=True)
    context = build(
        describer,
        search_space,
        lambda: small_parts(
            describer, topology, batch_size, storage_reservation, reserved, constraints
        ),
    )
    return int(context.key())
