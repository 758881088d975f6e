/* Reference kernels of the reduce operators. */
#pragma once

#include "ops/reduce/reduce.h"
#include "ops/reduce/row_reduction.h"

typedef sn_row_reduction sn_summarize_parts_args;

SN_ELEMENT void sn_summarize_parts_element(const sn_summarize_parts_args *reduction,
                                           int64_t index) {
    reduction->partials[index] =
        sn_summarize_part(reduction, index / reduction->parts, index % reduction->parts);
}

typedef struct {
    sn_tensor output; /* an element per row */
    sn_row_reduction reduction;
    sn_reduce_kind kind;
} sn_reduce_args;

SN_ELEMENT double sn_reduced_real(const sn_reduce_args *args, sn_summary summary) {
    switch (args->kind) {
    case SN_REDUCE_MEAN:
        return summary.value / (double)summary.count;
    case SN_REDUCE_PROD:
        return summary.count == 0 ? 1 : summary.value;
    case SN_REDUCE_L2:
        return sqrt(summary.value);
    case SN_REDUCE_LP:
        return pow(summary.value, 1 / args->reduction.power);
    case SN_REDUCE_LOG_SUM:
        return log(summary.value);
    case SN_REDUCE_LOG_SUM_EXP:
        return summary.count > 0 ? summary.value + log1p(summary.spread) : -INFINITY;
    default:
        return summary.value;
    }
}

SN_ELEMENT int64_t sn_reduced_integer(const sn_reduce_args *args, sn_summary summary) {
    if (summary.count == 0) {
        return args->kind == SN_REDUCE_PROD;
    }
    if (args->kind != SN_REDUCE_MEAN) {
        return (int64_t)summary.integer;
    }
    return sn_holds_unsigned(&args->output) ? (int64_t)(summary.integer / (uint64_t)summary.count)
                                            : (int64_t)summary.integer / summary.count;
}

SN_ELEMENT void sn_store_extreme(const sn_reduce_args *args, int64_t at, int64_t row,
                                 sn_summary summary) {
    if (summary.count == 0) {
        sn_store_limit(&args->output, at, args->kind == SN_REDUCE_MIN);
        return;
    }
    const sn_rows *input = &args->reduction.input;
    sn_move(&args->output, at, &input->row,
            sn_rows_locate(&input->starts, row) + sn_rows_locate(&input->row, summary.position));
}

SN_ELEMENT void sn_reduce_element(const sn_reduce_args *args, int64_t row) {
    sn_summary summary = sn_summarize_row(&args->reduction, row);
    int64_t at = sn_locate_index(&args->output, row);
    if (args->kind == SN_REDUCE_MAX || args->kind == SN_REDUCE_MIN) {
        sn_store_extreme(args, at, row, summary);
    } else if (args->reduction.exact) {
        sn_store_int(&args->output, at, sn_reduced_integer(args, summary));
    } else {
        sn_store_real(&args->output, at, sn_reduced_real(args, summary));
    }
}

typedef struct {
    sn_tensor output; /* an element per row */
    sn_row_reduction reduction;
} sn_find_extreme_args;

SN_ELEMENT void sn_find_extreme_element(const sn_find_extreme_args *args, int64_t row) {
    sn_store_int(&args->output, sn_locate_index(&args->output, row),
                 sn_summarize_row(&args->reduction, row).position);
}

typedef struct {
    sn_rows output;
    sn_row_reduction reduction;
    bool exclusive;
} sn_scan_args;

/* Scans one part of a row, starting from the total of the parts before it. */
SN_ELEMENT void sn_scan_element(const sn_scan_args *args, int64_t index) {
    const sn_row_reduction *reduction = &args->reduction;
    int64_t row = index / reduction->parts;
    int64_t part = index % reduction->parts;
    int64_t input_start = sn_rows_locate(&reduction->input.starts, row);
    int64_t output_start = sn_rows_locate(&args->output.starts, row);
    int64_t end = sn_part_end(reduction, part);
    sn_summary before = sn_combine_partials(reduction, row, part);
    for (int64_t position = part * reduction->part_length; position < end; position++) {
        sn_summary after =
            sn_combine(reduction, before, sn_summarize(reduction, input_start, position));
        sn_summary total = args->exclusive ? before : after;
        int64_t at = output_start + sn_rows_locate(&args->output.row, position);
        if (reduction->exact) {
            sn_store_int(&args->output.row, at, (int64_t)total.integer);
        } else {
            sn_store_real(&args->output.row, at, total.value);
        }
        before = after;
    }
}

/* Joins the reduction of one band of a tiled picture to that of the bands before it. */
typedef struct {
    sn_tensor output; /* of all bands so far */
    sn_tensor band;
    double *totals; /* the output, unrounded */
    sn_reduce_kind kind;
    double share; /* of the band in the picture */
    bool is_first;
} sn_fold_band_args;

SN_ELEMENT void sn_fold_band_element(const sn_fold_band_args *args, int64_t index) {
    double value = sn_load_real(&args->band, sn_locate_index(&args->band, index));
    value *= args->kind == SN_REDUCE_MEAN ? args->share : 1;
    if (!args->is_first) {
        double total = args->totals[index];
        if (args->kind == SN_REDUCE_MAX || args->kind == SN_REDUCE_MIN) {
            bool stays = args->kind == SN_REDUCE_MAX ? total > value : total < value;
            value = stays || isnan(total) ? total : value;
        } else {
            value += total;
        }
    }
    args->totals[index] = value;
    sn_store_real(&args->output, sn_locate_index(&args->output, index), value);
}

#define SN_REDUCE_ELEMENTS(X) X(summarize_parts) X(reduce) X(find_extreme) X(scan) X(fold_band)
