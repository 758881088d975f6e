/* The kernel table. Each row wraps a class so that its members run in the device's context. */
#include "backend/cuda/autotune/layers.h"
#include "backend/cuda/common/attributes.h"
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/device/calls.h"
#include "base/memory.h"

#define OWN_ROW(name) &sn_cuda_##name##_kernel,

/* Our own kernels come first, so a convolution or a GEMM among them takes the nodes that
 * it accepts from the libraries. */
static const sn_kernel_class *const classes[] = {
    SN_CUDA_OWN_KERNELS(OWN_ROW) /* and then */
        & sn_cuda_convolution_layer,
    &sn_cuda_matmul_layer,
};

typedef struct wrapped_class {
    sn_kernel_class wrapper;
    const sn_kernel_class *declared;
} wrapped_class;

static wrapped_class rows[SN_COUNT_OF(classes)];
const sn_kernel_class *sn_cuda_kernel_table[SN_COUNT_OF(classes) + 1];

const sn_kernel_class *sn_cuda_class_of(const sn_kernel *kernel) {
    return ((const wrapped_class *)kernel->kind)->declared;
}

static snug_status prepare(sn_kernel *kernel, sn_weights *weights) {
    SN_TRY(sn_cuda_keep_attributes(kernel));
    if (sn_cuda_class_of(kernel)->prepare == NULL) {
        return SNUG_OK;
    }
    sn_cuda_scope scope = sn_cuda_enter(kernel->device);
    snug_status status = sn_cuda_class_of(kernel)->prepare(kernel, weights);
    sn_cuda_leave(scope);
    return status;
}

static void release(sn_kernel *kernel) {
    if (sn_cuda_class_of(kernel)->release != NULL) {
        sn_cuda_scope scope = sn_cuda_enter(kernel->device);
        sn_cuda_class_of(kernel)->release(kernel);
        sn_cuda_leave(scope);
    }
    sn_cuda_release_attributes(kernel);
}

static snug_status plan(sn_step *step) {
    sn_cuda_scope scope = sn_cuda_enter(step->kernel->device);
    snug_status status = sn_cuda_class_of(step->kernel)->plan(step);
    sn_cuda_leave(scope);
    return status;
}

static snug_status launch(const sn_step *step, const sn_frame *frame) {
    sn_cuda_note_request(frame->device);
    sn_cuda_scope scope = sn_cuda_enter(frame->device);
    snug_status status = sn_cuda_class_of(step->kernel)->launch(step, frame);
    sn_cuda_leave(scope);
    return status;
}

static snug_status tune(const sn_step *step, const sn_frame *frame, void *workspace,
                        size_t workspace_size) {
    sn_cuda_scope scope = sn_cuda_enter(frame->device);
    snug_status status =
        sn_cuda_class_of(step->kernel)->tune(step, frame, workspace, workspace_size);
    sn_cuda_leave(scope);
    return status;
}

static void ready_tuning(const sn_kernel *kernel) {
    sn_cuda_scope scope = sn_cuda_enter(kernel->device);
    sn_cuda_class_of(kernel)->ready_tuning(kernel);
    sn_cuda_leave(scope);
}

static void fill_rows(void) {
    for (size_t i = 0; i < SN_COUNT_OF(classes); i++) {
        const sn_kernel_class *declared = classes[i];
        sn_kernel_class *wrapper = &rows[i].wrapper;
        rows[i].declared = declared;
        *wrapper = *declared;
        wrapper->prepare = prepare;
        wrapper->release = release;
        wrapper->plan = declared->plan != NULL ? plan : NULL;
        wrapper->launch = launch;
        wrapper->tune = declared->tune != NULL ? tune : NULL;
        wrapper->ready_tuning = declared->ready_tuning != NULL ? ready_tuning : NULL;
        sn_cuda_kernel_table[i] = wrapper;
    }
}

void sn_cuda_fill_kernel_table(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_rows);
}
