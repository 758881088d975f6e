/* The calls that differ between oneDNN 2.6 and 3.x. */
#include "backend/cpu/dnn/versions.h"

#include <string.h>

#include "base/memory.h"

#if DNNL_VERSION_MAJOR >= 3

static dnnl_status_t create_layout(int rank, const dnnl_dims_t dims, const dnnl_dim_t *strides,
                                   sn_dnn_layout *layout) {
    if (strides == NULL) {
        return dnnl_memory_desc_create_with_tag(layout, rank, dims, dnnl_f32, dnnl_format_tag_any);
    }
    return dnnl_memory_desc_create_with_strides(layout, rank, dims, dnnl_f32, strides);
}

dnnl_status_t sn_dnn_layout_clone(sn_dnn_lent_layout original, sn_dnn_layout *layout) {
    return dnnl_memory_desc_clone(layout, original);
}

void sn_dnn_layout_release(sn_dnn_layout layout) {
    if (layout != NULL) {
        dnnl_memory_desc_destroy(layout);
    }
}

dnnl_status_t sn_dnn_append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef);
}

dnnl_status_t sn_dnn_describe(const sn_dnn_problem *p, const_dnnl_primitive_attr_t attributes,
                              dnnl_engine_t engine, dnnl_primitive_desc_t *description) {
    switch (p->operation) {
    case SN_DNN_CONVOLUTION:
        return dnnl_convolution_forward_primitive_desc_create(
            description, engine, dnnl_forward_inference, dnnl_convolution_direct, p->source,
            p->weights, p->bias, p->destination, p->strides, p->gaps, p->pads_begin, p->pads_end,
            attributes);
    case SN_DNN_DECONVOLUTION:
        return dnnl_deconvolution_forward_primitive_desc_create(
            description, engine, dnnl_forward_inference, dnnl_deconvolution_direct, p->source,
            p->weights, p->bias, p->destination, p->strides, p->gaps, p->pads_begin, p->pads_end,
            attributes);
    case SN_DNN_INNER_PRODUCT:
        return dnnl_inner_product_forward_primitive_desc_create(
            description, engine, dnnl_forward_inference, p->source, p->weights, p->bias,
            p->destination, attributes);
    case SN_DNN_MATMUL:
        return dnnl_matmul_primitive_desc_create(description, engine, p->source, p->weights,
                                                 p->bias, p->destination, attributes);
    default:
        return dnnl_pooling_forward_primitive_desc_create(
            description, engine, dnnl_forward_inference, p->pooling, p->source, p->destination,
            p->strides, p->kernel, p->gaps, p->pads_begin, p->pads_end, attributes);
    }
}

#else

static dnnl_status_t create_layout(int rank, const dnnl_dims_t dims, const dnnl_dim_t *strides,
                                   sn_dnn_layout *layout) {
    dnnl_memory_desc_t value;
    dnnl_status_t status =
        strides == NULL
            ? dnnl_memory_desc_init_by_tag(&value, rank, dims, dnnl_f32, dnnl_format_tag_any)
            : dnnl_memory_desc_init_by_strides(&value, rank, dims, dnnl_f32, strides);
    return status == dnnl_success ? sn_dnn_layout_clone(&value, layout) : status;
}

dnnl_status_t sn_dnn_layout_clone(sn_dnn_lent_layout original, sn_dnn_layout *layout) {
    *layout = sn_alloc(1, sizeof **layout);
    if (*layout == NULL) {
        return dnnl_out_of_memory;
    }
    **layout = *original;
    return dnnl_success;
}

void sn_dnn_layout_release(sn_dnn_layout layout) {
    sn_free(layout);
}

dnnl_status_t sn_dnn_append_sum(dnnl_post_ops_t post_ops) {
    return dnnl_post_ops_append_sum(post_ops, 1);
}

typedef union operation {
    dnnl_convolution_desc_t convolution;
    dnnl_inner_product_desc_t inner_product;
    dnnl_matmul_desc_t matmul;
    dnnl_pooling_v2_desc_t pooling;
} operation;

static dnnl_status_t fill_operation(const sn_dnn_problem *p, operation *filled) {
    switch (p->operation) {
    case SN_DNN_CONVOLUTION:
        return dnnl_dilated_convolution_forward_desc_init(
            &filled->convolution, dnnl_forward_inference, dnnl_convolution_direct, p->source,
            p->weights, p->bias, p->destination, p->strides, p->gaps, p->pads_begin, p->pads_end);
    case SN_DNN_DECONVOLUTION:
        return dnnl_dilated_deconvolution_forward_desc_init(
            &filled->convolution, dnnl_forward_inference, dnnl_deconvolution_direct, p->source,
            p->weights, p->bias, p->destination, p->strides, p->gaps, p->pads_begin, p->pads_end);
    case SN_DNN_INNER_PRODUCT:
        return dnnl_inner_product_forward_desc_init(&filled->inner_product, dnnl_forward_inference,
                                                    p->source, p->weights, p->bias, p->destination);
    case SN_DNN_MATMUL:
        return dnnl_matmul_desc_init(&filled->matmul, p->source, p->weights, p->bias,
                                     p->destination);
    default:
        return dnnl_pooling_v2_forward_desc_init(&filled->pooling, dnnl_forward_inference,
                                                 p->pooling, p->source, p->destination, p->strides,
                                                 p->kernel, p->gaps, p->pads_begin, p->pads_end);
    }
}

dnnl_status_t sn_dnn_describe(const sn_dnn_problem *problem, const_dnnl_primitive_attr_t attributes,
                              dnnl_engine_t engine, dnnl_primitive_desc_t *description) {
    operation filled;
    dnnl_status_t status = fill_operation(problem, &filled);
    if (status != dnnl_success) {
        return status;
    }
    return dnnl_primitive_desc_create(description, &filled, attributes, engine, NULL);
}

#endif

dnnl_status_t sn_dnn_layout_create(int rank, const int64_t *dims, const int64_t *strides,
                                   sn_dnn_layout *layout) {
    dnnl_dims_t all_dims = {0};
    dnnl_dims_t all_strides = {0};
    memcpy(all_dims, dims, (size_t)rank * sizeof *dims);
    if (strides != NULL) {
        memcpy(all_strides, strides, (size_t)rank * sizeof *strides);
    }
    return create_layout(rank, all_dims, strides != NULL ? all_strides : NULL, layout);
}
