/* Runs clients in turns, on a virtual clock. The library's clocks, sleeps and random numbers are
 * linked to these, so that a seed decides all that happens. */
#ifndef TESTS_SIMULATION_SCHEDULER_H
#define TESTS_SIMULATION_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

enum { SIM_MAX_TASKS = 20 };

/* Forgets all tasks, and sets the clock to 0. */
void sim_begin(uint64_t seed);
void sim_start(void (*run)(void *user), void *user);

/* Runs the tasks until they end. Returns false if one is still going after a virtual day. */
bool sim_run(void);

/* Lets other tasks run for this long. Outside a task it only moves the clock. */
void sim_pause(double seconds);
double sim_now(void);

/* From 0 to `count` - 1. */
unsigned sim_pick(unsigned count);

static inline bool sim_one_in(unsigned count) {
    return sim_pick(count) == 0;
}

#endif
