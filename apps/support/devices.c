/* Opens runtimes, counts their users, and copies between them and the host. */
#include "support/devices.h"

#include <stdlib.h>
#include <string.h>

static void close_device(device *opened) {
    snug_runtime_release(opened->runtime);
    free((char *)opened->options.device);
    free((char *)opened->options.cache_dir);
    free(opened);
}

static device *find_device(const device_set *set, const char *name) {
    device *found = set->first;
    while (found != NULL && strcmp(found->options.device, name) != 0 &&
           strcmp(found->info.device, name) != 0) {
        found = found->next;
    }
    return found;
}

static _Atomic(device *) *link_to(device_set *set, const device *target) {
    _Atomic(device *) *link = &set->first;
    while (*link != target) {
        link = &(*link)->next;
    }
    return link;
}

/* Which device a name such as "auto" means is known only once it is open, so this may find that
 * the set has it already. */
static device *open_device(device_set *set, const char *name, const snug_runtime_options *options) {
    device *opened = calloc(1, sizeof *opened);
    if (!obtained(opened)) {
        return NULL;
    }
    opened->info.size = sizeof opened->info;
    opened->options = *options;
    opened->options.device = strdup(name);
    opened->options.cache_dir = options->cache_dir != NULL ? strdup(options->cache_dir) : NULL;
    bool is_open = obtained(opened->options.device) &&
                   (options->cache_dir == NULL || obtained(opened->options.cache_dir)) &&
                   accepted(snug_runtime_create(&opened->options, &opened->runtime)) &&
                   accepted(snug_runtime_device(opened->runtime, &opened->info));
    device *earlier = is_open ? find_device(set, opened->info.device) : NULL;
    if (!is_open || earlier != NULL) {
        close_device(opened);
        return earlier;
    }
    *link_to(set, NULL) = opened;
    return opened;
}

bool join_device(device_set *set, const snug_runtime_options *options, device **joined) {
    const char *name = options->device != NULL ? options->device : "auto";
    pthread_mutex_lock(&set->lock);
    *joined = find_device(set, name);
    *joined = *joined != NULL ? *joined : open_device(set, name, options);
    if (*joined != NULL) {
        (*joined)->users++;
    }
    pthread_mutex_unlock(&set->lock);
    return *joined != NULL;
}

void leave_device(device_set *set, device *joined) {
    pthread_mutex_lock(&set->lock);
    if (--joined->users == 0) {
        *link_to(set, joined) = joined->next;
        close_device(joined);
    }
    pthread_mutex_unlock(&set->lock);
}

void close_devices(device_set *set) {
    while (set->first != NULL) {
        device *first = set->first;
        set->first = first->next;
        close_device(first);
    }
}

#define RETURN_IF_UNMET(field)                                                                     \
    if (wishes->field != 0 && wishes->field != actual->field) {                                    \
        return #field;                                                                             \
    }

const char *unmet_option(const snug_runtime_options *wishes, const snug_runtime_options *actual) {
    RETURN_IF_UNMET(budget)
    RETURN_IF_UNMET(threads)
    RETURN_IF_UNMET(lanes)
    RETURN_IF_UNMET(no_cache)
    RETURN_IF_UNMET(cache_limit)
    RETURN_IF_UNMET(shrink_context)
    bool is_met = wishes->cache_dir == NULL ||
                  (actual->cache_dir != NULL && strcmp(wishes->cache_dir, actual->cache_dir) == 0);
    return is_met ? NULL : "cache_dir";
}

/* Asking waits for weights that are on their way, which a request past its deadline must not. */
bool check_for_loss(device *place) {
    problem_kind kind = latest_problem()->kind;
    TRY(kind != PROBLEM_TIMED_OUT && kind != PROBLEM_CANCELLED &&
        snug_runtime_health(place->runtime) == SNUG_DEVICE_ERROR);
    place->is_lost = true;
    return reject_as(PROBLEM_INTERNAL, "device %s is lost until the server restarts: %s",
                     place->info.device, snug_last_error());
}

bool accepted_on(device *place, snug_status status) {
    return accepted(status) || check_for_loss(place);
}

/* Neither runtime knows the other's memory, so the bytes pass through the host. */
static bool copy_between_gpus(piece target, piece source) {
    piece between = {.data = malloc(source.bytes), .bytes = source.bytes};
    bool copied =
        obtained(between.data) && copy_piece(between, source) && copy_piece(target, between);
    free(between.data);
    return copied;
}

bool copy_piece(piece target, piece source) {
    device *gpu = target.holder != NULL ? target.holder : source.holder;
    if (source.bytes == 0) {
        return true;
    }
    if (gpu == NULL) {
        memcpy(target.data, source.data, source.bytes);
        return true;
    }
    if (source.holder != NULL && source.holder != gpu) {
        return copy_between_gpus(target, source);
    }
    return accepted_on(
        gpu, snug_runtime_copy(gpu->runtime, target.data, source.data, source.bytes, NULL));
}

bool allocate_piece(device *holder, size_t bytes, piece *result) {
    void *data = NULL;
    TRY(accepted_on(holder, snug_runtime_allocate(holder->runtime, bytes, NULL, &data)));
    *result = (piece){data, bytes, holder};
    return true;
}

void free_piece(piece *memory) {
    if (memory->data != NULL) {
        snug_runtime_free(memory->holder->runtime, memory->data, NULL);
    }
    *memory = (piece){0};
}
