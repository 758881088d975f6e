/* The calls on an engine. */
#include "native.h"

typedef struct profile_list {
    snug_profile *profiles;
    size_t count;
} profile_list;

typedef struct shape_list {
    snug_named_shape *shapes;
    size_t count;
} shape_list;

void *allocate_items(PyObject *tuple, size_t item_size, size_t *count) {
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0) {
        return NULL;
    }
    void *items = PyMem_Calloc((size_t)size + 1, item_size);
    if (items == NULL) {
        return PyErr_NoMemory();
    }
    *count = (size_t)size;
    return items;
}

static bool read_profile(PyObject *tuple, snug_profile *profile) {
    snug_profile_range *ranges = allocate_items(tuple, sizeof *ranges, &profile->range_count);
    profile->ranges = ranges;
    bool valid = ranges != NULL;
    for (size_t i = 0; valid && i < profile->range_count; i++) {
        snug_profile_range *range = &ranges[i];
        valid =
            PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "sO&O&O&", &range->input,
                             to_shape, &range->min, to_shape, &range->opt, to_shape, &range->max);
    }
    return valid;
}

static bool read_profiles(PyObject *tuple, profile_list *list) {
    list->profiles = allocate_items(tuple, sizeof *list->profiles, &list->count);
    bool valid = list->profiles != NULL;
    for (size_t i = 0; valid && i < list->count; i++) {
        valid = read_profile(PyTuple_GetItem(tuple, (Py_ssize_t)i), &list->profiles[i]);
    }
    return valid;
}

static void free_profiles(profile_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        PyMem_Free((void *)list->profiles[i].ranges);
    }
    PyMem_Free(list->profiles);
}

/* A converter that comes last in its format. On success the caller frees list->shapes. */
static int to_shape_list(PyObject *tuple, void *result) {
    shape_list *list = result;
    list->shapes = allocate_items(tuple, sizeof *list->shapes, &list->count);
    bool valid = list->shapes != NULL;
    for (size_t i = 0; valid && i < list->count; i++) {
        valid = PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "sO&",
                                 &list->shapes[i].input, to_shape, &list->shapes[i].shape);
    }
    if (!valid) {
        PyMem_Free(list->shapes);
    }
    return valid;
}

static void destroy_engine(PyObject *handle) {
    snug_engine *engine = PyCapsule_GetPointer(handle, ENGINE_HANDLE);
    WITHOUT_GIL(snug_engine_release(engine));
    release_parent(handle);
}

static PyObject *load(PyObject *runtime_handle, const Py_buffer *source, bool is_path,
                      const snug_engine_options *options) {
    snug_runtime *runtime = NULL;
    if (!to_runtime(runtime_handle, (void *)&runtime)) {
        return NULL;
    }
    snug_engine *engine = NULL;
    snug_status status;
    WITHOUT_GIL(status = is_path ? snug_engine_load(runtime, source->buf, options, &engine)
                                 : snug_engine_load_memory(runtime, source->buf,
                                                           (size_t)source->len, options, &engine));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    PyObject *handle = handle_object(engine, ENGINE_HANDLE, destroy_engine, runtime_handle);
    if (handle == NULL) {
        WITHOUT_GIL(snug_engine_release(engine));
    }
    return handle;
}

static bool report_progress(void *function, const char *stage, double fraction) {
    return call_back(function, "(sd)", stage, fraction);
}

/* The caller frees the list. */
static bool read_names(PyObject *tuple, const char *const **list, size_t *count) {
    const char **names = allocate_items(tuple, sizeof *names, count);
    *list = names;
    bool valid = names != NULL;
    for (size_t i = 0; valid && i < *count; i++) {
        valid = PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &names[i]);
    }
    return valid;
}

/* The progress function must outlive every call on the engine. */
METHOD(engine_load) {
    PyObject *runtime = NULL;
    PyObject *profiles = NULL;
    PyObject *fp32_nodes = NULL;
    PyObject *overridable = NULL;
    PyObject *requests = NULL;
    double tolerance = 0;
    Py_buffer source;
    const char *precision = NULL;
    long long loop_limit = 0;
    struct {
        int is_path, tuning, replay, fusion, deterministic, deferred, independent_rows;
    } flags = {0};
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    if (!PyArg_ParseTuple(arguments, "Oy*psOOLpppppOpOOd", &runtime, &source, &flags.is_path,
                          &precision, &profiles, &fp32_nodes, &loop_limit, &flags.tuning,
                          &flags.replay, &flags.fusion, &flags.deterministic, &flags.deferred,
                          &options.progress_user, &flags.independent_rows, &overridable, &requests,
                          &tolerance)) {
        return NULL;
    }
    options.no_tuning = !flags.tuning;
    options.no_replay = !flags.replay;
    options.no_fusion = !flags.fusion;
    options.deterministic = flags.deterministic;
    options.independent_rows = flags.independent_rows;
    options.deferred = flags.deferred;
    options.loop_limit = (uint64_t)loop_limit;
    options.progress = options.progress_user != Py_None ? report_progress : NULL;
    PyObject *handle = NULL;
    profile_list list = {0};
    calibration_requests calibration = {0};
    snug_status status = snug_parse_precision(precision, &options.precision);
    if (status != SNUG_OK) {
        raise_status(status);
    } else if (read_profiles(profiles, &list) &&
               read_names(fp32_nodes, &options.fp32_nodes, &options.fp32_node_count) &&
               read_names(overridable, &options.overridable, &options.overridable_count) &&
               (requests == Py_None || read_calibration(requests, tolerance, &calibration))) {
        options.calibration = requests != Py_None ? &calibration.data : NULL;
        options.profiles = list.count > 0 ? list.profiles : NULL;
        options.profile_count = list.count;
        handle = load(runtime, &source, flags.is_path, &options);
    }
    PyMem_Free((void *)options.fp32_nodes);
    PyMem_Free((void *)options.overridable);
    free_profiles(&list);
    free_calibration(&calibration);
    PyBuffer_Release(&source);
    return handle;
}

METHOD(engine_save) {
    snug_engine *engine = NULL;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "O&y", to_engine, &engine, &path)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_engine_save(engine, path));
    return none_or_raise(status);
}

static PyObject *range_object(const void *ranges, size_t index) {
    const snug_profile_range *range = (const snug_profile_range *)ranges + index;
    return Py_BuildValue("N(NNN)", text_object(range->input), shape_object(&range->min),
                         shape_object(&range->opt), shape_object(&range->max));
}

static PyObject *profile_object(const void *profiles, size_t index) {
    const snug_profile *profile = (const snug_profile *)profiles + index;
    return tuple_of(profile->range_count, profile->ranges, range_object);
}

static PyObject *dim_object(const void *source, size_t axis) {
    const snug_port *port = source;
    if (port->shape.dims[axis] < 0) {
        return text_object(port->dim_names[axis] != NULL ? port->dim_names[axis] : "?");
    }
    return PyLong_FromLongLong(port->shape.dims[axis]);
}

static PyObject *port_object(snug_status status, const snug_port *port) {
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    PyObject *shape = port->shape.rank < 0 ? Py_NewRef(Py_None)
                                           : tuple_of((size_t)port->shape.rank, port, dim_object);
    return Py_BuildValue("NsN", text_object(port->name), snug_dtype_name(port->dtype), shape);
}

static PyObject *input_object(const void *engine, size_t index) {
    snug_port port = SNUG_INIT(snug_port);
    return port_object(snug_engine_input(engine, index, &port), &port);
}

static PyObject *output_object(const void *engine, size_t index) {
    snug_port port = SNUG_INIT(snug_port);
    return port_object(snug_engine_output(engine, index, &port), &port);
}

static bool describe(PyObject *arguments, snug_engine **engine, snug_engine_info *info) {
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, engine)) {
        return false;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_engine_describe(*engine, info));
    if (status != SNUG_OK) {
        raise_status(status);
    }
    return status == SNUG_OK;
}

METHOD(engine_interface) {
    snug_engine *engine = NULL;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    if (!describe(arguments, &engine, &info)) {
        return NULL;
    }
    return Py_BuildValue("NNN", tuple_of(info.input_count, engine, input_object),
                         tuple_of(info.output_count, engine, output_object),
                         tuple_of(info.profile_count, info.profiles, profile_object));
}

METHOD(engine_describe) {
    static const char *const origins[] = {"built", "cache", "file", "deferred"};
    snug_engine *engine = NULL;
    snug_engine_info info = SNUG_INIT(snug_engine_info);
    if (!describe(arguments, &engine, &info)) {
        return NULL;
    }
    return Py_BuildValue("ssnnnNNN", snug_precision_name(info.precision), origins[info.origin],
                         info.imported_nodes, info.device_nodes, info.host_nodes,
                         PyBool_FromLong(info.data_dependent), PyBool_FromLong(info.splits_batches),
                         info.batch_obstacle != NULL ? text_object(info.batch_obstacle)
                                                     : Py_NewRef(Py_None));
}

static PyObject *property_object(const void *properties, size_t index) {
    const snug_property *property = (const snug_property *)properties + index;
    return Py_BuildValue("NN", text_object(property->key), text_object(property->value));
}

static PyObject *name_object(const void *names, size_t index) {
    return text_object(((const char *const *)names)[index]);
}

METHOD(engine_metadata) {
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, &engine)) {
        return NULL;
    }
    snug_metadata found = SNUG_INIT(snug_metadata);
    snug_status status = snug_engine_metadata(engine, &found);
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("NNNNNLNN", text_object(found.producer_name), text_object(found.domain),
                         text_object(found.description), text_object(found.graph_name),
                         text_object(found.graph_description), (long long)found.version,
                         tuple_of(found.property_count, found.properties, property_object),
                         tuple_of(found.overridable_count, found.overridable, name_object));
}

METHOD(engine_dump) {
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, &engine)) {
        return NULL;
    }
    char *text = NULL;
    snug_status status;
    WITHOUT_GIL(status = snug_engine_dump(engine, &text));
    PyObject *result = status == SNUG_OK ? text_object(text) : raise_status(status);
    snug_free(text);
    return result;
}

PyObject *need_object(snug_status status, const snug_need *need) {
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("KKKNK", need->scratch, need->live, need->weights,
                         PyBool_FromLong(need->complete), need->least);
}

METHOD(engine_memory_for) {
    snug_engine *engine = NULL;
    shape_list list = {0};
    if (!PyArg_ParseTuple(arguments, "O&O&", to_engine, &engine, to_shape_list, &list)) {
        return NULL;
    }
    snug_need need = SNUG_INIT(snug_need);
    snug_status status;
    WITHOUT_GIL(status = snug_engine_memory_for(engine, list.shapes, list.count, &need));
    PyMem_Free(list.shapes);
    return need_object(status, &need);
}

/* A negative profile asks for the engine's need. */
METHOD(engine_memory) {
    snug_engine *engine = NULL;
    Py_ssize_t profile = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", to_engine, &engine, &profile)) {
        return NULL;
    }
    snug_need need = SNUG_INIT(snug_need);
    snug_status status;
    WITHOUT_GIL(status = profile < 0
                             ? snug_engine_memory(engine, &need)
                             : snug_engine_memory_for_profile(engine, (size_t)profile, &need));
    return need_object(status, &need);
}

static PyObject *step_object(const void *report, size_t index) {
    return text_object(((const snug_plan_report *)report)->step_names[index]);
}

static PyObject *buffer_object(const void *buffers, size_t index) {
    const snug_plan_buffer *buffer = (const snug_plan_buffer *)buffers + index;
    return Py_BuildValue("NKKii", text_object(buffer->name), buffer->offset, buffer->bytes,
                         buffer->first_step, buffer->last_step);
}

static PyObject *output_shape_object(const void *shapes, size_t index) {
    return shape_object((const snug_shape *)shapes + index);
}

METHOD(engine_plan) {
    snug_engine *engine = NULL;
    shape_list list = {0};
    unsigned long long scratch = 0;
    if (!PyArg_ParseTuple(arguments, "O&KO&", to_engine, &engine, &scratch, to_shape_list, &list)) {
        return NULL;
    }
    snug_plan_report *report = NULL;
    snug_status status;
    WITHOUT_GIL(
        status = snug_engine_plan_report_within(engine, list.shapes, list.count, scratch, &report));
    PyMem_Free(list.shapes);
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    PyObject *result =
        Py_BuildValue("NNN", tuple_of(report->step_count, report, step_object),
                      tuple_of(report->buffer_count, report->buffers, buffer_object),
                      tuple_of(report->output_count, report->output_shapes, output_shape_object));
    snug_free(report);
    return result;
}

METHOD(engine_tune) {
    snug_engine *engine = NULL;
    shape_list list = {0};
    if (!PyArg_ParseTuple(arguments, "O&O&", to_engine, &engine, to_shape_list, &list)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = snug_engine_tune(engine, list.shapes, list.count));
    PyMem_Free(list.shapes);
    return none_or_raise(status);
}

static PyObject *act_on_engine(PyObject *arguments, snug_status (*action)(snug_engine *)) {
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, &engine)) {
        return NULL;
    }
    snug_status status;
    WITHOUT_GIL(status = action(engine));
    return none_or_raise(status);
}

METHOD(engine_build) {
    return act_on_engine(arguments, snug_engine_build);
}

METHOD(engine_wait_tuned) {
    return act_on_engine(arguments, snug_engine_wait_tuned);
}

METHOD(engine_evict) {
    return act_on_engine(arguments, snug_engine_evict);
}

METHOD(engine_output_bound) {
    snug_engine *engine = NULL;
    Py_ssize_t output = 0;
    shape_list list = {0};
    if (!PyArg_ParseTuple(arguments, "O&nO&", to_engine, &engine, &output, to_shape_list, &list)) {
        return NULL;
    }
    snug_shape bound;
    snug_status status;
    WITHOUT_GIL(
        status = snug_engine_output_bound(engine, list.shapes, list.count, (size_t)output, &bound));
    PyMem_Free(list.shapes);
    return status == SNUG_OK ? shape_object(&bound) : raise_status(status);
}

METHOD(engine_statistics) {
    snug_engine *engine = NULL;
    if (!PyArg_ParseTuple(arguments, "O&", to_engine, &engine)) {
        return NULL;
    }
    snug_engine_stats stats = SNUG_INIT(snug_engine_stats);
    snug_status status;
    WITHOUT_GIL(status = snug_engine_statistics(engine, &stats));
    if (status != SNUG_OK) {
        return raise_status(status);
    }
    return Py_BuildValue("KKKKKKKKKKKN", stats.runs, stats.failures, stats.plans_built,
                         stats.replays, stats.evictions, stats.splits, stats.memory_waits,
                         stats.size_waits, stats.staged_bytes, stats.weights, stats.peak_scratch,
                         PyBool_FromLong(stats.resident));
}

PyMethodDef engine_methods[] = {
    ENTRY(engine_load),       ENTRY(engine_save),
    ENTRY(engine_interface),  ENTRY(engine_describe),
    ENTRY(engine_dump),       ENTRY(engine_metadata),
    ENTRY(engine_memory_for), ENTRY(engine_memory),
    ENTRY(engine_plan),       ENTRY(engine_tune),
    ENTRY(engine_wait_tuned), ENTRY(engine_evict),
    ENTRY(engine_build),      ENTRY(engine_output_bound),
    ENTRY(engine_statistics), {0},
};
