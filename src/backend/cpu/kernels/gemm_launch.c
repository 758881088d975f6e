/* Running a planned GEMM: pointing at a block of rows, then multiplying it by each panel. */
#include <string.h>

#include "backend/cpu/kernels/gemm.h"

/* So much of a panel's depth stays in the second cache while the next part is fetched. */
#define BLOCK_DEPTH 512
#define ACTIVATED_COLUMNS 256

typedef struct gemm_task {
    const sn_routines *routines;
    const sn_gemm_kernel *kernel;
    const sn_gemm_step *plan;
    sn_gemm_addresses addresses;
    /* Tables of plan->block_rows entries; for the sources, one for each tap. */
    float **outputs;
    const float **residuals;
    const float **sources;
    float *patches;
    float *free_patch;
    uint16_t *rounded;
    int64_t first_row;     /* of the block that the tables describe, or -1 */
    int64_t rounded_group; /* whose channels of that block are in `rounded`, or -1 */
} gemm_task;

/* What a tap reads for output column x when some of it is padding. `line` is the offset of the
 * tap's first pixel for column 0. */
static const float *border_source(gemm_task *work, int64_t line, int64_t x) {
    const sn_gemm_step *plan = work->plan;
    int64_t channels = work->kernel->channels;
    int64_t left = x * plan->pixel_stride - plan->left_pad;
    int64_t first = SN_MAX(0, -left);
    int64_t end = SN_MIN(plan->merged_pixels, plan->source_width - left);
    if (plan->merged_pixels == 1 || first >= end) {
        return work->addresses.zeros;
    }
    float *patch = work->free_patch;
    work->free_patch += plan->depth;
    memset(patch, 0, (size_t)plan->depth * sizeof *patch);
    memcpy(patch + first * channels,
           work->addresses.source + (line + (x * plan->pixel_stride + first) * channels),
           (size_t)((end - first) * channels) * sizeof *patch);
    return patch;
}

static void fill_table(const float **table, const float *first, int64_t step, int64_t count) {
#pragma omp simd
    for (int64_t index = 0; index < count; index++) {
        table[index] = first + index * step;
    }
}

/* For `count` rows along the last axis, from the cursor's line at column x. */
static void point_at_sources(gemm_task *work, const sn_cpu_cursor *line, int64_t x, int64_t count,
                             int64_t row) {
    const sn_gemm_step *plan = work->plan;
    int64_t y = line->at[line->rank - 1];
    int64_t corner = sn_cpu_cursor_offset(line, plan->source.strides);
    int64_t step = plan->source.strides[line->rank];
    for (int64_t index = 0; index < plan->tap_count; index++) {
        sn_tap tap = plan->taps[index];
        const float **sources = work->sources + index * plan->block_rows + row;
        if (y < tap.inside[0].first || y >= tap.inside[0].end) {
            fill_table(sources, work->addresses.zeros, 0, count);
            continue;
        }
        for (int64_t at = x, run = 1; at < x + count; at += run) {
            bool inside = at >= tap.inside[1].first && at < tap.inside[1].end;
            run = inside ? SN_MIN(x + count, tap.inside[1].end) - at : 1;
            const float *first = inside ? work->addresses.source + (corner + tap.offset + at * step)
                                        : border_source(work, corner + tap.offset, at);
            fill_table(sources + (at - x), first, step, run);
        }
    }
}

static void point_along(const float **table, const float *base, const sn_tensor *rows,
                        const sn_cpu_cursor *line, int64_t x, int64_t count) {
    int64_t step = rows->strides[line->rank];
    fill_table(table, base + sn_cpu_cursor_offset(line, rows->strides) + x * step, step, count);
}

static void point_at_rows(gemm_task *work, int64_t first, int64_t count) {
    const sn_gemm_step *plan = work->plan;
    int last = plan->output.rank - 1;
    int64_t width = plan->output.dims[last];
    sn_cpu_cursor line = sn_cpu_cursor_at(plan->output.dims, last, first / width);
    work->free_patch = work->patches;
    work->first_row = first;
    work->rounded_group = -1;
    for (int64_t row = 0, x = first % width; row < count; x = 0, sn_cpu_cursor_advance(&line)) {
        int64_t run = SN_MIN(count - row, width - x);
        point_along((const float **)work->outputs + row, work->addresses.output, &plan->output,
                    &line, x, run);
        if (work->addresses.residual != NULL) {
            point_along(work->residuals + row, work->addresses.residual, &plan->residual, &line, x,
                        run);
        }
        point_at_sources(work, &line, x, run, row);
        row += run;
    }
}

static void round_rows(gemm_task *work, int64_t rows, int64_t group) {
    work->rounded_group = group;
    const sn_gemm_step *plan = work->plan;
    const sn_gemm_kernel *kernel = work->kernel;
    size_t padding = (size_t)(kernel->bfloat_depth - plan->tap_count * plan->depth);
    for (int64_t row = 0; row < rows; row++) {
        uint16_t *to = work->rounded + row * plan->rounded_pitch;
        for (int64_t tap = 0; tap < plan->tap_count; tap++, to += plan->depth) {
            const float *from = work->sources[tap * plan->block_rows + row];
            kernel->bfloat->round(to, from + group * kernel->channels, plan->depth);
        }
        memset(to, 0, padding * sizeof *to);
    }
}

/* In fp32 the depth is taken in parts, of whole taps or of one tap's channels, summed in the
 * output. */
static void multiply_panel(const gemm_task *work, int64_t rows, int64_t group, int64_t panel) {
    const sn_gemm_step *plan = work->plan;
    const sn_panels *panels = &work->kernel->panels;
    int64_t packed_column = group * panels->padded_columns + panel * panels->width;
    sn_clamp clamp = sn_activation_clamp(&plan->activation);
    const sn_clamp *last_clamp =
        plan->activation.code != SN_CODE_NONE && clamp.suffices ? &clamp : NULL;
    sn_gemm_block block = {
        .pitch = plan->block_rows,
        .bias = work->addresses.bias + packed_column,
        .addends = work->addresses.residual != NULL ? work->residuals : NULL,
        .outputs = work->outputs,
        .column = group * panels->columns + panel * panels->width,
        .rows = rows,
        .columns = sn_panel_columns(panels, panel),
    };
    if (work->kernel->bfloat != NULL) {
        int64_t depth = work->kernel->bfloat_depth;
        const uint16_t *weights = (const uint16_t *)work->addresses.weights + packed_column * depth;
        block.clamp = last_clamp;
        work->kernel->bfloat->multiply(
            &block, &(sn_bfloat_operands){work->rounded, plan->rounded_pitch, weights, depth});
        return;
    }
    block.weights = work->addresses.weights + packed_column * plan->tap_count * plan->depth;
    int64_t taps_at_once = SN_MAX(1, BLOCK_DEPTH / plan->depth);
    int64_t depth_parts = rows > 1 ? sn_divide_up(plan->depth, BLOCK_DEPTH) : 1;
    int64_t depth_at_once = sn_divide_up(plan->depth, depth_parts);
    for (int64_t tap = 0; tap < plan->tap_count; tap += taps_at_once) {
        block.sources = work->sources + tap * plan->block_rows;
        block.taps = SN_MIN(taps_at_once, plan->tap_count - tap);
        for (int64_t k = 0; k < plan->depth; k += depth_at_once) {
            block.offset = group * work->kernel->channels + k;
            block.depth = SN_MIN(depth_at_once, plan->depth - k);
            if (tap + block.taps == plan->tap_count && k + block.depth == plan->depth) {
                block.clamp = last_clamp;
            }
            work->routines->multiply(&block);
            block.weights += block.taps * block.depth * sn_panel_width(panels, panel);
            block.bias = NULL;
            block.addends = (const float *const *)work->outputs;
        }
    }
}

/* The output column at which a panel starts, counting the panels of all groups. */
static int64_t first_column(const sn_panels *panels, int64_t panel) {
    return panel / panels->count * panels->columns + panel % panels->count * panels->width;
}

/* Rows that follow each other without a gap are taken together. */
static void activate(const gemm_task *work, int64_t rows, int64_t first, int64_t count) {
    const sn_tensor *output = &work->plan->output;
    bool dense = output->dims[0] == 1 && output->rank == 2 && output->strides[1] == count;
    for (int64_t row = 0, end = dense ? rows : 1; row < rows; row = end++) {
        while (end < rows && work->outputs[end] - work->outputs[end - 1] == count) {
            end++;
        }
        work->routines->activate(&work->plan->activation, work->outputs[row] + first,
                                 (end - row) * count);
    }
}

/* An activation that is no clamp follows in long loops, while the outputs are still cached. */
static void multiply_block(gemm_task *work, int64_t rows, sn_index_range span) {
    const sn_panels *panels = &work->kernel->panels;
    bool activates = !sn_activation_clamp(&work->plan->activation).suffices;
    int64_t activated = first_column(panels, span.first);
    for (int64_t panel = span.first; panel < span.end; panel++) {
        if (work->kernel->bfloat != NULL && panel / panels->count != work->rounded_group) {
            round_rows(work, rows, panel / panels->count);
        }
        multiply_panel(work, rows, panel / panels->count, panel % panels->count);
        int64_t done = first_column(panels, panel + 1);
        if (activates && (done - activated >= ACTIVATED_COLUMNS || panel + 1 == span.end)) {
            activate(work, rows, activated, done - activated);
            activated = done;
        }
    }
}

/* The last two blocks share what is left, as a small one would wait for its weights. */
static sn_index_range block_of(const sn_gemm_step *plan, sn_index_range rows, int64_t block) {
    int64_t whole = SN_MAX(0, plan->blocks - 2);
    int64_t first = rows.first + SN_MIN(block, whole) * plan->block_rows;
    if (block < whole) {
        return (sn_index_range){first, first + plan->block_rows};
    }
    return sn_index_range_part((sn_index_range){first, rows.end}, plan->blocks - whole,
                               block - whole);
}

static void run_piece(gemm_task *work, int64_t piece) {
    const sn_gemm_step *plan = work->plan;
    int64_t block = piece / plan->spans;
    int64_t index = block / plan->blocks;
    sn_index_range rows = block_of(plan, sn_grid_rows(&plan->grid, index), block % plan->blocks);
    if (rows.first != work->first_row) {
        point_at_rows(work, rows.first, rows.end - rows.first);
    }
    sn_index_range panels = sn_grid_columns(&plan->grid, index);
    multiply_block(work, rows.end - rows.first,
                   sn_index_range_part(panels, plan->spans, piece % plan->spans));
}

sn_gemm_addresses sn_gemm_bind(const sn_cpu_job *job) {
    const sn_gemm_kernel *kernel = job->step->kernel->state;
    return (sn_gemm_addresses){
        .source = sn_input_address(job->frame, job->step, SN_LAYER_SOURCE),
        .residual = sn_input_address(job->frame, job->step, SN_LAYER_RESIDUAL),
        .weights = sn_layer_weights(job->frame, kernel->weights),
        .bias = sn_layer_weights(job->frame, kernel->bias),
        .zeros = sn_layer_weights(job->frame, kernel->zeros),
        .output = sn_address(job->frame, &job->step->outputs[0]),
    };
}

static void run_tasks(const void *context, sn_cpu_queue *queue, int worker) {
    const sn_cpu_job *job = context;
    const sn_gemm_step *plan = job->step->state;
    float **pointers = sn_cpu_share(job->frame, job->step, plan->pointers, worker);
    gemm_task work = {
        .routines = sn_cpu_routines(job->step),
        .kernel = job->step->kernel->state,
        .plan = plan,
        .addresses = sn_gemm_bind(job),
        .outputs = pointers,
        .residuals = (const float **)pointers + plan->block_rows,
        .sources = (const float **)pointers + 2 * plan->block_rows,
        .patches = sn_cpu_share(job->frame, job->step, plan->patches, worker),
        .rounded = sn_cpu_share(job->frame, job->step, plan->rounded, worker),
        .first_row = -1,
    };
    if (work.kernel->bfloat != NULL) {
        work.kernel->bfloat->begin();
    }
    for (int64_t piece = 0; sn_cpu_take(queue, &piece);) {
        run_piece(&work, piece);
    }
    if (work.kernel->bfloat != NULL) {
        work.kernel->bfloat->end();
    }
}

snug_status sn_gemm_launch(const sn_step *step, const sn_frame *frame) {
    const sn_gemm_step *plan = step->state;
    if (plan->winograd.block_patches > 0) {
        sn_winograd_launch(step, frame);
    } else {
        sn_grid_run(&plan->grid, plan->blocks * plan->spans, run_tasks, step, frame);
    }
    return SNUG_OK;
}
