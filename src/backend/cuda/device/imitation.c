/* The cards that a GPU can imitate. */
#include "backend/cuda/device/imitation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static const struct card {
    const char *architecture;
    int capability;
    int multiprocessors;
    int shared_kibibytes; /* for one block */
} cards[] = {
    {"sm_75", 75, 40, 64},   /* T4 */
    {"sm_80", 80, 108, 163}, /* A100 */
    {"sm_86", 86, 72, 99},   /* A10 */
    {"sm_89", 89, 58, 99},   /* L4 */
};

snug_status sn_cuda_imitate(sn_cuda_device *device) {
    const char *wanted = secure_getenv("SNUG_IMITATE");
    if (wanted == NULL || *wanted == '\0') {
        return SNUG_OK;
    }
    for (const struct card *card = cards; card < cards + SN_COUNT_OF(cards); card++) {
        if (strcmp(wanted, card->architecture) != 0 || card->capability > device->capability) {
            continue;
        }
        device->capability = card->capability;
        device->multiprocessors = SN_MIN(device->multiprocessors, card->multiprocessors);
        device->shared_memory_limit =
            SN_MIN(device->shared_memory_limit, card->shared_kibibytes * 1024);
        /* The description is part of every cache key, so nothing is shared with the real card. */
        char *description = device->base.description;
        size_t length = strlen(description);
        (void)snprintf(description + length, sizeof device->base.description - length, " as %s",
                       card->architecture);
        return SNUG_OK;
    }
    return sn_fail(SNUG_INVALID_ARGUMENT,
                   "$SNUG_IMITATE is '%.40s', expected sm_75, sm_80, sm_86 or sm_89, and no later "
                   "than the GPU itself",
                   wanted);
}
