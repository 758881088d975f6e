/* An engine's inputs and outputs: their descriptions, and checks against them. */
#include <string.h>

#include "runtime/engine/engine.h"
#include "runtime/memory/view.h"

static snug_status name_dimension(snug_engine *engine, const sn_dims *dims, sn_dim dim,
                                  const char **name) {
    sn_text text = {0};
    sn_dim_print(dims, dim, &text);
    *name = text.failed ? NULL : sn_arena_string(&engine->arena, sn_text_peek(&text), text.length);
    sn_text_release(&text);
    return *name != NULL ? SNUG_OK : sn_fail_host_memory();
}

static snug_status describe(snug_engine *engine, const char *name, const sn_value *value,
                            snug_port *port) {
    const sn_type *type = &value->type;
    *port = (snug_port){.name = sn_arena_string(&engine->arena, name, strlen(name)),
                        .dtype = type->dtype,
                        .shape.rank = type->rank};
    if (port->name == NULL) {
        return sn_fail_host_memory();
    }
    for (int axis = 0; axis < type->rank; axis++) {
        bool fixed = sn_dim_known(type->dims[axis]);
        port->shape.dims[axis] = fixed ? type->dims[axis] : -1;
        if (!fixed) {
            SN_TRY(name_dimension(engine, value->graph->model->dims, type->dims[axis],
                                  &port->dim_names[axis]));
        }
    }
    return SNUG_OK;
}

/* Where a model lists one name twice, the first port keeps it. */
static snug_status index_names(snug_engine *engine) {
    for (size_t i = engine->port_count; i-- > 0;) {
        snug_port *port = &engine->ports[i];
        sn_map *names =
            i < engine->input_count ? &engine->inputs_by_name : &engine->outputs_by_name;
        SN_TRY(sn_map_put(names, port->name, strlen(port->name), port));
    }
    return SNUG_OK;
}

snug_status sn_describe_ports(snug_engine *engine, const sn_model *model) {
    const sn_graph *graph = model->main;
    engine->input_count = graph->inputs.count;
    engine->port_count = graph->inputs.count + graph->outputs.count;
    engine->ports = sn_arena_alloc(&engine->arena, engine->port_count, sizeof *engine->ports);
    if (engine->ports == NULL) {
        return sn_fail_host_memory();
    }
    snug_port *port = engine->ports;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const sn_value *input = graph->inputs.items[i];
        SN_TRY(describe(engine, input->name, input, port++));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        SN_TRY(describe(engine, graph->output_names.items[i], graph->outputs.items[i], port++));
    }
    return index_names(engine);
}

static snug_status write_port(const snug_port *ports, size_t count, const char *kind, size_t index,
                              snug_port *port) {
    if (index >= count) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "there is no %s %zu: the model has %zu", kind, index,
                       count);
    }
    return sn_write_sized(port, &ports[index], sizeof *port);
}

snug_status snug_engine_input(const snug_engine *engine, size_t index, snug_port *port) {
    SN_REQUIRE(engine);
    SN_REQUIRE(port);
    return write_port(engine->ports, engine->input_count, "input", index, port);
}

snug_status snug_engine_output(const snug_engine *engine, size_t index, snug_port *port) {
    SN_REQUIRE(engine);
    SN_REQUIRE(port);
    return write_port(engine->ports + engine->input_count, engine->port_count - engine->input_count,
                      "output", index, port);
}

static snug_status find_port(const snug_engine *engine, bool is_input, const char *name,
                             size_t *port) {
    const sn_map *index = is_input ? &engine->inputs_by_name : &engine->outputs_by_name;
    const snug_port *found = name != NULL ? sn_map_get(index, name, strlen(name)) : NULL;
    if (found != NULL) {
        *port = (size_t)(found - engine->ports);
        return SNUG_OK;
    }
    const char *kind = is_input ? "input" : "output";
    size_t first = is_input ? 0 : engine->input_count;
    size_t end = is_input ? engine->input_count : engine->port_count;
    sn_text names = {0};
    for (size_t i = first; i < end; i++) {
        sn_text_append(&names, "%s'%s'", i > first ? ", " : "", engine->ports[i].name);
    }
    sn_set_message("the model has no %s '%s': expected %s", kind, name != NULL ? name : "(NULL)",
                   first < end ? sn_text_peek(&names) : "none");
    sn_text_release(&names);
    return SNUG_INVALID_ARGUMENT;
}

snug_status sn_find_input(const snug_engine *engine, const char *name, size_t *port) {
    return find_port(engine, true, name, port);
}

snug_status sn_find_output(const snug_engine *engine, const char *name, size_t *port) {
    return find_port(engine, false, name, port);
}

snug_status sn_refuse_input(const snug_port *input, const char *problem) {
    sn_text shape = {0};
    for (int axis = 0; axis < input->shape.rank; axis++) {
        sn_text_append(&shape, "%s", axis > 0 ? ", " : "");
        if (input->dim_names[axis] != NULL) {
            sn_text_append(&shape, "%s", input->dim_names[axis]);
        } else {
            sn_text_append(&shape, "%lld", (long long)input->shape.dims[axis]);
        }
    }
    sn_set_message("input '%s' %s; the model takes %s [%s]", input->name, problem,
                   snug_dtype_name(input->dtype),
                   input->shape.rank < 0 ? "any shape" : sn_text_peek(&shape));
    sn_text_release(&shape);
    return SNUG_INVALID_ARGUMENT;
}

snug_status sn_check_input_shape(const snug_port *input, const snug_shape *shape) {
    SN_TRY_IN(sn_check_shape(input->dtype, shape), "input '%s'", input->name);
    const snug_shape *declared = &input->shape;
    if (declared->rank >= 0 && shape->rank != declared->rank) {
        sn_set_message("has rank %d (shape %s): expected rank %d", shape->rank,
                       sn_shape_text(shape->rank, shape->dims).chars, declared->rank);
        return sn_refuse_input(input, snug_last_error());
    }
    for (int axis = 0; axis < declared->rank; axis++) {
        if (declared->dims[axis] >= 0 && shape->dims[axis] != declared->dims[axis]) {
            sn_set_message("has shape %s: expected size %lld on axis %d",
                           sn_shape_text(shape->rank, shape->dims).chars,
                           (long long)declared->dims[axis], axis);
            return sn_refuse_input(input, snug_last_error());
        }
    }
    return SNUG_OK;
}
