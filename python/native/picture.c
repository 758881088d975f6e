/* Makes a model's input of an array of pixels, with the code that the program and the server use.
 */
#include "native.h"
#include "support/picture/graph.h"
#include "support/protocol.h"

#define PICTURE_HANDLE "snugrt.picture"

typedef struct picture_maker {
    snug_runtime *runtime;
    picture_format format;
    snug_engine *engine; /* NULL on the CPU */
} picture_maker;

static PyObject *raise_problem(void) {
    const problem *why = latest_problem();
    snug_status own = why->kind == PROBLEM_INVALID ? SNUG_INVALID_ARGUMENT : SNUG_OUT_OF_MEMORY;
    return raise_error(why->status != SNUG_OK ? why->status : own, "%s", why->cause);
}

static void free_maker(picture_maker *maker) {
    WITHOUT_GIL(snug_engine_release(maker->engine));
    free(maker);
}

static void destroy_maker(PyObject *handle) {
    free_maker(PyCapsule_GetPointer(handle, PICTURE_HANDLE));
    release_parent(handle);
}

static int to_maker(PyObject *object, void *maker) {
    *(picture_maker **)maker = PyCapsule_GetPointer(object, PICTURE_HANDLE);
    return *(picture_maker **)maker != NULL;
}

static bool open_maker(const snug_engine *model, size_t index, const char *text,
                       picture_maker *maker) {
    snug_port input = SNUG_INIT(snug_port);
    snug_device_info info = SNUG_INIT(snug_device_info);
    picture_options options;
    return accepted(snug_engine_input(model, index, &input)) &&
           accepted(snug_runtime_device(maker->runtime, &info)) &&
           read_picture_options(text, &options) &&
           settle_picture_format(&options, &input, spell_shape(&input.shape).text,
                                 &maker->format) &&
           (info.is_host ||
            load_picture_engine(maker->runtime, &maker->format, false, &maker->engine));
}

METHOD(picture_open) {
    PyObject *parent = NULL;
    snug_runtime *runtime = NULL;
    snug_engine *model = NULL;
    Py_ssize_t index = 0;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&ns", &parent, to_engine, &model, &index, &text) ||
        !to_runtime(parent, (void *)&runtime)) {
        return NULL;
    }
    picture_maker *maker = calloc(1, sizeof *maker);
    if (maker == NULL) {
        return PyErr_NoMemory();
    }
    maker->runtime = runtime;
    bool is_open;
    WITHOUT_GIL(is_open = open_maker(model, (size_t)index, text, maker));
    PyObject *handle =
        is_open ? handle_object(maker, PICTURE_HANDLE, destroy_maker, parent) : raise_problem();
    if (handle == NULL) {
        free_maker(maker);
    }
    return handle; /* NOLINT(clang-analyzer-unix.Malloc): the handle owns the maker */
}

METHOD(picture_plan) {
    picture_maker *maker = NULL;
    picture image = {0};
    if (!PyArg_ParseTuple(arguments, "O&nn", to_maker, &maker, &image.height, &image.width)) {
        return NULL;
    }
    snug_tensor tensor;
    picture_fit fit;
    if (!check_picture_size(image.height, image.width) ||
        !plan_picture(&maker->format, &image, &tensor, &fit)) {
        return raise_problem();
    }
    return Py_BuildValue("N(dd)(dd)", shape_object(&tensor.shape), fit_scale(&fit.columns),
                         fit_scale(&fit.rows), fit_offset(&fit.columns), fit_offset(&fit.rows));
}

/* Resizing takes the picture over, so it gets a copy of the caller's pixels. */
static bool make_on_host(const picture_maker *maker, const picture *given, const picture_fit *fit,
                         const snug_tensor *target) {
    picture image = *given;
    image.samples = (buffer){0};
    buffer_add(&image.samples, given->samples.data, given->height * row_bytes(given));
    buffer memory = {0};
    snug_tensor tensor = *target;
    bool done = !image.samples.failed && buffer_reserve(&memory, bytes_of(target));
    tensor.data = memory.data;
    done = done && fill_picture_tensor(&maker->format, &image, fit, &tensor) &&
           accepted(snug_runtime_copy(maker->runtime, target->data, tensor.data, bytes_of(target),
                                      NULL));
    buffer_release(&image.samples);
    buffer_release(&memory);
    return done;
}

static bool make_tensor(const picture_maker *maker, const picture *image, void *address) {
    snug_tensor tensor;
    picture_fit fit;
    TRY(plan_picture(&maker->format, image, &tensor, &fit));
    tensor.data = address;
    tensor.location = SNUG_DEVICE;
    if (maker->engine != NULL && suits_picture_engine(&maker->format, image, &fit)) {
        if (run_picture_engine(maker->engine, &maker->format, image, &fit, &tensor)) {
            return true;
        }
        TRY(latest_problem()->kind == PROBLEM_TOO_LARGE);
    }
    return make_on_host(maker, image, &fit, &tensor);
}

METHOD(picture_fill) {
    picture_maker *maker = NULL;
    picture image = {0};
    void *target = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&nnnO&", to_maker, &maker, to_address, &image.samples.data,
                          &image.height, &image.width, &image.sample_bytes, to_address, &target)) {
        return NULL;
    }
    bool done;
    WITHOUT_GIL(done = make_tensor(maker, &image, target));
    return done ? Py_NewRef(Py_None) : raise_problem();
}

PyMethodDef picture_methods[] = {
    ENTRY(picture_open),
    ENTRY(picture_plan),
    ENTRY(picture_fill),
    {0},
};
