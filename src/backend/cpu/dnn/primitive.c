/* Choosing, compiling and running oneDNN's primitives. */
#include "backend/cpu/dnn/primitive.h"

#include <math.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "backend/cpu/kernels.h"

/* Plans own their primitives, so the library's cache need only serve layers that repeat. */
#define CACHED_PRIMITIVES 64

/* Returns the count that was in force. */
static int exchange_threads(int threads) {
    int previous = omp_get_max_threads();
    omp_set_num_threads(threads);
    return previous;
}

snug_status sn_dnn_status(dnnl_status_t status) {
    if (status == dnnl_success) {
        return SNUG_OK;
    }
    if (status == dnnl_out_of_memory) {
        return sn_fail_host_memory();
    }
    return sn_fail(SNUG_UNSUPPORTED, "oneDNN answers '%s'", dnnl_status2str(status));
}

snug_status sn_dnn_open(dnnl_engine_t *engine) {
    int capacity = 0;
    SN_TRY(sn_dnn_status(dnnl_get_primitive_cache_capacity(&capacity)));
    if (capacity > CACHED_PRIMITIVES) {
        SN_TRY(sn_dnn_status(dnnl_set_primitive_cache_capacity(CACHED_PRIMITIVES)));
    }
    return sn_dnn_status(dnnl_engine_create(engine, dnnl_cpu, 0));
}

snug_status sn_dnn_tensor_layout(const sn_tensor *tensor, sn_dnn_layout *layout) {
    return sn_dnn_status(sn_dnn_layout_create(tensor->rank, tensor->dims, tensor->strides, layout));
}

static snug_status image_layout(const sn_tensor *image, sn_dnn_layout *layout) {
    sn_type type = sn_tensor_type(image);
    sn_tensor dense = sn_tensor_dense(&type, SN_LAYOUT_CHANNELS_LAST, NULL);
    return sn_dnn_tensor_layout(&dense, layout);
}

snug_status sn_dnn_set_images(sn_dnn_problem *problem, const sn_tensor *source,
                              const sn_tensor *destination) {
    SN_TRY(image_layout(source, &problem->source));
    return image_layout(destination, &problem->destination);
}

void sn_dnn_set_window(sn_dnn_problem *problem, const sn_window *window) {
    for (int axis = 0; axis < window->rank; axis++) {
        problem->kernel[axis] = window->kernel[axis];
        problem->strides[axis] = window->strides[axis];
        problem->gaps[axis] = window->kernel[axis] > 1 ? window->dilations[axis] - 1 : 0;
        problem->pads_begin[axis] = window->pads_begin[axis];
        problem->pads_end[axis] = window->pads_end[axis] + window->overhang[axis];
    }
}

void sn_dnn_problem_release(sn_dnn_problem *problem) {
    sn_dnn_layout_release(problem->source);
    sn_dnn_layout_release(problem->weights);
    sn_dnn_layout_release(problem->bias);
    sn_dnn_layout_release(problem->destination);
}

/* The caller destroys both objects, even on failure. */
static snug_status create_attributes(bool adds, dnnl_primitive_attr_t *attributes,
                                     dnnl_post_ops_t *post_ops) {
    SN_TRY(sn_dnn_status(dnnl_primitive_attr_create(attributes)));
    SN_TRY(sn_dnn_status(
        dnnl_primitive_attr_set_scratchpad_mode(*attributes, dnnl_scratchpad_mode_user)));
    SN_TRY(
        sn_dnn_status(dnnl_primitive_attr_set_fpmath_mode(*attributes, dnnl_fpmath_mode_strict)));
    SN_TRY(sn_dnn_status(dnnl_post_ops_create(post_ops)));
    if (adds) {
        SN_TRY(sn_dnn_status(sn_dnn_append_sum(*post_ops)));
    }
    return sn_dnn_status(dnnl_primitive_attr_set_post_ops(*attributes, *post_ops));
}

snug_status sn_dnn_choose(const sn_device *device, const sn_dnn_problem *problem, bool adds,
                          double cycles, sn_dnn_primitive *primitive) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    primitive->engine = sn_cpu(device)->engine;
    primitive->threads = sn_cpu_workers(device, 2, cycles / 2) > 1 ? device->threads : 1;
    snug_status status = create_attributes(adds, &attributes, &post_ops);
    if (status == SNUG_OK) {
        int previous = exchange_threads(primitive->threads);
        status = sn_dnn_status(
            sn_dnn_describe(problem, attributes, primitive->engine, &primitive->description));
        exchange_threads(previous);
    }
    dnnl_post_ops_destroy(post_ops);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

snug_status sn_dnn_choose_reorder(const sn_device *device, sn_dnn_lent_layout from,
                                  sn_dnn_lent_layout to, sn_dnn_primitive *primitive) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_post_ops_t post_ops = NULL;
    dnnl_engine_t engine = sn_cpu(device)->engine;
    primitive->engine = engine;
    primitive->threads = device->threads;
    snug_status status = create_attributes(false, &attributes, &post_ops);
    if (status == SNUG_OK) {
        int previous = exchange_threads(primitive->threads);
        status = sn_dnn_status(dnnl_reorder_primitive_desc_create(&primitive->description, from,
                                                                  engine, to, engine, attributes));
        exchange_threads(previous);
    }
    dnnl_post_ops_destroy(post_ops);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

snug_status sn_dnn_compile(sn_dnn_primitive *primitive) {
    int previous = exchange_threads(primitive->threads);
    dnnl_status_t status = dnnl_primitive_create(&primitive->compiled, primitive->description);
    exchange_threads(previous);
    return sn_dnn_status(status);
}

void sn_dnn_release(sn_dnn_primitive *primitive) {
    dnnl_primitive_destroy(primitive->compiled);
    dnnl_primitive_desc_destroy(primitive->description);
    *primitive = (sn_dnn_primitive){0};
}

const char *sn_dnn_name(const sn_dnn_primitive *primitive) {
    const char *name = "unknown";
    dnnl_primitive_desc_query(primitive->description, dnnl_query_impl_info_str, 0, &name);
    return name;
}

bool sn_dnn_is_reference(const sn_dnn_primitive *primitive) {
    return strstr(sn_dnn_name(primitive), "ref:") != NULL;
}

sn_dnn_lent_layout sn_dnn_weights_layout(const sn_dnn_primitive *primitive) {
    return dnnl_primitive_desc_query_md(primitive->description, dnnl_query_weights_md, 0);
}

size_t sn_dnn_scratchpad_size(const sn_dnn_primitive *primitive) {
    return dnnl_memory_desc_get_size(
        dnnl_primitive_desc_query_md(primitive->description, dnnl_query_scratchpad_md, 0));
}

static dnnl_status_t execute(const sn_dnn_primitive *primitive, const dnnl_exec_arg_t *bound,
                             int count) {
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, primitive->engine, dnnl_stream_in_order);
    if (status != dnnl_success) {
        return status;
    }
    int previous = exchange_threads(primitive->threads);
    status = dnnl_primitive_execute(primitive->compiled, stream, count, bound);
    if (status == dnnl_success) {
        status = dnnl_stream_wait(stream);
    }
    exchange_threads(previous);
    dnnl_stream_destroy(stream);
    return status;
}

/* Memory objects hold addresses, so concurrent runs cannot share them and each makes its own. */
snug_status sn_dnn_run(const sn_dnn_primitive *primitive, const sn_dnn_arguments *arguments) {
    const struct {
        int role;
        void *address;
    } wanted[] = {
        {DNNL_ARG_SRC, arguments->source},
        {DNNL_ARG_WEIGHTS, arguments->weights},
        {DNNL_ARG_BIAS, arguments->bias},
        {DNNL_ARG_DST, arguments->destination},
        {DNNL_ARG_SCRATCHPAD, sn_dnn_scratchpad_size(primitive) > 0 ? arguments->scratchpad : NULL},
    };
    dnnl_exec_arg_t bound[SN_COUNT_OF(wanted)];
    int count = 0;
    dnnl_status_t status = dnnl_success;
    for (size_t index = 0; index < SN_COUNT_OF(wanted) && status == dnnl_success; index++) {
        if (wanted[index].address == NULL) {
            continue;
        }
        sn_dnn_lent_layout layout = dnnl_primitive_desc_query_md(
            primitive->description, dnnl_query_exec_arg_md, wanted[index].role);
        bound[count].arg = wanted[index].role;
        status = dnnl_memory_create(&bound[count].memory, layout, primitive->engine,
                                    wanted[index].address);
        count += status == dnnl_success;
    }
    if (status == dnnl_success) {
        status = execute(primitive, bound, count);
    }
    for (int index = 0; index < count; index++) {
        dnnl_memory_destroy(bound[index].memory);
    }
    return sn_dnn_status(status);
}

snug_status sn_dnn_plan_step(sn_step *step, const sn_dnn_problem *problem, double cycles) {
    sn_dnn_primitive *primitive = sn_cpu_step_state(step, sizeof *primitive);
    if (primitive == NULL) {
        return sn_fail_host_memory();
    }
    SN_TRY(sn_dnn_choose(step->kernel->device, problem, false, cycles, primitive));
    SN_TRY(sn_dnn_compile(primitive));
    step->workspace_size = sn_dnn_scratchpad_size(primitive);
    return SNUG_OK;
}

snug_status sn_dnn_launch_step(const sn_step *step, const sn_frame *frame) {
    sn_dnn_arguments arguments = {
        .source = sn_input_address(frame, step, 0),
        .weights = sn_input_address(frame, step, 1),
        .destination = sn_address(frame, &step->outputs[0]),
        .scratchpad = step->workspace_size > 0 ? sn_workspace(frame, step) : NULL,
    };
    return sn_dnn_run(step->state, &arguments);
}

void sn_dnn_release_step(sn_step *step) {
    if (step->state != NULL) {
        sn_dnn_release(step->state);
    }
    sn_cpu_release_step(step);
}
