/* What a Resize node asks for, read once for its shape rule and its kernels. */
#pragma once

#include "ir/op.h"
#include "ops/resize/resize.h"

enum {
    SN_RESIZE_ROI_INPUT = 1,
    SN_RESIZE_SCALES_INPUT = 2,
    SN_RESIZE_SIZES_INPUT = 3,
};

typedef enum sn_aspect_policy {
    SN_ASPECT_STRETCH,
    SN_ASPECT_NOT_LARGER,
    SN_ASPECT_NOT_SMALLER,
} sn_aspect_policy;

typedef struct sn_resize_request {
    sn_resize_mode mode;
    sn_resize_transform transform;
    sn_resize_rounding rounding;
    sn_aspect_policy policy;
    int count; /* of the axes that the lists below describe */
    int axes[SN_MAX_RANK];
    /* The caller fills in one of the lists. */
    bool by_sizes;
    float scales[SN_MAX_RANK];
    sn_dim sizes[SN_MAX_RANK];
} sn_resize_request;

/* Reads and checks the attributes. */
SNUG_MUST_CHECK snug_status sn_resize_request_read(const sn_node *node, int rank,
                                                   sn_resize_request *request);

/* Sets the output's size along each listed axis, given the input's dims. */
void sn_resize_output_dims(sn_dims *dims, const sn_resize_request *request, const sn_dim *input,
                           sn_dim *output);
