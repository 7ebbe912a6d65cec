"""Watches one run of a planner: what it reads, what it changes, and what cannot be seen.

    watch = Watch()
    cache.plan(context, lambda: watch.run(planner), conditions=watch)

Making a `Watch` and checking stored conditions hooks nothing, so a hit pays for none of this.
`run` sees its own thread and those that it starts or hands work to. Afterwards:

| `recorded()` | the conditions: a digest for each thing that was read, and each that was added |
| `unstable`   | inputs that changed while it ran, so that no digest stands for them |
| `changed`    | what it left different: files, the environment, tensors, shared generators |
| `unseen`     | what it used that no condition can hold, such as a socket or the clock |

`refusal` turns the last three into the reason not to store. Changes to Python objects are not
seen here: identify those with `plankey._code` before and after.

Watches nest. What an inner one reads, in a run or in checking a stored condition, the outer ones
have read too. Imports of libraries, logging, progress bars and all under `unwatched()` do not show.
"""

from ._scope import unwatched
from ._watch import Watch

__all__ = ["Watch", "unwatched"]
