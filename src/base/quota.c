#include "base/quota.h"

#include "base/buffer.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE_SIZE = 2 * PATH_MAX };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    return size > 0 && (size_t)size < sizeof path ? fopen(path, "re") : NULL;
}

/* Up to two numbers. No limit, which is "max" in version 2 and -1 in version 1, gives no more
 * than 0. */
static void read_numbers(const char *folder, const char *name, long long out[2]) {
    char text[64];
    FILE *file = open_in(folder, name);
    if (file && fgets(text, sizeof text, file)) {
        char *rest = NULL;
        out[0] = strtoll(text, &rest, 10);
        out[1] = strtoll(rest, NULL, 10);
    }
    if (file) {
        (void)fclose(file);
    }
}

static size_t quota_of_group(const char *folder) {
    long long time[3] = {0}; /* the microseconds allowed, and the period that they are for */
    read_numbers(folder, "cpu.max", time);
    read_numbers(folder, "cpu.cfs_quota_us", time);
    read_numbers(folder, "cpu.cfs_period_us", time + 1);
    return time[0] > 0 && time[1] > 0 ? (size_t)((time[0] - 1) / time[1]) + 1 : SIZE_MAX;
}

/* `mount` shows the groups from `top` down, and in a container `top` is not the root. */
static size_t quota_in_mount(const char *mount, const char *top, const char *group) {
    char folder[PATH_MAX];
    size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(group, top, hidden) != 0 ||
        snprintf(folder, sizeof folder, "%s%s", mount, group + hidden) >= PATH_MAX) {
        return SIZE_MAX;
    }
    size_t least = quota_of_group(folder);
    for (char *slash = NULL; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        least = pk_smaller(least, quota_of_group(folder));
    }
    return least;
}

/* A line of mountinfo has the top of the mount as its fourth word, and its place as its fifth. */
static size_t quota_in_mounts(const char *process, const char *type, const char *group) {
    char line[LINE_SIZE];
    size_t least = SIZE_MAX;
    FILE *mounts = open_in(process, "mountinfo");
    while (mounts && fgets(line, sizeof line, mounts)) {
        char *words[5] = {0};
        char *rest = strstr(line, type) ? line : NULL;
        for (size_t i = 0; i < PK_COUNT(words); i++) {
            words[i] = strsep(&rest, " ");
        }
        if (words[4]) {
            least = pk_smaller(least, quota_in_mount(words[4], words[3], group));
        }
    }
    if (mounts) {
        (void)fclose(mounts);
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) {
            return true;
        }
    }
    return false;
}

/* Each line is NUMBER:CONTROLLERS:GROUP, and that of version 2 lists no controllers. */
size_t pk_cpu_quota(const char *process) {
    char line[LINE_SIZE];
    size_t least = SIZE_MAX;
    FILE *groups = open_in(process, "cgroup");
    while (groups && fgets(line, sizeof line, groups)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *group = strsep(&rest, "\n");
        if (group && !*controllers) {
            least = pk_smaller(least, quota_in_mounts(process, " - cgroup2 ", group));
        } else if (group && lists_cpu(controllers)) {
            least = pk_smaller(least, quota_in_mounts(process, " - cgroup ", group));
        }
    }
    if (groups) {
        (void)fclose(groups);
    }
    return least;
}
