/* What the files of the extension share. It mirrors snug.h; snugrt/_native.pyi lists its calls.
 *
 * Every call into Snug that may wait or take a lock runs without the GIL, since a scratch
 * allocator may want the GIL from any thread. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "snug/snug.h"

#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_state = PyEval_SaveThread();                                          \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_state);                                                         \
    } while (0)

/* Declares a function of the module, which finds its arguments in `arguments`. */
#define METHOD(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments)
#define ENTRY(name)                                                                                \
    { #name, name, METH_VARARGS, NULL }

extern PyMethodDef runtime_methods[];
extern PyMethodDef engine_methods[];
extern PyMethodDef context_methods[];
extern PyMethodDef cache_methods[];
extern PyMethodDef tensor_methods[];
extern PyMethodDef picture_methods[];
extern PyMethodDef calibration_methods[];
extern PyMethodDef operator_methods[];

/* ---- convert.c ---- */

/* These set snugrt.Error and return NULL. The format is PyUnicode_FromFormat's. */
PyObject *raise_error(snug_status status, const char *format, ...);
PyObject *raise_status(snug_status status);

PyObject *none_or_raise(snug_status status);

/* A str that replaces whatever is not UTF-8, or None for NULL. */
PyObject *text_object(const char *text);
PyObject *shape_object(const snug_shape *shape);

/* A tuple of `count` objects, each made by `make` from `source` and its index. */
PyObject *tuple_of(size_t count, const void *source, PyObject *(*make)(const void *, size_t));

/* Calls a Python function from any thread, with arguments as for Py_BuildValue, and says whether
 * the result is true. An exception is printed and counts as false. */
bool call_back(PyObject *function, const char *format, ...);

/* A capsule that keeps `parent` alive. Its destructor must end by calling release_parent. */
PyObject *handle_object(void *pointer, const char *name, PyCapsule_Destructor destroy,
                        PyObject *parent);
void release_parent(PyObject *handle);

/* Converters for the format "O&". */
int to_shape(PyObject *object, void *result);
int to_address(PyObject *object, void *address);
int to_path(PyObject *object, void *path); /* from bytes; an empty one gives NULL */
int to_runtime(PyObject *object, void *runtime);
int to_engine(PyObject *object, void *engine);

#define RUNTIME_HANDLE "snugrt.runtime"
#define ENGINE_HANDLE "snugrt.engine"

/* ---- engine.c ---- */

/* Zeroed room for an item per member of a tuple and one more, or NULL with an exception set. */
void *allocate_items(PyObject *tuple, size_t item_size, size_t *count);

PyObject *need_object(snug_status status, const snug_need *need);

/* ---- host_memory.c ---- */

typedef struct host_block {
    void *data; /* NULL if memory ran out */
    size_t capacity;
} host_block;

/* None needs the GIL. A large block that is freed is kept for reuse until `trim_host`. */
host_block allocate_host(size_t bytes);
void free_host(host_block block);
void trim_host(void);

/* ---- block.c ---- */

/* Memory of the host if `runtime` is NULL, else of its device and in the order of `stream`. */
typedef struct allocation {
    void *data;
    size_t bytes;
    size_t host_capacity;
    snug_runtime *runtime;
    snug_stream stream;
} allocation;

/* Does not need the GIL. Freeing waits for nothing that may want it, so a block keeps the GIL:
 * among busy threads, getting it back costs more than a small request does. */
void free_allocation(allocation *memory);

int add_block_type(PyObject *module);

/* Takes the memory over on success. Host memory offers the buffer protocol. */
PyObject *block_object(allocation *memory, PyObject *runtime_handle);

/* ---- tensor.c ---- */

typedef struct described_tensor {
    snug_tensor tensor;
    int64_t strides[SNUG_MAX_RANK];
} described_tensor;

typedef struct tensor_role {
    const char *kind; /* "input", "output" or "buffer" */
    const char *name;
    bool writable;
} tensor_role;

/* Describes a NumPy array of this dtype, or a DLPack capsule if dtype is 0. Holding `source` keeps
 * the memory valid. Returns false with an exception set. */
bool describe_tensor(PyObject *source, int dtype, tensor_role role, described_tensor *result);

/* ---- calibration.c ---- */

typedef struct named_tensor {
    const char *name;
    described_tensor described;
} named_tensor;

/* Zero is an empty one. */
typedef struct calibration_requests {
    snug_calibration_data data;
    named_tensor **requests; /* each ends with a NULL name */
} calibration_requests;

/* From tuples of (name, source, dtype), which must outlive the list. Free it after a failure too.
 */
bool read_calibration(PyObject *tuple, double tolerance, calibration_requests *list);
void free_calibration(calibration_requests *list);
