/* Whether the shards of a table cover it. */
#ifndef PK_PLAN_TILING_H
#define PK_PLAN_TILING_H

#include "context/state.h"
#include "plan/plan.h"

/* PLANKEY_UNFIT, under `path`, unless the distinct boxes among `shards` cover the table `fqn` once.
 * Several ranks may hold one box. The shards lie within `shape`. `scratch` is only reused memory.
 */
plankey_status pk_plan_check_tiling(const pk_placed_shard *shards, size_t count,
                                    const pk_shape *shape, pk_span fqn, const pk_path *path,
                                    pk_buffer *scratch);

#endif
