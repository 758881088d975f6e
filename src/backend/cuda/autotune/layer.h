/* A planned convolution or GEMM, and the members that both kernel classes share. */
#pragma once

#include "backend/cuda/autotune/algorithm.h"
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/conv/pack_image.h"

typedef enum sn_feed_kind {
    SN_FEED_DIRECT,
    SN_FEED_PRIVATE, /* at `offset` in the weights */
    SN_FEED_COPY,    /* at `offset` in the workspace, once copied there */
    SN_FEED_IMAGE,   /* the same, by sn_cuda_pack_image */
} sn_feed_kind;

/* How an input reaches the algorithm. The copy of an output goes the other way, afterwards. */
typedef struct sn_feed {
    sn_feed_kind kind;
    size_t offset;
    size_t size;     /* in the workspace */
    sn_tensor *copy; /* the tensor in the workspace, then the step's */
} sn_feed;

typedef struct sn_layer {
    sn_problem problem;
    sn_algorithm *algorithm;
    sn_feed feeds[SN_ROLE_COUNT];
    sn_cuda_pack_image_args image;
    size_t feeds_size; /* the algorithm's workspace lies behind theirs */
    char *variant;
} sn_layer;

/* True if the first output and every input hold float32, float16 or bfloat16. */
bool sn_layer_dtypes_suit(const sn_node *node);

/* Has constants packed as `layout` and `dtype`, and the bias as the output's dtype. */
void sn_layer_prepare(sn_kernel *kernel, snug_dtype dtype, sn_layout layout);

/* Gives the step's state, with all of its problem set but the shapes. */
sn_layer *sn_layer_begin(sn_step *step, snug_dtype operand_dtype);

/* Feeds `role` with a dense copy of `view`, which starts where the input does. */
SNUG_MUST_CHECK snug_status sn_layer_feed_copy(sn_layer *layer, sn_role role, const sn_tensor *view,
                                               snug_dtype dtype, sn_layout layout);

/* Feeds a dense input as it is if its dtype is `dtype`, and otherwise by a copy. */
SNUG_MUST_CHECK snug_status sn_layer_feed_as(const sn_step *step, sn_role role, snug_dtype dtype,
                                             sn_layout layout);

/* Feeds the input through `layer->image`, given the rest of that. */
SNUG_MUST_CHECK snug_status sn_layer_feed_image(sn_layer *layer);

/* Once the inputs are fed, chooses the algorithm. */
SNUG_MUST_CHECK snug_status sn_layer_choose(const sn_step *step);

/* Given an algorithm, settles the step's workspace and variant. `remark` may be NULL. */
SNUG_MUST_CHECK snug_status sn_layer_end(sn_step *step, const char *remark);

void sn_layer_release_step(sn_step *step);
snug_status sn_layer_launch(const sn_step *step, const sn_frame *frame);
snug_status sn_layer_tune(const sn_step *step, const sn_frame *frame, void *workspace,
                          size_t workspace_size);
