/* Conv in one or two dimensions, depthwise or with narrow groups, an output row to a task. */
#include "backend/cpu/kernels/layer.h"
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

static bool accepts(const sn_device *device, const sn_node *node) {
    if (!sn_node_is(node, "Conv") || !sn_layer_suits(device, node)) {
        return false;
    }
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

static snug_status prepare(sn_kernel *kernel, sn_weights *image) {
    depthwise_kernel *state = kernel->state = sn_alloc(1, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    sn_layer_declare(kernel);
    const sn_type *type = &kernel->node->inputs[SN_LAYER_WEIGHTS]->type;
    const float *weights = sn_layer_constant(kernel->node, SN_LAYER_WEIGHTS);
    const float *bias = sn_layer_constant(kernel->node, SN_LAYER_BIAS);
    int64_t lanes = sn_cpu(kernel->device)->routines->lanes;
    int64_t channels = type->dims[0];
    int64_t passes = state->group_channels = type->dims[1];
    int64_t taps = sn_type_count(type) / channels / passes;
    int64_t length = 1 + passes * taps;
    float *packed = NULL;
    SN_TRY(sn_layer_add_floats(image, sn_divide_up(channels, lanes) * lanes, length,
                               &state->weights, &packed));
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

static snug_status plan(sn_step *step) {
    depthwise_step *state = sn_cpu_step_state(step, sizeof *state);
    if (state == NULL) {
        return sn_fail_host_memory();
    }
    state->images = sn_layer_view(step);
    sn_window_axis y = state->images.y;
    sn_window_axis x = state->images.x;
    state->row = (sn_depthwise_row){
        .source_row = state->images.source.row,
        .source_pixel = state->images.source.pixel,
        .height = state->images.source.height,
        .width = state->images.source.width,
        .channels = state->images.source.channels,
        .group_channels = ((const depthwise_kernel *)step->kernel->state)->group_channels,
        .kernel_height = y.kernel,
        .kernel_width = x.kernel,
        .row_dilation = y.dilation,
        .column_dilation = x.dilation,
        .stride = x.stride,
        .top = -y.pad_begin,
        .left = -x.pad_begin,
        .addend_pixel = state->images.residual.pixel,
        .output_pixel = state->images.output.pixel,
        .output_width = state->images.output.width,
        .activation = sn_node_activation(step->node),
    };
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
