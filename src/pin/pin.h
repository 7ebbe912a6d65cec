/* Pins: a table plan and what it was planned for, as JSON that people review. docs/pins.md
 * specifies the file. */
#ifndef PK_PIN_PIN_H
#define PK_PIN_PIN_H

#include "cache/cache.h"
#include "plan/plan.h"

#define PK_PIN_FORMAT "pin/1"

/* Zero is an empty pin. */
typedef struct pk_pin {
    plankey_plan *plan;
    plankey_context *context; /* NULL if unknown; a file's has no options */
    bool has_key;
    plankey_key key;
    pk_buffer times; /* double: a file's estimate for each rank, or empty */
} pk_pin;

void pk_pin_free(pk_pin *pin);

/* Whether a file's value calls itself a pin, of any version. */
bool pk_is_pin(const msgpack_object *root);

/* Reads the msgpack of a pin, or of a bare plan, into an empty pin. Free it even if this fails. */
plankey_status pk_pin_read(pk_pin *pin, pk_span value);

/* pk_plan_read, which takes the plan of a pin too. */
plankey_status pk_plan_or_pin_read(plankey_plan *plan, pk_span value,
                                   const plankey_context *context);

/* Appends the file. `context` needs only the chosen options, and `key` may be NULL. */
plankey_status pk_pin_write(pk_buffer *out, const plankey_plan *plan, plankey_context *context,
                            const plankey_key *key);

/* Fills the empty `pins` with a pk_pin for each plan under a key, or under the key that a request
 * leads to. PLANKEY_MISS if there is none. Free them even if this fails. */
plankey_status pk_pins_fetch(plankey_cache *cache, const plankey_key *key, pk_buffer *pins);
void pk_pins_free(pk_buffer *pins);

#endif
