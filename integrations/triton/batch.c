/* Gathers requests' inputs, runs the model, and deals its outputs out.
 *
 * A request that runs alone is read and written where Triton has it, unless an input lies in pieces
 * or is boolean, or the memory is another GPU's. Whatever is staged is freed when the run ends. */
#include "batch.h"

#include <stdlib.h>

typedef struct staged_output {
    char *data; /* on the host; NULL if the run wrote straight into the response */
    snug_shape shape;
    size_t bytes;
    place target; /* in the response, for a request that runs alone */
} staged_output;

typedef struct batch {
    const instance *instance;
    request *const *members;
    size_t count;
    int64_t rows;
    place *inputs; /* staged; NULL data for the others */
    staged_output *outputs;
    triton_error *refusal; /* why the output allocator gave up */
} batch;

static bool reaches(const instance *self, place memory) {
    return memory.device == HOST || memory.device == self->device;
}

static snug_location location_of(place memory) {
    return memory.device == HOST ? SNUG_HOST : SNUG_DEVICE;
}

/* ---- Inputs ---- */

typedef struct survey {
    size_t bytes;
    size_t pieces;
    size_t pieces_on_own_gpu;
    place last;
} survey;

static triton_error *survey_input(const batch *self, size_t input, survey *found) {
    for (size_t i = 0; i < self->count; i++) {
        const request *member = self->members[i];
        for (uint32_t index = 0; index < member->inputs[input].piece_count; index++) {
            uint64_t bytes = 0;
            TRY(request_piece(member, input, index, &found->last, &bytes));
            if (__builtin_add_overflow(found->bytes, bytes, &found->bytes)) {
                return fail_host_memory();
            }
            found->pieces++;
            found->pieces_on_own_gpu +=
                found->last.device != HOST && found->last.device == self->instance->device;
        }
    }
    return NULL;
}

static triton_error *allocate_on_host(size_t bytes, place *staged) {
    *staged = (place){malloc(bytes > 0 ? bytes : 1), HOST};
    return staged->data != NULL ? NULL : fail_host_memory();
}

static triton_error *allocate_input(const batch *self, const survey *found, place *staged) {
    if (found->bytes > 0 && found->pieces_on_own_gpu == found->pieces) {
        void *data = NULL;
        TRY(from_snug(snug_runtime_allocate(self->instance->runtime, found->bytes, NULL, &data)));
        *staged = (place){data, self->instance->device};
        return NULL;
    }
    return allocate_on_host(found->bytes, staged);
}

static triton_error *gather_input(const batch *self, size_t input, place next) {
    for (size_t i = 0; i < self->count; i++) {
        const request *member = self->members[i];
        for (uint32_t index = 0; index < member->inputs[input].piece_count; index++) {
            place piece = {0};
            uint64_t bytes = 0;
            TRY(request_piece(member, input, index, &piece, &bytes));
            TRY(devices_copy(next, piece, bytes));
            next.data += bytes;
        }
    }
    return NULL;
}

/* Kernels count on a boolean being 0 or 1, and Triton passes on whatever byte a client sent. */
static triton_error *gather_booleans(batch *self, size_t input, size_t bytes) {
    place *staged = &self->inputs[input];
    TRY(allocate_on_host(bytes, staged));
    TRY(gather_input(self, input, *staged));
    for (size_t i = 0; i < bytes; i++) {
        staged->data[i] = (char)(staged->data[i] != 0);
    }
    return NULL;
}

static triton_error *bind_input(batch *self, size_t input) {
    const snug_port *declared = &self->instance->signature->inputs.ports[input].model;
    survey found = {0};
    TRY(survey_input(self, input, &found));
    place memory = found.last;
    if (declared->dtype == SNUG_BOOL) {
        TRY(gather_booleans(self, input, found.bytes));
        memory = self->inputs[input];
    } else if (found.pieces != 1 || !reaches(self->instance, memory)) {
        TRY(allocate_input(self, &found, &self->inputs[input]));
        memory = self->inputs[input];
        TRY(gather_input(self, input, memory));
    }
    snug_tensor tensor = {
        .data = memory.data,
        .dtype = declared->dtype,
        .location = location_of(memory),
        .shape = self->members[0]->inputs[input].shape,
    };
    if (self->count > 1) {
        tensor.shape.dims[0] = self->rows;
    }
    return from_snug(snug_context_set_input(self->instance->context, declared->name, &tensor));
}

/* ---- Outputs ---- */

static triton_error *place_output(batch *self, size_t index, size_t bytes, snug_tensor *tensor) {
    staged_output *staged = &self->outputs[index];
    *staged = (staged_output){.shape = tensor->shape, .bytes = bytes};
    if (self->count == 1 && self->members[0]->wanted[index]) {
        TRY(request_add_output(self->members[0], index, tensor->shape, bytes, &staged->target));
        if (reaches(self->instance, staged->target)) {
            tensor->data = staged->target.data;
            tensor->location = location_of(staged->target);
            return NULL;
        }
    }
    if (self->count > 1 && (tensor->shape.rank < 1 || tensor->shape.dims[0] != self->rows)) {
        return fail(TRITON_INTERNAL, "output %zu does not divide into the requests' rows", index);
    }
    staged->data = malloc(bytes > 0 ? bytes : 1);
    tensor->data = staged->data;
    tensor->location = SNUG_HOST;
    return staged->data != NULL ? NULL : fail_host_memory();
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    batch *self = user;
    if (self->refusal == NULL) {
        self->refusal = place_output(self, index, bytes, tensor);
    }
    return self->refusal == NULL;
}

static triton_error *deliver_output(const batch *self, request *member, int64_t first_row,
                                    size_t index) {
    const staged_output *staged = &self->outputs[index];
    place source = {staged->data, HOST};
    if (self->count == 1) {
        return devices_copy(staged->target, source, staged->bytes);
    }
    size_t row_bytes = self->rows > 0 ? staged->bytes / (size_t)self->rows : 0;
    size_t bytes = row_bytes * (size_t)member->rows;
    snug_shape shape = staged->shape;
    shape.dims[0] = member->rows;
    source.data += row_bytes * (size_t)first_row;
    place target = {0};
    TRY(request_add_output(member, index, shape, bytes, &target));
    return devices_copy(target, source, bytes);
}

static triton_error *deliver(const batch *self, request *member, int64_t first_row) {
    for (size_t i = 0; i < self->instance->signature->outputs.count; i++) {
        if (member->wanted[i] && self->outputs[i].data != NULL) {
            TRY(deliver_output(self, member, first_row, i));
        }
    }
    return NULL;
}

/* ---- The run ---- */

static triton_error *run(batch *self, timing *times) {
    for (size_t i = 0; i < self->count; i++) {
        if (__builtin_add_overflow(self->rows, self->members[i]->rows, &self->rows)) {
            return fail(TRITON_INVALID, "the batch has too many rows");
        }
    }
    for (size_t i = 0; i < self->instance->signature->inputs.count; i++) {
        TRY(bind_input(self, i));
    }
    snug_context *context = self->instance->context;
    snug_context_set_output_allocator(context, allocate_output, self);
    times->run_began = now();
    snug_status status = snug_context_run(context);
    times->run_ended = now();
    TRY(self->refusal);
    TRY(from_snug(status));

    int64_t first_row = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->members[i]->error = deliver(self, self->members[i], first_row);
        first_row += self->members[i]->rows;
    }
    log_error(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        self->instance->handle, (uint64_t)self->rows, times->began, times->run_began,
        times->run_ended, now()));
    return NULL;
}

static void free_staged(const batch *self) {
    const signature *ports = self->instance->signature;
    for (size_t i = 0; i < ports->inputs.count; i++) {
        if (self->inputs[i].device == HOST) {
            free(self->inputs[i].data);
        } else if (self->inputs[i].data != NULL) {
            snug_runtime_free(self->instance->runtime, self->inputs[i].data, NULL);
        }
    }
    for (size_t i = 0; i < ports->outputs.count; i++) {
        free(self->outputs[i].data);
    }
}

triton_error *batch_run(request *const *members, size_t count, timing *times) {
    const instance *owner = members[0]->instance;
    place *inputs = calloc(owner->signature->inputs.count + 1, sizeof *inputs);
    staged_output *outputs = calloc(owner->signature->outputs.count + 1, sizeof *outputs);
    triton_error *error = NULL;
    if (inputs == NULL || outputs == NULL) {
        error = fail_host_memory();
    } else {
        batch self = {owner, members, count, .inputs = inputs, .outputs = outputs};
        error = run(&self, times);
        free_staged(&self);
    }
    free(inputs);
    free(outputs);
    return error;
}
