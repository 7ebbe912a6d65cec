/* Pins. A pin is a JSON file with one plan and what it was planned for, which is kept in git or
 * beside a checkpoint. It is served wherever it still fits, whatever else has changed. The rules of
 * file.h hold for its path. */
#ifndef PLANKEY_PIN_H
#define PLANKEY_PIN_H

#include <plankey/diff.h>
#include <plankey/planner.h>

/* plankey_planner_run, with the pin at `path`.
 *
 * If the file exists, its plan must pass plankey_pin_check and `accept`, or the call fails with
 * PLANKEY_UNFIT. The outcome is PLANKEY_PINNED, the result's reason says what has changed since it
 * was planned, and neither the store nor `planner` is used.
 *
 * If not, the call plans through the cache and writes the file, or fails if the plan does not pass.
 * Racing calls all get the first one's plan. In the mode "require" it fails with PLANKEY_MISS. */
PLANKEY_API plankey_status plankey_pin_run(const char *path, plankey_cache *cache,
                                           plankey_context *context, plankey_planner_fn planner,
                                           void *user, const plankey_call_options *options,
                                           plankey_plan **plan, plankey_result **result);

/* The steps of that, for an adapter that has a check of its own. */

typedef struct plankey_pin plankey_pin;

/* Sets *out to the pin of `plan`, which was made for `context`. `key`, which may be NULL, is
 * recorded so that people can find the plan in a cache. */
PLANKEY_API plankey_status plankey_pin_new(const plankey_plan *plan, plankey_context *context,
                                           const plankey_key *key, plankey_pin **out);

/* Sets *out to the pin in a file. Returns PLANKEY_MISS if there is no such file. */
PLANKEY_API plankey_status plankey_pin_read(const char *path, plankey_pin **out);

/* Sets *out to the pin of a plan that is stored under `key`, and counts that as a use. Of several,
 * it takes one by `producer`, and then the one that was planned for the memory nearest to that of
 * `near`; either may be NULL. Returns PLANKEY_MISS if there is none, or its context is gone. */
PLANKEY_API plankey_status plankey_pin_fetch(plankey_cache *cache, const plankey_key *key,
                                             const plankey_context *near, const char *producer,
                                             plankey_pin **out);
PLANKEY_API void plankey_pin_free(plankey_pin *pin);

/* The plan, and its context without the search space. */
PLANKEY_API const plankey_plan *plankey_pin_plan(const plankey_pin *pin);
PLANKEY_API const plankey_context *plankey_pin_context(const plankey_pin *pin);

/* plankey_plan_check of the plan against today's `context`. A table plan must also fit by the
 * context's own estimates, and a budget that a general plan does not mention must not have shrunk.
 * Sets *drift, unless `drift` is NULL, to what has changed, apart from the search space. */
PLANKEY_API plankey_status plankey_pin_check(const plankey_pin *pin, plankey_context *context,
                                             plankey_diff **drift);

/* Writes the file whole or not at all. With `replacing` NULL there must be none yet. Otherwise it
 * must still hold that pin, which then stays beside it as PATH.~1~, PATH.~2~ and so on. Returns
 * PLANKEY_EXISTS, and changes nothing, if another process was first: read its pin and use that. */
PLANKEY_API plankey_status plankey_pin_write(const plankey_pin *pin, const char *path,
                                             const plankey_pin *replacing);

#endif
