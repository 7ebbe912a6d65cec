"""Fingerprints of whole models, and their saved form."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import plankey
from plankey import InvalidError, _tensor
from plankey._torch_reader.contents import dtype_name, pieces
from plankey._torch_reader.shards import held, refuse
from plankey.torch import _files
from plankey.torch._packed import warn_of_nothing
from plankey.torch._ranks import DivergenceError, Ranks, first_lines
from plankey.torch._replicas import merge_values, value_entry
from plankey.torch._state import Value, entries
from plankey.torch._wrappers import wrapper_note

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_LARGEST_FILE = 1 << 29


@final
class Fingerprint:
    """What `fingerprint` returns. It detects accidents, and is not cryptographic."""

    __module__ = "plankey.torch"

    def __init__(self, tensors: dict[str, dict[str, Any]], /) -> None:
        self._tensors = dict(sorted(tensors.items()))
        self._hex = _tensor.digest(tensors)

    def hex(self) -> str:
        """The one digest, which covers every name, dtype, shape, element and value."""
        return self._hex

    @property
    def tensors(self) -> dict[str, str]:
        """The hex digest of each tensor or other value, by name. It covers all but the name."""
        return {name: tensor["digest"] for name, tensor in self._tensors.items()}

    def diff(self, other: Fingerprint) -> plankey.Diff:
        """The entries that one lacks, or whose dtype, shape, digest or value differs."""
        if not isinstance(other, Fingerprint):
            raise InvalidError(f"expected a Fingerprint, not {type(other).__name__}")
        a, b = self._tensors, other._tensors
        changes = plankey.diff(_for_diff(a), _for_diff(b))
        note = wrapper_note(a.keys() - b.keys(), b.keys() - a.keys()) or _tie_note(a, b)
        return dataclasses.replace(changes, _text=f"{changes}\n{note}") if note else changes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON that `plankey fingerprint --json` prints. All ranks may do so at once."""
        saved = {"format": _tensor.FORMAT, "fingerprint": self._hex, "tensors": self._tensors}
        _write_whole(Path(path), json.dumps(saved) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Fingerprint:
        try:
            return _parse(Path(path))
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"{os.fspath(path)!r} is not a saved fingerprint: {error}") from None

    def __eq__(self, other: object) -> bool:
        return self._hex == other._hex if isinstance(other, Fingerprint) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._hex)

    def __str__(self) -> str:
        return self._hex

    def __repr__(self) -> str:
        return f"<Fingerprint {self._hex}>"


def _for_diff(tensors: dict[str, dict[str, Any]]) -> dict[str, object]:
    """A short value stands for itself, so that a diff reads `0.1 -> 0.2`."""
    return {name: entry.get("value", entry) for name, entry in tensors.items()}


def _tie_note(a: dict[str, dict[str, Any]], b: dict[str, dict[str, Any]]) -> str:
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
    loaded = Fingerprint(tensors)
    if loaded.hex() != saved.get("fingerprint"):
        raise ValueError("its tensors do not add up to its digest")
    return loaded


def _export(rank: int, named: Mapping[str, Any]) -> bytes:
    """This rank's boxes, the tensors that it leaves wholly to other ranks, and its values."""
    # All are checked before any is read, so that a mistake shows at once.
    values = {
        name: value_entry(item.encoded) for name, item in named.items() if type(item) is Value
    }
    tensors = {name: held(name, item) for name, item in named.items() if name not in values}
    boxes = (
        (name, dtype_name(box.dtype), tensor.shape, offset, box.shape, pieces(box))
        for name, tensor in tensors.items()
        for offset, box in tensor.boxes
    )
    elsewhere = [name for name, tensor in tensors.items() if not tensor.boxes]
    return plankey.encode([_tensor.export(rank, boxes), elsewhere, (rank, values)])


def _finish(from_ranks: list[bytes]) -> bytes:
    """Merges what `_export` gave on each rank into [divergences, the map of tensors or None]."""
    exports, elsewhere, by_rank = zip(*map(plankey.decode, from_ranks), strict=True)
    diverged, tensors = plankey.decode(_tensor.finish(exports))
    diverged_values, values = merge_values(by_rank, tensors or ())
    if diverged or diverged_values:
        return plankey.encode([diverged + diverged_values, None])
    if absent := set().union(*elsewhere) - tensors.keys() - values.keys():
        raise refuse(min(absent), "a gap: no rank holds any of it")
    return plankey.encode([[], tensors | values])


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
    the same error: DivergenceError if replicas differ.
    """
    source = model_or_state_dict
    if _files.is_path(source):
        if grads:
            raise InvalidError("a file has no gradients")
        return Fingerprint(_files.digests(source))
    ranks = Ranks(group)

    def export() -> bytes:
        return _export(ranks.mine, entries(source, unwrap, grads))

    diverged, tensors = plankey.decode(ranks.reduce(export, _finish))
    if diverged:
        odd: dict[str, list[int]] = {}
        for name, outliers, _ in diverged:
            odd[name] = sorted({*odd.get(name, ()), *outliers})
        raise DivergenceError(first_lines(message for _, _, message in diverged), odd)
    if not tensors and (type(source) is not dict or source):  # a bare {} is empty on purpose
        warn_of_nothing()
    return Fingerprint(tensors)
