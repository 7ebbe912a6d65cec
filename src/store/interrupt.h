/* Ending a wait for a server early, as on Ctrl-C. A store's functions take no options of the call
 * that they serve, so the way to ask its caller is kept for the thread. */
#ifndef PK_STORE_INTERRUPT_H
#define PK_STORE_INTERRUPT_H

#include <stdbool.h>

/* The longest that a wait goes without asking. */
#define PK_INTERRUPT_SECONDS 0.05

typedef struct pk_interrupt {
    bool (*asked)(void *user); /* may be NULL */
    void *user;
    bool raised; /* `asked` has said yes */
} pk_interrupt;

/* Has this thread's waits ask `next`, and gives what they asked before, for the caller to put back.
 */
pk_interrupt pk_interrupt_swap(pk_interrupt next);

/* Whether to stop waiting. Once true, it stays so until the next swap. */
bool pk_interrupted(void);

#endif
