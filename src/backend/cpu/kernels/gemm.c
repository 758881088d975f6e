/* Packing the weights of a Conv or a Linear, and planning its GEMM. */
#include "backend/cpu/kernels/gemm.h"

#include <string.h>

#include "ops/conv/window.h"
#include "ops/element.h"
#include "ops/elementwise/pointwise.h"

/* Rows that share one pass over the weights. A few more are kept together to save a pass. */
#define BLOCK_ROWS 96
#define MOST_BLOCK_ROWS 256

/* Of a thread's task; and the columns that an activation needs for a loop of its own. */
#define MOST_PIECES 64
#define LEAST_ACTIVATED 64

/* What an output costs, in floats read, if it must move to another core's cache. */
#define CROSSING_FLOATS 6

/* With fewer channels, following a pointer for each pixel costs more than copying patches. */
#define FEW_CHANNELS 16

/* With less depth or fewer columns, a bf16 GEMM would be mostly padding. */
#define LEAST_BFLOAT_SIZE 16

static bool accepts(const sn_device *device, const sn_node *node) {
    bool is_conv = sn_node_is(node, "Conv");
    if ((!is_conv && !sn_node_is(node, "Linear")) || !sn_layer_suits(device, node)) {
        return false;
    }
    const sn_type *weights = &node->inputs[SN_LAYER_WEIGHTS]->type;
    int64_t groups = sn_node_int(node, "group", 1);
    return weights->rank >= 2 + is_conv && weights->rank <= 2 + SN_GEMM_SPATIAL_RANK &&
           groups > 0 && weights->dims[0] % groups == 0;
}

/* ONNX's weights are [column][channel][tap], with the first two swapped for ConvTranspose. A panel
 * is [tap][channel][column]. */
static void pack_group(const sn_kernel *owner, float *packed, const float *weights) {
    const sn_gemm_kernel *kernel = owner->state;
    bool transposed = sn_node_is(owner->node, "ConvTranspose");
    int64_t depth = kernel->taps * kernel->channels;
    for (int64_t panel = 0; panel < kernel->panels.count; panel++) {
        int64_t start = panel * kernel->panels.width * depth;
        int64_t width = sn_panel_width(&kernel->panels, panel);
        sn_tensor to = {
            .data = packed + start,
            .dtype = SNUG_FLOAT32,
            .rank = 3,
            .dims = {sn_panel_columns(&kernel->panels, panel), kernel->channels, kernel->taps},
            .strides = {1, width, width * kernel->channels},
        };
        sn_tensor from = to;
        from.strides[0] = transposed ? kernel->taps : depth;
        from.strides[1] = transposed ? kernel->taps * kernel->panels.columns : kernel->taps;
        from.strides[2] = 1;
        from.data = (void *)(weights + panel * kernel->panels.width * from.strides[0]);
        sn_cpu_copy(owner->device, &to, &from);
    }
}

static void pack_bfloat_group(const sn_gemm_kernel *kernel, uint16_t *packed,
                              const float *weights) {
    for (int64_t column = 0; column < kernel->panels.columns; column++) {
        int64_t within = column % SN_BFLOAT_TILE;
        uint16_t *pairs = packed + (column - within) * kernel->bfloat_depth + within * 2;
        for (int64_t tap = 0, k = 0; tap < kernel->taps; tap++) {
            const float *from = weights + column * kernel->channels * kernel->taps + tap;
            for (int64_t channel = 0; channel < kernel->channels; channel++, k++) {
                pairs[(k & ~1) * SN_BFLOAT_TILE + (k & 1)] =
                    sn_bfloat_from_float(from[channel * kernel->taps]);
            }
        }
    }
}

static snug_status pack(sn_kernel *kernel, sn_weights *image) {
    sn_gemm_kernel *state = kernel->state;
    const float *weights = sn_layer_constant(kernel->node, SN_LAYER_WEIGHTS);
    const float *bias = sn_layer_constant(kernel->node, SN_LAYER_BIAS);
    int64_t depth = state->taps * state->channels;
    int64_t columns = state->panels.columns;
    int64_t padded = state->panels.padded_columns;
    float *floats = NULL;
    SN_TRY(sn_layer_add_floats(image, state->groups, padded, &state->bias, &floats));
    for (int64_t group = 0; group < state->groups && bias != NULL; group++) {
        memcpy(floats + group * padded, bias + group * columns, (size_t)columns * sizeof *bias);
    }
    int64_t length = state->bfloat != NULL ? state->bfloat_depth / 2 : depth;
    SN_TRY(sn_layer_add_floats(image, state->groups * padded, length, &state->weights, &floats));
    for (int64_t group = 0; group < state->groups; group++) {
        float *packed = floats + group * padded * length;
        if (state->bfloat != NULL) {
            pack_bfloat_group(state, (uint16_t *)packed, weights + group * columns * depth);
        } else {
            pack_group(kernel, packed, weights + group * columns * depth);
        }
    }
    return SNUG_OK;
}

static void consider_bfloat(const sn_kernel *owner, sn_gemm_kernel *kernel) {
    int64_t depth = kernel->taps * kernel->channels;
    int64_t columns = kernel->panels.columns;
    if (owner->precision != SNUG_PRECISION_BF16 || owner->node->fp32_required ||
        SN_MIN(depth, columns) < LEAST_BFLOAT_SIZE) {
        return;
    }
    int64_t count = sn_divide_up(columns, SN_BFLOAT_TILE);
    kernel->bfloat = sn_cpu(owner->device)->bfloat;
    kernel->bfloat_depth = sn_divide_up(depth, SN_BFLOAT_TILE) * SN_BFLOAT_TILE;
    kernel->panels = (sn_panels){columns, count * SN_BFLOAT_TILE, SN_BFLOAT_TILE, count};
}

snug_status sn_gemm_prepare(sn_kernel *kernel, sn_weights *image) {
    sn_gemm_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    sn_layer_declare(kernel);
    const sn_type *type = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    state->groups = sn_node_int(kernel->node, "group", 1);
    bool transposed = sn_node_is(kernel->node, "ConvTranspose");
    state->channels = type->dims[transposed ? 0 : 1];
    state->taps = sn_dims_product(type->dims + 2, type->rank - 2);
    state->panels = sn_cut_panels(sn_cpu(kernel->device)->routines,
                                  type->dims[transposed ? 1 : 0] / state->groups);
    if (!transposed) {
        consider_bfloat(kernel, state);
        state->has_handmade_filter =
            state->taps > 1 &&
            sn_has_handmade_filter(sn_layer_constant(kernel->node, SN_LAYER_WEIGHTS), type->dims[0],
                                   state->channels * state->taps);
    }
    if (type->rank > 2) {
        float *zeros = NULL;
        SN_TRY(sn_layer_add_floats(image, SN_MAX(state->groups, type->dims[type->rank - 1]),
                                   state->channels, &state->zeros, &zeros));
    }
    return pack(kernel, image);
}

static void set_rows(const sn_step *step, int channel_axis, sn_gemm_step *state) {
    unsigned axes = ~(1u << channel_axis);
    state->output = sn_tensor_pick_axes(&step->outputs[0].tensor, axes);
    state->source = sn_tensor_pick_axes(&step->inputs[SN_LAYER_SOURCE].tensor, axes);
    state->residual = sn_step_has_input(step, SN_LAYER_RESIDUAL)
                          ? sn_tensor_pick_axes(&step->inputs[SN_LAYER_RESIDUAL].tensor, axes)
                          : state->output;
}

/* For a single tap that never meets the padding, the rows need not keep their axes. */
static void collapse_rows(sn_gemm_step *state) {
    memcpy(state->source.dims, state->output.dims, sizeof state->source.dims);
    sn_tensor rows[] = {state->output, state->source, state->residual};
    sn_tensors_collapse(rows, SN_COUNT_OF(rows));
    for (size_t index = 0; index < SN_COUNT_OF(rows); index++) {
        sn_tensor_raise_rank(&rows[index], 2);
    }
    state->output = rows[0];
    state->source = rows[1];
    state->residual = rows[2];
    state->taps[0] = (sn_tap){.inside = {{0, INT64_MAX}, {0, INT64_MAX}}};
}

/* The outputs for which `extent` inputs from output * stride + shift lie within `size`. */
static sn_index_range span_inside(int64_t size, int64_t stride, int64_t shift, int64_t extent) {
    int64_t room = size - extent - shift;
    return (sn_index_range){sn_divide_up(SN_MAX(0, -shift), stride),
                            room < 0 ? 0 : room / stride + 1};
}

/* On entry, state->source is still the source itself. */
static void set_taps(const sn_window *window, sn_gemm_step *state) {
    int64_t counts[SN_GEMM_SPATIAL_RANK] = {window->kernel[0], window->kernel[1]};
    counts[window->rank - 1] /= state->merged_pixels;
    sn_cpu_cursor cursor = sn_cpu_cursor_at(counts, window->rank, 0);
    for (int64_t index = 0; index < state->tap_count; index++, sn_cpu_cursor_advance(&cursor)) {
        sn_tap *tap = &state->taps[index];
        tap->inside[0] = (sn_index_range){0, INT64_MAX};
        for (int axis = 0; axis < window->rank; axis++) {
            int64_t shift = cursor.at[axis] * window->dilations[axis] - window->pads_begin[axis];
            int64_t extent = axis == window->rank - 1 ? state->merged_pixels : 1;
            tap->offset += shift * state->source.strides[1 + axis];
            tap->inside[SN_GEMM_SPATIAL_RANK - window->rank + axis] =
                span_inside(state->source.dims[1 + axis], window->strides[axis], shift, extent);
        }
    }
    for (int axis = 0; axis < window->rank; axis++) {
        state->source.strides[1 + axis] *= window->strides[axis];
    }
}

static bool is_padded(const sn_window *window, int axis) {
    return window->pads_begin[axis] > 0 || window->pads_end[axis] > 0;
}

/* Returns whether patches are needed. */
static bool set_window(const sn_step *step, sn_gemm_step *state) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    const sn_tensor *source = &step->inputs[SN_LAYER_SOURCE].tensor;
    sn_window window = sn_node_window(step->node, source, &step->inputs[SN_LAYER_WEIGHTS].tensor);
    int x = window.rank - 1;
    if (kernel->groups == 1 && window.dilations[x] == 1 &&
        source->strides[2 + x] == kernel->channels &&
        (kernel->channels < FEW_CHANNELS || !is_padded(&window, x))) {
        state->merged_pixels = window.kernel[x];
        state->depth *= window.kernel[x];
        state->tap_count /= window.kernel[x];
    }
    state->source_width = source->dims[2 + x];
    state->pixel_stride = window.strides[x];
    state->left_pad = window.pads_begin[x];
    set_rows(step, 1, state);
    set_taps(&window, state);
    if (state->tap_count == 1 && !is_padded(&window, 0) && !is_padded(&window, x)) {
        collapse_rows(state);
    }
    return state->merged_pixels > 1 && is_padded(&window, x);
}

/* Splitting the rows makes every thread read all the weights, and splitting the columns, all the
 * source. Other kernels split the rows, so outputs that are split by columns change cores. */
static double task_cycles(const sn_step *step, int64_t rows, int64_t panels) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    double depth = (double)(kernel->taps * kernel->channels);
    double columns = (double)(panels * kernel->panels.width);
    if (kernel->bfloat != NULL) {
        /* Every task rounds its own rows. */
        return (double)rows * ((depth + 64) * columns / 128 + depth / 4) + depth * columns / 4;
    }
    double floats =
        depth * columns + (double)rows * (double)(kernel->channels * kernel->groups) * 2;
    if (panels < kernel->groups * kernel->panels.count) {
        floats += (double)rows * columns * CROSSING_FLOATS;
    }
    return (double)rows * (depth + 4) * columns / 16 + floats / 2;
}

/* An odd number of cache lines between the rows spreads them over the cache's sets. */
static snug_status plan_bfloat(sn_step *step, int workers, sn_gemm_step *state) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    step->variant = "product bf16";
    state->rounded_pitch = kernel->bfloat_depth | SN_BFLOAT_TILE;
    int64_t rows = sn_divide_up(state->block_rows, SN_BFLOAT_TILE) * SN_BFLOAT_TILE;
    return sn_cpu_add_workspace(step, workers, state->rounded_pitch,
                                (size_t)rows * sizeof(uint16_t), &state->rounded);
}

static void cut_tasks(const sn_gemm_kernel *kernel, sn_gemm_step *state) {
    const sn_grid *grid = &state->grid;
    int64_t rows = sn_divide_up(grid->rows, grid->row_parts);
    state->block_rows = rows <= MOST_BLOCK_ROWS ? rows : BLOCK_ROWS;
    state->blocks = sn_divide_up(rows, state->block_rows);
    state->spans = 1;
    if (sn_grid_tasks(grid) > 1) {
        bool activates = !sn_activation_clamp(&state->activation).suffices;
        int64_t narrowest = activates ? sn_divide_up(LEAST_ACTIVATED, kernel->panels.width) : 1;
        double pieces = SN_MIN(grid->task_cycles / SN_LEAST_PIECE_CYCLES, MOST_PIECES);
        int64_t most = grid->columns / grid->column_parts / narrowest;
        state->spans = SN_MAX(1, SN_MIN((int64_t)pieces / state->blocks, most));
    }
}

static snug_status plan(sn_step *step) {
    const sn_gemm_kernel *kernel = step->kernel->state;
    sn_gemm_step *state =
        sn_cpu_step_state(step, sizeof *state + (size_t)kernel->taps * sizeof(sn_tap));
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->depth = kernel->channels;
    state->tap_count = kernel->taps;
    state->merged_pixels = 1;
    state->activation = sn_node_activation(step->node);
    bool needs_patches = false;
    if (sn_node_is(step->node, "Linear")) {
        set_rows(step, step->outputs[0].tensor.rank - 1, state);
        collapse_rows(state);
    } else {
        needs_patches = set_window(step, state);
    }
    state->grid = sn_layer_choose_grid(step, sn_tensor_count(&state->output),
                                       kernel->groups * kernel->panels.count, task_cycles);
    if (kernel->taps > 1 && kernel->bfloat == NULL) {
        SN_TRY(sn_winograd_plan(step, state->grid.task_cycles, &state->winograd));
    }
    if (state->winograd.block_patches > 0) {
        return SNUG_OK;
    }
    cut_tasks(kernel, state);
    int workers = sn_grid_tasks(&state->grid);
    if (kernel->bfloat != NULL) {
        SN_TRY(plan_bfloat(step, workers, state));
    }
    int64_t patch_floats = needs_patches ? state->block_rows * state->tap_count * state->depth : 0;
    SN_TRY(sn_cpu_add_workspace(step, workers, (state->tap_count + 2) * state->block_rows,
                                sizeof(float *), &state->pointers));
    return sn_cpu_add_workspace(step, workers, patch_floats, sizeof(float), &state->patches);
}

const sn_kernel_class sn_cpu_gemm = {
    .name = "product",
    .accepts = accepts,
    .prepare = sn_gemm_prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = sn_gemm_launch,
};
