/* Decodes a message, has the core act on it, and frames the answer. */
#include "grpc/methods.h"

#include <arpa/inet.h>
#include <string.h>

#include "core/inference.h"
#include "grpc/tensors.h"
#include "support/memory.h"
#include "support/unicode.h"

#define INFERENCE_SERVICE "inference.GRPCInferenceService"

enum {
    STREAM_ERROR_MESSAGE = 1,
    STREAM_RESPONSE
};
enum {
    HEALTH_SERVICE = 1,
    HEALTH_STATUS = 1
};
enum {
    SERVING = 1,
    NOT_SERVING,
    SERVICE_UNKNOWN
};

/* ---- Operations ---- */

static bool perform_operation(const grpc_message *message, reply *answer) {
    const grpc_method *method = message->method;
    json_t *body;
    json_t *document = NULL;
    bool done = read_message(method->request, buffer_span(&message->bytes), &body);
    operation_call call = {message->models, json_string_value(json_object_get(body, "name")),
                           json_string_value(json_object_get(body, "version")), .body = body};
    done = done &&
           (call.name != NULL || !method->needs_name || reject("the request has no name")) &&
           method->perform(&call, &document);
    if (done) {
        write_message(method->response, document, &answer->text);
    }
    json_decref(document);
    json_decref(body);
    return done;
}

/* Where HTTP answers "no" with an error, gRPC has a message whose one field stays false. */
static bool answer_yes_or_no(const grpc_message *message, reply *answer) {
    TRY(check_wire_message(buffer_span(&message->bytes)));
    (void)perform_operation(message, answer);
    return true;
}

static bool check_health(const grpc_message *message, reply *answer) {
    char service[CLIENT_NAME_SIZE];
    span bytes = buffer_span(&message->bytes);
    TRY(check_wire_message(bytes) && read_name_field(bytes, HEALTH_SERVICE, service));
    bool is_known = *service == '\0' || strcmp(service, INFERENCE_SERVICE) == 0;
    TRY(is_known || message->method->is_watched ||
        reject_as(PROBLEM_NOT_FOUND, "unknown service '%s'", service));
    json_t *document = NULL;
    bool is_ready = server_ready(&(operation_call){.models = message->models}, &document);
    json_decref(document);
    wire_integer(&answer->text, HEALTH_STATUS,
                 !is_known  ? SERVICE_UNKNOWN
                 : is_ready ? SERVING
                            : NOT_SERVING);
    return true;
}

/* ---- Inference ---- */

typedef struct grpc_inference {
    const grpc_message *message;
    reply *answer;
} grpc_inference;

static bool read_inference(void *user, infer_request *request) {
    const grpc_message *message = ((const grpc_inference *)user)->message;
    request->work.from = message->from;
    request->work.latest = message->deadline;
    return read_infer_request(buffer_span(&message->bytes), request);
}

static bool write_inference(void *user, const char *model, int64_t version,
                            const infer_request *request) {
    const grpc_inference *self = user;
    buffer *text = &self->answer->text;
    if (!self->message->method->is_stream) {
        return write_infer_response(model, version, request, self->answer);
    }
    size_t start = wire_open(text, STREAM_RESPONSE);
    mark_final_response(text);
    TRY(write_infer_response(model, version, request, self->answer));
    wire_close_before(text, start, reply_size(self->answer) - text->size);
    return true;
}

static bool infer(const grpc_message *message, reply *answer) {
    static const transport grpc = {read_inference, write_inference};
    span bytes = buffer_span(&message->bytes);
    char name[CLIENT_NAME_SIZE];
    char version[CLIENT_NAME_SIZE];
    TRY(check_wire_message(bytes) && read_name_field(bytes, INFER_MODEL_NAME, name) &&
        read_name_field(bytes, INFER_MODEL_VERSION, version));
    return serve_inference(message->models, name, *version != '\0' ? version : NULL, &grpc,
                           &(grpc_inference){message, answer}, &answer->owner);
}

/* ---- The table ---- */

#define METHOD(name, ...)                                                                          \
    { "/" INFERENCE_SERVICE "/" name, __VA_ARGS__ }
#define QUESTION(name, ...) METHOD(name, answer_yes_or_no, __VA_ARGS__)
#define OPERATION(name, action, ...) METHOD(name, perform_operation, action, .request = __VA_ARGS__)
#define NAMED(name, ...) OPERATION(name, __VA_ARGS__, .needs_name = true)

static const grpc_method methods[] = {
    METHOD("ModelInfer", .handle = infer),
    METHOD("ModelStreamInfer", infer, .is_stream = true),
    QUESTION("ServerLive", server_live, no_fields, live_response, .is_health = true),
    QUESTION("ServerReady", server_ready, no_fields, ready_response, .is_health = true),
    QUESTION("ModelReady", model_ready, model_request, ready_response, .needs_name = true),
    OPERATION("ServerMetadata", server_metadata, no_fields, server_metadata_response),
    NAMED("ModelMetadata", model_metadata, model_request, model_metadata_response),
    NAMED("ModelConfig", model_configuration, model_request, model_config_response),
    OPERATION("ModelStatistics", model_statistics, model_request, statistics_response),
    OPERATION("RepositoryIndex", repository_index, index_request, index_response),
    NAMED("RepositoryModelLoad", repository_load, load_request, no_fields),
    NAMED("RepositoryModelUnload", repository_unload, load_request, no_fields),
    OPERATION("SystemSharedMemoryStatus", system_region_status, region_request,
              system_status_response),
    NAMED("SystemSharedMemoryRegister", register_system_region, system_register_request, no_fields),
    OPERATION("SystemSharedMemoryUnregister", unregister_system_region, region_request, no_fields),
    OPERATION("CudaSharedMemoryStatus", cuda_region_status, region_request, cuda_status_response),
    NAMED("CudaSharedMemoryRegister", register_cuda_region, cuda_register_request, no_fields),
    OPERATION("CudaSharedMemoryUnregister", unregister_cuda_region, region_request, no_fields),
    {"/grpc.health.v1.Health/Check", check_health, .is_health = true},
    {"/grpc.health.v1.Health/Watch", check_health, .is_health = true, .is_watched = true},
};

const grpc_method *find_method(const char *path) {
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(methods[i].path, path) == 0) {
            return &methods[i];
        }
    }
    return NULL;
}

/* ---- Framing ---- */

static bool add_prefix(coding compression, reply *answer) {
    TRY(!answer->text.failed);
    buffer framed = {0};
    buffer_add(&framed, (char[MESSAGE_PREFIX_BYTES]){(char)(compression != CODING_NONE)},
               MESSAGE_PREFIX_BYTES);
    bool done = true;
    if (compression != CODING_NONE) {
        done = compress_reply(answer, compression, &framed);
        release_reply(answer);
    } else {
        buffer_add(&framed, answer->text.data, answer->text.size);
        buffer_release(&answer->text);
    }
    answer->text = framed;
    TRY(done && !framed.failed);
    size_t size = reply_size(answer) - MESSAGE_PREFIX_BYTES;
    TRY(size <= INT32_MAX ||
        reject_as(PROBLEM_TOO_LARGE, "the answer has %zu bytes, and protobuf takes 2 GiB", size));
    uint32_t length = htonl((uint32_t)size);
    memcpy(framed.data + 1, &length, sizeof length);
    return true;
}

bool answer_message(grpc_message *message, reply *answer) {
    if (message->compression != CODING_NONE) {
        size_t limit = message->method->is_health ? MAX_HEALTH_MESSAGE
                                                  : message->models->host.options->max_body;
        buffer plain = {0};
        bool expanded = expand(buffer_span(&message->bytes), limit, &plain);
        buffer_release(&message->bytes);
        message->bytes = plain;
        TRY(expanded);
    }
    return message->method->handle(message, answer) && add_prefix(message->compression, answer);
}

bool answer_with_problem(const grpc_message *message, reply *answer) {
    release_reply(answer);
    buffer *text = &answer->text;
    size_t start = wire_open(text, STREAM_ERROR_MESSAGE);
    buffer_escape(text, latest_problem()->cause, ESCAPE_UNICODE);
    wire_close(text, start);
    span id = find_wire_field(buffer_span(&message->bytes), INFER_ID).bytes;
    start = wire_open(text, STREAM_RESPONSE);
    wire_bytes(text, INFER_ID, id.start, id.size);
    mark_final_response(text);
    wire_close(text, start);
    return add_prefix(CODING_NONE, answer);
}
