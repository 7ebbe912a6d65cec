"""Runs `create_local_plan`, and tells whether skipping it would leave the job the same."""

import contextlib
import pickle
from typing import Any

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlan

import plankey
from plankey._watch import Watch
from plankey.dcp._entry import Uncacheable
from plankey.dcp._key import LoadInputs
from plankey.dcp._layouts import old_leaves


def with_old_names(planner: Any) -> dict[str, Any]:
    """The attributes that the default `create_local_plan` replaces when it falls back."""
    leaves = [
        (".".join(map(str, p)), p, value) for p, value in old_leaves(planner.original_state_dict)
    ]
    return {
        "state_dict": {name: value for name, _, value in leaves},
        "mappings": {name: path for name, path, _ in leaves},
    }


class Run:
    """Its `watch` has the conditions. Torch's own planner has none, and runs unwatched."""

    def __init__(self, inputs: LoadInputs) -> None:
        self._inputs, code = inputs, inputs.code
        self.watch = Watch(identity=code.identity, tensors=code.tensors) if code else Watch()

    def plan(self) -> LoadPlan:
        planner = self._inputs.planner
        self._attributes = dict(vars(planner))
        if not self._inputs.code:
            return planner.create_local_plan()
        self._metadata = self._checksums()
        return self.watch.run(planner.create_local_plan)

    def _checksums(self) -> dict[str, object] | None:
        """Of those parts of the metadata that the code can get at."""
        code = self._inputs.code
        assert code is not None
        reads_all = code.computes_names or self._inputs.loaded.functions
        with contextlib.suppress(Exception):  # Broken metadata is for the planner to report.
            return {
                name: plankey.checksum(pickle.dumps(item))
                for name, item in vars(self._inputs.source.metadata()).items()
                if reads_all or name in code.named
            }
        return None

    def fell_back(self) -> bool:
        """Raises Uncacheable for any effect but the default planner's fallback."""
        now, before = vars(self._inputs.planner), self._attributes
        changed = {k for k in {*now, *before} if now.get(k, self) is not before.get(k, self)}
        fell_back = changed == {"state_dict", "mappings"} and self._has_old_names()
        if not fell_back:
            self.watch.changed += [f"the planner's {name}" for name in sorted(changed)]
        if code := self._inputs.code:
            after = dict(now)
            now.update(before)  # The fallback is no change.
            try:
                again = self._inputs.identify_code(code.identity)
                self.watch.changed += code.identity.changes(again.identity)
                if [*map(id, again.tensors.values())] != [*map(id, code.tensors.values())]:
                    self.watch.changed.append("which tensors it holds")
            finally:
                now.update(after)
            if self._metadata is None or self._checksums() != self._metadata:
                self.watch.changed.append("the metadata")
        if reason := self.watch.refusal():
            raise Uncacheable(reason)
        return fell_back

    def _has_old_names(self) -> bool:
        planner = self._inputs.planner
        if not isinstance(planner, DefaultLoadPlanner):
            return False
        old = with_old_names(planner)
        values = [
            [(k, id(v)) for k, v in one.items()] for one in (old["state_dict"], planner.state_dict)
        ]
        return bool(old["mappings"] == planner.mappings and values[0] == values[1])
