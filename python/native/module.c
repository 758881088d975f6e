/* The entry of snugrt._native. */
#include "native.h"

PyMODINIT_FUNC PyInit__native(void);

static int furnish(PyObject *module) {
    if (PyModule_AddFunctions(module, runtime_methods) != 0 ||
        PyModule_AddFunctions(module, engine_methods) != 0 ||
        PyModule_AddFunctions(module, context_methods) != 0 ||
        PyModule_AddFunctions(module, cache_methods) != 0 ||
        PyModule_AddFunctions(module, tensor_methods) != 0 ||
        PyModule_AddFunctions(module, picture_methods) != 0 ||
        PyModule_AddFunctions(module, calibration_methods) != 0 ||
        PyModule_AddFunctions(module, operator_methods) != 0 ||
        PyModule_AddStringConstant(module, "VERSION", snug_version()) != 0 ||
        PyModule_AddIntConstant(module, "SCRATCH_ALIGNMENT", SNUG_SCRATCH_ALIGNMENT) != 0) {
        return -1;
    }
    return add_block_type(module);
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "snugrt._native",
                                     .m_doc = "Snug's C interface.", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && furnish(module) != 0) {
        Py_CLEAR(module);
    }
    return module;
}
