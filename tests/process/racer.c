/* One process of a race, which test_races starts by exec. Its heap, locale and order of insertion
 * follow from its number. It waits for standard input to close, so that all start at once.
 *
 *   racer NUMBER         prints the key of the small context
 *   racer NUMBER CACHE   prints the outcome and payload of a get_or_compute on that key
 */
#include "base/system.h"
#include "support/small.h"

#include <locale.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

static plankey_status compute(void *user, plankey_bytes **out) {
    pk_sleep(0.2); /* so that the others arrive meanwhile */
    return plankey_bytes_new(user, strlen(user), out);
}

static plankey_status race(const char *path, const plankey_key *key, char *payload) {
    plankey_cache *cache = NULL;
    plankey_result *result = NULL;
    plankey_status status = plankey_cache_open(path, NULL, &cache);
    if (status == PLANKEY_OK) {
        status = plankey_cache_get_or_compute(cache, key, compute, payload, NULL, &result);
    }
    if (status == PLANKEY_OK) {
        printf("%d %.*s", plankey_result_outcome(result), (int)plankey_result_size(result),
               (const char *)plankey_result_data(result));
    }
    plankey_result_free(result);
    plankey_cache_close(cache);
    return status;
}

int main(int argc, char **argv) {
    static const char *const locales[] = {"C", "de_DE.UTF-8", "tr_TR.UTF-8", "ja_JP.eucjp"};
    uint64_t number = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    plankey_context *context = NULL;
    plankey_key key;
    char hex[PLANKEY_HEX_SIZE];
    mallopt(M_PERTURB, (int)number + 1);
    void *volatile ballast = malloc(1 + (number * 4099));
    if (!setlocale(LC_ALL, locales[number % 4]) || getchar() != EOF ||
        plankey_context_new(&context) != PLANKEY_OK) {
        abort();
    }
    fill_small_context(context, number, 0);
    plankey_status status = plankey_context_key(context, &key);
    if (status == PLANKEY_OK && argc > 2) {
        status = race(argv[2], &key, argv[1]);
    } else if (status == PLANKEY_OK) {
        plankey_key_to_hex(&key, hex);
        printf("0 %s", hex);
    }
    plankey_context_free(context);
    free(ballast);
    /* Without a sanitizer's check for leaks, which takes seconds a process on some CPUs. */
    fflush(stdout);
    _Exit((int)status);
}
