/* Checks that a candidate gives the same answer as a problem's first algorithm. */
#pragma once

#include "backend/cuda/autotune/autotune.h"

/* The two ends of the first algorithm's answer to made-up inputs. Zero is an empty one. */
typedef struct sn_verifier {
    void *noise;
    void *expected;
    void *actual;
} sn_verifier;

/* Leaves made-up numbers in the trial's inputs. */
SNUG_MUST_CHECK snug_status sn_verifier_start(sn_verifier *verifier, const sn_trial *trial,
                                              const sn_algorithm *first);

/* SNUG_INTERNAL_ERROR says by how much the answers differ. */
SNUG_MUST_CHECK snug_status sn_verifier_check(sn_verifier *verifier, const sn_trial *trial,
                                              const sn_algorithm *candidate);

void sn_verifier_release(sn_verifier *verifier);
