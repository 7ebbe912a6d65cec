#include "canon/sort.h"

#include <stdlib.h>

static int compare_members(const void *a, const void *b) {
    return pk_member_compare(a, b);
}

void pk_members_sort(pk_member *members, size_t count) {
    /* Most maps have a few fields, and calling qsort for each slows a planner's hit by a quarter.
     */
    enum { FEW = 12 };
    if (count > FEW) {
        qsort(members, count, sizeof *members, compare_members);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        pk_member moving = members[i];
        size_t at = i;
        for (; at && pk_member_compare(&members[at - 1], &moving) > 0; at--) {
            members[at] = members[at - 1];
        }
        members[at] = moving;
    }
}
