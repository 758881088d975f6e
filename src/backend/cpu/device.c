/* The CPU back end's table of calls. Work is done when a call returns, so streams and events
 * have nothing to wait for. */
#include "backend/cpu/device.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "backend/cpu/copy.h"
#include "backend/cpu/dnn/primitive.h"
#include "backend/cpu/quantized/byte_layer.h"
#include "backend/cpu/threads.h"
#include "ops/evaluate.h"

/* More threads than this are a mistake, which OpenMP would answer by ending the process. */
#define MAX_THREADS 1024
#define ELEMENT_CYCLES 60

/* Linux's ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack. */
#define REQUEST_FEATURE 0x1023
#define TILE_DATA 18

struct sn_event {
    bool timed;
    struct timespec time;
};

static const sn_backend backend;

/* Asking oneDNN lets its ONEDNN_MAX_CPU_ISA limit our own kernels too. */
static const sn_routines *choose_routines(void) {
#ifdef __x86_64__
    dnnl_cpu_isa_t allowed = dnnl_get_effective_cpu_isa();
    if ((allowed & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core) {
        return &sn_routines_avx512;
    }
    if ((allowed & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2 && __builtin_cpu_supports("fma")) {
        return &sn_routines_avx2;
    }
#endif
    return &sn_routines_baseline;
}

static const sn_bfloat_routines *choose_bfloat(void) {
#ifdef __x86_64__
    dnnl_cpu_isa_t allowed = dnnl_get_effective_cpu_isa();
    if ((allowed & dnnl_cpu_isa_avx512_core_amx) == dnnl_cpu_isa_avx512_core_amx &&
        syscall(SYS_arch_prctl, REQUEST_FEATURE, TILE_DATA) == 0) {
        return &sn_bfloat_amx;
    }
    /* On Intel's processors these instructions are slower than those of fp32. */
    if ((allowed & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16 &&
        !__builtin_cpu_is("intel")) {
        return &sn_bfloat_avx512;
    }
#endif
    return NULL;
}

/* Leaves `name` as it is if the system does not tell. */
static void read_processor_name(char name[static 64]) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (file == NULL) {
        return;
    }
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file) != NULL) {
        found = sscanf(line, "model name : %63[^\n]", name) == 1;
    }
    fclose(file);
}

static snug_status open_device(const sn_device_options *options, sn_device **device) {
    if (options->ordinal != 0) {
        return sn_fail(SNUG_DEVICE_UNAVAILABLE, "there is no cpu:%d", options->ordinal);
    }
    if (options->threads < 0 || options->threads > MAX_THREADS) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "threads is %d, but must be between 0 and %d",
                       options->threads, MAX_THREADS);
    }
    sn_cpu_device *cpu = sn_alloc(1, sizeof *cpu);
    if (cpu == NULL) {
        return sn_fail_host_memory();
    }
    snug_status status = sn_dnn_open(&cpu->engine);
    if (status != SNUG_OK) {
        sn_free(cpu);
        return status;
    }
    sn_cpu_allow_fork();
    cpu->routines = choose_routines();
    cpu->bfloat = choose_bfloat();
    cpu->bytes = sn_choose_byte_routines();
    cpu->base = (sn_device){
        .backend = &backend,
        .threads = options->threads > 0 ? options->threads : sn_cpu_available_threads(),
        .is_host = true,
        .has_bf16_products = cpu->bfloat != NULL,
        .has_int8 = cpu->bytes != NULL,
        .granularity = sn_cpu_granularity(),
        .capacity = sn_cpu_capacity(),
    };
    char name[64] = "CPU";
    read_processor_name(name);
    snprintf(cpu->base.description, sizeof cpu->base.description, "%s (%s)%s%s, %d thread%s", name,
             cpu->routines->name, cpu->bfloat != NULL ? " with " : "",
             cpu->bfloat != NULL ? cpu->bfloat->name : "", cpu->base.threads,
             cpu->base.threads == 1 ? "" : "s");
    *device = &cpu->base;
    return SNUG_OK;
}

static void close_device(sn_device *device) {
    dnnl_engine_destroy(sn_cpu(device)->engine);
    sn_free(device);
}

static snug_status allocate_pinned(sn_device *device, size_t size, void **memory) {
    (void)device;
    *memory = sn_alloc_bytes(size);
    return *memory != NULL ? SNUG_OK : sn_fail_host_memory();
}

static void free_pinned(sn_device *device, void *memory) {
    (void)device;
    sn_free(memory);
}

static sn_place locate(sn_device *device, const void *pointer) {
    (void)device;
    (void)pointer;
    return SN_PLACE_DEVICE;
}

static snug_status create_stream(sn_device *device, snug_stream *stream) {
    (void)device;
    *stream = NULL;
    return SNUG_OK;
}

static void destroy_stream(sn_device *device, snug_stream stream) {
    (void)device;
    (void)stream;
}

static snug_status wait_stream(sn_device *device, snug_stream stream) {
    (void)device;
    (void)stream;
    return SNUG_OK;
}

static snug_status create_event(sn_device *device, bool timed, sn_event **event) {
    (void)device;
    *event = sn_alloc(1, sizeof **event);
    if (*event == NULL) {
        return sn_fail_host_memory();
    }
    (*event)->timed = timed;
    return SNUG_OK;
}

static void destroy_event(sn_device *device, sn_event *event) {
    (void)device;
    sn_free(event);
}

static snug_status record_event(sn_device *device, sn_event *event, snug_stream stream) {
    (void)device;
    (void)stream;
    if (event->timed) {
        clock_gettime(CLOCK_MONOTONIC, &event->time);
    }
    return SNUG_OK;
}

static snug_status order_after(sn_device *device, snug_stream stream, sn_event *event) {
    (void)event;
    return wait_stream(device, stream);
}

static snug_status wait_event(sn_device *device, sn_event *event) {
    (void)device;
    (void)event;
    return SNUG_OK;
}

static bool event_done(sn_device *device, sn_event *event) {
    (void)device;
    (void)event;
    return true;
}

static snug_status elapsed(sn_device *device, sn_event *start, sn_event *end,
                           double *microseconds) {
    (void)device;
    *microseconds = (double)(end->time.tv_sec - start->time.tv_sec) * 1e6 +
                    (double)(end->time.tv_nsec - start->time.tv_nsec) * 1e-3;
    return SNUG_OK;
}

static snug_status copy_tensor(sn_device *device, snug_stream stream, const sn_tensor *to,
                               const sn_tensor *from) {
    (void)stream;
    sn_cpu_copy(device, to, from);
    return SNUG_OK;
}

static snug_status copy_bytes(sn_device *device, snug_stream stream, void *to, const void *from,
                              size_t size) {
    (void)device;
    (void)stream;
    if (size > 0) {
        memcpy(to, from, size);
    }
    return SNUG_OK;
}

typedef struct element_job {
    int element;
    const void *arguments;
} element_job;

static void run_elements(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const element_job *job = context;
    sn_element_run(job->element, job->arguments, begin, end);
}

static snug_status launch_elements(sn_device *device, snug_stream stream, int element,
                                   const void *arguments, size_t size, int64_t count) {
    (void)stream;
    (void)size;
    element_job job = {element, arguments};
    sn_cpu_parallel(device, count, ELEMENT_CYCLES, run_elements, &job);
    return SNUG_OK;
}

static const sn_backend backend = {
    .build = SNUG_VERSION,
    .open = open_device,
    .close = close_device,
    .reserve = sn_cpu_reserve,
    .unreserve = sn_cpu_unreserve,
    .create_pages = sn_cpu_create_pages,
    .destroy_pages = sn_cpu_destroy_pages,
    .map = sn_cpu_map,
    .unmap = sn_cpu_unmap,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .locate = locate,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .wait_stream = wait_stream,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .order_after = order_after,
    .wait_event = wait_event,
    .event_done = event_done,
    .elapsed = elapsed,
    .copy = copy_bytes,
    .copy_tensor = copy_tensor,
    .launch_elements = launch_elements,
    .kernels = sn_cpu_kernels,
};

const sn_backend *snug_backend_entry(sn_message_source messages) {
    sn_adopt_message_buffer(messages);
    return &backend;
}
