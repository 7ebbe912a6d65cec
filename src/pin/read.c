/* Reading a pin. */
#include "pin/pin.h"

#include "base/text.h"
#include "context/state.h"
#include "plan/boxes.h"
#include "json/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define PLANNED_FOR PK_FIELD(NULL, "planned_for")

bool pk_is_pin(const msgpack_object *root) {
    const msgpack_object *format = pk_object_field(root, "format");
    pk_span name =
        format && format->type == MSGPACK_OBJECT_STR ? pk_object_span(format) : (pk_span){0};
    return name.size > 4 && memcmp(name.data, "pin/", 4) == 0;
}

/* Writes the runs of `devices` or `available` as a context has them, an item for each rank. */
static plankey_status write_ranks(plankey_writer *writer, const msgpack_object *list,
                                  const pk_path *path) {
    static const char *const names[] = {"ranks", "hbm", "ddr", "ssd"};
    const msgpack_object *runs = NULL;
    size_t count = 0;
    int64_t left = PLANKEY_MAX_RANKS;
    PK_TRY(pk_read_array(list, path, &runs, &count));
    plankey_write_array(writer);
    for (size_t i = 0; i < count; i++) {
        const msgpack_object *fields[PK_COUNT(names)];
        int64_t numbers[PK_COUNT(names)];
        PK_TRY(pk_read_fields(&runs[i], PK_INDEX(path, i), names, 4, 4, fields));
        for (size_t j = 0; j < PK_COUNT(names); j++) {
            PK_TRY(pk_read_int(fields[j], PK_FIELD(PK_INDEX(path, i), names[j]), &numbers[j]));
        }
        if (numbers[0] < 1 || numbers[0] > left) {
            return pk_invalid(PK_FIELD(PK_INDEX(path, i), "ranks"),
                              "must be at least 1, and at most %d in all", PLANKEY_MAX_RANKS);
        }
        plankey_memory memory = {numbers[1], numbers[2], numbers[3]};
        PK_TRY(pk_check_memory(&memory, PK_INDEX(path, i)));
        for (left -= numbers[0]; numbers[0] > 0; numbers[0]--) {
            pk_write_memory(writer, &memory, false);
        }
    }
    plankey_write_end(writer);
    return PLANKEY_OK;
}

/* Copies one part of `planned_for`, and unfolds its field `runs`, which may be NULL. */
static plankey_status write_part(plankey_writer *writer, const char *name,
                                 const msgpack_object *part, const char *runs) {
    const pk_path *path = PK_FIELD(NULL, name);
    const msgpack_object *folded = runs ? pk_object_field(part, runs) : NULL;
    plankey_write_string(writer, name);
    if (!folded) {
        pk_write_object(writer, part ? part : &(msgpack_object){MSGPACK_OBJECT_NIL, {0}});
        return PLANKEY_OK;
    }
    plankey_write_map(writer);
    for (size_t i = 0; i < part->via.map.size; i++) {
        const msgpack_object_kv *entry = &part->via.map.ptr[i];
        pk_write_object(writer, &entry->key);
        if (&entry->val == folded) {
            PK_TRY(write_ranks(writer, folded, PK_FIELD(path, runs)));
        } else {
            pk_write_object(writer, &entry->val);
        }
    }
    plankey_write_end(writer);
    return PLANKEY_OK;
}

static plankey_status read_key(plankey_pin *pin, const msgpack_object *key) {
    pk_span hex;
    if (!key) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_read_string(key, PK_FIELD(NULL, "key"), &hex));
    pin->has_key = hex.size == (size_t)2 * PLANKEY_KEY_SIZE &&
                   pk_hex_decode(hex.data, PLANKEY_KEY_SIZE, pin->key.bytes);
    return pin->has_key ? PLANKEY_OK : pk_invalid(PK_FIELD(NULL, "key"), "must be 64 hex digits");
}

static plankey_status read_times(plankey_pin *pin, const msgpack_object *list) {
    const pk_path *path = PK_FIELD(NULL, "rank_times");
    const msgpack_object *items = NULL;
    size_t count = 0;
    if (!list) {
        return PLANKEY_OK;
    }
    PK_TRY(pk_read_array(list, path, &items, &count));
    if (count != (size_t)pin->context->world_size) {
        return pk_invalid(path, "must have one number for each rank, and has %zu", count);
    }
    for (size_t i = 0; i < count; i++) {
        double time = 0;
        if (!pk_object_number(&items[i], &time)) {
            return pk_invalid(PK_INDEX(path, i), "must be a number");
        }
        pk_buffer_append(&pin->times, &time, sizeof time);
    }
    return pk_buffer_status(&pin->times);
}

/* Errors have their paths from `planned_for` down. A table context gets no tables yet. */
static plankey_status read_planned_for(plankey_pin *pin, const msgpack_object *map,
                                       plankey_writer *writer) {
    static const char *const of_tables[] = {"topology",    "reservation", "batch_size", "planner",
                                            "constraints", "key",         "rank_times"};
    static const char *const of_values[] = {"inputs", "planner", "budgets", "key"};
    static const char *const runs[PK_COUNT(of_tables)] = {"devices", "available"};
    bool general = pk_plan_is_general(pin->plan);
    const char *const *names = general ? of_values : of_tables;
    size_t parts = general ? 3 : 5; /* of the context, of which the last is optional */
    const msgpack_object *fields[PK_COUNT(of_tables)] = {0};
    pk_span source;
    PK_TRY(pk_read_fields(map, NULL, names, general ? PK_COUNT(of_values) : PK_COUNT(of_tables),
                          parts - 1, fields));
    plankey_write_map(writer);
    for (size_t i = 0; i < parts; i++) {
        PK_TRY(write_part(writer, names[i], fields[i], general ? NULL : runs[i]));
    }
    if (!general) {
        plankey_write_string(writer, "tables");
        pk_write_ints(writer, NULL, 0);
        plankey_write_string(writer, "search_space");
        pk_write_ints(writer, NULL, 0);
    }
    plankey_write_end(writer);
    PK_TRY(pk_writer_span(writer, &source));
    PK_TRY(plankey_context_decode(source.data, source.size, &pin->context));
    PK_TRY(read_key(pin, fields[parts]));
    return read_times(pin, fields[parts + 1]);
}

static plankey_status check_ranks(const plankey_pin *pin, size_t table) {
    int64_t world_size = pin->context->world_size;
    for (size_t i = 0; i < plankey_plan_shard_count(pin->plan, table); i++) {
        int64_t rank = 0;
        plankey_plan_shard(pin->plan, table, i, &rank);
        if (rank >= world_size) {
            const pk_path *list = PK_FIELD(PK_INDEX(PK_FIELD(NULL, "tables"), table), "shards");
            return pk_invalid(PK_FIELD(PK_INDEX(list, i), "rank"),
                              "rank %" PRId64 " is out of range for a world size of %" PRId64, rank,
                              world_size);
        }
    }
    return PLANKEY_OK;
}

/* A pin's tables are those that its shards make up. */
static plankey_status add_tables(const plankey_pin *pin) {
    for (size_t i = 0; i < plankey_plan_table_count(pin->plan); i++) {
        int64_t shape[PLANKEY_MAX_DIMS];
        PK_TRY(check_ranks(pin, i));
        pk_plan_table_shape(pin->plan, i, shape);
        plankey_context_add_table(pin->context, plankey_plan_table_fqn(pin->plan, i), shape,
                                  plankey_plan_table_dims(pin->plan, i));
    }
    return pk_context_status(pin->context);
}

static plankey_status read_pin(plankey_pin *pin, const msgpack_object *root,
                               plankey_writer *writer) {
    enum { FIRST_OF_PLAN = 2 };
    bool general = pk_object_field(root, "value");
    const char *const names[] = {"format",   "planned_for", general ? "value" : "tables",
                                 "producer", "params",      "usage"};
    size_t count = PK_COUNT(names) - !general;
    const msgpack_object *fields[PK_COUNT(names)];
    pk_span format = pk_object_span(pk_object_field(root, "format"));
    pk_span plan;
    if (!pk_span_equal(format, pk_span_of(PK_PIN_FORMAT))) {
        return pk_invalid(PK_FIELD(NULL, "format"),
                          "this release reads only " PK_PIN_FORMAT ", and %.*s needs a later one",
                          PK_SPAN_ARGS(format));
    }
    PK_TRY(pk_read_fields(root, NULL, names, count, 3, fields));
    plankey_write_map(writer);
    for (size_t i = FIRST_OF_PLAN; i < count; i++) {
        PK_TRY(write_part(writer, names[i], fields[i], NULL));
    }
    plankey_write_end(writer);
    PK_TRY(pk_writer_span(writer, &plan));
    PK_TRY(pk_plan_read(pin->plan, plan, NULL));

    plankey_writer_reset(writer);
    plankey_status status = read_planned_for(pin, fields[1], writer);
    if (status != PLANKEY_OK) {
        pk_error_nest(PLANNED_FOR);
        return status;
    }
    return add_tables(pin);
}

static plankey_status read_either(plankey_pin *pin, pk_span value, const plankey_context *context) {
    pk_document document;
    plankey_writer writer = {0};
    PK_TRY(pk_document_read(&document, value));
    const msgpack_object *root = pk_document_root(&document);
    bool is_pin = pk_is_pin(root);
    plankey_status status = is_pin ? read_pin(pin, root, &writer) : PLANKEY_OK;
    pk_writer_release(&writer);
    pk_document_free(&document);
    return is_pin ? status : pk_plan_read(pin->plan, value, context);
}

plankey_status pk_pin_parse(plankey_pin *pin, pk_span value) {
    PK_TRY(plankey_plan_new(&pin->plan));
    return read_either(pin, value, NULL);
}

plankey_status pk_plan_or_pin_read(plankey_plan *plan, pk_span value,
                                   const plankey_context *context) {
    plankey_pin pin = {.plan = plan};
    plankey_status status = read_either(&pin, value, context);
    pin.plan = NULL;
    pk_pin_release(&pin);
    return status;
}

plankey_status pk_pin_of_file(pk_buffer *file, plankey_pin **out) {
    pk_buffer value = {0};
    plankey_pin *pin = calloc(1, sizeof *pin);
    bool copied = pin && pk_buffer_append(&value, file->data, file->size);
    plankey_status status = copied ? pk_file_to_msgpack(&value, PK_FILE_ANY, true) : pk_no_memory();
    if (status == PLANKEY_OK) {
        pin->file = *file;
        *file = (pk_buffer){0};
        status = pk_pin_parse(pin, pk_buffer_span(&value));
    }
    if (status == PLANKEY_OK && !pin->context) {
        status =
            pk_invalid(NULL, "it does not say what it was planned for; `plankey get --pin KEY` "
                             "prints one that does");
    }
    *out = status == PLANKEY_OK ? pin : NULL;
    plankey_pin_free(*out ? NULL : pin);
    pk_buffer_free(&value);
    pk_buffer_free(file);
    return status;
}

plankey_status plankey_pin_read(const char *path, plankey_pin **out) {
    PK_NEED_OUT(out, path);
    struct stat info;
    pk_buffer file = {0};
    /* A link that leads nowhere is an error, since a new pin must not take the place of a lost one.
     */
    if (strcmp(path, "-") != 0 && lstat(path, &info) != 0 && errno == ENOENT) {
        return pk_fail(PLANKEY_MISS, "the pin %.300s does not exist", path);
    }
    plankey_status status = pk_file_contents(path, &file);
    if (status == PLANKEY_OK) {
        status = pk_pin_of_file(&file, out);
    }
    pk_buffer_free(&file);
    return pk_in_pin(path, status);
}
