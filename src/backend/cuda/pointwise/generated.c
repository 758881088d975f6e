/* The table of generated kernels, and the threads that compile them. */
#include "backend/cuda/pointwise/generated.h"

#include <elf.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "backend/cuda/common/items.h"
#include "backend/cuda/device/launch.h"
#include "backend/cuda/pointwise/cubin.h"
#include "base/extras.h"
#include "base/map.h"

typedef struct identity {
    sn_digest source;
    sn_device *device;
} identity;

struct sn_generated {
    identity key;
    size_t users; /* under the table's lock */
    char *source;
    const char *entry;
    pthread_mutex_t loading;
    CUmodule module;
    _Atomic(CUfunction) function;
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static sn_map table;

static snug_status find_or_add(const identity *key, char **source, const char *entry,
                               sn_generated **kernel) {
    sn_generated *found = sn_map_get(&table, key, sizeof *key);
    if (found == NULL) {
        found = sn_alloc(1, sizeof *found);
        if (found == NULL || sn_map_put(&table, key, sizeof *key, found) != SNUG_OK) {
            sn_free(found);
            return sn_fail_host_memory();
        }
        found->key = *key;
        found->source = *source;
        found->entry = entry;
        pthread_mutex_init(&found->loading, NULL);
        *source = NULL;
    }
    found->users++;
    *kernel = found;
    return SNUG_OK;
}

snug_status sn_generated_acquire(sn_device *device, char *source, const char *entry,
                                 sn_generated **kernel) {
    const identity key = {sn_digest_of(source, strlen(source)), device};
    pthread_mutex_lock(&table_lock);
    snug_status status = find_or_add(&key, &source, entry, kernel);
    pthread_mutex_unlock(&table_lock);
    sn_free(source);
    return status;
}

void sn_generated_release(sn_generated *kernel) {
    if (kernel == NULL) {
        return;
    }
    pthread_mutex_lock(&table_lock);
    bool is_last = --kernel->users == 0;
    if (is_last) {
        sn_map_remove(&table, &kernel->key, sizeof kernel->key);
    }
    if (table.count == 0) {
        sn_map_release(&table, NULL);
    }
    pthread_mutex_unlock(&table_lock);
    if (!is_last) {
        return;
    }
    if (kernel->module != NULL) {
        sn_driver.cuModuleUnload(kernel->module);
    }
    pthread_mutex_destroy(&kernel->loading);
    sn_free(kernel->source);
    sn_free(kernel);
}

bool sn_generated_is_loaded(const sn_generated *kernel) {
    return kernel->function != NULL;
}

static snug_status load_cubin(sn_generated *kernel, const sn_blob *cubin) {
    CUmodule module = NULL;
    CUfunction function = NULL;
    SN_TRY(SN_DRIVER(cuModuleLoadData, &module, cubin->data));
    snug_status status = SN_DRIVER(cuModuleGetFunction, &function, module, kernel->entry);
    if (status != SNUG_OK) {
        sn_driver.cuModuleUnload(module);
        return status;
    }
    kernel->module = module;
    kernel->function = function;
    return SNUG_OK;
}

static snug_status load_in_context(sn_generated *kernel, const sn_blob *cubin) {
    sn_cuda_scope scope = sn_cuda_enter(kernel->key.device);
    snug_status status = load_cubin(kernel, cubin);
    sn_cuda_leave(scope);
    return status;
}

/* The driver would take anything but ELF for text, and read on to a zero. */
static bool load_extra(sn_generated *kernel, sn_digest key) {
    sn_blob *cubin = sn_extras_get(kernel->key.device->extras, key);
    bool is_loaded = cubin != NULL && cubin->size > sizeof(Elf64_Ehdr) &&
                     memcmp(cubin->data, ELFMAG, SELFMAG) == 0 &&
                     load_in_context(kernel, cubin) == SNUG_OK;
    sn_blob_release(cubin);
    return is_loaded;
}

static snug_status build(sn_generated *kernel) {
    const sn_cuda_device *device = sn_cuda(kernel->key.device);
    sn_digest key = {0};
    snug_status status = sn_cubin_key(kernel->source, device->real_capability, &key);
    if (status == SNUG_OK && load_extra(kernel, key)) {
        return SNUG_OK;
    }
    sn_blob *cubin = NULL;
    if (status == SNUG_OK) {
        status =
            sn_cubin_obtain(kernel->source, device->real_capability, device->cache_dir, &cubin);
    }
    SN_TRY(status);
    status = load_in_context(kernel, cubin);
    if (status == SNUG_OK) {
        sn_extras_put(device->base.extras, key, (sn_span){cubin->data, cubin->size});
    }
    sn_blob_release(cubin);
    return status;
}

static snug_status load_one(sn_generated *kernel) {
    pthread_mutex_lock(&kernel->loading);
    snug_status status = sn_generated_is_loaded(kernel) ? SNUG_OK : build(kernel);
    pthread_mutex_unlock(&kernel->loading);
    return status;
}

typedef struct queue {
    SN_VECTOR(sn_generated *) kernels;
    atomic_size_t next;
} queue;

/* A failure here is met again, and reported, on the thread that asked. */
static void *work(void *shared) {
    queue *pending = shared;
    for (size_t at = pending->next++; at < pending->kernels.count; at = pending->next++) {
        if (load_one(pending->kernels.items[at]) != SNUG_OK) {
            break;
        }
    }
    return NULL;
}

static size_t usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

/* Makes do with as many threads as can be started. */
static void work_together(queue *pending) {
    size_t helpers = SN_MIN(usable_cores(), pending->kernels.count) - 1;
    pthread_t *threads = sn_alloc(helpers, sizeof(pthread_t));
    size_t started = 0;
    while (threads != NULL && started < helpers &&
           pthread_create(&threads[started], NULL, work, pending) == 0) {
        started++;
    }
    work(pending);
    for (size_t i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    sn_free(threads);
}

static snug_status enqueue_once(queue *pending, sn_generated *kernel) {
    for (size_t i = 0; i < pending->kernels.count; i++) {
        if (pending->kernels.items[i] == kernel) {
            return SNUG_OK;
        }
    }
    return sn_vector_push(&pending->kernels, kernel);
}

snug_status sn_generated_load(sn_generated *const *kernels, size_t count) {
    queue pending = {0};
    snug_status status = SNUG_OK;
    for (size_t i = 0; i < count && status == SNUG_OK; i++) {
        status = sn_generated_is_loaded(kernels[i]) ? SNUG_OK : enqueue_once(&pending, kernels[i]);
    }
    if (status == SNUG_OK && pending.kernels.count > 1) {
        work_together(&pending);
    }
    for (size_t i = 0; i < pending.kernels.count && status == SNUG_OK; i++) {
        status = load_one(pending.kernels.items[i]);
    }
    sn_vector_release(&pending.kernels);
    return status;
}

snug_status sn_generated_launch(const sn_generated *kernel, snug_stream stream, int64_t items,
                                void *argument) {
    const sn_cuda_device *device = sn_cuda(kernel->key.device);
    int threads = sn_threads_per_block(items, device->multiprocessors);
    const sn_cuda_launch_config config = {
        .function = kernel->function,
        .blocks = {(unsigned)sn_divide_up(items, threads), 1, 1},
        .threads = {(unsigned)threads, 1, 1},
        .overlaps = device->capability >= 90,
        .arguments = &argument,
    };
    return sn_cuda_launch(&config, stream);
}
