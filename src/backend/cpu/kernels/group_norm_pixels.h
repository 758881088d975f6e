/* GroupNormalization and InstanceNormalization with channels innermost, as convolutions leave them.
 */
#pragma once

#include "backend/cpu/kernels.h"
#include "ops/norm/norm.h"

typedef struct sn_group_norm_step {
    sn_norm norm;
    int64_t pixels;    /* of an image */
    int64_t stretches; /* of an image's pixels; 0 if each group is contiguous instead */
    sn_share parts;    /* for each stretch, the channels' means and then their spreads */
    sn_share totals;   /* for each image, the channels' means and then their factors */
} sn_group_norm_step;

/* For a step whose state has its norm and its pixels, and whose tensors are dense. */
SNUG_MUST_CHECK snug_status sn_plan_group_norm_by_pixels(sn_step *step);
void sn_launch_group_norm_by_pixels(const sn_step *step, const sn_frame *frame);
