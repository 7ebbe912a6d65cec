"""Builds the request from the enumerator's inputs, so that a hit need not enumerate.

A miss is explained by the differences between requests, so each cause has a name of its own here,
and what is said of a table stands under the table's name.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import nn
from torchrec.distributed.embedding_types import BaseQuantEmbeddingSharder
from torchrec.distributed.planner import enumerators, types, utils
from torchrec.modules.embedding_tower import EmbeddingTowerCollection

from plankey._rules import class_name, is_named_truly

from ._describe import Describer, is_audited, is_torchrecs

# The only `fused_params` that estimators read. A new learning rate must not cause a miss.
_FUSED_PARAMS = ("cache_load_factor", "prefetch_pipeline", "multipass_prefetch_config")

_INITIALISATION = frozenset({"init_fn", "weight_init_max", "weight_init_min"})

# The orders in which TorchRec's own sharders list their sharding types.
_ORDER = (
    *("data_parallel", "table_wise", "column_wise", "table_column_wise"),
    *("row_wise", "table_row_wise", "grid_shard"),
)
_QUANTIZED_ORDER = ("table_wise", "row_wise", "column_wise")
_TOWER_ORDER = ("table_row_wise", "table_column_wise")


class Sharded(NamedTuple):
    path: str
    module: nn.Module
    sharder: Any
    tables: dict[str, Any]


def device_of(planner: Any) -> str:
    return str(getattr(planner._enumerator, "_compute_device", planner._topology.compute_device))


def find_sharded(planner: Any, model: nn.Module, sharders: Sequence[Any]) -> list[Sharded]:
    """The modules and tables that the stock enumerator would take."""
    by_type = {utils.sharder_name(sharder.module_type): sharder for sharder in sharders}
    constraints = getattr(planner._enumerator, "_constraints", planner._constraints) or {}
    device = device_of(planner)
    found, pending = [], [("", model)]
    while pending:
        path, module = pending.pop()
        sharder = by_type.get(utils.sharder_name(type(module)))
        if sharder is None:
            prefix = path + "." if path else ""
            pending += [(prefix + name, child) for name, child in module.named_children()]
            continue
        tables = {
            name: tensor
            for name, tensor in sharder.shardable_parameters(module).items()
            if (getattr(constraints.get(name), "device_group", None) or device) == device
        }
        if tables:
            found.append(Sharded(path, module, sharder, tables))
    return found


def unusual_order(sharder: Any, device: str) -> list[str] | None:
    """A sharder's types, unless they are in the stock order. The first of two that tie wins."""
    kinds = list(sharder.sharding_types(device))
    code = getattr(sharder.sharding_types, "__code__", None)
    is_stock = str(getattr(sharder.sharding_types, "__module__", "")).startswith("torchrec.")
    if is_stock and code and "set" in code.co_names:
        return None  # They come out of a set, in an order that only the hash seed decides.
    order: tuple[str, ...] = _ORDER
    if isinstance(sharder, BaseQuantEmbeddingSharder):
        order = _QUANTIZED_ORDER
    elif "EmbeddingTower" in sharder.module_type.__name__:
        order = _TOWER_ORDER
    return None if kinds == [kind for kind in order if kind in kinds] else kinds


def _precision(codecs: Any) -> str:
    forward, backward = (str(codec.quantized_dtype) for codec in (codecs.forward, codecs.backward))
    return f"{forward} forward, {backward} backward".replace("torch.", "")


def _comms_precision(sharder: Any) -> Any:
    registry = sharder.qcomm_codecs_registry or {}
    precisions = {str(name): _precision(codecs) for name, codecs in registry.items()}
    if len(set(precisions.values())) == 1:
        return f"{precisions[min(precisions)]} for {', '.join(sorted(precisions)).lower()}"
    return precisions or "not quantized"


def _sharder(describer: Describer, sharder: Any, device: str) -> dict[str, Any]:
    cls = type(sharder)
    if not is_torchrecs(cls) or any(callable(getattr(cls, name, None)) for name in vars(sharder)):
        describer.needs_code.append(sharder)
    fused = getattr(sharder, "fused_params", None) or {}
    kinds = sorted(sharder.sharding_types(device))
    described = describer.fields({name: fused[name] for name in _FUSED_PARAMS if name in fused})
    described["comms_precision"] = _comms_precision(sharder)
    described["kernels"] = {kind: sorted(sharder.compute_kernels(kind, device)) for kind in kinds}
    described["order"] = unusual_order(sharder, device)
    if hasattr(utils, "build_sharder_data"):
        described["storage"] = utils.build_sharder_data(sharder).storage_usage_type.name
    return described


def _optimizer(tensor: Any) -> str:
    names = []
    for cls in getattr(tensor, "_optimizer_classes", ()):
        # Estimators match an optimizer by its class, which a name alone does not fix.
        is_true = cls is None or is_named_truly(cls)
        names.append(f"{cls and class_name(cls)}{'' if is_true else ' (another of that name)'}")
    return ", ".join(names) or "none"


def _tensor(tensor: Any) -> dict[str, Any]:
    """Empty for most tables."""
    described: dict[str, Any] = {}
    if hasattr(tensor, "_optimizer_classes"):
        described["optimizer"] = _optimizer(tensor)
    if (size := tensor.element_size()) != 4:
        described["element_size"] = size
    if type(tensor) is not nn.Parameter:
        described["tensor_class"] = class_name(type(tensor))
    return described


@functools.cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


def _configs(describer: Describer, module: nn.Module, tables: dict[str, Any]) -> dict[str, Any]:
    """Each table's config by its name, without the defaults and what the tensor's shape says."""
    getters = ("embedding_bag_configs", "embedding_configs", "tables")
    getter = next((f for name in getters if callable(f := getattr(module, name, None))), None)
    configs = list(getter()) if getter else []
    classes = dict.fromkeys(map(type, configs))
    describer.needs_code += [cls for cls in classes if not is_audited(cls)]
    defaults = {cls: _defaults(cls) if is_audited(cls) else {} for cls in classes}
    described: dict[str, Any] = {}
    for index, config in enumerate(configs):
        usual, name = defaults[type(config)], getattr(config, "name", None)
        found = {k: v for k, v in vars(config).items() if v is not usual.get(k, usual)}
        if type(name) is not str or name in described:
            name = f"{name}#{index}"
        else:
            found.pop("name", None)
        shape = tables[name].shape if name in tables else ()
        for field, size in zip(("num_embeddings", "embedding_dim"), shape, strict=False):
            if type(found.get(field)) is int and found[field] == size:
                del found[field]
        described[name] = describer.fields(found, "configs", skip=_INITIALISATION)
    return described


def _module(describer: Describer, sharded: Sharded) -> dict[str, Any]:
    module: Any = sharded.module
    described: dict[str, Any] = {
        "type": class_name(type(module)),
        "pooled": types.ShardingOption.module_pooled(module, sharded.path),
        "configs": _configs(describer, module, sharded.tables),
    }
    if callable(getattr(module, "is_weighted", None)):
        described["weighted"] = bool(module.is_weighted())
    if hasattr(module, "_embedding_bag_collection"):
        inner = module._embedding_bag_collection
        described["inner_configs"] = _configs(describer, inner, sharded.tables)
    processor = getattr(module, "_feature_processor", None)
    if isinstance(getattr(processor, "feature_processor_modules", None), nn.ModuleDict):
        described["processed"] = list(module._feature_processor.feature_processor_modules)
    collisions = getattr(module, "_managed_collision_collection", None)
    if hasattr(collisions, "table_to_number_buckets"):
        described["buckets"] = describer.value(
            module._managed_collision_collection.table_to_number_buckets()
        )
    if isinstance(module, EmbeddingTowerCollection):
        tables = (nn.Embedding, nn.EmbeddingBag)
        described["towers"] = [
            [name for name, child in tower.named_modules() if isinstance(child, tables)]
            for tower in module.towers
        ]
    return described


def tables_of(found: Iterable[Sharded]) -> dict[str, Any]:
    return {f"{s.path}.{name}": tensor for s in found for name, tensor in s.tables.items()}


def inputs(describer: Describer, planner: Any, found: Sequence[Sharded]) -> dict[str, Any]:
    """Whatever here is not stock is noted in `describer.needs_code`."""
    enumerator, device = planner._enumerator, device_of(planner)
    described = describer.component(enumerator, "enumerator")
    if described.get("batch_size") == planner._batch_size:
        described["batch_size"] = "the planner's"
    # Only then is a default constraint as good as none.
    if types.ParameterConstraints().pooling_factors != [enumerators.POOLING_FACTOR]:
        describer.needs_code.append(planner._constraints)
    sharders = {class_name(type(s.module)): s.sharder for s in found}
    return {
        "tables": {fqn: t for fqn, tensor in tables_of(found).items() if (t := _tensor(tensor))},
        "enumerator": described,
        "modules": {sharded.path: _module(describer, sharded) for sharded in found},
        "sharders": {
            # Two classes of module may share a short name.
            name if len(sharders) > 1 else name.rpartition(".")[2]: _sharder(describer, one, device)
            for name, one in sharders.items()
        },
    }
