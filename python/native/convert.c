/* Converts between Python's objects and Snug's errors, text, shapes and handles. */
#include "native.h"

PyObject *raise_error(snug_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *text = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *errors = text != NULL ? PyImport_ImportModule("snugrt._errors") : NULL;
    PyObject *error =
        errors != NULL ? PyObject_CallMethod(errors, "from_status", "iO", (int)status, text) : NULL;
    if (error != NULL) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    }
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

PyObject *raise_status(snug_status status) {
    return raise_error(status, "%s", snug_last_error());
}

PyObject *none_or_raise(snug_status status) {
    return status == SNUG_OK ? Py_NewRef(Py_None) : raise_status(status);
}

PyObject *text_object(const char *text) {
    if (text == NULL) {
        return Py_NewRef(Py_None);
    }
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *tuple_of(size_t count, const void *source, PyObject *(*make)(const void *, size_t)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; i < count && tuple != NULL; i++) {
        PyObject *item = make(source, i);
        if (item == NULL || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) != 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

static PyObject *dim_object(const void *dims, size_t axis) {
    return PyLong_FromLongLong(((const int64_t *)dims)[axis]);
}

PyObject *shape_object(const snug_shape *shape) {
    if (shape->rank < 0) {
        return Py_NewRef(Py_None);
    }
    return tuple_of((size_t)shape->rank, shape->dims, dim_object);
}

/* It may run in a destructor while an exception is on its way up, and after Python has ended. */
bool call_back(PyObject *function, const char *format, ...) {
    if (!Py_IsInitialized()) {
        return false;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    va_list items;
    va_start(items, format);
    PyObject *arguments = Py_VaBuildValue(format, items);
    va_end(items);
    PyObject *result = arguments != NULL ? PyObject_CallObject(function, arguments) : NULL;
    bool is_true = result != NULL && PyObject_IsTrue(result) == 1;
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(function);
    }
    Py_XDECREF(result);
    Py_XDECREF(arguments);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return is_true;
}

PyObject *handle_object(void *pointer, const char *name, PyCapsule_Destructor destroy,
                        PyObject *parent) {
    PyObject *handle = PyCapsule_New(pointer, name, destroy);
    if (handle != NULL) {
        PyCapsule_SetContext(handle, Py_NewRef(parent));
    }
    return handle;
}

void release_parent(PyObject *handle) {
    Py_XDECREF((PyObject *)PyCapsule_GetContext(handle));
}

int to_shape(PyObject *object, void *result) {
    snug_shape *shape = result;
    Py_ssize_t rank = PyTuple_Size(object);
    if (rank < 0) {
        return 0;
    }
    if (rank > SNUG_MAX_RANK) {
        raise_error(SNUG_INVALID_ARGUMENT, "a shape has %zd axes: expected at most %d", rank,
                    SNUG_MAX_RANK);
        return 0;
    }
    shape->rank = (int32_t)rank;
    for (Py_ssize_t axis = 0; axis < rank; axis++) {
        shape->dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(object, axis));
        if (shape->dims[axis] == -1 && PyErr_Occurred()) {
            return 0;
        }
    }
    return 1;
}

int to_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return *(void **)address != NULL || !PyErr_Occurred();
}

int to_path(PyObject *object, void *path) {
    const char *chars = PyBytes_AsString(object);
    *(const char **)path = chars != NULL && *chars != '\0' ? chars : NULL;
    return chars != NULL;
}

int to_runtime(PyObject *object, void *runtime) {
    *(snug_runtime **)runtime = PyCapsule_GetPointer(object, RUNTIME_HANDLE);
    return *(snug_runtime **)runtime != NULL;
}

int to_engine(PyObject *object, void *engine) {
    *(snug_engine **)engine = PyCapsule_GetPointer(object, ENGINE_HANDLE);
    return *(snug_engine **)engine != NULL;
}
