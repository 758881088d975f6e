/* Says what a model holds, without a device: an inventory, less what folding makes needless. */
#include "passes/analysis/survey.h"

#include <string.h>

#include "passes/pipeline.h"

#define LEFT_OUT SIZE_MAX

/* Lays a survey out in one block. Without a block, it only measures. */
typedef struct packer {
    char *block;
    size_t used;
} packer;

static void *pack(packer *self, const void *bytes, size_t size) {
    char *place = self->block != NULL ? self->block + self->used : NULL;
    if (place != NULL && size > 0) {
        memcpy(place, bytes, size);
    }
    self->used += (size + sizeof(size_t) - 1) / sizeof(size_t) * sizeof(size_t);
    return place;
}

static void *pack_string(packer *self, const char *text) {
    return pack(self, text, strlen(text) + 1);
}

static void pack_survey(packer *self, const snug_survey *from) {
    snug_survey *to = pack(self, from, sizeof *from);
    snug_missing_operator *missing =
        pack(self, from->missing, from->missing_count * sizeof *missing);
    snug_value *values = pack(self, from->values, from->value_count * sizeof *values);
    for (size_t i = 0; i < from->missing_count; i++) {
        const char *name = pack_string(self, from->missing[i].name);
        if (to != NULL) {
            missing[i].name = name;
        }
    }
    for (size_t i = 0; i < from->value_count; i++) {
        snug_value value = from->values[i];
        value.name = pack_string(self, value.name);
        value.node = pack_string(self, value.node);
        value.op = pack_string(self, value.op);
        value.sources = pack(self, value.sources, value.source_count * sizeof(size_t));
        if (to != NULL) {
            values[i] = value;
        }
    }
    if (to != NULL) {
        to->missing = missing;
        to->values = values;
    }
}

static snug_status select_values(sn_inventory *inventory, const sn_model *model,
                                 snug_survey *survey) {
    size_t count = inventory->values.count;
    snug_value *values = sn_arena_alloc(&inventory->arena, count, sizeof *values);
    size_t *places = sn_arena_alloc(&inventory->arena, count, sizeof *places);
    SN_TRY(values != NULL && places != NULL ? SNUG_OK : sn_fail_host_memory());
    survey->values = values;
    for (size_t i = 0; i < count; i++) {
        const snug_value *described = &inventory->values.items[i].described;
        const sn_value *value = model->main->outputs.items[inventory->values.items[i].output];
        places[i] = LEFT_OUT;
        if (value->kind != SN_VALUE_TENSOR || value->is_constant || value->symbols != NULL) {
            continue;
        }
        size_t *sources =
            sn_arena_alloc(&inventory->arena, described->source_count, sizeof *sources);
        SN_TRY(sources != NULL ? SNUG_OK : sn_fail_host_memory());
        places[i] = survey->value_count++;
        snug_value *kept = &values[places[i]];
        *kept = (snug_value){.name = described->name,
                             .node = described->node,
                             .op = described->op,
                             .dtype = value->type.dtype,
                             .sources = sources};
        for (size_t k = 0; k < described->source_count; k++) {
            if (places[described->sources[k]] != LEFT_OUT) {
                sources[kept->source_count++] = places[described->sources[k]];
            }
        }
    }
    return SNUG_OK;
}

/* Folding types every output, and then refuses a sequence among them, which a survey leaves out. */
static bool is_typed_with_sequences(const sn_graph *graph) {
    bool has_sequence = false;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const sn_value *value = graph->outputs.items[i];
        if (value->kind == SN_VALUE_TENSOR && value->type.dtype == SNUG_DTYPE_NONE) {
            return false;
        }
        has_sequence |= value->kind != SN_VALUE_TENSOR;
    }
    return has_sequence;
}

snug_status sn_survey(snug_status status, sn_model *model, sn_inventory *inventory,
                      snug_survey **result) {
    snug_survey survey = {.missing = inventory->missing.items,
                          .missing_count = inventory->missing.count};
    if (survey.missing_count == 0 || status != SNUG_UNSUPPORTED) {
        SN_TRY(status);
        status = sn_fold_constants(model);
        SN_TRY(status == SNUG_UNSUPPORTED && is_typed_with_sequences(model->main) ? SNUG_OK
                                                                                  : status);
        SN_TRY(select_values(inventory, model, &survey));
    }
    packer measured = {0};
    pack_survey(&measured, &survey);
    packer filled = {.block = sn_alloc(measured.used, 1)};
    SN_TRY(filled.block != NULL ? SNUG_OK : sn_fail_host_memory());
    pack_survey(&filled, &survey);
    *result = (snug_survey *)filled.block;
    return SNUG_OK;
}
