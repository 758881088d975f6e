/* The importer's entry, and the main graph's inputs. */
#include "onnx/import.h"

#include <string.h>

#include "onnx/meter.h"
#include "onnx/scope.h"
#include "onnx/small_types.h"

/* Sparse tensors are made dense, which a small file must not turn into a large demand. */
#define BASE_SPARSE_BYTES ((size_t)32 << 20)
#define SPARSE_PER_FILE_BYTE 1024
#define MAX_SPARSE_BYTES ((size_t)1 << 30)

/* A file with no functions stays well within this; the rest is room for their expansion. */
#define BASE_WORK ((size_t)128 << 20)
#define WORK_PER_FILE_BYTE 64
#define MAX_WORK ((size_t)2 << 30)

enum {
    TYPE_TENSOR = 1,
    TENSOR_ELEMENT_TYPE = 1,
    TENSOR_SHAPE = 2,
    SHAPE_DIM = 1,
    DIM_VALUE = 1,
    DIM_PARAM = 2,
};

/* Some exporters write 0 or -1 for a size that varies. */
static snug_status read_dim(sn_importer *importer, sn_bytes message, int axis, sn_dim *dim) {
    SN_TRY(sn_message_check(message));
    *dim = (int64_t)sn_message_field(message, DIM_VALUE).value;
    if (*dim > 0) {
        return SNUG_OK;
    }
    const char *name;
    SN_TRY(sn_importer_string(importer, sn_message_field(message, DIM_PARAM).bytes, &name));
    sn_model *model = importer->model;
    *dim = sn_dim_input(model->dims, (int)model->main->inputs.count, axis,
                        name[0] != '\0' ? name : NULL);
    return sn_dims_status(model->dims);
}

static snug_status check_fixed_size(sn_type type) {
    for (int axis = 0; axis < type.rank; axis++) {
        type.dims[axis] = sn_dim_known(type.dims[axis]) ? type.dims[axis] : 1;
    }
    size_t bytes;
    return sn_type_bytes(&type, &bytes) == SNUG_OK ? SNUG_OK : SNUG_INVALID_MODEL;
}

static snug_status read_shape(sn_importer *importer, sn_bytes message, sn_type *type) {
    SN_TRY(sn_message_check(message));
    size_t rank = sn_message_count(message, SHAPE_DIM);
    if (rank > SN_MAX_RANK) {
        return sn_fail(SNUG_UNSUPPORTED, "rank %zu is above the limit of %d", rank, SN_MAX_RANK);
    }
    type->rank = 0;
    sn_wire wire = {.rest = message};
    for (sn_field dim; sn_wire_seek(&wire, SHAPE_DIM, &dim); type->rank++) {
        SN_TRY(read_dim(importer, dim.bytes, type->rank, &type->dims[type->rank]));
    }
    return check_fixed_size(*type);
}

static snug_status read_type(sn_importer *importer, sn_bytes message, sn_type *type) {
    SN_TRY(sn_message_check(message));
    sn_field tensor = sn_message_field(message, TYPE_TENSOR);
    if (tensor.number == 0) {
        return message.size == 0 ? sn_fail(SNUG_INVALID_MODEL, "the type is missing")
                                 : sn_fail(SNUG_UNSUPPORTED, "only dense tensors are supported");
    }
    SN_TRY(sn_message_check(tensor.bytes));
    *type = (sn_type){.rank = SN_UNKNOWN_RANK};
    SN_TRY(sn_onnx_dtype(sn_message_field(tensor.bytes, TENSOR_ELEMENT_TYPE).value, &type->dtype));
    sn_field shape = sn_message_field(tensor.bytes, TENSOR_SHAPE);
    return shape.number != 0 ? read_shape(importer, shape.bytes, type) : SNUG_OK;
}

bool sn_onnx_declares_vector(sn_bytes type) {
    sn_bytes tensor = sn_message_field(type, TYPE_TENSOR).bytes;
    return sn_message_count(sn_message_field(tensor, TENSOR_SHAPE).bytes, SHAPE_DIM) == 1;
}

static snug_status build_inputs(const sn_scope *scope) {
    const sn_onnx_body *body = scope->body;
    for (size_t i = 0; i < body->inputs.count; i++) {
        sn_bytes name = body->inputs.items[i];
        if (sn_onnx_find(body, name)->origin != SN_ONNX_FROM_INPUT) {
            continue;
        }
        const char *label;
        sn_type type;
        sn_value *value;
        SN_TRY(sn_importer_string(scope->importer, name, &label));
        SN_TRY_IN(read_type(scope->importer, body->input_types[i], &type), "input '%.*s'",
                  SN_SHOW(name));
        SN_TRY(sn_graph_add_input(scope->open->graph, label, &type, &value));
        sn_scope_define(scope, name, value);
    }
    return SNUG_OK;
}

static snug_status open_initializer(const sn_scope *scope, const char *label) {
    const sn_bytes name = {(const uint8_t *)label, strlen(label)};
    const sn_onnx_definition *definition = sn_onnx_find(scope->body, name);
    sn_value *value = NULL;
    if (definition != NULL && definition->origin == SN_ONNX_FROM_INITIALIZER) {
        SN_TRY(sn_scope_value(scope, name, &value));
    }
    if (value == NULL || !value->is_constant) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "cannot make '%.200s' overridable: %s", label,
                       value == NULL ? "no initializer has that name" : "it is listed twice");
    }
    SN_TRY(sn_refuse_small_type(scope->importer, value));
    sn_value *input = NULL;
    SN_TRY(sn_graph_add_input(scope->open->graph, label, &value->type, &input));
    input->initializer = value;
    sn_scope_define(scope, name, input);
    return SNUG_OK;
}

/* Callers know outputs by name, so one that is listed twice is delivered once. */
static snug_status drop_repeated(sn_onnx_names *names) {
    sn_map seen = {0};
    snug_status status = SNUG_OK;
    size_t kept = 0;
    for (size_t i = 0; status == SNUG_OK && i < names->count; i++) {
        sn_bytes name = names->items[i];
        if (sn_map_get(&seen, name.data, name.size) == NULL) {
            names->items[kept++] = name;
            status = sn_map_put(&seen, name.data, name.size, names);
        }
    }
    names->count = kept;
    sn_map_release(&seen, NULL);
    return status;
}

static snug_status import(sn_importer *importer, sn_bytes file, const sn_extra_outputs *exposure) {
    sn_onnx_document *document = &importer->document;
    SN_TRY(sn_onnx_parse(file, document));
    SN_TRY(sn_expose_named(document, exposure));
    SN_TRY(drop_repeated(&document->graph->outputs));
    sn_inventory *inventory = exposure->inventory;
    SN_TRY(sn_onnx_resolve(document, inventory));
    SN_TRY(inventory != NULL ? sn_expose_all(document, inventory) : SNUG_OK);
    SN_TRY(sn_model_create(&importer->model));
    sn_open_graph open = {.graph = importer->model->main};
    sn_scope scope = {
        .importer = importer,
        .body = document->graph,
        .open = &open,
        .opset = document->opset,
    };
    SN_TRY(sn_scope_open(&scope));
    snug_status status = build_inputs(&scope);
    for (size_t i = 0; status == SNUG_OK && i < exposure->overridable_count; i++) {
        status = open_initializer(&scope, exposure->overridable[i]);
    }
    if (status == SNUG_OK) {
        status = sn_scope_build_graph(&scope);
    }
    sn_scope_close(&scope);
    SN_TRY(status);
    return inventory != NULL ? sn_inventory_name_calls(inventory, importer->model) : SNUG_OK;
}

snug_status sn_onnx_check_file_size(size_t size) {
    if (size > SN_ONNX_MAX_FILE_BYTES) {
        return sn_fail(SNUG_UNSUPPORTED,
                       "the file has %zu bytes, above the limit of 2 GiB for an ONNX file; "
                       "larger weights belong in external data",
                       size);
    }
    return SNUG_OK;
}

snug_status sn_onnx_import(const sn_blob *file, const sn_external_reader *external,
                           const sn_extra_outputs *exposure, sn_model **model) {
    SN_TRY(sn_onnx_check_file_size(file->size));
    sn_meter meter = {.source = external};
    const sn_external_reader metered = sn_meter_reader(&meter);
    sn_importer importer = {
        .external = external != NULL ? &metered : NULL,
        .work_left =
            BASE_WORK + SN_MIN(file->size, MAX_WORK / WORK_PER_FILE_BYTE) * WORK_PER_FILE_BYTE,
        .sparse_left =
            SN_MIN(BASE_SPARSE_BYTES + file->size * SPARSE_PER_FILE_BYTE, MAX_SPARSE_BYTES),
    };
    snug_status status = import(&importer, (sn_bytes){file->data, file->size}, exposure);
    for (size_t i = 0; i < importer.decoded.count; i++) {
        sn_blob_release(importer.decoded.items[i]);
    }
    sn_vector_release(&importer.decoded);
    sn_map_release(&importer.originals, NULL);
    sn_map_release(&importer.small_types, NULL);
    sn_meter_release(&meter);
    sn_onnx_document_release(&importer.document);
    if (status != SNUG_OK) {
        sn_model_release(importer.model);
        return status;
    }
    *model = importer.model;
    return SNUG_OK;
}
