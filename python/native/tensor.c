/* Reads NumPy arrays and DLPack capsules, and writes DLPack capsules.
 *
 * A capsule that comes in is only read, never renamed, so its own destructor releases the tensor
 * when the last reference to it goes. */
#include "native.h"

#define LEGACY_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"
#define READ_ONLY_FLAG 1

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    DEVICE_PINNED = 3
};

enum {
    CODE_INT = 0,
    CODE_UINT = 1,
    CODE_FLOAT = 2,
    CODE_BFLOAT = 4,
    CODE_BOOL = 6
};

/* The layouts of DLPack 1. Debian 12's dlpack.h is older than the versioned one. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device_type;
    int32_t device_ordinal;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *dims;
    int64_t *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct legacy_tensor {
    dlpack_tensor tensor;
    void *manager;
    void (*deleter)(struct legacy_tensor *);
} legacy_tensor;

typedef struct versioned_tensor {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct versioned_tensor *);
    uint64_t flags;
    dlpack_tensor tensor;
} versioned_tensor;

typedef struct exported_tensor {
    union {
        legacy_tensor legacy;
        versioned_tensor versioned;
    };
    snug_shape shape;
    int64_t strides[SNUG_MAX_RANK];
    PyObject *owner;
} exported_tensor;

static bool refuse(tensor_role role, snug_status status, const char *message) {
    raise_error(status, "%s '%s': %s", role.kind, role.name, message);
    return false;
}

static bool refuse_read_only(tensor_role role) {
    return refuse(role, SNUG_INVALID_ARGUMENT, "the tensor is read-only: expected a writable one");
}

static bool describe_capsule(PyObject *capsule, tensor_role role, snug_tensor *result) {
    const void *tensor = NULL;
    if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        const versioned_tensor *versioned = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
        if (versioned->major != 1) {
            return refuse(role, SNUG_UNSUPPORTED,
                          "the tensor is of a newer DLPack: expected version 1");
        }
        if (role.writable && (versioned->flags & READ_ONLY_FLAG) != 0) {
            return refuse_read_only(role);
        }
        tensor = &versioned->tensor;
    } else if (PyCapsule_IsValid(capsule, LEGACY_CAPSULE)) {
        tensor = PyCapsule_GetPointer(capsule, LEGACY_CAPSULE);
    } else {
        return refuse(role, SNUG_INVALID_ARGUMENT,
                      "__dlpack__ did not give an unused DLPack capsule");
    }
    snug_status status = snug_tensor_from_dlpack(tensor, result);
    return status == SNUG_OK || refuse(role, status, snug_last_error());
}

static bool describe_view(const Py_buffer *view, int dtype, tensor_role role,
                          described_tensor *result) {
    if (view->ndim > SNUG_MAX_RANK) {
        char message[80];
        snprintf(message, sizeof message, "the array has %d axes: expected at most %d", view->ndim,
                 SNUG_MAX_RANK);
        return refuse(role, SNUG_INVALID_ARGUMENT, message);
    }
    result->tensor = (snug_tensor){.data = view->buf,
                                   .dtype = (snug_dtype)dtype,
                                   .shape.rank = view->ndim,
                                   .strides = result->strides};
    for (int axis = 0; axis < view->ndim; axis++) {
        result->tensor.shape.dims[axis] = view->shape[axis];
        result->strides[axis] = view->strides[axis] / view->itemsize;
    }
    return true;
}

bool describe_tensor(PyObject *source, int dtype, tensor_role role, described_tensor *result) {
    if (dtype == SNUG_DTYPE_NONE) {
        return describe_capsule(source, role, &result->tensor);
    }
    Py_buffer view;
    if (PyObject_GetBuffer(source, &view, PyBUF_STRIDES) != 0) {
        return false;
    }
    bool described = role.writable && view.readonly ? refuse_read_only(role)
                                                    : describe_view(&view, dtype, role, result);
    PyBuffer_Release(&view);
    return described;
}

static bool is_dense(const snug_tensor *tensor, size_t *bytes) {
    bool dense = true;
    size_t count = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = tensor->shape.dims[axis];
        dense &= tensor->strides == NULL || size == 1 || tensor->strides[axis] == (int64_t)count;
        count *= (size_t)size;
    }
    *bytes = count * snug_dtype_size(tensor->dtype);
    return dense || count == 0;
}

METHOD(tensor_extent) {
    PyObject *source = NULL;
    int dtype = 0;
    described_tensor described;
    if (!PyArg_ParseTuple(arguments, "Oi", &source, &dtype) ||
        !describe_tensor(source, dtype, (tensor_role){"buffer", "scratch", true}, &described)) {
        return NULL;
    }
    size_t bytes = 0;
    if (!is_dense(&described.tensor, &bytes)) {
        return raise_error(SNUG_INVALID_ARGUMENT,
                           "the scratch buffer is strided: expected a dense one");
    }
    return Py_BuildValue("Nn", PyLong_FromVoidPtr(described.tensor.data), (Py_ssize_t)bytes);
}

/* A consumer may call this from any thread, and after Python has ended. */
static void release_export(exported_tensor *exported) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(exported->owner);
        PyGILState_Release(state);
    }
    free(exported);
}

static void delete_legacy(legacy_tensor *tensor) {
    release_export(tensor->manager);
}

static void delete_versioned(versioned_tensor *tensor) {
    release_export(tensor->manager);
}

/* A consumer that takes the tensor over renames the capsule. */
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY_CAPSULE) ||
        PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        release_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    }
}

static uint8_t type_code(snug_dtype dtype) {
    switch (dtype) {
    case SNUG_FLOAT16:
    case SNUG_FLOAT32:
    case SNUG_FLOAT64:
        return CODE_FLOAT;
    case SNUG_UINT8:
    case SNUG_UINT16:
    case SNUG_UINT32:
    case SNUG_UINT64:
        return CODE_UINT;
    case SNUG_BFLOAT16:
        return CODE_BFLOAT;
    case SNUG_BOOL:
        return CODE_BOOL;
    default:
        return CODE_INT;
    }
}

static void set_layout(exported_tensor *exported, snug_dtype dtype, dlpack_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = exported->shape.rank - 1; axis >= 0; axis--) {
        exported->strides[axis] = stride;
        stride *= exported->shape.dims[axis] > 0 ? exported->shape.dims[axis] : 1;
    }
    tensor->rank = exported->shape.rank;
    tensor->code = type_code(dtype);
    tensor->bits = (uint8_t)(8 * snug_dtype_size(dtype));
    tensor->lanes = 1;
    tensor->dims = exported->shape.dims;
    tensor->strides = exported->strides;
}

METHOD(tensor_export) {
    PyObject *owner = NULL;
    dlpack_tensor tensor = {0};
    snug_shape shape;
    int dtype = 0;
    int versioned = 0;
    if (!PyArg_ParseTuple(arguments, "OO&iO&(ii)p", &owner, to_address, &tensor.data, &dtype,
                          to_shape, &shape, &tensor.device_type, &tensor.device_ordinal,
                          &versioned)) {
        return NULL;
    }
    exported_tensor *exported = malloc(sizeof *exported);
    if (exported == NULL) {
        return PyErr_NoMemory();
    }
    exported->shape = shape;
    exported->owner = Py_NewRef(owner);
    set_layout(exported, (snug_dtype)dtype, &tensor);
    if (versioned) {
        exported->versioned = (versioned_tensor){
            .major = 1, .manager = exported, .deleter = delete_versioned, .tensor = tensor};
    } else {
        exported->legacy = (legacy_tensor){tensor, exported, delete_legacy};
    }
    PyObject *capsule =
        PyCapsule_New(exported, versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE, destroy_capsule);
    if (capsule == NULL) {
        release_export(exported);
    }
    return capsule;
}

/* DLPack's table of C functions, which a tensor's class may offer. */
typedef struct exchange_table {
    uint32_t major;
    uint32_t minor;
    void *older_table;
    void *allocate;
    int (*borrow)(void *object, versioned_tensor **tensor);
    void *adopt;
    void *view;
    int (*current_stream)(int device_type, int32_t ordinal, void **stream);
} exchange_table;

static void return_borrowed(PyObject *capsule) {
    versioned_tensor *tensor = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
    if (tensor->deleter != NULL) {
        tensor->deleter(tensor);
    }
}

static bool is_ready_on_gpu(const exchange_table *table, const dlpack_tensor *tensor, int ordinal,
                            void *stream) {
    void *current = NULL;
    return tensor->device_type == DEVICE_CUDA && tensor->device_ordinal == ordinal &&
           table->current_stream(DEVICE_CUDA, ordinal, &current) == 0 && current == stream;
}

/* What `__dlpack__` and `__dlpack_device__` give, in a tenth of the time: (capsule, 0, whether it
 * is on the GPU). The table orders no streams, so the answer is None for a GPU's tensor whose
 * library works on another stream. It is None too for any GPU but `ordinal`, and wherever the table
 * fails. */
METHOD(tensor_borrow) {
    PyObject *object = NULL;
    PyObject *offer = NULL;
    int ordinal = 0;
    void *stream = NULL;
    if (!PyArg_ParseTuple(arguments, "OOiO&", &object, &offer, &ordinal, to_address, &stream)) {
        return NULL;
    }
    const exchange_table *table = PyCapsule_GetPointer(offer, "dlpack_exchange_api");
    versioned_tensor *tensor = NULL;
    if (table == NULL || table->major != 1 || table->borrow(object, &tensor) != 0) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    PyObject *capsule = PyCapsule_New(tensor, VERSIONED_CAPSULE, return_borrowed);
    if (capsule == NULL) {
        if (tensor->deleter != NULL) {
            tensor->deleter(tensor);
        }
        return NULL;
    }
    int device_type = tensor->major == 1 ? tensor->tensor.device_type : 0;
    if (device_type == DEVICE_CPU || device_type == DEVICE_PINNED) {
        return Py_BuildValue("NiO", capsule, 0, Py_False);
    }
    if (tensor->major == 1 && is_ready_on_gpu(table, &tensor->tensor, ordinal, stream)) {
        return Py_BuildValue("NiO", capsule, 0, Py_True);
    }
    PyErr_Clear();
    Py_DECREF(capsule);
    Py_RETURN_NONE;
}

PyMethodDef tensor_methods[] = {
    ENTRY(tensor_borrow), ENTRY(tensor_extent), ENTRY(tensor_export), {0}};
