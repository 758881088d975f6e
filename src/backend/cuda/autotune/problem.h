/* What a solver is asked to compute: a GEMM and its epilogue. */
#pragma once

#include "ir/type.h"
#include "ops/conv/epilogue_tail.h"
#include "ops/linalg/row_moments.h"

/* The first four are numbered as the inputs of a node are. */
typedef enum sn_role {
    SN_ROLE_INPUT,
    SN_ROLE_WEIGHTS,
    SN_ROLE_BIAS,
    SN_ROLE_RESIDUAL,
    SN_ROLE_OUTPUT,
    SN_ROLE_COUNT,
} sn_role;

#define SN_LIBRARY_SPATIAL_RANK 3

/* What tensor cores want of addresses and rows, in bytes. */
#define SN_LIBRARY_ALIGNMENT 16

typedef struct sn_convolution_axis {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;
    int64_t pad_begin;
    int64_t pad_end;
} sn_convolution_axis;

/* All tensors have their channels last, the weights (in ONNX's order of axes) too. */
typedef struct sn_convolution {
    int32_t rank; /* 2 or 3 spatial axes; 0 if the problem is no convolution */
    int32_t is_transposed;
    int64_t batch;
    int64_t input_channels;
    int64_t output_channels;
    int64_t groups;
    sn_convolution_axis axes[SN_LIBRARY_SPATIAL_RANK];
} sn_convolution;

/* A stack of matrices. Strides count elements. */
typedef struct sn_gemm_operand {
    int32_t is_column_major;
    int32_t alignment; /* in bytes, up to SN_LIBRARY_ALIGNMENT */
    int64_t pitch;     /* from one row to the next, or one column if column-major */
    int64_t batch_stride;
} sn_gemm_operand;

/* [rows, depth] times [depth, columns], into a row-major output. */
typedef struct sn_gemm_problem {
    int64_t batch; /* 0 if the problem is no GEMM */
    int64_t rows;
    int64_t columns;
    int64_t depth;
    sn_gemm_operand left;
    sn_gemm_operand right;
} sn_gemm_problem;

/* A 1x1 convolution is both a convolution and a GEMM. The bias and the residual are aligned, in
 * the output's dtype. Problems are compared as bytes, so there is no padding. */
typedef struct sn_problem {
    snug_dtype operand_dtype;
    snug_dtype dtype;
    sn_activation activation;
    bool has_bias;
    bool has_residual;
    bool is_strict;            /* float32 throughout, with no tensor cores */
    bool has_constant_weights; /* and bias */
    int64_t is_deterministic;  /* so never tuned, and apart from equal problems that are */
    sn_convolution convolution;
    sn_gemm_problem gemm;
    sn_residual_use residual_use;
    int32_t has_affine;
    /* By role: the elements between the pixels of a convolution's tensor that is a slice of the
     * channels of a wider one. */
    int64_t gaps[SN_ROLE_COUNT];
    sn_chain chain;
    sn_layer_norm_use norm;
    int64_t gives_moments;
} sn_problem;

_Static_assert(offsetof(sn_problem, is_deterministic) ==
                   offsetof(sn_problem, has_constant_weights) + 1,
               "a problem must have no padding");

/* Where one launch finds its tensors. */
typedef struct sn_addresses {
    void *of[SN_ROLE_COUNT];
    void *affine;
    void *workspace;
    const struct sn_separate_chain *chain; /* on the host */
    void *moments;
    void *result_moments;
    const void *upcoming; /* the next layer's weights, or some of them */
    uint32_t upcoming_bytes;
} sn_addresses;

/* Only our own kernels can do that. */
static inline bool sn_problem_has_moments(const sn_problem *problem) {
    return problem->gives_moments != 0 || problem->norm.input != SN_NORMS_NOTHING;
}

static inline bool sn_problem_has_tail(const sn_problem *problem) {
    return problem->has_affine != 0 || problem->residual_use != SN_RESIDUAL_EARLY;
}

/* A tensor of a convolution, with no data. The bias is [1, channels, 1, ...]. */
sn_tensor sn_convolution_tensor(const sn_problem *problem, sn_role role);

/* The output as a matrix, with a column for each element of the bias. */
int64_t sn_problem_rows(const sn_problem *problem);
int64_t sn_problem_columns(const sn_problem *problem);
