/* The three ways in which indices address data. */
#include "ops/index/addressing.h"

#include <inttypes.h>

#include "ops/operands.h"
#include "ops/walk.h"

static void add_axis(sn_addressing *addressing, int data_axis, int index_axis) {
    addressing->data_axes[addressing->rank] = data_axis;
    addressing->index_axes[addressing->rank++] = index_axis;
}

static void add_trailing_axes(sn_addressing *addressing, const sn_type *data) {
    for (int axis = addressing->first_indexed + addressing->indexed_count; axis < data->rank;
         axis++) {
        add_axis(addressing, axis, -1);
    }
}

static snug_status start_at_axis(const sn_node *node, const sn_type *data,
                                 sn_addressing *addressing) {
    *addressing = (sn_addressing){.indexed_count = 1};
    return sn_resolve_axis(sn_node_int(node, "axis", 0), data->rank, &addressing->first_indexed);
}

snug_status sn_address_axis(const sn_node *node, const sn_type *data, const sn_type *indices,
                            sn_addressing *addressing) {
    SN_TRY(start_at_axis(node, data, addressing));
    SN_TRY(sn_check_result_rank(data->rank - 1 + indices->rank));
    for (int axis = 0; axis < addressing->first_indexed; axis++) {
        add_axis(addressing, axis, -1);
    }
    for (int axis = 0; axis < indices->rank; axis++) {
        add_axis(addressing, -1, axis);
    }
    add_trailing_axes(addressing, data);
    return SNUG_OK;
}

snug_status sn_address_elements(const sn_node *node, const sn_type *data, const sn_type *indices,
                                sn_addressing *addressing) {
    SN_TRY(start_at_axis(node, data, addressing));
    if (indices->rank != data->rank) {
        return sn_reject("the indices %s and the data %s differ in rank", SN_SHAPE_OF(indices),
                         SN_SHAPE_OF(data));
    }
    for (int axis = 0; axis < data->rank; axis++) {
        bool indexed = axis == addressing->first_indexed;
        bool known = sn_dim_known(indices->dims[axis]) && sn_dim_known(data->dims[axis]);
        if (!indexed && known && indices->dims[axis] > data->dims[axis]) {
            return sn_reject("the indices %s are larger than the data %s along axis %d",
                             SN_SHAPE_OF(indices), SN_SHAPE_OF(data), axis);
        }
        add_axis(addressing, indexed ? -1 : axis, axis);
    }
    return SNUG_OK;
}

snug_status sn_address_tuples(const sn_node *node, const sn_type *data, const sn_type *indices,
                              sn_addressing *addressing) {
    int64_t batch = sn_node_int(node, "batch_dims", 0);
    if (batch < 0 || batch >= SN_MIN(data->rank, indices->rank)) {
        return sn_reject("the data %s and the indices %s must both have more axes than the %" PRId64
                         " of the batch",
                         SN_SHAPE_OF(data), SN_SHAPE_OF(indices), batch);
    }
    sn_dim length = indices->dims[indices->rank - 1];
    if (!sn_dim_known(length)) {
        *addressing = (sn_addressing){.rank = SN_UNKNOWN_RANK};
        return SNUG_OK;
    }
    if (length > data->rank - batch) {
        return sn_reject("tuples of %" PRId64 " indices are too long for the data %s", length,
                         SN_SHAPE_OF(data));
    }
    *addressing = (sn_addressing){.first_indexed = (int)batch, .indexed_count = (int)length};
    SN_TRY(sn_check_result_rank(indices->rank - 1 + data->rank - (int)(batch + length)));
    for (int axis = 0; axis < indices->rank - 1; axis++) {
        if (axis < batch && sn_dim_conflict(indices->dims[axis], data->dims[axis])) {
            return sn_reject("the indices %s and the data %s differ along batch axis %d",
                             SN_SHAPE_OF(indices), SN_SHAPE_OF(data), axis);
        }
        add_axis(addressing, axis < batch ? axis : -1, axis);
    }
    add_trailing_axes(addressing, data);
    return SNUG_OK;
}

snug_status sn_infer_walked(const sn_infer *infer, sn_addresser address, sn_type *walked) {
    const sn_type *data = &infer->inputs[0].type;
    const sn_type *indices = &infer->inputs[1].type;
    sn_addressing addressing;
    SN_TRY(address(infer->node, data, indices, &addressing));
    walked->rank = addressing.rank;
    for (int axis = 0; axis < addressing.rank; axis++) {
        int index_axis = addressing.index_axes[axis];
        walked->dims[axis] =
            index_axis >= 0 ? indices->dims[index_axis] : data->dims[addressing.data_axes[axis]];
    }
    return SNUG_OK;
}

sn_addressing sn_call_addressing(const sn_call *call, sn_addresser address) {
    sn_type data = sn_tensor_type(&call->inputs[0]);
    sn_type indices = sn_tensor_type(&call->inputs[1]);
    sn_addressing addressing = {0};
    (void)address(call->node, &data, &indices, &addressing);
    return addressing;
}

static sn_tensor follow_axes(const sn_tensor *tensor, const int *axes, const sn_tensor *walked) {
    sn_tensor view = sn_tensor_spread(tensor, walked);
    for (int axis = 0; axis < walked->rank; axis++) {
        view.strides[axis] = axes[axis] < 0 ? 0 : tensor->strides[axes[axis]];
    }
    return view;
}

sn_indexed sn_index_tensor(const sn_call *call, const sn_addressing *addressing,
                           const sn_tensor *tensor, const sn_tensor *walked) {
    const sn_tensor *indices = &call->inputs[1];
    sn_indexed indexed = {
        .tensor = follow_axes(tensor, addressing->data_axes, walked),
        .indices = follow_axes(indices, addressing->index_axes, walked),
        .lookup = {.length = addressing->indexed_count, .fault = call->fault},
    };
    if (addressing->indexed_count > 1) {
        indexed.lookup.component_stride = indices->strides[indices->rank - 1];
    }
    for (int i = 0; i < addressing->indexed_count; i++) {
        indexed.lookup.sizes[i] = tensor->dims[addressing->first_indexed + i];
        indexed.lookup.strides[i] = tensor->strides[addressing->first_indexed + i];
    }
    return indexed;
}
