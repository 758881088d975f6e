/* The test device's kernels: one to be tuned, and one that packs its weights. Both compute by
 * element functions. */
#include <time.h>

#include "backend/test/device.h"
#include "ops/evaluate.h"

static const char library_variant[] = "library";

static bool accepts(const sn_device *device, const sn_node *node) {
    pthread_mutex_lock(&sn_test_lock);
    bool offered = ((const sn_test_device *)device)->offers_tuning;
    pthread_mutex_unlock(&sn_test_lock);
    return offered && sn_node_is(node, "LogSoftmax");
}

static snug_status plan(sn_step *step) {
    const sn_test_device *device = sn_test_device_of(step->kernel->device);
    const sn_call call = {
        .node = step->node, .inputs = &step->inputs[0].tensor, .outputs = &step->outputs[0].tensor};
    step->workspace_size = step->node->op->workspace ? step->node->op->workspace(&call) : 0;
    pthread_mutex_lock(&sn_test_lock);
    if (device->counts.tunings > 0) {
        step->workspace_size += device->tuned_workspace;
        step->variant = device->tunes_to_library ? library_variant : "tuned";
        step->calls_library = device->tunes_to_library;
    }
    pthread_mutex_unlock(&sn_test_lock);
    return SNUG_OK;
}

static snug_status launch_on_frame(const sn_call *call, int element, const void *arguments,
                                   size_t size, int64_t count) {
    const sn_frame *frame = call->launcher;
    const sn_backend *backend = frame->device->backend;
    return backend->launch_elements(frame->device, frame->stream, element, arguments, size, count);
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    pthread_mutex_lock(&sn_test_lock);
    if (step->variant == library_variant &&
        sn_test_stream_of(frame->device, frame->stream)->capture != NULL) {
        sn_test_ruin(sn_test_device_of(frame->device), "a library's kernel joined a graph");
    }
    pthread_mutex_unlock(&sn_test_lock);
    const sn_tensor inputs[] = {sn_bind(frame, &step->inputs[0]),
                                sn_bind(frame, &step->inputs[step->input_count - 1])};
    const sn_tensor output = sn_bind(frame, &step->outputs[0]);
    return sn_call_execute(&(sn_call){.node = step->node,
                                      .inputs = inputs,
                                      .outputs = &output,
                                      .workspace = sn_workspace(frame, step),
                                      .fault = frame->fault,
                                      .launch = launch_on_frame,
                                      .launcher = frame});
}

static snug_status tune(const sn_step *step, const sn_frame *frame, void *workspace,
                        size_t workspace_size) {
    sn_test_device *device = sn_test_device_of(frame->device);
    pthread_mutex_lock(&sn_test_lock);
    device->counts.tunings++;
    if (workspace_size > 0 && !sn_test_reachable(device, workspace, workspace_size)) {
        sn_test_ruin(device, "tuning was given a workspace that is not mapped");
    }
    pthread_mutex_unlock(&sn_test_lock);
    while (device->holds_tuning) {
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    SN_TRY(launch(step, frame));
    if (step->inputs[0].space == SN_SPACE_WEIGHTS) {
        return SNUG_OK;
    }
    const sn_tensor input = sn_bind(frame, &step->inputs[0]);
    const sn_tensor output = sn_bind(frame, &step->outputs[0]);
    return frame->device->backend->copy_tensor(frame->device, frame->stream, &input, &output);
}

static snug_status finish_kernels(sn_device *device, sn_kernel *const *kernels, size_t count) {
    (void)kernels;
    (void)count;
    pthread_mutex_lock(&sn_test_lock);
    snug_status status = sn_test_check_headroom(sn_test_device_of(device));
    pthread_mutex_unlock(&sn_test_lock);
    return status;
}

static sn_layout wanted_layout(const sn_device *device) {
    pthread_mutex_lock(&sn_test_lock);
    sn_layout layout = ((const sn_test_device *)device)->wanted_layout;
    pthread_mutex_unlock(&sn_test_lock);
    return layout;
}

static bool accepts_to_pack(const sn_device *device, const sn_node *node) {
    return wanted_layout(device) != SN_LAYOUT_ANY && sn_node_is(node, "Pointwise") &&
           node->input_count == 2;
}

static snug_status ask_for_layout(sn_kernel *kernel, sn_weights *weights) {
    (void)weights;
    kernel->packing[0].layout = kernel->packing[1].layout = wanted_layout(kernel->device);
    return SNUG_OK;
}

static void want_layout(sn_device *device, sn_layout layout) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->wanted_layout = layout;
    pthread_mutex_unlock(&sn_test_lock);
}

static void offer_tuning(sn_device *device, size_t workspace) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->offers_tuning = true;
    sn_test_device_of(device)->tuned_workspace = workspace;
    pthread_mutex_unlock(&sn_test_lock);
}

static void tune_to_library(sn_device *device) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_device_of(device)->tunes_to_library = true;
    pthread_mutex_unlock(&sn_test_lock);
}

static void hold_tuning(sn_device *device, bool held) {
    sn_test_device_of(device)->holds_tuning = held;
}

void sn_test_add_kernels(sn_test_backend *table) {
    static const sn_kernel_class tunable = {
        .name = "tunable", .accepts = accepts, .plan = plan, .launch = launch, .tune = tune};
    static const sn_kernel_class packing = {
        .name = "packing", .accepts = accepts_to_pack, .prepare = ask_for_layout, .launch = launch};
    static const sn_kernel_class *const kernels[] = {&tunable, &packing, NULL};
    table->want_layout = want_layout;
    table->backend.kernels = kernels;
    table->backend.finish_kernels = finish_kernels;
    table->offer_tuning = offer_tuning;
    table->tune_to_library = tune_to_library;
    table->hold_tuning = hold_tuning;
}
