/* Early releases do not name the parent of a body that they offer, so there we go by its look. */
#include "nesting.h"

static OrtStatus *reads_from_around(arena *memory, const OrtGraph *graph, bool *found) {
    node_list nodes;
    FETCH(memory, Graph, Nodes, graph, &nodes);
    for (size_t i = 0; i < nodes.count && !*found; i++) {
        value_list values;
        RETURN_IF_ERROR(values_read_by(memory, nodes.items[i], &values));
        for (size_t k = 0; k < values.count && !*found; k++) {
            RETURN_IF_ERROR(ort->ValueInfo_IsFromOuterScope(values.items[k], found));
        }
    }
    return NULL;
}

static bool holds(value_list values, size_t index, ONNXTensorElementDataType expected) {
    const OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    if (index < values.count && kind_of(values.items[index], &type) == ONNX_TYPE_TENSOR) {
        ort->ReleaseStatus(ort->CastTypeInfoToTensorInfo(type, &info));
        ort->ReleaseStatus(ort->GetTensorElementType(info, &element));
    }
    return element == expected;
}

OrtStatus *is_nested(arena *memory, const OrtGraph *graph, bool *nested) {
    const OrtNode *parent = NULL;
    RETURN_IF_ERROR(ort->Graph_GetParentNode(graph, &parent));
    *nested = parent != NULL;
    if (*nested || !host_is_before(24)) {
        return NULL;
    }
    value_list inputs;
    value_list outputs;
    FETCH(memory, Graph, Inputs, graph, &inputs);
    FETCH(memory, Graph, Outputs, graph, &outputs);
    bool is_branch = inputs.count == 0;
    bool is_loop = holds(inputs, 0, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) &&
                   holds(inputs, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL) &&
                   holds(outputs, 0, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL);
    *nested = is_branch || is_loop;
    return reads_from_around(memory, graph, nested);
}
