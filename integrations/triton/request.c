/* Reads and checks a request, and builds and sends its response. */
#include "request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static bool fills(const snug_shape *shape, snug_dtype dtype, uint64_t bytes) {
    uint64_t needed = snug_dtype_size(dtype);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0 || __builtin_mul_overflow(needed, shape->dims[axis], &needed)) {
            return false;
        }
    }
    return needed == bytes;
}

/* Triton checks most of this, but not on every route into a model. */
static triton_error *read_input(request_input *input, triton_request *handle, const port *entry) {
    const char *name = entry->model.name;
    triton_dtype dtype = 0;
    const int64_t *dims = NULL;
    uint32_t rank = 0;
    TRY(TRITONBACKEND_RequestInput(handle, name, &input->handle));
    TRY(TRITONBACKEND_InputProperties(input->handle, NULL, &dtype, &dims, &rank, &input->bytes,
                                      &input->piece_count));
    if (dtype != entry->dtype || rank != (uint32_t)entry->declared.rank) {
        return fail(TRITON_INVALID, "input '%s' must be %s %s", name,
                    snug_dtype_name(entry->model.dtype), spell_shape(&entry->declared).text);
    }
    input->shape.rank = entry->model.shape.rank == 0 ? 0 : (int32_t)rank;
    memcpy(input->shape.dims, dims, rank * sizeof *dims);
    if (!fills(&input->shape, entry->model.dtype, input->bytes)) {
        return fail(TRITON_INVALID, "input '%s' has %" PRIu64 " bytes, which do not make %s %s",
                    name, input->bytes, snug_dtype_name(entry->model.dtype),
                    spell_shape(&input->shape).text);
    }
    return NULL;
}

static triton_error *read_wanted(request *self, const port_list *outputs) {
    uint32_t count = 0;
    TRY(TRITONBACKEND_RequestOutputCount(self->handle, &count));
    for (uint32_t i = 0; i < count; i++) {
        const char *name = NULL;
        TRY(TRITONBACKEND_RequestOutputName(self->handle, i, &name));
        const port *entry = find_port(outputs, name);
        if (entry == NULL) {
            return fail(TRITON_INVALID, "the model has no output '%s'", name);
        }
        self->wanted[entry - outputs->ports] = true;
    }
    return NULL;
}

triton_error *request_open(request *self, const instance *owner, triton_request *handle) {
    const signature *ports = owner->signature;
    *self = (request){
        .instance = owner,
        .handle = handle,
        .inputs = calloc(ports->inputs.count + 1, sizeof *self->inputs),
        .wanted = calloc(ports->outputs.count + 1, sizeof *self->wanted),
    };
    TRY(TRITONBACKEND_ResponseNew(&self->response, handle));
    if (self->inputs == NULL || self->wanted == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < ports->inputs.count; i++) {
        TRY(read_input(&self->inputs[i], handle, &ports->inputs.ports[i]));
    }
    self->rows = ports->batched ? self->inputs[0].shape.dims[0] : 1;
    return read_wanted(self, &ports->outputs);
}

bool requests_agree(const request *a, const request *b) {
    for (size_t i = 0; i < a->instance->signature->inputs.count; i++) {
        snug_shape any_rows = a->inputs[i].shape;
        any_rows.dims[0] = -1;
        if (!shapes_agree(&any_rows, &b->inputs[i].shape) ||
            a->inputs[i].shape.dims[0] != a->rows || b->inputs[i].shape.dims[0] != b->rows) {
            return false;
        }
    }
    return true;
}

/* Memory of Triton's: what we would like, and then what it is. */
typedef struct wish {
    triton_memory memory;
    int64_t gpu;
} wish;

static wish wish_for(const request *self) {
    int device = self->instance->device;
    return device == HOST ? (wish){TRITON_HOST, 0} : (wish){TRITON_GPU, device};
}

static place granted(const void *data, wish answer) {
    return (place){(char *)data, answer.memory == TRITON_GPU ? (int)answer.gpu : HOST};
}

triton_error *request_piece(const request *self, size_t input, uint32_t index, place *piece,
                            uint64_t *bytes) {
    const void *data = NULL;
    wish where = wish_for(self);
    TRY(TRITONBACKEND_InputBuffer(self->inputs[input].handle, index, &data, bytes, &where.memory,
                                  &where.gpu));
    *piece = granted(data, where);
    return NULL;
}

triton_error *request_add_output(request *self, size_t output, snug_shape shape, size_t bytes,
                                 place *memory) {
    const port *entry = &self->instance->signature->outputs.ports[output];
    const char *name = entry->model.name;
    if (shape.rank == 0) {
        shape = (snug_shape){.rank = 1, .dims = {1}};
    }
    if (entry->reshaped && !shapes_agree(&shape, &entry->declared)) {
        return fail(TRITON_INVALID, "output '%s' is %s, but its reshape expects %s", name,
                    spell_shape(&shape).text, spell_shape(&entry->declared).text);
    }
    triton_output *added = NULL;
    void *data = NULL;
    wish where = wish_for(self);
    TRY(TRITONBACKEND_ResponseOutput(self->response, &added, name, entry->dtype, shape.dims,
                                     (uint32_t)shape.rank));
    TRY(TRITONBACKEND_OutputBuffer(added, &data, bytes, &where.memory, &where.gpu));
    if (data == NULL && bytes > 0) {
        return fail(TRITON_UNAVAILABLE, "Triton has no %zu bytes for output '%s'", bytes, name);
    }
    *memory = granted(data, where);
    return NULL;
}

void request_finish(request *self, const timing *times) {
    log_error(TRITONBACKEND_ModelInstanceReportStatistics(
        self->instance->handle, self->handle, self->error == NULL, times->began, times->run_began,
        times->run_ended, now()));
    if (self->response == NULL) {
        log_error(self->error);
    } else {
        log_error(TRITONBACKEND_ResponseSend(self->response, TRITON_FINAL_RESPONSE, self->error));
        if (self->error != NULL) {
            TRITONSERVER_ErrorDelete(self->error);
        }
    }
    log_error(TRITONBACKEND_RequestRelease(self->handle, TRITON_RELEASE_ALL));
    free(self->inputs);
    free(self->wanted);
    *self = (request){0};
}
