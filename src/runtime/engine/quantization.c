/* What the precisions int8 and fp8 mean for an engine: where its calibration comes from, and what
 * the caller is told. */
#include <stdarg.h>
#include <stdio.h>

#include "ops/quantize/layer.h"
#include "runtime/engine/engine.h"

/* Calibration takes this share of the progress, and the build the rest. */
#define CALIBRATION_SHARE 0.8

void sn_engine_warn(const snug_engine *engine, const char *format, ...) {
    const sn_cache *cache = &engine->runtime->cache;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *at = message; *at != '\0'; at++) {
        *at = (unsigned char)*at < ' ' ? ' ' : *at; /* a layer's name may hold a line break */
    }
    if (cache->warn != NULL) {
        cache->warn(cache->warn_user, message);
    }
}

static snug_status read_data(const snug_engine_options *options, snug_calibration_data *data) {
    SN_TRY(sn_read_sized(data, sizeof *data, options->calibration));
    if (!sn_precision_is_quantized(options->precision)) {
        return sn_fail(
            SNUG_INVALID_ARGUMENT, "calibration is for the precisions int8 and fp8, not %s",
            options->precision == SNUG_PRECISION_DEFAULT ? "the default one"
                                                         : snug_precision_name(options->precision));
    }
    if (data->count == 0 || data->read == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the calibration data holds no requests");
    }
    if (!(data->tolerance >= 0)) {
        return sn_fail(SNUG_INVALID_ARGUMENT, "the tolerance is %g: expected a relative error",
                       data->tolerance);
    }
    return options->no_fusion ? sn_fail(SNUG_INVALID_ARGUMENT, "calibration needs fusion")
                              : SNUG_OK;
}

static snug_status calibrate_if_float(snug_engine *engine, const snug_calibration_data *data) {
    sn_model *model = NULL;
    SN_TRY(sn_source_import(engine->source, &model));
    bool is_quantized = sn_model_is_quantized(model);
    size_t output_count = model->main->outputs.count;
    sn_model_release(model);
    if (is_quantized) {
        return data == NULL ? SNUG_OK
                            : sn_fail(SNUG_INVALID_ARGUMENT,
                                      "the model is quantised already, so it takes no calibration");
    }
    if (data == NULL) {
        return sn_fail(SNUG_INVALID_ARGUMENT,
                       "the model is not quantised, so %s needs calibration data",
                       snug_precision_name(engine->options.precision));
    }
    sn_progress progress = {.report = engine->options.progress,
                            .user = engine->options.progress_user,
                            .after = 1 - CALIBRATION_SHARE};
    engine->progress_before = CALIBRATION_SHARE;
    return sn_calibrate(engine, data, output_count, &progress);
}

snug_status sn_settle_calibration(snug_engine *engine) {
    snug_engine_options *options = &engine->options;
    if (options->calibration != NULL) {
        snug_calibration_data data;
        SN_TRY(read_data(options, &data));
        options->calibration = NULL;
        return calibrate_if_float(engine, &data);
    }
    if (!sn_precision_is_quantized(options->precision)) {
        return SNUG_OK;
    }
    const sn_settings *saved = sn_source_settings(engine->source);
    if (saved != NULL && saved->calibration != NULL && saved->precision == options->precision) {
        engine->calibration = saved->calibration;
        return SNUG_OK;
    }
    return calibrate_if_float(engine, NULL);
}

static bool device_has(const snug_engine *engine, snug_precision precision) {
    const sn_device *device = engine->runtime->device;
    return precision == SNUG_PRECISION_FP8 ? device->has_fp8 : device->has_int8;
}

static bool has_layers_in(const sn_model *model, snug_precision precision) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const sn_node *node = model->nodes.items[i];
        if (sn_is_quantized_layer(node) &&
            sn_node_quantized_epilogue(node).is_fp8 == (precision == SNUG_PRECISION_FP8)) {
            return true;
        }
    }
    return false;
}

snug_precision sn_engine_precision(const snug_engine *engine, const sn_program *program) {
    snug_precision asked = engine->options.precision;
    bool is_in_use = sn_precision_is_quantized(asked) && device_has(engine, asked) &&
                     (program == NULL || has_layers_in(program->model, asked));
    return is_in_use ? asked : sn_precision_in_use(engine->runtime->device, asked);
}

void sn_warn_of_float_fallback(const snug_engine *engine) {
    snug_precision asked = engine->options.precision;
    snug_precision used = sn_engine_precision(engine, engine->program);
    if (sn_precision_is_quantized(asked) && used != asked) {
        sn_engine_warn(engine, "%s has no %s for %s, so the model runs in %s",
                       device_has(engine, asked) ? "the model" : engine->runtime->opened.name,
                       device_has(engine, asked) ? "layers" : "kernels", snug_precision_name(asked),
                       snug_precision_name(used));
    }
}

snug_status snug_engine_calibration(const snug_engine *engine, snug_calibration_report *report) {
    SN_REQUIRE(engine);
    SN_REQUIRE(report);
    snug_calibration_report ours = {0};
    const sn_calibration *table = engine->calibration;
    if (table != NULL) {
        ours = (snug_calibration_report){.request_count = table->request_count,
                                         .distance = table->distance,
                                         .layers = table->layers,
                                         .layer_count = table->layer_count};
    }
    return sn_write_sized(report, &ours, sizeof ours);
}
