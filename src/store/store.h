/* An open store of any kind. */
#ifndef PK_STORE_STORE_H
#define PK_STORE_STORE_H

#include "base/buffer.h"

#include <plankey/store.h>

typedef struct pk_store {
    const plankey_store_vtable *vtable; /* lives as long as `self` */
    void *self;
} pk_store;

#endif
