/* Host memory for outputs.
 *
 * The C library gives large blocks back to the system when they are freed, and the first write to
 * a new page costs ten times the write itself. So the blocks of dropped outputs are kept, up to a
 * limit, for the next ones. */
#include "native.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALIGNMENT 64
#define SMALLEST_KEPT ((size_t)128 << 10)
#define MOST_KEPT_BYTES ((size_t)64 << 20)
#define MOST_KEPT_BLOCKS (MOST_KEPT_BYTES / SMALLEST_KEPT)
#define SMALLEST_ON_HUGE_PAGES ((size_t)4 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    host_block blocks[MOST_KEPT_BLOCKS]; /* the oldest first */
    size_t count;
    size_t bytes;
} kept;

static void lock_kept(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_kept(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child must not inherit the lock from a thread that it does not have. */
__attribute__((constructor)) static void lock_across_forks(void) {
    pthread_atfork(lock_kept, unlock_kept, unlock_kept);
}

/* Locked. */
static host_block take_kept(size_t index) {
    host_block block = kept.blocks[index];
    kept.count--;
    kept.bytes -= block.capacity;
    memmove(kept.blocks + index, kept.blocks + index + 1, (kept.count - index) * sizeof block);
    return block;
}

/* Locked. */
static void keep_at_most(size_t bytes) {
    while (kept.bytes > bytes) {
        free(take_kept(0).data);
    }
}

/* The smallest block that `bytes` would fill at least half of; of equal ones the newest, which may
 * still be in the cache. Its data is NULL if there is none. */
static host_block reuse_block(size_t bytes) {
    lock_kept();
    size_t best = kept.count;
    for (size_t i = 0; i < kept.count; i++) {
        size_t capacity = kept.blocks[i].capacity;
        if (capacity >= bytes && capacity / 2 <= bytes &&
            (best == kept.count || capacity <= kept.blocks[best].capacity)) {
            best = i;
        }
    }
    host_block block = best < kept.count ? take_kept(best) : (host_block){0};
    unlock_kept();
    return block;
}

static host_block new_block(size_t bytes) {
    void *data = NULL;
    if (posix_memalign(&data, ALIGNMENT, bytes > 0 ? bytes : 1) != 0) {
        return (host_block){0};
    }
    if (bytes >= SMALLEST_ON_HUGE_PAGES) {
        size_t to_next_page = -(uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
        madvise((char *)data + to_next_page, bytes - to_next_page, MADV_HUGEPAGE);
    }
    return (host_block){data, bytes};
}

host_block allocate_host(size_t bytes) {
    host_block block = bytes >= SMALLEST_KEPT ? reuse_block(bytes) : (host_block){0};
    return block.data != NULL ? block : new_block(bytes);
}

void free_host(host_block block) {
    if (block.capacity < SMALLEST_KEPT || block.capacity > MOST_KEPT_BYTES) {
        free(block.data);
        return;
    }
    lock_kept();
    keep_at_most(MOST_KEPT_BYTES - block.capacity);
    kept.blocks[kept.count++] = block;
    kept.bytes += block.capacity;
    unlock_kept();
}

void trim_host(void) {
    lock_kept();
    keep_at_most(0);
    unlock_kept();
}
