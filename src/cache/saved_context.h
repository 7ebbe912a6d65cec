/* The saved context beside an entry, and the card by which it is found. The entry stands without
 * them, so a failure here only costs an explanation. */
#ifndef PK_CACHE_SAVED_CONTEXT_H
#define PK_CACHE_SAVED_CONTEXT_H

#include "cache/objects.h"

/* For an entry that is stored. Reads only its place, token, base and card. */
void pk_saved_context_write(plankey_cache *cache, const pk_entry *entry, pk_entry saved_context);

/* For an entry that a call is about to be served: keeps them from expiring, and writes them again
 * if they were lost and the call has the context. That takes one more read, so an open cache looks
 * at most once a minute. */
void pk_saved_context_keep(plankey_cache *cache, const pk_entry *entry, const pk_call *call);

#endif
