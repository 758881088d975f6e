/* Keeps idle blocks in a list per size, with four sizes to each doubling. */
#include "support/host_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Blocks up to this size are never refused, so that errors and health checks always get out. */
#define SMALL ((size_t)64 << 10)
#define STEPS 4
#define SIZE_COUNT ((size_t)STEPS * 32)
#define HUGE_PAGE ((size_t)2 << 20)
#define IDLE_SHARE 8

typedef struct idle_block {
    struct idle_block *next;
} idle_block;

static struct {
    pthread_mutex_t lock;
    size_t limit;
    size_t in_use;
    size_t idle;
    idle_block *lists[SIZE_COUNT];
    bool wanted[SIZE_COUNT];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local size_t held;

size_t pool_swap_held(size_t bytes) {
    size_t before = held;
    held = bytes;
    return before;
}

static size_t size_at(size_t index) {
    return (SMALL / STEPS << index / STEPS) * (STEPS + index % STEPS);
}

static size_t index_for(size_t bytes) {
    size_t index = 0;
    while (index + 1 < SIZE_COUNT && size_at(index) < bytes) {
        index++;
    }
    return index;
}

void pool_set_limit(size_t bytes) {
    size_t most = size_at(SIZE_COUNT - 1);
    pool.limit = bytes < most ? bytes : most;
}

static void *fresh_block(size_t size) {
    bool is_huge = size >= 2 * HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, is_huge ? HUGE_PAGE : POOL_ALIGNMENT, size) != 0) {
        return NULL;
    }
    if (is_huge) {
        madvise(block, size, MADV_HUGEPAGE);
    }
    return block;
}

/* Counts a block as in use, and gives an idle one if there is any. */
static bool claim(size_t index, void **block) {
    size_t size = size_at(index);
    pthread_mutex_lock(&pool.lock);
    bool fits = size <= pool.limit - pool.in_use;
    if (fits) {
        pool.in_use += size;
        pool.wanted[index] = true;
        *block = pool.lists[index];
    }
    if (*block != NULL) {
        pool.lists[index] = pool.lists[index]->next;
        pool.idle -= size;
    }
    pthread_mutex_unlock(&pool.lock);
    return fits || reject_as(PROBLEM_UNAVAILABLE,
                             "the server is overloaded: requests in flight leave no room for %zu "
                             "more bytes within --host-memory",
                             size);
}

static bool is_counted(size_t capacity) {
    return capacity > SMALL && pool.limit > 0;
}

void *pool_take(size_t *capacity) {
    void *block = NULL;
    if (is_counted(*capacity)) {
        size_t index = index_for(*capacity);
        if (*capacity > pool.limit || size_at(index) > pool.limit) {
            record_problem(PROBLEM_TOO_LARGE, "%zu bytes do not fit in the %zu of --host-memory",
                           *capacity, pool.limit);
            return NULL;
        }
        if (held > pool.limit - size_at(index)) {
            record_problem(PROBLEM_TOO_LARGE,
                           "%zu bytes do not fit in the %zu of --host-memory, beside the %zu that "
                           "this request holds already",
                           *capacity, pool.limit, held);
            return NULL;
        }
        if (!claim(index, &block)) {
            return NULL;
        }
        *capacity = size_at(index);
        held += *capacity;
    }
    block = block != NULL ? block : fresh_block(*capacity);
    if (!obtained(block)) {
        pool_give(NULL, *capacity);
    }
    return block;
}

void pool_give(void *block, size_t capacity) {
    if (is_counted(capacity)) {
        size_t index = index_for(capacity);
        held -= capacity < held ? capacity : held;
        pthread_mutex_lock(&pool.lock);
        pool.in_use -= capacity;
        if (block != NULL && pool.idle + capacity <= pool.limit / IDLE_SHARE) {
            ((idle_block *)block)->next = pool.lists[index];
            pool.lists[index] = block;
            pool.idle += capacity;
            block = NULL;
        }
        pthread_mutex_unlock(&pool.lock);
    }
    free(block);
}

void pool_trim(bool all) {
    for (size_t index = 0; index < SIZE_COUNT; index++) {
        idle_block *unwanted = NULL;
        pthread_mutex_lock(&pool.lock);
        if (all || !pool.wanted[index]) {
            unwanted = pool.lists[index];
            pool.lists[index] = NULL;
        }
        for (const idle_block *block = unwanted; block != NULL; block = block->next) {
            pool.idle -= size_at(index);
        }
        pool.wanted[index] = false;
        pthread_mutex_unlock(&pool.lock);
        while (unwanted != NULL) {
            idle_block *next = unwanted->next;
            free(unwanted);
            unwanted = next;
        }
    }
}

size_t pool_bytes_in_use(void) {
    pthread_mutex_lock(&pool.lock);
    size_t bytes = pool.in_use;
    pthread_mutex_unlock(&pool.lock);
    return bytes;
}
