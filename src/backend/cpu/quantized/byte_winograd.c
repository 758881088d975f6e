/* QuantizedConv of 3x3 with a stride of 1, by Winograd's method in whole numbers: a tile of 2x2
 * outputs takes 16 products of 16 bits for each pair of channels, instead of 36. The sums are
 * exactly those of the GEMM. With VNNI, products of bytes are twice as fast, and nothing is gained.
 *
 * A thread transforms the inputs of a block of tiles into 16 planes. The weights stay at one byte,
 * and it transforms them a panel and four planes at a time. */
#include "backend/cpu/quantized/byte_layer.h"

#define SIDE SN_BYTE_TILE_INPUTS
#define PLANES (SIDE * SIDE)
#define TAPS 9

/* Four times a sum must fit 32 bits. */
#define MOST_CHANNELS (INT32_MAX / (4 * TAPS * UINT8_MAX * 128))

/* A block has tiles enough to repay the transform of the weights. */
#define MOST_BLOCK_TILES 56

/* Keeps the planes from competing for the same places in the cache. */
#define PLANE_GAP_WORDS 16

typedef struct byte_winograd_kernel {
    sn_byte_columns columns;
    int64_t words; /* pairs of channels */
    size_t panels, column_sums;
} byte_winograd_kernel;

typedef struct byte_winograd_step {
    sn_layer_images images;
    sn_quantized_epilogue stages;
    int64_t tiles[3]; /* images, down and across */
    int64_t blocks, spans;
    int64_t block_tiles;
    int64_t input_plane, product_plane; /* in words */
    int workers;
    sn_share inputs, weights, products, sums;
} byte_winograd_step;

static bool all_ones(const sn_node *node, const char *name) {
    size_t count = 0;
    const int64_t *numbers = sn_node_ints(node, name, &count);
    bool ones = true;
    for (size_t i = 0; i < count; i++) {
        ones &= numbers[i] == 1;
    }
    return ones;
}

static bool accepts(const sn_device *device, const sn_node *node) {
    if (!sn_byte_layer_suits(device, node) || sn_cpu(device)->bytes->has_vnni) {
        return false;
    }
    const sn_type *type = &node->inputs[SN_LAYER_WEIGHTS]->type;
    const int64_t *dims = type->dims;
    bool suits = type->rank == 4 && dims[2] == 3 && dims[3] == 3 && dims[1] % 2 == 0 &&
                 dims[1] >= SN_BYTE_TILE_CHANNELS && dims[1] <= MOST_CHANNELS &&
                 sn_node_int(node, "group", 1) == 1 && all_ones(node, "strides") &&
                 all_ones(node, "dilations");
    for (int64_t column = 0; suits && column < dims[0]; column++) {
        suits = sn_weight_column_of(node, column).zero == 0;
    }
    return suits;
}

static void pack_column(const sn_byte_routines *routines, sn_weight_column from, int64_t within,
                        int8_t *panel) {
    int64_t lanes = routines->lanes;
    int8_t *to = panel + (within / lanes * TAPS * lanes + within % lanes) * 2;
    for (int64_t channel = 0; channel < from.depth / TAPS; channel++) {
        for (int64_t tap = 0; tap < TAPS; tap++) {
            to[(channel / 2 * TAPS * routines->panel_columns + tap * lanes) * 2 + channel % 2] =
                (int8_t)(from.bytes[channel * TAPS + tap] ^ from.flip);
        }
    }
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    byte_winograd_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_byte_routines *routines = sn_cpu(kernel->device)->bytes;
    state->words = kernel->node->inputs[SN_LAYER_WEIGHTS]->type.dims[1] / 2;
    SN_TRY(sn_byte_layer_prepare(kernel, image, 1, routines->panel_columns, &state->columns));
    int64_t depth = state->words * 2 * TAPS;
    void *panels = NULL;
    SN_TRY(image->add(image, (size_t)(state->columns.pitch * depth), &state->panels, &panels));
    for (int64_t column = 0; column < state->columns.count; column++) {
        int64_t within = column % routines->panel_columns;
        pack_column(routines, sn_weight_column_of(kernel->node, column), within,
                    (int8_t *)panels + (column - within) * depth);
    }
    return sn_pack_column_numbers(kernel, image, &state->columns, sn_centred_column_sum,
                                  &state->column_sums);
}

static snug_status add_workspaces(sn_step *step, byte_winograd_step *state) {
    const byte_winograd_kernel *kernel = step->kernel->state;
    int64_t panel_columns = sn_cpu(step->kernel->device)->bytes->panel_columns;
    state->input_plane = state->block_tiles * kernel->words + PLANE_GAP_WORDS;
    state->product_plane = state->block_tiles * panel_columns + PLANE_GAP_WORDS;
    const struct {
        sn_share *share;
        int64_t words;
    } parts[] = {
        {&state->inputs, PLANES * state->input_plane},
        {&state->weights, SIDE * kernel->words * panel_columns},
        {&state->products, PLANES * state->product_plane},
        {&state->sums, 4 * state->block_tiles * SN_SPAN_COLUMNS},
    };
    for (size_t i = 0; i < SN_COUNT_OF(parts); i++) {
        SN_TRY(sn_cpu_add_workspace(step, state->workers, parts[i].words, sizeof(uint32_t),
                                    parts[i].share));
    }
    return SNUG_OK;
}

static snug_status plan(sn_step *step) {
    const byte_winograd_kernel *kernel = step->kernel->state;
    byte_winograd_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->images = sn_layer_view(step);
    state->stages = sn_node_quantized_epilogue(step->node);
    state->tiles[0] = state->images.output.count;
    state->tiles[1] = sn_divide_up(state->images.output.height, 2);
    state->tiles[2] = sn_divide_up(state->images.output.width, 2);
    int64_t tiles = sn_dims_product(state->tiles, 3);
    state->blocks = sn_divide_up(tiles, MOST_BLOCK_TILES);
    state->block_tiles = sn_divide_up(tiles, state->blocks);
    state->spans = sn_divide_up(kernel->columns.count, SN_SPAN_COLUMNS);
    double cycles = (double)((state->block_tiles + 4) * (kernel->words + 8) * SN_SPAN_COLUMNS);
    state->workers = sn_cpu_workers(step->kernel->device, state->blocks * state->spans, cycles);
    return add_workspaces(step, state);
}

typedef struct tile_block {
    const sn_byte_launch *launch;
    const byte_winograd_kernel *kernel;
    const byte_winograd_step *plan;
    sn_index_range tiles;
    uint32_t *inputs, *weights;
    int32_t *products;
    int32_t *sums;                  /* the upper pixels of all tiles, and then the lower ones */
    uint8_t padding[MOST_CHANNELS]; /* one pixel, coded as the source is */
} tile_block;

static void transform_inputs(const tile_block *block) {
    const sn_byte_windows *windows = &block->launch->windows;
    const sn_layer_images *images = windows->images;
    sn_cpu_cursor tile = sn_cpu_cursor_at(block->plan->tiles, 3, block->tiles.first);
    for (int64_t i = 0; i < block->tiles.end - block->tiles.first; i++) {
        const uint8_t *pixels[PLANES];
        for (int place = 0; place < PLANES; place++) {
            int64_t y = 2 * tile.at[1] - images->y.pad_begin + place / SIDE;
            int64_t x = 2 * tile.at[2] - images->x.pad_begin + place % SIDE;
            pixels[place] =
                sn_pixel_inside(&images->source, y, x)
                    ? windows->source + sn_pixel_offset(&images->source, tile.at[0], y, x)
                    : block->padding;
        }
        block->launch->routines->winograd.input(
            (int16_t *)(block->inputs + i * block->kernel->words), 2 * block->plan->input_plane,
            pixels, windows->channels, windows->flip);
        sn_cpu_cursor_advance(&tile);
    }
}

static void multiply_panel(const tile_block *block, int64_t column, int32_t *sums, int64_t pitch) {
    const sn_byte_routines *routines = block->launch->routines;
    int64_t words = block->kernel->words;
    int64_t count = block->tiles.end - block->tiles.first;
    const int8_t *panel = (const int8_t *)block->launch->frame->bases[SN_SPACE_WEIGHTS] +
                          block->kernel->panels + column * words * 2 * TAPS;
    for (int plane = 0; plane < PLANES; plane++) {
        if (plane % SIDE == 0) {
            routines->winograd.weights(block->weights, plane / SIDE, panel, words);
        }
        routines->winograd.multiply(&(sn_byte_product){
            .rows = block->inputs + plane * block->plan->input_plane,
            .count = count,
            .words = words,
            .panel = block->weights + plane % SIDE * words * routines->panel_columns,
            .sums = block->products + plane * block->plan->product_plane,
            .pitch = routines->panel_columns,
        });
    }
    routines->winograd.output((int32_t *[]){sums, sums + 2 * count * pitch}, pitch, block->products,
                              block->plan->product_plane, count);
}

/* Tiles that stand side by side are finished together, less what lies beyond the output. */
static void finish_span(const tile_block *block, int64_t column, sn_sums span) {
    const sn_image_view *output = &block->plan->images.output;
    int64_t count = block->tiles.end - block->tiles.first;
    for (int64_t i = 0, run = 0; i < count; i += run) {
        const sn_cpu_cursor tile = sn_cpu_cursor_at(block->plan->tiles, 3, block->tiles.first + i);
        run = SN_MIN(count - i, block->plan->tiles[2] - tile.at[2]);
        int64_t top = 2 * tile.at[1];
        int64_t left = 2 * tile.at[2];
        span.rows = SN_MIN(2 * run, output->width - left);
        for (int64_t y = top; y < SN_MIN(top + 2, output->height); y++) {
            span.sums = block->sums + 2 * ((y - top) * count + i) * span.pitch;
            sn_byte_layer_finish(block->launch,
                                 (tile.at[0] * output->height + y) * output->width + left, 0,
                                 column, span);
        }
    }
}

static void convolve_span(const tile_block *block, int64_t column) {
    const sn_byte_columns *columns = &block->kernel->columns;
    const char *weights = block->launch->frame->bases[SN_SPACE_WEIGHTS];
    const sn_sums span = {
        .pitch = SN_MIN(SN_SPAN_COLUMNS, columns->pitch - column),
        .columns = SN_MIN(SN_SPAN_COLUMNS, columns->count - column),
        .column_sums = (const int32_t *)(weights + block->kernel->column_sums) + column,
    };
    for (int64_t at = 0; at < span.pitch; at += block->launch->routines->panel_columns) {
        multiply_panel(block, column + at, block->sums + at, span.pitch);
    }
    finish_span(block, column, span);
}

static void run_pieces(const void *context, sn_cpu_queue *queue, int worker) {
    const sn_byte_launch *launch = context;
    const sn_step *step = launch->step;
    const byte_winograd_step *state = step->state;
    tile_block block = {
        .launch = launch,
        .kernel = step->kernel->state,
        .plan = state,
        .tiles.first = -1,
        .inputs = sn_cpu_share(launch->frame, step, state->inputs, worker),
        .weights = sn_cpu_share(launch->frame, step, state->weights, worker),
        .products = sn_cpu_share(launch->frame, step, state->products, worker),
        .sums = sn_cpu_share(launch->frame, step, state->sums, worker),
    };
    memset(block.padding, launch->windows.padding ^ launch->windows.flip,
           (size_t)launch->windows.channels);
    const sn_index_range all = {0, sn_dims_product(state->tiles, 3)};
    for (int64_t piece = 0; sn_cpu_take(queue, &piece);) {
        const sn_index_range tiles = sn_index_range_part(all, state->blocks, piece / state->spans);
        if (tiles.first != block.tiles.first) {
            block.tiles = tiles;
            transform_inputs(&block);
        }
        convolve_span(&block, piece % state->spans * SN_SPAN_COLUMNS);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const byte_winograd_kernel *kernel = step->kernel->state;
    const byte_winograd_step *state = step->state;
    const sn_byte_launch bound =
        sn_byte_layer_bind(step, frame, &kernel->columns, &state->images, &state->stages);
    sn_cpu_share_out(frame->device, state->workers, state->blocks * state->spans, run_pieces,
                     &bound);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_byte_winograd = {
    .name = "int8 winograd",
    .accepts = accepts,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
