/* Opens, lists, reads and writes regions. */
#include "core/regions.h"

#include <errno.h>
#include <fcntl.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/driver.h"
#include "core/members.h"

/* Each of the system's holds a descriptor. */
#define MAX_REGIONS 1024

struct region {
    atomic_int references;
    atomic_bool is_unregistered;
    json_t *description; /* as its status shows it; never changed */
    const char *name;    /* in the description */
    size_t bytes;
    int descriptor; /* these two are for the system's memory; the descriptor is otherwise -1 */
    size_t offset;
    device *gpu; /* and these for CUDA's */
    char *address;
    region *next;
};

static void release_region(region *target) {
    if (target == NULL || atomic_fetch_sub(&target->references, 1) > 1) {
        return;
    }
    if (target->descriptor >= 0) {
        close(target->descriptor);
    }
    if (target->address != NULL) {
        close_gpu_memory(target->gpu->info.ordinal, target->address);
    }
    json_decref(target->description);
    free(target);
}

static bool check_allowed(const region_set *set) {
    return set->is_allowed ||
           reject("shared memory is off: start the server with --allow-client-shm, or send "
                  "tensors in the request");
}

/* Locked. */
static region *region_named(const region_set *set, const char *name) {
    region *found = set->first;
    while (found != NULL && strcmp(found->name, name) != 0) {
        found = found->next;
    }
    return found;
}

static bool reject_unknown(const char *name) {
    return reject_as(PROBLEM_NOT_FOUND, "no shared memory region '%.200s' is registered", name);
}

/* ---- Registering ---- */

static bool check_length(const region *target, size_t end, const char *complaint) {
    struct stat status;
    TRY(fstat(target->descriptor, &status) == 0 || reject("%m"));
    return (S_ISREG(status.st_mode) && end <= (size_t)status.st_size) ||
           reject("shared memory region '%s' %s: it needs %zu bytes, and there are %lld",
                  target->name, complaint, end, (long long)status.st_size);
}

static bool open_system_region(const json_t *given, region *target) {
    const json_t *key;
    const json_t *offset;
    TRY(require_member(given, "key", JSON_STRING, &key) &&
        get_member(given, "offset", JSON_INTEGER, &offset));
    target->offset = (size_t)json_integer_value(offset);
    target->descriptor = shm_open(json_string_value(key), O_RDWR | O_NONBLOCK, 0);
    TRY(target->descriptor >= 0 ||
        reject("cannot open the shared memory '%.200s': %m", json_string_value(key)));
    TRY(check_length(target, target->offset + target->bytes, "is out of range"));
    json_t *more =
        json_pack("{ss sI}", "key", json_string_value(key), "offset", (json_int_t)target->offset);
    return json_object_update_new(target->description, more) == 0 || obtained(NULL);
}

static bool open_cuda_region(const device_set *places, const json_t *given, region *target) {
    const json_t *ordinal;
    const json_t *wrapper;
    const json_t *text;
    TRY(require_member(given, "device_id", JSON_INTEGER, &ordinal) &&
        require_member(given, "raw_handle", JSON_OBJECT, &wrapper) &&
        require_member(wrapper, "b64", JSON_STRING, &text));
    unsigned char bytes[2 * sizeof(gpu_memory_handle)];
    gpu_memory_handle handle;
    TRY(b64_pton(json_string_value(text), bytes, sizeof bytes) == sizeof handle ||
        reject("raw_handle must be the %zu bytes of a cudaIpcMemHandle_t", sizeof handle));
    memcpy(&handle, bytes, sizeof handle);
    for (device *place = places->first; place != NULL; place = place->next) {
        if (strncmp(place->info.device, "cuda", strlen("cuda")) == 0 &&
            place->info.ordinal == json_integer_value(ordinal)) {
            target->gpu = place;
        }
    }
    TRY(target->gpu != NULL || reject("device_id is %lld, but the server does not use that GPU",
                                      (long long)json_integer_value(ordinal)));
    TRY(open_gpu_memory(target->gpu->info.ordinal, handle, target->bytes, &target->address));
    json_t *number = json_integer(target->gpu->info.ordinal);
    return json_object_set_new(target->description, "device_id", number) == 0 || obtained(NULL);
}

static bool open_region(const device_set *places, bool is_cuda, const char *name,
                        const json_t *given, region *target) {
    const json_t *bytes;
    TRY(require_member(given, "byte_size", JSON_INTEGER, &bytes));
    target->bytes = (size_t)json_integer_value(bytes);
    target->description =
        json_pack("{ss sI}", "name", name, "byte_size", (json_int_t)target->bytes);
    TRY(target->description != NULL || reject("a region's name must be UTF-8"));
    target->name = json_string_value(json_object_get(target->description, "name"));
    return is_cuda ? open_cuda_region(places, given, target) : open_system_region(given, target);
}

static bool add_region(region_set *set, region *added) {
    pthread_mutex_lock(&set->lock);
    bool valid = (region_named(set, added->name) == NULL ||
                  reject_as(PROBLEM_EXISTS, "shared memory region '%s' is registered already",
                            added->name)) &&
                 (set->count < MAX_REGIONS ||
                  reject("the server has %d regions already: unregister some", MAX_REGIONS));
    if (valid) {
        added->next = set->first;
        set->first = added;
        set->count++;
    }
    pthread_mutex_unlock(&set->lock);
    return valid;
}

bool register_region(region_set *set, const device_set *places, bool is_cuda, const char *name,
                     const json_t *description) {
    TRY(check_allowed(set));
    region *added = malloc(sizeof *added);
    TRY(obtained(added));
    *added = (region){.references = 1, .descriptor = -1};
    bool valid = open_region(places, is_cuda, name, description, added) && add_region(set, added);
    release_region(valid ? NULL : added);
    return valid;
}

static bool is_meant(const region *target, bool is_cuda, const char *name) {
    return (target->gpu != NULL) == is_cuda && (name == NULL || strcmp(target->name, name) == 0);
}

void unregister_regions(region_set *set, bool is_cuda, const char *name) {
    pthread_mutex_lock(&set->lock);
    for (region **link = &set->first; *link != NULL;) {
        region *next = *link;
        if (is_meant(next, is_cuda, name)) {
            *link = next->next;
            set->count--;
            next->is_unregistered = true;
            release_region(next);
        } else {
            link = &next->next;
        }
    }
    pthread_mutex_unlock(&set->lock);
}

bool describe_regions(region_set *set, bool is_cuda, const char *name, json_t *list) {
    TRY(name == NULL || check_allowed(set));
    int failed = 0;
    pthread_mutex_lock(&set->lock);
    for (const region *next = set->first; next != NULL; next = next->next) {
        if (is_meant(next, is_cuda, name)) {
            failed |= json_array_insert_new(list, 0, json_deep_copy(next->description));
        }
    }
    pthread_mutex_unlock(&set->lock);
    TRY(failed == 0 || obtained(NULL));
    return name == NULL || json_array_size(list) > 0 || reject_unknown(name);
}

/* ---- Tensors ---- */

bool find_region_part(region_set *set, const json_t *parameters, region_part *part) {
    const json_t *name;
    const json_t *offset;
    const json_t *bytes;
    TRY(get_member(parameters, "shared_memory_region", JSON_STRING, &name));
    if (name == NULL) {
        return true;
    }
    TRY(check_allowed(set) &&
        require_member(parameters, "shared_memory_byte_size", JSON_INTEGER, &bytes) &&
        get_member(parameters, "shared_memory_offset", JSON_INTEGER, &offset));
    pthread_mutex_lock(&set->lock);
    *part = (region_part){region_named(set, json_string_value(name)),
                          (size_t)json_integer_value(offset), (size_t)json_integer_value(bytes)};
    if (part->owner != NULL) {
        part->owner->references++;
    }
    pthread_mutex_unlock(&set->lock);
    TRY(part->owner != NULL || reject_unknown(json_string_value(name)));
    return part->offset + part->bytes <= part->owner->bytes ||
           reject("%zu bytes at offset %zu are out of range: shared memory region '%s' has %zu",
                  part->bytes, part->offset, part->owner->name, part->owner->bytes);
}

void release_region_part(region_part *part) {
    release_region(part->owner);
    *part = (region_part){0};
}

bool is_on_gpu(const region_part *part) {
    return part->owner != NULL && part->owner->gpu != NULL;
}

bool check_region(const region_part *part) {
    return part->owner == NULL || !part->owner->is_unregistered ||
           reject("shared memory region '%s' was unregistered while the request used it",
                  part->owner->name);
}

static bool transfer(const region_part *part, bool writes, char *data, size_t bytes) {
    const region *owner = part->owner;
    size_t start = owner->offset + part->offset;
    for (size_t done = 0; done < bytes;) {
        /* A write past the end would not fail, but grow the memory again. */
        TRY(check_length(owner, start + bytes, "has shrunk"));
        off_t at = (off_t)(start + done);
        ssize_t count = writes ? pwrite(owner->descriptor, data + done, bytes - done, at)
                               : pread(owner->descriptor, data + done, bytes - done, at);
        TRY(count >= 0 || errno == EINTR || reject("shared memory region '%s': %m", owner->name));
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static piece on_gpu(const region_part *part) {
    return (piece){part->owner->address + part->offset, part->bytes, part->owner->gpu};
}

bool read_region(const region_part *part, buffer *copy, piece *bytes) {
    if (is_on_gpu(part)) {
        *bytes = on_gpu(part);
        return true;
    }
    TRY(buffer_reserve(copy, part->bytes));
    *bytes = (piece){.data = copy->data, .bytes = part->bytes};
    return transfer(part, false, copy->data, part->bytes);
}

bool write_region(const region_part *part, piece bytes) {
    TRY(check_region(part));
    TRY(bytes.bytes <= part->bytes ||
        reject("it has %zu bytes, so the %zu of its shared_memory_byte_size are too small",
               bytes.bytes, part->bytes));
    return is_on_gpu(part) ? copy_piece(on_gpu(part), bytes)
                           : transfer(part, true, bytes.data, bytes.bytes);
}
