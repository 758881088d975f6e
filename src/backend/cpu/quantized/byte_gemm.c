/* QuantizedConv and QuantizedLinear as a GEMM. A thread packs the windows of a block of pixels into
 * rows, and then multiplies those by one span of columns after another. */
#include <stdlib.h>

#include "backend/cpu/quantized/byte_layer.h"

/* A block's packed rows stay in the second cache, and the sums of a span in the first. */
#define BLOCK_BYTES (256 << 10)
#define MOST_BLOCK_ROWS 72
#define LEAST_BLOCK_ROWS 12

/* With more excess weights than one in so many, products of 16 bits are faster. */
#define WEIGHTS_PER_EXCESS 96

typedef struct byte_gemm_kernel {
    const sn_byte_gemm_routines *gemm;
    sn_byte_columns columns;
    int64_t channels; /* of the source, in one group */
    int64_t words;    /* of a packed row */
    bool has_weight_zeros;
    int64_t excess_count;
    size_t panels, column_sums, weight_zeros; /* offsets in the weights */
    /* Offsets from the panels: the excess weights, and where each panel's start and the last end.
     */
    size_t excess, excess_starts;
} byte_gemm_kernel;

typedef struct byte_gemm_step {
    sn_layer_images images;
    sn_quantized_epilogue stages;
    int64_t rows, blocks, spans;
    int workers;
    sn_share packed, sums, row_sums;
} byte_gemm_step;

/* ONNX's order is [channel][tap], and that of a packed row [tap][channel]. */
static void order_column(const sn_kernel *kernel, int64_t column, int8_t *to) {
    const sn_weight_column from = sn_weight_column_of(kernel->node, column);
    int64_t channels = ((const byte_gemm_kernel *)kernel->state)->channels;
    int64_t taps = from.depth / channels;
    for (int64_t tap = 0; tap < taps; tap++) {
        for (int64_t channel = 0; channel < channels; channel++) {
            *to++ = (int8_t)(from.bytes[channel * taps + tap] ^ from.flip);
        }
    }
}

/* True if two inputs times these weights could sum to more than 16 bits hold. */
static bool saturates(const int8_t *pair) {
    return abs(pair[0] + pair[1]) > INT16_MAX / UINT8_MAX;
}

/* `ordered` has room for a column in whole words, and is zero beyond its depth. */
static void choose_routines(sn_kernel *kernel, int64_t depth, int8_t *ordered) {
    byte_gemm_kernel *state = kernel->state;
    const sn_byte_routines *routines = sn_cpu(kernel->device)->bytes;
    int64_t columns = state->columns.groups * state->columns.count;
    int64_t most = depth <= UINT16_MAX ? columns * depth / WEIGHTS_PER_EXCESS : 0;
    int64_t count = 0;
    for (int64_t column = 0; !routines->has_vnni && column < columns && count <= most; column++) {
        order_column(kernel, column, ordered);
        for (int64_t k = 0; k < depth; k += 2) {
            count += saturates(ordered + k);
        }
    }
    state->gemm = count <= most ? &routines->bytes : &routines->shorts;
    state->excess_count = count <= most ? count : 0;
    state->words = sn_divide_up(depth, state->gemm->word_depth);
}

static snug_status pack_panels(sn_kernel *kernel, sn_weights *image, int8_t *ordered) {
    byte_gemm_kernel *state = kernel->state;
    const sn_byte_columns *columns = &state->columns;
    int64_t width = sn_cpu(kernel->device)->bytes->panel_columns;
    int64_t word_depth = state->gemm->word_depth;
    int64_t depth = state->words * word_depth;
    size_t panel_bytes = (size_t)(columns->groups * columns->pitch * depth);
    size_t starts_bytes = (size_t)(columns->groups * columns->pitch / width + 1) * sizeof(int64_t);
    size_t excess_bytes = (size_t)state->excess_count * sizeof(sn_excess_weight);
    void *memory = NULL;
    SN_TRY(image->add(image, panel_bytes + starts_bytes + excess_bytes, &state->panels, &memory));
    state->excess_starts = panel_bytes;
    state->excess = state->excess_starts + starts_bytes;
    int64_t *starts = (int64_t *)((char *)memory + panel_bytes);
    sn_excess_weight *excess = (sn_excess_weight *)((char *)starts + starts_bytes);
    for (int64_t column = 0, taken = 0; column < columns->groups * columns->count; column++) {
        int64_t at = sn_padded_column(columns, column);
        int64_t within = at % width;
        order_column(kernel, column, ordered);
        for (int64_t k = 0; k < depth && taken < state->excess_count; k += 2) {
            if (saturates(ordered + k)) {
                excess[taken++] = (sn_excess_weight){(uint16_t)k, (uint8_t)within, ordered[k]};
                ordered[k] = 0;
            }
        }
        starts[at / width + 1] = taken;
        int8_t *to = (int8_t *)memory + (at - within) * depth + within * word_depth;
        for (int64_t k = 0; k < depth; k++) {
            to[(k & -word_depth) * width + (k & (word_depth - 1))] = ordered[k];
        }
        state->has_weight_zeros |= sn_weight_column_of(kernel->node, column).zero != 0;
    }
    return SNUG_OK;
}

static snug_status pack_weights(sn_kernel *kernel, sn_weights *image, int64_t depth) {
    int8_t *ordered = sn_alloc((size_t)depth + sizeof(uint32_t), 1);
    if (ordered == NULL) {
        return sn_fail_host_memory();
    }
    choose_routines(kernel, depth, ordered);
    snug_status status = pack_panels(kernel, image, ordered);
    sn_free(ordered);
    return status;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    byte_gemm_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_type *weights = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    state->channels = weights->dims[1];
    SN_TRY(sn_byte_layer_prepare(kernel, image, sn_node_int(kernel->node, "group", 1),
                                 sn_cpu(kernel->device)->bytes->panel_columns, &state->columns));
    SN_TRY(pack_weights(kernel, image, sn_type_count(weights) / weights->dims[0]));
    SN_TRY(sn_pack_column_numbers(kernel, image, &state->columns, sn_centred_column_sum,
                                  &state->column_sums));
    return state->has_weight_zeros
               ? sn_pack_column_numbers(kernel, image, &state->columns, sn_column_zero_point,
                                        &state->weight_zeros)
               : SNUG_OK;
}

static snug_status plan(sn_step *step) {
    const byte_gemm_kernel *kernel = step->kernel->state;
    byte_gemm_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->images = sn_byte_layer_view(step);
    state->stages = sn_node_quantized_epilogue(step->node);
    const sn_image_view *output = &state->images.output;
    state->rows = output->count * output->height * output->width;
    int64_t fitting = BLOCK_BYTES / (int64_t)sizeof(uint32_t) / kernel->words;
    state->blocks =
        sn_divide_up(state->rows, SN_MAX(LEAST_BLOCK_ROWS, SN_MIN(fitting, MOST_BLOCK_ROWS)));
    int64_t even = sn_round_up(state->blocks, step->kernel->device->threads);
    state->blocks = state->rows / even >= 4 * LEAST_BLOCK_ROWS ? even : state->blocks;
    state->spans = sn_divide_up(kernel->columns.count, SN_SPAN_COLUMNS);
    int64_t height = sn_divide_up(state->rows, state->blocks);
    double cycles = (double)(height + 4) * (double)(kernel->words + 8) * SN_SPAN_COLUMNS / 16;
    state->workers = sn_cpu_workers(step->kernel->device,
                                    kernel->columns.groups * state->blocks * state->spans, cycles);
    SN_TRY(sn_cpu_add_workspace(step, state->workers, height * kernel->words, sizeof(uint32_t),
                                &state->packed));
    SN_TRY(sn_cpu_add_workspace(step, state->workers, height * SN_SPAN_COLUMNS, sizeof(int32_t),
                                &state->sums));
    return sn_cpu_add_workspace(step, state->workers, kernel->has_weight_zeros ? height : 0,
                                sizeof(int32_t), &state->row_sums);
}

typedef struct packed_block {
    int64_t index; /* counts blocks, and within them groups */
    int64_t group;
    sn_index_range pixels;
    uint32_t *room;
    const uint32_t *rows;
    int32_t *row_sums;
} packed_block;

static void pack_block(const sn_byte_launch *launch, int64_t index, packed_block *block) {
    const byte_gemm_kernel *kernel = launch->step->kernel->state;
    const byte_gemm_step *state = launch->step->state;
    block->index = index;
    block->group = index % kernel->columns.groups;
    block->pixels = sn_index_range_part((sn_index_range){0, state->rows}, state->blocks,
                                        index / kernel->columns.groups);
    sn_byte_windows windows = launch->windows;
    windows.channels = kernel->channels;
    windows.source += block->group * kernel->channels;
    block->rows =
        kernel->gemm->pack(&windows, block->pixels.first, block->pixels.end - block->pixels.first,
                           block->room, kernel->words, block->row_sums);
}

static void multiply_span(const sn_byte_launch *launch, const packed_block *block, int64_t column,
                          int32_t *sums) {
    const byte_gemm_kernel *kernel = launch->step->kernel->state;
    const sn_byte_routines *routines = launch->routines;
    const char *weights = launch->frame->bases[SN_SPACE_WEIGHTS];
    int64_t at = block->group * kernel->columns.pitch + column;
    const sn_sums span = {
        .sums = sums,
        .pitch = SN_MIN(SN_SPAN_COLUMNS, kernel->columns.pitch - column),
        .rows = block->pixels.end - block->pixels.first,
        .columns = SN_MIN(SN_SPAN_COLUMNS, kernel->columns.count - column),
        .column_sums = (const int32_t *)(weights + kernel->column_sums) + at,
        .weight_zeros = kernel->has_weight_zeros
                            ? (const int32_t *)(weights + kernel->weight_zeros) + at
                            : NULL,
        .row_sums = block->row_sums,
    };
    const char *panels = weights + kernel->panels;
    const int64_t *starts =
        (const int64_t *)(panels + kernel->excess_starts) + at / routines->panel_columns;
    int64_t depth = kernel->words * kernel->gemm->word_depth;
    int64_t step = 0;
    const char *floats =
        sn_byte_layer_floats(launch, block->pixels.first, block->group, column, &step);
    for (int64_t within = 0; within < span.pitch; within += routines->panel_columns, starts++) {
        kernel->gemm->multiply(&(sn_byte_product){
            .rows = block->rows,
            .count = span.rows,
            .words = kernel->words,
            .panel = panels + (at + within) * depth,
            .excess = (const sn_excess_weight *)(panels + kernel->excess) + starts[0],
            .excess_count = starts[1] - starts[0],
            .sums = sums + within,
            .pitch = span.pitch,
            .ahead = floats != NULL ? (uintptr_t)floats + (size_t)within * sizeof(float) : 0,
            .ahead_step = (uintptr_t)step,
        });
    }
    sn_byte_layer_finish(launch, block->pixels.first, block->group, column, span);
}

static void run_pieces(const void *context, sn_cpu_queue *queue, int worker) {
    const sn_byte_launch *launch = context;
    const byte_gemm_step *state = launch->step->state;
    packed_block block = {
        .index = -1,
        .room = sn_cpu_share(launch->frame, launch->step, state->packed, worker),
        .row_sums = sn_cpu_share(launch->frame, launch->step, state->row_sums, worker),
    };
    int32_t *sums = sn_cpu_share(launch->frame, launch->step, state->sums, worker);
    for (int64_t piece = 0; sn_cpu_take(queue, &piece);) {
        if (piece / state->spans != block.index) {
            pack_block(launch, piece / state->spans, &block);
        }
        multiply_span(launch, &block, piece % state->spans * SN_SPAN_COLUMNS, sums);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const byte_gemm_kernel *kernel = step->kernel->state;
    const byte_gemm_step *state = step->state;
    const sn_byte_launch bound =
        sn_byte_layer_bind(step, frame, &kernel->columns, &state->images, &state->stages);
    sn_cpu_share_out(frame->device, state->workers,
                     kernel->columns.groups * state->blocks * state->spans, run_pieces, &bound);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_byte_gemm = {
    .name = "int8 gemm",
    .accepts = sn_byte_layer_suits,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_byte_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
