/* The log that PLANKEY_LOG names: one line of JSON for each call. */
#ifndef PK_CACHE_LOG_H
#define PK_CACHE_LOG_H

#include <plankey/manage.h>

/* plankey_cache_report, for a call of the library's own. If the log cannot be written, that goes to
 * the options' `warn`, or else into the reason of *result. `result` may be NULL. */
void pk_log_call(plankey_cache *cache, const plankey_report *report,
                 const plankey_call_options *options, plankey_result **result);

#endif
