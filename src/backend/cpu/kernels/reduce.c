/* Reductions and global pools, along contiguous rows or down contiguous columns.
 *
 * The vector loops take stretches in float, and their results are joined in double. */
#include <math.h>
#include <string.h>

#include "backend/cpu/kernels.h"

#define BLOCK_COLUMNS 128
#define STRETCH_ROWS 64
#define LEAST_BAND_ROWS 16

typedef struct reduce_step {
    sn_reduce_kind kind;
    sn_reduce_kind loop_kind;
    /* The kept axes. A task takes up to `columns` of the last one, which are contiguous. */
    sn_tensor input, output;
    int64_t columns;
    int64_t tasks[SN_MAX_RANK];
    sn_tensor reduced; /* the input's other axes */
    int64_t count;     /* of elements behind each result */
    /* One tall matrix is cut into a band of rows for each thread, which has just written them. A
     * tensor that is reduced whole is such a matrix, of one column. */
    int bands;
    sn_share partials;
} reduce_step;

static sn_reduce_kind loop_kind(sn_reduce_kind kind) {
    switch (kind) {
    case SN_REDUCE_SUM:
    case SN_REDUCE_MEAN:
    case SN_REDUCE_LOG_SUM:
        return SN_REDUCE_SUM;
    case SN_REDUCE_L2:
    case SN_REDUCE_SUM_SQUARE:
        return SN_REDUCE_SUM_SQUARE;
    case SN_REDUCE_LOG_SUM_EXP:
        return SN_REDUCE_MAX;
    case SN_REDUCE_PROD:
    case SN_REDUCE_MAX:
    case SN_REDUCE_MIN:
    case SN_REDUCE_L1:
        return kind;
    default:
        return SN_REDUCE_NONE;
    }
}

static bool accepts(const sn_device *device, const sn_node *node) {
    (void)device;
    return loop_kind(sn_node_reduce_kind(node)) != SN_REDUCE_NONE && sn_cpu_all_float32(node);
}

static snug_status plan_bands(sn_step *step, reduce_step *state) {
    int64_t width = state->input.dims[0];
    if (state->input.rank > 1 || state->reduced.rank > 1 || (state->columns == 1 && width > 1) ||
        state->kind == SN_REDUCE_PROD || state->kind == SN_REDUCE_LOG_SUM_EXP) {
        return SNUG_OK;
    }
    state->bands = sn_cpu_workers(step->kernel->device, state->count / LEAST_BAND_ROWS,
                                  (double)(LEAST_BAND_ROWS * width) / 2);
    return sn_cpu_add_workspace(step, state->bands, state->bands > 1 ? width : 0, sizeof(float),
                                &state->partials);
}

static snug_status plan(sn_step *step) {
    reduce_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_tensor *input = &step->inputs[0].tensor;
    const sn_tensor *listed = sn_step_has_input(step, 1) ? &step->inputs[1].tensor : NULL;
    unsigned axes = sn_node_reduce_axes(step->node, input->rank, listed);
    sn_tensor output = sn_reduce_keep_axes(&step->outputs[0].tensor, input->rank, axes);
    sn_tensor kept[] = {sn_tensor_pick_axes(input, ~axes), sn_tensor_pick_axes(&output, ~axes)};
    sn_tensors_collapse(kept, SN_COUNT_OF(kept));
    state->kind = sn_node_reduce_kind(step->node);
    state->loop_kind = loop_kind(state->kind);
    state->input = kept[0];
    state->output = kept[1];
    state->reduced = sn_tensor_pick_axes(input, axes);
    sn_tensors_collapse(&state->reduced, 1);
    state->count = sn_tensor_count(&state->reduced);
    int last = state->input.rank - 1;
    state->columns =
        state->input.strides[last] == 1 ? SN_MIN(BLOCK_COLUMNS, state->input.dims[last]) : 1;
    for (int axis = 0; axis <= last; axis++) {
        state->tasks[axis] = state->input.dims[axis];
    }
    state->tasks[last] = sn_divide_up(state->tasks[last], state->columns);
    return plan_bands(step, state);
}

static void join(sn_reduce_kind kind, double *totals, const float *parts, int64_t count,
                 bool is_first) {
    if (is_first || (kind != SN_REDUCE_MAX && kind != SN_REDUCE_MIN)) {
#pragma omp simd
        for (int64_t index = 0; index < count; index++) {
            totals[index] += parts[index];
        }
        return;
    }
    for (int64_t index = 0; index < count; index++) {
        double part = parts[index];
        if (isnan(part) || (kind == SN_REDUCE_MAX ? part > totals[index] : part < totals[index])) {
            totals[index] = part;
        }
    }
}

static void reduce_block(const sn_step *step, const sn_tensor *reduced, const float *input,
                         int64_t columns, double *totals) {
    const reduce_step *state = step->state;
    const sn_routines *routines = sn_cpu_routines(step);
    int64_t count = sn_tensor_count(reduced);
    memset(totals, 0, (size_t)columns * sizeof *totals);
    int last = reduced->rank - 1;
    int64_t length = reduced->dims[last];
    bool along_rows = columns == 1 && reduced->strides[last] == 1;
    int64_t stretch = along_rows ? length : STRETCH_ROWS;
    sn_cpu_cursor line = sn_cpu_cursor_at(reduced->dims, last, 0);
    for (int64_t done = 0; done < count; done += length, sn_cpu_cursor_advance(&line)) {
        const float *start = input + sn_cpu_cursor_offset(&line, reduced->strides);
        for (int64_t at = 0; at < length; at += stretch) {
            float parts[BLOCK_COLUMNS];
            if (along_rows) {
                parts[0] = routines->reduce_row(state->loop_kind, start, length);
            } else {
                sn_patch patch = {.start = start + at * reduced->strides[last],
                                  .rows = 1,
                                  .pixels = SN_MIN(stretch, length - at),
                                  .pixel_step = reduced->strides[last],
                                  .channels = columns};
                routines->reduce_patch(state->loop_kind, parts, &patch, 1);
            }
            join(state->loop_kind, totals, parts, columns, done + at == 0);
        }
    }
}

/* In double throughout, so that a product which ends in range does not overflow on the way. */
static void multiply_block(const sn_tensor *reduced, const float *input, int64_t columns,
                           double *totals) {
    int last = reduced->rank - 1;
    int64_t length = reduced->dims[last];
    int64_t step = reduced->strides[last];
    for (int64_t column = 0; column < columns; column++) {
        totals[column] = 1;
    }
    sn_cpu_cursor line = sn_cpu_cursor_at(reduced->dims, last, 0);
    for (int64_t left = sn_dims_product(reduced->dims, last); left > 0; left--) {
        const float *start = input + sn_cpu_cursor_offset(&line, reduced->strides);
        for (int64_t at = 0; at < length && columns > 1; at++) {
#pragma omp simd
            for (int64_t column = 0; column < columns; column++) {
                totals[column] *= start[at * step + column];
            }
        }
        if (columns == 1) {
            double product = totals[0];
#pragma omp simd reduction(* : product)
            for (int64_t at = 0; at < length; at++) {
                product *= start[at * step];
            }
            totals[0] = product;
        }
        sn_cpu_cursor_advance(&line);
    }
}

/* The sums of exp(element - largest) by column. Terms of 1 are counted apart, since they would
 * round small ones off. */
typedef struct exponential_sums {
    float largest[BLOCK_COLUMNS];
    double ones[BLOCK_COLUMNS];
    double others[BLOCK_COLUMNS];
} exponential_sums;

static void add_exponentials(const sn_routines *routines, exponential_sums *sums,
                             const float *input, int64_t step, int64_t count) {
    float terms[BLOCK_COLUMNS];
    for (int64_t at = 0; at < count; at++) {
        terms[at] = input[at * step] - sums->largest[at];
        sums->ones[at] += terms[at] == 0;
        terms[at] = terms[at] == 0 ? -INFINITY : terms[at];
    }
    routines->real_loops[SN_CODE_EXP](terms, terms, NULL, NULL, count);
#pragma omp simd
    for (int64_t at = 0; at < count; at++) {
        sums->others[at] += terms[at];
    }
}

/* Turns each column's largest element into its log-sum-exp. One column alone is summed in all
 * lanes. */
static void log_sum_exp_block(const sn_step *step, const float *input, int64_t columns,
                              double *totals) {
    const sn_tensor *reduced = &((const reduce_step *)step->state)->reduced;
    int last = reduced->rank - 1;
    int64_t length = reduced->dims[last];
    int64_t stride = reduced->strides[last];
    int64_t together = columns == 1 ? SN_MIN(BLOCK_COLUMNS, length) : 1;
    exponential_sums sums;
    for (int64_t lane = 0; lane < columns * together; lane++) {
        sums.largest[lane] = (float)totals[columns == 1 ? 0 : lane];
        sums.ones[lane] = sums.others[lane] = 0;
    }
    sn_cpu_cursor line = sn_cpu_cursor_at(reduced->dims, last, 0);
    for (int64_t left = sn_dims_product(reduced->dims, last); left > 0; left--) {
        const float *start = input + sn_cpu_cursor_offset(&line, reduced->strides);
        for (int64_t at = 0; at < length; at += together) {
            add_exponentials(sn_cpu_routines(step), &sums, start + at * stride,
                             columns == 1 ? stride : 1, columns * SN_MIN(together, length - at));
        }
        sn_cpu_cursor_advance(&line);
    }
    for (int64_t lane = 1; lane < together; lane++) {
        sums.ones[0] += sums.ones[lane];
        sums.others[0] += sums.others[lane];
    }
    for (int64_t column = 0; column < columns; column++) {
        double rest = sums.ones[column] - 1 + sums.others[column];
        totals[column] += isfinite(totals[column]) ? log1p(rest) : 0;
    }
}

static double finish(const reduce_step *state, double total) {
    switch (state->kind) {
    case SN_REDUCE_MEAN:
        return total / (double)state->count;
    case SN_REDUCE_L2:
        return sqrt(total);
    case SN_REDUCE_LOG_SUM:
        return log(total);
    default:
        return total;
    }
}

static void reduce_bands(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const reduce_step *state = job->step->state;
    const float *input = sn_input_address(job->frame, job->step, 0);
    sn_tensor rows = state->reduced;
    for (int64_t band = begin; band < end; band++) {
        int64_t first = sn_share_start(state->count, state->bands, band);
        rows.dims[0] = sn_share_start(state->count, state->bands, band + 1) - first;
        float *partials = sn_cpu_share(job->frame, job->step, state->partials, (int)band);
        for (int64_t at = 0; at < state->input.dims[0]; at += BLOCK_COLUMNS) {
            int64_t columns = SN_MIN(BLOCK_COLUMNS, state->input.dims[0] - at);
            double totals[BLOCK_COLUMNS];
            reduce_block(job->step, &rows, input + first * rows.strides[0] + at, columns, totals);
            for (int64_t column = 0; column < columns; column++) {
                partials[at + column] = (float)totals[column];
            }
        }
    }
}

static void join_bands(const sn_cpu_job *job, int64_t first, int64_t columns, double *totals) {
    const reduce_step *state = job->step->state;
    memset(totals, 0, (size_t)columns * sizeof *totals);
    for (int band = 0; band < state->bands; band++) {
        const float *partials = sn_cpu_share(job->frame, job->step, state->partials, band);
        join(state->loop_kind, totals, partials + first, columns, band == 0);
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const reduce_step *state = job->step->state;
    const float *input = sn_input_address(job->frame, job->step, 0);
    float *output = sn_address(job->frame, &job->step->outputs[0]);
    int last = state->input.rank - 1;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(state->tasks, last + 1, begin);
    for (int64_t index = begin; index < end; index++, sn_cpu_cursor_advance(&cursor)) {
        sn_cpu_cursor corner = cursor;
        corner.at[last] *= state->columns;
        int64_t columns = SN_MIN(state->columns, state->input.dims[last] - corner.at[last]);
        double totals[BLOCK_COLUMNS];
        const float *block = input + sn_cpu_cursor_offset(&corner, state->input.strides);
        if (state->bands > 1) {
            join_bands(job, corner.at[last], columns, totals);
        } else if (state->kind == SN_REDUCE_PROD) {
            multiply_block(&state->reduced, block, columns, totals);
        } else {
            reduce_block(job->step, &state->reduced, block, columns, totals);
        }
        if (state->kind == SN_REDUCE_LOG_SUM_EXP) {
            log_sum_exp_block(job->step, block, columns, totals);
        }
        float *results = output + sn_cpu_cursor_offset(&corner, state->output.strides);
        for (int64_t column = 0; column < columns; column++) {
            results[column * state->output.strides[last]] = (float)finish(state, totals[column]);
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const reduce_step *state = step->state;
    sn_cpu_job job = {step, frame};
    int64_t terms = state->count;
    if (state->bands > 1) {
        double cost = (double)state->input.dims[0] * (double)state->count / 2;
        sn_cpu_parallel(frame->device, state->bands, cost, reduce_bands, &job);
        terms = state->bands;
    }
    sn_cpu_parallel(frame->device, sn_dims_product(state->tasks, state->input.rank),
                    40 + (double)state->columns * (double)terms / 4, run_tasks, &job);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_reduce = {
    .name = "reduce",
    .accepts = accepts,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
