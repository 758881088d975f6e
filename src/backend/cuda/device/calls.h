/* The members of the back end's table, as backend/backend.h describes them. */
#pragma once

#include "backend/cuda/device/device.h"

/* A driver call with the device's context current. */
#define SN_DRIVER_ON(device, name, ...)                                                            \
    __extension__({                                                                                \
        sn_cuda_scope scope_ = sn_cuda_enter(device);                                              \
        CUresult result_ = sn_driver.name(__VA_ARGS__);                                            \
        sn_cuda_leave(scope_);                                                                     \
        sn_driver_status(result_, #name);                                                          \
    })

/* The same where nothing can be done about a failure. It leaves the thread's message alone. */
#define SN_DRIVER_QUIETLY(device, name, ...)                                                       \
    do {                                                                                           \
        sn_cuda_scope scope_ = sn_cuda_enter(device);                                              \
        sn_driver.name(__VA_ARGS__);                                                               \
        sn_cuda_leave(scope_);                                                                     \
    } while (0)

static inline void sn_cuda_note_request(sn_device *device) {
    atomic_fetch_add_explicit(&sn_cuda(device)->request_launches, 1, memory_order_relaxed);
}

snug_status sn_cuda_find_granularity(sn_device *device);
snug_status sn_cuda_reserve(sn_device *device, size_t size, void **address);
void sn_cuda_unreserve(sn_device *device, void *address, size_t size);
snug_status sn_cuda_create_pages(sn_device *device, size_t size, sn_pages **pages);
void sn_cuda_destroy_pages(sn_device *device, sn_pages *pages);
snug_status sn_cuda_map(sn_device *device, void *address, size_t size, sn_pages *pages);
void sn_cuda_unmap(sn_device *device, void *address, size_t size);
snug_status sn_cuda_allocate_pinned(sn_device *device, size_t size, void **memory);
void sn_cuda_free_pinned(sn_device *device, void *memory);
sn_place sn_cuda_locate(sn_device *device, const void *pointer);
snug_status sn_cuda_copy(sn_device *device, snug_stream stream, void *to, const void *from,
                         size_t size);

snug_status sn_cuda_create_stream(sn_device *device, snug_stream *stream);
void sn_cuda_destroy_stream(sn_device *device, snug_stream stream);
snug_status sn_cuda_wait_stream(sn_device *device, snug_stream stream);
snug_status sn_cuda_create_stream_of_kind(sn_device *device, sn_stream_kind kind,
                                          snug_stream *stream);
bool sn_cuda_stream_done(sn_device *device, snug_stream stream);
void sn_cuda_set_crowded(sn_device *device, bool is_crowded);
bool sn_cuda_is_captured(sn_device *device, snug_stream stream);
snug_status sn_cuda_create_event(sn_device *device, bool timed, sn_event **event);
void sn_cuda_destroy_event(sn_device *device, sn_event *event);
snug_status sn_cuda_record_event(sn_device *device, sn_event *event, snug_stream stream);
snug_status sn_cuda_order_after(sn_device *device, snug_stream stream, sn_event *event);
snug_status sn_cuda_wait_event(sn_device *device, sn_event *event);
bool sn_cuda_event_done(sn_device *device, sn_event *event);
snug_status sn_cuda_elapsed(sn_device *device, sn_event *start, sn_event *end,
                            double *microseconds);

void sn_cuda_begin_range(sn_device *device, const char *name);
void sn_cuda_end_range(sn_device *device);
void sn_cuda_begin_calls(sn_device *device);
void sn_cuda_end_calls(sn_device *device);

snug_status sn_cuda_begin_graph(sn_device *device, snug_stream stream);
snug_status sn_cuda_end_graph(sn_device *device, snug_stream stream, sn_graph_exec **graph);
snug_status sn_cuda_graph_point(sn_device *device, snug_stream stream, sn_graph_point **point);
snug_status sn_cuda_graph_after(sn_device *device, snug_stream stream, sn_graph_point **points,
                                size_t count);
snug_status sn_cuda_launch_graph(sn_device *device, sn_graph_exec *graph, snug_stream stream);
void sn_cuda_destroy_graph(sn_device *device, sn_graph_exec *graph);

/* Holds its rows once sn_cuda_fill_kernel_table has returned. */
extern const sn_kernel_class *sn_cuda_kernel_table[];
void sn_cuda_fill_kernel_table(void);
