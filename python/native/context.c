/* The calls on a context. Unbound outputs get fresh memory at each run, without the GIL. */
#include "native.h"

#include <unistd.h>

#define CONTEXT_HANDLE "snugrt.context"

typedef struct session {
    snug_context *context;
    PyObject *runtime_handle; /* kept alive through the engine's handle */
    snug_runtime *runtime;
    bool busy; /* guarded by the GIL */

    /* The run in progress. */
    bool outputs_on_device;
    bool enqueued;
    snug_stream stream;
    snug_status allocation_status;
    char *allocation_message;
    PyObject *interruption; /* what a signal handler raised during the run */
    PyObject *submission;   /* the arguments of context_submit, until the request has ended */

    size_t output_count;
    allocation outputs[];
} session;

/* Like WITHOUT_GIL, and keeps other threads away from the session meanwhile. */
#define WHILE_BUSY(self, statement)                                                                \
    do {                                                                                           \
        (self)->busy = true;                                                                       \
        WITHOUT_GIL(statement);                                                                    \
        (self)->busy = false;                                                                      \
    } while (0)

static int to_session(PyObject *object, void *result) {
    session *self = PyCapsule_GetPointer(object, CONTEXT_HANDLE);
    if (self != NULL && self->busy) {
        raise_error(SNUG_INVALID_ARGUMENT, "the context is in use: give each thread its own");
        return 0;
    }
    *(session **)result = self;
    return self != NULL;
}

static snug_status allocate_on_device(session *self, allocation *memory) {
    memory->runtime = self->runtime;
    memory->stream = self->stream;
    return snug_runtime_allocate(self->runtime, memory->bytes, self->stream, &memory->data);
}

static bool allocate_output(void *user, size_t index, size_t bytes, snug_tensor *tensor) {
    session *self = user;
    allocation *memory = &self->outputs[index];
    *memory = (allocation){.bytes = bytes};
    if (!self->outputs_on_device) {
        host_block block = allocate_host(bytes);
        memory->data = block.data;
        memory->host_capacity = block.capacity;
    } else if ((self->allocation_status = allocate_on_device(self, memory)) != SNUG_OK) {
        self->allocation_message = strdup(snug_last_error());
        return false;
    }
    tensor->data = memory->data;
    tensor->location = self->outputs_on_device ? SNUG_DEVICE : SNUG_HOST;
    return memory->data != NULL;
}

/* The exception that is set, as an object. */
static PyObject *take_exception(void) {
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback != NULL) {
        PyException_SetTraceback(value, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* Lets Python's signal handlers run, which they do only on the main thread, so that Ctrl-C stops a
 * request that waits or loops. */
static bool is_interrupted(void *user) {
    if (gettid() != getpid()) {
        return false;
    }
    session *self = user;
    PyGILState_STATE state = PyGILState_Ensure();
    if (PyErr_CheckSignals() != 0) {
        self->interruption = take_exception();
    }
    PyGILState_Release(state);
    return self->interruption != NULL;
}

static void free_outputs(session *self) {
    for (size_t i = 0; i < self->output_count; i++) {
        free_allocation(&self->outputs[i]);
    }
    free(self->allocation_message);
    self->allocation_message = NULL;
}

static void free_session(session *self) {
    WITHOUT_GIL(snug_context_release(self->context));
    free(self);
}

static void destroy_session(PyObject *handle) {
    free_session(PyCapsule_GetPointer(handle, CONTEXT_HANDLE));
    release_parent(handle);
}

METHOD(context_create) {
    PyObject *engine_handle = NULL;
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O", &engine_handle) ||
        !to_engine(engine_handle, (void *)&engine)) {
        return NULL;
    }
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    snug_status status;
    WITHOUT_GIL(status = snug_engine_describe(engine, &info));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    session *self = calloc(1, sizeof *self + info.output_count * sizeof *self->outputs);
    if (self == NULL) {
        return PyErr_NoMemory();
    }
    self->output_count = info.output_count;
    self->runtime_handle = PyCapsule_GetContext(engine_handle);
    self->runtime = PyCapsule_GetPointer(self->runtime_handle, RUNTIME_HANDLE);
    WITHOUT_GIL(status = snug_context_create(engine, &self->context));
    snug_context_set_output_allocator(self->context, allocate_output, self);
    if (status == SNUG_OK) {
        status = snug_context_set_cancel_check(self->context, is_interrupted, self);
    }
    PyObject *handle = status == SNUG_OK
                           ? handle_object(self, CONTEXT_HANDLE, destroy_session, engine_handle)
                           : raise_status(status);
    if (handle == NULL) {
        free_session(self);
    }
    return handle;
}

/* Binding takes no lock of the runtime and is quick, so it keeps the GIL. */
METHOD(context_set_input) {
    session *self = NULL;
    const char *name = NULL;
    PyObject *source = NULL;
    int dtype = 0;
    described_tensor described;
    if (!PyArg_ParseTuple(arguments, "O&sOi", to_session, &self, &name, &source, &dtype) ||
        !describe_tensor(source, dtype, (tensor_role){"input", name, false}, &described)) {
        return NULL;
    }
    return none_or_raise(snug_context_set_input(self->context, name, &described.tensor));
}

METHOD(context_set_output) {
    session *self = NULL;
    const char *name = NULL;
    PyObject *source = NULL;
    int dtype = 0;
    if (!PyArg_ParseTuple(arguments, "O&sOi", to_session, &self, &name, &source, &dtype)) {
        return NULL;
    }
    if (source == Py_None) {
        return none_or_raise(snug_context_set_output(self->context, name, NULL));
    }
    described_tensor described;
    if (!describe_tensor(source, dtype, (tensor_role){"output", name, true}, &described)) {
        return NULL;
    }
    snug_status status = snug_context_set_output(self->context, name, &described.tensor);
    return status == SNUG_OK ? shape_object(&described.tensor.shape) : raise_status(status);
}

METHOD(context_set_profile) {
    session *self = NULL;
    int profile = 0;
    if (!PyArg_ParseTuple(arguments, "O&i", to_session, &self, &profile)) {
        return NULL;
    }
    return none_or_raise(snug_context_set_profile(self->context, profile));
}

METHOD(context_set_priority) {
    session *self = NULL;
    int priority = 0;
    if (!PyArg_ParseTuple(arguments, "O&i", to_session, &self, &priority)) {
        return NULL;
    }
    return none_or_raise(snug_context_set_priority(self->context, priority));
}

METHOD(context_set_timeout) {
    session *self = NULL;
    double seconds = 0;
    if (!PyArg_ParseTuple(arguments, "O&d", to_session, &self, &seconds)) {
        return NULL;
    }
    return none_or_raise(snug_context_set_timeout(self->context, seconds));
}

/* The one call that is for a context in use. */
METHOD(context_cancel) {
    PyObject *handle = NULL;
    if (!PyArg_ParseTuple(arguments, "O", &handle)) {
        return NULL;
    }
    session *self = PyCapsule_GetPointer(handle, CONTEXT_HANDLE);
    if (self == NULL) {
        return NULL;
    }
    bool is_in_time;
    WITHOUT_GIL(is_in_time = snug_context_cancel(self->context));
    return PyBool_FromLong(is_in_time);
}

METHOD(context_set_scratch) {
    session *self = NULL;
    void *memory = NULL;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&n", to_session, &self, to_address, &memory, &bytes)) {
        return NULL;
    }
    return none_or_raise(snug_context_set_scratch(self->context, memory, (size_t)bytes));
}

METHOD(context_memory) {
    session *self = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_session, &self)) {
        return NULL;
    }
    snug_need need = SNUG_INIT(snug_need);
    snug_status status;
    WHILE_BUSY(self, status = snug_context_memory(self->context, &need));
    return need_object(status, &need);
}

/* (block, shape), with None for the block of a bound output. */
static PyObject *result_object(const void *source, size_t index) {
    session *self = (session *)source;
    snug_tensor tensor;
    snug_status status = snug_context_output(self->context, index, &tensor);
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    allocation *memory = &self->outputs[index];
    PyObject *block =
        memory->data != NULL ? block_object(memory, self->runtime_handle) : Py_NewRef(Py_None);
    return Py_BuildValue("NN", block, shape_object(&tensor.shape));
}

static PyObject *raise_run_failure(session *self, snug_status status) {
    if (self->interruption != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(self->interruption), self->interruption);
        Py_CLEAR(self->interruption);
        return NULL;
    }
    if (self->allocation_message != NULL) {
        return raise_error(self->allocation_status, "%s", self->allocation_message);
    }
    return raise_status(status);
}

static PyObject *finish_run(session *self, snug_status status) {
    PyObject *results = status == SNUG_OK && self->interruption == NULL
                            ? tuple_of(self->output_count, self, result_object)
                            : raise_run_failure(self, status);
    if (results == NULL) {
        WITHOUT_GIL(free_outputs(self));
    }
    self->busy = false;
    return results;
}

static snug_status execute(session *self, bool uses_device) {
    if (self->enqueued) {
        return snug_context_enqueue(self->context, self->stream);
    }
    snug_status status = uses_device ? snug_runtime_synchronize(self->runtime, NULL) : SNUG_OK;
    return status == SNUG_OK ? snug_context_run(self->context) : status;
}

/* With None for the stream it waits for the results, and first for the default stream if
 * `uses_device`. */
METHOD(context_run) {
    session *self = NULL;
    PyObject *stream = NULL;
    int uses_device = 0;
    int outputs_on_device = 0;
    if (!PyArg_ParseTuple(arguments, "O&Opp", to_session, &self, &stream, &uses_device,
                          &outputs_on_device)) {
        return NULL;
    }
    self->outputs_on_device = outputs_on_device;
    self->enqueued = stream != Py_None;
    self->stream = NULL;
    if (self->enqueued && !to_address(stream, (void *)&self->stream)) {
        return NULL;
    }
    snug_status status;
    self->busy = true;
    WITHOUT_GIL(status = execute(self, uses_device));
    return finish_run(self, status);
}

static void complete(void *user, snug_status status) {
    if (!Py_IsInitialized()) {
        return;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    session *self = user;
    PyObject *submission = self->submission;
    PyObject *outcome = finish_run(self, status);
    call_back(PyTuple_GetItem(submission, 2), "(N)", outcome != NULL ? outcome : take_exception());
    Py_DECREF(submission);
    PyGILState_Release(state);
}

/* The function gets what context_run would return or raise. The context is for this use alone. */
METHOD(context_submit) {
    session *self = NULL;
    int outputs_on_device = 0;
    PyObject *function = NULL;
    if (!PyArg_ParseTuple(arguments, "O&pO", to_session, &self, &outputs_on_device, &function)) {
        return NULL;
    }
    self->outputs_on_device = outputs_on_device;
    self->submission = Py_NewRef(arguments);
    self->busy = true;
    snug_status status;
    WITHOUT_GIL(status = snug_context_submit(self->context, complete, self));
    if (status != SNUG_OK) {
        Py_DECREF(arguments);
    }
    return none_or_raise(status);
}

METHOD(context_wait) {
    session *self = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_session, &self)) {
        return NULL;
    }
    snug_status status;
    WHILE_BUSY(self, status = snug_context_wait(self->context));
    return none_or_raise(status);
}

METHOD(context_done) {
    session *self = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_session, &self)) {
        return NULL;
    }
    return PyBool_FromLong(snug_context_done(self->context));
}

METHOD(context_inputs_consumed) {
    session *self = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_session, &self)) {
        return NULL;
    }
    return PyBool_FromLong(snug_context_inputs_consumed(self->context));
}

/* With None for the stream, the calling thread waits. */
METHOD(context_wait_for_inputs) {
    session *self = NULL;
    PyObject *waiter = NULL;
    snug_stream stream = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O", to_session, &self, &waiter) ||
        (waiter != Py_None && !to_address(waiter, (void *)&stream))) {
        return NULL;
    }
    snug_status status;
    WHILE_BUSY(self, status = waiter == Py_None
                                  ? snug_context_wait_for_inputs(self->context)
                                  : snug_context_order_after_inputs(self->context, stream));
    return none_or_raise(status);
}

static PyObject *time_object(const void *times, size_t index) {
    const snug_kernel_time *time = (const snug_kernel_time *)times + index;
    return Py_BuildValue("NNNd", text_object(time->node), text_object(time->op),
                         text_object(time->kernel), time->microseconds);
}

METHOD(context_time_kernels) {
    session *self = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_session, &self)) {
        return NULL;
    }
    self->outputs_on_device = false;
    const snug_kernel_time *times = NULL;
    size_t count = 0;
    snug_status status;
    self->busy = true;
    WITHOUT_GIL(status = snug_context_time_kernels(self->context, &times, &count));
    PyObject *results =
        status == SNUG_OK ? tuple_of(count, times, time_object) : raise_run_failure(self, status);
    WITHOUT_GIL(free_outputs(self));
    self->busy = false;
    return results;
}

PyMethodDef context_methods[] = {
    ENTRY(context_create),
    ENTRY(context_set_input),
    ENTRY(context_set_output),
    ENTRY(context_set_profile),
    ENTRY(context_set_priority),
    ENTRY(context_set_timeout),
    ENTRY(context_cancel),
    ENTRY(context_set_scratch),
    ENTRY(context_memory),
    ENTRY(context_run),
    ENTRY(context_wait),
    ENTRY(context_done),
    ENTRY(context_submit),
    ENTRY(context_inputs_consumed),
    ENTRY(context_wait_for_inputs),
    ENTRY(context_time_kernels),
    {0},
};
