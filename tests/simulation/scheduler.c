#include "simulation/scheduler.h"

#include "base/error.h"
#include "support/suite.h"

#include <ucontext.h>

enum { STACK_SIZE = 1 << 19, DAY = 86400 };

typedef struct task {
    ucontext_t context;
    void (*run)(void *user);
    void *user;
    double wakes_at;
    bool ended;
} task;

static _Alignas(16) char stacks[SIM_MAX_TASKS][STACK_SIZE];
static task tasks[SIM_MAX_TASKS];
static size_t task_count;
static task *running;
static ucontext_t main_context;
static double now;
static uint64_t random_state;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
double __wrap_pk_clock(void);
int64_t __wrap_pk_wall_clock(void);
void __wrap_pk_sleep(double seconds);
uint64_t __wrap_pk_random(void);

double __wrap_pk_clock(void) {
    return now;
}

int64_t __wrap_pk_wall_clock(void) {
    return 1700000000 + (int64_t)now;
}

void __wrap_pk_sleep(double seconds) {
    sim_pause(seconds);
}

uint64_t __wrap_pk_random(void) {
    return next_random(&random_state);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void sim_begin(uint64_t seed) {
    random_state = (seed * UINT64_C(0x9e3779b97f4a7c15)) | 1;
    task_count = 0;
    now = 0;
}

unsigned sim_pick(unsigned count) {
    return (unsigned)(next_random(&random_state) >> 33) % count;
}

double sim_now(void) {
    return now;
}

static void enter_task(void) {
    running->run(running->user);
    running->ended = true;
}

void sim_start(void (*run)(void *user), void *user) {
    task *self = &tasks[task_count];
    *self = (task){.run = run, .user = user, .wakes_at = now};
    getcontext(&self->context);
    self->context.uc_stack = (stack_t){.ss_sp = stacks[task_count++], .ss_size = STACK_SIZE};
    self->context.uc_link = &main_context;
    makecontext(&self->context, enter_task, 0);
}

static task *next_to_wake(void) {
    task *next = NULL;
    for (size_t i = 0; i < task_count; i++) {
        if (!tasks[i].ended && (!next || tasks[i].wakes_at < next->wakes_at)) {
            next = &tasks[i];
        }
    }
    return next;
}

void sim_pause(double seconds) {
    double end = now + (seconds > 1e-6 ? seconds : 1e-6);
    task *self = running;
    if (self) {
        self->wakes_at = end;
    }
    if (!self || (next_to_wake() == self && end < (double)DAY)) {
        now = end;
        return;
    }
    /* The tasks share a thread, and with it the library's record of the last error. */
    pk_error own;
    own.status = PLANKEY_OK;
    pk_error_keep(&own, PLANKEY_FAILED);
    swapcontext(&self->context, &main_context);
    pk_error_raise(&own);
}

bool sim_run(void) {
    while ((running = next_to_wake()) && running->wakes_at < (double)DAY) {
        now = running->wakes_at;
        swapcontext(&main_context, &running->context);
    }
    bool ended = !running;
    running = NULL;
    return ended;
}
