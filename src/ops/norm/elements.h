/* Reference kernels of the norm operators. */
#pragma once

#include "ops/elementwise/activation.h"
#include "ops/reduce/row_reduction.h"

typedef enum sn_norm_kind {
    SN_NORM_STANDARD,      /* (x - mean) / sqrt(variance + epsilon) */
    SN_NORM_MEAN_VARIANCE, /* (x - mean) / (sqrt(variance) + epsilon) */
    SN_NORM_RMS,
    SN_NORM_LP,
    SN_NORM_SOFTMAX,
    SN_NORM_LOG_SOFTMAX,
    SN_NORM_HARDMAX,
} sn_norm_kind;

/* What normalising an element needs to know of its row. Most kinds give (x - center) * factor. */
typedef struct sn_statistics {
    double center;
    double factor;
} sn_statistics;

typedef struct {
    sn_statistics *statistics;
    sn_tensor centers; /* an element per row; may be absent */
    sn_tensor factors; /* likewise */
    sn_row_reduction reduction;
    sn_norm_kind kind;
    double epsilon;
} sn_measure_args;

SN_ELEMENT sn_statistics sn_statistics_of(const sn_measure_args *args, sn_summary summary) {
    double count = (double)summary.count;
    sn_statistics row = {summary.value, 0};
    switch (args->kind) {
    case SN_NORM_STANDARD:
        row.factor = 1 / sqrt(summary.spread / count + args->epsilon);
        break;
    case SN_NORM_MEAN_VARIANCE:
        row.factor = 1 / (sqrt(summary.spread / count) + args->epsilon);
        break;
    case SN_NORM_RMS:
        row.center = 0;
        row.factor = 1 / sqrt(summary.value / count + args->epsilon);
        break;
    case SN_NORM_LP:
        row.center = 0;
        row.factor = summary.value == 0 ? 0 : pow(summary.value, -1 / args->reduction.power);
        break;
    case SN_NORM_SOFTMAX:
        /* An infinite maximum less itself is NaN, which is a term of every element's sum. */
        row.factor = isinf(summary.value) ? NAN : 1 / (1 + summary.spread);
        break;
    case SN_NORM_LOG_SOFTMAX:
        row.factor = isinf(summary.value) ? NAN : log1p(summary.spread);
        break;
    default:
        row.center = (double)summary.position;
    }
    return row;
}

SN_ELEMENT void sn_measure_element(const sn_measure_args *args, int64_t index) {
    sn_statistics row = sn_statistics_of(args, sn_summarize_row(&args->reduction, index));
    args->statistics[index] = row;
    if (args->centers.dtype != SNUG_DTYPE_NONE) {
        sn_store_real(&args->centers, sn_locate_index(&args->centers, index), row.center);
    }
    if (args->factors.dtype != SNUG_DTYPE_NONE) {
        sn_store_real(&args->factors, sn_locate_index(&args->factors, index), row.factor);
    }
}

/* Tensors of one shape. The last two have no data: their offsets are the number of an element's
 * row, and its position in that row. */
enum {
    SN_NORM_OUTPUT,
    SN_NORM_INPUT,
    SN_NORM_SCALE, /* may be absent */
    SN_NORM_BIAS,  /* may be absent */
    SN_NORM_ROW,
    SN_NORM_POSITION,
    SN_NORM_TENSORS
};

typedef struct {
    sn_tensor tensors[SN_NORM_TENSORS];
    const sn_statistics *statistics;
    sn_norm_kind kind;
    sn_activation activation;
} sn_normalize_args;

SN_ELEMENT double sn_load_real_at(const sn_tensor *tensor, const int64_t *coordinates) {
    return sn_load_real(tensor, sn_locate(tensor, coordinates));
}

SN_ELEMENT double sn_normalized(const sn_normalize_args *args, const int64_t *at) {
    sn_statistics row = args->statistics[sn_locate(&args->tensors[SN_NORM_ROW], at)];
    double centered = sn_load_real_at(&args->tensors[SN_NORM_INPUT], at) - row.center;
    switch (args->kind) {
    case SN_NORM_SOFTMAX:
        return exp(centered) * row.factor;
    case SN_NORM_LOG_SOFTMAX:
        return centered - row.factor;
    case SN_NORM_HARDMAX:
        return (double)sn_locate(&args->tensors[SN_NORM_POSITION], at) == row.center;
    default:
        return centered * row.factor;
    }
}

SN_ELEMENT void sn_normalize_element(const sn_normalize_args *args, int64_t index) {
    const sn_tensor *output = &args->tensors[SN_NORM_OUTPUT];
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(output, index, at);
    double value = sn_normalized(args, at);
    if (args->tensors[SN_NORM_SCALE].dtype != SNUG_DTYPE_NONE) {
        value *= sn_load_real_at(&args->tensors[SN_NORM_SCALE], at);
    }
    if (args->tensors[SN_NORM_BIAS].dtype != SNUG_DTYPE_NONE) {
        value += sn_load_real_at(&args->tensors[SN_NORM_BIAS], at);
    }
    sn_store_real(output, sn_locate(output, at), sn_activate(args->activation, value));
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    sn_tensor scale; /* this and the next three have an element per channel */
    sn_tensor bias;
    sn_tensor mean;
    sn_tensor variance;
    double epsilon;
} sn_batch_norm_args;

SN_ELEMENT void sn_batch_norm_element(const sn_batch_norm_args *args, int64_t index) {
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    const int64_t *channel = &at[1];
    double centered = sn_load_real_at(&args->input, at) - sn_load_real_at(&args->mean, channel);
    double deviation = sqrt(sn_load_real_at(&args->variance, channel) + args->epsilon);
    sn_store_real(&args->output, sn_locate(&args->output, at),
                  centered / deviation * sn_load_real_at(&args->scale, channel) +
                      sn_load_real_at(&args->bias, channel));
}

typedef struct {
    sn_tensor output;
    sn_tensor input;
    int64_t size;
    double alpha;
    double beta;
    double bias;
} sn_local_response_args;

SN_ELEMENT void sn_local_response_element(const sn_local_response_args *args, int64_t index) {
    const sn_tensor *input = &args->input;
    int64_t at[SN_MAX_RANK] = {0};
    sn_unravel(&args->output, index, at);
    int64_t center = sn_locate(input, at);
    int64_t first = at[1] - (args->size - 1) / 2;
    int64_t last = at[1] + args->size / 2;
    double sum = 0;
    for (int64_t channel = first > 0 ? first : 0; channel <= last && channel < input->dims[1];
         channel++) {
        double value = sn_load_real(input, center + (channel - at[1]) * input->strides[1]);
        sum += value * value;
    }
    double divisor = pow(args->bias + args->alpha / (double)args->size * sum, args->beta);
    sn_store_real(&args->output, sn_locate(&args->output, at),
                  sn_load_real(input, center) / divisor);
}

#define SN_NORM_ELEMENTS(X) X(measure) X(normalize) X(batch_norm) X(local_response)
