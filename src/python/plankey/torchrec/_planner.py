"""The planner that users wrap around their own."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import nn
from torchrec.distributed.planner.planners import EmbeddingShardingPlanner
from torchrec.distributed.types import ModuleSharder, ShardingPlan, ShardingPlanner

import plankey
from plankey._rules import class_name

from . import _call, _collective, _install
from ._job import Job
from ._lookup import Outcome, refuse_if_required
from ._pin_file import Place, for_call
from ._report import report
from ._settings import Settings

_Sharders = Sequence[ModuleSharder[Any]] | None


def _has(planner: object, method: str) -> bool:
    return callable(getattr(planner, method, None))


class CachedPlanner(ShardingPlanner):  # type: ignore[misc]
    """Serves the plan that `planner` made for the same inputs, or runs it and stores the plan.

    cache: a plankey.Cache, a URL or a path; by default, as for plankey.Cache().
    salt: any value that has a key. It joins the key, and whatever cannot be identified is then
        taken on trust: change the salt when that changes.
    strict: raise plankey.StoreError when the store fails, instead of planning.
    verify: enumerate on every hit, and raise plankey.Error if the two keys disagree.
    wait: the seconds to wait for another job that is planning for the same inputs; 1800 by default.
    label: a note that is kept with a new plan; by default, the id that the launcher gave the job.
    pin: a path or a plankey.Key, whose plan is checked and served whatever the other inputs are. A
        file that does not exist is written. A pin that is refused raises plankey.UnfitError.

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
    ) -> None:
        plans = _has(planner, "plan") or _has(planner, "collective_plan")
        if isinstance(planner, type) or not plans:
            raise plankey.InvalidError(f"planner: expected a ShardingPlanner, not {planner!r}")
        self.planner = planner
        self.last = None
        self._settings = Settings(
            cache=cache, salt=salt, strict=strict, verify=verify, wait=wait, label=label, pin=pin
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
        plan, self.last, *_ = self._decide(module, sharders, self._next_pin(), collective=False)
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
        if not _has(self.planner, "plan"):
            return self._run_collectively(module, sharders, pg)
        pin = self._next_pin()
        plan, self.last, *_ = _collective.on_first_rank(
            pg, lambda: self._decide(module, sharders, pin, collective=True)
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
        job = Job(self.planner, module, _call.or_default(sharders), self._settings.salt)
        job.check()
        return job.context()

    def _next_pin(self) -> Place | None:
        if self._settings.pin is not None:
            return for_call(self._settings.pin, 1)
        # Within any other planner, `install` finds the one that it can pin.
        return _install.next_pin() if isinstance(self.planner, EmbeddingShardingPlanner) else None

    def _decide(
        self, module: nn.Module, sharders: _Sharders, pin: Place | None, *, collective: bool
    ) -> _call.Decision:
        given = _call.or_default(sharders)
        return _call.decide(
            self._settings, self.planner, module, given, collective=collective, pin=pin
        )

    def _run_collectively(self, module: nn.Module, sharders: _Sharders, pg: Any) -> ShardingPlan:
        start = time.perf_counter()
        reason = (
            f"{class_name(type(self.planner))} has only collective_plan; "
            "plankey.torchrec.install() caches an EmbeddingShardingPlanner inside it"
        )
        if self._settings.pin is not None:
            raise plankey.InvalidError(f"pin: {reason}")
        with self._settings.opened_cache() as cache:
            refuse_if_required(cache, reason)
        plan = self.planner.collective_plan(module, _call.or_default(sharders), pg)
        self.last = Outcome(hit=False, key=None, reason=reason, shared=False)
        if pg.rank() == 0:
            report(self.last, time.perf_counter() - start, store_failed=False, must_agree=False)
        return plan
