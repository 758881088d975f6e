/* Reads and writes tuning records.
 *
 * A record is named after the digest of its problem and its GPU. It repeats that digest and
 * ends with one of its own content, so that a misplaced or damaged file is a miss. */
#include "backend/cuda/autotune/records.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/extras.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

/* Rises whenever a config changes its meaning, or the tuner its candidates. */
#define RECORD_FORMAT 6

typedef struct record {
    sn_digest key;
    sn_algorithm_config config;
    sn_digest check;
} record;

static sn_digest key_of(const sn_cuda_device *device, const sn_problem *problem) {
    struct {
        sn_problem problem;
        char setting[256];
    } key = {.problem = *problem};
    snprintf(key.setting, sizeof key.setting, "%d %s %s %d %d", RECORD_FORMAT, SNUG_VERSION,
             device->base.description, device->capability, device->multiprocessors);
    return sn_digest_of(&key, sizeof key);
}

static record make_record(sn_digest key, const sn_algorithm_config *config) {
    record made = {.key = key, .config = *config};
    made.check = sn_digest_of(&made, offsetof(record, check));
    return made;
}

static void append_folder(sn_text *path, const sn_cuda_device *device) {
    sn_text_append(path, "%s/tuning", device->cache_dir);
}

static void append_name(sn_text *path, sn_digest key) {
    sn_text_append(path, "/%016" PRIx64 "%016" PRIx64, key.high, key.low);
}

/* Takes over `content`, which may be NULL. */
static bool decode(sn_blob *content, sn_digest key, record *found) {
    bool is_whole = content != NULL && content->size == sizeof *found;
    if (is_whole) {
        memcpy(found, content->data, sizeof *found);
    }
    sn_blob_release(content);
    if (!is_whole) {
        return false;
    }
    const sn_algorithm_config *config = &found->config;
    const record expected = make_record(key, config);
    return memcmp(&expected, found, sizeof expected) == 0 && config->solver < SN_SOLVER_REFERENCE &&
           config->form <= SN_FORM_BARE && config->rank >= 0 &&
           config->workspace_size <= SN_MAX_BYTES;
}

static sn_blob *read_from_cache(const sn_cuda_device *device, sn_digest key) {
    if (device->cache_dir == NULL) {
        return NULL;
    }
    sn_text path = {0};
    append_folder(&path, device);
    append_name(&path, key);
    sn_blob *content = NULL;
    bool is_read = !path.failed && sn_file_read(sn_text_peek(&path), &content) == SNUG_OK;
    sn_text_release(&path);
    return is_read ? content : NULL;
}

/* The cache comes first, since its records were measured on this machine. */
bool sn_read_record(const sn_cuda_device *device, const sn_problem *problem,
                    sn_algorithm_config *config) {
    sn_digest key = key_of(device, problem);
    record found;
    if (decode(read_from_cache(device, key), key, &found)) {
        sn_extras_put(device->base.extras, key, (sn_span){&found, sizeof found});
    } else if (!decode(sn_extras_get(device->base.extras, key), key, &found)) {
        return false;
    }
    *config = found.config;
    return true;
}

void sn_write_record(const sn_cuda_device *device, const sn_problem *problem,
                     const sn_algorithm_config *config) {
    const record made = make_record(key_of(device, problem), config);
    sn_extras_put(device->base.extras, made.key, (sn_span){&made, sizeof made});
    if (device->cache_dir == NULL) {
        return;
    }
    sn_text path = {0};
    append_folder(&path, device);
    bool has_folder = !path.failed && sn_make_folders(sn_text_peek(&path)) == SNUG_OK;
    append_name(&path, made.key);
    if (has_folder && !path.failed) {
        snug_status ignored = sn_file_write(sn_text_peek(&path), &(sn_span){&made, sizeof made}, 1);
        (void)ignored;
    }
    sn_text_release(&path);
}
