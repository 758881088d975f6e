/* cmocka, and assertions about Snug's statuses. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "snug/snug.h"

#define assert_ok(call) check_status((call), SNUG_OK, "", __FILE__, __LINE__)

/* The call fails with `status`, and its message contains `words`. */
#define assert_fails(call, status, words)                                                          \
    check_status((call), (status), (words), __FILE__, __LINE__)

void check_status(snug_status actual, snug_status expected, const char *words, const char *file,
                  int line);

/* A small generator whose sequence is the same everywhere. */
uint64_t random_next(uint64_t *state);
int64_t random_between(uint64_t *state, int64_t lowest, int64_t highest);
