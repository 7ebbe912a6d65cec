/* Whether the shards of a table cover it. */
#ifndef PK_PLAN_TILING_H
#define PK_PLAN_TILING_H

#include "context/state.h"
#include "plan/plan.h"

/* Returns PLANKEY_UNFIT, under `path`, unless the `count` shards cover the table `fqn` with no gap
 * or overlap. Several ranks may hold the same shard. The shards must lie within `shape`. `scratch`
 * is memory to reuse between calls. */
plankey_status pk_plan_check_tiling(const pk_placed_shard *shards, size_t count,
                                    const pk_shape *shape, pk_span fqn, const pk_path *path,
                                    pk_buffer *scratch);

#endif
