"""Gives every rank of a process group the decision of its first rank, or that rank's error."""

from __future__ import annotations

import contextlib
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
import torch.distributed as dist

import plankey
from plankey.torch._ranks import Ranks

from ._call import Decision
from ._lookup import Outcome
from ._plan import Builder

# The shortest of PyTorch's defaults, which is NCCL's.
_DEFAULT_TIMEOUT_SECONDS = 600.0


def _timeout_seconds(group: Any) -> float:
    """How long the other ranks wait in a collective. PyTorch has no public way to ask."""
    found = []
    for device in getattr(group, "_device_types", ()):
        try:
            found.append(group._get_backend(torch.device(device)).options._timeout.total_seconds())
        except (AttributeError, RuntimeError):
            found.append(_DEFAULT_TIMEOUT_SECONDS)
    return float(min(found, default=_DEFAULT_TIMEOUT_SECONDS))


@contextlib.contextmanager
def _repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `action` from another thread, every so many seconds, until the block ends."""
    done = threading.Event()
    failures = []

    def repeat() -> None:
        try:
            while not done.wait(seconds):
                action()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat, name="plankey heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise failures[0]


def _pack(decision: Decision) -> bytes:
    """Only what has no stored form is pickled, as in TorchRec's own `collective_plan`."""
    plan, outcome, data, codec = decision
    message: dict[str, Any] = {}
    if outcome is not None:
        message["outcome"] = vars(outcome) | {"key": outcome.key and bytes(outcome.key)}
    if data is None or codec is None:
        return plankey.encode(message | {"objects": pickle.dumps(plan)})
    if codec.borrowed:
        message["borrowed"] = pickle.dumps(codec.borrowed)
    return plankey.encode(message | {"data": data, "layout": codec.builder.layout})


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


def _unpack(packed: bytes) -> Decision:
    message = plankey.decode(packed)
    if "error" in message:
        raise _unpack_error(message)
    outcome = None
    if fields := message.get("outcome"):
        outcome = Outcome(**fields | {"key": fields["key"] and plankey.Key(fields["key"])})
    if "objects" in message:
        return Decision(pickle.loads(message["objects"]), outcome)
    borrowed = pickle.loads(message["borrowed"]) if "borrowed" in message else {}
    compute_device, local_world_size = message["layout"]
    builder = Builder(compute_device, local_world_size, lambda *wanted: borrowed.get(wanted))
    return Decision(builder.plan(message["data"]), outcome)


def on_first_rank(group: Any, decide: Callable[[], Decision]) -> Decision:
    """While the first rank plans, it sends empty messages, so that no collective times out."""
    if group.size() == 1:
        return decide()
    ranks, first = Ranks(group), dist.get_global_rank(group, 0)
    if group.rank() != 0:
        while not (packed := ranks.broadcast(b"", first)):
            pass
        return _unpack(packed)
    failure = None
    with _repeating(lambda: ranks.broadcast(b"", first), _timeout_seconds(group) / 4):
        try:
            decision = decide()
            packed = _pack(decision)
        except Exception as error:
            failure, packed = error, _pack_error(error)
    ranks.broadcast(packed, first)
    if failure is not None:
        raise failure
    return decision
