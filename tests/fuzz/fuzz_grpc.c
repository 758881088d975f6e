/* Fuzzes the server from a gRPC message to its answer, on the repository that server_seeds.py
 * writes: a plain model, one that takes pictures, and an ensemble of the two. The first byte picks
 * the method, and whether the message is compressed. */
#include <stdio.h>
#include <stdlib.h>

#include "exercise.h"
#include "grpc/methods.h"
#include "libfuzzer.h"
#include "support/host_pool.h"
#include "support/memory.h"

#define IS_COMPRESSED 0x80
#define MEMORY_LIMIT ((size_t)16 << 20)

static const char *const names[] = {
    "ModelInfer",
    "ModelStreamInfer",
    "ModelReady",
    "ModelMetadata",
    "ModelConfig",
    "ModelStatistics",
    "RepositoryIndex",
    "RepositoryModelLoad",
    "SystemSharedMemoryRegister",
    "CudaSharedMemoryRegister",
    "CudaSharedMemoryStatus",
};

static registry *fuzz_registry(void) {
    static registry models;
    static server_options options = {
        .repository = FUZZ_REPOSITORY,
        .runtime = {sizeof options.runtime, "test", .budget = MEMORY_LIMIT, .no_cache = true},
        .engine = SNUG_INIT(snug_engine_options),
        .max_body = MEMORY_LIMIT,
        .max_queue = 1,
        .max_batch = 4,
        .queue_timeout = 60,
    };
    if (!models.started) {
        size_t loaded;
        size_t failed;
        pool_set_limit(MEMORY_LIMIT);
        require(open_registry(&models, &options), "the repository to open");
        load_at_start(&models, &loaded, &failed);
        require(loaded == 3 && failed == 0, "its models to load");
    }
    return &models;
}

static void check_answer(const reply *answer) {
    buffer whole = {0};
    for (size_t i = 0; i < count_parts(answer); i++) {
        buffer_add(&whole, reply_part(answer, i).start, reply_part(answer, i).size);
    }
    require(whole.failed || whole.data[0] != 0 ||
                check_wire_message(
                    (span){whole.data + MESSAGE_PREFIX_BYTES, whole.size - MESSAGE_PREFIX_BYTES}),
            "a well-formed answer");
    buffer_release(&whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) {
        return 0;
    }
    char path[128];
    snprintf(path, sizeof path, "/inference.GRPCInferenceService/%s",
             names[(data[0] & ~IS_COMPRESSED) % COUNT_OF(names)]);
    grpc_message message = {find_method(path), fuzz_registry(),
                            .compression = data[0] & IS_COMPRESSED ? CODING_GZIP : CODING_NONE};
    buffer_add(&message.bytes, data + 1, size - 1);
    reply answer = {0};
    if (!answer_message(&message, &answer)) {
        require(latest_problem()->kind != PROBLEM_INTERNAL, "a refusal that blames the request");
        require(answer_with_problem(&message, &answer), "the refusal to be written");
    }
    check_answer(&answer);
    release_reply(&answer);
    buffer_release(&message.bytes);
    require(pool_bytes_in_use() == 0, "all host memory back");
    return 0;
}
