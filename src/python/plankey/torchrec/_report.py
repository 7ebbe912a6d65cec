"""The one line that says what a call did."""

from __future__ import annotations

import contextlib
import logging
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._lookup import Outcome

_log = logging.getLogger("plankey.torchrec")


def report(
    outcome: Outcome,
    seconds: float,
    *,
    store_failed: bool,
    must_agree: bool,
    is_pinned: bool = False,
) -> None:
    if is_pinned:
        line = f"served the pin {outcome.pin} in {seconds:.3f} s"
    elif outcome.key is None:
        line = f"bypass, planned in {seconds:.3f} s"
    elif outcome.hit:
        line = f"hit {outcome.key.hex()} in {seconds:.3f} s, saved {outcome.seconds_saved:.1f} s"
    else:
        line = f"miss {outcome.key.hex()}, planned in {seconds:.3f} s"
    if outcome.reason:
        line += f": {outcome.reason}"
    if outcome.pin and not is_pinned:
        line += f"; wrote the pin {outcome.pin}"
    may_diverge = must_agree and not outcome.shared
    if may_diverge:
        line += "; other ranks may have another plan, so use collective_plan"
    amiss = store_failed or may_diverge or (outcome.reason if is_pinned else outcome.key is None)
    level = logging.WARNING if amiss else logging.INFO
    _log.log(level, "%s", line)
    if sys.stderr and not _is_configured(level) and not _reaches_stderr(level):
        with contextlib.suppress(OSError, ValueError):  # It may be closed.
            sys.stderr.write(f"plankey: {line}\n")
            sys.stderr.flush()


def _is_configured(level: int) -> bool:
    return _log.manager.disable >= level or any(
        log.level or log.handlers or log.filters or log.disabled or not log.propagate
        for log in (_log, logging.getLogger("plankey"))
    )


def _reaches_stderr(level: int) -> bool:
    handlers = logging.root.handlers or filter(None, [logging.lastResort])
    return _log.isEnabledFor(level) and any(
        handler.level <= level and getattr(handler, "stream", None) is sys.stderr
        for handler in handlers
    )
