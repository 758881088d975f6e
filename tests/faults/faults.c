/* The wrappers that the linker's --wrap puts in place of the C library's functions. */
#include "faults.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_bool armed;
static atomic_bool lasts;
static atomic_long calls_left;
static const char *_Atomic fired;
static atomic_long blocks;
static atomic_long mapped_bytes;

void arm_fault(long nth, bool lasting) {
    fired = NULL;
    calls_left = nth;
    lasts = lasting;
    armed = true;
}

const char *fired_fault(void) {
    return fired;
}

void disarm_fault(void) {
    armed = false;
}

static bool fails(const char *function, int error) {
    long left = armed ? --calls_left : 1;
    if (left > 0 || (left < 0 && !lasts)) {
        return false;
    }
    if (left == 0) {
        fired = function;
    }
    errno = error;
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names. */
#define WRAPPER(type, name, parameters)                                                            \
    type __real_##name parameters;                                                                 \
    __attribute__((visibility("default"))) type __wrap_##name parameters;                          \
    type __wrap_##name parameters

#define FAILING(type, name, failure, error, parameters, arguments)                                 \
    WRAPPER(type, name, parameters) {                                                              \
        return fails(#name, error) ? failure : __real_##name arguments;                            \
    }

/* clang-format off */
FAILING(ssize_t, read, -1, EIO, (int file, void *data, size_t size), (file, data, size))
FAILING(ssize_t, pread, -1, EIO, (int file, void *data, size_t size, off_t at),
        (file, data, size, at))
FAILING(int, fstat, -1, EIO, (int file, struct stat *facts), (file, facts))
FAILING(int, stat, -1, EIO, (const char *path, struct stat *facts), (path, facts))
FAILING(int, lstat, -1, EIO, (const char *path, struct stat *facts), (path, facts))
FAILING(int, rename, -1, ENOSPC, (const char *from, const char *to), (from, to))
FAILING(int, mprotect, -1, ENOMEM, (void *at, size_t size, int how), (at, size, how))
FAILING(int, unlink, -1, EIO, (const char *path), (path))
FAILING(int, flock, -1, ENOLCK, (int file, int how), (file, how))
FAILING(int, mkdir, -1, ENOSPC, (const char *path, mode_t mode), (path, mode))
FAILING(char *, realpath, NULL, EIO, (const char *path, char *real), (path, real))
FAILING(int, utimensat, -1, EROFS, (int at, const char *path, const struct timespec *to, int flags),
        (at, path, to, flags))
FAILING(DIR *, opendir, NULL, EMFILE, (const char *path), (path))
FAILING(struct dirent *, readdir, NULL, EIO, (DIR *folder), (folder))
FAILING(int, pthread_create, EAGAIN, EAGAIN,
        (pthread_t *thread, const pthread_attr_t *how, void *(*start)(void *), void *argument),
        (thread, how, start, argument))
/* clang-format on */

/* A disk fills in the middle of a write, so the first of each pair of calls is cut short. */
WRAPPER(ssize_t, write, (int file, const void *data, size_t size)) {
    static _Thread_local bool was_short;
    if (fails("write", ENOSPC)) {
        return -1;
    }
    was_short = armed && !was_short && size > 1;
    return __real_write(file, data, was_short ? size / 2 : size);
}

/* Thousands of real ones would take most of the test's time. */
WRAPPER(int, fsync, (int file)) {
    (void)file;
    return fails("fsync", EIO) ? -1 : 0;
}

/* Linux frees the descriptor even when it reports a failure. */
WRAPPER(int, close, (int file)) {
    int result = __real_close(file);
    return fails("close", EIO) ? -1 : result;
}

WRAPPER(int, open, (const char *path, int flags, ...)) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails("open", EMFILE) ? -1 : __real_open(path, flags, mode);
}

WRAPPER(int, fcntl, (int file, int command, ...)) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return fails("fcntl", ENOLCK) ? -1 : __real_fcntl(file, command, argument);
}

WRAPPER(void *, malloc, (size_t size)) {
    void *memory = fails("malloc", ENOMEM) ? NULL : __real_malloc(size);
    blocks += memory != NULL;
    return memory;
}

WRAPPER(void *, calloc, (size_t count, size_t size)) {
    void *memory = fails("calloc", ENOMEM) ? NULL : __real_calloc(count, size);
    blocks += memory != NULL;
    return memory;
}

WRAPPER(void *, realloc, (void *old, size_t size)) {
    bool is_new = old == NULL;
    void *memory = fails("realloc", ENOMEM) ? NULL : __real_realloc(old, size);
    blocks += is_new && memory != NULL;
    return memory;
}

WRAPPER(int, posix_memalign, (void **memory, size_t alignment, size_t size)) {
    int error =
        fails("posix_memalign", ENOMEM) ? ENOMEM : __real_posix_memalign(memory, alignment, size);
    blocks += error == 0;
    return error;
}

WRAPPER(void, free, (void *memory)) {
    blocks -= memory != NULL;
    __real_free(memory);
}

static long whole_pages(size_t size) {
    long page = sysconf(_SC_PAGESIZE);
    return ((long)size + page - 1) / page * page;
}

/* A fixed mapping replaces part of a range that is counted already. */
WRAPPER(void *, mmap, (void *at, size_t size, int protection, int flags, int file, off_t offset)) {
    void *memory =
        fails("mmap", ENOMEM) ? MAP_FAILED : __real_mmap(at, size, protection, flags, file, offset);
    mapped_bytes += memory != MAP_FAILED && !(flags & MAP_FIXED) ? whole_pages(size) : 0;
    return memory;
}

WRAPPER(void *, mremap, (void *old, size_t old_size, size_t size, int flags)) {
    void *memory = fails("mremap", ENOMEM) ? MAP_FAILED : __real_mremap(old, old_size, size, flags);
    mapped_bytes += memory != MAP_FAILED ? whole_pages(size) - whole_pages(old_size) : 0;
    return memory;
}

WRAPPER(int, munmap, (void *memory, size_t size)) {
    int result = __real_munmap(memory, size);
    mapped_bytes -= result == 0 ? whole_pages(size) : 0;
    return result;
}

holdings count_holdings(void) {
    holdings held = {.blocks = blocks, .mapped_bytes = mapped_bytes};
    DIR *folder = __real_opendir("/proc/self/fd");
    while (folder != NULL && __real_readdir(folder) != NULL) {
        held.files++;
    }
    if (folder != NULL) {
        closedir(folder);
    }
    return held;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
