/* A stable sort of keyed items, for paths on which qsort's calls and allocations cost too much. */
#pragma once

#include <stddef.h>

typedef struct sn_keyed {
    size_t key;
    size_t value;
} sn_keyed;

/* Ascending. `spare` has room for `count` items. Takes linear time if they are nearly in order. */
void sn_sort_keyed(sn_keyed *items, size_t count, sn_keyed *spare);
