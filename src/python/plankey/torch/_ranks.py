"""Passes bytes between the ranks of a process group, without pickle, and errors along with them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist

from plankey import Error, InvalidError, decode, encode

_MOST_NAMED = 8
_GATHERED_AT_ONCE = 32 << 20  # bytes, from all ranks together


class DivergenceError(Error, AssertionError):
    """Ranks that should hold the same thing do not.

    `ranks` maps each tensor's name, or each path in a value, to the ranks that differ there from
    the majority.
    """

    __module__ = "plankey.torch"

    def __init__(self, message: str, ranks: dict[str, list[int]] | None = None) -> None:
        super().__init__(message)
        self.ranks = ranks or {}


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def name_ranks(ranks: list[int]) -> str:
    more = f" and {len(ranks) - _MOST_NAMED} more" if ranks[_MOST_NAMED:] else ""
    return f"rank{'s' if ranks[1:] else ''} {', '.join(map(str, ranks[:_MOST_NAMED]))}{more}"


def first_lines(lines: Iterable[str], most: int = 20) -> str:
    every = list(lines)
    return "\n".join(every[:most] + [f"and {len(every) - most} more"] * (len(every) > most))


def _device_for(group: dist.ProcessGroup) -> torch.device:
    """With its index, since each thread has a current device of its own."""
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    for owner in (group, dist.group.WORLD):
        bound: torch.device | None = getattr(owner, "bound_device_id", None)
        if bound is not None and bound.type in kinds:
            return bound
    return torch.device(kinds[0], _own_index(kinds[0]))


def _own_index(kind: str) -> int:
    """Device 0 is current until a job sets another, and NCCL refuses two ranks on one device."""
    devices = torch.get_device_module(kind)
    count, started = devices.device_count(), devices.is_initialized()
    current: int = devices.current_device() if started else 0
    if current or count <= 1:
        return current
    in_use = [index for index in range(count) if started and devices.memory_reserved(index)]
    if len(in_use) == 1:
        return in_use[0]
    local = os.environ.get("LOCAL_RANK", "")
    if local.isdecimal() and int(local) < count:
        return int(local)
    if started:  # as it is on the rank that did set device 0
        return 0
    raise InvalidError(
        f"which of the {count} devices is this rank's is not known: first call "
        f"torch.{kind}.set_device, or pass device_id to init_process_group"
    )


class Ranks:
    """A process group, or this process alone. Ranks are numbered as in the whole job."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._group = group
        self.mine, self.all = 0, [0]
        if not is_distributed():
            return
        if dist.get_rank(group) < 0:
            raise InvalidError("this rank is not a member of the group")
        self.mine = dist.get_rank()
        group = group or dist.group.WORLD
        assert group is not None
        self.all = dist.get_process_group_ranks(group)
        if len(self.all) > 1:
            self._device = _device_for(group)

    def _to_tensor(self, data: bytes, size: int) -> torch.Tensor:
        padded = bytearray(data.ljust(max(size, 1), b"\0"))
        return torch.frombuffer(padded, dtype=torch.uint8).to(self._device)

    @staticmethod
    def _to_bytes(tensor: torch.Tensor, size: int) -> bytes:
        data = bytearray(len(tensor))
        torch.frombuffer(data, dtype=torch.uint8).copy_(tensor)
        return bytes(data[:size])

    def agree(self, data: bytes) -> bool:
        """Whether `data`, which has one size everywhere, is equal everywhere. One collective."""
        if len(self.all) == 1:
            return True
        mine = [*data, *(-byte for byte in data)]
        extremes = torch.tensor(mine, dtype=torch.int32, device=self._device)
        dist.all_reduce(extremes, dist.ReduceOp.MAX, self._group)
        return extremes.tolist() == mine

    def gather(self, data: bytes) -> list[bytes]:
        """Every rank's `data` on the group's first rank, and nothing on the others.

        With NCCL, `dist.gather` would open a connection to each rank, which holds device memory
        for good. `all_gather` uses those that the group has, in pieces so that it takes little.
        """
        if len(self.all) == 1:
            return [data]
        mine = torch.tensor([len(data)], device=self._device)
        counts = [torch.empty_like(mine) for _ in self.all]
        dist.all_gather(counts, mine, self._group)
        sizes = torch.cat(counts).tolist()
        longest, step = max(sizes), max(_GATHERED_AT_ONCE // len(sizes), 1)
        parts = [bytearray() for _ in sizes if self.mine == self.all[0]]
        for start in range(0, longest, step):
            sent = self._to_tensor(data[start : start + step], min(step, longest - start))
            received = sent.new_empty(len(sizes), len(sent))
            dist.all_gather(list(received), sent, self._group)
            if parts:
                for part, piece, size in zip(parts, received.cpu(), sizes, strict=True):
                    part += self._to_bytes(piece, size - len(part))
        return [bytes(part) for part in parts]

    def broadcast(self, data: bytes, source: int) -> bytes:
        if len(self.all) == 1:
            return data
        size = torch.tensor([len(data)], device=self._device)
        dist.broadcast(size, source, self._group)
        sent = self._to_tensor(data if self.mine == source else b"", int(size))
        dist.broadcast(sent, source, self._group)
        return self._to_bytes(sent, int(size))

    def reduce(self, make: Callable[[], bytes], combine: Callable[[list[bytes]], bytes]) -> bytes:
        """Gives every rank `combine` of what `make` returns on each rank.

        If either fails anywhere, every rank raises, so that none is left waiting for the others.
        """
        if len(self.all) == 1:
            return combine([make()])
        failures: list[Exception] = []

        def attempt(step: Callable[[], bytes]) -> bytes:
            try:
                return b"+" + step()
            except Exception as error:
                failures.append(error)
                return b"-" + _describe(error)

        parts = self.gather(attempt(make))
        outcome = b""
        if any(part[:1] == b"-" for part in parts):
            outcome = b"-" + self._summarize(parts)
        elif parts:
            outcome = attempt(lambda: combine([part[1:] for part in parts]))
        outcome = self.broadcast(outcome, self.all[0])
        if outcome[:1] == b"+":
            return outcome[1:]
        invalid, path, message = decode(outcome[1:])
        error = (InvalidError if invalid else Error)(message)
        error.path = path
        raise error from (failures[0] if failures else None)

    def _summarize(self, parts: list[bytes]) -> bytes:
        """One failure that stands for those of all ranks."""
        failed: dict[bytes, list[int]] = {}
        for rank, part in zip(self.all, parts, strict=True):
            if part[:1] == b"-":
                failed.setdefault(part[1:], []).append(rank)
        invalid, path, _ = decode(next(iter(failed)))
        lines = (f"{name_ranks(ranks)}: {decode(what)[2]}" for what, ranks in failed.items())
        return encode([invalid, path, first_lines(lines)])


def _describe(error: Exception) -> bytes:
    ours = isinstance(error, Error)
    message = str(error) if ours else f"{type(error).__name__}: {error}"
    printable = message.encode(errors="backslashreplace").decode()
    return encode(
        [isinstance(error, InvalidError), getattr(error, "path", "") if ours else "", printable]
    )
