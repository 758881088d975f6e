/* Conv in one or two dimensions, depthwise or with narrow groups, an output row to a task. */
#include "backend/cpu/kernels/depthwise.h"

#include "ops/elementwise/pointwise.h"

/* Wider groups fill the tiles of a GEMM. */
#define MOST_GROUP_CHANNELS 8

typedef struct depthwise_kernel {
    int64_t group_channels;
    size_t weights;
} depthwise_kernel;

typedef struct depthwise_step {
    sn_depthwise_row row; /* but for the addresses, and with the first row's `top` */
    sn_layer_images images;
} depthwise_step;

bool sn_has_depthwise_weights(const sn_node *node) {
    const sn_type *weights = &node->inputs[SN_LAYER_WEIGHTS]->type;
    if (weights->rank != 3 && weights->rank != 4) {
        return false;
    }
    int64_t groups = sn_node_int(node, "group", 1);
    int64_t channels = weights->dims[1];
    return channels <= MOST_GROUP_CHANNELS && (channels & (channels - 1)) == 0 &&
           weights->dims[0] % channels == 0 && weights->dims[0] / channels == groups &&
           (groups > 1 || channels == 1);
}

static bool accepts(const sn_device *device, const sn_node *node) {
    return sn_node_is(node, "Conv") && sn_layer_suits(device, node) &&
           sn_has_depthwise_weights(node);
}

snug_status sn_pack_depthwise(const sn_kernel *kernel, sn_weights *image, const float *weights,
                              const float *bias, size_t *offset) {
    const sn_type *type = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    int64_t lanes = sn_cpu(kernel->device)->routines->lanes;
    int64_t channels = type->dims[0];
    int64_t passes = type->dims[1];
    int64_t taps = sn_type_count(type) / channels / passes;
    int64_t length = 1 + passes * taps;
    float *packed = NULL;
    SN_TRY(
        sn_layer_add_floats(image, sn_divide_up(channels, lanes) * lanes, length, offset, &packed));
    for (int64_t channel = 0; channel < channels; channel++) {
        int64_t first = channel / passes * passes;
        float *group = packed + first / lanes * lanes * length + first % lanes;
        group[(channel + 1) % passes] = bias != NULL ? bias[channel] : 0;
        for (int64_t pass = 0; pass < passes; pass++) {
            int64_t lane = (channel + 1 + pass) % passes; /* where this channel's sum then is */
            for (int64_t tap = 0; tap < taps; tap++) {
                group[(1 + pass * taps + tap) * lanes + lane] =
                    weights[(channel * passes + lane) * taps + tap];
            }
        }
    }
    return SNUG_OK;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    depthwise_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    sn_layer_declare(kernel);
    state->group_channels = kernel->node->inputs[SN_LAYER_WEIGHTS]->type.dims[1];
    return sn_pack_depthwise(kernel, image, sn_layer_constant(kernel->node, SN_LAYER_WEIGHTS),
                             sn_layer_constant(kernel->node, SN_LAYER_BIAS), &state->weights);
}

sn_depthwise_row sn_depthwise_row_of(const sn_layer_images *images, int64_t group_channels) {
    return (sn_depthwise_row){
        .source_row = images->source.row,
        .source_pixel = images->source.pixel,
        .height = images->source.height,
        .width = images->source.width,
        .channels = images->source.channels,
        .group_channels = group_channels,
        .kernel_height = images->y.kernel,
        .kernel_width = images->x.kernel,
        .row_dilation = images->y.dilation,
        .column_dilation = images->x.dilation,
        .stride = images->x.stride,
        .top = -images->y.pad_begin,
        .left = -images->x.pad_begin,
        .addend_pixel = images->residual.pixel,
        .output_pixel = images->output.pixel,
        .output_width = images->output.width,
    };
}

static snug_status plan(sn_step *step) {
    depthwise_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    const depthwise_kernel *kernel = step->kernel->state;
    state->images = sn_layer_view(step);
    state->row = sn_depthwise_row_of(&state->images, kernel->group_channels);
    state->row.activation = sn_node_activation(step->node);
    return SNUG_OK;
}

static void convolve_rows(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const sn_cpu_job *job = context;
    const depthwise_kernel *kernel = job->step->kernel->state;
    const depthwise_step *state = job->step->state;
    const float *source = sn_input_address(job->frame, job->step, SN_LAYER_SOURCE);
    const float *residual = sn_input_address(job->frame, job->step, SN_LAYER_RESIDUAL);
    float *output = sn_address(job->frame, &job->step->outputs[0]);
    sn_depthwise_row row = state->row;
    row.weights = sn_layer_weights(job->frame, kernel->weights);
    for (int64_t index = begin; index < end; index++) {
        int64_t image = index / state->images.output.height;
        int64_t y = index % state->images.output.height;
        row.top = state->row.top + y * state->images.y.stride;
        row.source = source + image * state->images.source.image;
        row.output = output + image * state->images.output.image + y * state->images.output.row;
        if (residual != NULL) {
            row.addend =
                residual + image * state->images.residual.image + y * state->images.residual.row;
        }
        sn_cpu_routines(job->step)->depthwise(&row);
    }
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    const depthwise_step *state = step->state;
    const sn_depthwise_row *row = &state->row;
    double cost = (double)(row->output_width * row->channels) *
                  (double)(4 + row->group_channels * row->kernel_height * row->kernel_width) / 8;
    sn_cpu_parallel(frame->device, step->outputs[0].tensor.dims[0] * state->images.output.height,
                    cost, convolve_rows, &(sn_cpu_job){step, frame});
    return SNUG_OK;
}

const sn_kernel_class sn_cpu_depthwise = {
    .name = "depthwise",
    .accepts = accepts,
    .prepare = prepare,
    .release = sn_cpu_release_kernel,
    .arrange = sn_layer_arrange,
    .plan = plan,
    .release_step = sn_cpu_release_step,
    .launch = launch,
};
