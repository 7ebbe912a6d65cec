"""Fingerprints of whole models, and their saved form."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import plankey
from plankey import InvalidError, _tensor
from plankey.torch import _digests, _files
from plankey.torch._digests import Entries
from plankey.torch._packed import warn_of_nothing
from plankey.torch._ranks import DivergenceError, Ranks, first_lines
from plankey.torch._report import UNSAVED
from plankey.torch._state import state_of
from plankey.torch._wrappers import wrapper_note

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_LARGEST_FILE = 1 << 29
_OPTIMIZER_STATE = re.compile(r"(^|\.)state\.")


@final
class Fingerprint:
    """What `fingerprint` returns. It detects accidents, and is not cryptographic."""

    __module__ = "plankey.torch"

    def __init__(self, tensors: Entries, unsaved: dict[str, Any] | None = None, /) -> None:
        self._tensors = dict(sorted(tensors.items()))
        self._hex = _tensor.digest(tensors)
        self._unsaved = unsaved

    def hex(self) -> str:
        """The one digest of what a checkpoint would hold: each name, dtype, shape and element."""
        return self._hex

    @property
    def tensors(self) -> dict[str, str]:
        """The hex digest of each tensor or other value, by name. It covers all but the name."""
        return {name: tensor["digest"] for name, tensor in self._tensors.items()}

    @property
    def unsaved(self) -> dict[str, str] | None:
        """The same for what live modules hold and do not save, or None if there was no module."""
        if self._unsaved is None:
            return None
        return {name: entry["digest"] for name, entry in sorted(self._unsaved["tensors"].items())}

    def diff(self, other: Fingerprint) -> plankey.Diff:
        """The entries that one lacks, or whose dtype, shape, digest or value differs."""
        if not isinstance(other, Fingerprint):
            raise InvalidError(f"expected a Fingerprint, not {type(other).__name__}")
        a, b = self._tensors, other._tensors
        changes, lines = _diff(a, b, "")
        more, more_lines = _diff(*_digests.comparable(self._unsaved, other._unsaved), UNSAVED)
        note = wrapper_note(a.keys() - b.keys(), b.keys() - a.keys()) or _tie_note(a, b)
        text = "\n".join(filter(None, [*lines, *more_lines, note]))
        return dataclasses.replace(changes, _text=text, _changes=(*changes, *more))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON that `plankey fingerprint --json` prints. All ranks may do so at once."""
        saved = {"format": _tensor.FORMAT, "fingerprint": self._hex, "tensors": self._tensors}
        if self._unsaved is not None:
            saved |= {"unsaved": self._unsaved, "unsaved_digest": _tensor.digest(self._unsaved)}
        _write_whole(Path(path), json.dumps(saved) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Fingerprint:
        try:
            return _parse(Path(path))
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"{os.fspath(path)!r} is not a saved fingerprint: {error}") from None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fingerprint):
            return NotImplemented
        mine, theirs = _digests.comparable(self._unsaved, other._unsaved)
        return self._hex == other._hex and mine == theirs

    def __hash__(self) -> int:
        return hash(self._hex)

    def __str__(self) -> str:
        return self._hex

    def __repr__(self) -> str:
        return f"<Fingerprint {self._hex}>"


def _diff(a: Entries, b: Entries, mark: str) -> tuple[plankey.Diff, list[str]]:
    """All the changes, and the lines that report them, with one for each pattern of renaming."""

    # One side may have left out a value that only it knew for a secret.
    same = {name for name in a.keys() & b.keys() if a[name]["digest"] == b[name]["digest"]}

    def shown(entries: Entries, without: Collection[str] = ()) -> dict[str, object]:
        """A short value stands for itself, so that a diff reads `0.1 -> 0.2`."""
        names = entries.keys() - same - {*without}
        return {name: entries[name].get("value", entries[name]) for name in names}

    changes = plankey.diff(shown(a), shown(b))
    renamed, renamings = _digests.renames(a, b)
    rest = plankey.diff(shown(a, renamed), shown(b, {*renamed.values()})) if renamed else changes
    return changes, [line + mark for line in f"{rest}\n{renamings}".splitlines() if line]


def _tie_note(a: Entries, b: Entries) -> str:
    """A fingerprint cannot tell a tie from a copy, so this is only a hint."""
    shared = {
        a[name]["digest"]: name for name in a if "shape" in a[name] and a[name] == b.get(name)
    }
    alone = {name: (a.get(name) or b[name])["digest"] for name in sorted(a.keys() ^ b.keys())}
    twins = [(name, shared[digest]) for name, digest in alone.items() if digest in shared]
    if not twins:
        return ""
    name, twin = map(_tensor.place, twins[0])
    return f"{name} equals {twin}, so it may be a tied weight, which compare lets a file leave out"


def _write_whole(path: Path, text: str) -> None:
    """No reader meets half of a file, however many write it."""
    if path.exists() and not path.is_file():
        path.write_text(text)  # a pipe or a device must not be replaced
        return
    target = path.resolve()
    draft = target.with_name(f".plankey-{os.urandom(8).hex()}")
    try:
        draft.write_text(text)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _parse(path: Path) -> Fingerprint:
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError("it is over the limit of 512 MiB")
    saved = json.loads(path.read_bytes())
    if not isinstance(saved, dict) or saved.get("format") != _tensor.FORMAT:
        raise ValueError(f"its format is not {_tensor.FORMAT}")
    tensors = saved.get("tensors")
    if not isinstance(tensors, dict):
        raise ValueError("it lacks the map of tensors")
    unsaved = saved.get("unsaved")
    loaded = Fingerprint(tensors, unsaved)
    if loaded.hex() != saved.get("fingerprint") or (
        unsaved is not None and _tensor.digest(unsaved) != saved.get("unsaved_digest")
    ):
        raise ValueError("its tensors do not add up to its digest")
    return loaded


def _finish(from_ranks: list[bytes]) -> bytes:
    """Encodes [divergences, the map of tensors, the unsaved part]."""
    saved, unsaved, covers = zip(*map(plankey.decode, from_ranks), strict=True)
    covered = {path: answer for paths in covers for path, answer in paths.items()}
    diverged, tensors = _digests.merge(saved)
    rest = {
        name: one for name, one in _digests.merge_by_rank(unsaved).items() if name not in tensors
    }
    part = {"covers": covered, "tensors": rest} if covered else None
    return plankey.encode([diverged, tensors, part])


def _divergence(diverged: list[_digests.Divergence]) -> DivergenceError:
    odd: dict[str, list[int]] = {}
    for name, outliers, _ in diverged:
        odd[name] = sorted({*odd.get(name, ()), *outliers})
    text = first_lines(message for _, _, message in diverged)
    if "torch.distributed.fsdp" in sys.modules and all(map(_OPTIMIZER_STATE.search, odd)):
        text += (
            "\nunder FSDP1, an optimizer's state dict holds flat shards, which cannot be put "
            "together: pass the model and the optimizer themselves"
        )
    return DivergenceError(text, odd)


def fingerprint(
    model_or_state_dict: object,
    group: ProcessGroup | None = None,
    grads: bool = False,
    *,
    unwrap: bool = False,
) -> Fingerprint:
    """A digest of all the state on all ranks, which does not depend on how it is sharded.

    It takes a module, an optimizer, a scheduler, any nesting of those and of state dicts, or the
    path of a safetensors file, index or folder. With `grads`, it covers the gradients instead. With
    `unwrap`, names lack what DDP, FSDP, torch.compile and activation checkpointing add.

    Unless it is given a path, every rank of `group` must call it, and each gets the same result or
    the same error: DivergenceError if replicas of saved state differ.
    """
    source = model_or_state_dict
    if _files.is_path(source):
        if grads:
            raise InvalidError("a file has no gradients")
        return Fingerprint(_files.digests(source, unwrap))
    ranks = Ranks(group)

    def export() -> bytes:
        state = state_of(source, unwrap, grads)
        parts = (_digests.export(ranks.mine, part) for part in (state.saved, state.unsaved))
        return plankey.encode([*parts, state.covers])

    diverged, tensors, unsaved = plankey.decode(ranks.reduce(export, _finish))
    if diverged:
        raise _divergence(diverged)
    if not tensors and (type(source) is not dict or source):  # a bare {} is empty on purpose
        warn_of_nothing()
    return Fingerprint(tensors, unsaved)
