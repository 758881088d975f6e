/* Writes the model as ONNX, and binds a picture and its taps to it. */
#include "support/picture/graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/onnx_fields.h"
#include "support/protobuf.h"
#include "support/tensor.h"

#define IR_VERSION 8
#define OPSET 17
#define RESULT "tensor"

/* The inputs that describe one axis, and the values on the way along it. */
typedef struct axis_names {
    int axis;            /* of [height, width, channel] */
    const char *places;  /* [length, taps]: the source's pixels that make each of the tensor's */
    const char *weights; /* the same, with an axis of 1 for each later one of the picture */
    const char *inside;  /* [length], likewise: 1 within the picture and 0 in the padding */
    const char *length;
    const char *taps;
} axis_names;

static const axis_names rows = {0,        "row_places", "row_weights", "rows_inside",
                                "height", "row_taps"};
static const axis_names columns = {1,       "column_places", "column_weights", "columns_inside",
                                   "width", "column_taps"};

/* ---- Writing ONNX ---- */

typedef struct graph_writer {
    buffer out;
    int value_count;
} graph_writer;

typedef struct value_name {
    char text[32];
} value_name;

/* An attribute that is a whole number, or a list of them if `count` is above 1. */
typedef struct node_attribute {
    const char *name;
    int count;
    int64_t values[3];
} node_attribute;

static value_name name_of(const char *text) {
    value_name name;
    snprintf(name.text, sizeof name.text, "%s", text);
    return name;
}

static value_name next_name(graph_writer *self) {
    value_name name;
    snprintf(name.text, sizeof name.text, "value%d", self->value_count++);
    return name;
}

/* `sizes` ends with NULL. Each is a number, or the name of a size that varies. */
static void add_input(graph_writer *self, const char *name, snug_dtype dtype,
                      const char *const *sizes) {
    buffer *out = &self->out;
    size_t input = wire_open(out, GRAPH_INPUT);
    wire_string(out, VALUE_NAME, name);
    size_t type = wire_open(out, VALUE_TYPE);
    size_t tensor = wire_open(out, TYPE_TENSOR);
    wire_integer(out, TYPE_ELEMENT, dtype);
    size_t shape = wire_open(out, TYPE_SHAPE);
    for (; *sizes != NULL; sizes++) {
        size_t dim = wire_open(out, SHAPE_DIM);
        int64_t size = strtoll(*sizes, NULL, 10);
        if (size > 0) {
            wire_integer(out, DIM_VALUE, size);
        } else {
            wire_string(out, DIM_PARAM, *sizes);
        }
        wire_close(out, dim);
    }
    wire_close(out, shape);
    wire_close(out, tensor);
    wire_close(out, type);
    wire_close(out, input);
}

/* A list, or a scalar if `count` is 0. */
static value_name add_constant(graph_writer *self, snug_dtype dtype, const void *values,
                               size_t count) {
    value_name name = next_name(self);
    size_t start = wire_open(&self->out, GRAPH_INITIALIZER);
    if (count > 0) {
        wire_integer(&self->out, TENSOR_DIM, (int64_t)count);
    }
    wire_integer(&self->out, TENSOR_DTYPE, dtype);
    wire_string(&self->out, TENSOR_NAME, name.text);
    wire_bytes(&self->out, TENSOR_RAW_DATA, values,
               (count > 0 ? count : 1) * snug_dtype_size(dtype));
    wire_close(&self->out, start);
    return name;
}

static value_name add_scalar(graph_writer *self, float value) {
    return add_constant(self, SNUG_FLOAT32, &value, 0);
}

static void write_node(graph_writer *self, const char *op, const value_name *inputs, size_t count,
                       node_attribute attribute, const char *output) {
    buffer *out = &self->out;
    size_t node = wire_open(out, GRAPH_NODE);
    for (size_t i = 0; i < count; i++) {
        wire_string(out, NODE_INPUT, inputs[i].text);
    }
    wire_string(out, NODE_OUTPUT, output);
    wire_string(out, NODE_OP, op);
    if (attribute.name != NULL) {
        int kind = attribute.count > 1 ? KIND_INTS : KIND_INT;
        size_t start = wire_open(out, NODE_ATTRIBUTE);
        wire_string(out, ATTRIBUTE_NAME, attribute.name);
        wire_integer(out, ATTRIBUTE_KIND, kind);
        for (int i = 0; i < attribute.count; i++) {
            wire_integer(out, FIELD_OF(kind), attribute.values[i]);
        }
        wire_close(out, start);
    }
    wire_close(out, node);
}

static value_name add_node(graph_writer *self, const char *op, const value_name *inputs,
                           size_t count, node_attribute attribute) {
    value_name name = next_name(self);
    write_node(self, op, inputs, count, attribute, name.text);
    return name;
}

#define NO_ATTRIBUTE ((node_attribute){0})
#define ATTRIBUTE(name, value) ((node_attribute){name, 1, {value}})
#define NODE(self, op, attribute, ...)                                                             \
    add_node(self, op, (value_name[]){__VA_ARGS__},                                                \
             sizeof((value_name[]){__VA_ARGS__}) / sizeof(value_name), attribute)

/* ---- The model ---- */

static value_name add_sum(graph_writer *self, value_name terms, int64_t axis, bool keeps_axis) {
    value_name axes = add_constant(self, SNUG_INT64, &axis, 1);
    return NODE(self, "ReduceSum", ATTRIBUTE("keepdims", keeps_axis), terms, axes);
}

static value_name resample(graph_writer *self, value_name image, const axis_names *names) {
    const char *last = names->axis == 0 ? "1" : NULL;
    add_input(self, names->places, SNUG_INT32, (const char *[]){names->length, names->taps, NULL});
    add_input(self, names->weights, SNUG_FLOAT32,
              (const char *[]){names->length, names->taps, "1", last, NULL});
    value_name taps =
        NODE(self, "Gather", ATTRIBUTE("axis", names->axis), image, name_of(names->places));
    taps = NODE(self, "Cast", ATTRIBUTE("to", SNUG_FLOAT32), taps);
    taps = NODE(self, "Mul", NO_ATTRIBUTE, taps, name_of(names->weights));
    value_name sums = add_sum(self, taps, names->axis + 1, false);
    value_name darkest = add_scalar(self, 0);
    value_name brightest = add_scalar(self, UINT8_MAX);
    return NODE(self, "Clip", NO_ATTRIBUTE, sums, darkest, brightest);
}

static value_name mix_channels(graph_writer *self, value_name image, const picture_format *format) {
    if (format->options.channels == CHANNELS_BGR) {
        value_name order = add_constant(self, SNUG_INT32, (int32_t[]){2, 1, 0}, PICTURE_CHANNELS);
        return NODE(self, "Gather", ATTRIBUTE("axis", 2), image, order);
    }
    if (format->options.channels != CHANNELS_GREY) {
        return image;
    }
    double shares[PICTURE_CHANNELS];
    channel_mix(format, 0, shares);
    float weights[] = {(float)shares[0], (float)shares[1], (float)shares[2]};
    value_name luma = add_constant(self, SNUG_FLOAT32, weights, PICTURE_CHANNELS);
    return add_sum(self, NODE(self, "Mul", NO_ATTRIBUTE, image, luma), 2, true);
}

/* The padding has no taps, so it arrives as zero. */
static value_name fill_padding(graph_writer *self, value_name image, const picture_format *format) {
    float samples[PICTURE_CHANNELS];
    for (size_t channel = 0; channel < channel_count(format); channel++) {
        samples[channel] = (float)padding_sample(format, channel);
    }
    add_input(self, rows.inside, SNUG_FLOAT32, (const char *[]){rows.length, "1", "1", NULL});
    add_input(self, columns.inside, SNUG_FLOAT32, (const char *[]){columns.length, "1", NULL});
    value_name one = add_scalar(self, 1);
    value_name colour = add_constant(self, SNUG_FLOAT32, samples, channel_count(format));
    value_name inside =
        NODE(self, "Mul", NO_ATTRIBUTE, name_of(rows.inside), name_of(columns.inside));
    value_name outside = NODE(self, "Sub", NO_ATTRIBUTE, one, inside);
    value_name padding = NODE(self, "Mul", NO_ATTRIBUTE, outside, colour);
    return NODE(self, "Add", NO_ATTRIBUTE, image, padding);
}

static value_name normalise(graph_writer *self, value_name image, const picture_format *format) {
    float gains[PICTURE_CHANNELS];
    float biases[PICTURE_CHANNELS];
    for (size_t channel = 0; channel < channel_count(format); channel++) {
        double bias = normalise_sample(format, channel, 0);
        gains[channel] = (float)(normalise_sample(format, channel, 1) - bias);
        biases[channel] = (float)(bias + (is_real(format->dtype) ? 0 : 0.5));
    }
    value_name gain = add_constant(self, SNUG_FLOAT32, gains, channel_count(format));
    value_name bias = add_constant(self, SNUG_FLOAT32, biases, channel_count(format));
    image = NODE(self, "Mul", NO_ATTRIBUTE, image, gain);
    image = NODE(self, "Add", NO_ATTRIBUTE, image, bias);
    return is_real(format->dtype) ? image : NODE(self, "Floor", NO_ATTRIBUTE, image);
}

static void write_graph(graph_writer *self, const picture_format *format) {
    add_input(self, "pixels", SNUG_UINT8,
              (const char *[]){"source_height", "source_width", "3", NULL});
    value_name image = resample(self, name_of("pixels"), &columns);
    image = mix_channels(self, resample(self, image, &rows), format);
    if (format->options.fit == FIT_LETTERBOX) {
        image = fill_padding(self, image, format);
    }
    image = normalise(self, image, format);
    if (format->options.layout == LAYOUT_NCHW) {
        image = NODE(self, "Transpose", ((node_attribute){"perm", 3, {2, 0, 1}}), image);
    }
    write_node(self, "Cast", &image, 1, ATTRIBUTE("to", format->dtype), RESULT);
    size_t output = wire_open(&self->out, GRAPH_OUTPUT);
    wire_string(&self->out, VALUE_NAME, RESULT);
    wire_close(&self->out, output);
}

bool load_picture_engine(snug_runtime *runtime, const picture_format *format,
                         snug_engine **engine) {
    graph_writer self = {0};
    wire_integer(&self.out, MODEL_IR_VERSION, IR_VERSION);
    size_t start = wire_open(&self.out, MODEL_OPSET);
    wire_integer(&self.out, OPSET_VERSION, OPSET);
    wire_close(&self.out, start);
    start = wire_open(&self.out, MODEL_GRAPH);
    write_graph(&self, format);
    wire_close(&self.out, start);
    snug_engine_options options = SNUG_INIT(snug_engine_options);
    options.precision = SNUG_PRECISION_FP32;
    options.no_tuning = true;
    bool is_loaded =
        !self.out.failed &&
        accepted(snug_engine_load_memory(runtime, self.out.data, self.out.size, &options, engine));
    buffer_release(&self.out);
    return is_loaded;
}

/* ---- Running it ---- */

/* The host reports a pixel that the type cannot hold, where the model's cast would wrap it. */
static bool holds_every_sample(const picture_format *format) {
    uint64_t element;
    snug_tensor probe = {.data = &element, .dtype = format->dtype};
    for (size_t channel = 0; channel < channel_count(format); channel++) {
        TRY(set_element(&probe, 0, normalise_sample(format, channel, 0)) &&
            set_element(&probe, 0, normalise_sample(format, channel, UINT8_MAX)));
    }
    return true;
}

/* A cubic overshoots and is clipped between the passes, so their order shows in the result. */
bool suits_picture_engine(const picture_format *format, const picture *image,
                          const picture_fit *fit) {
    return image->sample_bytes == 1 && !resizes_height_first(fit) &&
           format->dtype != SNUG_FLOAT64 && holds_every_sample(format);
}

/* The taps of every pixel of the tensor along an axis, the padding included. */
typedef struct axis_inputs {
    int32_t *places;
    float *weights;
    float *inside;
} axis_inputs;

static bool spread_taps(const axis_fit *axis, const filter_taps *taps, axis_inputs *inputs) {
    size_t count = axis->total * taps->width;
    *inputs = (axis_inputs){calloc(count, sizeof(int32_t)), calloc(count, sizeof(float)),
                            calloc(axis->total, sizeof(float))};
    TRY(obtained(inputs->places) && obtained(inputs->weights) && obtained(inputs->inside));
    for (size_t i = 0; i < axis->length; i++) {
        size_t start = (axis->before + i) * taps->width;
        inputs->inside[axis->before + i] = 1;
        for (size_t j = 0; j < taps->width; j++) {
            inputs->places[start + j] = (int32_t)(taps->first[i] + j);
            inputs->weights[start + j] = taps->weights[i * taps->width + j];
        }
    }
    return true;
}

static bool bind(snug_context *context, const char *name, snug_dtype dtype, void *data,
                 snug_shape shape) {
    snug_tensor tensor = {.data = data, .dtype = dtype, .shape = shape};
    return accepted(snug_context_set_input(context, name, &tensor));
}

static bool bind_axis(snug_context *context, const picture_format *format, const axis_fit *axis,
                      const axis_names *names, axis_inputs *inputs) {
    filter_taps taps;
    bool valid = make_taps(axis, format->options.filter, &taps) && spread_taps(axis, &taps, inputs);
    release_taps(&taps);
    int64_t length = (int64_t)axis->total;
    int64_t width = (int64_t)taps.width;
    return valid &&
           bind(context, names->places, SNUG_INT32, inputs->places,
                (snug_shape){2, {length, width}}) &&
           bind(context, names->weights, SNUG_FLOAT32, inputs->weights,
                (snug_shape){4 - names->axis, {length, width, 1, 1}}) &&
           (format->options.fit != FIT_LETTERBOX ||
            bind(context, names->inside, SNUG_FLOAT32, inputs->inside,
                 (snug_shape){3 - names->axis, {length, 1, 1}}));
}

bool run_picture_engine(snug_engine *engine, const picture_format *format, const picture *image,
                        const picture_fit *fit, const snug_tensor *tensor) {
    snug_context *context = NULL;
    axis_inputs inputs[2] = {0};
    snug_shape shape = {3, {(int64_t)image->height, (int64_t)image->width, PICTURE_CHANNELS}};
    bool done = accepted(snug_context_create(engine, &context)) &&
                bind(context, "pixels", SNUG_UINT8, image->samples.data, shape) &&
                bind_axis(context, format, &fit->rows, &rows, &inputs[0]) &&
                bind_axis(context, format, &fit->columns, &columns, &inputs[1]) &&
                accepted(snug_context_set_output(context, RESULT, tensor)) &&
                accepted(snug_context_run(context));
    snug_context_release(context);
    for (int i = 0; i < 2; i++) {
        free(inputs[i].places);
        free(inputs[i].weights);
        free(inputs[i].inside);
    }
    return done;
}
