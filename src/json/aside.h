/* What Python writes and Jansson would refuse, which is taken out of the text before it is parsed
 * and put back into the value afterwards. */
#ifndef PK_JSON_ASIDE_H
#define PK_JSON_ASIDE_H

#include "canon/writer.h"

/* The numbers that Jansson would refuse. Each is replaced in the text by 0 and spaces, which keeps
 * lines and columns, and is found again by its place among the bare words. */
typedef struct pk_set_aside {
    pk_buffer places; /* size_t */
    pk_buffer words;  /* each ended by NUL */
    size_t words_seen;
    size_t next_place;
    size_t next_word;
} pk_set_aside;

/* It also holds the text to the limits: with `layout`, to those of a context or plan. */
plankey_status pk_set_numbers_aside(pk_buffer *text, bool layout, pk_set_aside *aside);

/* Counts a bare word, and writes it if it was set aside. */
bool pk_write_if_set_aside(plankey_writer *writer, pk_set_aside *aside);

#endif
