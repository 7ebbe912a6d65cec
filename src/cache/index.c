/* A list's payload is its items, one after another: two keys, one byte for the size of the
 * digests, and the digests. */
#include "cache/index.h"

enum { MOST_LISTS = 4, MOST_ITEMS = 32, SIZE_AT = 2 * PLANKEY_KEY_SIZE };

static plankey_status read_list(plankey_cache *cache, const void *id, pk_place *place,
                                pk_object *out) {
    *out = (pk_object){0};
    *place = (pk_place){0};
    PK_TRY(pk_marked_key(PK_KEY_INDEX, id, PK_LIST_ID_SIZE, &place->key));
    return pk_cache_read(cache, place, PK_READ_WHOLE, out);
}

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

static plankey_status add_to_list(plankey_cache *cache, const void *id, const pk_entry *entry) {
    pk_entry list = {.kind = pk_span_of("index"), .time = entry->time, .writer = entry->writer};
    pk_index_item fresh = {entry->place.key, entry->place.key, entry->digests};
    pk_index_item item;
    pk_object old;
    pk_buffer items = {0};
    plankey_status status = read_list(cache, id, &list.place, &old);
    pk_entry_source(entry, &fresh.plan);
    append_item(&items, &fresh);
    pk_span rest = items_of(&old);
    for (size_t count = 1; count < MOST_ITEMS && next_item(&rest, &item);) {
        if (!pk_same_key(&item.key, &fresh.key)) {
            append_item(&items, &item);
            count++;
        }
    }
    status = status == PLANKEY_OK ? pk_buffer_status(&items) : status;
    if (status == PLANKEY_OK && old.state != PK_EMPTY) {
        status = pk_cache_remove_object(cache, &list.place);
        pk_counters_add(&cache->counters, PK_BYTES,
                        status == PLANKEY_OK ? -(int64_t)plankey_bytes_size(old.bytes) : 0);
    }
    if (status == PLANKEY_OK) {
        list.payload = pk_buffer_span(&items);
        status = pk_cache_write(cache, &list, NULL);
    }
    pk_buffer_free(&items);
    plankey_bytes_free(old.bytes);
    return status;
}

void pk_index_add(plankey_cache *cache, const pk_entry *entry) {
    size_t count = entry->digests.size <= UINT8_MAX ? entry->lists.size / PK_LIST_ID_SIZE : 0;
    for (size_t i = 0; i < count && i < MOST_LISTS; i++) {
        (void)add_to_list(cache, entry->lists.data + (i * PK_LIST_ID_SIZE), entry);
    }
}

plankey_status pk_index_visit(plankey_cache *cache, const uint8_t id[PK_LIST_ID_SIZE],
                              plankey_status (*visit)(void *user, const pk_index_item *item),
                              void *user) {
    pk_place place;
    pk_object list;
    pk_index_item item;
    plankey_status status = read_list(cache, id, &place, &list);
    pk_span rest = items_of(&list);
    for (size_t count = 0; status == PLANKEY_OK && count < MOST_ITEMS && next_item(&rest, &item);
         count++) {
        status = visit(user, &item);
    }
    plankey_bytes_free(list.bytes);
    return status;
}
