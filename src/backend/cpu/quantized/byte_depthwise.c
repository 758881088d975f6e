/* QuantizedConv, depthwise or with narrow groups. It has too few products for a GEMM, so a thread
 * turns a band of one span of channels into floats, and the float kernel sums those while they are
 * in the cache. */
#include "backend/cpu/kernels/depthwise.h"
#include "backend/cpu/quantized/byte_layer.h"

/* A float holds a sum of this many products exactly. */
#define LONGEST_EXACT_SUM ((1 << 24) / (UINT8_MAX * UINT8_MAX))

#define BAND_BYTES (192 << 10)
#define LEAST_BAND_ROWS 4

typedef struct byte_depthwise_kernel {
    sn_byte_columns columns;
    int64_t group_channels;
    int64_t length; /* of a channel's packed weights */
    size_t weights;
} byte_depthwise_kernel;

typedef struct byte_depthwise_step {
    sn_layer_images images;
    sn_quantized_epilogue stages;
    int64_t bands, spans;
    double cycles; /* for one of each */
    sn_share floats, sums;
} byte_depthwise_step;

static bool accepts(const sn_device *device, const sn_node *node) {
    if (!sn_byte_layer_suits(device, node) || !sn_has_depthwise_weights(node)) {
        return false;
    }
    const sn_type *weights = &node->inputs[SN_LAYER_WEIGHTS]->type;
    return node->outputs[0]->type.dtype != SNUG_INT32 ||
           sn_type_count(weights) / weights->dims[0] <= LONGEST_EXACT_SUM;
}

static snug_status pack_weights(sn_kernel *kernel, sn_weights *image, float *centred) {
    byte_depthwise_kernel *state = kernel->state;
    for (int64_t channel = 0; channel < state->columns.count; channel++) {
        const sn_weight_column column = sn_weight_column_of(kernel->node, channel);
        for (int64_t k = 0; k < column.depth; k++) {
            centred[channel * column.depth + k] =
                (float)((int8_t)(column.bytes[k] ^ column.flip) - column.zero);
        }
    }
    return sn_pack_depthwise(kernel, image, centred, NULL, &state->weights);
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    byte_depthwise_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_type *weights = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    state->group_channels = weights->dims[1];
    state->length = 1 + sn_type_count(weights) / weights->dims[0];
    SN_TRY(sn_byte_layer_prepare(kernel, image, 1, SN_MAX_LANES, &state->columns));
    float *centred = sn_alloc((size_t)sn_type_count(weights), sizeof *centred);
    snug_status status =
        centred != NULL ? pack_weights(kernel, image, centred) : sn_fail_host_memory();
    sn_free(centred);
    return status;
}

/* How many rows of the input lie from the first that so many output rows read to the last. */
static int64_t rows_read(const sn_window_axis *y, int64_t rows) {
    return (rows - 1) * y->stride + (y->kernel - 1) * y->dilation + 1;
}

static snug_status plan(sn_step *step) {
    const byte_depthwise_kernel *kernel = step->kernel->state;
    byte_depthwise_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const sn_layer_images images = state->images = sn_layer_view(step);
    state->stages = sn_node_quantized_epilogue(step->node);
    state->spans = sn_divide_up(kernel->columns.count, SN_SPAN_COLUMNS);
    int64_t pitch = SN_MIN(SN_SPAN_COLUMNS, kernel->columns.pitch);
    int64_t fitting = BAND_BYTES / (int64_t)sizeof(float) / pitch / images.source.width;
    state->bands =
        sn_divide_up(images.output.height, SN_MAX(LEAST_BAND_ROWS, fitting / images.y.stride));
    /* Threads share out rows, as in the layers around this one, so each reads what it wrote. */
    int64_t even = sn_round_up(state->bands, step->kernel->device->threads);
    state->bands = images.output.height / even >= LEAST_BAND_ROWS ? even : state->bands;
    int64_t rows = sn_divide_up(images.output.height, state->bands);
    state->cycles = (double)(rows * images.output.width * pitch) * (double)(kernel->length + 8) / 8;
    int workers = sn_cpu_workers(step->kernel->device,
                                 images.output.count * state->bands * state->spans, state->cycles);
    int64_t held = SN_MIN(rows_read(&images.y, rows), images.source.height);
    SN_TRY(sn_cpu_add_workspace(step, workers, held * images.source.width,
                                (size_t)pitch * sizeof(float), &state->floats));
    return sn_cpu_add_workspace(step, workers, images.output.width, (size_t)pitch * sizeof(float),
                                &state->sums);
}

static void convolve_band(const sn_byte_launch *launch, int64_t image, sn_index_range band,
                          int64_t channel, int worker) {
    const byte_depthwise_kernel *kernel = launch->step->kernel->state;
    const byte_depthwise_step *state = launch->step->state;
    const sn_layer_images *images = &state->images;
    int64_t pitch = SN_MIN(SN_SPAN_COLUMNS, kernel->columns.pitch - channel);
    int64_t top = band.first * images->y.stride - images->y.pad_begin;
    int64_t first = SN_MAX(top, 0);
    int64_t end = SN_MIN(top + rows_read(&images->y, band.end - band.first), images->source.height);
    float *floats = sn_cpu_share(launch->frame, launch->step, state->floats, worker);

    sn_depthwise_row row = sn_depthwise_row_of(images, kernel->group_channels);
    row.source = floats;
    row.source_pixel = row.output_pixel = pitch;
    row.source_row = row.width * pitch;
    row.height = SN_MAX(end - first, 0);
    row.channels = SN_MIN(SN_SPAN_COLUMNS, kernel->columns.count - channel);
    row.weights = sn_layer_weights(launch->frame, kernel->weights) + channel * kernel->length;
    row.output = sn_cpu_share(launch->frame, launch->step, state->sums, worker);

    sn_byte_windows line = launch->windows;
    line.channels = row.channels;
    for (int64_t y = first; y < end; y++) {
        line.source =
            launch->windows.source + sn_pixel_offset(&images->source, image, y, 0) + channel;
        launch->routines->centre(floats + (y - first) * row.source_row, pitch, &line, row.width);
    }
    const sn_sums sums = {
        .sums = row.output, .pitch = pitch, .rows = row.output_width, .columns = row.channels};
    for (int64_t y = band.first; y < band.end; y++) {
        row.top = y * images->y.stride - images->y.pad_begin - first;
        sn_cpu_routines(launch->step)->depthwise(&row);
        sn_byte_layer_finish(launch, (image * images->output.height + y) * row.output_width, 0,
                             channel, sums);
    }
}

static void convolve_bands(const void *context, int64_t begin, int64_t end, int worker) {
    const sn_byte_launch *launch = context;
    const byte_depthwise_step *state = launch->step->state;
    const sn_index_range rows = {0, state->images.output.height};
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t band = piece / state->spans;
        convolve_band(launch, band / state->bands,
                      sn_index_range_part(rows, state->bands, band % state->bands),
                      piece % state->spans * SN_SPAN_COLUMNS, worker);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const byte_depthwise_kernel *kernel = step->kernel->state;
    const byte_depthwise_step *state = step->state;
    const sn_byte_launch bound =
        sn_byte_layer_bind(step, frame, &kernel->columns, &state->images, &state->stages);
    sn_cpu_parallel(frame->device, state->images.output.count * state->bands * state->spans,
                    state->cycles, convolve_bands, &bound);
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_byte_depthwise = {
    .name = "int8 depthwise",
    .accepts = accepts,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
