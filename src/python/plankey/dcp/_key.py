"""All that one rank's load plan depends on."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import _version
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner

import plankey
from plankey._code import Identity
from plankey._rules import class_name
from plankey.dcp import _loaded
from plankey.dcp._custom import PlannerCode
from plankey.dcp._entry import FORMAT, Uncacheable
from plankey.dcp._layouts import Layouts, old_leaves
from plankey.dcp._metadata import Source


class LoadInputs:
    """The inputs of a planner that has been set up. Making them may raise."""

    def __init__(self, planner: LoadPlanner, source: Source) -> None:
        if _version._derived_version is not None:
            raise Uncacheable("torch's _derived_version is set, and planning may clear it")
        self.planner, self.source = planner, source
        self.loaded = _loaded.planning_code()
        self._layouts = Layouts(self.loaded)

        self.code = None if self._is_torchs_own() else self.identify_code()
        """The planning code and what it reads. None if only torch's own code runs."""

        if self.code and self.code.identity.unknown:
            raise Uncacheable(
                f"cannot identify {self.code.identity.unknown[0]}: a __plankey__ method on the "
                "planner has what its code reaches taken on trust"
            )
        self.context = self._context()

    def _is_torchs_own(self) -> bool:
        return (
            _loaded.runs_own(
                self.planner, "create_local_plan", "default_planner", "DefaultLoadPlanner"
            )
            and isinstance(self.planner, DefaultLoadPlanner)
            and "default_planner.DefaultLoadPlanner.create_local_plan" not in self.loaded.methods
            and not self.loaded.functions
        )

    def identify_code(self, before: Identity | None = None) -> PlannerCode:
        return PlannerCode(self.planner, self.loaded, self._layouts, before)

    def trust(self, unseen: Iterable[str] = ()) -> str:
        """Names what the key leaves out and takes on trust because of a hook."""
        trusted = [*self.code.identity.trusted, *unseen] if self.code else []
        return f"taken on trust: {'; '.join(map(str, trusted))}" if trusted else ""

    def _context(self) -> plankey.Context:
        planner, source, loaded = self.planner, self.source, self.loaded
        inputs: dict[str, object] = {
            "planner": class_name(type(planner)),
            "reader": class_name(source.reader),
            "rank": source.rank,
            "metadata": source.checksum,
            "torch's code": loaded.digest,
            "patches": dict.fromkeys([*loaded.functions, *loaded.methods, *source.patches], True),
        }
        if self.code:
            inputs["code"] = self.code.identity.entries
            inputs["world"] = dist.is_initialized() and (dist.get_rank(), dist.get_world_size())
        if isinstance(planner, DefaultLoadPlanner):
            # Its `create_local_plan` reads only these, so a subclass may change anything else.
            inputs["values"] = self._digest(list(getattr(planner, "state_dict", {}).items()))
            if planner.flatten_state_dict:
                inputs["nesting"] = self._digest(old_leaves(planner.original_state_dict))
            inputs["flatten_sharded_tensors"] = bool(planner.flatten_sharded_tensors)
            inputs["allow_partial_load"] = bool(planner.allow_partial_load)
        identity = {"name": _loaded.PACKAGE, "version": str(torch.__version__), "adapter": FORMAT}
        return plankey.Context({"planner": identity, "inputs": inputs})

    def _digest(self, values: list[tuple[Any, Any]]) -> plankey.Key:
        """Each rank's context is stored, so it is kept short."""
        return plankey.key([(name, self._layouts.of(value)) for name, value in values])
