/* Prints the key of a small config. It compiles as C and as C++. */
#include <plankey/plankey.h>

#include <stdio.h>

int main(void) {
    plankey_writer *config = NULL;
    plankey_key key;
    char hex[PLANKEY_HEX_SIZE];
    plankey_status status = plankey_writer_new(&config);
    if (status == PLANKEY_OK) {
        plankey_write_map(config);
        plankey_write_string(config, "optimizer");
        plankey_write_string(config, "adagrad");
        plankey_write_string(config, "lr");
        plankey_write_float(config, 0.01);
        plankey_write_end(config);
        status = plankey_key_of_value(config, &key);
    }
    plankey_writer_free(config);
    if (status != PLANKEY_OK) {
        fprintf(stderr, "%s\n", plankey_error_message());
        return 1;
    }
    plankey_key_to_hex(&key, hex);
    puts(hex);
    return 0;
}
