#include "support/copy.h"

#include "canon/writer.h"

static void copy_integer(plankey_reader *from, plankey_writer *to) {
    plankey_reader attempt = *from;
    plankey_read_int(&attempt);
    if (plankey_reader_status(&attempt) == PLANKEY_OK) {
        plankey_write_int(to, plankey_read_int(from));
    } else {
        plankey_write_uint(to, plankey_read_uint(from));
    }
}

/* Opens the container, and returns how many values it holds. */
static size_t copy_head(plankey_reader *from, plankey_writer *to, plankey_type type) {
    if (type == PLANKEY_TYPE_RECORD) {
        pk_span name;
        name.data = plankey_read_record(from, &name.size);
        pk_write_record_n(to, name);
        return 1;
    }
    if (type == PLANKEY_TYPE_MAP) {
        plankey_write_map(to);
        return 2 * plankey_read_map(from);
    }
    (type == PLANKEY_TYPE_SET ? plankey_write_set : plankey_write_array)(to);
    return plankey_read_array(from);
}

void copy_value(plankey_reader *from, plankey_writer *to) {
    plankey_type type = plankey_reader_type(from);
    const void *data = NULL;
    size_t size = 0;
    bool negative = false;
    switch (type) {
    case PLANKEY_TYPE_NIL:
    case PLANKEY_TYPE_NONE:
        plankey_read_msgpack(from, NULL);
        plankey_write_nil(to);
        break;
    case PLANKEY_TYPE_BOOL:
        plankey_write_bool(to, plankey_read_bool(from));
        break;
    case PLANKEY_TYPE_INT:
        copy_integer(from, to);
        break;
    case PLANKEY_TYPE_BIGINT:
        data = plankey_read_bigint(from, &negative, &size);
        plankey_write_bigint(to, negative, data, size);
        break;
    case PLANKEY_TYPE_FLOAT:
        plankey_write_float(to, plankey_read_float(from));
        break;
    case PLANKEY_TYPE_STRING:
        data = plankey_read_string(from, &size);
        plankey_write_string_n(to, data, size);
        break;
    case PLANKEY_TYPE_BYTES:
        data = plankey_read_bytes(from, &size);
        plankey_write_bytes(to, data, size);
        break;
    default:
        for (size_t left = copy_head(from, to, type); left; left--) {
            copy_value(from, to);
        }
        plankey_write_end(to);
    }
}
