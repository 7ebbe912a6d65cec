"""Gives every rank of a process group the decision of its first rank, or that rank's error.

A rank may be in TorchRec's own `collective_plan` instead, as when a launcher has started it anew
without the runner. That broadcasts a size and then a pickle. So each message here is put inside the
shortest pickle that calls `receive`, and ranks that know this take it out again without unpickling.
"""

from __future__ import annotations

import contextlib
import pickle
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
from ._plan import Builder

# The shortest of PyTorch's defaults, which is NCCL's.
_DEFAULT_TIMEOUT_SECONDS = 600.0

_HEAD = pickle.GLOBAL + f"{__name__}\nreceive\n".encode() + pickle.BINBYTES8  # then the size
_TAIL = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP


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
    if codec.live_objects:
        message["borrowed"] = pickle.dumps(codec.live_objects)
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


def _unpack(message: dict[str, Any]) -> Decision:
    if "error" in message:
        raise _unpack_error(message)
    outcome = None
    if fields := message.get("outcome"):
        outcome = Outcome(**fields | {"key": fields["key"] and plankey.Key(fields["key"])})
    if "objects" in message:
        return Decision(pickle.loads(message["objects"]), outcome)
    live_objects = pickle.loads(message["borrowed"]) if "borrowed" in message else {}
    compute_device, local_world_size = message["layout"]
    builder = Builder(compute_device, local_world_size, lambda *wanted: live_objects.get(wanted))
    return Decision(builder.plan(message["data"]), outcome)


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
    """While the first rank plans, it keeps saying so, so that no collective times out."""
    if group.size() == 1:
        return decide()
    if group.rank() != 0:
        return _wait(group)
    ranks = Ranks(group)

    def send(packed: bytes) -> None:
        ranks.broadcast(_HEAD + len(packed).to_bytes(8, "little") + packed + _TAIL, ranks.mine)

    failure = None
    heartbeat = plankey.encode({"planning": group.group_name})
    with _repeating(lambda: send(heartbeat), _timeout_seconds(group) / 4):
        try:
            decision = decide()
            packed = _pack(decision)
        except Exception as error:
            failure, packed = error, _pack_error(error)
    send(packed)
    if failure is not None:
        raise failure
    return decision
