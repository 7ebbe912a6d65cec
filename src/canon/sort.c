/* Sorts by the first eight bytes of the keys, then each group that ties by the next eight, and so
 * on. */
#include "canon/sort.h"

#include <stdlib.h>

/* Keys that share more bytes than this are compared whole, which bounds the recursion. */
enum { DEEPEST_OFFSET = 256 };

static void insertion_sort(pk_member *members, size_t count) {
    for (size_t i = 1; i < count; i++) {
        pk_member moving = members[i];
        size_t at = i;
        for (; at && members[at - 1].word > moving.word; at--) {
            members[at] = members[at - 1];
        }
        members[at] = moving;
    }
}

static void merge_sort(pk_member *members, pk_member *spare, size_t count) {
    size_t half = count / 2;
    if (count <= 12) {
        insertion_sort(members, count);
        return;
    }
    merge_sort(members, spare, half);
    merge_sort(members + half, spare, count - half);
    if (members[half - 1].word <= members[half].word) {
        return;
    }
    memcpy(spare, members, half * sizeof *members);
    const pk_member *left = spare;
    const pk_member *right = members + half;
    pk_member *out = members;
    while (left < spare + half && right < members + count) {
        bool take_right = right->word < left->word; /* no `if`: the CPU could not predict it */
        *out++ = *(take_right ? right : left);
        right += take_right;
        left += !take_right;
    }
    memcpy(out, left, (size_t)(spare + half - left) * sizeof *members);
}

static int compare_members(const void *a, const void *b) {
    return pk_member_compare(a, b);
}

static void sort_from(pk_member *members, pk_member *spare, size_t count, size_t offset);

/* Sorts members whose keys are equal up to `offset`. */
static void break_ties(pk_member *members, pk_member *spare, size_t count, size_t offset) {
    if (offset < members->key_size && offset < DEEPEST_OFFSET) {
        for (size_t i = 0; i < count; i++) {
            members[i].word = pk_member_word(&members[i], offset);
        }
        sort_from(members, spare, count, offset);
        return;
    }
    qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 1; i < count; i++) {
        if (pk_member_compare(&members[i - 1], &members[i]) == 0) {
            members[i].size = 0;
        }
    }
}

static void sort_from(pk_member *members, pk_member *spare, size_t count, size_t offset) {
    merge_sort(members, spare, count);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && members[end].word == members[first].word) {
            end++;
        }
        if (end - first > 1) {
            break_ties(members + first, spare, end - first, offset + sizeof members->word);
        }
    }
}

void pk_members_sort(pk_member *members, pk_member *spare, size_t count) {
    sort_from(members, spare, count, 0);
}
