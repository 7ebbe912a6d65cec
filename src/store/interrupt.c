#include "store/interrupt.h"

static _Thread_local pk_interrupt current;

pk_interrupt pk_interrupt_swap(pk_interrupt next) {
    pk_interrupt before = current;
    current = next;
    return before;
}

bool pk_interrupted(void) {
    if (!current.raised && current.asked && current.asked(current.user)) {
        current.raised = true;
    }
    return current.raised;
}
