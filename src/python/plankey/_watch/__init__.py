"""Watches one run of a planner: what it reads, what it changes, and what cannot be seen.

    watch = Watch()
    cache.plan(context, lambda: watch.run(planner), conditions=watch)

Making a `Watch` and checking stored conditions hooks nothing, so a hit pays for none of this.
`run` sees its own thread and those that it starts or hands work to. Afterwards:

| `recorded()` | the conditions: a digest for each thing that was read, and each that was added |
| `unstable`   | inputs that changed while it ran, so that no digest stands for them |
| `changed`    | what it left different: files, the environment, tensors, shared generators |
| `unchecked`  | what it used that can be seen but has no digest, such as a sharded tensor |
| `unseen`     | what it used that cannot be seen, such as a socket or the clock |
| `trusted`    | the same, where code under an object's hook used it |

`refusal` turns these into the reason not to store. Changes to Python objects are not
seen here: identify those with `plankey._code` before and after.

Watches nest. What an inner one reads, in a run or in checking a stored condition, the outer ones
have read too. Imports of libraries, logging, progress bars and all under `unwatched()` do not show.
"""

from ._clock import plain
from ._scope import unwatched
from ._watch import Watch

__all__ = ["Watch", "plain", "unwatched"]
