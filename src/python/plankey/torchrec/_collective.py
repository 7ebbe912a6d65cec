"""Gives every rank of a process group the decision of its first rank, or that rank's error.

A rank may be in TorchRec's own `collective_plan` instead, as when a launcher has started it anew
without the runner. That broadcasts a size and then a pickle. So each message here is put inside the
shortest pickle that calls `receive`, and ranks that know this take it out again without unpickling.
"""

from __future__ import annotations

import contextlib
import datetime
import pickle
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _resolve_process_group
from torchrec.distributed.types import ShardingPlan

import plankey
from plankey.torch._ranks import Ranks

from ._call import Decision
from ._lookup import Outcome
from .plan import Fields, Stored

# The shortest of PyTorch's defaults, which is NCCL's.
_DEFAULT_TIMEOUT_SECONDS = 600.0
_PATIENCE = datetime.timedelta(days=7)

_HEAD = pickle.GLOBAL + f"{__name__}\nreceive\n".encode() + pickle.BINBYTES8  # then the size
_TAIL = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP


def _timeouts(group: Any) -> dict[Any, datetime.timedelta]:
    """The time-out of each of the group's back ends. PyTorch has no public way to ask."""
    found = {}
    for device in getattr(group, "_device_types", ()):
        with contextlib.suppress(AttributeError, RuntimeError):
            backend = group._get_backend(torch.device(device))
            found[backend] = backend.options._timeout
    return found


def _timeout_seconds(group: Any) -> float:
    """How long the other ranks wait in a collective."""
    seconds = [timeout.total_seconds() for timeout in _timeouts(group).values()]
    return min(seconds, default=_DEFAULT_TIMEOUT_SECONDS)


@contextlib.contextmanager
def _patient(group: Any) -> Iterator[None]:
    """Lifts the time-out of this rank's collectives."""
    before = {b: t for b, t in _timeouts(group).items() if hasattr(b, "_set_default_timeout")}
    try:
        for backend in before:
            backend._set_default_timeout(_PATIENCE)
        yield
    finally:
        for backend, timeout in before.items():
            backend._set_default_timeout(timeout)


def _pack(decision: Decision) -> bytes:
    """A plan that is more than its stored form is pickled, as TorchRec does with any."""
    plan, outcome, stored = decision
    message: dict[str, Any] = {}
    if outcome is not None:
        message["outcome"] = vars(outcome) | {"key": outcome.key and bytes(outcome.key)}
    if stored is None:
        return plankey.encode(message | {"objects": pickle.dumps(plan)})
    return plankey.encode(message | {"stored": list(stored)})


def _pack_error(error: Exception) -> bytes:
    text = f"{type(error).__qualname__}: {error}".encode(errors="backslashreplace").decode()
    try:
        return plankey.encode({"error": text, "objects": pickle.dumps(error)})
    except Exception:
        return plankey.encode({"error": text})


def _unpack_error(message: dict[str, Any]) -> Exception:
    try:
        return cast(Exception, pickle.loads(message["objects"]))
    except Exception:
        return RuntimeError(f"planning failed on rank 0: {message['error']}")


def _unpack(message: dict[str, Any]) -> Decision:
    if "error" in message:
        raise _unpack_error(message)
    outcome = None
    if fields := message.get("outcome"):
        outcome = Outcome(**fields | {"key": fields["key"] and plankey.Key(fields["key"])})
    if "objects" in message:
        return Decision(pickle.loads(message["objects"]), outcome)
    data, *layout = message["stored"]
    return Decision(Stored(data, Fields(None)).plan(*layout), outcome)


def _wait(group: Any) -> Decision:
    ranks, first = Ranks(group), dist.get_global_rank(group, 0)
    while (sent := ranks.broadcast(b"", first)).startswith(_HEAD):
        message = plankey.decode(sent[len(_HEAD) + 8 : -len(_TAIL)])
        if "planning" not in message:
            return _unpack(message)
    return Decision(pickle.loads(sent), None)  # The first rank is in TorchRec's own method.


def receive(packed: bytes) -> ShardingPlan:
    """The plan, for a rank that has unpickled the first message of a call."""
    message = plankey.decode(packed)
    if "planning" in message:
        return _wait(_resolve_process_group(message["planning"])).plan
    return _unpack(message).plan


def on_first_rank(group: Any, decide: Callable[[], Decision]) -> Decision:
    """While the first rank plans, it keeps saying so, so that no collective times out.

    TorchRec sends nothing until it has planned, so a rank may be late by the time that planning
    takes and a time-out more. It may be as late here, also where a hit has saved that time.
    """
    if group.size() == 1:
        return decide()
    if group.rank() != 0:
        return _wait(group)
    ranks, timeout = Ranks(group), _timeout_seconds(group)
    heartbeat = plankey.encode({"planning": group.group_name})
    last: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    failures: list[Exception] = []

    def send() -> None:
        packed: bytes | None = heartbeat
        try:
            while packed is heartbeat:
                with contextlib.suppress(queue.Empty):
                    packed = last.get(timeout=timeout / 4)
                if packed is not None:
                    size = len(packed).to_bytes(8, "little")
                    ranks.broadcast(_HEAD + size + packed + _TAIL, ranks.mine)
        except Exception as error:
            failures.append(error)

    sender = threading.Thread(target=send, name="plankey heartbeat", daemon=True)
    packed, saved = None, 0.0
    with _patient(group):
        sender.start()
        try:
            decision = decide()
            packed, saved = _pack(decision), getattr(decision.outcome, "seconds_saved", 0.0)
        except Exception as error:
            packed = _pack_error(error)
            raise
        finally:
            last.put(packed)
            if packed is not None:  # Else the program is being interrupted.
                sender.join(saved + timeout)
    if sender.is_alive():
        raise dist.DistError(
            f"timed out after {saved + timeout:.0f} s waiting for the other ranks to take the plan"
        )
    if failures:
        raise failures[0]
    return decision
