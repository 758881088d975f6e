/* Packs the constant filters and bias of a direct convolution. */
#include "backend/cuda/conv/filters.h"

#include "backend/cuda/conv/pictures.h"
#include "ops/conv/epilogue.h"
#include "ops/element.h"

bool sn_cuda_has_constant_filters(const sn_node *node) {
    if (!sn_node_is(node, "Conv")) {
        return false;
    }
    const sn_value *filters = node->inputs[1];
    const sn_value *bias = sn_node_input(node, SN_BIAS_INPUT);
    return filters->is_constant && sn_cuda_is_picture(filters->type.rank) &&
           sn_type_count(&filters->type) > 0 &&
           (bias == NULL ||
            (bias->is_constant && sn_type_count(&bias->type) == filters->type.dims[0]));
}

snug_status sn_cuda_pack_transposed(sn_weights *weights, const sn_value *value, int64_t channels,
                                    snug_dtype dtype, size_t *offset) {
    int64_t taps = value != NULL ? sn_type_count(&value->type) / channels : 1;
    sn_tensor to = {.dtype = dtype};
    SN_TRY(weights->add(weights, (size_t)(taps * channels) * snug_dtype_size(dtype), offset,
                        &to.data));
    if (value == NULL) {
        return SNUG_OK;
    }
    const sn_tensor from = {.data = value->data->data, .dtype = value->type.dtype};
    for (int64_t channel = 0; channel < channels; channel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            sn_move(&to, tap * channels + channel, &from, channel * taps + tap);
        }
    }
    return SNUG_OK;
}

snug_status sn_cuda_pack_bias(sn_kernel *kernel, sn_weights *weights) {
    sn_cuda_filters *self = sn_alloc(1, sizeof *self);
    if (self == NULL) {
        return sn_fail_host_memory();
    }
    kernel->state = self;
    kernel->packing[1].is_private = true;
    kernel->packing[SN_BIAS_INPUT].is_private = true;
    return sn_cuda_pack_transposed(weights, sn_node_input(kernel->node, SN_BIAS_INPUT),
                                   kernel->node->inputs[1]->type.dims[0], SNUG_FLOAT32,
                                   &self->bias);
}

void sn_cuda_release_filters(sn_kernel *kernel) {
    sn_free(kernel->state);
}
