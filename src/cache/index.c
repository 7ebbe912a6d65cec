/* A list's payload is its items, one after another: two keys, one byte for the size of the digests,
 * and the digests.
 *
 * An entry cannot be overwritten, only removed and written anew. A writer that came in between
 * would find no list, and start an empty one. So a list has two copies, of which a writer replaces
 * the older, and its items are those of both. */
#include "cache/index.h"

enum { MOST_LISTS = 4, TRIES = 4, MOST_ITEMS = 32, SIZE_AT = 2 * PLANKEY_KEY_SIZE };

static pk_span items_of(const pk_object *list) {
    return list->state == PK_WHOLE ? list->entry.payload : (pk_span){"", 0};
}

/* Takes the first item off `items`; false if there is none. */
static bool next_item(pk_span *items, pk_index_item *out) {
    if (items->size <= SIZE_AT || items->size - SIZE_AT - 1 < (uint8_t)items->data[SIZE_AT]) {
        return false;
    }
    memcpy(&out->key, items->data, PLANKEY_KEY_SIZE);
    memcpy(&out->plan, items->data + PLANKEY_KEY_SIZE, PLANKEY_KEY_SIZE);
    out->digests = (pk_span){items->data + SIZE_AT + 1, (uint8_t)items->data[SIZE_AT]};
    *items = (pk_span){out->digests.data + out->digests.size,
                       items->size - SIZE_AT - 1 - out->digests.size};
    return true;
}

static void append_item(pk_buffer *out, const pk_index_item *item) {
    pk_buffer_append(out, &item->key, PLANKEY_KEY_SIZE);
    pk_buffer_append(out, &item->plan, PLANKEY_KEY_SIZE);
    pk_buffer_append(out, &(uint8_t){(uint8_t)item->digests.size}, 1);
    pk_buffer_append(out, item->digests.data, item->digests.size);
}

typedef struct list {
    pk_place places[2];
    pk_object copies[2];
    size_t older;
    size_t count;
    pk_index_item items[2 * MOST_ITEMS]; /* the newest first */
} list;

static bool holds(pk_span items, const plankey_key *key) {
    pk_index_item item;
    for (size_t i = 0; i < MOST_ITEMS && next_item(&items, &item); i++) {
        if (pk_same_key(&item.key, key)) {
            return true;
        }
    }
    return false;
}

/* Free the list even if this fails. */
static plankey_status read_list(plankey_cache *cache, const void *id, list *out) {
    uint8_t name[PK_LIST_ID_SIZE + 1];
    pk_index_item item;
    *out = (list){0};
    memcpy(name, id, PK_LIST_ID_SIZE);
    for (uint8_t i = 0; i < 2; i++) {
        name[PK_LIST_ID_SIZE] = i;
        PK_TRY(pk_marked_key(PK_KEY_INDEX, name, sizeof name, &out->places[i].key));
        PK_TRY(pk_cache_read(cache, &out->places[i], PK_READ_WHOLE, &out->copies[i]));
    }
    /* The newer copy was made from the older, and so has that one's first item. */
    pk_span first = items_of(&out->copies[0]);
    out->older = next_item(&first, &item) && !holds(items_of(&out->copies[1]), &item.key);
    pk_span newer = items_of(&out->copies[!out->older]);
    for (pk_span rest = newer; out->count < MOST_ITEMS && next_item(&rest, &item);) {
        out->items[out->count++] = item;
    }
    pk_span rest = items_of(&out->copies[out->older]);
    for (size_t i = 0; i < MOST_ITEMS && next_item(&rest, &item); i++) {
        if (!holds(newer, &item.key)) {
            out->items[out->count++] = item;
        }
    }
    return PLANKEY_OK;
}

static void free_list(list *self) {
    plankey_bytes_free(self->copies[0].bytes);
    plankey_bytes_free(self->copies[1].bytes);
}

/* PLANKEY_EXISTS if another writer replaced the same copy first. */
static plankey_status add_to_list(plankey_cache *cache, const void *id, const pk_entry *entry) {
    pk_entry copy = {.kind = pk_span_of("index"), .time = entry->time, .writer = entry->writer};
    pk_index_item fresh = {entry->place.key, entry->place.key, entry->digests};
    list old;
    pk_buffer items = {0};
    plankey_status status = read_list(cache, id, &old);
    pk_entry_source(entry, &fresh.plan);
    append_item(&items, &fresh);
    for (size_t i = 0, count = 1; i < old.count && count < MOST_ITEMS; i++) {
        if (!pk_same_key(&old.items[i].key, &fresh.key)) {
            append_item(&items, &old.items[i]);
            count++;
        }
    }
    const pk_object *replaced = &old.copies[old.older];
    copy.place = old.places[old.older];
    copy.payload = pk_buffer_span(&items);
    status = status == PLANKEY_OK ? pk_buffer_status(&items) : status;
    if (status == PLANKEY_OK && replaced->state != PK_EMPTY) {
        status = pk_cache_remove_object(cache, &copy.place);
        pk_counters_add(&cache->counters, PK_BYTES,
                        status == PLANKEY_OK ? -(int64_t)plankey_bytes_size(replaced->bytes) : 0);
    }
    status = status == PLANKEY_OK ? pk_cache_write(cache, &copy, NULL) : status;
    pk_buffer_free(&items);
    free_list(&old);
    return status;
}

void pk_index_add(plankey_cache *cache, const pk_entry *entry) {
    size_t count = entry->digests.size <= UINT8_MAX ? entry->lists.size / PK_LIST_ID_SIZE : 0;
    for (size_t i = 0; i < count && i < MOST_LISTS; i++) {
        const char *id = entry->lists.data + (i * PK_LIST_ID_SIZE);
        for (int tries = 1; add_to_list(cache, id, entry) == PLANKEY_EXISTS && tries < TRIES;
             tries++) {
        }
    }
}

plankey_status pk_index_visit(plankey_cache *cache, const uint8_t id[PK_LIST_ID_SIZE],
                              plankey_status (*visit)(void *user, const pk_index_item *item),
                              void *user) {
    list found;
    plankey_status status = read_list(cache, id, &found);
    for (size_t i = 0; status == PLANKEY_OK && i < found.count; i++) {
        status = visit(user, &found.items[i]);
    }
    free_list(&found);
    return status;
}
