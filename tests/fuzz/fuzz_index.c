/* The index of a model. No file that it is taken to list lies outside its folder. */
#include "fuzz/fuzz.h"
#include "model/index.h"
#include "json/parse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pk_buffer index = {0};
    json_t *weight_map = json_object();
    const char *tensor = NULL;
    const json_t *file = NULL;
    pk_buffer_append(&index, data, size);
    if (pk_json_to_msgpack(&index, false) != PLANKEY_OK ||
        pk_model_index_parse(pk_buffer_span(&index), weight_map) != PLANKEY_OK) {
        REQUIRE(is_inert(plankey_error_message()));
    }
    json_object_foreach(weight_map, tensor, file) {
        const char *path = json_string_value(file);
        REQUIRE(*path && *path != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../"));
    }
    json_decref(weight_map);
    pk_buffer_free(&index);
    return 0;
}
