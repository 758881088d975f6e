/* A lock per key, across threads and processes.
 *
 * Processes exclude each other by a POSIX record lock, which ends with its process and, unlike
 * flock, does not live on in a forked child. Such a lock belongs to the whole process, so threads
 * first settle among themselves, in a list, which of them may open the file. The holder unlinks the
 * file, so whoever gets the lock checks that it is still the one at that path. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "store/cache.h"

#define FIRST_PAUSE_NANOSECONDS 500000L
#define LONGEST_PAUSE_NANOSECONDS 20000000L

struct sn_cache_lock {
    char *path;
    int file; /* or -1 */
    struct sn_cache_lock *next;
};

static pthread_mutex_t holders_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_handlers = PTHREAD_ONCE_INIT;
static sn_cache_lock *holders;

static void before_fork(void) {
    pthread_mutex_lock(&holders_lock);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&holders_lock);
}

static void after_fork_in_child(void) {
    holders = NULL;
    pthread_mutex_unlock(&holders_lock);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Goes by the file's name alone, since one folder may have several paths. */
static bool enlist(sn_cache_lock *lock) {
    pthread_once(&fork_handlers, watch_forks);
    pthread_mutex_lock(&holders_lock);
    const sn_cache_lock *rival = holders;
    while (rival != NULL && strcmp(strrchr(rival->path, '/'), strrchr(lock->path, '/')) != 0) {
        rival = rival->next;
    }
    if (rival == NULL) {
        lock->next = holders;
        holders = lock;
    }
    pthread_mutex_unlock(&holders_lock);
    return rival == NULL;
}

static void let_go(sn_cache_lock *lock) {
    if (lock->file >= 0) {
        unlink(lock->path);
        close(lock->file);
    }
    pthread_mutex_lock(&holders_lock);
    sn_cache_lock **link = &holders;
    while (*link != NULL && *link != lock) {
        link = &(*link)->next;
    }
    if (*link != NULL) {
        *link = lock->next;
    }
    pthread_mutex_unlock(&holders_lock);
}

static bool is_still_at(int file, const char *path) {
    struct stat opened;
    struct stat named;
    return fstat(file, &opened) != 0 ||
           (stat(path, &named) == 0 ? opened.st_ino == named.st_ino : errno != ENOENT);
}

/* False if another process has it. Where files cannot be locked, processes build side by side. */
static bool lock_file(sn_cache_lock *lock) {
    int file = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666);
    if (file < 0) {
        return true;
    }
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool is_taken = fcntl(file, F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
    if (is_taken || !is_still_at(file, lock->path)) {
        close(file);
        return false;
    }
    lock->file = file;
    return true;
}

static bool try_lock(sn_cache_lock *lock) {
    if (!enlist(lock)) {
        return false;
    }
    if (lock_file(lock)) {
        return true;
    }
    let_go(lock);
    return false;
}

/* Polls, so that the wait can be cancelled. */
static snug_status await_lock(sn_cache_lock *lock, sn_progress *progress) {
    snug_status ignored = sn_make_folders_for(lock->path);
    (void)ignored;
    for (long pause = FIRST_PAUSE_NANOSECONDS; !try_lock(lock);) {
        SN_TRY(sn_report(progress, "waiting", 0));
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pause = SN_MIN(2 * pause, LONGEST_PAUSE_NANOSECONDS);
    }
    return SNUG_OK;
}

snug_status sn_cache_lock_take(const sn_cache *cache, sn_digest key, sn_progress *progress,
                               sn_cache_lock **result) {
    sn_cache_lock *lock = sn_alloc(1, sizeof *lock);
    if (lock == NULL) {
        return sn_fail_host_memory();
    }
    lock->file = -1;
    snug_status status = sn_cache_path(cache, key, SN_LOCK_SUFFIX, &lock->path);
    if (status == SNUG_OK) {
        status = await_lock(lock, progress);
    }
    if (status != SNUG_OK) {
        sn_free(lock->path);
        sn_free(lock);
        return status;
    }
    *result = lock;
    return SNUG_OK;
}

void sn_cache_lock_release(sn_cache_lock *lock) {
    let_go(lock);
    sn_free(lock->path);
    sn_free(lock);
}

void sn_cache_lock_sweep(const char *path) {
    sn_cache_lock lock = {.path = (char *)path, .file = -1};
    if (try_lock(&lock)) {
        let_go(&lock);
    }
}
