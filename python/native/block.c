/* Block: a Python object that owns host or device memory. */
#include "native.h"

typedef struct block {
    PyObject base;
    allocation memory;
    PyObject *runtime_handle;
} block;

static PyTypeObject *block_type;

void free_allocation(allocation *memory) {
    if (memory->runtime != NULL) {
        snug_runtime_free(memory->runtime, memory->data, memory->stream);
    } else {
        free_host((host_block){memory->data, memory->host_capacity});
    }
    *memory = (allocation){0};
}

PyObject *block_object(allocation *memory, PyObject *runtime_handle) {
    block *self = PyObject_New(block, block_type);
    if (self != NULL) {
        self->memory = *memory;
        self->runtime_handle = memory->runtime != NULL ? Py_NewRef(runtime_handle) : NULL;
        *memory = (allocation){0};
    }
    return (PyObject *)self;
}

static void destroy_block(PyObject *object) {
    block *self = (block *)object;
    free_allocation(&self->memory);
    Py_XDECREF(self->runtime_handle);
    PyObject_Free(self);
    Py_DECREF(block_type);
}

static int get_buffer(PyObject *object, Py_buffer *view, int flags) {
    const allocation *memory = &((block *)object)->memory;
    if (memory->runtime != NULL) {
        view->obj = NULL;
        PyErr_SetString(PyExc_BufferError, "the memory is on the device");
        return -1;
    }
    return PyBuffer_FillInfo(view, object, memory->data, (Py_ssize_t)memory->bytes, 0, flags);
}

static PyObject *get_address(PyObject *object, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((block *)object)->memory.data);
}

int add_block_type(PyObject *module) {
    static PyGetSetDef properties[] = {{.name = "address", .get = get_address}, {0}};
    static PyType_Slot slots[] = {{Py_tp_dealloc, destroy_block},
                                  {Py_bf_getbuffer, get_buffer},
                                  {Py_tp_getset, properties},
                                  {0}};
    static PyType_Spec specification = {.name = "snugrt._native.Block",
                                        .basicsize = sizeof(block),
                                        .flags =
                                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                        .slots = slots};
    block_type = (PyTypeObject *)PyType_FromSpec(&specification);
    return block_type != NULL ? PyModule_AddType(module, block_type) : -1;
}
