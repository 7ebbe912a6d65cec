/* Pins: a plan and what it was planned for, as JSON that people review. docs/pins.md
 * specifies the file. */
#ifndef PK_PIN_PIN_H
#define PK_PIN_PIN_H

#include "cache/cache.h"
#include "plan/plan.h"
#include "json/file.h"

#include <plankey/pin.h>

#define PK_PIN_FORMAT "pin/1"

/* Zero is an empty pin. */
struct plankey_pin {
    plankey_plan *plan;
    plankey_context *context; /* NULL if unknown; a file's has no options */
    bool has_key;
    plankey_key key;
    pk_buffer times; /* double: a file's estimate for each rank, or empty */
    pk_buffer file;  /* the bytes of its file; every public pin has them */
};

/* Frees what a pin holds, but not the pin. */
void pk_pin_release(plankey_pin *pin);

/* Whether a file's value calls itself a pin, of any version. */
bool pk_is_pin(const msgpack_object *root);

/* Reads the msgpack of a pin, or of a bare plan, into an empty pin. Free it even if this fails. */
plankey_status pk_pin_parse(plankey_pin *pin, pk_span value);

/* pk_plan_read, which takes the plan of a pin too. */
plankey_status pk_plan_or_pin_read(plankey_plan *plan, pk_span value,
                                   const plankey_context *context);

/* plankey_context_read and plankey_plan_read, for a file whose format may be known. `context` is as
 * for pk_plan_read. */
plankey_status pk_context_load(const char *path, pk_file_format format, plankey_context **out);
plankey_status pk_plan_load(const char *path, pk_file_format format, const plankey_context *context,
                            plankey_plan **out);

/* Appends the file. `context` needs only the chosen options, and `key` may be NULL. */
plankey_status pk_pin_print(pk_buffer *out, const plankey_plan *plan, plankey_context *context,
                            const plankey_key *key);

/* Makes a public pin of the bytes of a file, which it takes. */
plankey_status pk_pin_of_file(pk_buffer *file, plankey_pin **out);

/* What else a key has. */
typedef struct pk_pin_choices {
    size_t plans; /* for different memory */
    bool varies;  /* it has plans for other conditions, and those above are of the newest variant */
} pk_pin_choices;

/* Fills an empty pin as plankey_pin_fetch chooses, though its context may be gone, and counts no
 * use. The key may be a request's. Free the pin even on failure. */
plankey_status pk_pin_choose(plankey_cache *cache, const plankey_key *key,
                             const plankey_context *near, const char *producer, plankey_pin *out,
                             pk_pin_choices *choices);

/* plankey_pin_write, given the bytes of the files. Those of `replacing` are NULL if there is none.
 */
plankey_status pk_pin_publish(const char *path, pk_span file, pk_span replacing);

/* Finds out, before any planning, whether a new pin may be made at `path`. */
plankey_status pk_pin_prepare(const char *path, const plankey_cache *cache);

/* If `status` is a failure, has the error say which pin it is about. Returns `status`. */
plankey_status pk_in_pin(const char *name, plankey_status status);

#endif
