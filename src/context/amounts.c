#include "context/amounts.h"

int64_t pk_amounts_find(const pk_amounts *amounts, pk_span name) {
    size_t index = pk_names_find(&amounts->names, name);
    return index < pk_amounts_count(amounts) ? pk_amounts_size(amounts, index) : -1;
}

plankey_status pk_amounts_set(pk_amounts *amounts, pk_span name, int64_t size,
                              const pk_path *path) {
    PK_TRY(pk_check_name(name, path));
    PK_TRY(pk_check_size(size, PK_SPAN_FIELD(path, name)));
    size_t index = pk_names_find(&amounts->names, name);
    if (index < pk_amounts_count(amounts)) {
        PK_ITEMS(&amounts->sizes, int64_t)[index] = size;
        return PLANKEY_OK;
    }
    PK_TRY(pk_names_add(&amounts->names, name));
    pk_buffer_append(&amounts->sizes, &size, sizeof size);
    return pk_buffer_status(&amounts->sizes);
}

plankey_status pk_amounts_read(pk_amounts *amounts, const msgpack_object *map, const pk_path *path,
                               bool rounded) {
    PK_TRY(pk_check_string_map(map, path));
    for (size_t i = 0; map && i < map->via.map.size; i++) {
        pk_span name = pk_object_span(&map->via.map.ptr[i].key);
        int64_t size = 0;
        PK_TRY(pk_read_int(&map->via.map.ptr[i].val, PK_SPAN_FIELD(path, name), &size));
        if (pk_amounts_find(amounts, name) >= 0) {
            return pk_invalid(PK_SPAN_FIELD(path, name), "repeated key");
        }
        PK_TRY(pk_amounts_set(amounts, name, rounded ? pk_size_in_step(size) : size, path));
    }
    return PLANKEY_OK;
}

void pk_amounts_write(plankey_writer *writer, const pk_amounts *amounts, bool rounded) {
    plankey_write_map(writer);
    for (size_t i = 0; i < pk_amounts_count(amounts); i++) {
        int64_t size = pk_amounts_size(amounts, i);
        pk_write_span(writer, pk_names_get(&amounts->names, i));
        plankey_write_int(writer, rounded ? pk_memory_step(size) : size);
    }
    plankey_write_end(writer);
}

void pk_amounts_free(pk_amounts *amounts) {
    pk_names_free(&amounts->names);
    pk_buffer_free(&amounts->sizes);
}
