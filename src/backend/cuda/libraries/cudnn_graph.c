/* Spells a problem as a cuDNN operation graph. The order of convolution, residual, bias and
 * activation is the one that its precompiled engines recognise. */
#include <float.h>

#include "backend/cuda/libraries/cudnn_descriptors.h"

/* The convolution, two sums and the activation. */
#define MOST_OPERATIONS 4

static const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;
static const float one = 1;
static const float zero = 0;

typedef struct cudnn_graph_builder {
    sn_cudnn_pool *pool;
    const sn_problem *problem;
    void *operations[MOST_OPERATIONS];
    int count;
    int total;
    void *latest; /* the tensor that the latest operation writes */
} cudnn_graph_builder;

static cudnnDataType_t data_type(snug_dtype dtype) {
    if (dtype == SNUG_FLOAT32) {
        return CUDNN_DATA_FLOAT;
    }
    return dtype == SNUG_FLOAT16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

static snug_status make_tensor(cudnn_graph_builder *self, sn_role role, bool is_virtual,
                               void **descriptor) {
    const sn_tensor tensor = sn_convolution_tensor(self->problem, role);
    const cudnnDataType_t type = is_virtual ? arithmetic : data_type(tensor.dtype);
    const int64_t id = sn_cudnn_id(role) + (is_virtual ? 1 + self->count : 0);
    const int64_t alignment = SN_LIBRARY_ALIGNMENT;
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_ONE(TENSOR_DATA_TYPE, DATA_TYPE, type),
        SN_CUDNN_LIST(TENSOR_DIMENSIONS, INT64, tensor.rank, tensor.dims),
        SN_CUDNN_LIST(TENSOR_STRIDES, INT64, tensor.rank, tensor.strides),
        SN_CUDNN_ONE(TENSOR_UNIQUE_ID, INT64, id),
        SN_CUDNN_ONE(TENSOR_BYTE_ALIGNMENT, INT64, alignment),
        SN_CUDNN_LIST(TENSOR_IS_VIRTUAL, BOOLEAN, is_virtual ? 1 : 0, &is_virtual),
    };
    return SN_CUDNN_MAKE(self->pool, TENSOR, attributes, descriptor);
}

/* Only the last operation writes to memory. */
static snug_status make_result(cudnn_graph_builder *self) {
    return make_tensor(self, SN_ROLE_OUTPUT, self->count + 1 < self->total, &self->latest);
}

static snug_status make_window(cudnn_graph_builder *self, void **descriptor) {
    const sn_convolution *convolution = &self->problem->convolution;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    const int64_t rank = convolution->rank;
    int64_t pads_begin[SN_LIBRARY_SPATIAL_RANK];
    int64_t pads_end[SN_LIBRARY_SPATIAL_RANK];
    int64_t dilations[SN_LIBRARY_SPATIAL_RANK];
    int64_t strides[SN_LIBRARY_SPATIAL_RANK];
    for (int i = 0; i < rank; i++) {
        pads_begin[i] = convolution->axes[i].pad_begin;
        pads_end[i] = convolution->axes[i].pad_end;
        dilations[i] = convolution->axes[i].dilation;
        strides[i] = convolution->axes[i].stride;
    }
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_ONE(CONVOLUTION_COMP_TYPE, DATA_TYPE, arithmetic),
        SN_CUDNN_ONE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, mode),
        SN_CUDNN_ONE(CONVOLUTION_SPATIAL_DIMS, INT64, rank),
        SN_CUDNN_LIST(CONVOLUTION_PRE_PADDINGS, INT64, rank, pads_begin),
        SN_CUDNN_LIST(CONVOLUTION_POST_PADDINGS, INT64, rank, pads_end),
        SN_CUDNN_LIST(CONVOLUTION_DILATIONS, INT64, rank, dilations),
        SN_CUDNN_LIST(CONVOLUTION_FILTER_STRIDES, INT64, rank, strides),
    };
    return SN_CUDNN_MAKE(self->pool, CONVOLUTION, attributes, descriptor);
}

/* A transposed convolution is the gradient of a convolution with respect to its input. */
static snug_status add_convolution(cudnn_graph_builder *self) {
    void *input = NULL;
    void *weights = NULL;
    void *window = NULL;
    SN_TRY(make_tensor(self, SN_ROLE_INPUT, false, &input));
    SN_TRY(make_tensor(self, SN_ROLE_WEIGHTS, false, &weights));
    SN_TRY(make_window(self, &window));
    SN_TRY(make_result(self));
    void **operation = &self->operations[self->count++];
    if (self->problem->convolution.is_transposed) {
        const sn_cudnn_attribute attributes[] = {
            SN_CUDNN_PART(OPERATION_CONVOLUTION_BWD_DATA_DX, self->latest),
            SN_CUDNN_PART(OPERATION_CONVOLUTION_BWD_DATA_W, weights),
            SN_CUDNN_PART(OPERATION_CONVOLUTION_BWD_DATA_DY, input),
            SN_CUDNN_PART(OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window),
            SN_CUDNN_ONE(OPERATION_CONVOLUTION_BWD_DATA_ALPHA, FLOAT, one),
            SN_CUDNN_ONE(OPERATION_CONVOLUTION_BWD_DATA_BETA, FLOAT, zero),
        };
        return SN_CUDNN_MAKE(self->pool, OPERATION_CONVOLUTION_BACKWARD_DATA, attributes,
                             operation);
    }
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_PART(OPERATION_CONVOLUTION_FORWARD_X, input),
        SN_CUDNN_PART(OPERATION_CONVOLUTION_FORWARD_W, weights),
        SN_CUDNN_PART(OPERATION_CONVOLUTION_FORWARD_Y, self->latest),
        SN_CUDNN_PART(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window),
        SN_CUDNN_ONE(OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, one),
        SN_CUDNN_ONE(OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, zero),
    };
    return SN_CUDNN_MAKE(self->pool, OPERATION_CONVOLUTION_FORWARD, attributes, operation);
}

/* Applies `function` to the latest result, and to `operand` unless that is NULL. */
static snug_status add_pointwise(cudnn_graph_builder *self, void *function, void *operand) {
    void *input = self->latest;
    SN_TRY(make_result(self));
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_PART(OPERATION_POINTWISE_PW_DESCRIPTOR, function),
        SN_CUDNN_PART(OPERATION_POINTWISE_XDESC, input),
        SN_CUDNN_PART(OPERATION_POINTWISE_YDESC, self->latest),
        SN_CUDNN_ONE(OPERATION_POINTWISE_ALPHA1, FLOAT, one),
        SN_CUDNN_ONE(OPERATION_POINTWISE_ALPHA2, FLOAT, one),
        SN_CUDNN_LIST(OPERATION_POINTWISE_BDESC, BACKEND_DESCRIPTOR, operand != NULL, &operand),
    };
    return SN_CUDNN_MAKE(self->pool, OPERATION_POINTWISE, attributes,
                         &self->operations[self->count++]);
}

static snug_status add_sum(cudnn_graph_builder *self, sn_role role) {
    const cudnnPointwiseMode_t mode = CUDNN_POINTWISE_ADD;
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_ONE(POINTWISE_MODE, POINTWISE_MODE, mode),
        SN_CUDNN_ONE(POINTWISE_MATH_PREC, DATA_TYPE, arithmetic),
    };
    void *function = NULL;
    void *term = NULL;
    SN_TRY(SN_CUDNN_MAKE(self->pool, POINTWISE, attributes, &function));
    SN_TRY(make_tensor(self, role, false, &term));
    return add_pointwise(self, function, term);
}

static snug_status add_relu(cudnn_graph_builder *self) {
    const cudnnPointwiseMode_t mode = CUDNN_POINTWISE_RELU_FWD;
    const double lowest = 0;
    const double highest = FLT_MAX;
    const double slope = 0;
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_ONE(POINTWISE_MODE, POINTWISE_MODE, mode),
        SN_CUDNN_ONE(POINTWISE_MATH_PREC, DATA_TYPE, arithmetic),
        SN_CUDNN_ONE(POINTWISE_RELU_LOWER_CLIP, DOUBLE, lowest),
        SN_CUDNN_ONE(POINTWISE_RELU_UPPER_CLIP, DOUBLE, highest),
        SN_CUDNN_ONE(POINTWISE_RELU_LOWER_CLIP_SLOPE, DOUBLE, slope),
    };
    void *function = NULL;
    SN_TRY(SN_CUDNN_MAKE(self->pool, POINTWISE, attributes, &function));
    return add_pointwise(self, function, NULL);
}

snug_status sn_cudnn_graph(sn_cudnn_pool *pool, cudnnHandle_t handle, const sn_problem *problem,
                           void **graph) {
    bool activates = problem->activation.code != SN_CODE_NONE;
    cudnn_graph_builder self = {
        .pool = pool,
        .problem = problem,
        .total = 1 + problem->has_residual + problem->has_bias + activates,
    };
    if ((activates && problem->activation.code != SN_CODE_RELU) ||
        (problem->convolution.is_transposed && self.total > 1)) {
        return sn_fail(SNUG_UNSUPPORTED, "cuDNN would have to compile this fusion");
    }
    if (activates && problem->is_strict) {
        return sn_fail(SNUG_UNSUPPORTED, "cuDNN's ReLU turns NaN into zero");
    }
    SN_TRY(add_convolution(&self));
    if (problem->has_residual) {
        SN_TRY(add_sum(&self, SN_ROLE_RESIDUAL));
    }
    if (problem->has_bias) {
        SN_TRY(add_sum(&self, SN_ROLE_BIAS));
    }
    if (activates) {
        SN_TRY(add_relu(&self));
    }
    const sn_cudnn_attribute attributes[] = {
        SN_CUDNN_LIST(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, self.count, self.operations),
        SN_CUDNN_ONE(OPERATIONGRAPH_HANDLE, HANDLE, handle),
    };
    return SN_CUDNN_MAKE(pool, OPERATIONGRAPH, attributes, graph);
}
