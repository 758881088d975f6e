/* Which steps of a plan must wait for which, judged by the bytes that they read and write. Buffers
 * that share a place count too, so running steps side by side takes no more memory. */
#pragma once

#include "backend/kernel.h"

/* A bit for each step of a stretch. */
typedef uint64_t sn_step_set;

#define SN_LONGEST_STRETCH 64

typedef struct sn_precedence {
    /* The steps that each one waits for, without those implied. All follow the first. */
    sn_step_set after[SN_LONGEST_STRETCH];
    sn_step_set last; /* those that nothing waits for */
} sn_precedence;

/* For 1 to SN_LONGEST_STRETCH consecutive steps of a finished plan. */
void sn_find_precedence(const sn_step *steps, size_t count, sn_precedence *precedence);
