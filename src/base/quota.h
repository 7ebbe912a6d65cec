/* The CPU quota that cgroups give this process. */
#ifndef PK_BASE_QUOTA_H
#define PK_BASE_QUOTA_H

#include <stddef.h>

/* The smallest quota of this process's groups and of those above them, in either version of
 * cgroups, as CPUs rounded up; SIZE_MAX for none. `process` is the folder /proc/self. */
size_t pk_cpu_quota(const char *process);

#endif
