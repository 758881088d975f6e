/* Assertions about Snug's statuses, and seeded random numbers. */
#include "support/check.h"

#include <string.h>

void check_status(snug_status actual, snug_status expected, const char *words, const char *file,
                  int line) {
    const char *message = actual == SNUG_OK ? "" : snug_last_error();
    if (actual != expected || strstr(message, words) == NULL) {
        print_error("status %d \"%s\", expected %d \"%s\"\n", actual, message, expected, words);
        _fail(file, line);
    }
}

uint64_t random_next(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    uint64_t mixed = (*state ^ (*state >> 32)) * 0xd6e8feb86659fd93u;
    return mixed ^ (mixed >> 32);
}

int64_t random_between(uint64_t *state, int64_t lowest, int64_t highest) {
    return lowest + (int64_t)(random_next(state) % (uint64_t)(highest - lowest + 1));
}
