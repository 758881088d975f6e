/* The parts of the test back end. One lock guards all its devices. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "backend/test/hooks.h"

typedef struct sn_test_stream sn_test_stream;

typedef struct sn_test_device {
    sn_device base;
    sn_test_stream *default_stream;
    sn_test_stream *streams; /* destroyed ones too, since events may still name them */
    pthread_cond_t progress;
    sn_test_counts counts;
    size_t memory_limit;
    size_t headroom;
    int pages_until_failure;
    bool captures_fail;
    bool offers_tuning;
    bool tunes_to_library;
    sn_layout wanted_layout;
    atomic_bool holds_tuning;
    size_t tuned_workspace;
    const char *broken_rule;
    const char *ruin_file; /* see hooks.h; may be NULL */
} sn_test_device;

/* Reserved addresses or pinned memory. Device addresses are never accessible: their content lies
 * at `shadow`, which only the streams know. For pinned memory the two are the same. */
typedef struct sn_test_region {
    sn_test_device *device;
    char *address;
    char *shadow;
    size_t size;
    size_t queued; /* pieces of unfinished work that refer to it */
    SN_VECTOR(sn_pages *) mappings;
    struct sn_test_region *next;
} sn_test_region;

extern pthread_mutex_t sn_test_lock;

static inline sn_test_device *sn_test_device_of(sn_device *device) {
    return (sn_test_device *)device;
}

/* These need the lock. */
snug_status sn_test_ruin(sn_test_device *device, const char *rule);
snug_status sn_test_health(sn_test_device *device);
sn_test_region *sn_test_find_region(const void *pointer);
snug_status sn_test_check_headroom(const sn_test_device *device);
bool sn_test_reachable(const sn_test_device *device, const void *pointer, size_t size);

/* Each fills its part of the table. */
void sn_test_add_memory(sn_test_backend *table);
void sn_test_add_streams(sn_test_backend *table);
void sn_test_add_work(sn_test_backend *table);
void sn_test_add_kernels(sn_test_backend *table);

/* A piece of a stream's queue: an element function, a copy, or else a wait or an event's record. */
typedef struct sn_test_work {
    struct sn_test_work *next;
    void (*run)(const struct sn_test_work *work);
    bool is_kernel;
    int element;
    int64_t count;
    const sn_test_stream *awaited;
    uint64_t awaited_position;
    sn_event *event;
    SN_VECTOR(sn_test_region *) regions;
    size_t size;
    _Alignas(16) char arguments[];
} sn_test_work;

struct sn_graph_exec {
    SN_VECTOR(sn_test_work *) work;
};

struct sn_test_stream {
    sn_test_device *device;
    sn_test_stream *next;
    pthread_t worker;
    pthread_cond_t wake;
    sn_test_work *first;
    sn_test_work *last;
    uint64_t submitted;
    uint64_t finished;
    sn_graph_exec *capture;
    sn_stream_kind kind;
    bool held;
    bool closing;
};

sn_test_stream *sn_test_stream_of(sn_device *device, snug_stream stream);

/* Takes over `work`. Needs the lock. */
void sn_test_submit(sn_test_stream *stream, sn_test_work *work);

void sn_test_close_streams(sn_test_device *device);
