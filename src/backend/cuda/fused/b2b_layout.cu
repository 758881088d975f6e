/* Chooses the layout of back-to-back GEMMs, and judges whether they pay. */
#include "backend/cuda/fused/b2b_gemms.cuh"

namespace {

int padded_width(int columns) {
    for (int width : {64, 96, 128, SN_CUDA_B2B_MOST_COLUMNS}) {
        if (columns <= width) {
            return width;
        }
    }
    return 0;
}

void place_buffers(const sn_cuda_b2b_job &job, B2bLayout &layout) {
    int fragments = int(sn_divide_up(layout.width / 8, layout.splits)) * layout.splits;
    bool has_slots = layout.splits == 1 || job.keeps_hidden;
    int slots = has_slots ? layout.groups * layout.slots : 0;
    layout.first_weights_at = b2b_header_bytes + layout.groups * layout.boxes * b2b_box_bytes;
    layout.second_weights_at =
        layout.first_weights_at + layout.stages * layout.boxes * b2b_box_bytes;
    layout.slots_at = layout.second_weights_at + layout.stages * layout.width * box_bytes;
    layout.partial_sums_at = layout.slots_at + slots * b2b_box_bytes;
    layout.terms_at =
        layout.partial_sums_at + (layout.splits > 1 ? fragments * b2b_fragment_bytes : 0);
    layout.bytes =
        layout.terms_at + (layout.chunks * b2b_chunk + 3 * layout.width) * int(sizeof(float));
}

/* Gives the weights as many stages as fit, and the slots the rest. */
bool fit_buffers(const sn_cuda_b2b_job &job, const Chip &chip, B2bLayout &layout) {
    int least_slots = job.keeps_hidden ? 3 : 2;
    int most_slots = layout.splits > 1 ? SN_MIN(layout.chunks, b2b_most_slots) : b2b_most_slots;
    for (layout.stages = SN_MIN(layout.chunks, b2b_most_stages);
         layout.stages >= SN_MIN(layout.chunks, 2); layout.stages--) {
        int least = SN_MIN(layout.stages > 2 ? least_slots : 2, most_slots);
        for (layout.slots = most_slots; layout.slots >= least; layout.slots--) {
            place_buffers(job, layout);
            if (layout.bytes <= chip.shared_bytes) {
                return true;
            }
        }
    }
    return false;
}

} // namespace

bool lay_out_b2b(const sn_cuda_b2b_job &job, const Chip &chip, B2bLayout &layout) {
    constexpr int most_depth = 512;
    constexpr int most_hidden = 4096;
    constexpr int most_splits = 8;
    layout = {};
    layout.width = padded_width(job.second.columns);
    if (!chip.has_warpgroups || layout.width == 0 || job.first.columns > most_hidden ||
        job.shortcut.depth + job.first.depth > most_depth) {
        return false;
    }
    layout.shortcut_boxes = int(sn_divide_up(job.shortcut.depth, box_columns));
    layout.boxes = layout.shortcut_boxes + int(sn_divide_up(job.first.depth, box_columns));

    /* Clusters leave some multiprocessors over. */
    int small_tiles = int(sn_divide_up(job.first.rows, b2b_group_rows));
    int chunks = int(sn_divide_up(job.first.columns, b2b_chunk));
    int splits = SN_MIN(chip.multiprocessors * 10 / 11 / small_tiles, chip.cluster_blocks);
    splits = SN_MIN(splits, most_splits);
    layout.chunks = int(sn_divide_up(chunks, SN_MAX(splits, 1)));
    layout.splits = int(sn_divide_up(chunks, layout.chunks));

    int turns = int(sn_divide_up(small_tiles, chip.multiprocessors));
    layout.groups = int(sn_divide_up(turns, sn_divide_up(turns, b2b_most_groups)));
    layout.tiles = int(sn_divide_up(small_tiles, layout.groups));
    return fit_buffers(job, chip, layout);
}

/* Separate GEMMs spread better over a chip that the tiles do not fill. The limits, on the columns
 * that a block's chunks meet, are measured on an H200. */
bool sn_cuda_b2b_pays(const sn_cuda_b2b_job *job) {
    constexpr int most_work_in_cluster = 768;
    constexpr int most_work_alone = 1200;
    B2bLayout layout;
    bool activates = HiddenActivations::include(job->first.activation) ||
                     SteppedActivation::of(job->first.activation).is_ramp();
    if (!activates || !FinalActivations::include(job->second.activation) ||
        job->first.columns < SN_MAX(job->first.depth, job->second.columns) ||
        !lay_out_b2b(*job, current_chip(), layout) || !can_encode_tensor_maps()) {
        return false;
    }
    int work = layout.chunks * (job->shortcut.depth + job->first.depth + layout.width);
    if (layout.splits > 1) {
        return work <= most_work_in_cluster;
    }
    return work <= most_work_alone ||
           3 * layout.tiles * layout.groups >= 2 * current_chip().multiprocessors;
}
