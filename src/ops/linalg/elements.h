/* Reference kernels of the linalg operators. */
#pragma once

#include "ops/conv/epilogue_tail.h"
#include "ops/linalg/row_moments.h"
#include "ops/quantize/coding.h"

/* Tensors of the output's shape. The two factors point at the start of each element's sum. */
enum {
    SN_PRODUCT_OUTPUT,
    SN_PRODUCT_LEFT,
    SN_PRODUCT_RIGHT,
    SN_PRODUCT_BIAS,     /* may be absent */
    SN_PRODUCT_RESIDUAL, /* may be absent */
    SN_PRODUCT_TENSORS
};

typedef struct {
    sn_tensor tensors[SN_PRODUCT_TENSORS];
    int64_t depth;
    int64_t left_step;
    int64_t right_step;
    sn_activation activation;
    sn_epilogue_tail tail;
    int64_t columns;
    sn_layer_norm_use norm;
    sn_tensor moments; /* of the input that `norm` names */
} sn_matrix_product_args;

SN_ELEMENT double sn_dot_reals(const sn_tensor *left, int64_t left_at, int64_t left_step,
                               const sn_tensor *right, int64_t right_at, int64_t right_step,
                               int64_t depth) {
    double sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        sum += sn_load_real(left, left_at + k * left_step) *
               sn_load_real(right, right_at + k * right_step);
    }
    return sum;
}

SN_ELEMENT int64_t sn_integer_product(const sn_matrix_product_args *args, const int64_t *at) {
    const sn_tensor *left = &args->tensors[SN_PRODUCT_LEFT];
    const sn_tensor *right = &args->tensors[SN_PRODUCT_RIGHT];
    int64_t left_at = sn_locate(left, at);
    int64_t right_at = sn_locate(right, at);
    uint64_t sum = 0;
    for (int64_t k = 0; k < args->depth; k++) {
        sum += (uint64_t)sn_load_int(left, left_at + k * args->left_step) *
               (uint64_t)sn_load_int(right, right_at + k * args->right_step);
    }
    return (int64_t)sum;
}

SN_ELEMENT double sn_normed_residual(const sn_matrix_product_args *args, double residual,
                                     int64_t index) {
    const sn_tensor *affine = &args->tail.affine;
    const sn_row_norm norm =
        sn_read_row_norm(&args->moments, index / args->columns, args->columns, args->norm.epsilon);
    int64_t at = index % args->columns * affine->strides[1];
    return (residual - norm.mean) * norm.factor * sn_load_real(affine, at) +
           sn_load_real(affine, at + affine->strides[0]);
}

SN_ELEMENT double sn_real_product(const sn_matrix_product_args *args, const int64_t *at,
                                  int64_t index) {
    const sn_tensor *left = &args->tensors[SN_PRODUCT_LEFT];
    const sn_tensor *right = &args->tensors[SN_PRODUCT_RIGHT];
    double sum = sn_dot_reals(left, sn_locate(left, at), args->left_step, right,
                              sn_locate(right, at), args->right_step, args->depth);
    double terms[SN_PRODUCT_TENSORS] = {0};
    for (int term = SN_PRODUCT_BIAS; term <= SN_PRODUCT_RESIDUAL; term++) {
        if (args->tensors[term].dtype != SNUG_DTYPE_NONE) {
            terms[term] = sn_load_real(&args->tensors[term], sn_locate(&args->tensors[term], at));
        }
    }
    if (args->norm.input == SN_NORMS_ROWS) {
        sum *=
            sn_read_row_norm(&args->moments, index / args->columns, args->depth, args->norm.epsilon)
                .factor;
    }
    sum += terms[SN_PRODUCT_BIAS];
    if (args->norm.input == SN_NORMS_RESIDUAL && args->tail.affine.dtype != SNUG_DTYPE_NONE) {
        return sn_activate(args->activation, sum) +
               sn_normed_residual(args, terms[SN_PRODUCT_RESIDUAL], index);
    }
    return sn_finish_layer(sum, terms[SN_PRODUCT_RESIDUAL], index % args->columns, args->activation,
                           &args->tail);
}

SN_ELEMENT void sn_matrix_product_element(const sn_matrix_product_args *args, int64_t index) {
    const sn_tensor *output = &args->tensors[SN_PRODUCT_OUTPUT];
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(output, index, at);
    if (sn_holds_reals(output)) {
        sn_store_real(output, sn_locate(output, at), sn_real_product(args, at, index));
    } else {
        sn_store_int(output, sn_locate(output, at), sn_integer_product(args, at));
    }
}

/* With `mask_replaces`, a mask of this or less is the score itself, as Where would have it. Adding
 * it would give the same, but for a product that is NaN or infinite. */
#define SN_REPLACING_MASK (-1e20f)

/* All tensors have the output's rank and leading dims. */
typedef struct {
    sn_tensor output;
    sn_tensor queries;
    sn_tensor keys;
    sn_tensor values;
    sn_tensor mask;        /* may be absent */
    sn_tensor column_mask; /* likewise; with it, `mask` has a term for each row of a grid of keys */
    double scale;
    bool zero_if_hidden;
    bool zero_if_nan; /* a query with a NaN among its weights gives zero; set with zero_if_hidden */
    bool mask_replaces;
    sn_coding coding; /* of the output: FP8, or none */
    double *sums;     /* one per output element */
} sn_attend_args;

/* `at` holds a query's coordinates, and `key_at` a key's; both end with a zero. */
SN_ELEMENT double sn_attention_score(const sn_attend_args *args, const int64_t *at,
                                     const int64_t *key_at) {
    int last = args->output.rank - 1;
    double score = args->scale * sn_dot_reals(&args->queries, sn_locate(&args->queries, at),
                                              args->queries.strides[last], &args->keys,
                                              sn_locate(&args->keys, key_at),
                                              args->keys.strides[last], args->keys.dims[last]);
    if (args->mask.dtype != SNUG_DTYPE_NONE) {
        const sn_tensor *columns = &args->column_mask;
        int64_t key = key_at[last - 1];
        double mask = 0;
        if (columns->dtype != SNUG_DTYPE_NONE) {
            mask = sn_load_real(columns, sn_locate(columns, at) +
                                             key % columns->dims[last] * columns->strides[last]);
            key /= columns->dims[last];
        }
        mask +=
            sn_load_real(&args->mask, sn_locate(&args->mask, at) + key * args->mask.strides[last]);
        score = args->mask_replaces && mask <= SN_REPLACING_MASK ? mask : score + mask;
    }
    return score;
}

/* Sums the values, weighted relative to the highest score so far, so that no scores are stored.
 * Returns the total weight. */
SN_ELEMENT double sn_attention_sum(const sn_attend_args *args, const int64_t *at, double *sums) {
    const sn_tensor *values = &args->values;
    int last = values->rank - 1;
    int64_t key_at[SN_MAX_RANK];
    memcpy(key_at, at, sizeof key_at);
    double highest = -INFINITY;
    double total = 0;
    for (int64_t key = 0; key < values->dims[last - 1]; key++) {
        key_at[last - 1] = key;
        double score = sn_attention_score(args, at, key_at);
        double decay = score > highest ? exp(highest - score) : 1;
        highest = score > highest ? score : highest;
        double weight = score == -INFINITY ? 0 : exp(score - highest);
        total = total * decay + weight;
        weight = isnan(weight) ? 0 : weight;
        int64_t value_at = sn_locate(values, key_at);
        for (int64_t i = 0; i < values->dims[last]; i++) {
            sums[i] = sums[i] * decay +
                      weight * sn_load_real(values, value_at + i * values->strides[last]);
        }
    }
    return total;
}

/* One query. As with Softmax and MatMul, having no key gives zero and masking every key gives NaN,
 * unless `zero_if_hidden` asks for zero there too. */
SN_ELEMENT void sn_attend_element(const sn_attend_args *args, int64_t query) {
    const sn_tensor *output = &args->output;
    int last = output->rank - 1;
    int64_t width = output->dims[last];
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(output, query * width, at);
    double *sums = args->sums + query * width;
    for (int64_t i = 0; i < width; i++) {
        sums[i] = 0;
    }
    double total = args->keys.dims[last - 1] > 0 ? sn_attention_sum(args, at, sums) : 1;
    total = total == 0 && args->zero_if_hidden ? 1 : total;
    bool cleared = args->zero_if_nan && isnan(total);
    int64_t output_at = sn_locate(output, at);
    for (int64_t i = 0; i < width; i++) {
        sn_store_coded(output, output_at + i * output->strides[last], args->coding,
                       cleared ? sums[i] * 0 : sums[i] / total);
    }
}

#define SN_LINALG_ELEMENTS(X) X(matrix_product) X(row_moments) X(attend)
