/* Merge sort, with insertion sort for short runs. */
#include "base/sort.h"

#include <string.h>

#define SHORT_RUN 16

static void insertion_sort(sn_keyed *items, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const sn_keyed item = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].key > item.key; at--) {
            items[at] = items[at - 1];
        }
        items[at] = item;
    }
}

void sn_sort_keyed(sn_keyed *items, size_t count, sn_keyed *spare) {
    if (count <= SHORT_RUN) {
        insertion_sort(items, count);
        return;
    }
    size_t half = count / 2;
    sn_sort_keyed(items, half, spare);
    sn_sort_keyed(items + half, count - half, spare);
    if (items[half - 1].key <= items[half].key) {
        return;
    }
    memcpy(spare, items, half * sizeof *items);
    for (size_t left = 0, right = half, at = 0; left < half; at++) {
        items[at] =
            right < count && items[right].key < spare[left].key ? items[right++] : spare[left++];
    }
}
