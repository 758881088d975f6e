/* The part of Triton's backend interface, version 1, that Snug uses.
 *
 * Triton's wheels on PyPI carry no headers, so it is declared here. Function names, argument order
 * and the enums' values are Triton's; the names of types and constants are ours. A function that
 * returns an error hands it over, and NULL means success. */
#ifndef SNUG_TRITON_ABI_H
#define SNUG_TRITON_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRITON_API_MAJOR 1
#define TRITON_CONFIG_VERSION 1
#define TRITON_FINAL_RESPONSE 1
#define TRITON_RELEASE_ALL 1

typedef struct triton_error triton_error;
typedef struct triton_message triton_message;
typedef struct triton_backend triton_backend;
typedef struct triton_model triton_model;
typedef struct triton_instance triton_instance;
typedef struct triton_request triton_request;
typedef struct triton_response triton_response;
typedef struct triton_input triton_input;
typedef struct triton_output triton_output;

typedef enum triton_code {
    TRITON_INTERNAL = 1,
    TRITON_NOT_FOUND = 2,
    TRITON_INVALID = 3,
    TRITON_UNAVAILABLE = 4,
    TRITON_UNSUPPORTED = 5,
    TRITON_CANCELLED = 7,
} triton_code;

typedef enum triton_level {
    TRITON_INFO = 0,
    TRITON_WARNING = 1,
    TRITON_ERROR = 2
} triton_level;
typedef enum triton_memory {
    TRITON_HOST = 0,
    TRITON_PINNED = 1,
    TRITON_GPU = 2
} triton_memory;
typedef enum triton_kind {
    TRITON_KIND_CPU = 1,
    TRITON_KIND_GPU = 2
} triton_kind;

/* Only ever obtained from Triton, by name. */
typedef unsigned triton_dtype;

/* ---- What the server provides ---- */

triton_error *TRITONSERVER_ErrorNew(triton_code code, const char *text);
triton_code TRITONSERVER_ErrorCode(triton_error *error);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
void TRITONSERVER_ErrorDelete(triton_error *error);
triton_error *TRITONSERVER_LogMessage(triton_level level, const char *file, int line,
                                      const char *text);
triton_dtype TRITONSERVER_StringToDataType(const char *name);

triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **message, const char *json,
                                                        size_t length);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **json,
                                                  size_t *length);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
/* Lends the message. */
triton_error *TRITONBACKEND_BackendConfig(triton_backend *backend, triton_message **settings);
triton_error *TRITONBACKEND_BackendState(triton_backend *backend, void **state);
triton_error *TRITONBACKEND_BackendSetState(triton_backend *backend, void *state);

triton_error *TRITONBACKEND_ModelBackend(triton_model *model, triton_backend **backend);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, unsigned *storage,
                                            const char **folder);
/* Hands the message over. */
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version,
                                        triton_message **config);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *allowed);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version,
                                           triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, triton_kind *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *gpu);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
/* Times are nanoseconds on the monotonic clock. */
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance,
                                                          triton_request *request, bool succeeded,
                                                          uint64_t began, uint64_t run_began,
                                                          uint64_t run_ended, uint64_t ended);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance,
                                                               uint64_t rows, uint64_t began,
                                                               uint64_t run_began,
                                                               uint64_t run_ended, uint64_t ended);

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name,
                                         triton_input **input);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index,
                                              const char **name);
/* Triton has this from interface 1.16 on. Before that its address is NULL. */
__attribute__((weak)) triton_error *TRITONBACKEND_RequestIsCancelled(triton_request *request,
                                                                     bool *is_cancelled);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);

/* Any of the results may be NULL. */
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name,
                                            triton_dtype *dtype, const int64_t **dims,
                                            uint32_t *rank, uint64_t *bytes, uint32_t *pieces);
/* Here and for outputs, `memory` and `gpu` carry a wish in and the truth out. */
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t piece, const void **data,
                                        uint64_t *bytes, triton_memory *memory, int64_t *gpu);

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **output,
                                           const char *name, triton_dtype dtype,
                                           const int64_t *dims, uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes,
                                         triton_memory *memory, int64_t *gpu);
/* Takes the response, and borrows the error. */
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error);

/* ---- What the backend provides ----
 *
 * A Finalize is called even if its Initialize failed. */

#pragma GCC visibility push(default)
triton_error *TRITONBACKEND_Initialize(triton_backend *backend);
triton_error *TRITONBACKEND_Finalize(triton_backend *backend);
triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle);
triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle);
triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle);
triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle);
/* Success obliges the backend to answer and release every request; an error leaves that to Triton.
 */
triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **handles,
                                                 uint32_t count);
#pragma GCC visibility pop

#endif
