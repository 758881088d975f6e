/* Writes the model as ONNX, and binds a picture and its taps to it. */
#include "support/picture/graph.h"

#include <stdlib.h>
#include <string.h>

#include "support/onnx_fields.h"
#include "support/picture/graph_writer.h"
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

/* ---- A JPEG's planes ----
 *
 * This is libjpeg's integer arithmetic. Every value on the way has at most 24 bits, so float32
 * gives the very bytes that libjpeg would. */

#define FIXED_POINT 65536.0F
#define NEUTRAL_CHROMA 128

static value_name reshape(graph_writer *self, value_name value, const int64_t *sizes, size_t rank) {
    value_name shape = add_constant(self, SNUG_INT64, sizes, rank);
    return NODE(self, "Reshape", NO_ATTRIBUTE, value, shape);
}

static value_name clip_to_bytes(graph_writer *self, value_name image) {
    value_name darkest = add_scalar(self, 0);
    value_name brightest = add_scalar(self, UINT8_MAX);
    return NODE(self, "Clip", NO_ATTRIBUTE, image, darkest, brightest);
}

/* What one plane adds to red, green and blue, as [pairs of pixels, 2, 3]. `enlarged` is
 * [2, pairs, 2, 1]. Halves round up in even columns, and down in odd ones. */
static value_name weigh_chroma(graph_writer *self, value_name enlarged, int64_t plane) {
    static const float gains[][PICTURE_CHANNELS] = {
        {0, -22554 / FIXED_POINT, 116130 / FIXED_POINT},
        {91881 / FIXED_POINT, -46802 / FIXED_POINT, 0},
    };
    value_name first = add_constant(self, SNUG_INT64, &plane, 1);
    value_name end = add_constant(self, SNUG_INT64, (int64_t[]){plane + 1}, 1);
    value_name halves = add_constant(self, SNUG_FLOAT32, (float[]){8 / 16.0F, 7 / 16.0F}, 2);
    halves = reshape(self, halves, (int64_t[]){2, 1}, 2);
    value_name neutral = add_scalar(self, NEUTRAL_CHROMA);
    value_name gain = add_constant(self, SNUG_FLOAT32, gains[plane], PICTURE_CHANNELS);
    value_name chroma = NODE(self, "Slice", NO_ATTRIBUTE, enlarged, first, end);
    chroma = NODE(self, "Add", NO_ATTRIBUTE, chroma, halves);
    chroma = NODE(self, "Floor", NO_ATTRIBUTE, chroma);
    chroma = NODE(self, "Sub", NO_ATTRIBUTE, chroma, neutral);
    return NODE(self, "Mul", NO_ATTRIBUTE, chroma, gain);
}

static value_name enlarge_chroma(graph_writer *self) {
    add_input(self, "chroma", SNUG_UINT8,
              (const char *[]){"2", "1", "half_height", "half_width", NULL});
    value_name scales = add_constant(self, SNUG_FLOAT32, (float[]){1, 1, 2, 2}, 4);
    value_name chroma = NODE(self, "Cast", ATTRIBUTE("to", SNUG_FLOAT32), name_of("chroma"));
    chroma = NODE(self, "Resize", ((node_attribute){"mode", .text = "linear"}), chroma, name_of(""),
                  scales);
    return reshape(self, chroma, (int64_t[]){2, -1, 2, 1}, 4);
}

/* Gives [height, width, 3] in bytes, with both sides rounded up to even numbers. */
static value_name convert_planes(graph_writer *self) {
    add_input(self, "luma", SNUG_UINT8, (const char *[]){"even_height", "even_width", NULL});
    value_name enlarged = enlarge_chroma(self);
    value_name blue = weigh_chroma(self, enlarged, 0);
    value_name red = weigh_chroma(self, enlarged, 1);
    value_name half = add_scalar(self, 0.5F);
    value_name colour = NODE(self, "Add", NO_ATTRIBUTE, blue, red);
    colour = NODE(self, "Add", NO_ATTRIBUTE, colour, half);
    colour = NODE(self, "Floor", NO_ATTRIBUTE, colour);
    value_name luma = reshape(self, name_of("luma"), (int64_t[]){1, -1, 2, 1}, 4);
    luma = NODE(self, "Cast", ATTRIBUTE("to", SNUG_FLOAT32), luma);
    value_name image = clip_to_bytes(self, NODE(self, "Add", NO_ATTRIBUTE, luma, colour));
    image = NODE(self, "Cast", ATTRIBUTE("to", SNUG_UINT8), image);
    value_name sides = NODE(self, "Shape", NO_ATTRIBUTE, name_of("luma"));
    value_name channels = add_constant(self, SNUG_INT64, (int64_t[]){PICTURE_CHANNELS}, 1);
    value_name shape = NODE(self, "Concat", ATTRIBUTE("axis", 0), sides, channels);
    return NODE(self, "Reshape", NO_ATTRIBUTE, image, shape);
}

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
    return clip_to_bytes(self, add_sum(self, taps, names->axis + 1, false));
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

static value_name take_pixels(graph_writer *self) {
    add_input(self, "pixels", SNUG_UINT8,
              (const char *[]){"source_height", "source_width", "3", NULL});
    return name_of("pixels");
}

static void write_graph(graph_writer *self, const picture_format *format, bool takes_planes) {
    value_name image = takes_planes ? convert_planes(self) : take_pixels(self);
    image = resample(self, image, &columns);
    image = mix_channels(self, resample(self, image, &rows), format);
    if (format->options.fit == FIT_LETTERBOX) {
        image = fill_padding(self, image, format);
    }
    image = normalise(self, image, format);
    if (format->options.layout == LAYOUT_NCHW) {
        image = NODE(self, "Transpose", ((node_attribute){"perm", 3, {2, 0, 1}, NULL}), image);
    }
    write_node(self, "Cast", &image, 1, ATTRIBUTE("to", format->dtype), RESULT);
    size_t output = wire_open(&self->out, GRAPH_OUTPUT);
    wire_string(&self->out, VALUE_NAME, RESULT);
    wire_close(&self->out, output);
}

bool load_picture_engine(snug_runtime *runtime, const picture_format *format, bool takes_planes,
                         snug_engine **engine) {
    graph_writer self = {0};
    wire_integer(&self.out, MODEL_IR_VERSION, IR_VERSION);
    size_t start = wire_open(&self.out, MODEL_OPSET);
    wire_integer(&self.out, OPSET_VERSION, OPSET);
    wire_close(&self.out, start);
    start = wire_open(&self.out, MODEL_GRAPH);
    write_graph(&self, format, takes_planes);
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
bool format_suits_picture_engine(const picture_format *format) {
    TRY(format->dtype != SNUG_FLOAT64);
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
           format_suits_picture_engine(format);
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

static bool bind_planes(snug_context *context, const picture *image) {
    int64_t height = (int64_t)(image->height + 1) / 2;
    int64_t width = (int64_t)(image->width + 1) / 2;
    int64_t pitch = (int64_t)in_whole_blocks(image->width);
    snug_tensor luma = {.data = plane_row(image, 0, 0),
                        .dtype = SNUG_UINT8,
                        .shape = {2, {2 * height, 2 * width}},
                        .strides = (int64_t[]){pitch, 1}};
    snug_tensor chroma = {
        .data = plane_row(image, 1, 0),
        .dtype = SNUG_UINT8,
        .shape = {4, {2, 1, height, width}},
        .strides = (int64_t[]){plane_row(image, 2, 0) - plane_row(image, 1, 0), 0, pitch / 2, 1}};
    return accepted(snug_context_set_input(context, "luma", &luma)) &&
           accepted(snug_context_set_input(context, "chroma", &chroma));
}

static bool bind_picture(snug_context *context, const picture *image) {
    snug_shape shape = {3, {(int64_t)image->height, (int64_t)image->width, PICTURE_CHANNELS}};
    return image->has_planes ? bind_planes(context, image)
                             : bind(context, "pixels", SNUG_UINT8, image->samples.data, shape);
}

bool run_picture_engine(snug_engine *engine, const picture_format *format, const picture *image,
                        const picture_fit *fit, const snug_tensor *tensor) {
    snug_context *context = NULL;
    axis_inputs inputs[2] = {0};
    bool done = accepted(snug_context_create(engine, &context)) && bind_picture(context, image) &&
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
