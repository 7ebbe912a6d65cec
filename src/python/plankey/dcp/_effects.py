"""What `create_local_plan` does beside making a plan, which matters because a hit does not run it.

Watching one run is enough: the key covers all that the code can read but the elements of tensors.
So if this run leaves those alone and changes nothing, any run with the same key does too.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlan
from torch.overrides import TorchFunctionMode

import plankey
from plankey._code import CACHED_RESULTS
from plankey.dcp._custom import PlannerCode
from plankey.dcp._entry import Uncacheable
from plankey.dcp._key import Inputs
from plankey.dcp._layouts import old_leaves

# These give what the key covers of a tensor, or another tensor over the same elements.
_FACTS = frozenset(
    """shape size ndim dim ndimension numel nelement __len__ __hash__ dtype element_size itemsize
    nbytes is_floating_point is_complex device is_cpu is_cuda is_meta requires_grad layout is_sparse
    stride is_contiguous""".split()  # noqa: SIM905
)
_VIEWS = frozenset({"detach", "data", "view", "view_as"})


def with_old_names(planner: Any) -> dict[str, Any]:
    """The attributes that the default `create_local_plan` replaces when it falls back."""
    leaves = [
        (".".join(map(str, p)), p, value) for p, value in old_leaves(planner.original_state_dict)
    ]
    return {
        "state_dict": {name: value for name, _, value in leaves},
        "mappings": {name: path for name, path, _ in leaves},
    }


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    else:
        yield value


class _Elements(TorchFunctionMode):
    """Notes the first call that reads or writes more of these tensors than the key covers."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self.used_by = ""
        self._tensors = {id(tensor): tensor for tensor in tensors}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", repr(func))
        if name in ("__get__", "__set__"):
            attribute = getattr(func.__self__, "__name__", "a property")  # type: ignore[attr-defined]
            name = attribute if name == "__get__" else f"setting {attribute}"
        is_watched = any(id(item) in self._tensors for item in _flat([args, [*kwargs.values()]]))
        if is_watched and name not in _FACTS and name not in _VIEWS:
            self.used_by = self.used_by or name
        result = func(*args, **kwargs)
        if is_watched and name in _VIEWS:
            self._tensors[id(result)] = result
        return result


def _versions(tensors: list[torch.Tensor]) -> list[object]:
    """These show a write through a view that was made before the watch began."""
    with torch._C.DisableTorchFunction():
        return [(id(t), t.is_inference() or t._version) for t in tensors]


class Watch:
    """Runs the planner once, and tells whether skipping it would have made a difference."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._attributes = dict(vars(inputs.planner))
        self._elements = _Elements(inputs.code.tensors if inputs.code else [])
        self._before: dict[str, object] | None = None
        if inputs.code:
            with contextlib.suppress(Exception):  # Broken metadata is for the planner to report.
                self._before = self._state(inputs.code)

    def run(self) -> LoadPlan:
        with self._elements if self._inputs.code else contextlib.nullcontext():
            return self._inputs.planner.create_local_plan()

    def _state(self, code: PlannerCode) -> dict[str, object]:
        state: dict[str, object] = {"a tensor": _versions(code.tensors), **code.identity.entries}
        is_open = code.computes_names or self._inputs.loaded.functions
        for name, item in vars(self._inputs.source.metadata()).items():
            if is_open or name in code.named:
                state[f"metadata.{name}"] = plankey.checksum(pickle.dumps(item))
        return state

    def fell_back(self) -> bool:
        """Raises Uncacheable for any effect but the default planner's fallback."""
        if name := self._elements.used_by:
            raise Uncacheable(f"create_local_plan uses a tensor's elements or storage, by {name}")
        now, before = vars(self._inputs.planner), self._attributes
        changed = {k for k in {*now, *before} if now.get(k, self) is not before.get(k, self)}
        fell_back = changed == {"state_dict", "mappings"} and self._has_old_names()
        if changed and not fell_back:
            names = ", ".join(sorted(changed))
            raise Uncacheable(f"create_local_plan changes the planner's {names}")
        if self._inputs.code:
            after = dict(now)
            now.update(before)  # The fallback is no change.
            try:
                self._require_same_state()
            finally:
                now.update(after)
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

    def _require_same_state(self) -> None:
        if (before := self._before) is None:
            raise Uncacheable("cannot tell whether create_local_plan changes the metadata")
        after = self._state(self._inputs.identify_code())
        changed = [k for k in before | after if before.get(k) != after.get(k)]
        # A helper that was skipped works its constants out again when it is next asked.
        changed = [name for name in changed if not name.endswith(CACHED_RESULTS)]
        if changed:
            names = ", ".join(changed[:3]).replace("planner.", "the planner's ")
            raise Uncacheable(f"create_local_plan changes {names}")
