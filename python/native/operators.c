/* The call that loads custom operators. */
#include "native.h"

METHOD(operators_load) {
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_path, &path)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_operators_load(path));
    return status == SNUG_OK ? Py_NewRef(Py_None) : raise_status(status);
}

PyMethodDef operator_methods[] = {ENTRY(operators_load), {0}};
