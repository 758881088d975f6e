/* Calibration requests from Python, and the report on a calibration. */
#include "native.h"

static bool read_tensor(PyObject *item, named_tensor *tensor) {
    PyObject *source = NULL;
    int dtype = 0;
    return PyArg_ParseTuple(item, "sOi", &tensor->name, &source, &dtype) &&
           describe_tensor(source, dtype, (tensor_role){"calibration input", tensor->name, false},
                           &tensor->described);
}

/* It runs without the GIL, so all was described beforehand. */
static bool give_request(void *user, size_t index, const snug_port *inputs, size_t count,
                         snug_tensor *tensors) {
    const named_tensor *request = ((const calibration_requests *)user)->requests[index];
    for (; request->name != NULL; request++) {
        for (size_t i = 0; i < count; i++) {
            if (strcmp(request->name, inputs[i].name) == 0) {
                tensors[i] = request->described.tensor;
            }
        }
    }
    return true;
}

bool read_calibration(PyObject *tuple, double tolerance, calibration_requests *list) {
    list->data = (snug_calibration_data){
        .size = sizeof list->data, .read = give_request, .user = list, .tolerance = tolerance};
    list->requests = allocate_items(tuple, sizeof(named_tensor *), &list->data.count);
    bool valid = list->requests != NULL;
    for (size_t i = 0; valid && i < list->data.count; i++) {
        PyObject *items = PyTuple_GetItem(tuple, (Py_ssize_t)i);
        size_t count = 0;
        list->requests[i] = allocate_items(items, sizeof(named_tensor), &count);
        valid = list->requests[i] != NULL;
        for (size_t k = 0; valid && k < count; k++) {
            valid = read_tensor(PyTuple_GetItem(items, (Py_ssize_t)k), &list->requests[i][k]);
        }
    }
    return valid;
}

void free_calibration(calibration_requests *list) {
    for (size_t i = 0; i < list->data.count; i++) {
        PyMem_Free(list->requests[i]);
    }
    PyMem_Free(list->requests);
}

static PyObject *layer_object(const void *layers, size_t index) {
    const snug_calibrated_layer *layer = (const snug_calibrated_layer *)layers + index;
    return Py_BuildValue("NdNff", text_object(layer->name), layer->loss,
                         PyBool_FromLong(layer->quantized), layer->low, layer->high);
}

METHOD(engine_calibration) {
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, &engine)) {
        return NULL;
    }
    snug_calibration_report report = SNUG_INIT(snug_calibration_report);
    snug_status status = snug_engine_calibration(engine, &report);
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("ndN", report.request_count, report.distance,
                         tuple_of(report.layer_count, report.layers, layer_object));
}

PyMethodDef calibration_methods[] = {ENTRY(engine_calibration), {0}};
