"""The request key: what the enumerator reads, in place of the search space that it makes.

Equal request keys must mean equal context keys. So a request is a context with no options, plus the
enumerator's inputs, and it exists only where this module knows every one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn
from torchrec.distributed.planner import enumerators, types, utils
from torchrec.modules.embedding_tower import EmbeddingTowerCollection

import plankey
from plankey._rules import class_name

from . import _code, _context
from ._describe import Describer, Unidentified, is_named_truly, is_torchrecs

# The only `fused_params` that estimators read. A new learning rate must not cause a miss.
_FUSED_PARAMS = ("cache_load_factor", "prefetch_pipeline", "multipass_prefetch_config")

_INITIALISATION = frozenset({"init_fn", "weight_init_max", "weight_init_min"})

# The attributes of an option, all of which follow from a request.
_OPTION_FIELDS = frozenset(
    {"name", "_tensor", "_module", "_module_type_key", "shards", "dependency", "stash_weights"}
    | {"sharding_type", "partition_by", "compute_kernel", "input_lengths", "batch_size"}
    | {"cache_params", "enforce_hbm", "stochastic_rounding", "bounds_check_mode", "output_dtype"}
    | {"_is_pooled", "is_weighted", "_has_feature_processor", "feature_names", "num_poolings"}
    | {"key_value_params"}
)


class Request(NamedTuple):
    context: plankey.Context
    tables: set[str]

    def foretells(self, search_space: Sequence[Any]) -> bool:
        """Whether the enumerator made the tables, and the kind of options, that were expected."""
        first = _context.first_options(search_space)
        return first.keys() == self.tables and all(
            vars(option).keys() <= _OPTION_FIELDS for option in first.values()
        )


class _Sharded(NamedTuple):
    path: str
    module: nn.Module
    sharder: Any
    tables: dict[str, Any]


def _require_torchrecs(thing: Any, place: str) -> None:
    """Even with a hook: it identifies the user's code, but not what that code reads."""
    cls = type(thing)
    if not is_torchrecs(cls):
        raise Unidentified(f"what {class_name(cls)} reads", place)
    for name in vars(thing):
        if callable(getattr(cls, name, None)):
            raise Unidentified("what the patch that replaces it reads", f"{place}.{name}")


def _find_sharded(model: nn.Module, sharders: Sequence[Any], enumerator: Any) -> Iterator[_Sharded]:
    by_type = {utils.sharder_name(sharder.module_type): sharder for sharder in sharders}
    constraints = enumerator._constraints or {}
    pending = [("", model)]
    while pending:
        path, module = pending.pop()
        sharder = by_type.get(utils.sharder_name(type(module)))
        if sharder is None:
            prefix = path + "." if path else ""
            pending += [(prefix + name, child) for name, child in module.named_children()]
            continue
        _require_torchrecs(sharder, "sharders")
        tables = {
            name: tensor
            for name, tensor in sharder.shardable_parameters(module).items()
            if (getattr(constraints.get(name), "device_group", None) or enumerator._compute_device)
            == enumerator._compute_device
        }
        yield _Sharded(path, module, sharder, tables)


def _sharder(describer: Describer, sharder: Any, device: str) -> dict[str, Any]:
    data = vars(utils.build_sharder_data(sharder))
    fused = {name: item for name, item in data["fused_params"].items() if name in _FUSED_PARAMS}
    kinds = sorted(sharder.sharding_types(device))
    return {
        "data": describer.fields({**data, "fused_params": fused}, "sharders"),
        "options": [[kind, sorted(sharder.compute_kernels(kind, device))] for kind in kinds],
    }


def _tensor(tensor: Any) -> list[Any]:
    # Estimators match an optimizer by its class, which a name alone does not fix.
    optimizers = [
        cls and [class_name(cls), is_named_truly(cls)]
        for cls in getattr(tensor, "_optimizer_classes", ())
    ]
    return [class_name(type(tensor)), tensor.element_size(), optimizers]


def _configs(describer: Describer, module: nn.Module) -> list[Any]:
    for name in ("embedding_bag_configs", "embedding_configs", "tables"):
        getter = getattr(module, name, None)
        if callable(getter):
            return [
                describer.fields(vars(config), f"{name}()", skip=_INITIALISATION)
                for config in getter()
            ]
    return []


def _module(describer: Describer, sharded: _Sharded) -> dict[str, Any]:
    module: Any = sharded.module
    described: dict[str, Any] = {
        "path": sharded.path,
        "type": class_name(type(module)),
        "pooled": types.ShardingOption.module_pooled(module, sharded.path),
        "tables": [_tensor(tensor) for tensor in sharded.tables.values()],
        "configs": _configs(describer, module),
    }
    if callable(getattr(module, "is_weighted", None)):
        described["weighted"] = bool(module.is_weighted())
    if hasattr(module, "_embedding_bag_collection"):
        described["inner_configs"] = _configs(describer, module._embedding_bag_collection)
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


def _check_known(enumerator: Any, patches: _code.Patches) -> None:
    if not _code.KNOWN_RELEASE:
        raise Unidentified(f"what the enumerator of TorchRec {_code.VERSION} reads", "enumerator")
    for patch in patches.estimating + patches.searching:
        raise Unidentified("what the patch that replaces it reads", patch)
    _require_torchrecs(enumerator, "enumerator")
    if type(enumerator) is not enumerators.EmbeddingEnumerator:
        raise Unidentified(f"what {class_name(type(enumerator))} reads", "enumerator")
    for index, estimator in enumerate(enumerator._estimators):
        _require_torchrecs(estimator, f"enumerator.estimators[{index}]")
    # Only then is a default constraint as good as none.
    if types.ParameterConstraints().pooling_factors != [enumerators.POOLING_FACTOR]:
        raise Unidentified("which of its values applies", "POOLING_FACTOR")


def build(
    planner: Any, model: nn.Module, sharders: Sequence[Any], reserved: Any, salt: str | None
) -> Request:
    """Raises Unidentified where only a context key will do."""
    enumerator = planner._enumerator
    patches = _code.patches()
    _check_known(enumerator, patches)
    found = [sharded for sharded in _find_sharded(model, sharders, enumerator) if sharded.tables]

    describer = Describer(exact=True)
    describer.table_names = {name for sharded in found for name in sharded.tables}
    source = _context.small_parts(
        describer,
        planner._topology,
        planner._batch_size,
        planner._storage_reservation,
        reserved,
        planner._constraints,
    )
    inputs = {
        "enumerator": describer.part(enumerator, "enumerator"),
        "modules": [_module(describer, sharded) for sharded in found],
        "sharders": [_sharder(describer, s.sharder, enumerator._compute_device) for s in found],
    }
    # A salt speaks for parts of the search, but not for what the enumerator reads.
    describer.vouched = salt is not None
    source["planner"] |= {**_context.settings(describer, planner, salt, patches), "inputs": inputs}
    source["tables"] = [
        {"fqn": f"{sharded.path}.{name}", "shape": list(tensor.shape)}
        for sharded in found
        for name, tensor in sharded.tables.items()
    ]
    source["search_space"] = []
    return Request(plankey.Context(source), {table["fqn"] for table in source["tables"]})
