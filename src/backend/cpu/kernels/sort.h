/* The sort behind TopK and NMS. A record holds a key in its high half and an index in its low. */
#pragma once

#include <stdint.h>

/* Records with one key must lie in the order of their indices. `spare` has room for all. */
void sn_cpu_sort_records(uint64_t *records, uint64_t *spare, int64_t count);
