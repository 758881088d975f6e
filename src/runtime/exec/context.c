/* Creates contexts and binds tensors to them. */
#include "runtime/exec/context.h"

snug_status sn_check_idle(const snug_context *context) {
    if (context->job.pending) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the context is busy with a submitted request");
    }
    return SNUG_OK;
}

static snug_status allocate_bindings(snug_context *context) {
    size_t count = context->engine->port_count;
    context->bindings = sn_alloc(count, sizeof *context->bindings);
    context->views = sn_alloc(count, sizeof *context->views);
    context->row_views = sn_alloc(count, sizeof *context->row_views);
    context->bases = sn_alloc(SN_SPACE_FIRST_PORT + count, sizeof *context->bases);
    context->input_extents.items = sn_alloc(count, sizeof(sn_port_extent));
    if (context->input_extents.items == NULL || context->bindings == NULL ||
        context->views == NULL || context->row_views == NULL || context->bases == NULL) {
        return sn_fail_host_memory();
    }
    context->output_extents.items = context->input_extents.items + context->engine->input_count;
    SN_TRY(sn_vector_push(&context->segments, (sn_plan_ref){0}));
    return sn_key_create(context->engine, &context->key);
}

snug_status snug_context_create(snug_engine *engine, snug_context **result) {
    SN_REQUIRE(result);
    *result = NULL;
    SN_REQUIRE(engine);
    snug_context *context = sn_alloc(1, sizeof *context);
    if (context == NULL) {
        return sn_fail_host_memory();
    }
    atomic_fetch_add(&engine->references, 1);
    context->engine = engine;
    context->profile = -1;
    snug_status status = allocate_bindings(context);
    for (size_t i = 0; status == SNUG_OK && i < engine->options.overridable_count; i++) {
        status = snug_context_set_input(context, engine->options.overridable[i], NULL);
    }
    if (status != SNUG_OK) {
        snug_context_release(context);
        return status;
    }
    *result = context;
    return SNUG_OK;
}

static void release_device_state(snug_context *context) {
    snug_runtime *runtime = context->engine->runtime;
    sn_device *device = runtime->device;
    if (context->fault != NULL) {
        (void)device->backend->wait_event(device, context->done);
        sn_pinned_return_word(&runtime->pool.pinned, context->fault);
    }
    if (context->done != NULL) {
        device->backend->destroy_event(device, context->done);
    }
    if (context->consumed != NULL) {
        device->backend->destroy_event(device, context->consumed);
    }
}

void snug_context_release(snug_context *context) {
    if (context == NULL) {
        return;
    }
    snug_engine *engine = context->engine;
    sn_job_forget(&engine->runtime->workers, &context->job);
    release_device_state(context);
    sn_streaming_release(engine->runtime->device, &context->streaming);
    sn_captures_release(engine, &context->captures);
    for (size_t i = 0; i < context->segments.count; i++) {
        sn_plan_ref_release(engine, &context->segments.items[i]);
    }
    for (size_t i = 0; i < engine->port_count && context->bindings != NULL; i++) {
        sn_free(context->bindings[i].owned);
    }
    sn_kernel_times_release(&context->timing);
    sn_vector_release(&context->segments);
    sn_vector_release(&context->later_key);
    sn_free(context->key.bytes);
    sn_free(context->input_extents.items);
    sn_free(context->bases);
    sn_free(context->row_views);
    sn_free(context->views);
    sn_free(context->bindings);
    sn_free(context);
    snug_engine_release(engine);
}

snug_status snug_context_set_input(snug_context *context, const char *name,
                                   const snug_tensor *tensor) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    snug_engine *engine = context->engine;
    size_t port;
    SN_TRY(sn_find_input(engine, name, &port));
    const snug_port *input = &engine->ports[port];
    if (tensor == NULL && input->has_default) {
        tensor = &engine->defaults[port + engine->options.overridable_count - engine->input_count];
    }
    SN_REQUIRE(tensor);
    if (tensor->dtype != input->dtype) {
        sn_set_message("has type %s: expected %s", snug_dtype_name(tensor->dtype),
                       snug_dtype_name(input->dtype));
        return sn_refuse_input(input, snug_last_error());
    }
    SN_TRY(sn_check_input_shape(input, &tensor->shape));
    sn_view view;
    SN_TRY_IN(sn_view_from_tensor(engine->runtime->device, tensor, &view), "input '%s'", name);
    context->bindings[port].is_bound = true;
    context->views[port] = view;
    sn_key_set_shape(&context->key, port, tensor->shape.rank, tensor->shape.dims);
    sn_key_staging(engine, &context->key)[port] = !sn_view_usable(&view);
    return SNUG_OK;
}

static snug_status view_output(const snug_engine *engine, const snug_port *output,
                               const snug_tensor *tensor, sn_view *view) {
    if (tensor->dtype != output->dtype) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the tensor has type %s: expected %s",
                       snug_dtype_name(tensor->dtype), snug_dtype_name(output->dtype));
    }
    SN_TRY(sn_view_from_tensor(engine->runtime->device, tensor, view));
    if (view->size > view->high - view->low) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the strides make elements share memory");
    }
    for (int axis = 0; axis < view->tensor.rank && view->size > 0; axis++) {
        if (view->tensor.dims[axis] > 1 && view->tensor.strides[axis] == 0) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "the stride of axis %d is zero", axis);
        }
    }
    return SNUG_OK;
}

snug_status snug_context_set_output(snug_context *context, const char *name,
                                    const snug_tensor *tensor) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    const snug_engine *engine = context->engine;
    size_t port;
    SN_TRY(sn_find_output(engine, name, &port));
    sn_view view = {0};
    if (tensor != NULL) {
        SN_TRY_IN(view_output(engine, &engine->ports[port], tensor, &view), "output '%s'", name);
    }
    sn_port_binding *binding = &context->bindings[port];
    binding->view = view;
    binding->is_bound = tensor != NULL;
    binding->bound_location = tensor != NULL ? tensor->location : SNUG_HOST;
    return SNUG_OK;
}

void snug_context_set_output_allocator(snug_context *context, snug_output_allocator allocator,
                                       void *user) {
    if (context != NULL) {
        context->allocator = allocator;
        context->allocator_user = user;
    }
}

snug_status snug_context_set_profile(snug_context *context, int32_t profile) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    size_t count = context->engine->options.profile_count;
    if (profile < -1 || (profile >= 0 && (size_t)profile >= count)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "there is no profile %d: the engine has %zu", profile,
                       count);
    }
    context->profile = profile;
    return SNUG_OK;
}

snug_status snug_context_set_scratch(snug_context *context, void *memory, size_t bytes) {
    SN_REQUIRE(context);
    SN_TRY(sn_check_idle(context));
    if ((uintptr_t)memory % SNUG_SCRATCH_ALIGNMENT != 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the scratch buffer at %p is misaligned: expected a multiple of %d", memory,
                       SNUG_SCRATCH_ALIGNMENT);
    }
    if (memory != NULL) {
        sn_place place;
        SN_TRY_IN(sn_check_place(context->engine->runtime->device, memory, SNUG_DEVICE, &place),
                  "the scratch buffer");
    }
    context->scratch = memory;
    context->scratch_size = bytes;
    return SNUG_OK;
}

snug_status sn_find_first_plan(snug_context *context, sn_effort effort) {
    snug_engine *engine = context->engine;
    for (size_t port = 0; port < engine->input_count; port++) {
        if (!context->bindings[port].is_bound) {
            return sn_refuse_input(&engine->ports[port], "is missing");
        }
    }
    sn_extents_list(&context->input_extents, context->views, 0, engine->input_count, NULL);
    bool *staging = sn_key_staging(engine, &context->key);
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        staging[port] = sn_output_is_staged(context, port);
    }
    SN_TRY(sn_check_profiles(engine, sn_key_shapes(&context->key), context->profile));
    return sn_find_plan(engine, &context->key, NULL, effort, &context->segments.items[0]);
}

snug_status snug_context_memory(snug_context *context, snug_need *need) {
    SN_REQUIRE(context);
    SN_REQUIRE(need);
    SN_TRY(sn_check_idle(context));
    snug_engine *engine = context->engine;
    SN_TRY(sn_ensure_built(engine, NULL));
    SN_TRY(sn_find_first_plan(context, SN_EFFORT_THOROUGH));
    sn_plan_ref_quote(engine, &context->segments.items[0]);
    const sn_plan *plan = context->segments.items[0].version->plan;
    size_t scratch = plan->scratch_size;
    sn_key key;
    SN_TRY(sn_key_copy(&context->key, &key));
    for (size_t port = engine->input_count; port < engine->port_count && plan->read_count == 0;
         port++) {
        const sn_port_binding *binding = &context->bindings[port];
        if (binding->is_bound) {
            sn_key_bands_of(&key)->holds_outputs |=
                sn_extents_overlap(&context->input_extents, &binding->view);
        } else if (context->allocator != NULL) {
            /* It may answer with memory that has to be staged. */
            sn_key_staging(engine, &key)[port] = true;
            scratch = sn_round_up(scratch, SN_BUFFER_ALIGNMENT) +
                      plan->outputs[port - engine->input_count].size;
        }
    }
    snug_status status = sn_write_need(engine, &context->segments.items[0], &key, scratch, need);
    sn_free(key.bytes);
    return status;
}

snug_status snug_context_output(const snug_context *context, size_t index, snug_tensor *tensor) {
    SN_REQUIRE(context);
    SN_REQUIRE(tensor);
    SN_TRY(sn_check_idle(context));
    const snug_engine *engine = context->engine;
    if (index >= engine->port_count - engine->input_count) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "there is no output %zu: the model has %zu", index,
                       engine->port_count - engine->input_count);
    }
    size_t port = engine->input_count + index;
    if (!context->bindings[port].has_result) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "output '%s' has no result: run the context first",
                       engine->ports[port].name);
    }
    const sn_view *view = &context->views[port];
    sn_type type = sn_tensor_type(&view->tensor);
    *tensor = (snug_tensor){.data = view->tensor.data,
                            .dtype = type.dtype,
                            .location = context->bindings[port].location,
                            .shape = sn_type_shape(&type),
                            .strides = view->dense ? NULL : view->tensor.strides};
    return SNUG_OK;
}
