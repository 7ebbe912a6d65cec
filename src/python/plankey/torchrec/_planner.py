"""The planner that users wrap around their own."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import nn
from torchrec.distributed.planner.planners import EmbeddingShardingPlanner
from torchrec.distributed.types import ModuleSharder, ShardingPlan, ShardingPlanner

import plankey
from plankey._call import Call
from plankey._rules import attributes, class_name

from . import _collective, _install
from ._call import LOGGER, Decision, bypassed
from ._halves import Chosen, Finished, Search, around
from ._lookup import Outcome, keys_of, require_cacheable
from ._settings import Settings

_Sharders = Sequence[ModuleSharder[Any]] | None


def _has(planner: object, method: str) -> bool:
    return callable(getattr(planner, method, None))


class CachedPlanner(ShardingPlanner):  # type: ignore[misc]
    """Runs `planner` with its search cached. All that is around the search runs on every call.

    cache: a plankey.Cache, a URL or a path; by default, as for plankey.Cache().
    salt: any value that has a key. It joins the key, and whatever cannot be identified is then
        taken on trust: change the salt when that changes.
    strict: raise plankey.StoreError when the store fails, instead of planning.
    verify: enumerate on every hit, and raise plankey.Error if the two keys disagree.
    wait: the seconds to wait for another job that is planning for the same inputs; 1800 by default.
    label: a note that is kept with a new plan; by default, the id that the launcher gave the job.
    pin: a path or a plankey.Key, whose plan is checked and served whatever the other inputs are. A
        file that does not exist is written. A pin that is refused raises plankey.UnfitError.
    adapt: instead of that error, keep what still holds of the pin, plan the rest, and replace it.

    Any other attribute is read from `planner`. Use it from one thread at a time.
    """

    planner: ShardingPlanner
    last: Outcome | None
    """What the latest call did; None before the first, and after one that raised."""

    def __init__(
        self,
        planner: ShardingPlanner,
        cache: plankey.Cache | str | os.PathLike[str] | None = None,
        *,
        salt: Any = None,
        strict: bool = False,
        verify: bool = False,
        wait: float = 1800.0,
        label: str | None = None,
        pin: str | os.PathLike[str] | plankey.Key | None = None,
        adapt: bool = False,
    ) -> None:
        plans = _has(planner, "plan") or _has(planner, "collective_plan")
        if isinstance(planner, type) or not plans:
            raise plankey.InvalidError(f"planner: expected a ShardingPlanner, not {planner!r}")
        self.planner = planner
        self.last = None
        self._settings = Settings(
            cache=cache,
            salt=salt,
            strict=strict,
            verify=verify,
            wait=wait,
            label=label,
            pin=pin,
            adapt=adapt,
        )

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` ask an object that has no planner yet, and must not get its methods.
        if name == "planner" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.planner, name)

    def plan(self, module: nn.Module, sharders: _Sharders = None) -> ShardingPlan:
        """The plan for `module`, from the cache or else from `planner`.

        `sharders` defaults to TorchRec's own. Ranks that each call this are sure to get the same
        plan only if `last.shared` is true; `collective_plan` always gives them the same.
        """
        if not _has(self.planner, "plan"):
            name = class_name(type(self.planner))
            raise plankey.InvalidError(f"planner: {name} has no plan(); use collective_plan()")
        self.last = None
        plan, self.last, _ = self._decide(module, sharders, collective=False)
        return plan

    def collective_plan(
        self, module: nn.Module, sharders: _Sharders = None, pg: dist.ProcessGroup | None = None
    ) -> ShardingPlan:
        """The group's first rank decides. All ranks get its plan and its `last`, or its error."""
        if pg is None:
            if not dist.is_initialized():
                raise plankey.InvalidError(
                    "pg: there is no default process group; call "
                    "torch.distributed.init_process_group() first, or use plan()"
                )
            pg = dist.group.WORLD
        self.last = None
        if isinstance(self.planner, EmbeddingShardingPlanner) or not _has(self.planner, "plan"):
            plan, self.last, _ = self._decide(module, sharders, collective=True, group=pg)
        else:
            plan, self.last, _ = _collective.on_first_rank(
                pg, lambda: self._decide(module, sharders, collective=True)
            )
        return plan

    def context_key(self, module: nn.Module, sharders: _Sharders = None) -> plankey.Key:
        """The key that the plan is stored under. It enumerates, but does not plan."""
        return self._context(module, sharders).key()

    def write_context(
        self, module: nn.Module, sharders: _Sharders, path: str | os.PathLike[str]
    ) -> plankey.Key:
        """Writes the context for the command, as JSON or msgpack by the ending. Returns its key."""
        file = Path(path)
        if file.suffix not in (".json", ".msgpack"):
            raise plankey.InvalidError(f"path: {str(file)!r} must end in .json or .msgpack")
        context = self._context(module, sharders)
        data = bytes(context)
        if file.suffix == ".json":
            data = json.dumps(plankey.decode(data), separators=(",", ":")).encode() + b"\n"
        file.write_bytes(data)
        return context.key()

    def _context(self, module: nn.Module, sharders: _Sharders) -> plankey.Context:
        """That of TorchRec's own `plan`, whatever a subclass would do to the inputs first."""
        if not isinstance(self.planner, EmbeddingShardingPlanner):
            raise plankey.InvalidError(self._why_not_cached)

        def stop(search: Search) -> Chosen:
            require_cacheable(search)
            keys = keys_of(search, self._settings.salt)
            if keys.has_own_order:
                keys.enumerator()
            raise Finished(keys.context(search.enumerate()))

        method = _install.torchrecs_plan()
        found = around(method, self.planner, module, _install.or_default(sharders), stop)
        if not isinstance(found, plankey.Context):
            raise plankey.InvalidError(self._why_not_cached)
        return found

    @property
    def _why_not_cached(self) -> str:
        name = class_name(type(self.planner))
        if isinstance(self.planner, EmbeddingShardingPlanner):
            return f"{name} does not call TorchRec's own plan()"
        return (
            f"{name} is not an EmbeddingShardingPlanner, and holds none; "
            "plankey.torchrec.install() caches one wherever it is built"
        )

    def _decide(
        self, module: nn.Module, sharders: _Sharders, *, collective: bool, group: Any = None
    ) -> Decision:
        """With a `group`, it calls the planner's own `collective_plan`."""
        planner, settings = self.planner, self._settings
        inner = planner, *attributes(planner).values()
        # This call only serves to report a planner that never gets to TorchRec's search.
        with Call(settings.cache, LOGGER) as call, _install.in_this_thread(settings) as own:
            if not any(isinstance(one, EmbeddingShardingPlanner) for one in inner):
                bypassed(call, settings.pin, self._why_not_cached)  # It raises before planning.
            if group is None:
                decision = _install.decide(planner, module, sharders, collective=collective)
            else:
                made = planner.collective_plan(module, _install.or_default(sharders), group)
                decision = Decision(made, own.last)
            if decision.outcome is not None:
                return decision
            outcome = Outcome(False, None, self._why_not_cached, False)
            if group is None or group.rank() == 0:  # Only the first rank knows what happened.
                call.report(bypassed(call, settings.pin, outcome.reason))
        return Decision(decision.plan, outcome)
