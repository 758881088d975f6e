/* What a comparison of outputs cannot show of the conv, pool, norm, linalg, reduce and resize
 * families: symbolic shapes, refusals, resolved geometry, and indifference to strides and order. */
#include <stdio.h>
#include <stdlib.h>

#include "ops/conv/window.h"
#include "ops/element.h"
#include "ops/evaluate.h"
#include "ops/norm/norm.h"
#include "ops/registry.h"
#include "ops/rules.h"
#include "support/check.h"

#define MAX_OPERANDS 5

/* A node in words. Attributes are "name=1,2 name=word". Inputs are separated by spaces: a float
 * tensor "2x3xW", where W is a symbol; a list "i:1,2" or "f:0.5,2"; or "-" if omitted. */
typedef struct sample {
    const char *op;
    const char *attributes;
    const char *inputs;
    const char *expected;
} sample;

typedef struct trial {
    sn_model *model;
    sn_node *node;
    sn_fact inputs[MAX_OPERANDS];
    sn_type output;
    bool symbolic;
} trial;

static sn_dim width; /* the symbol W */

static int create_model(void **state) {
    if (sn_model_create((sn_model **)state) != SNUG_OK) {
        return 1;
    }
    width = sn_dim_input(((sn_model *)*state)->dims, 0, 0, "W");
    return 0;
}

static int release_model(void **state) {
    sn_model_release(*state);
    return 0;
}

static void *allocate(sn_model *model, size_t bytes) {
    void *memory = sn_arena_alloc(&model->arena, bytes + 1, 1);
    assert_non_null(memory);
    return memory;
}

static sn_fact parse_list(sn_model *model, snug_dtype dtype, const char *text) {
    sn_tensor list = {.data = allocate(model, 8 * strlen(text)), .dtype = dtype};
    int64_t count = 0;
    for (char *end; *text != '\0'; text = end + (*end == ',')) {
        sn_store_real(&list, count++, strtod(text, &end));
    }
    return (sn_fact){.type = {dtype, 1, {count}}, .data = list.data};
}

static sn_fact parse_input(trial *self, const char *text) {
    if (text[0] == '-') {
        return (sn_fact){0};
    }
    if (text[1] == ':') {
        return parse_list(self->model, text[0] == 'i' ? SNUG_INT64 : SNUG_FLOAT32, text + 2);
    }
    sn_fact fact = {.type.dtype = SNUG_FLOAT32};
    for (char *end; *text != '\0'; text = end + (*end == 'x')) {
        sn_dim dim = strtoll(text, &end, 10);
        if (end == text) {
            dim = width;
            end++;
            self->symbolic = true;
        }
        fact.type.dims[fact.type.rank++] = dim;
    }
    return fact;
}

static sn_attribute_kind declared_kind(const char *declarations, const char *name) {
    char padded[256];
    char wanted[64];
    snprintf(padded, sizeof padded, " %s", declarations);
    int length = snprintf(wanted, sizeof wanted, " %s:", name);
    const char *found = strstr(padded, wanted);
    assert_non_null(found);
    return (sn_attribute_kind)found[length];
}

static void parse_attribute(trial *self, char *name) {
    char *value = strchr(name, '=');
    *value++ = '\0';
    sn_attribute_kind kind = declared_kind(self->node->op->attributes, name);
    if (kind == SN_ATTRIBUTE_STRING) {
        assert_ok(sn_node_set_string(self->node, name, value));
        return;
    }
    snug_dtype dtype = kind == SN_ATTRIBUTE_FLOAT ? SNUG_FLOAT32 : SNUG_INT64;
    sn_fact list = parse_list(self->model, dtype, value);
    assert_ok(sn_node_set_attribute(self->node, name, kind, list.data, (size_t)list.type.dims[0]));
}

static char *first_word(sn_model *model, const char *text, char **rest) {
    return strtok_r(sn_arena_string(&model->arena, text, strlen(text)), " ", rest);
}

/* Builds the node and runs its rules. */
static snug_status infer(sn_model *model, sample words, trial *self) {
    *self = (trial){.model = model};
    sn_value *values[MAX_OPERANDS] = {0};
    int count = 0;
    char *rest;
    for (char *word = first_word(model, words.inputs, &rest); word != NULL;
         word = strtok_r(NULL, " ", &rest), count++) {
        self->inputs[count] = parse_input(self, word);
        if (word[0] != '-') {
            assert_ok(
                sn_graph_add_input(model->main, word, &self->inputs[count].type, &values[count]));
        }
    }
    assert_ok(sn_graph_add_node(model->main, NULL, sn_op_find(words.op), "node", values, count, 1,
                                &self->node));
    for (char *word = first_word(model, words.attributes, &rest); word != NULL;
         word = strtok_r(NULL, " ", &rest)) {
        parse_attribute(self, word);
    }
    assert_ok(sn_node_check(self->node));
    sn_dims *dims = self->symbolic ? model->dims : NULL;
    return sn_infer_node(&(sn_infer){self->node, dims, self->inputs, &self->output});
}

static sn_dim last_dim(sn_model *model, const char *op, const char *attributes,
                       const char *inputs) {
    trial self;
    assert_ok(infer(model, (sample){op, attributes, inputs, NULL}, &self));
    return self.output.dims[self.output.rank - 1];
}

static void equal_geometries_give_equal_symbols(void **state) {
    sn_model *model = *state;
    sn_dim size = width;
    assert_int_equal(last_dim(model, "Conv", "pads=2,2 dilations=2", "1x1xW 1x1x3"), size);
    assert_int_equal(last_dim(model, "ConvTranspose", "pads=1,1", "1x1xW 1x1x3"), size);

    sn_dim half = last_dim(model, "Conv", "strides=2", "1x1xW 1x1x1");
    assert_true(sn_dim_computable(model->dims, half));
    assert_int_equal(last_dim(model, "Conv", "strides=2 pads=3,3", "1x1xW 1x1x7"), half);
    assert_int_equal(last_dim(model, "Conv", "strides=2 auto_pad=SAME_LOWER", "1x1xW 1x1x4"), half);
    assert_int_equal(last_dim(model, "MaxPool", "strides=2 kernel_shape=2 ceil_mode=1", "1x1xW"),
                     half);
    assert_int_not_equal(last_dim(model, "MaxPool", "strides=2 kernel_shape=2", "1x1xW"), half);

    sn_dim twice = sn_dim_mul(model->dims, size, 2);
    assert_int_equal(last_dim(model, "ConvTranspose", "strides=2 pads=1,1", "1x1xW 1x1x4"), twice);
    assert_int_equal(last_dim(model, "Resize", "", "1xW - f:1,2"), twice);
    assert_int_equal(last_dim(model, "Resize", "", "1xW - f:1,0.5"),
                     last_dim(model, "AveragePool", "strides=2 kernel_shape=2", "1x1xW"));
    assert_false(sn_dim_computable(model->dims, last_dim(model, "Resize", "", "1xW - f:1,0.3")));
}

static void bad_nodes_are_refused_with_their_cause(void **state) {
    static const sample samples[] = {
        {"Conv", "", "1x3x2x9 4x3x3x3", "1x3x2x9 is smaller than the window"},
        {"Conv", "", "1x4x9 4x3x3", "has 4 channels, but the weights 4x3x3 take 3"},
        {"Conv", "strides=0", "1x3x9 4x3x3", "strides holds 0"},
        {"Conv", "dilations=-1", "1x3x9 4x3x3", "dilations holds -1"},
        {"Conv", "dilations=2000000000", "1x3x9 4x3x3", "out of range"},
        {"Conv", "pads=9e18,9e18", "1x3x9 4x3x3", "pads holds"},
        {"Conv", "pads=1", "1x3x9 4x3x3", "pads has 1 values"},
        {"Conv", "group=0", "1x3x9 4x3x3", "group holds 0"},
        {"Conv", "group=3", "1x3x9 4x1x3", "do not divide into 3 groups"},
        {"Conv", "kernel_shape=2", "1x3x9 4x3x3", "kernel_shape is 2"},
        {"Conv", "auto_pad=SAME", "1x3x9 4x3x3", "auto_pad is 'SAME'"},
        {"Conv", "", "1x3x9 4x3x0", "a window of 0"},
        {"Conv", "", "1x3x9 4x3x3x3", "differ in rank"},
        {"Conv", "", "1x3x9 4x3x3 3", "the bias is 3"},
        {"Conv", "", "1x3x9 4x3x3 - 1x4x1", "the residual is 1x4x1"},
        {"ConvTranspose", "pads=3,3", "1x3x2 3x4x3", "leave no output"},
        {"ConvTranspose", "strides=2e9 output_shape=4", "1x1x1000000000000 1x1x1", "too large"},
        {"MaxPool", "", "1x3x9", "kernel_shape is missing"},
        {"MaxPool", "kernel_shape=2", "3x9", "spatial axis"},
        {"LpPool", "kernel_shape=2 p=0", "1x3x9", "p is 0"},
        {"BatchNormalization", "", "1x3x9 3 3 3 4", "the variance is 4"},
        {"GroupNormalization", "num_groups=2", "1x3x9 3 3", "do not divide into 2 groups"},
        {"InstanceNormalization", "", "1x3x9 1 3", "the scale is 1"},
        {"LayerNormalization", "", "2x9 9 8", "bias"},
        {"LRN", "size=0", "1x3x9", "size is 0"},
        {"Softmax", "axis=2", "2x9", "axis 2"},
        {"MatMul", "", "2x3 4x5", "cannot multiply 2x3 by 4x5"},
        {"MatMul", "", "2x2x3 3x3x5", "the batches of 2x2x3 and 3x3x5"},
        {"Linear", "", "2x3 3x4", "does not fit the weights 3x4"},
        {"ScaledAttention", "", "1x2x8 1x3x8 1x4x8", "do not fit together"},
        {"ScaledAttention", "", "1x2x8 1x3x8 1x3x8 2x2", "mask"},
        {"ReduceSum", "", "2x3 i:2", "axis 2"},
        {"ArgMax", "axis=1", "2x0", "is empty"},
        {"CumSum", "", "2x3 i:0,1", "one number"},
        {"Resize", "", "2x3", "exactly one"},
        {"Resize", "", "2x3 - f:1,2 i:2,6", "exactly one"},
        {"Resize", "", "2x3 - f:2", "scales has 1 values"},
        {"Resize", "", "2x3 - f:1,nan", "positive and finite"},
        {"Resize", "", "2x3 - - i:2,-1", "negative"},
        {"Resize", "", "2x0 - - i:2,4", "the empty input 2x0"},
        {"Resize", "axes=1,-1", "2x3 - f:2,2", "listed twice"},
        {"Resize", "mode=area", "2x3 - f:2,2", "'area' is not a known mode"},
    };
    for (size_t i = 0; i < SN_COUNT_OF(samples); i++) {
        trial self;
        assert_fails(infer(*state, samples[i], &self), SNUG_INVALID_ARGUMENT, samples[i].expected);
    }
}

static sn_tensor input_tensor(const trial *self, int index) {
    return sn_tensor_dense(&self->inputs[index].type, SN_LAYOUT_ROW_MAJOR,
                           (void *)self->inputs[index].data);
}

static void windows_come_resolved(void **state) {
    static const sample samples[] = {
        {"Conv", "auto_pad=SAME_UPPER strides=2", "1x1x8 1x1x3", "0x1x0"},
        {"Conv", "auto_pad=SAME_LOWER strides=2", "1x1x8 1x1x3", "1x0x0"},
        {"Conv", "auto_pad=SAME_UPPER strides=4", "1x1x8 1x1x1", "0x0x0"},
        {"AveragePool", "kernel_shape=3 strides=2 pads=1,1 ceil_mode=1", "1x1x8", "1x1x1"},
        {"ConvTranspose", "strides=3 output_padding=2 pads=1,1", "1x1x8 1x1x3", "1x-1x0"},
        {"ConvTranspose", "strides=2 output_shape=14", "1x1x8 1x1x3", "2x1x0"},
    };
    for (size_t i = 0; i < SN_COUNT_OF(samples); i++) {
        trial self;
        assert_ok(infer(*state, samples[i], &self));
        sn_tensor input = input_tensor(&self, 0);
        sn_tensor weights = input_tensor(&self, 1);
        sn_window window = sn_node_window(self.node, &input, weights.rank > 0 ? &weights : NULL);
        sn_dim pads[] = {window.pads_begin[0], window.pads_end[0], window.overhang[0]};
        assert_string_equal(sn_shape_text(3, pads).chars, samples[i].expected);
    }
}

static void norms_come_resolved(void **state) {
    static const sample samples[] = {
        {"Softmax", "axis=1", "2x6x5", "2x6x5"},
        {"Softmax", "axis=1 flatten_from_axis=1", "2x6x5", "2x30x1"},
        {"LayerNormalization", "", "2x6x5", "12x5x1"},
        {"InstanceNormalization", "", "2x6x5x3 6 6", "12x15x1"},
        {"GroupNormalization", "num_groups=3", "2x6x5 6 6", "6x10x1"},
    };
    for (size_t i = 0; i < SN_COUNT_OF(samples); i++) {
        trial self;
        assert_ok(infer(*state, samples[i], &self));
        sn_tensor input = input_tensor(&self, 0);
        sn_norm norm = sn_node_norm(self.node, &input);
        sn_dim sizes[] = {norm.outer, norm.length, norm.inner};
        assert_string_equal(sn_shape_text(3, sizes).chars, samples[i].expected);
    }
}

/* Column-major, with a gap after each element, and every other axis running backwards. The gaps
 * hold NaN. */
static sn_tensor awkward_tensor(sn_model *model, const sn_type *type) {
    sn_tensor tensor = sn_tensor_dense(type, SN_LAYOUT_ROW_MAJOR, NULL);
    int64_t span = 2;
    int64_t first = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t size = SN_MAX(type->dims[axis], 1);
        tensor.strides[axis] = axis % 2 == 0 ? span : -span;
        first += axis % 2 == 0 ? 0 : span * (size - 1);
        span *= size;
    }
    size_t item = (size_t)sn_element_size(type->dtype);
    char *memory = memset(allocate(model, (size_t)span * item), 0xff, (size_t)span * item);
    tensor.data = memory + (size_t)first * item;
    return tensor;
}

static snug_status launch_backwards(const sn_call *call, int element, const void *arguments,
                                    size_t size, int64_t count) {
    (void)call;
    assert_true(size <= SN_MAX_ARGUMENT_BYTES);
    for (int64_t index = count - 1; index >= 0; index--) {
        sn_element_run(element, arguments, index, index + 1);
    }
    return SNUG_OK;
}

static void fill_inputs(trial *self, uint64_t *seed) {
    for (int index = 0; index < self->node->input_count; index++) {
        sn_fact *input = &self->inputs[index];
        if (input->type.dtype != SNUG_DTYPE_NONE && input->data == NULL) {
            int64_t count = sn_type_count(&input->type);
            float *data = allocate(self->model, (size_t)count * sizeof *data);
            for (int64_t i = 0; i < count; i++) {
                data[i] = (float)random_between(seed, 1, 64) / 32;
            }
            input->data = data;
        }
    }
}

static sn_tensor run_awkwardly(const trial *self) {
    sn_tensor inputs[MAX_OPERANDS] = {0};
    for (int index = 0; index < self->node->input_count; index++) {
        if (self->inputs[index].type.dtype != SNUG_DTYPE_NONE) {
            sn_tensor plain = input_tensor(self, index);
            inputs[index] = awkward_tensor(self->model, &self->inputs[index].type);
            sn_host_copy(&inputs[index], &plain);
        }
    }
    sn_tensor output = awkward_tensor(self->model, &self->output);
    sn_call call = {self->node, inputs, &output, .launch = launch_backwards};
    size_t bytes = self->node->op->workspace != NULL ? self->node->op->workspace(&call) : 0;
    call.workspace = memset(sn_alloc_bytes(bytes), 0xff, bytes);
    assert_ok(sn_call_execute(&call));
    sn_free(call.workspace);
    return output;
}

static void strides_and_order_do_not_matter(void **state) {
    static const sample samples[] = {
        {"Conv", "group=2 pads=1,0,2,1 strides=2,1", "2x4x5x6 6x2x3x2 6 2x6x3x6", "2x6x3x6"},
        {"Conv", "pads=1,1", "2x0x5 3x0x3 3", "2x3x5"},
        {"ConvTranspose", "group=2 strides=2,3 dilations=2,2", "2x4x3x3 4x3x2x4 6", "2x6x7x13"},
        {"MaxPool", "kernel_shape=3,2 strides=2,2 ceil_mode=1", "2x3x6x5", "2x3x3x3"},
        {"AveragePool", "kernel_shape=2e9 pads=1e9,1e9", "2x3x4", "2x3x5"},
        {"LpPool", "kernel_shape=2,2 p=3", "2x3x4x5", "2x3x3x4"},
        {"BatchNormalization", "", "2x3x4 3 3 3 3", "2x3x4"},
        {"GroupNormalization", "num_groups=2", "2x4x9x11 4 4", "2x4x9x11"},
        {"InstanceNormalization", "", "2x3x4x5 3 3", "2x3x4x5"},
        {"LayerNormalization", "axis=1", "2x3x4 - 3x1", "2x3x4"},
        {"MeanVarianceNormalization", "", "2x3x4x5", "2x3x4x5"},
        {"LRN", "size=4", "2x6x3x2", "2x6x3x2"},
        {"Hardmax", "axis=1 flatten_from_axis=1", "2x30x9", "2x30x9"},
        {"Softmax", "axis=1", "2x300x3", "2x300x3"},
        {"MatMul", "", "2x1x3x4 5x4x2", "2x5x3x2"},
        {"MatMul", "", "4 5x4x2", "5x2"},
        {"MatMul", "", "3x0 0x2", "3x2"},
        {"Linear", "", "2x3x4 5x4 5 2x3x5", "2x3x5"},
        {"ScaledAttention", "scale=0.5", "2x3x4x8 2x1x5x8 1x3x5x6 4x5", "2x3x4x6"},
        {"ScaledAttention", "", "2x4x8 2x0x8 2x0x6", "2x4x6"},
        {"ReduceMean", "keepdims=0", "20x3x30 i:0,2", "3"},
        {"ReduceSum", "", "2x0x3 i:1", "2x1x3"},
        {"ArgMin", "axis=1 select_last_index=1", "2x500x2", "2x1x2"},
        {"CumSum", "reverse=1 exclusive=1", "2x333x2 i:1", "2x333x2"},
        {"Resize", "", "2x3x5 - f:1,2,0.7", "2x6x3"},
        {"Resize", "mode=cubic antialias=1 axes=2,1", "2x3x9 - - i:4,5", "2x5x4"},
    };
    uint64_t seed = 1;
    for (size_t i = 0; i < SN_COUNT_OF(samples); i++) {
        trial self;
        assert_ok(infer(*state, samples[i], &self));
        assert_string_equal(sn_shape_text(self.output.rank, self.output.dims).chars,
                            samples[i].expected);
        fill_inputs(&self, &seed);
        int64_t count = sn_type_count(&self.output);
        void *result = allocate(self.model, (size_t)count * 8);
        assert_ok(sn_evaluate(self.node, self.inputs, &self.output, &result));

        sn_tensor plain = sn_tensor_dense(&self.output, SN_LAYOUT_ROW_MAJOR, result);
        sn_tensor awkward = run_awkwardly(&self);
        for (int64_t at = 0; at < count; at++) {
            if (sn_load_real(&plain, at) != sn_load_real(&awkward, sn_locate_index(&awkward, at))) {
                fail_msg("%s of %s differs at element %d", samples[i].op, samples[i].inputs,
                         (int)at);
            }
        }
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create_model, release_model)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(equal_geometries_give_equal_symbols),
        TEST(bad_nodes_are_refused_with_their_cause),
        TEST(windows_come_resolved),
        TEST(norms_come_resolved),
        TEST(strides_and_order_do_not_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
