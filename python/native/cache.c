/* The calls on the cache. */
#include "native.h"

static PyObject *entry_object(const void *entries, size_t index) {
    static const char *const kinds[] = {"engine", "kernel", "tuning"};
    const snug_cache_entry *entry = (const snug_cache_entry *)entries + index;
    return Py_BuildValue("sNNKL", kinds[entry->kind], PyUnicode_DecodeFSDefault(entry->path),
                         text_object(entry->label), entry->bytes, entry->last_use);
}

METHOD(cache_list) {
    const char *folder = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_path, &folder)) {
        return NULL;
    }
    snug_cache_listing *listing = NULL;
    snug_status status;
    WITHOUT_GIL(status = snug_cache_list(folder, &listing));
    PyObject *result = status == SNUG_OK ? tuple_of(listing->count, listing->entries, entry_object)
                                         : raise_status(status);
    snug_free(listing);
    return result;
}

METHOD(cache_prune) {
    const char *folder = NULL;
    long long limit = 0;
    if (!PyArg_ParseTuple(arguments, "O&L", to_path, &folder, &limit)) {
        return NULL;
    }
    uint64_t freed = 0;
    snug_status status;
    WITHOUT_GIL(status = snug_cache_prune(folder, (uint64_t)limit, &freed));
    return status == SNUG_OK ? PyLong_FromUnsignedLongLong(freed) : raise_status(status);
}

PyMethodDef cache_methods[] = {ENTRY(cache_list), ENTRY(cache_prune), {0}};
