/* Listing the directory store, and sweeping up after dead processes. */
#ifndef PK_STORE_DIRECTORY_LIST_H
#define PK_STORE_DIRECTORY_LIST_H

#include "store/directory_files.h"

#include <plankey/store.h>

plankey_status pk_directory_list(void *self, const char *prefix, const plankey_bytes *cursor,
                                 plankey_store_visit_fn visit, void *user, plankey_bytes **next);
plankey_status pk_directory_sweep(void *self, uint64_t *removed);

#endif
