"""Sees draws from the generators that a whole process shares: Python's, NumPy's and PyTorch's.

A draw changes a generator's state, however it is made. Hooks only tell whose draw it was.
"""

from __future__ import annotations

import functools
import pickle
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _scope
from ._hooks import Handler

if TYPE_CHECKING:
    from ._watch import Watch


def _numpy_state(generator: Any) -> object:
    return pickle.dumps(generator.get_state(legacy=False))


_STATES: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module._inst.getstate(),
    "numpy.random": lambda module: _numpy_state(module.mtrand._rand),
    "torch": lambda module: module.default_generator.get_state().tolist(),
}


def _state(name: str) -> object:
    with _scope.unwatched():
        return _STATES[name](sys.modules[name])


class Draws:
    """What one watch knows of the generators."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._before: dict[str, object] = {}
        self.seeded: set[str] = set()
        self.shared_with_others: set[str] = set()
        self.note_loaded()
        _open[watch] = self

    def note_loaded(self) -> None:
        for name in _STATES.keys() - self._before.keys():
            if is_loaded(name):
                self._before[name] = _state(name)

    def note_use(self, name: str, *, seeds: bool) -> None:
        watch, what = self._watch, f"the generator that all of {name} shares"
        watch.note(watch.changed, what)
        if seeds:
            self._note_native_draws(name)
            self.seeded.add(name)
        elif name not in self.seeded:
            watch.note_unseen(f"{what}, without a seed", is_running=False)

    def _note_native_draws(self, name: str) -> None:
        is_explained = name in self.seeded or name in self.shared_with_others
        if not is_explained and name in self._before and _state(name) != self._before[name]:
            self.note_use(name, seeds=False)

    def close(self) -> None:
        del _open[self._watch]
        for name in _STATES:
            self._note_native_draws(name)


_open: dict[Watch, Draws] = {}


def is_loaded(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def note_loaded() -> None:
    for draws in list(_open.values()):
        draws.note_loaded()


def _used(name: str, seeds: bool, real: Any, /, *args: Any, **kwargs: Any) -> Any:
    mine = _scope.watches() if _open else []
    has_seed = seeds and any(item is not None for item in (*args, *kwargs.values()))
    for watch, draws in list(_open.items()):
        if watch in mine:
            draws.note_use(name, seeds=has_seed)
        else:
            draws.shared_with_others.add(name)
    return real(*args, **kwargs)


def is_making_a_seeded_one() -> bool:
    """Whether the caller is in NumPy's `RandomState(seed)`, which draws entropy and drops it."""
    from plankey._code._configs import step_into
    from plankey._code._instructions import ATTRIBUTE, KNOWN_PYTHON, call_at, decode, ops_of

    frame = _scope.caller()
    if frame.f_globals.get("__name__") == "random" and frame.f_back:
        frame = frame.f_back
    if not (KNOWN_PYTHON and "RandomState" in frame.f_code.co_names):
        return False
    ops, now = ops_of(frame.f_code), len(decode(frame.f_code, frame.f_lasti))
    calls = (call_at(ops, at + 1) for at, op in enumerate(ops[:now]) if op[2] == "RandomState")
    for call in calls:
        if call and now < call.end and len(call.arguments) == 1 and (op := call.arguments[0]):
            start = end = next(at for at, other in enumerate(ops) if other is op)
            while ops[start][0] in ATTRIBUTE:
                start -= 1
            name, _, value = ops[start]
            seed = (
                value if name == "LOAD_CONST" else {**frame.f_globals, **frame.f_locals}.get(value)
            )
            for step in ops[start + 1 : end + 1]:
                seed = step_into(seed, step[2])
            return type(seed) is int
    return False


def handlers() -> dict[str, Handler]:
    # Code that saves PyTorch's state and puts it back, as `fork_rng` does, may draw in between.
    found: dict[str, Handler] = {
        f"{module}:{member}": functools.partial(_used, "torch", member == "manual_seed")
        for module in ("torch", "torch.random")
        for member in ("manual_seed", "initial_seed", "get_rng_state")
    }
    for name in ("random", "numpy.random"):
        for member, item in vars(sys.modules[name]).items() if is_loaded(name) else ():
            owner = type(getattr(item, "__self__", None)).__name__
            if owner in ("Random", "RandomState") or member == "seed":
                found[f"{name}:{member}"] = functools.partial(_used, name, member == "seed")
    return found
