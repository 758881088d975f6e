/* The sizes of a model's tensors on the nominal request. */
#include "passes/analysis/nominal.h"

#define NOMINAL_SIZE 256

snug_status sn_nominal_sizes(const sn_model *model, int64_t **sizes) {
    snug_shape *shapes = sn_alloc(model->main->inputs.count, sizeof *shapes);
    *sizes = shapes != NULL ? sn_alloc(sn_dims_count(model->dims), sizeof(int64_t)) : NULL;
    if (*sizes == NULL) {
        sn_free(shapes);
        return sn_fail_host_memory();
    }
    for (size_t i = 0; i < model->main->inputs.count; i++) {
        for (int axis = 0; axis < SN_MAX_RANK; axis++) {
            shapes[i].dims[axis] = axis == 0 ? 1 : NOMINAL_SIZE;
        }
    }
    sn_dims_evaluate(model->dims, shapes, *sizes);
    sn_free(shapes);
    return SNUG_OK;
}

double sn_nominal_bytes(const sn_value *value, const int64_t *sizes) {
    double bytes = (double)snug_dtype_size(value->type.dtype);
    for (int axis = 0; axis < value->type.rank; axis++) {
        sn_dim dim = value->type.dims[axis];
        bool computable = sn_dim_computable(value->graph->model->dims, dim);
        bytes *= computable ? (double)SN_MAX(sn_dim_value(dim, sizes), 0) : NOMINAL_SIZE;
    }
    return bytes;
}
