/* Chooses the tiles of an inverted bottleneck's kernels. Each launch outside a graph pays for this,
 * so it tries only a few dozen. The estimates are in nanoseconds, fitted to common networks on an
 * H200. */
#include <algorithm>
#include <climits>

#include "backend/cuda/fused/bottleneck.cuh"
#include "backend/cuda/fused/gated_projection.cuh"

namespace {

constexpr int schedulers = 4;        /* in a multiprocessor */
constexpr int reserved_bytes = 1024; /* of shared memory, by the driver for each block */

int divide_up(int count, int parts) {
    return (count + parts - 1) / parts;
}

/* The size of the fewest equal parts that are no larger than `most`. */
int equal_part(int whole, int most) {
    return divide_up(whole, divide_up(whole, most));
}

/* How many blocks the shared memory of a multiprocessor holds. */
int fitting_blocks(int vectors, const Chip &chip) {
    return (chip.shared_bytes + reserved_bytes) / (vectors * 16 + reserved_bytes);
}

/* Infinite if the tiling does not fit. A turn is a block on each multiprocessor, and a wave is as
 * many turns as run at once. */
float estimate(const sn_cuda_bottleneck_job &job, const sn_cuda_bottleneck_tiling &tiling,
               const Chip &chip) {
    const sn_cuda_fused_shape &shape = job.shape;
    const BottleneckMemory memory(job, tiling);
    int warps = tiling.groups * tiling.bands;
    int at_once =
        std::min(most_bottleneck_warps(shape.window) / warps, fitting_blocks(memory.vectors, chip));
    if (at_once == 0) {
        return INFINITY;
    }
    int slices = divide_up(shape.channels, tiling.groups * unit_side);
    int turns = divide_up(divide_up(shape.images, StripShape(job).images) * tiling.tiles * slices,
                          chip.multiprocessors);
    auto lines =
        float(std::min((tiling.rows - 1) * shape.stride + shape.window, shape.input_size[0]));
    auto steps = float(divide_up(job.depth, unit_side) * shape.stride);
    auto taps = float(shape.window * shape.window) / float(shape.stride);
    auto projected = float(tiling.rows * divide_up(job.projection.columns, unit_side));
    auto patch = float(memory.projection_at - memory.patch_at);
    float work = 80 + lines * (3 * steps + 3 * taps + 66) + 9.2F * projected;
    float latency = 1100 + 21 * float(warps) + 141 * lines + 0.52F * patch / float(warps);
    float summing = job.sums_tiles ? 0.03F * float(tiling.tiles) * float(shape.channels) : 0;
    return float(divide_up(turns, at_once)) * latency +
           float(divide_up(turns * warps, schedulers)) * work +
           float(turns) * 0.2F * float(memory.results_at) + summing;
}

/* Large clusters leave some multiprocessors over. */
int clusters_in_turn(int splits, const Chip &chip) {
    int clusters = splits <= 2 ? chip.multiprocessors / splits
                               : chip.multiprocessors * 10 / 11 / (splits <= 4 ? 4 : 8);
    return std::max(clusters, 1);
}

float estimate(const sn_cuda_gated_projection_job &job, const sn_cuda_gated_tiling &tiling,
               const Chip &chip) {
    const sn_cuda_dense_layer &layer = job.projection;
    const GatedMemory memory(job, tiling);
    int at_once = std::min(gated_warps / tiling.warps, fitting_blocks(memory.vectors, chip));
    if (at_once == 0 || memory.summing_rows == 0) {
        return INFINITY;
    }
    int clusters = job.images * divide_up(layer.rows / job.images, tiling.rows) *
                   divide_up(layer.columns, tiling.columns);
    int turns = divide_up(clusters, clusters_in_turn(tiling.splits, chip));
    int units = tiling.rows / unit_side * (tiling.columns / unit_side);
    auto steps = float(memory.slice / unit_side);
    auto senders = float(tiling.splits > 1 ? tiling.splits : 0);
    float latency = 310 + 65 * steps + 111 * senders + 40 * float(tiling.warps) +
                    (74 + 4.1F * steps) * float(divide_up(units, tiling.warps)) +
                    450 * float(divide_up(job.tiles, 4 * memory.summing_rows));
    float work =
        steps * (0.86F * float(tiling.rows) + 0.34F * float(tiling.columns + 2 * job.hidden)) +
        (tiling.splits > 1 ? 14 * float(units) : 0);
    return float(divide_up(turns, at_once)) * latency + float(turns) * work;
}

int tiles_of(const sn_cuda_bottleneck_tiling &tiling) {
    return tiling.tiles;
}

int tiles_of(const sn_cuda_gated_tiling &) {
    return 0;
}

/* Keeps the best of the tilings that it is offered. */
template <typename Job, typename Tiling> struct TilingSearch {
    const Job &job;
    bool takes_first; /* that fits */
    int most_tiles = INT_MAX;
    Tiling best = {};
    const Chip chip = current_chip();
    float least = INFINITY;

    bool is_done() const {
        return takes_first && least < INFINITY;
    }

    /* False if the tiling does not fit. */
    bool offer(const Tiling &tiling) {
        float time = estimate(job, tiling, chip);
        if (time < least && !is_done() && tiles_of(tiling) <= most_tiles) {
            least = time;
            best = tiling;
        }
        return time < INFINITY;
    }
};

using BottleneckSearch = TilingSearch<sn_cuda_bottleneck_job, sn_cuda_bottleneck_tiling>;
using GatedSearch = TilingSearch<sn_cuda_gated_projection_job, sn_cuda_gated_tiling>;

/* Tries bands that give each scheduler at most one warp, then more, and then lower ones until some
 * fit in shared memory. */
void offer_bands(BottleneckSearch &search, int groups) {
    constexpr int most_rows = 28;
    const sn_cuda_fused_shape &shape = search.job.shape;
    int height = shape.output_size[0];
    const StripShape strip(search.job);
    int strips = divide_up(shape.output_size[1], strip.width);
    int64_t columns = int64_t(divide_up(shape.images, strip.images)) * strips *
                      divide_up(shape.channels, unit_side);
    int most_warps = most_bottleneck_warps(shape.window);
    auto offer = [&](int rows) {
        int all_bands = divide_up(height, rows);
        if (strip.images > 1) {
            return search.offer({groups, 1, rows, all_bands});
        }
        int few = equal_part(all_bands, std::max(schedulers / groups, 1));
        int many = equal_part(all_bands, most_warps / groups);
        if (many > few) {
            search.offer({groups, many, rows, strips * divide_up(all_bands, many)});
        }
        return search.offer({groups, few, rows, strips * divide_up(all_bands, few)});
    };
    int rows = 0;
    bool fits = false;
    for (int warps : {schedulers / 2, schedulers, 2 * schedulers, most_warps, 2 * most_warps}) {
        auto bands =
            int(std::clamp<int64_t>(warps * search.chip.multiprocessors / columns, 1, height));
        int lower = equal_part(height, std::min(divide_up(height, bands), most_rows));
        fits |= lower != rows && offer(lower);
        rows = lower;
        if (search.is_done()) {
            return;
        }
    }
    for (int more = 2; rows > 1 && (more > 0 || !fits); more--) {
        rows = equal_part(height, divide_up(rows, 2));
        fits |= offer(rows);
    }
}

/* Tries tiles that fill the chip once, twice and so on, until two have fitted. */
void offer_rows(GatedSearch &search, int splits, int across) {
    constexpr int most_units_down = 64;
    const sn_cuda_gated_projection_job &job = search.job;
    int all_down = divide_up(job.projection.rows / job.images, unit_side);
    int clusters = job.images * divide_up(job.projection.columns, across * unit_side);
    int tiles = std::max(clusters_in_turn(splits, search.chip) / clusters,
                         divide_up(all_down, most_units_down));
    for (int fitted = 0, down = 0; fitted < 2 && down != 1 && !search.is_done(); tiles *= 2) {
        down = divide_up(all_down, tiles);
        search.offer({splits, down * unit_side, across * unit_side, gated_warps / 2});
        fitted += search.offer({splits, down * unit_side, across * unit_side, gated_warps});
    }
}

void offer_all(BottleneckSearch &search) {
    const sn_cuda_bottleneck_job &job = search.job;
    int most_warps = most_bottleneck_warps(job.shape.window);
    int all_groups = divide_up(job.shape.channels, unit_side);
    int groups = 0;
    for (int most : {most_warps, most_warps / 2, 4, 3}) {
        int fewer = job.projection.columns > 0 ? all_groups : equal_part(all_groups, most);
        if (fewer != groups && !search.is_done()) {
            offer_bands(search, fewer);
        }
        groups = fewer;
    }
}

void offer_all(GatedSearch &search) {
    constexpr int most_units_across = 20;
    const sn_cuda_dense_layer &layer = search.job.projection;
    int all_across = divide_up(layer.columns, unit_side);
    int steps = divide_up(layer.depth, unit_side);
    int most_splits = std::min({search.chip.cluster_blocks, steps, 8});
    for (int most = 1; most <= most_splits && !search.is_done(); most *= 2) {
        int splits = divide_up(steps, divide_up(steps, most));
        int across = equal_part(all_across, most_units_across);
        for (int turn = 0; turn < 3 && !search.is_done(); turn++, across = divide_up(across, 2)) {
            offer_rows(search, splits, across);
            if (across <= 2) {
                break;
            }
        }
    }
}

/* Each tile's sums take scratch. The best tiling seldom has lower bands than these, unless it needs
 * them to fill the chip. */
int likely_most_tiles(const sn_cuda_bottleneck_job &job, const Chip &chip) {
    constexpr int fewest_rows = 7;
    constexpr int warps = 16;
    const sn_cuda_fused_shape &shape = job.shape;
    int strips = divide_up(shape.output_size[1], StripShape(job).width);
    int to_fill =
        warps * chip.multiprocessors / shape.images / divide_up(shape.channels, unit_side);
    return std::clamp(to_fill, strips * divide_up(shape.output_size[0], fewest_rows),
                      strips * shape.output_size[0]);
}

} // namespace

int sn_cuda_most_bottleneck_tiles(const sn_cuda_bottleneck_job *job) {
    /* Beyond this, the projection is better left to a GEMM kernel. */
    constexpr int most_projection_weights = 256 * 96;
    const sn_cuda_dense_layer &projection = job->projection;
    int all_groups = divide_up(job->shape.channels, unit_side);
    if ((!has_only_silu(*job) && !has_only_ramps(*job)) || !ProjectionBounds::suit(projection) ||
        projection.columns * projection.depth > most_projection_weights ||
        (projection.columns > 0 && all_groups > most_bottleneck_warps(job->shape.window))) {
        return 0;
    }
    BottleneckSearch search = {*job, true};
    offer_all(search);
    if (!search.is_done()) {
        return 0;
    }
    return job->sums_tiles ? std::max(search.best.tiles, likely_most_tiles(*job, search.chip))
                           : INT_MAX;
}

sn_cuda_bottleneck_tiling sn_cuda_tile_bottleneck(const sn_cuda_bottleneck_job *job,
                                                  int most_tiles) {
    BottleneckSearch search = {*job, false, most_tiles};
    offer_all(search);
    return search.best;
}

bool sn_cuda_gated_projection_pays(const sn_cuda_gated_projection_job *job) {
    /* Each image reads the weights anew. Beyond so many for each multiprocessor, a GEMM over all
     * images is sooner done. */
    constexpr int64_t most_weights_read = 45000;
    const sn_cuda_dense_layer &layer = job->projection;
    GatedSearch search = {*job, true};
    int64_t weights = int64_t(layer.depth) * (layer.columns + 2 * job->hidden);
    if (!ProjectionBounds::suit(layer) || !SteppedActivation::of(job->first.activation).exists ||
        !SteppedActivation::of(job->second.activation).exists ||
        job->images * weights > most_weights_read * search.chip.multiprocessors) {
        return false;
    }
    offer_all(search);
    return search.is_done();
}

sn_cuda_gated_tiling sn_cuda_tile_gated_projection(const sn_cuda_gated_projection_job *job) {
    GatedSearch search = {*job, false};
    offer_all(search);
    return search.best;
}
