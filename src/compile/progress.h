/* Tells the caller how far a build has come, and lets it cancel. */
#pragma once

#include "base/memory.h"

typedef struct sn_progress {
    snug_progress report; /* or NULL */
    void *user;
    double reached;
    double before, after; /* the shares of the whole that other work takes */
} sn_progress;

/* Where each stage begins, as a fraction of a build. */
#define SN_AT_COMPILING 0.05
#define SN_AT_PACKING 0.25
#define SN_AT_KERNELS 0.45
#define SN_AT_STORING 0.6
#define SN_AT_TUNING 0.7

/* `progress` may be NULL. The fraction that the caller sees never falls. */
static inline SNUG_MUST_CHECK snug_status sn_report(sn_progress *progress, const char *stage,
                                                    double fraction) {
    if (progress == NULL || progress->report == NULL) {
        return SNUG_OK;
    }
    fraction += (1 - fraction) * progress->before - fraction * progress->after;
    progress->reached = SN_MAX(progress->reached, fraction);
    if (!progress->report(progress->user, stage, progress->reached)) {
        return sn_fail(SNUG_CANCELLED, "the build was cancelled while %s", stage);
    }
    return SNUG_OK;
}
