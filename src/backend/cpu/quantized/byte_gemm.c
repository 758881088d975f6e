/* QuantizedConv and QuantizedLinear as a GEMM. A thread packs the windows of a block of pixels into
 * rows, and then multiplies those by one span of columns after another. */
#include "backend/cpu/quantized/byte_layer.h"

/* A block's packed rows stay in the second cache, and the sums of a span in the first. */
#define BLOCK_BYTES (256 << 10)
#define MOST_BLOCK_ROWS 72
#define LEAST_BLOCK_ROWS 12

typedef struct byte_gemm_kernel {
    sn_byte_columns columns;
    int64_t channels; /* of the source, in one group */
    int64_t words;    /* of a packed row */
    bool has_weight_zeros;
    size_t panels, column_sums, weight_zeros; /* offsets in the weights */
} byte_gemm_kernel;

typedef struct byte_gemm_step {
    sn_layer_images images;
    sn_quantized_epilogue stages;
    int64_t rows, blocks, spans;
    int workers;
    sn_share packed, sums, row_sums;
} byte_gemm_step;

/* ONNX's order is [channel][tap], and that of a packed row [tap][channel]. */
static void pack_column(const byte_gemm_kernel *state, const sn_byte_routines *routines,
                        sn_weight_column from, int8_t *to) {
    int64_t taps = from.depth / state->channels;
    int64_t last = routines->word_depth - 1;
    for (int64_t tap = 0, k = 0; tap < taps; tap++) {
        for (int64_t channel = 0; channel < state->channels; channel++, k++) {
            to[(k & ~last) * routines->panel_columns + (k & last)] =
                (int8_t)(from.bytes[channel * taps + tap] ^ from.flip);
        }
    }
}

/* Where a column, counted through all groups, lies among the padded ones. */
static int64_t padded_place(const sn_byte_columns *columns, int64_t column) {
    return column / columns->count * columns->pitch + column % columns->count;
}

static snug_status pack_numbers(const sn_kernel *kernel, sn_weights *image,
                                int32_t (*number_of)(sn_weight_column), size_t *offset) {
    const sn_byte_columns *columns = &((const byte_gemm_kernel *)kernel->state)->columns;
    void *numbers = NULL;
    SN_TRY(image->add(image, (size_t)(columns->groups * columns->pitch) * sizeof(int32_t), offset,
                      &numbers));
    for (int64_t i = 0; i < columns->groups * columns->count; i++) {
        ((int32_t *)numbers)[padded_place(columns, i)] =
            number_of(sn_weight_column_of(kernel->node, i));
    }
    return SNUG_OK;
}

static snug_status pack_weights(sn_kernel *kernel, sn_weights *image) {
    byte_gemm_kernel *state = kernel->state;
    const sn_byte_routines *routines = sn_cpu(kernel->device)->bytes;
    const sn_byte_columns *columns = &state->columns;
    int64_t depth = state->words * routines->word_depth;
    void *panels = NULL;
    SN_TRY(image->add(image, (size_t)(columns->groups * columns->pitch * depth), &state->panels,
                      &panels));
    for (int64_t i = 0; i < columns->groups * columns->count; i++) {
        const sn_weight_column column = sn_weight_column_of(kernel->node, i);
        int64_t at = padded_place(columns, i);
        int64_t within = at % routines->panel_columns;
        pack_column(state, routines, column,
                    (int8_t *)panels + (at - within) * depth + within * routines->word_depth);
        state->has_weight_zeros |= column.zero != 0;
    }
    SN_TRY(pack_numbers(kernel, image, sn_centred_column_sum, &state->column_sums));
    return state->has_weight_zeros
               ? pack_numbers(kernel, image, sn_column_zero_point, &state->weight_zeros)
               : SNUG_OK;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    byte_gemm_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_byte_routines *routines = sn_cpu(kernel->device)->bytes;
    const sn_type *weights = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    state->channels = weights->dims[1];
    state->words = sn_divide_up(sn_type_count(weights) / weights->dims[0], routines->word_depth);
    SN_TRY(sn_byte_layer_prepare(kernel, image, sn_node_int(kernel->node, "group", 1),
                                 routines->panel_columns, &state->columns));
    return pack_weights(kernel, image);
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
    uint32_t *rows;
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
    launch->routines->pack(&windows, block->pixels.first, block->pixels.end - block->pixels.first,
                           block->rows, kernel->words, block->row_sums);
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
    const int8_t *panels = (const int8_t *)(weights + kernel->panels);
    for (int64_t within = 0; within < span.pitch; within += routines->panel_columns) {
        routines->multiply(block->rows, span.rows, kernel->words,
                           panels + (at + within) * kernel->words * routines->word_depth,
                           sums + within, span.pitch);
    }
    sn_byte_layer_finish(launch, block->pixels.first, block->group, column, span);
}

static void run_pieces(const void *context, sn_cpu_queue *queue, int worker) {
    const sn_byte_launch *launch = context;
    const byte_gemm_step *state = launch->step->state;
    packed_block block = {
        .index = -1,
        .rows = sn_cpu_share(launch->frame, launch->step, state->packed, worker),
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
