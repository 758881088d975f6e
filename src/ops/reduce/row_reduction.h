/* Reducing the rows of a tensor into summaries: what reductions, scans and normalisations share.
 * In the common subset of C and CUDA.
 *
 * A row is the set of elements that differ only along chosen axes. Each element becomes a summary,
 * and summaries combine associatively. So when rows are long and few, a first launch reduces parts
 * of each row side by side into the workspace, and whoever wants the row combines its parts. */
#pragma once

#include "ops/element.h"

typedef enum sn_summary_kind {
    SN_SUMMARY_SUM,         /* value, or integer */
    SN_SUMMARY_PRODUCT,     /* value, or integer */
    SN_SUMMARY_POWER_SUM,   /* value, or integer for the powers 1 and 2: the sum of |x|^power */
    SN_SUMMARY_MAX,         /* position */
    SN_SUMMARY_MIN,         /* position */
    SN_SUMMARY_EXPONENTIAL, /* value is the maximum, and spread the others' sum of exp(x - value) */
    SN_SUMMARY_MOMENTS,     /* value is the mean, and spread the sum of (x - value)^2 */
} sn_summary_kind;

typedef struct sn_summary {
    int64_t count; /* with no elements, the rest is zero */
    int64_t position;
    double value;
    union {
        double spread;
        uint64_t integer;
    };
} sn_summary;

/* A tensor taken apart: the first element of each row, and one row from its first element. */
typedef struct sn_rows {
    sn_tensor starts;
    sn_tensor row;
} sn_rows;

typedef struct sn_row_reduction {
    sn_rows input;
    sn_summary_kind kind;
    bool exact;       /* works in integers */
    bool prefer_last; /* among equal extremes */
    double power;
    int64_t rows;
    int64_t length;
    int64_t parts;
    int64_t part_length;
    sn_summary *partials; /* rows x parts, if parts > 1 */
} sn_row_reduction;

struct sn_call;

/* Rows run along the axes whose bits are set. Both halves keep row-major order. */
sn_rows sn_rows_of(const sn_tensor *tensor, unsigned axes);

sn_row_reduction sn_row_reduction_of(const sn_tensor *input, unsigned axes, sn_summary_kind kind);

/* The bytes that the partial summaries take at the start of the workspace. */
size_t sn_row_reduction_workspace(const sn_row_reduction *reduction);

/* Reduces the parts, if rows are split. Later launches may then use sn_summarize_row. */
SNUG_MUST_CHECK snug_status sn_row_reduction_start(const struct sn_call *call,
                                                   sn_row_reduction *reduction);

/* sn_locate_index for a half of sn_rows, without a division where its axes have merged. */
SN_ELEMENT int64_t sn_rows_locate(const sn_tensor *half, int64_t index) {
    return half->rank == 1 ? index * half->strides[0] : sn_locate_index(half, index);
}

SN_ELEMENT bool sn_holds_unsigned(const sn_tensor *tensor) {
    return tensor->dtype == SNUG_UINT8 || tensor->dtype == SNUG_UINT16 ||
           tensor->dtype == SNUG_UINT32 || tensor->dtype == SNUG_UINT64 ||
           tensor->dtype == SNUG_BOOL;
}

/* Writes the highest or the lowest value of the tensor's dtype. */
SN_ELEMENT void sn_store_limit(const sn_tensor *tensor, int64_t at, bool highest) {
    if (sn_holds_reals(tensor)) {
        sn_store_real(tensor, at, highest ? INFINITY : -INFINITY);
        return;
    }
    int bits = 8 * sn_element_size(tensor->dtype);
    uint64_t lowest = sn_holds_unsigned(tensor) ? 0 : (uint64_t)1 << (bits - 1);
    sn_store_int(tensor, at, (int64_t)(highest ? ~lowest : lowest));
}

SN_ELEMENT double sn_absolute_power(double value, double power) {
    if (power == 2) {
        return value * value;
    }
    return power == 1 ? fabs(value) : pow(fabs(value), power);
}

SN_ELEMENT uint64_t sn_summarize_integer(const sn_row_reduction *reduction, int64_t at) {
    const sn_tensor *row = &reduction->input.row;
    int64_t value = sn_load_int(row, at);
    uint64_t bits = (uint64_t)value;
    if (reduction->kind == SN_SUMMARY_POWER_SUM) {
        uint64_t magnitude = value < 0 && !sn_holds_unsigned(row) ? 0 - bits : bits;
        return reduction->power == 2 ? bits * bits : magnitude;
    }
    if ((reduction->kind == SN_SUMMARY_MAX || reduction->kind == SN_SUMMARY_MIN) &&
        !sn_holds_unsigned(row)) {
        /* With the sign flipped, signed numbers compare as unsigned ones. */
        return bits ^ (uint64_t)1 << 63;
    }
    return bits;
}

/* The summary of one element of the row that begins at `start`. */
SN_ELEMENT sn_summary sn_summarize(const sn_row_reduction *reduction, int64_t start,
                                   int64_t position) {
    int64_t at = start + sn_rows_locate(&reduction->input.row, position);
    sn_summary summary = {1, position, 0, {0}};
    if (reduction->exact) {
        summary.integer = sn_summarize_integer(reduction, at);
        return summary;
    }
    summary.value = sn_load_real(&reduction->input.row, at);
    if (reduction->kind == SN_SUMMARY_POWER_SUM) {
        summary.value = sn_absolute_power(summary.value, reduction->power);
    }
    return summary;
}

/* True if `later` is the more extreme. The first NaN beats everything. */
SN_ELEMENT bool sn_summary_beats(const sn_row_reduction *reduction, sn_summary later,
                                 sn_summary earlier) {
    if (isnan(earlier.value) || isnan(later.value)) {
        return !isnan(earlier.value);
    }
    if (reduction->exact ? later.integer == earlier.integer : later.value == earlier.value) {
        return reduction->prefer_last;
    }
    bool greater = reduction->exact ? later.integer > earlier.integer : later.value > earlier.value;
    return greater == (reduction->kind == SN_SUMMARY_MAX);
}

/* The maximum's own term of 1 stays out of the sum, where it would round small terms off. */
SN_ELEMENT sn_summary sn_combine_exponentials(sn_summary a, sn_summary b) {
    sn_summary high = a.value > b.value ? a : b;
    sn_summary low = a.value > b.value ? b : a;
    /* Equal infinities have no difference. */
    high.spread += (1 + low.spread) * (low.value == high.value ? 1 : exp(low.value - high.value));
    return high;
}

SN_ELEMENT sn_summary sn_combine_moments(sn_summary a, sn_summary b) {
    double gap = b.value - a.value;
    double share = (double)b.count / (double)(a.count + b.count);
    a.value += gap * share;
    a.spread += b.spread + gap * gap * share * (double)a.count;
    return a;
}

SN_ELEMENT sn_summary sn_combine(const sn_row_reduction *reduction, sn_summary earlier,
                                 sn_summary later) {
    if (earlier.count == 0) {
        return later;
    }
    sn_summary both = earlier;
    switch (reduction->kind) {
    case SN_SUMMARY_PRODUCT:
        both.value *= later.value;
        both.integer *= later.integer;
        break;
    case SN_SUMMARY_MAX:
    case SN_SUMMARY_MIN:
        both = sn_summary_beats(reduction, later, earlier) ? later : earlier;
        break;
    case SN_SUMMARY_EXPONENTIAL:
        both = sn_combine_exponentials(earlier, later);
        break;
    case SN_SUMMARY_MOMENTS:
        both = sn_combine_moments(earlier, later);
        break;
    default:
        both.value += later.value;
        both.integer += later.integer;
    }
    both.count = earlier.count + later.count;
    return both;
}

SN_ELEMENT int64_t sn_part_end(const sn_row_reduction *reduction, int64_t part) {
    return part + 1 < reduction->parts ? (part + 1) * reduction->part_length : reduction->length;
}

SN_ELEMENT sn_summary sn_summarize_part(const sn_row_reduction *reduction, int64_t row,
                                        int64_t part) {
    int64_t start = sn_rows_locate(&reduction->input.starts, row);
    int64_t end = sn_part_end(reduction, part);
    sn_summary summary = {0, 0, 0, {0}};
    for (int64_t position = part * reduction->part_length; position < end; position++) {
        summary = sn_combine(reduction, summary, sn_summarize(reduction, start, position));
    }
    return summary;
}

/* Combines the partial summaries of the first `parts` parts of a row. */
SN_ELEMENT sn_summary sn_combine_partials(const sn_row_reduction *reduction, int64_t row,
                                          int64_t parts) {
    sn_summary summary = {0, 0, 0, {0}};
    for (int64_t part = 0; part < parts; part++) {
        summary =
            sn_combine(reduction, summary, reduction->partials[row * reduction->parts + part]);
    }
    return summary;
}

SN_ELEMENT sn_summary sn_summarize_row(const sn_row_reduction *reduction, int64_t row) {
    return reduction->parts > 1 ? sn_combine_partials(reduction, row, reduction->parts)
                                : sn_summarize_part(reduction, row, 0);
}
