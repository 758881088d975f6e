/* ConvTranspose in one or two dimensions, as products with the same panels as Conv's.
 *
 * The outputs that share a remainder by the stride form a phase. They all take the same taps, each
 * from a neighbouring input, so no multiplication meets the zeros between the inputs. */
#include <string.h>

#include "backend/cpu/kernels/gemm.h"
#include "ops/elementwise/pointwise.h"

#define BLOCK_CELLS 96

typedef struct transposed_step {
    sn_layer_images images;
    int64_t cells[3]; /* images, down and across; a cell has at most one output of each phase */
    sn_grid grid;
    sn_activation activation;
} transposed_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    if (!sn_node_is(node, "ConvTranspose") || !sn_layer_suits(device, node)) {
        return false;
    }
    int rank = node->inputs[SN_LAYER_WEIGHTS]->type.rank;
    return (rank == 3 || rank == 4) && sn_node_int(node, "group", 1) == 1;
}

static double task_cycles(const sn_step *step, int64_t cells, int64_t panels) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    return (double)(cells + 8) * (double)(kernel->taps * (kernel->channels + 8)) *
           (double)(panels * kernel->panels.width) / 16;
}

static snug_status plan(sn_step *step) {
    transposed_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_gemm_kernel *kernel = step->kernel->state;
    state->images = sn_layer_view(step);
    state->cells[0] = state->images.output.count;
    state->cells[1] = sn_divide_up(state->images.output.height, state->images.y.stride);
    state->cells[2] = sn_divide_up(state->images.output.width, state->images.x.stride);
    state->grid = sn_layer_choose_grid(step, sn_dims_product(state->cells, 3), kernel->panels.count,
                                       task_cycles);
    state->activation = sn_node_activation(step->node);
    return SNUG_OK;
}

/* The outputs of one phase in a block of cells. */
typedef struct conv_transpose_task {
    const sn_step *step;
    sn_gemm_addresses addresses;
    sn_index_range panels;
    int64_t rows;
    int64_t cells[BLOCK_CELLS][3];
    const float *sources[BLOCK_CELLS];
    const float *residuals[BLOCK_CELLS];
    float *outputs[BLOCK_CELLS];
} conv_transpose_task;

static void point_at_outputs(conv_transpose_task *work, sn_index_range cells, int64_t phase_y,
                             int64_t phase_x) {
    const transposed_step *state = work->step->state;
    const sn_layer_images *images = &state->images;
    sn_cpu_cursor cell = sn_cpu_cursor_at(state->cells, 3, cells.first);
    work->rows = 0;
    for (int64_t index = cells.first; index < cells.end; index++, sn_cpu_cursor_advance(&cell)) {
        int64_t y = cell.at[1] * images->y.stride + phase_y;
        int64_t x = cell.at[2] * images->x.stride + phase_x;
        if (y >= images->output.height || x >= images->output.width) {
            continue;
        }
        int64_t row = work->rows++;
        memcpy(work->cells[row], cell.at, sizeof work->cells[row]);
        work->outputs[row] =
            work->addresses.output + sn_pixel_offset(&images->output, cell.at[0], y, x);
        if (work->addresses.residual != NULL) {
            work->residuals[row] =
                work->addresses.residual + sn_pixel_offset(&images->residual, cell.at[0], y, x);
        }
    }
}

/* Each row reads the input that lies this far from its cell. */
static void point_at_sources(conv_transpose_task *work, int64_t down, int64_t across) {
    const sn_image_view *source = &((const transposed_step *)work->step->state)->images.source;
    for (int64_t row = 0; row < work->rows; row++) {
        int64_t y = work->cells[row][1] + down;
        int64_t x = work->cells[row][2] + across;
        work->sources[row] =
            sn_pixel_inside(source, y, x)
                ? work->addresses.source + sn_pixel_offset(source, work->cells[row][0], y, x)
                : work->addresses.zeros;
    }
}

/* The first tap of a phase starts from the bias and the residual, and the others add to that. */
static void add_tap(const conv_transpose_task *work, int64_t tap, bool is_first) {
    const sn_gemm_kernel *kernel = work->step->kernel->state;
    const float *const *residuals = work->addresses.residual != NULL ? work->residuals : NULL;
    for (int64_t panel = work->panels.first; panel < work->panels.end; panel++) {
        int64_t column = panel * kernel->panels.width;
        int64_t start = column * kernel->taps + tap * sn_panel_width(&kernel->panels, panel);
        sn_gemm_block block = {
            .sources = work->sources,
            .taps = 1,
            .depth = kernel->channels,
            .weights = work->addresses.weights + start * kernel->channels,
            .bias = is_first ? work->addresses.bias + column : NULL,
            .addends = is_first ? residuals : (const float *const *)work->outputs,
            .outputs = work->outputs,
            .column = column,
            .rows = work->rows,
            .columns = sn_panel_columns(&kernel->panels, panel),
        };
        sn_cpu_routines(work->step)->multiply(&block);
    }
}

static void run_phase(conv_transpose_task *work, int64_t phase_y, int64_t phase_x) {
    const sn_gemm_kernel *kernel = work->step->kernel->state;
    const transposed_step *state = work->step->state;
    const sn_window_axis *y = &state->images.y;
    const sn_window_axis *x = &state->images.x;
    bool is_first = true;
    for (int64_t tap = 0; tap < kernel->taps; tap++) {
        int64_t down = phase_y + y->pad_begin - tap / x->kernel * y->dilation;
        int64_t across = phase_x + x->pad_begin - tap % x->kernel * x->dilation;
        if (down % y->stride == 0 && across % x->stride == 0) {
            point_at_sources(work, down / y->stride, across / x->stride);
            add_tap(work, tap, is_first);
            is_first = false;
        }
    }
    if (is_first) { /* no tap reaches this phase, which still needs its bias */
        point_at_sources(work, state->images.source.height, 0);
        add_tap(work, 0, true);
    }
    int64_t first = work->panels.first * kernel->panels.width;
    int64_t end = SN_MIN(work->panels.end * kernel->panels.width, kernel->panels.columns);
    for (int64_t row = 0; row < work->rows && state->activation.code != SN_CODE_NONE; row++) {
        sn_cpu_routines(work->step)
            ->activate(&state->activation, work->outputs[row] + first, end - first);
    }
}

static void run_block(conv_transpose_task *work, sn_index_range cells) {
    const sn_layer_images *images = &((const transposed_step *)work->step->state)->images;
    for (int64_t y = 0; y < SN_MIN(images->y.stride, images->output.height); y++) {
        for (int64_t x = 0; x < SN_MIN(images->x.stride, images->output.width); x++) {
            point_at_outputs(work, cells, y, x);
            if (work->rows > 0) {
                run_phase(work, y, x);
            }
        }
    }
}

static void run_tasks(const void *context, sn_cpu_queue *queue, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const transposed_step *state = job->step->state;
    conv_transpose_task work = {.step = job->step, .addresses = sn_gemm_bind(job)};
    for (int64_t index = 0; sn_cpu_take(queue, &index);) {
        sn_index_range cells = sn_grid_rows(&state->grid, index);
        work.panels = sn_grid_columns(&state->grid, index);
        for (int64_t first = cells.first; first < cells.end; first += BLOCK_CELLS) {
            run_block(&work, (sn_index_range){first, SN_MIN(first + BLOCK_CELLS, cells.end)});
        }
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_grid_run(&((const transposed_step *)step->state)->grid, 1, run_tasks, step, frame);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_conv_transpose = {
    .name = "transposed",
    .accepts = accepts,
    .prepare = sn_gemm_prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
