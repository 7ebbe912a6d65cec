"""After a hit, gives the planner the state that planning leaves. Costly state is made on demand.

Nothing that is left in the planner refers back to it. Such a cycle would keep the unsharded tables
in memory until the next full garbage collection, where TorchRec alone frees them at once.
"""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from torch import nn
from torchrec.distributed.planner import enumerators, planners, stats, types, utils
from torchrec.distributed.types import ShardingPlan

from plankey._rules import attributes

from ._fields import Fields, Holdings
from ._lazy import LazyList, shallow_copy

COUNTS = ("num_proposals", "num_plans")

# Each release passes `Stats.log` the arguments that it declares.
_LOG_ARGUMENTS = frozenset(inspect.signature(types.Stats.log).parameters)
_NO_STORAGE = types.Storage(0, 0)


def _snapshot(model: nn.Module, sharded: Callable[[nn.Module], bool]) -> nn.Module:
    """Sharding replaces modules in their parents. This copy of those parents keeps them."""
    if sharded(model):
        return model
    children = {k: _snapshot(v, sharded) for k, v in model._modules.items() if v is not None}
    if not any(v is not model._modules[k] or sharded(v) for k, v in children.items()):
        return model
    parent = object.__new__(type(model))
    vars(parent).update(vars(model), _modules={**model._modules, **children})
    return parent


class Inputs:
    """A call's inputs, from which a stored plan gets what it does not hold.

    `enumerate_` gives the search space, for a plan that cannot do without it.
    """

    def __init__(
        self,
        planner: Any,
        module: nn.Module,
        sharders: Iterable[Any],
        enumerate_: Callable[[], list[Any]],
    ) -> None:
        self.enumerator = planner._enumerator
        self.module = module
        self.sharders = sharders
        self.by_type = {utils.sharder_name(sharder.module_type): sharder for sharder in sharders}
        self._constraints = planner._constraints
        self._source = _Source(enumerate_)
        self._tables: dict[str, tuple[Any, Mapping[str, Any]]] = {}
        self._offered: dict[tuple[str, str], Any] = {}

    def enumerate(self) -> list[Any]:
        return self._source.enumerate()

    @property
    def shardable(self) -> set[str]:
        """The paths of the outermost modules that have a sharder."""
        found, pending = set(), [("", self.module)]
        for path, module in pending:
            if utils.sharder_name(type(module)) in self.by_type:
                found.add(path)
            else:
                pending += [(f"{path}.{n}" if path else n, m) for n, m in module.named_children()]
        return found

    def fields(self) -> Fields:
        return Fields(Holdings(self.enumerator, self._constraints, self._source.enumerate))

    def keep(self) -> None:
        """Makes copies of the model and the enumerator, for use after the call has returned.

        By then the caller may have sharded the model or planned again.
        """
        self.enumerator = enumerator = shallow_copy(self.enumerator)
        for name in vars(enumerator).keys() & {"_last_stored_module", "_last_stored_search_space"}:
            setattr(enumerator, name, None)
        by_type = self.by_type
        self.module = _snapshot(self.module, lambda one: utils.sharder_name(type(one)) in by_type)
        self._source.make = functools.partial(
            enumerator.enumerate, module=self.module, sharders=self.sharders
        )

    def locate(self, path: str, name: str) -> tuple[Any, Any]:
        """A table's module and its tensor."""
        if (space := self._source.space) is not None:  # The enumerator may have its own.
            self._offered = self._offered or {(o.path, o.name): o for o in space}
            return self._offered[path, name].module[1], self._offered[path, name].tensor
        if path not in self._tables:
            module = self.module.get_submodule(path)
            sharder = self.by_type[utils.sharder_name(type(module))]
            self._tables[path] = module, sharder.shardable_parameters(module)
        module, tensors = self._tables[path]
        return module, tensors[name]


class _Source:
    def __init__(self, make: Callable[[], list[Any]]) -> None:
        self.make = make
        self.space: list[Any] | None = None

    def enumerate(self) -> list[Any]:
        if self.space is None:
            self.space = self.make()
        return self.space


def restore(planner: Any, inputs: Inputs, space: list[Any] | None, notes: dict[str, Any]) -> None:
    """Gives the planner what its search leaves. `space` is None if the call did not enumerate."""
    for name in COUNTS:
        setattr(planner, "_" + name, notes.get(name, 0))
    if space is None:
        space, enumerator = LazyList(inputs.enumerate), planner._enumerator
        for one in (enumerator, *attributes(enumerator).values()):  # It may be a wrapper.
            if isinstance(one, enumerators.EmbeddingEnumerator):
                _restore_enumerator(vars(one), inputs, space if one is enumerator else None)
    if hasattr(planner, "_search_space"):
        planner._search_space = space


def _restore_enumerator(state: dict[str, Any], inputs: Inputs, space: list[Any] | None) -> None:
    state["_sharder_map"] = dict(inputs.by_type)
    if "_sharder_data_map" in state:
        state["_sharder_data_map"] = enumerators.build_sharder_data_map(inputs.by_type)
    if "_last_stored_search_space" in state:
        # With no module, a later call of `enumerate` does not take this for its answer.
        state.update(_last_stored_search_space=space, _last_stored_module=None)


def is_stock_around(planner: Any) -> bool:
    """Whether the planner has none of the user's code to run after its search, and logs nothing."""
    return (
        type(planner) is planners.EmbeddingShardingPlanner
        and not planner._callbacks
        and all(map(_only_fills_its_table, planner._stats))
    )


def shortcut(
    planner: Any,
    inputs: Inputs,
    plan: ShardingPlan,
    make_plan: Callable[[], ShardingPlan],
    options: list[Any],
    seconds: float,
) -> None:
    """Does the rest of TorchRec's `plan` for a converted plan, where `is_stock_around` holds.

    The caller may change `plan`, so the statistics get another from `make_plan`.
    """
    if not plan.plan:  # With nothing to shard, TorchRec's planner returns early too.
        return
    planner._best_plan = options
    for reporter in planner._stats:
        scratch = shallow_copy(reporter)
        scratch._stats_table = []
        arguments = _log_arguments(planner, inputs, options, seconds)
        reporter._stats_table = LazyList(functools.partial(_table, scratch, make_plan, arguments))
    # The third validation is of the ranks, which the cache has checked.
    validate = vars(planners).get("validate_modules_inclusion_in_sharding_plan")
    if validate and not inputs.shardable <= plan.plan.keys():  # It lists every table again.
        validate(plan, inputs.module, inputs.sharders)
    if validate := vars(planners).get("validate_compute_kernels"):
        validate(
            [_as_option(p, *pair) for p, module in plan.plan.items() for pair in module.items()]
        )


def _as_option(path: str, name: str, sharding: Any) -> Any:
    """What the validation of kernels reads. No stored size is negative."""
    return SimpleNamespace(
        fqn=f"{path}.{name}",
        sharding_type=sharding.sharding_type,
        compute_kernel=sharding.compute_kernel,
        cache_load_factor=getattr(sharding.cache_params, "load_factor", None),
        total_storage=_NO_STORAGE,
    )


def _log_arguments(
    planner: Any, inputs: Inputs, options: list[Any], seconds: float
) -> dict[str, Any]:
    arguments = {
        "topology": planner._topology,
        "batch_size": planner._batch_size,
        # It keeps what it found in its last call, which may be another by then. So does the next.
        "storage_reservation": shallow_copy(planner._storage_reservation),
        "enumerator": shallow_copy(planner._enumerator),
        "num_proposals": planner._num_proposals,
        "num_plans": planner._num_plans,
        "run_time": seconds,
        "best_plan": options,
        "constraints": planner._constraints,
        "sharders": inputs.sharders,
        "debug": planner._debug,
    }
    if "debug_stats" in _LOG_ARGUMENTS:
        arguments["debug_stats"] = types.PlanDebugStats(
            planner_type=type(planner).__name__, timeout_seconds=planner._timeout_seconds
        )
    return {name: item for name, item in arguments.items() if name in _LOG_ARGUMENTS}


def _table(reporter: Any, make_plan: Callable[[], Any], arguments: dict[str, Any]) -> list[str]:
    """`reporter` is a copy, for this one use."""
    reporter.log(sharding_plan=make_plan(), **arguments)
    return list(reporter._stats_table)


def _only_fills_its_table(reporter: Any) -> bool:
    """Whether it is TorchRec's own, unpatched, and would log to a logger that is off."""
    return (
        type(reporter) is stats.EmbeddingStats
        and getattr(reporter.log, "__globals__", None) is vars(stats)
        and isinstance(stats.logger, logging.Logger)
        and not stats.logger.isEnabledFor(logging.INFO)
    )
