/* The calls on a runtime. */
#include "native.h"

static void *allocate_scratch(void *allocator, size_t bytes) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *address = PyObject_CallMethod(allocator, "allocate", "n", (Py_ssize_t)bytes);
    void *memory = address != NULL ? PyLong_AsVoidPtr(address) : NULL;
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(allocator);
    }
    Py_XDECREF(address);
    PyGILState_Release(state);
    return memory;
}

/* The lender's own call ends a loan. */
static void release_scratch(void *lender, void *memory, size_t Py_UNUSED(bytes)) {
    call_back(lender, "(K)", (unsigned long long)(uintptr_t)memory);
}

static void warn(void *function, const char *message) {
    call_back(function, "(y)", message);
}

static void destroy_runtime(PyObject *handle) {
    snug_runtime *runtime = PyCapsule_GetPointer(handle, RUNTIME_HANDLE);
    WITHOUT_GIL(snug_runtime_release(runtime));
    release_parent(handle);
}

/* The function for warnings must outlive the runtime. */
METHOD(runtime_create) {
    snug_runtime_options options = SNUG_INIT(snug_runtime_options);
    long long budget = 0;
    long long idle_timeout_ms = 0;
    long long cache_limit = 0;
    int cache = 0;
    int shrink_context = 0;
    PyObject *allocator = NULL;
    if (!PyArg_ParseTuple(arguments, "siiLLO&pLOOp", &options.device, &options.threads,
                          &options.lanes, &budget, &idle_timeout_ms, to_path, &options.cache_dir,
                          &cache, &cache_limit, &allocator, &options.warn_user, &shrink_context)) {
        return NULL;
    }
    options.budget = (uint64_t)budget;
    options.idle_timeout_ms = idle_timeout_ms;
    options.no_cache = !cache;
    options.cache_limit = (uint64_t)cache_limit;
    options.shrink_context = shrink_context;
    options.warn = warn;
    if (allocator != Py_None) {
        options.scratch_allocator = (snug_allocator){allocate_scratch, release_scratch, allocator};
    }
    snug_runtime *runtime = NULL;
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_create(&options, &runtime));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    PyObject *handle = handle_object(runtime, RUNTIME_HANDLE, destroy_runtime, allocator);
    if (handle == NULL) {
        WITHOUT_GIL(snug_runtime_release(runtime));
    }
    return handle;
}

METHOD(runtime_device) {
    snug_runtime *runtime = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_runtime, &runtime)) {
        return NULL;
    }
    snug_device_info info = SNUG_INIT(snug_device_info);
    snug_status status = snug_runtime_device(runtime, &info);
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("sNNiiN", info.device, text_object(info.description),
                         text_object(info.reason), info.ordinal, info.threads,
                         PyBool_FromLong(info.is_host));
}

METHOD(runtime_memory) {
    snug_runtime *runtime = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_runtime, &runtime)) {
        return NULL;
    }
    snug_memory memory = SNUG_INIT(snug_memory);
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_memory(runtime, &memory));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("KKKKKKKKKK", memory.weights, memory.scratch, memory.buffers, memory.total,
                         memory.peak, memory.budget, memory.replays, memory.copied_weights,
                         memory.mappings, memory.mapping_microseconds);
}

METHOD(runtime_health) {
    snug_runtime *runtime = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_runtime, &runtime)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_health(runtime));
    return status == SNUG_OK ? Py_NewRef(Py_None) : raise_status(status);
}

METHOD(runtime_trim) {
    snug_runtime *runtime = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_runtime, &runtime)) {
        return NULL;
    }
    WITHOUT_GIL(trim_host(); snug_runtime_trim(runtime));
    return Py_NewRef(Py_None);
}

METHOD(runtime_allocate) {
    PyObject *handle = NULL;
    Py_ssize_t bytes = 0;
    allocation memory = {0};
    if (!PyArg_ParseTuple(arguments, "OnO&", &handle, &bytes, to_address, &memory.stream) ||
        !to_runtime(handle, (void *)&memory.runtime)) {
        return NULL;
    }
    memory.bytes = (size_t)bytes;
    snug_status status;
    WITHOUT_GIL(
        status = snug_runtime_allocate(memory.runtime, memory.bytes, memory.stream, &memory.data));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    PyObject *block = block_object(&memory, handle);
    if (block == NULL) {
        WITHOUT_GIL(free_allocation(&memory));
    }
    return block;
}

METHOD(runtime_copy) {
    snug_runtime *runtime = NULL;
    void *destination = NULL;
    void *source = NULL;
    Py_ssize_t bytes = 0;
    snug_stream stream = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&nO&", to_runtime, &runtime, to_address, &destination,
                          to_address, &source, &bytes, to_address, &stream)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_copy(runtime, destination, source, (size_t)bytes, stream));
    return none_or_raise(status);
}

METHOD(runtime_synchronize) {
    snug_runtime *runtime = NULL;
    snug_stream stream = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_runtime, &runtime, to_address, &stream)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_synchronize(runtime, stream));
    return none_or_raise(status);
}

METHOD(runtime_order) {
    snug_runtime *runtime = NULL;
    snug_stream producer = NULL;
    snug_stream waiter = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_runtime, &runtime, to_address, &producer,
                          to_address, &waiter)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_runtime_order(runtime, producer, waiter));
    return none_or_raise(status);
}

METHOD(parse_size) {
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text)) {
        return NULL;
    }
    uint64_t bytes = 0;
    snug_status status = snug_parse_size(text, &bytes);
    return status == SNUG_OK ? PyLong_FromUnsignedLongLong(bytes) : raise_status(status);
}

PyMethodDef runtime_methods[] = {
    ENTRY(runtime_create),
    ENTRY(runtime_device),
    ENTRY(runtime_memory),
    ENTRY(runtime_health),
    ENTRY(runtime_trim),
    ENTRY(runtime_allocate),
    ENTRY(runtime_copy),
    ENTRY(runtime_synchronize),
    ENTRY(runtime_order),
    ENTRY(parse_size),
    {0},
};
