"""What `create_local_plan` does to its planner, which matters because a hit does not run it."""

from typing import Any

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.planner import LoadPlanner

from plankey.dcp._entry import Uncacheable
from plankey.dcp._key import inherits, old_leaves


def with_old_names(planner: Any) -> dict[str, Any]:
    """The attributes that the default `create_local_plan` replaces when it falls back."""
    leaves = [
        (".".join(map(str, p)), p, value) for p, value in old_leaves(planner.original_state_dict)
    ]
    return {
        "state_dict": {name: value for name, _, value in leaves},
        "mappings": {name: path for name, path, _ in leaves},
    }


def _snapshot(value: Any, depth: int = 3) -> list[Any]:
    """The value, and what its containers hold now."""
    found = [value]
    if depth and isinstance(value, dict | list | set):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            found += _snapshot(item, depth - 1)
    return found


class Watch:
    """Compares a planner's attributes with what they were when the watch began."""

    def __init__(self, planner: LoadPlanner) -> None:
        self._planner = planner
        self._depth = 0 if inherits(planner, DefaultLoadPlanner, "create_local_plan") else 3
        self._before = self._state()

    def _state(self) -> dict[str, list[Any]]:
        return {name: _snapshot(value, self._depth) for name, value in vars(self._planner).items()}

    def fell_back(self) -> bool:
        """Raises Uncacheable for any change but the default planner's fallback."""
        before, after = self._before, self._state()
        changed = {
            name
            for name in before.keys() | after.keys()
            if list(map(id, before.get(name, ()))) != list(map(id, after.get(name, ())))
        }
        planner = self._planner
        if changed == {"state_dict", "mappings"} and isinstance(planner, DefaultLoadPlanner):
            old = with_old_names(planner)
            values = [
                [(k, id(v)) for k, v in one.items()]
                for one in (old["state_dict"], planner.state_dict)
            ]
            if old["mappings"] == planner.mappings and values[0] == values[1]:
                return True
        if changed:
            raise Uncacheable(
                f"create_local_plan changes the planner's {', '.join(sorted(changed))}"
            )
        return False
