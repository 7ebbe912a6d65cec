"""One call with a pin: serves the pinned plan after a fresh check, or pins the plan just made."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

import plankey
from plankey import _core

from . import _drift, _pin_file
from ._fields import Unstorable
from ._job import Job
from ._pin_file import Pin, Place
from ._pin_options import Found, Options
from ._plan import PRODUCER, Codec


class Checked(NamedTuple):
    """A pinned plan that suits today's inputs."""

    pin: Pin
    data: bytes  # its stored form, with today's estimates
    options: list[Any]
    codec: Codec
    drift: str


class Pinning:
    def __init__(
        self, place: Place, cache: plankey.Cache, job: Job, module: nn.Module, sharders: list[Any]
    ) -> None:
        self._place = place
        self._cache = cache
        self._job = job
        self._module = module
        self._sharders = sharders
        self.name = place.hex() if isinstance(place, plankey.Key) else str(place)

    def find(self) -> Checked | None:
        """None if the pin is a file that is yet to be written."""
        with _pin_file.naming(self.name):
            self._job.check()
        if not isinstance(self._place, Path):
            return self._check(min(_pin_file.fetch(self._cache, self._place), key=self._distance))
        if pin := _pin_file.read(self._place):
            return self._check(pin)
        if self._cache.mode == "require":
            raise plankey.MissError(
                f"the pin {self.name} does not exist, and the mode require does not make one"
            )
        _pin_file.prepare(self._place)
        return None

    def keep(
        self,
        plan: Any,
        chosen: list[Any],
        data: bytes | None,
        key: plankey.Key | None,
        context: plankey.Context | None,
    ) -> Checked | None:
        """Writes the file for a plan. Returns the pin of another process, if that was first.

        `chosen` are the plan's options. The rest are its stored form, its key and its context,
        where known. A context made now would include state that planning left behind.
        """
        assert isinstance(self._place, Path)
        with _pin_file.naming(f"{self.name} cannot be written"):
            codec = Codec(self._job.planner)
            codec.use_options(chosen)
            try:
                data = data or plankey.encode(codec.encode(plan, chosen))
            except Unstorable as error:
                raise plankey.UnfitError(str(error)) from None
            text = _core.pin_write(data, context or _drift.context(self._job, chosen), key)
            # Check it now, so as not to leave a file that the next run would refuse.
            self._estimate(_pin_file.decoded(self.name, *_core.pin_read(text)))
        return None if _pin_file.write(self._place, text) else self.find()

    def _distance(self, pin: Pin) -> tuple[bool, int]:
        """A key may hold plans for slightly different memory, and the nearest is this job's."""
        today = _drift.available(self._job)
        then = pin.planned_for.get("reservation", {}).get("available", ())
        apart = sum(abs(a[k] - b[k]) for a, b in zip(then, today, strict=False) for k in a)
        return pin.plan.get("producer") != PRODUCER, apart

    def _check(self, pin: Pin) -> Checked:
        with _pin_file.naming(pin.name):
            stored, found, codec = self._estimate(pin)
        drift = _drift.describe(pin, stored, _drift.context(self._job, found.options))
        drift = drift and f"since it was planned, {drift}"
        return Checked(pin, plankey.encode(stored), found.timed_options, codec, drift)

    def _estimate(self, pin: Pin) -> tuple[dict[str, Any], Found, Codec]:
        planner = self._job.planner
        if pin.plan.get("producer") != PRODUCER or "tables" not in pin.plan:
            raise plankey.UnfitError("its plan was not made through plankey.torchrec")
        then, today = pin.planned_for["topology"]["world_size"], planner._topology.world_size
        if then != today:
            raise plankey.UnfitError(f"it is for a world size of {then}, and this one is {today}")
        codec = Codec(planner)
        found = Options(pin, planner, self._module, self._sharders, codec).find()
        stored = {"producer": PRODUCER, "tables": found.tables}
        try:
            _drift.bare_context(self._job, found.options).check(stored)
        except plankey.UnfitError as error:
            if error.path.startswith("reservation"):
                error.args = ("; ".join([str(error), *_drift.growth(pin, stored)]),)
            raise
        return stored, found, codec
