/* An open store of any kind. */
#ifndef PK_STORE_STORE_H
#define PK_STORE_STORE_H

#include "base/buffer.h"

#include <plankey/store.h>

/* What the cache must know of a store to keep its limits. Zero suits any store. */
typedef struct pk_store_traits {
    uint64_t default_size; /* the size limit if the user gives none; 0 for no limit */
    uint64_t block;  /* an object takes up whole blocks of this size, and a folder takes one */
    int64_t use_lag; /* a use within this many seconds of the last may go unrecorded */
    bool expires;    /* objects go unless they are touched */
} pk_store_traits;

typedef struct pk_store {
    const plankey_store_vtable *vtable; /* lives as long as `self` */
    void *self;
    pk_store_traits traits;
} pk_store;

#endif
