/* plankey key, plankey encode. */
#include "canon/writer.h"
#include "cli/input.h"
#include "cli/output.h"
#include "json/report.h"

#include <inttypes.h>
#include <stdio.h>

/* Calls `print` with the canonical bytes of the operand, which is a context unless --value is
 * given. */
static plankey_status print_canonical(pk_cli *cli,
                                      plankey_status (*print)(pk_cli *, const void *, size_t)) {
    const char *path = cli->operands[0];
    pk_buffer value = {0};
    plankey_writer writer = {0};
    plankey_context *context = NULL;
    const uint8_t *data = NULL;
    size_t size = 0;
    plankey_status status = cli->options[PK_OPT_VALUE] ? pk_read_value(cli, path, &value)
                                                       : pk_read_context(cli, path, &context);
    if (context) {
        status = plankey_context_encode(context, &data, &size);
    } else if (status == PLANKEY_OK) {
        plankey_write_msgpack(&writer, value.data, value.size);
        status = pk_in_file(path, plankey_writer_bytes(&writer, &data, &size));
    }
    if (status == PLANKEY_OK) {
        status = print(cli, data, size);
    }
    plankey_context_free(context);
    pk_writer_release(&writer);
    pk_buffer_free(&value);
    return status;
}

static plankey_status print_key(pk_cli *cli, const void *canonical, size_t size) {
    plankey_key key;
    char decimal[PLANKEY_DECIMAL_SIZE];
    PK_TRY(plankey_key_of_bytes(canonical, size, &key));
    plankey_key_to_decimal(&key, decimal);
    pk_hex hex = pk_key_hex(&key);
    if (cli->options[PK_OPT_JSON]) {
        /* As strings, since many JSON readers round integers this long. */
        char u64[24];
        (void)snprintf(u64, sizeof u64, "%" PRIu64, plankey_key_to_u64(&key));
        plankey_write_map(&cli->json);
        pk_report_key(&cli->json, "key", &key);
        pk_report_text(&cli->json, "int", pk_span_of(decimal));
        pk_report_text(&cli->json, "u64", pk_span_of(u64));
        plankey_write_end(&cli->json);
    } else {
        pk_buffer_printf(&cli->out, "%s\n", cli->options[PK_OPT_INT] ? decimal : hex.text);
    }
    return PLANKEY_OK;
}

plankey_status pk_cli_key(pk_cli *cli) {
    return print_canonical(cli, print_key);
}

plankey_status pk_cli_encode(pk_cli *cli) {
    return print_canonical(cli, pk_print_binary);
}
