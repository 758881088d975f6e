/* The pipeline: the passes in their order, with the verifier between them. */
#include "ir/debug.h"
#include "passes/pipeline.h"

typedef struct pass {
    const char *name;
    snug_status (*run)(sn_model *model);
    bool fuses; /* left out when fusion is off */
} pass;

static const pass pipeline[] = {
    {"fold", sn_fold, false},
    {"mark host", sn_mark_host, false},
    {"lower to pointwise", sn_lower_to_pointwise, false},
    {"merge pointwise", sn_merge_pointwise, true},
    {"compact", sn_compact, false},
};

snug_status sn_run_passes(sn_model *model, const sn_pass_options *options) {
    for (const pass *at = pipeline; at < pipeline + SN_COUNT_OF(pipeline); at++) {
        if (at->fuses && !options->fuse) {
            continue;
        }
        SN_TRY(at->run(model));
        if (options->verify) {
            SN_TRY_IN(sn_graph_verify(model->main), "after the pass \"%s\"", at->name);
        }
    }
    return SNUG_OK;
}

bool sn_rows_independent(const sn_model *model) {
    (void)model;
    return false;
}
