/* Opens a model's file to survey it. */
#include "passes/analysis/survey.h"
#include "base/arguments.h"
#include "store/source.h"

snug_status snug_survey_model(const char *path, snug_survey **survey) {
    SN_REQUIRE(survey);
    *survey = NULL;
    SN_REQUIRE(path);
    sn_source *source = NULL;
    SN_TRY(sn_source_open(path, false, &source));
    sn_inventory inventory = {0};
    sn_model *model = NULL;
    sn_source_expose(source, &(sn_extra_outputs){.inventory = &inventory});
    snug_status status = sn_source_import(source, &model);
    status = sn_survey(status, model, &inventory, survey);
    sn_model_release(model);
    sn_inventory_release(&inventory);
    sn_source_release(source);
    SN_TRY_IN(status, "%s", path);
    return SNUG_OK;
}
