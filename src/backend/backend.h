/* What a back end gives the core: memory, streams, graphs, and a table of kernels.
 *
 * A back end is a module, libsnug_<name>.so, that exports snug_backend_entry. Every call may come
 * from any thread, and leaves that thread's own device state (its CUDA context) as it was. */
#pragma once

#include "backend/merge.h"

typedef struct sn_backend sn_backend;
typedef struct sn_pages sn_pages; /* physical memory with no address of its own */
typedef struct sn_event sn_event;
typedef struct sn_graph_exec sn_graph_exec; /* launches that can be repeated as one: a CUDA graph */
typedef struct sn_graph_point sn_graph_point; /* a place in a graph, valid until end_graph */

/* A back end's own device struct begins with this. */
struct sn_device {
    const sn_backend *backend;
    char description[128];
    int ordinal;
    int threads;
    bool is_host;  /* device memory is host memory, and work is done when a call returns */
    bool has_half; /* fp16 and bf16 arithmetic is worth using */
    bool has_tf32;
    bool lacks_bf16;          /* with has_half: only fp16 is */
    bool has_bf16_products;   /* without has_half: products can round float32 operands to bf16 */
    bool has_int8;            /* layers on int8 and uint8 (ops/quantize/layer.h) beat float ones */
    bool has_fp8;             /* the same for FP8 */
    size_t granularity;       /* of addresses and sizes in reserve, create_pages and map */
    size_t capacity;          /* all the memory that the device has */
    struct sn_extras *extras; /* NULL, or what .snug files save and bring (base/extras.h) */
};

typedef struct sn_device_options {
    int ordinal;
    int threads;           /* 0: all */
    const char *cache_dir; /* NULL: keep nothing on disk */
    bool shrink_context;   /* as in snug_runtime_options */
    /* May be NULL. For `open` and for the calls that build or load an engine, on their thread. */
    void (*warn)(void *user, const char *message);
    void *warn_user;
} sn_device_options;

typedef enum sn_place {
    SN_PLACE_PAGEABLE,
    SN_PLACE_PINNED,
    SN_PLACE_DEVICE,
    SN_PLACE_OTHER_DEVICE,
} sn_place;

/* How a stream shares the device with others. */
typedef enum sn_stream_kind {
    SN_STREAM_PLAIN,
    SN_STREAM_URGENT,   /* its work starts before that of other kinds */
    SN_STREAM_CONFINED, /* its work leaves part of the device free; it takes no graph */
    SN_STREAM_KIND_COUNT,
} sn_stream_kind;

struct sn_backend {
    const char *build; /* SNUG_VERSION: the core refuses a module from another release */

    /* May be NULL. How many devices the system offers, whether or not they can be opened. */
    int (*count_devices)(void);

    /* SNUG_DEVICE_UNAVAILABLE says which library, driver or device is missing. */
    snug_status (*open)(const sn_device_options *options, sn_device **device);
    void (*close)(sn_device *device);

    /* Addresses are reserved apart from the pages behind them, so that pages can come and go
     * under a graph. A mapping covers a whole sn_pages, and its content starts
     * undefined. The caller waits for the work that uses a mapping before it unmaps.
     * On a host device, pages are only a claim, and any part of a mapping may be unmapped.
     * Exhaustion is SNUG_OUT_OF_MEMORY. */
    snug_status (*reserve)(sn_device *device, size_t size, void **address);
    void (*unreserve)(sn_device *device, void *address, size_t size);
    snug_status (*create_pages)(sn_device *device, size_t size, sn_pages **pages);
    void (*destroy_pages)(sn_device *device, sn_pages *pages);
    snug_status (*map)(sn_device *device, void *address, size_t size, sn_pages *pages);
    void (*unmap)(sn_device *device, void *address, size_t size);

    /* Host memory that copies reach at full speed, and kernels at the same address. */
    snug_status (*allocate_pinned)(sn_device *device, size_t size, void **memory);
    void (*free_pinned)(sn_device *device, void *memory);
    sn_place (*locate)(sn_device *device, const void *pointer);

    /* Only for a device that the host simulates: where the bytes at an address really are. */
    void *(*host_address)(void *address);

    /* Created streams do not synchronise with the default stream. */
    snug_status (*create_stream)(sn_device *device, snug_stream *stream);
    void (*destroy_stream)(sn_device *device, snug_stream stream);
    snug_status (*wait_stream)(sn_device *device, snug_stream stream);

    /* May be NULL. True if the stream has no unfinished work. Never waits. */
    bool (*stream_done)(sn_device *device, snug_stream stream);

    /* NULL where all streams are plain. Gives a plain stream if this device lacks the kind. */
    snug_status (*create_stream_of_kind)(sn_device *device, sn_stream_kind kind,
                                         snug_stream *stream);

    /* May be NULL. True if the caller is capturing this stream into a graph of its own. */
    bool (*is_captured)(sn_device *device, snug_stream stream);

    /* An event that was never recorded counts as done. */
    snug_status (*create_event)(sn_device *device, bool timed, sn_event **event);
    void (*destroy_event)(sn_device *device, sn_event *event);
    snug_status (*record_event)(sn_device *device, sn_event *event, snug_stream stream);
    snug_status (*order_after)(sn_device *device, snug_stream stream, sn_event *event);
    snug_status (*wait_event)(sn_device *device, sn_event *event);
    bool (*event_done)(sn_device *device, sn_event *event);
    snug_status (*elapsed)(sn_device *device, sn_event *start, sn_event *end, double *microseconds);

    /* Bytes, in stream order, between device and pinned memory in any mix. */
    snug_status (*copy)(sn_device *device, snug_stream stream, void *to, const void *from,
                        size_t size);

    /* Elements, between non-empty device tensors of one shape and dtype, with any strides, aligned
     * at least to their element. */
    snug_status (*copy_tensor)(sn_device *device, snug_stream stream, const sn_tensor *to,
                               const sn_tensor *from);

    /* Runs an element function (ops/elements.h) for each index below `count`. */
    snug_status (*launch_elements)(sn_device *device, snug_stream stream, int element,
                                   const void *arguments, size_t size, int64_t count);

    /* May be NULL. Bracket many calls from one thread, such as a plan's launches, so that the
     * thread's device state is set only once. They do not nest. */
    void (*begin_calls)(sn_device *device);
    void (*end_calls)(sn_device *device);

    /* May be NULL. While set, what this thread plans and launches shares the device with several
     * other requests, so kernels should do the least work in all rather than end soonest. */
    void (*set_crowded)(sn_device *device, bool is_crowded);

    /* May be NULL. A named span of this thread's calls, for profilers. Ranges nest. */
    void (*begin_range)(sn_device *device, const char *name);
    void (*end_range)(sn_device *device);

    /* NULL where there are no graphs. Between begin and end, this thread's launches on the given
     * stream, a created one, join the graph and do not run; end is called even if one failed. A
     * graph runs on any stream that is not confined, but from one thread at a time, and may be
     * destroyed while it is still running. */
    snug_status (*begin_graph)(sn_device *device, snug_stream stream);
    snug_status (*end_graph)(sn_device *device, snug_stream stream, sn_graph_exec **graph);
    snug_status (*launch_graph)(sn_device *device, sn_graph_exec *graph, snug_stream stream);
    void (*destroy_graph)(sn_device *device, sn_graph_exec *graph);

    /* NULL where a graph is one chain. `graph_point` gives the place behind the latest launch.
     * After `graph_after`, the next launch follows these places and no others. The graph must
     * end behind all of its launches. */
    snug_status (*graph_point)(sn_device *device, snug_stream stream, sn_graph_point **point);
    snug_status (*graph_after)(sn_device *device, snug_stream stream, sn_graph_point **points,
                               size_t count);

    /* Ends with NULL. A node gets the first kernel that accepts it, else its element functions. */
    const sn_kernel_class *const *kernels;

    /* May be NULL. Called once after all of an engine's kernels are prepared: compile here. */
    snug_status (*finish_kernels)(sn_device *device, sn_kernel *const *kernels, size_t count);

    /* May be NULL. True if it will run the first few of these parts as one step. Called
     * between begin_calls and end_calls. */
    bool (*merge_steps)(const sn_merge_part *parts, size_t count, sn_merge *merge);
};

static inline void sn_begin_calls(sn_device *device) {
    if (device->backend->begin_calls != NULL) {
        device->backend->begin_calls(device);
    }
}

static inline void sn_end_calls(sn_device *device) {
    if (device->backend->end_calls != NULL) {
        device->backend->end_calls(device);
    }
}

static inline void sn_begin_range(sn_device *device, const char *name) {
    if (device->backend->begin_range != NULL) {
        device->backend->begin_range(device, name);
    }
}

static inline void sn_end_range(sn_device *device) {
    if (device->backend->end_range != NULL) {
        device->backend->end_range(device);
    }
}

/* The entry adopts `messages` (base/status.h) and returns its table. */
typedef const sn_backend *(*sn_backend_entry)(sn_message_source messages);
SNUG_API const sn_backend *snug_backend_entry(sn_message_source messages);
