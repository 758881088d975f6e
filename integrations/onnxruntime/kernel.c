/* Runs an engine on ONNX Runtime's own tensors: Snug reads and writes them where they are. */
#include "kernel.h"

#include <pthread.h>

/* Engine and node list their ports in different orders. */
typedef struct binding {
    const char *name;
    size_t position; /* in the node */
} binding;

typedef struct worker {
    struct worker *next;
    snug_context *context;
} worker;

typedef struct kernel {
    OrtNodeComputeInfo info;
    shared_engine *shared;
    snug_engine *engine;
    arena memory;
    size_t input_count;
    binding *inputs;
    binding *outputs;
    pthread_mutex_t lock;
    worker *idle; /* as many as have ever run at once */
} kernel;

typedef struct kernel_request {
    const kernel *owner;
    OrtKernelContext *call;
    OrtStatus *failure; /* of the output allocator */
} kernel_request;

static OrtStatus *make_output(const kernel_request *self, size_t index, snug_tensor *tensor) {
    OrtValue *value = NULL;
    const binding *output = &self->owner->outputs[index];
    RETURN_IF_ERROR(ort->KernelContext_GetOutput(self->call, output->position, tensor->shape.dims,
                                                 (size_t)tensor->shape.rank, &value));
    snug_tensor made;
    RETURN_IF_ERROR(borrow_tensor(value, &made));
    if (made.dtype != tensor->dtype) {
        return fail(ORT_FAIL, "Snug: '%s' is %s, but ONNX Runtime expects %s", output->name,
                    snug_dtype_name(tensor->dtype), snug_dtype_name(made.dtype));
    }
    tensor->data = made.data;
    tensor->location = SNUG_HOST;
    return NULL;
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    (void)bytes;
    kernel_request *self = user;
    self->failure = self->failure != NULL ? self->failure : make_output(self, index, tensor);
    return self->failure == NULL;
}

static OrtStatus *run(const kernel *self, snug_context *context, OrtKernelContext *call) {
    for (size_t i = 0; i < self->input_count; i++) {
        const OrtValue *value;
        snug_tensor tensor;
        RETURN_IF_ERROR(ort->KernelContext_GetInput(call, self->inputs[i].position, &value));
        RETURN_IF_ERROR(borrow_tensor(value, &tensor));
        RETURN_IF_ERROR(from_snug(snug_context_set_input(context, self->inputs[i].name, &tensor)));
    }
    kernel_request running = {.owner = self, .call = call};
    snug_context_set_output_allocator(context, allocate_output, &running);
    snug_status status = snug_context_run(context);
    return running.failure != NULL ? running.failure : from_snug(status);
}

static worker *take_worker(kernel *self) {
    pthread_mutex_lock(&self->lock);
    worker *taken = self->idle;
    if (taken != NULL) {
        self->idle = taken->next;
    } else {
        taken = arena_take(&self->memory, 1, sizeof *taken);
    }
    pthread_mutex_unlock(&self->lock);
    return taken;
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *call) {
    (void)state;
    kernel *self = (kernel *)info;
    worker *taken = take_worker(self);
    if (taken == NULL) {
        return fail_host_memory();
    }
    OrtStatus *status = NULL;
    if (taken->context == NULL) {
        status = from_snug(snug_context_create(self->engine, &taken->context));
    }
    status = status != NULL ? status : run(self, taken->context, call);
    pthread_mutex_lock(&self->lock);
    taken->next = self->idle;
    self->idle = taken;
    pthread_mutex_unlock(&self->lock);
    return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                               void **state) {
    (void)context;
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info;
    (void)state;
}

static OrtStatus *bind_port(const char *name, value_list values, binding *result) {
    for (size_t i = 0; i < values.count; i++) {
        const char *other = "";
        RETURN_IF_ERROR(values.items[i] != NULL ? ort->GetValueInfoName(values.items[i], &other)
                                                : NULL);
        if (strcmp(name, other) == 0) {
            *result = (binding){name, i};
            return NULL;
        }
    }
    return fail(ORT_FAIL, "Snug: ONNX Runtime's fused node lacks '%s'", name);
}

typedef snug_status (*port_getter)(const snug_engine *engine, size_t index, snug_port *port);

static OrtStatus *bind_ports(kernel *self, port_getter get, size_t count, value_list values,
                             binding **bindings) {
    *bindings = arena_take(&self->memory, count, sizeof **bindings);
    if (*bindings == NULL) {
        return fail_host_memory();
    }
    for (size_t i = 0; i < count; i++) {
        snug_port port = SNUG_INIT(snug_port);
        RETURN_IF_ERROR(from_snug(get(self->engine, i, &port)));
        RETURN_IF_ERROR(bind_port(port.name, values, &(*bindings)[i]));
    }
    return NULL;
}

static OrtStatus *prepare(kernel *self, const OrtNode *fused, const OrtLogger *logger) {
    RETURN_IF_ERROR(engine_build(self->shared, logger, &self->engine));
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    RETURN_IF_ERROR(from_snug(snug_engine_describe(self->engine, &info)));
    self->input_count = info.input_count;
    value_list values;
    FETCH(&self->memory, Node, Inputs, fused, &values);
    RETURN_IF_ERROR(bind_ports(self, snug_engine_input, info.input_count, values, &self->inputs));
    FETCH(&self->memory, Node, Outputs, fused, &values);
    if (values.count != info.output_count) {
        return fail(ORT_FAIL, "Snug: ONNX Runtime's fused node has %zu outputs, not %zu",
                    values.count, info.output_count);
    }
    return bind_ports(self, snug_engine_output, info.output_count, values, &self->outputs);
}

OrtStatus *kernel_create(shared_engine *engine, const OrtNode *fused, const OrtLogger *logger,
                         OrtNodeComputeInfo **result) {
    kernel *self = malloc(sizeof *self);
    if (self == NULL) {
        return fail_host_memory();
    }
    *self = (kernel){.info = {.ort_version_supported = OLDEST_API,
                              .CreateState = create_state,
                              .Compute = compute,
                              .ReleaseState = release_state},
                     .shared = engine};
    pthread_mutex_init(&self->lock, NULL);
    engine_retain(engine);
    OrtStatus *status = prepare(self, fused, logger);
    if (status != NULL) {
        kernel_release(&self->info);
        return status;
    }
    *result = &self->info;
    return NULL;
}

void kernel_release(OrtNodeComputeInfo *info) {
    kernel *self = (kernel *)info;
    if (self == NULL) {
        return;
    }
    for (const worker *idle = self->idle; idle != NULL; idle = idle->next) {
        snug_context_release(idle->context);
    }
    engine_release(self->shared);
    arena_release(&self->memory);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
