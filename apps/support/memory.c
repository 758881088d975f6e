/* Allocates, and lists the memory that lasts as long as the command. */
#include "support/memory.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/failure.h"

typedef struct kept {
    struct kept *next;
    void *memory;
} kept;

static kept *_Atomic latest;

static _Noreturn void give_up(const char *message) {
    fflush(stdout);
    fprintf(stderr, "snug: %s\n", message);
    _Exit(STATUS_FAILURE);
}

/* The system may promise more than it has, and kill the process that believes it. */
static size_t checked_size(size_t count, size_t size) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double wanted = (double)count * (double)size;
    if (wanted > installed) {
        record_problem(PROBLEM_INVALID, "out of host memory: %.0f bytes are needed, of %.0f in all",
                       wanted, installed);
        give_up(latest_problem()->cause);
    }
    return count * size > 0 ? count * size : 1;
}

void *allocated(void *memory) {
    if (memory == NULL) {
        give_up("out of host memory");
    }
    return memory;
}

void *allocate(size_t count, size_t size) {
    return allocated(calloc(checked_size(count, size), 1));
}

void *reallocate(void *memory, size_t count, size_t size) {
    return allocated(realloc(memory, checked_size(count, size)));
}

void *keep(void *memory) {
    kept *entry = allocated(malloc(sizeof *entry));
    *entry = (kept){.memory = allocated(memory)};
    entry->next = atomic_exchange(&latest, entry);
    return memory;
}

void free_kept(void) {
    while (latest != NULL) {
        kept *entry = latest;
        latest = entry->next;
        free(entry->memory);
        free(entry);
    }
}
