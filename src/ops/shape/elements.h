/* Reference kernels of the shape operators. */
#pragma once

#include "ops/element.h"

#define SN_SHAPE_ELEMENTS(X) X(sizes) X(range) X(eye)

typedef struct {
    sn_tensor output;
    int64_t sizes[SN_MAX_RANK];
} sn_sizes_args;

SN_ELEMENT void sn_sizes_element(const sn_sizes_args *args, int64_t index) {
    sn_store_int(&args->output, sn_locate_index(&args->output, index), args->sizes[index]);
}

typedef struct {
    sn_tensor output;
    double real_start; /* the output's dtype says which pair is set */
    double real_delta;
    uint64_t integer_start;
    uint64_t integer_delta;
} sn_range_args;

SN_ELEMENT void sn_range_element(const sn_range_args *args, int64_t index) {
    int64_t at = index * args->output.strides[0];
    if (sn_holds_reals(&args->output)) {
        sn_store_real(&args->output, at, args->real_start + (double)index * args->real_delta);
    } else {
        uint64_t value = args->integer_start + (uint64_t)index * args->integer_delta;
        sn_store_int(&args->output, at, (int64_t)value);
    }
}

typedef struct {
    sn_tensor output;
    sn_tensor diagonals;
    int64_t diagonal; /* the one that holds ones */
} sn_eye_args;

SN_ELEMENT void sn_eye_element(const sn_eye_args *args, int64_t index) {
    bool is_one = sn_locate_index(&args->diagonals, index) == args->diagonal;
    sn_store_real(&args->output, sn_locate_index(&args->output, index), is_one ? 1 : 0);
}
