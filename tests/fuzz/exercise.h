/* What the fuzzers do with a model, and what they count as a finding beside the sanitizers'. */
#pragma once

#include "snug/snug.h"

/* Aborts, so that the fuzzer keeps the input. */
_Noreturn void report_finding(const char *expected);

static inline void require(bool condition, const char *what) {
    if (!condition) {
        report_finding(what);
    }
}

/* One runtime on the test device, for the life of the process. */
snug_runtime *fuzz_runtime(void);

/* Loads a model, describes it and plans a request. It may be refused, with a message, but never
 * for a fault of Snug's own. */
void exercise_model(const uint8_t *bytes, size_t size, snug_precision precision);
