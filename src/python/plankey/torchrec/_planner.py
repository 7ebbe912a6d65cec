"""The planner that users wrap around their own."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch import nn
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.types import ModuleSharder, ShardingPlan, ShardingPlanner

import plankey

from . import _collective
from ._job import Job
from ._lookup import Lookup, Outcome

_log = logging.getLogger("plankey.torchrec")

_Sharders = Sequence[ModuleSharder[Any]] | None


class CachedPlanner(ShardingPlanner):  # type: ignore[misc]
    """Serves the plan that `planner` made for the same inputs, or runs it and stores the plan.

    cache: a plankey.Cache, a URL or a path; by default, as for plankey.Cache().
    salt: any value that has a key. It joins the key, and with it you vouch for the callbacks,
        proposers and other parts that cannot be identified: change it when they change.
    strict: raise plankey.StoreError when the store fails, instead of planning.
    verify: enumerate on every hit, and raise plankey.Error if the two keys disagree.
    wait: the seconds to wait for another job that is planning for the same inputs.

    Like the planner that it wraps, it is for one thread at a time.
    """

    def __init__(
        self,
        planner: ShardingPlanner,
        cache: plankey.Cache | str | os.PathLike[str] | None = None,
        *,
        salt: object = None,
        strict: bool = False,
        verify: bool = False,
        wait: float = 1800.0,
    ) -> None:
        if isinstance(planner, type) or not callable(getattr(planner, "plan", None)):
            raise plankey.InvalidError(f"planner: expected a ShardingPlanner, not {planner!r}")
        if not wait >= 0:
            raise plankey.InvalidError(f"wait: expected a number from 0 up, not {wait!r}")
        self.planner = planner
        self.last: Outcome | None = None
        if not isinstance(cache, plankey.Cache):
            plankey.Cache(cache).close()  # Refuses a bad URL now, and contacts nothing.
        self._cache = cache
        self._salt = None if salt is None else plankey.key(salt).hex()
        self._strict = strict
        self._verify = verify
        self._wait_seconds = wait

    def plan(self, module: nn.Module, sharders: _Sharders = None) -> ShardingPlan:
        """Each rank that calls this gets one plan only while `last.shared` is true."""
        in_group = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        return self._plan(module, sharders, self._wait_seconds, must_agree=in_group)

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
        # The other ranks wait in a collective meanwhile, and planning may still have to follow.
        wait = min(self._wait_seconds, _collective.timeout_seconds(pg) / 4)
        self.last = None
        plan, self.last = _collective.on_first_rank(
            pg, lambda: (self._plan(module, sharders, wait, must_agree=False), self.last)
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

    def _job(self, module: nn.Module, sharders: _Sharders) -> Job:
        given = get_default_sharders() if sharders is None else list(sharders)
        return Job(self.planner, module, given, self._salt)

    def _context(self, module: nn.Module, sharders: _Sharders) -> plankey.Context:
        job = self._job(module, sharders)
        job.check()
        return job.context()

    def _plan(
        self, module: nn.Module, sharders: _Sharders, wait: float, *, must_agree: bool
    ) -> ShardingPlan:
        start = time.perf_counter()
        self.last = None
        cache = (
            self._cache if isinstance(self._cache, plankey.Cache) else plankey.Cache(self._cache)
        )
        try:
            job = self._job(module, sharders)
            lookup = Lookup(job, cache, strict=self._strict, verify=self._verify, wait_seconds=wait)
            plan, self.last = lookup.run()
        finally:
            if cache is not self._cache:
                cache.close()  # Which also writes its statistics.
        _report(self.last, time.perf_counter() - start, lookup.store_failed, must_agree)
        return plan


def _report(outcome: Outcome, seconds: float, store_failed: bool, must_agree: bool) -> None:
    if outcome.key is None:
        line = f"bypass, planned in {seconds:.3f} s"
    elif outcome.hit:
        line = f"hit {outcome.key.hex()} in {seconds:.3f} s, saved {outcome.seconds_saved:.1f} s"
    else:
        line = f"miss {outcome.key.hex()}, planned in {seconds:.3f} s"
    if outcome.reason:
        line += f": {outcome.reason}"
    may_diverge = must_agree and not outcome.shared
    if may_diverge:
        line += "; other ranks may have another plan, so use collective_plan"
    amiss = outcome.key is None or store_failed or may_diverge
    _log.log(logging.WARNING if amiss else logging.INFO, "%s", line)
