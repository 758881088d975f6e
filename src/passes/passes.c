/* The pipeline: the passes in their order, and then the verifier. Builds with sanitizers verify
 * after each pass, which names the faulty one but doubles the time that a large graph takes. */
#include "ir/debug.h"
#include "passes/fuse/fuse.h"
#include "passes/pipeline.h"
#include "passes/quantize/quantize.h"

typedef struct pass {
    const char *name;
    snug_status (*run)(sn_model *model);
    snug_status (*run_with)(sn_model *model, const sn_pass_options *options);
    bool fuses; /* left out when fusion is off */
} pass;

static const pass pipeline[] = {
    {.name = "require fp32", .run_with = sn_require_fp32},
    {.name = "spell byte layers", .run_with = sn_spell_byte_layers},
    {.name = "hold coded weights", .run_with = sn_hold_coded_weights, .fuses = true},
    {.name = "grant folding", .run = sn_grant_folding},
    {.name = "fold", .run = sn_fold_constants},
    {.name = "honour casts", .run = sn_honour_casts},
    {.name = "simplify", .run = sn_simplify},
    {.name = "collect parts", .run = sn_collect_parts},
    {.name = "merge views", .run = sn_merge_views, .fuses = true},
    {.name = "cse", .run = sn_eliminate_common_subexpressions},
    {.name = "make quantized layers", .run_with = sn_make_quantized_layers, .fuses = true},
    /* Nodes that were merged now have the same unknown sizes, from which more follows. */
    {.name = "fold again", .run = sn_fold_constants},
    {.name = "simplify again", .run = sn_simplify},
    {.name = "fuse patterns", .run = sn_fuse_patterns, .fuses = true},
    {.name = "merge pattern views", .run = sn_merge_views, .fuses = true},
    {.name = "apply calibration", .run_with = sn_apply_calibration, .fuses = true},
    {.name = "fuse quantized epilogues", .run = sn_fuse_quantized_epilogues, .fuses = true},
    {.name = "fuse layers", .run = sn_fuse_layers, .fuses = true},
    {.name = "fold new views", .run = sn_fold_constants, .fuses = true},
    {.name = "simplify new views", .run = sn_simplify, .fuses = true},
    {.name = "merge new views", .run = sn_merge_views, .fuses = true},
    {.name = "cse again", .run = sn_eliminate_common_subexpressions},
    {.name = "fuse across layers", .run_with = sn_fuse_across_layers, .fuses = true},
    {.name = "mark host", .run = sn_mark_host},
    {.name = "lower to pointwise", .run = sn_lower_to_pointwise},
    {.name = "merge pointwise", .run = sn_merge_pointwise, .fuses = true},
    {.name = "set precision", .run_with = sn_set_precision},
    {.name = "merge conversions", .run = sn_merge_pointwise, .fuses = true},
    {.name = "fuse narrow layers", .run_with = sn_fuse_narrow_layers, .fuses = true},
    {.name = "fuse encoders", .run = sn_fuse_encoders, .fuses = true},
    {.name = "fuse stems", .run_with = sn_fuse_stems, .fuses = true},
    {.name = "widen heads", .run = sn_widen_heads, .fuses = true},
    {.name = "compact", .run = sn_compact},
    {.name = "schedule", .run = sn_schedule},
    {.name = "hint layouts", .run = sn_hint_layouts},
};

snug_status sn_run_passes(sn_model *model, const sn_pass_options *options) {
    for (const pass *at = pipeline; at < pipeline + SN_COUNT_OF(pipeline); at++) {
        if (at->fuses && !options->fuse) {
            continue;
        }
        SN_TRY(at->run != NULL ? at->run(model) : at->run_with(model, options));
        if (options->verify) {
            SN_TRY_IN(sn_graph_verify(model->main), "after the pass \"%s\"", at->name);
        }
    }
    return sn_graph_verify(model->main);
}
