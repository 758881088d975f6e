/* Checks that a rival gives the same answer as a problem's first method. */
#pragma once

#include "backend/cuda/layers/tuner.h"

/* The two ends of the first method's answer to made-up inputs. Zero is an empty one. */
typedef struct sn_referee {
    void *noise;
    void *expected;
    void *actual;
} sn_referee;

/* Leaves made-up numbers in the trial's inputs. */
SNUG_MUST_CHECK snug_status sn_referee_start(sn_referee *referee, const sn_trial *trial,
                                             const sn_method *first);

/* SNUG_INTERNAL_ERROR says by how much the answers differ. */
SNUG_MUST_CHECK snug_status sn_referee_check(sn_referee *referee, const sn_trial *trial,
                                             const sn_method *rival);

void sn_referee_release(sn_referee *referee);
