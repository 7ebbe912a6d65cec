/* Why a context misses. */
#ifndef PLANKEY_EXPLAIN_H
#define PLANKEY_EXPLAIN_H

#include <plankey/cache.h>
#include <plankey/diff.h>

typedef enum plankey_finding {
    PLANKEY_FINDING_HIT = 0,     /* it does not miss */
    PLANKEY_FINDING_EMPTY = 1,   /* no stored context was found that resembles it */
    PLANKEY_FINDING_DIFFERS = 2, /* see the diff from the nearest stored context */
    PLANKEY_FINDING_DAMAGED = 3, /* the key's entry is damaged */
    PLANKEY_FINDING_UNFIT =
        4 /* the key's plans do not fit, were not accepted, or have other conditions */
} plankey_finding;

/* The cause of one miss, as plankey_explain found it. */
typedef struct plankey_explanation plankey_explanation;

/* Sets *out to why `context` misses in `cache`. It writes nothing, and does not count as a hit or
 * miss. The nearest context is one of the same kind whose planner has the same name. To explain the
 * miss of a plankey_planner_run, set `explain_seconds` there, or call this from the planning
 * callback. Of `options`, `accept`, `condition` and `interrupted` apply. The search makes a bounded
 * number of reads, however large the cache is; with a positive `explain_seconds` it goes on through
 * the whole cache for that long. */
PLANKEY_API plankey_status plankey_explain(plankey_cache *cache, plankey_context *context,
                                           const plankey_call_options *options,
                                           plankey_explanation **out);

/* The same for the entry that is stored under `key`: why the call that planned it missed, as far as
 * the other entries tell. Returns PLANKEY_MISS if no context is kept for the key. */
PLANKEY_API plankey_status plankey_explain_key(plankey_cache *cache, const plankey_key *key,
                                               const plankey_call_options *options,
                                               plankey_explanation **out);
PLANKEY_API void plankey_explanation_free(plankey_explanation *explanation);

/* Which kind of cause was found. */
PLANKEY_API plankey_finding plankey_explanation_finding(const plankey_explanation *explanation);

/* The cause in one line, for a log. It lasts as long as the explanation. */
PLANKEY_API const char *plankey_explanation_summary(const plankey_explanation *explanation);

/* The nearest stored context's key, and the diff from it (a) to the caller's (b). Borrowed, and
 * NULL unless the finding is PLANKEY_FINDING_DIFFERS. */
PLANKEY_API const plankey_key *plankey_explanation_nearest(const plankey_explanation *explanation);
PLANKEY_API const plankey_diff *plankey_explanation_diff(const plankey_explanation *explanation);

#endif
