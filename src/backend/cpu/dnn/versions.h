/* One spelling for the calls that differ between oneDNN 2.6 and 3.x. */
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include "ir/type.h"

/* A float32 memory descriptor, owned or borrowed. */
#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t sn_dnn_layout;
typedef const_dnnl_memory_desc_t sn_dnn_lent_layout;
#else
typedef dnnl_memory_desc_t *sn_dnn_layout;
typedef const dnnl_memory_desc_t *sn_dnn_lent_layout;
#endif

/* With NULL strides, the primitive chooses the format. */
dnnl_status_t sn_dnn_layout_create(int rank, const int64_t *dims, const int64_t *strides,
                                   sn_dnn_layout *layout);
dnnl_status_t sn_dnn_layout_clone(sn_dnn_lent_layout original, sn_dnn_layout *layout);
void sn_dnn_layout_release(sn_dnn_layout layout);

dnnl_status_t sn_dnn_append_sum(dnnl_post_ops_t post_ops);

typedef enum sn_dnn_operation {
    SN_DNN_CONVOLUTION,
    SN_DNN_DECONVOLUTION,
    SN_DNN_INNER_PRODUCT,
    SN_DNN_MATMUL,
    SN_DNN_POOLING,
} sn_dnn_operation;

/* Each operation reads the fields that it has a use for. */
typedef struct sn_dnn_problem {
    sn_dnn_operation operation;
    dnnl_alg_kind_t pooling;
    sn_dnn_layout source;
    sn_dnn_layout weights;
    sn_dnn_layout bias; /* may be NULL */
    sn_dnn_layout destination;
    dnnl_dims_t kernel;
    dnnl_dims_t strides;
    dnnl_dims_t gaps; /* dilations less one */
    dnnl_dims_t pads_begin;
    dnnl_dims_t pads_end;
} sn_dnn_problem;

dnnl_status_t sn_dnn_describe(const sn_dnn_problem *problem, const_dnnl_primitive_attr_t attributes,
                              dnnl_engine_t engine, dnnl_primitive_desc_t *description);
