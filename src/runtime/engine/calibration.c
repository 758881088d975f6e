/* Calibrates a float model for INT8 or FP8, by running three trial engines of it as any caller
 * would.
 *
 * 1. One that also gives each layer's input. The ranges come from all the requests.
 * 2. One that can round the input of any single layer. How far that moves the outputs, on a few
 *    requests, is the layer's loss, and the layers that lose most stay in floating point.
 * 3. The quantised model, whose distance from fp32 is measured on some more requests. */
#include <math.h>
#include <stdlib.h>

#include "ops/element.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/ranges.h"

/* FP8 rounds every layer coarsely, while INT8 loses most of its accuracy in a few. */
#define INT8_TOLERANCE 0.05
#define FP8_TOLERANCE 0.1

#define PROBED_REQUESTS 4
#define COMPARED_REQUESTS 16

/* A layer whose loss is below this share of the tolerance is not worth leaving in floating point.
 */
#define NOTABLE_SHARE 0.25

/* An output's variance counts as at least this share of its mean square. */
#define LEAST_VARIANCE 0.01

/* Where each step begins, as a fraction of the calibration. */
#define AT_PROBING 0.5
#define AT_COMPARING 0.9

typedef struct trial_engine {
    snug_engine *engine;
    snug_context *context;
} trial_engine;

/* Sums over requests, for one output. */
typedef struct gap {
    double error, size; /* squares of the changes, and of the expected numbers */
    double total, count;
} gap;

typedef struct calibration_run {
    snug_engine *engine;
    const snug_calibration_data *data;
    sn_calibration *table;
    sn_progress *progress;
    trial_engine observer, probe, quantized;
    size_t input_count, output_count; /* of the model itself */
    snug_tensor *inputs;
    sn_histogram *histograms; /* for each further output of the observer */
    gap *gaps;                /* by layer, then by output */
    snug_context *reference;  /* of the probe, with no layer rounded */
    bool is_blank;            /* the requests hold only zeros */
} calibration_run;

static snug_status report(const calibration_run *self, double from, double to, double done) {
    return sn_report(self->progress, "calibrating", from + (to - from) * done);
}

static snug_status open_trial(calibration_run *self, sn_calibration_mode mode,
                              trial_engine *trial) {
    SN_TRY(sn_create_trial_engine(self->engine, self->table, mode, &trial->engine));
    return snug_context_create(trial->engine, &trial->context);
}

static void close_trial(trial_engine *trial) {
    snug_context_release(trial->context);
    snug_engine_release(trial->engine);
    *trial = (trial_engine){0};
}

static snug_status read_request(calibration_run *self, const trial_engine *trial, size_t index) {
    memset(self->inputs, 0, self->input_count * sizeof *self->inputs);
    if (!self->data->read(self->data->user, index, trial->engine->ports, self->input_count,
                          self->inputs)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "calibration request %zu could not be read", index);
    }
    return SNUG_OK;
}

static snug_status bind_request(const calibration_run *self, const snug_engine *engine,
                                snug_context *context) {
    for (size_t i = 0; i < self->input_count; i++) {
        const char *name = engine->ports[i].name;
        if (self->inputs[i].dtype == SNUG_DTYPE_NONE) {
            return sn_fail(SNUG_INVALID_ARGUMENT, "input '%s' is missing", name);
        }
        SN_TRY(snug_context_set_input(context, name, &self->inputs[i]));
    }
    return SNUG_OK;
}

/* ---- Ranges ---- */

/* The layer's name, if the observer's output has this prefix, or else NULL. */
static const char *observed_layer(const calibration_run *self, size_t output, const char *prefix) {
    const char *name = self->observer.engine->ports[self->input_count + output].name;
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static size_t observer_outputs(const calibration_run *self) {
    return self->observer.engine->port_count - self->input_count;
}

static snug_status observe_request(calibration_run *self) {
    snug_context *context = self->observer.context;
    SN_TRY(bind_request(self, self->observer.engine, context));
    SN_TRY(snug_context_run(context));
    for (size_t i = self->output_count; i < observer_outputs(self); i++) {
        snug_tensor tensor;
        SN_TRY(snug_context_output(context, i, &tensor));
        if (!sn_histogram_add(&self->histograms[i - self->output_count], &tensor) &&
            observed_layer(self, i, SN_OBSERVED_PORT) == NULL) {
            const char *layer = observed_layer(self, i, SN_OBSERVED_INPUT);
            return sn_fail(SNUG_INVALID_ARGUMENT, "the %s of layer '%s' holds NaN or an infinity",
                           layer != NULL ? "input" : "result",
                           layer != NULL ? layer : observed_layer(self, i, SN_OBSERVED_RESULT));
        }
    }
    return SNUG_OK;
}

/* True if the model has real inputs, and they were zero throughout. The layers then saw nothing but
 * biases, whose ranges would suit no real request. */
static bool saw_only_zeros(const calibration_run *self) {
    size_t inputs = 0;
    size_t zeros = 0;
    for (size_t i = self->output_count; i < observer_outputs(self); i++) {
        const float *extremes = self->histograms[i - self->output_count].extremes;
        if (observed_layer(self, i, SN_OBSERVED_PORT) != NULL) {
            inputs++;
            zeros += extremes[0] == 0 && extremes[1] == 0;
        }
    }
    return inputs > 0 && zeros == inputs;
}

static snug_status list_layers(calibration_run *self) {
    sn_calibration *table = self->table;
    sn_arena *arena = &self->engine->arena;
    table->layers =
        sn_arena_alloc(arena, observer_outputs(self) - self->output_count, sizeof *table->layers);
    SN_TRY(table->layers != NULL ? SNUG_OK : sn_fail_host_memory());
    self->is_blank = saw_only_zeros(self);
    for (size_t i = self->output_count;
         i < observer_outputs(self) && observed_layer(self, i, SN_OBSERVED_PORT) == NULL; i++) {
        const sn_histogram *histogram = &self->histograms[i - self->output_count];
        const char *name = observed_layer(self, i, SN_OBSERVED_INPUT);
        table->layer_count += name != NULL;
        snug_calibrated_layer *layer = &table->layers[table->layer_count - 1];
        if (name == NULL) {
            sn_histogram_range(histogram, table->precision, &layer->result_low,
                               &layer->result_high);
            continue;
        }
        sn_histogram_range(histogram, table->precision, &layer->low, &layer->high);
        layer->quantized = layer->low < layer->high && !self->is_blank;
        layer->name = sn_arena_string(arena, name, strlen(name));
        SN_TRY(layer->name != NULL ? SNUG_OK : sn_fail_host_memory());
    }
    return SNUG_OK;
}

static snug_status find_ranges(calibration_run *self) {
    SN_TRY(open_trial(self, SN_CALIBRATION_OBSERVE, &self->observer));
    self->input_count = self->observer.engine->input_count;
    self->inputs = sn_alloc(self->input_count, sizeof *self->inputs);
    self->histograms = sn_alloc(observer_outputs(self) - self->output_count, sizeof(sn_histogram));
    SN_TRY(self->inputs != NULL && self->histograms != NULL ? SNUG_OK : sn_fail_host_memory());
    for (size_t index = 0; index < self->data->count; index++) {
        SN_TRY(report(self, 0, AT_PROBING, (double)index / (double)self->data->count));
        SN_TRY(read_request(self, &self->observer, index));
        SN_TRY_IN(observe_request(self), "calibration request %zu", index);
    }
    SN_TRY(list_layers(self));
    close_trial(&self->observer);
    return SNUG_OK;
}

/* ---- Distances ---- */

/* Reals add their squared errors, and other types count the elements that differ. An output whose
 * shape has changed is wrong throughout if it `counts_shapes`, and else is left out. */
static void add_gap(const snug_tensor *found, const snug_tensor *expected, bool counts_shapes,
                    gap *sums) {
    const sn_type types[] = {sn_type_from_shape(found->dtype, &found->shape),
                             sn_type_from_shape(expected->dtype, &expected->shape)};
    bool is_comparable = sn_type_same_shape(&types[0], &types[1]);
    const sn_tensor ours = {.data = found->data, .dtype = found->dtype};
    const sn_tensor theirs = {.data = expected->data, .dtype = expected->dtype};
    int64_t count = is_comparable || counts_shapes ? sn_type_count(&types[1]) : 0;
    for (int64_t i = 0; i < count; i++) {
        double number = sn_load_real(&theirs, i);
        double change = is_comparable ? sn_load_real(&ours, i) - number : NAN;
        double size = sn_dtype_is_real(expected->dtype) ? number * number : 1;
        if (isfinite(number)) {
            bool is_measured = sn_dtype_is_real(expected->dtype) && isfinite(change);
            sums->error += is_measured ? change * change : change != 0 ? size : 0;
            sums->size += size;
            sums->total += sn_dtype_is_real(expected->dtype) ? number : 0;
            sums->count++;
        }
    }
}

static snug_status compare(const calibration_run *self, snug_context *context, bool counts_shapes,
                           gap *sums) {
    SN_TRY(snug_context_run(context));
    for (size_t i = 0; i < self->output_count; i++) {
        snug_tensor found;
        snug_tensor expected;
        SN_TRY(snug_context_output(context, i, &found));
        SN_TRY(snug_context_output(self->reference, i, &expected));
        add_gap(&found, &expected, counts_shapes, &sums[i]);
    }
    return SNUG_OK;
}

/* The relative L2 error of the output that has the largest. If `centred`, it is relative to the
 * output's spread about its mean: an offset that all scores share would make errors look small. */
static double distance_of(const calibration_run *self, const gap *sums, bool centred) {
    double distance = 0;
    for (const gap *at = sums; at < sums + self->output_count; at++) {
        if (at->error > 0) {
            double offset = centred ? at->total * at->total / at->count : 0;
            double size = fmax(at->size - offset, LEAST_VARIANCE * at->size);
            distance = fmax(distance, size > 0 ? sqrt(at->error / size) : 1);
        }
    }
    return distance;
}

static snug_status choose_probed(snug_context *context, const int32_t *place) {
    return snug_context_set_input(context, SN_PROBED_LAYER,
                                  &(snug_tensor){.data = (void *)place, .dtype = SNUG_INT32});
}

/* Reads one of `count` requests that are spread over all, and runs it in fp32. */
static snug_status run_reference(calibration_run *self, size_t index, size_t count) {
    static const int32_t no_layer = -1;
    SN_TRY(read_request(self, &self->probe, index * self->data->count / count));
    SN_TRY(bind_request(self, self->probe.engine, self->reference));
    SN_TRY(choose_probed(self->reference, &no_layer));
    return snug_context_run(self->reference);
}

static snug_status find_losses(calibration_run *self) {
    sn_calibration *table = self->table;
    SN_TRY(open_trial(self, SN_CALIBRATION_PROBE, &self->probe));
    SN_TRY(snug_context_create(self->probe.engine, &self->reference));
    self->gaps = sn_alloc(table->layer_count + 1, self->output_count * sizeof(gap));
    SN_TRY(self->gaps != NULL ? SNUG_OK : sn_fail_host_memory());
    size_t requests = SN_MIN(self->data->count, PROBED_REQUESTS);
    for (size_t index = 0; index < requests; index++) {
        SN_TRY(run_reference(self, index, requests));
        SN_TRY(bind_request(self, self->probe.engine, self->probe.context));
        for (int32_t place = 0; (size_t)place < table->layer_count; place++) {
            double done = ((double)index + place / (double)table->layer_count) / (double)requests;
            SN_TRY(report(self, AT_PROBING, AT_COMPARING, done));
            gap *sums = self->gaps + (size_t)place * self->output_count;
            SN_TRY(choose_probed(self->probe.context, &place));
            SN_TRY(compare(self, self->probe.context, false, sums));
            table->layers[place].loss = distance_of(self, sums, true);
        }
    }
    return SNUG_OK;
}

static int by_falling_loss(const void *first, const void *second) {
    const snug_calibrated_layer *a = first;
    const snug_calibrated_layer *b = second;
    return a->loss != b->loss ? (a->loss < b->loss ? 1 : -1) : strcmp(a->name, b->name);
}

/* The layers' errors are close to independent, so their squares add up. */
static void spare_worst_layers(sn_calibration *table, double tolerance) {
    qsort(table->layers, table->layer_count, sizeof *table->layers, by_falling_loss);
    double squares = 0;
    for (size_t i = table->layer_count; i-- > 0;) {
        snug_calibrated_layer *layer = &table->layers[i];
        squares += layer->loss * layer->loss;
        layer->quantized &= sqrt(squares) <= tolerance || layer->loss <= NOTABLE_SHARE * tolerance;
    }
}

static snug_status find_distance(calibration_run *self) {
    SN_TRY(open_trial(self, SN_CALIBRATION_SIMULATE, &self->quantized));
    gap *sums = self->gaps + self->table->layer_count * self->output_count;
    size_t requests = SN_MIN(self->data->count, COMPARED_REQUESTS);
    for (size_t index = 0; index < requests; index++) {
        SN_TRY(report(self, AT_COMPARING, 1, (double)index / (double)requests));
        SN_TRY(run_reference(self, index, requests));
        SN_TRY(bind_request(self, self->quantized.engine, self->quantized.context));
        SN_TRY(compare(self, self->quantized.context, true, sums));
    }
    self->table->distance = distance_of(self, sums, false);
    return SNUG_OK;
}

/* ---- The whole ---- */

static void warn_of_zeros(const calibration_run *self) {
    const sn_calibration *table = self->table;
    size_t count = 0;
    const char *first = NULL;
    for (size_t i = table->layer_count; i-- > 0;) {
        count += !table->layers[i].quantized;
        first = table->layers[i].quantized ? first : table->layers[i].name;
    }
    if (count > 0 && self->is_blank) {
        sn_engine_warn(self->engine, "the inputs were zero in every calibration request, so all "
                                     "layers stay in floating point");
    } else if (count > 0) {
        sn_engine_warn(
            self->engine,
            "layers whose input was zero in every calibration request stay in floating point: "
            "%zu in all, first '%.200s'",
            count, first);
    }
}

static snug_status calibrate(calibration_run *self) {
    double usual = self->table->precision == SNUG_PRECISION_FP8 ? FP8_TOLERANCE : INT8_TOLERANCE;
    double tolerance = self->data->tolerance > 0 ? self->data->tolerance : usual;
    SN_TRY(report(self, 0, 0, 0));
    SN_TRY(find_ranges(self));
    warn_of_zeros(self);
    SN_TRY(find_losses(self));
    spare_worst_layers(self->table, tolerance);
    SN_TRY(find_distance(self));
    if (self->table->distance > 2 * tolerance) {
        sn_engine_warn(self->engine,
                       "in %s the outputs lie %.2g from those of fp32, in relative L2; a lower "
                       "tolerance leaves more layers in floating point",
                       snug_precision_name(self->table->precision), self->table->distance);
    }
    return SNUG_OK;
}

snug_status sn_calibrate(snug_engine *engine, const snug_calibration_data *data,
                         size_t output_count, sn_progress *progress) {
    sn_calibration *table = sn_arena_alloc(&engine->arena, 1, sizeof *table);
    SN_TRY(table != NULL ? SNUG_OK : sn_fail_host_memory());
    *table = (sn_calibration){.precision = engine->options.precision, .request_count = data->count};
    calibration_run self = {.engine = engine,
                            .data = data,
                            .table = table,
                            .progress = progress,
                            .output_count = output_count};
    snug_status status = calibrate(&self);
    snug_context_release(self.reference);
    close_trial(&self.observer);
    close_trial(&self.probe);
    close_trial(&self.quantized);
    sn_free(self.inputs);
    sn_free(self.histograms);
    sn_free(self.gaps);
    engine->calibration = table;
    return status;
}
