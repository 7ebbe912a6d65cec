"""Finds a pin's choices among those that today's planner would have, and estimates only them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchrec.distributed.planner import enumerators, shard_estimators
from torchrec.distributed.types import ShardingType

import plankey
from plankey._codec import Unstorable

from .._halves import Search
from ..key import first_options, reestimates
from ..plan import NOTES, Fields, Holdings, LazyList, place_of, shallow_copy, storage_of
from . import _ranks, _variants, _views
from ._fields import Updater, check_types
from ._messages import about, names

_FUSED, _CACHING = "fused", "fused_uvm_caching"
_KINDS = {kind.value: index for index, kind in enumerate(ShardingType)}


class Found(NamedTuple):
    tables: list[dict[str, Any]]  # the pin's, with today's storage
    options: list[Any]  # one for each table; they may lack their times
    timed_options: list[Any]  # the same options, which get their times when this list is read


class Offer:
    """One use of a planner's enumerator, which is narrowed to the choices of any `tables`."""

    def __init__(
        self, search: Search, planned_for: dict[str, Any], tables: list[dict[str, Any]] | None
    ) -> None:
        self.planner = planner = search.planner
        self._module, self._sharders = search.module, search.sharders
        self._planned_for = planned_for
        self._enumerator = planner._enumerator  # then the copy that has enumerated
        self._is_estimated = True
        self._stale: dict[int, Any] = {}  # for `estimate`, by id
        if tables is not None:
            space = self._search_space(tables)
        else:
            is_stock = _is_stock(planner._enumerator, "enumerate")
            space = self._enumerate() if is_stock else search.enumerate()
            self._stale = {id(option): option for option in space if is_stock}
            # Racing jobs must break ties alike, and the hash seed may have ordered these.
            places = {fqn: index for index, fqn in enumerate(first_options(space))}
            space = sorted(
                space,
                key=lambda o: (places[o.fqn], _KINDS.get(o.sharding_type, 0), o.compute_kernel),
            )
        self.fields = Fields(Holdings(planner._enumerator, planner._constraints, lambda: space))
        self.offered: dict[str, list[Any]] = {}
        for option in space:
            self.offered.setdefault(option.fqn, []).append(option)

    def choose(self, pinned: list[dict[str, Any]]) -> Found:
        """Raises UnfitError if today's planner would not offer the pin's choices."""
        _require_same_tables(pinned, self._planned_for["tables"], self.offered)
        tables, chosen, stale = [], [], []
        for table in pinned:
            with about(table):
                updated, option, is_changed = self._choose(table, self.offered[table["fqn"]])
            tables.append(updated)
            chosen.append(option)
            if is_changed or not self._is_estimated:
                stale.append(option)
        _ranks.check(chosen, self.planner._topology)
        estimated = self._estimate(chosen, stale) if stale else chosen
        restated = [self._restated(*pair) for pair in zip(tables, chosen, strict=True)]
        return Found(restated, chosen, estimated)

    def searched(self, pinned: list[dict[str, Any]]) -> dict[str, Any]:
        """By full name, the options that callbacks changed, as they got them. Call it first.

        One that is no longer offered is left out: the callbacks then get the pinned one.
        """
        found, stale = {}, []
        for table in pinned:
            with contextlib.suppress(plankey.Error), about(table):
                if _views.SEARCHED in table["params"]:
                    offered = copy.deepcopy(self.offered[table["fqn"]])
                    _, option, is_changed = self._choose(_views.as_searched(table), offered)
                    found[table["fqn"]] = option
                    stale += [option] * (is_changed or not self._is_estimated)
        if stale:
            self._enumerator.populate_estimates(stale)
        return found

    def settle(
        self, table: dict[str, Any], suits: Callable[[Any], bool] | None = None
    ) -> tuple[dict[str, Any], Any]:
        """A pinned table with this release's fields, and a copy of its option. Raises UnfitError.

        The option has the pinned shards and ranks, or else is one that `suits`, with no ranks.
        """
        offered = self.offered[table["fqn"]]
        alike = [o for o in offered if o.sharding_type == table["sharding_type"]]
        alike = [o for o in alike if o.compute_kernel == table["compute_kernel"]] or alike
        with about(table):
            updated, option, is_changed = self._choose(
                table, copy.deepcopy(alike) or offered, suits
            )
        if is_changed or not self._is_estimated:
            self._stale[id(option)] = option
        return updated, option

    def estimate(self, options: list[Any]) -> None:
        """Estimates those of the offered or settled options that are not estimated yet."""
        if stale := [option for option in options if self._stale.pop(id(option), None) is not None]:
            self._enumerator.populate_estimates(stale)

    def variant(self, table: dict[str, Any], leaves: dict[str, Any]) -> dict[str, Any]:
        """Those of a chosen option's leaves that some option of its kind does not have."""
        found: dict[str, Any] = {}
        for option in self.offered.get(table["fqn"], ()):
            if all(getattr(option, k) == table[k] for k in ("sharding_type", "compute_kernel")):
                found |= _variants.unlike(leaves, option)
        return found

    def _estimate(self, chosen: list[Any], stale: list[Any]) -> list[Any]:
        """Estimates the memory of `stale`, and gives all of `chosen`.

        TorchRec takes forty times as long to estimate times, and the check needs none. So where
        all estimators are its own, the times wait until the result is read.
        """
        enumerator = self._enumerator
        estimators = getattr(enumerator, "_estimators", ())
        if not _is_stock(enumerator, "populate_estimates") or not all(
            type(estimator).__module__.startswith("torchrec.") for estimator in estimators
        ):
            enumerator.populate_estimates(stale)
            return chosen
        of_memory = shallow_copy(enumerator)
        of_memory._estimators = [
            each
            for each in estimators
            if isinstance(each, shard_estimators.EmbeddingStorageEstimator)
        ]
        of_memory.populate_estimates(stale)

        def with_times() -> list[Any]:
            enumerator.populate_estimates(stale)
            return chosen

        return LazyList(with_times)

    def _search_space(self, tables: list[dict[str, Any]]) -> list[Any]:
        kinds: dict[str, set[str]] = {}
        kernels: dict[str, set[str]] = {}
        for table in tables:
            with about(table):
                both = table, table | table["params"].get(_views.SEARCHED, {})
                for name in (place_of(table)[1], table["fqn"]):  # Enumerators use either.
                    kinds.setdefault(name, set()).update(one["sharding_type"] for one in both)
                    kernels.setdefault(name, set()).update(one["compute_kernel"] for one in both)
        try:
            return self._enumerate(_filter_sharding_types=kinds, _filter_compute_kernels=kernels)
        except RuntimeError:
            pass  # A pinned type has no kernel left. The other types show what is allowed instead.
        return self._enumerate()

    def _enumerate(self, **filters: dict[str, set[str]]) -> list[Any]:
        """`filters` has what to keep of each table's choices, by the enumerator's method for it."""
        enumerator = self._enumerator = shallow_copy(self.planner._enumerator)
        for method, wanted in filters.items():
            if hasattr(enumerator, method):
                allow = getattr(self.planner._enumerator, method)
                setattr(enumerator, method, functools.partial(_narrowed, allow, wanted))
        for memoising in (enumerator, self.planner._enumerator):
            if getattr(memoising, "_last_stored_module", None) is not None:
                memoising._last_stored_module = None
        if not _is_stock(enumerator, "enumerate"):
            return list(enumerator.enumerate(module=self._module, sharders=self._sharders))

        # TorchRec's own method ends by estimating the options and copying them, which can wait.
        taken: list[Any] = []

        def take(options: list[Any]) -> None:
            taken.extend(options)
            options.clear()

        own = vars(enumerator).get("populate_estimates")
        enumerator.populate_estimates, self._is_estimated = take, False
        enumerator.enumerate(module=self._module, sharders=self._sharders)
        del enumerator.populate_estimates
        if own is not None:
            enumerator.populate_estimates = own
        return taken

    def _choose(
        self, table: dict[str, Any], offered: list[Any], suits: Callable[[Any], bool] | None = None
    ) -> tuple[dict[str, Any], Any, bool]:
        """The table with this release's fields, its option, and whether the pin changed that."""
        fields = self.fields.of(*place_of(table))
        stored = Updater(fields, offered[0]).table(table["params"]["fields"])
        settings = fields.load_fields(stored)
        check_types(settings, offered[0])
        same_kind = [o for o in offered if o.sharding_type == table["sharding_type"]]
        _require_allowed("sharding type", table, same_kind, {o.sharding_type for o in offered})
        kernel = table["compute_kernel"]
        same = [option for option in same_kind if option.compute_kernel == kernel]
        if not same and self._is_promoted(table, settings):
            same = [option for option in same_kind if option.compute_kernel == _CACHING]
        _require_allowed("compute kernel", table, same, {o.compute_kernel for o in same_kind})

        # Of several, one that the pin leaves as it is comes first.
        load_factor = getattr(settings.get("cache_params"), "load_factor", None)
        variant, storage = table["params"].get(_variants.VARIANT, {}), table["shards"][0]["storage"]
        same.sort(
            key=lambda option: (
                len(_variants.unlike(variant, option)),
                option.cache_load_factor != load_factor,
                storage_of(option.shards[0]) != storage,
            )
        )
        option = next(filter(suits or (lambda one: _ranks.place(one, table["shards"])), same), None)
        if option is None:
            sizes = [shard["size"] for shard in table["shards"]]
            today = [shard.size for shard in same[0].shards]
            raise Unstorable(
                f"the pin splits it {table['sharding_type']} into {_count(sizes)}, and today's "
                f"topology and constraints would into {_count(today)}"
            )
        settings = {name: item for name, item in settings.items() if name in vars(option)}
        before = {name: vars(option)[name] for name in settings}
        is_changed = option.compute_kernel != kernel or _differ(before, settings)
        vars(option).update(settings, compute_kernel=kernel)
        _variants.impose(variant, option)
        params = {k: v for k, v in table["params"].items() if k != NOTES} | {"fields": stored}
        return {**table, "params": params}, option, is_changed

    def _is_promoted(self, table: dict[str, Any], settings: dict[str, Any]) -> bool:
        """The scale-up proposer moves a cached table into HBM whole, whatever its constraint says.

        That stands if this planner could do so too, or if the constraint said no more back then.
        """
        cache = settings.get("cache_params")
        if table["compute_kernel"] != _FUSED or cache is None or cache.load_factor is not None:
            return False
        constraints = self._planned_for["constraints"]
        kernels = constraints.get(place_of(table)[1], {}).get("compute_kernels")
        return reestimates(self.planner) or bool(kernels and _FUSED not in kernels)

    def _restated(self, table: dict[str, Any], option: Any) -> dict[str, Any]:
        # TorchRec's estimator reads these from the constraint, so it may not have seen the pin's.
        constraints = getattr(self._enumerator, "_constraints", None) or {}
        seen = getattr(constraints.get(option.name), "key_value_params", None)
        is_unseen = getattr(option, "key_value_params", None) not in (None, seen)
        shards = []
        for pinned, shard in zip(table["shards"], option.shards, strict=True):
            storage = storage_of(shard)
            if is_unseen:
                storage = {k: max(size, pinned["storage"][k]) for k, size in storage.items()}
            shards.append({**pinned, "storage": storage})
        return {**table, "shards": shards}


def _is_stock(enumerator: Any, name: str) -> bool:
    """Whether the method is TorchRec's own, and not that of another enumerator inside this one."""
    method = getattr(enumerator, name)
    is_bound = getattr(method, "__self__", None) is enumerator
    return is_bound and getattr(method, "__globals__", None) is vars(enumerators)


def _narrowed(
    allow: Callable[..., list[str]],
    wanted: dict[str, set[str]],
    name: str,
    *arguments: Any,
    **keywords: Any,
) -> list[str]:
    """If something that is wanted is not allowed, the rest stays, so that a refusal can list it."""
    allowed = allow(name, *arguments, **keywords)
    if name not in wanted or wanted[name].difference(allowed):
        return allowed
    return [a for a in allowed if a in wanted[name]]


def _differ(a: dict[str, Any], b: dict[str, Any]) -> bool:
    """Cache statistics are copied with an option, and copies may not be equal or comparable."""
    try:
        return a != b
    except Exception:
        return True


def shapes(tables: Sequence[Any], made_up: Sequence[Any]) -> dict[str, list[int]]:
    """Each table's shape. `made_up` has those of their shards, which may be placeholders."""
    found = {table["fqn"]: table["shape"] for table in made_up}
    return found | {
        t["fqn"]: t["params"]["shape"] for t in tables if "shape" in t.get("params", ())
    }


def _require_same_tables(
    tables: Sequence[Any], made_up: Sequence[Any], offered: dict[str, list[Any]]
) -> None:
    pinned = shapes(tables, made_up)
    causes = []
    if added := [fqn for fqn in offered if fqn not in pinned]:
        causes.append(f"it lacks {names(added)}, which the planner would shard")
    if gone := [fqn for fqn in pinned if fqn not in offered]:
        causes.append(f"it has {names(gone)}, which the planner would not shard")
    if causes:
        raise plankey.UnfitError("; ".join(causes))
    for fqn, shape in pinned.items():
        if (today := list(offered[fqn][0].tensor.shape)) != shape:
            raise plankey.UnfitError(f"{fqn}: its shape is {today}, and the pin is for {shape}")


def _require_allowed(what: str, table: dict[str, Any], found: list[Any], others: set[str]) -> None:
    if not found:
        raise Unstorable(
            f"the pin has the {what} {table[what.replace(' ', '_')]}, and today's sharders and "
            f"constraints allow only {', '.join(sorted(others))}"
        )


def _count(sizes: list[list[int]]) -> str:
    return f"{len(sizes)} shard{'s' * (len(sizes) != 1)}, the first of {list(sizes[0])}"
