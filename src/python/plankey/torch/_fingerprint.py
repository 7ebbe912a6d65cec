"""Fingerprints of whole models, and their saved form."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import torch

import plankey
from plankey import InvalidError, _tensor
from plankey.torch._contents import dtype_name, pieces
from plankey.torch._ranks import DivergenceError, Ranks, first_lines
from plankey.torch._shards import by_name, entries, gradients, held, refuse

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
        """The one digest, which covers every name, dtype, shape and element."""
        return self._hex

    @property
    def tensors(self) -> dict[str, str]:
        """The hex digest of each tensor, by name. It covers all but the name."""
        return {name: tensor["digest"] for name, tensor in self._tensors.items()}

    def diff(self, other: Fingerprint) -> plankey.Diff:
        """The tensors that one lacks, or whose dtype, shape or digest differs."""
        if not isinstance(other, Fingerprint):
            raise InvalidError(f"expected a Fingerprint, not {type(other).__name__}")
        return plankey.diff(self._tensors, other._tensors)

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


def _gradients(source: object) -> dict[str, Any]:
    if isinstance(source, torch.nn.Module):
        return by_name(gradients(source.named_parameters(remove_duplicate=False)))
    return by_name(gradients(entries(source).items()))


def _export(rank: int, named: Mapping[str, Any]) -> bytes:
    """This rank's boxes, and the names of the tensors that it leaves wholly to other ranks."""
    # All are checked before any is read, so that a mistake shows at once.
    tensors = {name: held(name, value) for name, value in named.items()}
    boxes = (
        (name, dtype_name(box.dtype), tensor.shape, offset, box.shape, pieces(box))
        for name, tensor in tensors.items()
        for offset, box in tensor.boxes
    )
    elsewhere = [name for name, tensor in tensors.items() if not tensor.boxes]
    return plankey.encode([_tensor.export(rank, boxes), elsewhere])


def _finish(parts: list[bytes]) -> bytes:
    exports, elsewhere = zip(*map(plankey.decode, parts), strict=True)
    outcome = _tensor.finish(exports)
    diverged, tensors = plankey.decode(outcome)
    if not diverged and (absent := set().union(*elsewhere) - tensors.keys()):
        raise refuse(min(absent), "a gap: no rank holds any of it")
    return outcome


def fingerprint(
    model_or_state_dict: torch.nn.Module | Mapping[Any, Any],
    group: ProcessGroup | None = None,
    grads: bool = False,
) -> Fingerprint:
    """A digest of all the tensors on all ranks, which does not depend on how they are sharded.

    In a distributed job every rank of `group` must call it, and each gets the same result or the
    same error: DivergenceError if replicas differ. With `grads`, it covers the gradients instead.
    """
    source, ranks = model_or_state_dict, Ranks(group)

    def export() -> bytes:
        return _export(ranks.mine, _gradients(source) if grads else entries(source))

    diverged, tensors = plankey.decode(ranks.reduce(export, _finish))
    if diverged:
        odd: dict[str, list[int]] = {}
        for name, outliers, _ in diverged:
            odd[name] = sorted({*odd.get(name, ()), *outliers})
        raise DivergenceError(first_lines(message for _, _, message in diverged), odd)
    return Fingerprint(tensors)
