/* NonMaxSuppression, in memory that grows only as the input does.
 *
 * A row's boxes are taken from the best down, a band at a time. One launch compares the band's
 * boxes with each other and with those kept before it, and a second decides which are kept. Both
 * return at once for a row that is full or has no more boxes. */
#include "backend/cuda/common/kernels.h"
#include "backend/cuda/select/nms.h"
#include "backend/cuda/select/nonzero.h"
#include "backend/cuda/select/scan.cuh"
#include "ops/elements.h"

namespace {

constexpr int others_per_step = 64; /* the boxes that a block compares its own with at a time */
constexpr int most_kept_parts = 64;
constexpr int narrowest_band = 128;
constexpr int64_t mask_budget = 16 << 20; /* bytes */
constexpr uint32_t no_box = UINT32_MAX;

struct Band {
    sn_tensor boxes;
    sn_suppression rule;
    uint32_t classes;
    uint32_t length; /* of a row */
    uint32_t first;
    uint32_t width;
    const uint64_t *records;
    int64_t *kept;    /* [row, limit] */
    int64_t *counts;  /* [row]; this and `struck` hold nothing before the first band */
    uint32_t *struck; /* [row, width]: not zero if a box kept in an earlier band overlaps it */
    uint32_t *masks;  /* [row, width / 32, width]: a bit for each better box that overlaps it */

    __device__ uint32_t box_at(uint32_t row, uint32_t place) const {
        bool exists = place < width && first + place < length;
        return exists ? uint32_t(records[row * length + first + place]) : no_box;
    }

    __device__ uint32_t kept_before(uint32_t row) const {
        return first > 0 ? uint32_t(counts[row]) : 0;
    }

    __device__ sn_box load(uint32_t row, uint32_t box) const {
        return box != no_box ? sn_load_box(&boxes, row / classes, box, rule.centred) : sn_box{};
    }

    __device__ uint32_t &mask(uint32_t row, uint32_t word, uint32_t place) const {
        return masks[(size_t(row) * (width / 32) + word) * width + place];
    }
};

/* A bit for each of 32 boxes that overlaps `own`. */
__device__ uint32_t overlaps(const Band &band, sn_box own, const sn_box *others) {
    uint32_t word = 0;
#pragma unroll 8
    for (int i = 0; i < 32; i++) {
        word |= uint32_t(sn_boxes_overlap(own, others[i], band.rule.overlap_threshold)) << i;
    }
    return word;
}

/* The grid is [row, part of the band, others_per_step]: first the band's own boxes, then the kept
 * ones. */
__global__ void __launch_bounds__(block_threads) compare_kernel(const __grid_constant__ Band band) {
    __shared__ sn_box others[others_per_step];
    uint32_t row = blockIdx.x;
    uint32_t start = blockIdx.y * blockDim.x;
    uint32_t place = start + threadIdx.x;
    uint32_t first_other = blockIdx.z * others_per_step;
    bool within_band = first_other < band.width;
    await_inputs();
    uint32_t kept = band.kept_before(row);
    if (kept == band.rule.limit || band.box_at(row, start) == no_box ||
        (within_band && first_other >= start + blockDim.x)) {
        return;
    }
    uint32_t box = band.box_at(row, place);
    const sn_box own = band.load(row, box);
    if (within_band) {
        if (threadIdx.x < others_per_step) {
            others[threadIdx.x] = band.load(row, band.box_at(row, first_other + threadIdx.x));
        }
        __syncthreads();
        for (uint32_t i = 0; i < others_per_step && box != no_box && first_other + i <= place;
             i += 32) {
            uint32_t better = place - (first_other + i);
            band.mask(row, (first_other + i) / 32, place) =
                overlaps(band, own, others + i) & (better < 32 ? (1U << better) - 1 : ~0U);
        }
        return;
    }
    uint32_t hits = 0;
    uint32_t step = gridDim.z * others_per_step - band.width;
    for (uint32_t first = first_other - band.width; first < kept; first += step) {
        if (threadIdx.x < others_per_step) {
            uint32_t other = first + threadIdx.x;
            others[threadIdx.x] =
                band.load(row, other < kept ? band.kept[row * band.rule.limit + other] : no_box);
        }
        __syncthreads();
        for (uint32_t i = 0; i < others_per_step && hits == 0; i += 32) {
            hits = overlaps(band, own, others + i);
        }
        __syncthreads();
    }
    if (hits != 0) {
        atomicOr(&band.struck[size_t(row) * band.width + place], 1);
    }
}

/* A block for each row, with a thread for each box of the band. A box is kept if no better kept
 * box overlaps it. Applying that rule to all boxes at once settles at least one more each time,
 * and in practice all of them after a few rounds. */
__global__ void __launch_bounds__(most_threads) decide_kernel(const __grid_constant__ Band band) {
    constexpr int most_words = most_threads / 32;
    __shared__ uint32_t living[most_words];
    uint32_t row = blockIdx.x;
    uint32_t warp = threadIdx.x / warp_threads;
    uint32_t lane = threadIdx.x % warp_threads;
    await_inputs();
    uint32_t kept = band.kept_before(row);
    uint32_t box = kept < band.rule.limit ? band.box_at(row, threadIdx.x) : no_box;
    uint32_t &struck = band.struck[size_t(row) * band.width + threadIdx.x];
    bool candidate = box != no_box && (band.first == 0 || struck == 0);
    struck = 0;
    uint32_t masks[most_words];
#pragma unroll
    for (uint32_t word = 0; word < most_words; word++) {
        masks[word] = candidate && word <= warp ? band.mask(row, word, threadIdx.x) : 0;
    }
    if (threadIdx.x < most_words) {
        living[threadIdx.x] = 0;
    }
    bool alive = candidate;
    bool changed = candidate;
    while (__syncthreads_or(changed)) {
        uint32_t votes = __ballot_sync(~0U, alive);
        if (lane == 0) {
            living[warp] = votes;
        }
        __syncthreads();
        uint32_t hits = 0;
#pragma unroll
        for (uint32_t word = 0; word < most_words; word++) {
            hits |= masks[word] & living[word];
        }
        changed = alive != (candidate && hits == 0);
        alive = candidate && hits == 0;
    }
    kept += __popc(living[warp] & ((1U << lane) - 1));
    for (uint32_t word = 0; word < warp; word++) {
        kept += __popc(living[word]);
    }
    if (alive && kept < band.rule.limit) {
        band.kept[row * band.rule.limit + kept] = box;
    }
    if (threadIdx.x == blockDim.x - 1) {
        band.counts[row] = SN_MIN(int64_t(kept) + alive, band.rule.limit);
    }
}

int64_t band_width(const sn_cuda_selection &scores) {
    int64_t width = most_threads;
    while (width > narrowest_band && scores.rows * width * width / 8 > mask_budget) {
        width /= 2;
    }
    return SN_MIN(width, int64_t(sn_round_up(size_t(scores.length), others_per_step)));
}

snug_status launch_band(snug_stream stream, const Band &band, int64_t rows) {
    unsigned threads = SN_MIN(band.width, unsigned(block_threads));
    int64_t kept_parts = sn_divide_up(SN_MIN(band.first, band.rule.limit), others_per_step);
    dim3 blocks(unsigned(rows), unsigned(sn_divide_up(band.width, threads)),
                unsigned(band.width / others_per_step + SN_MIN(kept_parts, most_kept_parts)));
    SN_TRY(launch(compare_kernel, {blocks, dim3(threads)}, stream, band));
    return launch(decide_kernel, {dim3(unsigned(rows)), dim3(band.width)}, stream, band);
}

} // namespace

size_t sn_cuda_nms_bytes(const sn_cuda_nms_job *job) {
    const sn_cuda_selection &scores = job->scores;
    auto width = size_t(band_width(scores));
    size_t each_row = size_t(scores.rule.limit + 1) * sizeof(int64_t) +
                      (1 + width / 32) * width * sizeof(uint32_t);
    return sn_cuda_selection_bytes(&scores) + size_t(scores.rows) * each_row;
}

snug_status sn_cuda_nms(snug_stream stream, const sn_cuda_nms_job *job, void *workspace) {
    const sn_cuda_selection &scores = job->scores;
    int64_t classes = scores.input.dims[1];
    int64_t limit = scores.rule.limit;
    Band band = {job->boxes, scores.rule, uint32_t(classes), uint32_t(scores.length)};
    band.width = uint32_t(band_width(scores));
    band.kept =
        static_cast<int64_t *>(workspace) + sn_cuda_selection_bytes(&scores) / sizeof(int64_t);
    band.counts = band.kept + scores.rows * limit;
    band.struck = reinterpret_cast<uint32_t *>(band.counts + scores.rows);
    band.masks = band.struck + scores.rows * band.width;
    SN_TRY(sn_cuda_select_top(stream, &scores, workspace, &band.records));
    for (band.first = 0; band.first < band.length; band.first += band.width) {
        SN_TRY(launch_band(stream, band, scores.rows));
    }
    const sn_running_total_args sums = {band.counts, scores.rows, job->total};
    SN_TRY(sn_cuda_running_total(stream, &sums));
    if (job->output.dtype == SNUG_DTYPE_NONE) {
        return SNUG_OK;
    }
    const sn_list_kept_args list = {job->output, band.kept, band.counts, job->total,
                                    scores.rows, classes,   limit,       limit};
    return sn_cuda_launch_elements(nullptr, stream, SN_ELEMENT_list_kept, &list, sizeof list,
                                   scores.rows * limit);
}
