#include "base/units.h"

#include <strings.h>

#define LEAST_BARE_SIZE 100000
#define LEAST_BARE_AGE 3600
#define MONTHS 12

typedef struct unit {
    const char *name;
    double factor;
} unit;

typedef struct quantity {
    pk_span digits;
    double number;
    const char *unit; /* as it was written */
    double value;
} quantity;

/* Not strtod, which follows the locale. */
static bool read_quantity(const char *text, const unit *units, size_t count, quantity *out) {
    double whole = 0;
    double divisor = 1;
    bool digits = false;
    bool fraction = false;
    const char *start = text + strspn(text, " ");
    for (text = start;; text++) {
        if (*text == '.' && !fraction) {
            fraction = true;
        } else if (*text >= '0' && *text <= '9') {
            whole = (whole * 10) + (*text - '0');
            divisor *= fraction ? 10 : 1;
            digits = true;
        } else {
            break;
        }
    }
    *out =
        (quantity){{start, (size_t)(text - start)}, whole / divisor, text + strspn(text, " "), 0};
    for (size_t i = 0; digits && i < count; i++) {
        if (strcasecmp(out->unit, units[i].name) == 0) {
            out->value = whole * units[i].factor / divisor;
            return out->value < 0x1p63;
        }
    }
    return false;
}

plankey_status pk_parse_size(const char *name, const char *text, uint64_t *bytes) {
    static const unit units[] = {
        {"", 1},       {"b", 1},        {"k", 0x1p10},   {"kib", 0x1p10}, {"kb", 1e3},
        {"m", 0x1p20}, {"mib", 0x1p20}, {"mb", 1e6},     {"g", 0x1p30},   {"gib", 0x1p30},
        {"gb", 1e9},   {"t", 0x1p40},   {"tib", 0x1p40}, {"tb", 1e12},
    };
    quantity size;
    if (!read_quantity(text, units, PK_COUNT(units), &size)) {
        return pk_invalid(NULL, "%s must be a size such as 500M or 2G, not \"%s\"", name, text);
    }
    if (!*size.unit && size.number > 0 && size.number < LEAST_BARE_SIZE) {
        return pk_invalid(NULL, "%s needs a unit: write %.*sG, %.*sM, or %.*sB for bytes", name,
                          PK_SPAN_ARGS(size.digits), PK_SPAN_ARGS(size.digits),
                          PK_SPAN_ARGS(size.digits));
    }
    *bytes = (uint64_t)size.value;
    return PLANKEY_OK;
}

static plankey_status read_time(const char *name, const char *text, quantity *out) {
    static const unit units[] = {{"", 1},     {"ms", 1e-3}, {"s", 1},     {"m", 60},
                                 {"min", 60}, {"h", 3600},  {"d", 86400}, {"w", 604800}};
    return read_quantity(text, units, PK_COUNT(units), out)
               ? PLANKEY_OK
               : pk_invalid(NULL, "%s must be a time such as 90s, 30min, 12h or 30d, not \"%s\"",
                            name, text);
}

plankey_status pk_parse_seconds(const char *name, const char *text, double *seconds) {
    quantity time;
    PK_TRY(read_time(name, text, &time));
    *seconds = time.value;
    return PLANKEY_OK;
}

plankey_status pk_parse_age(const char *name, const char *text, double *seconds) {
    quantity age;
    PK_TRY(read_time(name, text, &age));
    bool months =
        strcmp(age.unit, "M") == 0 || (strcmp(age.unit, "m") == 0 && age.number <= MONTHS);
    if (age.number > 0 && months) {
        return pk_invalid(NULL, "%s is ambiguous: write %.0fd for months, or %.*smin for minutes",
                          name, age.number * 30, PK_SPAN_ARGS(age.digits));
    }
    if (age.number > 0 && !*age.unit && age.number < LEAST_BARE_AGE) {
        return pk_invalid(NULL, "%s needs a unit: write %.*sd, %.*sh, or %.*ss for seconds", name,
                          PK_SPAN_ARGS(age.digits), PK_SPAN_ARGS(age.digits),
                          PK_SPAN_ARGS(age.digits));
    }
    *seconds = age.value;
    return PLANKEY_OK;
}
