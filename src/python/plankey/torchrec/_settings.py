"""The options of CachedPlanner, of `install` and of the script runner. It needs no PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from typing import Any

import plankey

from ._pin_file import place_of

_LONGEST_LABEL = 200  # characters of a label that comes from the environment


def _flag(meaning: str, metavar: str = "", parse: Any = str) -> dict[str, Any]:
    """For the runner's parser. A flag with no `metavar` takes no value."""
    value = {"metavar": metavar, "type": parse} if metavar else {"action": "store_true"}
    return {"help": meaning, **value}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    cache: plankey.Cache | str | os.PathLike[str] | None = dataclasses.field(
        default=None, metadata=_flag("by default PLANKEY_CACHE, else ~/.cache/plankey", "URL")
    )
    salt: Any = dataclasses.field(  # given as any value, and kept as its key
        default=None,
        metadata=_flag(
            "joins the key; code that cannot be identified is then taken on trust", "TEXT"
        ),
    )
    strict: bool = dataclasses.field(
        default=False, metadata=_flag("fail when the store fails, instead of planning")
    )
    verify: bool = dataclasses.field(
        default=False, metadata=_flag("enumerate on every hit, and fail if the two keys disagree")
    )
    wait: float = dataclasses.field(
        default=1800.0,
        metadata=_flag("how long to wait for another job with the same inputs", "SECONDS", float),
    )
    label: str | None = dataclasses.field(
        default=None, metadata=_flag("a note kept with a new plan; by default the job's id", "TEXT")
    )
    pin: Any = dataclasses.field(  # given as a path or a key, and kept as a `Place`
        default=None,
        metadata=_flag("serve the plan of this file or key; write a file that is absent", "PIN"),
    )

    def __post_init__(self) -> None:
        if not isinstance(self.wait, int | float) or not self.wait >= 0:
            raise plankey.InvalidError(f"wait: expected a number from 0 up, not {self.wait!r}")
        if not isinstance(self.label, str | None):
            raise plankey.InvalidError(f"label: expected text, not {self.label!r}")
        if not isinstance(self.cache, plankey.Cache):
            # This refuses a bad URL now, and contacts nothing.
            with plankey.Cache(self.cache) as cache:
                # The program may change its directory, as Hydra does for each run.
                if self.cache and "://" not in os.fsdecode(self.cache):
                    object.__setattr__(self, "cache", cache.location)
        if self.salt is not None:
            object.__setattr__(self, "salt", plankey.key(self.salt).hex())
        if self.pin is not None:
            object.__setattr__(self, "pin", place_of(self.pin))

    def opened_cache(self) -> contextlib.AbstractContextManager[plankey.Cache]:
        """Closes a cache that it has opened, which writes its statistics."""
        if isinstance(self.cache, plankey.Cache):
            return contextlib.nullcontext(self.cache)
        return plankey.Cache(self.cache)

    @classmethod
    def of(cls, cache: Any, options: dict[str, Any]) -> Settings:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            if name not in names:
                raise TypeError(f"unknown option {name!r}; the options are {', '.join(names)}")
        return cls(cache=cache, **options)


def job_id() -> str | None:
    """What the launcher calls this job. torchrun says "none" where it was given no id."""
    names = ["TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"]
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        names += ["JOB_NAME", "POD_NAME", "HOSTNAME"]
    for name in names:
        found = os.environ.get(name, "")
        if found not in ("", "none"):
            return found.encode(errors="replace").decode()[:_LONGEST_LABEL]
    return None
