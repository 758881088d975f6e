/* Opens and closes a GPU, and gives the core the back end's table. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/autotune/layers.h"
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/device/calls.h"
#include "backend/cuda/device/imitation.h"
#include "backend/cuda/device/probe.h"
#include "backend/cuda/fused/merging.h"
#include "base/extras.h"
#include "base/memory.h"

#define LOWEST_CAPABILITY 75

static const sn_backend backend;

static snug_status read_attributes(sn_cuda_device *device) {
    int major = 0;
    int minor = 0;
    int has_virtual_memory = 0;
    const struct {
        CUdevice_attribute name;
        int *value;
    } attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &has_virtual_memory},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &device->shared_memory_limit},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &device->l2_size},
    };
    for (size_t i = 0; i < SN_COUNT_OF(attributes); i++) {
        SN_TRY(SN_DRIVER(cuDeviceGetAttribute, attributes[i].value, attributes[i].name,
                         device->handle));
    }
    const char *name = device->base.description;
    device->capability = device->real_capability = 10 * major + minor;
    if (device->capability < LOWEST_CAPABILITY) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE,
                       "%s has compute capability %d.%d, but Snug needs 7.5 or later", name, major,
                       minor);
    }
    if (has_virtual_memory == 0) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE, "%s has no virtual memory management", name);
    }
    SN_TRY(sn_cuda_imitate(device));
    device->base.has_tf32 = device->capability >= 80;
    device->base.lacks_bf16 = device->capability < 80;
    return SNUG_OK;
}

void sn_cuda_warn(sn_cuda_device *device, sn_cuda_warning kind, const char *consequence) {
    bool is_new = (atomic_fetch_or(&device->warned, 1U << kind) >> kind & 1) == 0;
    if (is_new && device->warn != NULL) {
        /* A copy, since the user's function may call Snug and so change the thread's message. */
        char message[SN_MESSAGE_CAPACITY];
        (void)snprintf(message, sizeof message, "%s: %s", consequence, sn_message_buffer());
        device->warn(device->warn_user, message);
    }
}

static void warn_of_architecture(sn_cuda_device *device, sn_cuda_code code) {
    bool is_own = code.capability / 10 == device->capability / 10;
    if (is_own && (device->capability != 90 || code.has_warpgroups)) {
        return;
    }
    sn_set_message("%s has compute capability %d.%d, but this build's nearest code is for sm_%d; "
                   "build with -DSNUG_CUDA_ARCHITECTURES=%d%s-real",
                   device->base.description, device->capability / 10, device->capability % 10,
                   code.capability, device->capability, device->capability == 90 ? "a" : "");
    sn_cuda_warn(device, SN_CUDA_WARN_OF_ARCHITECTURE,
                 is_own ? "convolutions and GEMMs run without Hopper's TMA and wgmma"
                        : "the driver must compile Snug's kernels before their first use");
}

/* A build may hold no code for a GPU, or only PTX that is newer than the driver. */
static snug_status probe(sn_cuda_device *device) {
    sn_device *base = &device->base;
    snug_stream stream = NULL;
    SN_TRY(base->backend->create_stream(base, &stream));
    sn_cuda_code code = {0};
    sn_cuda_scope scope = sn_cuda_enter(base);
    snug_status status = sn_cuda_probe(stream, &code);
    sn_cuda_leave(scope);
    if (status == SNUG_OK) {
        status = sn_cuda_wait_stream(base, stream);
    }
    sn_cuda_destroy_stream(base, stream);
    SN_TRY_IN(status, "%s (compute capability %d.%d) cannot run this build of Snug",
              base->description, device->capability / 10, device->capability % 10);
    if (device->capability != device->real_capability &&
        code.capability / 10 != device->capability / 10) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "%s would run the code for sm_%d; build with -DSNUG_CUDA_IMITATED=%d",
                       base->description, code.capability, device->capability < 80 ? 75 : 80);
    }
    warn_of_architecture(device, code);
    base->has_int8 = code.capability >= 80;
    base->has_fp8 = base->has_int8 && code.has_warpgroups;
    return SNUG_OK;
}

static snug_status start(sn_cuda_device *device, const sn_device_options *options) {
    sn_device *base = &device->base;
    SN_TRY(SN_DRIVER(cuDeviceGet, &device->handle, options->ordinal));
    SN_TRY(SN_DRIVER(cuDeviceGetName, base->description, sizeof base->description, device->handle));
    SN_TRY(SN_DRIVER(cuDeviceTotalMem, &base->capacity, device->handle));
    SN_TRY(read_attributes(device));
    if (options->cache_dir != NULL) {
        device->cache_dir = sn_strdup(options->cache_dir);
        if (device->cache_dir == NULL) {
            return sn_fail_host_memory();
        }
    }
    base->extras = sn_alloc(1, sizeof *base->extras);
    if (base->extras == NULL) {
        return sn_fail_host_memory();
    }
    sn_extras_start(base->extras);
    SN_TRY(sn_cuda_open_libraries(device));
    SN_TRY(SN_DRIVER(cuDevicePrimaryCtxRetain, &device->context, device->handle));
    if (options->shrink_context) {
        /* If the driver declines, the context merely stays as large as it was. */
        SN_DRIVER_QUIETLY(base, cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 0);
    }
    SN_TRY(sn_cuda_find_granularity(base));
    return probe(device);
}

static void close_device(sn_device *base) {
    sn_cuda_device *device = sn_cuda(base);
    sn_cuda_scope scope = {0};
    if (device->context != NULL) {
        scope = sn_cuda_enter(base);
    }
    sn_cuda_close_libraries(device);
    if (device->partition != NULL) {
        sn_driver.cuGreenCtxDestroy(device->partition);
    }
    sn_cuda_leave(scope);
    if (device->context != NULL) {
        sn_driver.cuDevicePrimaryCtxRelease(device->handle);
    }
    pthread_mutex_destroy(&device->partitioning);
    if (base->extras != NULL) {
        sn_extras_release(base->extras);
        sn_free(base->extras);
    }
    sn_free(device->cache_dir);
    sn_free(device);
}

static snug_status open_device(const sn_device_options *options, sn_device **opened) {
    SN_TRY(sn_load_driver());
    int count = 0;
    SN_TRY(SN_DRIVER(cuDeviceGetCount, &count));
    if (options->ordinal < 0 || options->ordinal >= count) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE, "there is no GPU number %d: the driver has %d",
                       options->ordinal, count);
    }
    sn_cuda_device *device = sn_alloc(1, sizeof *device);
    if (device == NULL) {
        return sn_fail_host_memory();
    }
    device->base = (sn_device){
        .backend = &backend,
        .ordinal = options->ordinal,
        .threads = 1,
        .has_half = true,
    };
    device->warn = options->warn;
    device->warn_user = options->warn_user;
    static atomic_uint_fast64_t opened_count;
    device->serial = ++opened_count;
    pthread_mutex_init(&device->partitioning, NULL);
    snug_status status = start(device, options);
    if (status != SNUG_OK) {
        close_device(&device->base);
        return status == SNUG_DEVICE_ERROR ? SNUG_DEVICE_UNAVAILABLE : status;
    }
    *opened = &device->base;
    return SNUG_OK;
}

static snug_status copy_tensor(sn_device *device, snug_stream stream, const sn_tensor *to,
                               const sn_tensor *from) {
    sn_cuda_scope scope = sn_cuda_enter(device);
    snug_status status = sn_cuda_copy_tensor(device, stream, to, from);
    sn_cuda_leave(scope);
    return status;
}

static snug_status launch_elements(sn_device *device, snug_stream stream, int element,
                                   const void *arguments, size_t size, int64_t count) {
    sn_cuda_scope scope = sn_cuda_enter(device);
    snug_status status =
        sn_cuda_launch_band_or_elements(device, stream, element, arguments, size, count);
    sn_cuda_leave(scope);
    return status;
}

static snug_status launch_graph(sn_device *device, sn_graph_exec *graph, snug_stream stream) {
    sn_cuda_note_request(device);
    return sn_cuda_launch_graph(device, graph, stream);
}

static snug_status finish_kernels(sn_device *device, sn_kernel *const *kernels, size_t count) {
    sn_cuda_scope scope = sn_cuda_enter(device);
    snug_status status = sn_cuda_finish_kernels(device, kernels, count);
    sn_cuda_leave(scope);
    return status;
}

static const sn_backend backend = {
    .build = SNUG_VERSION,
    .count_devices = sn_cuda_count_devices,
    .open = open_device,
    .close = close_device,
    .reserve = sn_cuda_reserve,
    .unreserve = sn_cuda_unreserve,
    .create_pages = sn_cuda_create_pages,
    .destroy_pages = sn_cuda_destroy_pages,
    .map = sn_cuda_map,
    .unmap = sn_cuda_unmap,
    .allocate_pinned = sn_cuda_allocate_pinned,
    .free_pinned = sn_cuda_free_pinned,
    .locate = sn_cuda_locate,
    .create_stream = sn_cuda_create_stream,
    .destroy_stream = sn_cuda_destroy_stream,
    .wait_stream = sn_cuda_wait_stream,
    .create_stream_of_kind = sn_cuda_create_stream_of_kind,
    .stream_done = sn_cuda_stream_done,
    .set_crowded = sn_cuda_set_crowded,
    .is_captured = sn_cuda_is_captured,
    .create_event = sn_cuda_create_event,
    .destroy_event = sn_cuda_destroy_event,
    .record_event = sn_cuda_record_event,
    .order_after = sn_cuda_order_after,
    .wait_event = sn_cuda_wait_event,
    .event_done = sn_cuda_event_done,
    .elapsed = sn_cuda_elapsed,
    .copy = sn_cuda_copy,
    .copy_tensor = copy_tensor,
    .launch_elements = launch_elements,
    .begin_calls = sn_cuda_begin_calls,
    .end_calls = sn_cuda_end_calls,
    .begin_range = sn_cuda_begin_range,
    .end_range = sn_cuda_end_range,
    .begin_graph = sn_cuda_begin_graph,
    .end_graph = sn_cuda_end_graph,
    .launch_graph = launch_graph,
    .destroy_graph = sn_cuda_destroy_graph,
    .graph_point = sn_cuda_graph_point,
    .graph_after = sn_cuda_graph_after,
    .kernels = sn_cuda_kernel_table,
    .finish_kernels = finish_kernels,
    .merge_steps = sn_cuda_merge_steps,
};

const sn_backend *snug_backend_entry(sn_message_source messages) {
    sn_adopt_message_buffer(messages);
    sn_cuda_fill_kernel_table();
    return &backend;
}
