/* Finds memory for a run's outputs, and gets the results into it. */
#include <string.h>

#include "runtime/exec/context.h"

/* Context-owned memory above this size shrinks when a result needs less than half. */
#define SMALL_RESULT ((size_t)1 << 20)

static bool is_writable(const snug_context *context, const sn_view *output) {
    return sn_view_usable(output) && !sn_extents_overlap(&context->input_extents, output);
}

bool sn_output_is_staged(const snug_context *context, size_t port) {
    const sn_port_binding *binding = &context->bindings[port];
    if (binding->is_bound) {
        return !is_writable(context, &binding->view);
    }
    return context->allocator == NULL && !context->engine->runtime->device->is_host;
}

static void point_at(sn_view *result, void *data, sn_place place) {
    result->tensor.data = data;
    result->place = place;
    result->low = (uintptr_t)data;
    result->high = result->low + result->size;
}

static snug_status use_binding(sn_port_binding *binding, sn_view *result) {
    const sn_view *bound = &binding->view;
    const sn_tensor *needed = &result->tensor;
    binding->location = binding->bound_location;
    if (bound->size < result->size) {
        return sn_fail(SNUG_BUFFER_TOO_SMALL,
                       "the buffer has %zu bytes, but the result of shape %s needs %zu",
                       bound->size, sn_shape_text(needed->rank, needed->dims).chars, result->size);
    }
    if (bound->dense) {
        point_at(result, bound->tensor.data, bound->place);
        return SNUG_OK;
    }
    if (bound->tensor.rank != needed->rank ||
        memcmp(bound->tensor.dims, needed->dims, (size_t)needed->rank * sizeof(int64_t)) != 0) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the strided tensor has shape %s: expected %s",
                       sn_shape_text(bound->tensor.rank, bound->tensor.dims).chars,
                       sn_shape_text(needed->rank, needed->dims).chars);
    }
    *result = *bound;
    return SNUG_OK;
}

static snug_status use_allocator(sn_run *run, size_t port, sn_view *result) {
    snug_context *context = run->context;
    sn_device *device = run->engine->runtime->device;
    sn_type type = sn_tensor_type(&result->tensor);
    snug_tensor tensor = {.dtype = type.dtype, .shape = sn_type_shape(&type)};
    sn_lease *outer = sn_lease_in_callback;
    sn_lease_in_callback = &run->lease;
    bool given = context->allocator(context->allocator_user, port - run->engine->input_count,
                                    result->size, &tensor);
    sn_lease_in_callback = outer;
    if (!given || (tensor.data == NULL && result->size > 0)) {
        SN_TRY(sn_ticket_check(&context->ticket, "while its output was allocated"));
        return sn_fail(SNUG_OUT_OF_MEMORY, "the output allocator gave no memory for %zu bytes",
                       result->size);
    }
    sn_place place = SN_PLACE_DEVICE;
    if (result->size > 0) {
        SN_TRY(sn_check_place(device, tensor.data, tensor.location, &place));
    }
    context->bindings[port].location = tensor.location;
    point_at(result, tensor.data, place);
    return SNUG_OK;
}

static snug_status use_own_memory(const sn_device *device, sn_port_binding *binding,
                                  sn_view *result) {
    bool is_oversized = binding->owned_size > SN_MAX(SMALL_RESULT, 2 * result->size);
    if (binding->owned == NULL || binding->owned_size < result->size || is_oversized) {
        void *memory = sn_alloc_bytes(SN_MAX(result->size, 1));
        if (memory == NULL) {
            return sn_fail(SNUG_OUT_OF_MEMORY, "out of host memory for %s",
                           sn_size_text(result->size).chars);
        }
        binding->outgrown = binding->owned;
        binding->owned = memory;
        binding->owned_size = result->size;
    }
    binding->location = SNUG_HOST;
    point_at(result, binding->owned, device->is_host ? SN_PLACE_DEVICE : SN_PLACE_PAGEABLE);
    return SNUG_OK;
}

static snug_status check_disjoint(snug_context *context) {
    const snug_engine *engine = context->engine;
    size_t pair[2];
    if (sn_extents_list(&context->output_extents, context->views, engine->input_count,
                        engine->port_count, pair)) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "outputs '%s' and '%s' overlap: expected memory of its own for each",
                       engine->ports[pair[0]].name, engine->ports[pair[1]].name);
    }
    return SNUG_OK;
}

snug_status sn_resolve_outputs(sn_run *run, const sn_plan *plan) {
    snug_context *context = run->context;
    const snug_engine *engine = run->engine;
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        const sn_plan_tensor *region = &plan->outputs[port - engine->input_count];
        context->views[port] = sn_view_dense(&region->type, NULL, SN_PLACE_DEVICE);
        context->bindings[port].has_result = true;
    }
    /* Bound outputs first, so that no allocator is called for a run that they fail. */
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        if (context->bindings[port].is_bound) {
            SN_TRY_IN(use_binding(&context->bindings[port], &context->views[port]), "output '%s'",
                      engine->ports[port].name);
        }
    }
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        sn_port_binding *binding = &context->bindings[port];
        sn_view *result = &context->views[port];
        if (!binding->is_bound) {
            SN_TRY_IN(context->allocator != NULL
                          ? use_allocator(run, port, result)
                          : use_own_memory(engine->runtime->device, binding, result),
                      "output '%s'", engine->ports[port].name);
        }
    }
    return check_disjoint(context);
}

void sn_key_resolved_outputs(const snug_context *context, const sn_key *key) {
    const snug_engine *engine = context->engine;
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        const sn_view *view = &context->views[port];
        sn_key_staging(engine, key)[port] = !is_writable(context, view);
        sn_key_bands_of(key)->holds_outputs |= sn_extents_overlap(&context->input_extents, view);
    }
}

size_t sn_place_outputs(const sn_run *run, const sn_plan *plan, char **bases) {
    const snug_engine *engine = run->engine;
    size_t end = plan->scratch_size;
    for (size_t port = engine->input_count; port < engine->port_count; port++) {
        const sn_plan_tensor *region = &plan->outputs[port - engine->input_count];
        int32_t space = SN_SPACE_FIRST_PORT + (int32_t)port;
        bool goes_behind = region->space == space && region->size > 0 && !region->is_streamed &&
                           !is_writable(run->context, &run->views[port]);
        size_t offset = sn_round_up(end, SN_BUFFER_ALIGNMENT);
        if (bases != NULL) {
            bases[space] =
                goes_behind ? run->lease.scratch + offset : sn_port_base(run, port, region);
        }
        end = goes_behind ? offset + region->size : end;
    }
    return end;
}

snug_status sn_deliver_outputs(sn_run *run, const sn_plan *plan) {
    const snug_engine *engine = run->engine;
    sn_downloads downloads;
    sn_downloads_begin(&downloads, &engine->pool->pinned, run->lease.stream);
    snug_status status = SNUG_OK;
    for (size_t port = engine->input_count; port < engine->port_count && status == SNUG_OK;
         port++) {
        const sn_plan_tensor *region = &plan->outputs[port - engine->input_count];
        const sn_view *view = &run->views[port];
        run->staged_bytes += region->is_streamed ? view->size : 0;
        if (view->size == 0 || region->is_streamed) {
            continue;
        }
        const char *result = run->context->bases[region->space] + region->offset;
        if (result != view->tensor.data || !view->dense) {
            status = sn_download(&downloads, view, result);
            run->staged_bytes += view->size;
        }
    }
    run->drained = downloads.started > 0;
    return sn_downloads_finish(&downloads, status);
}
