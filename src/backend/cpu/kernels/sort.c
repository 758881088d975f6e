/* Sorts records by their keys: a few by insertion, and more by radix. */
#include "backend/cpu/kernels/sort.h"

#define FEW_RECORDS 48

static void sort_by_insertion(uint64_t *records, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        uint64_t record = records[i];
        int64_t place = i;
        for (; place > 0 && records[place - 1] > record; place--) {
            records[place] = records[place - 1];
        }
        records[place] = record;
    }
}

void sn_cpu_sort_records(uint64_t *records, uint64_t *spare, int64_t count) {
    if (count <= FEW_RECORDS) {
        sort_by_insertion(records, count);
        return;
    }
    for (int byte = 4; byte < 8; byte++) {
        const uint64_t *from = byte % 2 == 0 ? records : spare;
        uint64_t *to = byte % 2 == 0 ? spare : records;
        uint32_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++) {
            starts[(from[i] >> 8 * byte & 255) + 1]++;
        }
        for (int digit = 1; digit < 256; digit++) {
            starts[digit] += starts[digit - 1];
        }
        for (int64_t i = 0; i < count; i++) {
            to[starts[from[i] >> 8 * byte & 255]++] = from[i];
        }
    }
}
