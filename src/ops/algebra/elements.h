/* Reference kernels of the algebra operators. */
#pragma once

#include "ops/access.h"

#define SN_MAX_EINSUM_INPUTS 8

/* Each factor has the output's shape. Its twin in `summed` has the shape of the axes that are
 * summed, and only its strides count. */
typedef struct {
    sn_tensor output;
    sn_tensor factors[SN_MAX_EINSUM_INPUTS];
    sn_tensor summed[SN_MAX_EINSUM_INPUTS];
    int count;
    int64_t terms;
} sn_einsum_args;

SN_ELEMENT void sn_einsum_element(const sn_einsum_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    int64_t within[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    bool reals = sn_holds_reals(&args->output);
    double real_sum = 0;
    uint64_t integer_sum = 0;
    for (int64_t term = 0; term < args->terms; term++) {
        sn_unravel(&args->summed[0], term, within);
        double real = 1;
        uint64_t integer = 1;
        for (int i = 0; i < args->count; i++) {
            const sn_tensor *factor = &args->factors[i];
            int64_t place = sn_locate(factor, at) + sn_locate(&args->summed[i], within);
            real *= reals ? sn_load_real(factor, place) : 1;
            integer *= reals ? 1 : (uint64_t)sn_load_int(factor, place);
        }
        real_sum += real;
        integer_sum += integer;
    }
    if (reals) {
        sn_store_real(&args->output, sn_locate(&args->output, at), real_sum);
    } else {
        sn_store_int(&args->output, sn_locate(&args->output, at), (int64_t)integer_sum);
    }
}

typedef struct {
    sn_tensor output, input;
    double *matrices;
} sn_determinant_args;

/* Clears a column below the diagonal with its largest entry; returns that pivot, signed. */
SN_ELEMENT double sn_eliminate(double *matrix, int64_t size, int64_t column) {
    double *top = matrix + column * size;
    double *best = top;
    for (double *row = top + size; row < matrix + size * size; row += size) {
        best = fabs(row[column]) > fabs(best[column]) || isnan(row[column]) ? row : best;
    }
    for (int64_t i = column; best != top && i < size; i++) {
        double held = top[i];
        top[i] = best[i];
        best[i] = held;
    }
    for (double *row = top + size; top[column] != 0 && row < matrix + size * size; row += size) {
        double factor = row[column] / top[column];
        for (int64_t i = column + 1; i < size; i++) {
            row[i] -= factor * top[i];
        }
    }
    return best != top ? -top[column] : top[column];
}

SN_ELEMENT void sn_determinant_element(const sn_determinant_args *args, int64_t index) {
    int64_t size = args->input.dims[args->input.rank - 1];
    int64_t first = index * size * size;
    for (int64_t i = first; i < first + size * size; i++) {
        args->matrices[i] = sn_load_real(&args->input, sn_locate_index(&args->input, i));
    }
    double product = 1;
    for (int64_t column = 0; column < size; column++) {
        product *= sn_eliminate(args->matrices + first, size, column);
    }
    sn_store_real(&args->output, sn_locate_index(&args->output, index), product);
}

typedef sn_determinant_args sn_inverse_args;

/* Gauss-Jordan elimination with partial pivoting, on the matrix and an identity side by side. */
SN_ELEMENT void sn_inverse_element(const sn_inverse_args *args, int64_t index) {
    int64_t size = args->input.dims[args->input.rank - 1];
    int64_t width = 2 * size;
    int64_t first = index * size * size;
    double *matrix = args->matrices + 2 * first;
    for (int64_t i = 0; i < size * size; i++) {
        double *entry = matrix + i / size * width + i % size;
        entry[0] = sn_load_real(&args->input, sn_locate_index(&args->input, first + i));
        entry[size] = i / size == i % size;
    }
    for (int64_t column = 0; column < size; column++) {
        double *top = matrix + column * width;
        double *best = top;
        for (double *row = top + width; row < matrix + size * width; row += width) {
            best = fabs(row[column]) > fabs(best[column]) ? row : best;
        }
        double pivot = best[column];
        for (int64_t i = 0; i < width; i++) {
            double scaled = best[i] / pivot;
            best[i] = top[i];
            top[i] = scaled;
        }
        for (double *row = matrix; row < matrix + size * width; row += width) {
            double factor = row[column];
            for (int64_t i = 0; row != top && i < width; i++) {
                row[i] -= factor * top[i];
            }
        }
    }
    for (int64_t i = 0; i < size * size; i++) {
        sn_store_real(&args->output, sn_locate_index(&args->output, first + i),
                      matrix[i / size * width + size + i % size]);
    }
}

/* The tensors hold the start of each row, which goes on by `length` steps. */
typedef struct {
    sn_tensor output, input;
    int64_t length, output_step, input_step;
    bool exclusive, reverse, log_sum_exp;
} sn_running_args;

SN_ELEMENT double sn_log_add_exp(double a, double b) {
    if (a == b) {
        return a + log(2.0);
    }
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

SN_ELEMENT void sn_running_element(const sn_running_args *args, int64_t index) {
    int64_t from = sn_locate_index(&args->input, index);
    int64_t to = sn_locate_index(&args->output, index);
    double real = args->log_sum_exp ? -INFINITY : 1;
    uint64_t integer = 1;
    for (int64_t step = 0; step < args->length; step++) {
        int64_t at = args->reverse ? args->length - 1 - step : step;
        int64_t place = to + at * args->output_step;
        if (sn_holds_reals(&args->output)) {
            double item = sn_load_real(&args->input, from + at * args->input_step);
            double next = args->log_sum_exp ? sn_log_add_exp(real, item) : real * item;
            sn_store_real(&args->output, place, args->exclusive ? real : next);
            real = next;
        } else {
            uint64_t next =
                integer * (uint64_t)sn_load_int(&args->input, from + at * args->input_step);
            sn_store_int(&args->output, place, (int64_t)(args->exclusive ? integer : next));
            integer = next;
        }
    }
}

typedef struct {
    sn_tensor output, input, weights, groups, bias; /* the weights are [groups, depth, columns] */
    int32_t *fault;
} sn_grouped_product_args;

SN_ELEMENT void sn_grouped_product_element(const sn_grouped_product_args *args, int64_t index) {
    int64_t column = sn_peel(&index, args->output.dims[2]);
    int64_t choice = sn_peel(&index, args->output.dims[1]);
    int64_t group = sn_get_index(&args->groups, index, choice, args->weights.dims[0], args->fault);
    double sum = group >= 0 ? sn_get(&args->bias, group, column, 0, 0) : 0;
    for (int64_t k = 0; group >= 0 && k < args->input.dims[1]; k++) {
        sum += sn_get(&args->input, index, k, 0, 0) * sn_get(&args->weights, group, k, column, 0);
    }
    sn_put(&args->output, index, choice, column, 0, sum);
}

#define SN_ALGEBRA_ELEMENTS(X) X(einsum) X(determinant) X(inverse) X(running) X(grouped_product)
