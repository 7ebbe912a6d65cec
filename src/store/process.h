/* Naming this process, in the entries that it writes and the leases that it holds. */
#ifndef PK_STORE_PROCESS_H
#define PK_STORE_PROCESS_H

typedef struct pk_process_name {
    char text[160];
} pk_process_name;

/* "HOST pid 123", safe to print. */
pk_process_name pk_this_process(void);

#endif
