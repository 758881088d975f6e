/* The test back end's entry, and its devices. */
#include "backend/test/device.h"

#include <stdlib.h>
#include <unistd.h>

#define GRANULARITY ((size_t)64 << 10)
#define CAPACITY ((size_t)2 << 30)

pthread_mutex_t sn_test_lock = PTHREAD_MUTEX_INITIALIZER;

static sn_test_backend table;

static void break_rule(sn_test_device *device, const char *rule) {
    if (device->broken_rule == NULL) {
        device->broken_rule = rule;
    }
}

snug_status sn_test_ruin(sn_test_device *device, const char *rule) {
    break_rule(device, rule);
    return sn_test_health(device);
}

snug_status sn_test_health(sn_test_device *device) {
    if (device->ruin_file != NULL && access(device->ruin_file, F_OK) == 0) {
        break_rule(device, "$SNUG_TEST_RUIN_FILE exists");
    }
    if (device->broken_rule != NULL) {
        return sn_fail(SNUG_DEVICE_ERROR, "the test device is ruined: %s", device->broken_rule);
    }
    return SNUG_OK;
}

static void close_device(sn_device *base) {
    sn_test_device *device = sn_test_device_of(base);
    sn_test_close_streams(device);
    pthread_cond_destroy(&device->progress);
    sn_free(device);
}

static snug_status open_device(const sn_device_options *options, sn_device **result) {
    sn_test_device *device = sn_alloc(1, sizeof *device);
    if (device == NULL) {
        return sn_fail_host_memory();
    }
    bool has_byte_layers = secure_getenv("SNUG_TEST_NO_BYTE_LAYERS") == NULL;
    device->base = (sn_device){.backend = &table.backend,
                               .description = "test device",
                               .ordinal = options->ordinal,
                               .threads = 1,
                               .has_half = true,
                               .has_int8 = has_byte_layers,
                               .has_fp8 = has_byte_layers,
                               .granularity = GRANULARITY,
                               .capacity = CAPACITY};
    device->memory_limit = CAPACITY;
    device->ruin_file = secure_getenv("SNUG_TEST_RUIN_FILE");
    pthread_cond_init(&device->progress, NULL);
    snug_stream stream = NULL;
    snug_status status = table.backend.create_stream(&device->base, &stream);
    if (status != SNUG_OK) {
        close_device(&device->base);
        return status;
    }
    device->default_stream = stream;
    *result = &device->base;
    return SNUG_OK;
}

static sn_test_counts count(sn_device *device) {
    pthread_mutex_lock(&sn_test_lock);
    sn_test_counts counts = sn_test_device_of(device)->counts;
    pthread_mutex_unlock(&sn_test_lock);
    return counts;
}

const sn_backend *snug_backend_entry(sn_message_source messages) {
    pthread_mutex_lock(&sn_test_lock);
    if (table.count == NULL) {
        sn_adopt_message_buffer(messages);
        table.backend.build = SNUG_VERSION;
        table.backend.open = open_device;
        table.backend.close = close_device;
        table.count = count;
        sn_test_add_memory(&table);
        sn_test_add_streams(&table);
        sn_test_add_work(&table);
        sn_test_add_kernels(&table);
    }
    pthread_mutex_unlock(&sn_test_lock);
    return &table.backend;
}
