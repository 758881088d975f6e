/* Copies between callers' tensors, wherever they are, and dense device memory. */
#pragma once

#include "runtime/memory/pinned.h"
#include "runtime/memory/view.h"

/* In stream order, but pageable memory has been read on return. */
SNUG_MUST_CHECK snug_status sn_upload(sn_pinned_pool *pool, snug_stream stream, void *to,
                                      const sn_view *from);

/* Pieces on their way to pageable memory. With more, the oldest is waited for first. */
#define SN_DOWNLOAD_WINDOW 8

typedef struct sn_download_piece {
    sn_staging_slot *slot;
    const sn_view *view; /* a strided destination; else NULL, and the bytes go to `address` */
    char *address;
    size_t offset;
    size_t size;
} sn_download_piece;

/* Copies from the device that share one wait. */
typedef struct sn_downloads {
    sn_pinned_pool *pool;
    snug_stream stream;
    size_t started;
    size_t finished;
    sn_download_piece pieces[SN_DOWNLOAD_WINDOW];
} sn_downloads;

static inline void sn_downloads_begin(sn_downloads *downloads, sn_pinned_pool *pool,
                                      snug_stream stream) {
    downloads->pool = pool;
    downloads->stream = stream;
    downloads->started = 0;
    downloads->finished = 0;
}

/* In stream order. Pageable memory is filled by sn_downloads_finish, and a strided view must
 * last until then. */
SNUG_MUST_CHECK snug_status sn_download(sn_downloads *downloads, const sn_view *to,
                                        const void *from);

/* Always call it, with the status so far, which it returns unless it fails first itself. */
SNUG_MUST_CHECK snug_status sn_downloads_finish(sn_downloads *downloads, snug_status status);

/* Between any two places, after the work on `stream`. */
SNUG_MUST_CHECK snug_status sn_copy_and_wait(sn_pinned_pool *pool, snug_stream stream, void *to,
                                             const void *from, size_t size);
