/* Reads and checks a request, and builds and sends its response. */
#include "request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "support/clock.h"
#include "support/protocol.h"

/* Memory of Triton's: what we would like, and then what it is. */
typedef struct memory_wish {
    triton_memory memory;
    int64_t gpu;
} memory_wish;

static memory_wish wish_for(const backend_request *self) {
    const snug_device_info *info = &self->instance->place->info;
    return info->is_host ? (memory_wish){TRITON_HOST, 0} : (memory_wish){TRITON_GPU, info->ordinal};
}

static triton_error *find_holder(memory_wish granted, piece *memory) {
    memory->holder = NULL;
    return granted.memory == TRITON_GPU ? device_numbered((int)granted.gpu, &memory->holder) : NULL;
}

static triton_dtype type_of(const port *entry) {
    return TRITONSERVER_StringToDataType(datatype_name(entry->dtype));
}

/* Triton itself applies a reshape that the config writes, and has no shape without axes. */
static snug_shape shape_in_triton(const port *entry) {
    const snug_shape *shape = entry->has_reshape ? &entry->reshape : &entry->shape;
    return shape->rank == 0 ? (snug_shape){1, {1}} : *shape;
}

/* Whether the config says [1] where the model has no axis, and leaves the change to us. */
static bool drops_last_axis(const port *entry) {
    return entry->shape.rank == 0 || entry->reshape.rank == 0 ||
           (entry->reshape.rank > 0 && !entry->has_reshape);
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

/* An input's bytes may lie in several pieces, each in memory of any kind. */
static triton_error *read_pieces(const backend_request *self, triton_input *handle, uint32_t count,
                                 batch_input *input) {
    piece *pieces = calloc(count + 1, sizeof *pieces);
    RETURN_IF_ERROR(error_unless(obtained(pieces)));
    input->pieces = pieces;
    input->piece_count = count;
    for (uint32_t i = 0; i < count; i++) {
        memory_wish where = wish_for(self);
        RETURN_IF_ERROR(TRITONBACKEND_InputBuffer(handle, i, (const void **)&pieces[i].data,
                                                  &pieces[i].bytes, &where.memory, &where.gpu));
        RETURN_IF_ERROR(find_holder(where, &pieces[i]));
    }
    return NULL;
}

/* Triton checks most of this, but not on every route into a model. */
static triton_error *read_input(const backend_request *self, const port *entry,
                                batch_input *input) {
    triton_input *handle = NULL;
    triton_dtype dtype = 0;
    const int64_t *dims = NULL;
    uint32_t rank = 0;
    uint64_t bytes = 0;
    uint32_t piece_count = 0;
    triton_error *absence = TRITONBACKEND_RequestInput(self->handle, entry->engine_name, &handle);
    if (absence != NULL && entry->has_default) {
        TRITONSERVER_ErrorDelete(absence);
        input->shape.rank = -1;
        return NULL;
    }
    RETURN_IF_ERROR(absence);
    RETURN_IF_ERROR(
        TRITONBACKEND_InputProperties(handle, NULL, &dtype, &dims, &rank, &bytes, &piece_count));
    snug_shape declared = shape_in_triton(entry);
    if (dtype != type_of(entry) || rank != (uint32_t)declared.rank) {
        return fail(TRITON_INVALID, "input '%s' must be %s %s", entry->name,
                    snug_dtype_name(entry->dtype), spell_shape(&declared).text);
    }
    input->shape.rank = declared.rank - drops_last_axis(entry);
    memcpy(input->shape.dims, dims, rank * sizeof *dims);
    if (!fills(&input->shape, entry->dtype, bytes)) {
        return fail(TRITON_INVALID, "input '%s' has %" PRIu64 " bytes, which do not make %s %s",
                    entry->name, bytes, snug_dtype_name(entry->dtype),
                    spell_shape(&input->shape).text);
    }
    return read_pieces(self, handle, piece_count, input);
}

static triton_error *read_wanted(backend_request *self, const ports *outputs) {
    uint32_t count = 0;
    RETURN_IF_ERROR(TRITONBACKEND_RequestOutputCount(self->handle, &count));
    for (uint32_t i = 0; i < count; i++) {
        const char *name = NULL;
        RETURN_IF_ERROR(TRITONBACKEND_RequestOutputName(self->handle, i, &name));
        const port *entry = port_named(outputs, name);
        if (entry == NULL) {
            return fail(TRITON_INVALID, "the model has no output '%s'", name);
        }
        self->wanted[entry->index] = entry;
    }
    return NULL;
}

triton_error *request_open(backend_request *self, const backend_instance *owner,
                           triton_request *handle) {
    const signature *form = owner->form;
    int64_t now = now_ns();
    *self = (backend_request){
        .member.times = {now, now, now},
        .instance = owner,
        .handle = handle,
        .inputs = calloc(form->inputs.count + 1, sizeof *self->inputs),
        .wanted = calloc(form->engine_output_count + 1, sizeof *self->wanted),
    };
    RETURN_IF_ERROR(TRITONBACKEND_ResponseNew(&self->response, handle));
    if (self->inputs == NULL || self->wanted == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < form->inputs.count; i++) {
        RETURN_IF_ERROR(read_input(self, &form->inputs.items[i], &self->inputs[i]));
    }
    bool is_batched = form->max_batch_size > 0;
    self->rows = is_batched && self->inputs[0].shape.rank > 0 ? self->inputs[0].shape.dims[0] : 1;
    self->member.inputs = self->inputs;
    self->member.rows = is_batched ? count_mergeable_rows(form, self->inputs) : 0;
    return read_wanted(self, &form->outputs);
}

triton_error *request_add_output(backend_request *self, size_t index, snug_shape shape,
                                 piece *target) {
    const port *entry = self->wanted[index];
    if (entry == NULL) {
        return NULL;
    }
    if (shape.rank == 0 || (shape.rank == 1 && entry->reshape.rank == 1 && !entry->has_reshape)) {
        shape.dims[shape.rank++] = 1;
    }
    snug_shape declared = shape_in_triton(entry);
    if (entry->has_reshape && !shapes_agree(&shape, &declared)) {
        return fail(TRITON_INVALID, "output '%s' is %s, but its reshape expects %s", entry->name,
                    spell_shape(&shape).text, spell_shape(&declared).text);
    }
    triton_output *added = NULL;
    memory_wish where = wish_for(self);
    RETURN_IF_ERROR(TRITONBACKEND_ResponseOutput(self->response, &added, entry->engine_name,
                                                 type_of(entry), shape.dims, (uint32_t)shape.rank));
    RETURN_IF_ERROR(TRITONBACKEND_OutputBuffer(added, (void **)&target->data, target->bytes,
                                               &where.memory, &where.gpu));
    if (target->data == NULL && target->bytes > 0) {
        return fail(TRITON_UNAVAILABLE, "Triton has no %zu bytes for output '%s'", target->bytes,
                    entry->name);
    }
    return find_holder(where, target);
}

void request_finish(backend_request *self, triton_error *error) {
    const batch_times *times = &self->member.times;
    log_error(TRITONBACKEND_ModelInstanceReportStatistics(self->instance->handle, self->handle,
                                                          error == NULL, times->began,
                                                          times->gathered, times->ran, now_ns()));
    if (self->response == NULL) {
        log_error(error);
    } else {
        log_error(TRITONBACKEND_ResponseSend(self->response, TRITON_FINAL_RESPONSE, error));
        if (error != NULL) {
            TRITONSERVER_ErrorDelete(error);
        }
    }
    log_error(TRITONBACKEND_RequestRelease(self->handle, TRITON_RELEASE_ALL));
    for (size_t i = 0; self->inputs != NULL && i < self->instance->form->inputs.count; i++) {
        free((void *)self->inputs[i].pieces);
    }
    free(self->inputs);
    free(self->wanted);
    release_results(self->member.outcome);
    self->handle = NULL;
}
