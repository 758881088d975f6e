/* Which tiles can solve a GEMM, and how long each is likely to take. */
#include <stdio.h>

#include <algorithm>

#include "backend/cuda/gemm/direct_conv.cuh"
#include "backend/cuda/gemm/patch_conv.cuh"
#include "backend/cuda/gemm/rounds.cuh"

namespace {

constexpr int configuration_count = patch_configuration + 1;
static_assert(configuration_count == SN_CUDA_GEMM_CONFIGURATIONS);
constexpr int64_t most_groups = 65535;

/* Leaves room in an int for coordinates and offsets that overhang. */
constexpr int64_t largest_size = SN_CUDA_MAX_ITEMS / 2;

bool has_known_dtypes(const sn_cuda_gemm &gemm) {
    bool is_widened = gemm.dtype == SNUG_FLOAT32 && !gemm.has_residual;
    bool needs_halves = gemm.gives_moments || gemm.norm.input != SN_NORMS_NOTHING ||
                        !sn_chain_is_empty(&gemm.chain);
    return ((gemm.operand_dtype == SNUG_FLOAT32 && !needs_halves) ||
            sn_dtype_is_half(gemm.operand_dtype)) &&
           (gemm.dtype == gemm.operand_dtype || is_widened);
}

/* Sizes are multiplied as reals, which cannot overflow. */
bool is_small_enough(const sn_cuda_gemm &gemm, const GemmSize &size) {
    double reach[2];
    for (int i = 0; i < 2; i++) {
        const sn_cuda_gemm_axis &axis = gemm.axes[i];
        reach[i] = double(axis.input) + double(llabs(axis.pad_begin)) +
                   double(axis.kernel + 1) * double(axis.dilation) + double(axis.stride);
        if (double(axis.output) * double(axis.stride) > largest_size / 2 ||
            reach[i] > largest_size / 2) {
            return false;
        }
    }
    double pixels = double(gemm.batch) * double(gemm.axes[0].input * gemm.axes[1].input);
    return pixels * double(gemm.input_pitch) < 2 * largest_size && size.rows < largest_size &&
           double(size.depth) * double(gemm.output_channels) < largest_size &&
           double(size.rows) * double(size.columns + 32) < 1024.0 * largest_size &&
           gemm.groups <= most_groups;
}

/* In nanoseconds, fitted to layers of common networks on an H200. A turn is a tile on each
 * multiprocessor, and a wave is as many turns as run at once. */
struct Costs {
    double row_in_step; /* of either operand */
    double step_in_wave;
    double result;
    double wave;
    double split_turn;
    double split_result;
    double launch;
};

constexpr Costs vector_costs = {2.05, 145, 0.134, 875, 350, 0.04, 335};
constexpr Costs tma_costs = {0.844, 101, 0.143, 1000, 236, 0.091, 0};
constexpr Costs persistent_costs = {1.01, 0, 0.111, 0, 0, 0, 1270};

/* What a chain adds, and what its own kernel does beyond that. */
constexpr double chained_result = 0.2;
constexpr double second_launch = 2500;

constexpr Costs costs_of(Mainloop mainloop) {
    if (mainloop == Mainloop::persistent) {
        return persistent_costs;
    }
    return mainloop == Mainloop::tma ? tma_costs : vector_costs;
}

/* Every layer of a request at a new size is judged in all configurations. So what they have in
 * common is found once, and the loop over tile shapes is unrolled, which makes their sizes
 * constants. */
struct Judge {
    const GemmSize size;
    const Chip chip = usable_chip();
    const int64_t groups;
    unsigned mainloops = 0; /* a bit for each that can feed this GEMM */
    bool allows_direct = false;
    const bool has_chain;
    const int fewest_columns;
    const int64_t pixel_columns;  /* if not 0, no tile may straddle a multiple of this */
    double patch_time = INFINITY; /* if that kernel cannot take it */

    explicit Judge(const sn_cuda_gemm &gemm)
        : size(gemm), groups(gemm.groups), has_chain(!sn_chain_is_empty(&gemm.chain)),
          fewest_columns(gemm.gives_moments ? SN_MOMENTS_PART : 0),
          pixel_columns(gemm.spread_moves_windows ? gemm.spread_channels : 0) {
        if (size.rows <= 0 || size.columns <= 0 || !is_small_enough(gemm, size)) {
            return;
        }
        bool is_plain =
            fewest_columns == 0 && pixel_columns == 0 && gemm.norm.input == SN_NORMS_NOTHING;
        allows_direct = is_plain && size.has_wide_operands && suits_direct_conv(gemm) &&
                        DirectSize(gemm).shared_bytes() <= size_t(chip.shared_bytes);
        if (is_plain && size.has_wide_operands && has_direct_window(gemm)) {
            patch_time = PatchSize(gemm, size, chip).time(chip);
        }
        if (!size.has_wide_operands || !size.has_wide_output) {
            mainloops = bit(Mainloop::ragged);
            return;
        }
        mainloops = bit(Mainloop::vectors);
        if (chip.has_warpgroups && tma_can_feed(gemm)) {
            mainloops |=
                bit(Mainloop::tma) | (can_be_persistent(gemm) ? bit(Mainloop::persistent) : 0);
        }
    }

    static constexpr unsigned bit(Mainloop mainloop) {
        return 1U << int(mainloop);
    }

    static int64_t share_of(int64_t steps, int split_bits) {
        return (steps + (1 << split_bits) - 1) >> split_bits;
    }

    bool feeds(const TileShape &shape) const {
        bool suits_pixels = pixel_columns == 0 ||
                            (shape.mainloop >= Mainloop::tma && pixel_columns % shape.columns == 0);
        return (mainloops & bit(shape.mainloop)) != 0 && shape.columns >= fewest_columns &&
               (!has_chain || shape.takes_chains()) && suits_pixels;
    }

    bool allows(const TileShape &shape, int split_bits) const {
        bool may_split =
            1 << split_bits <= chip.cluster_blocks && shape.mainloop != Mainloop::persistent;
        return feeds(shape) && (split_bits == 0 || may_split) && size.steps >> split_bits > 0 &&
               shape.shared_bytes(share_of(size.steps, split_bits), chip) <=
                   size_t(chip.shared_bytes);
    }
};

/* How long a configuration is likely to take. Only the order of the results matters. */
template <int Index> struct Estimate {
    static constexpr TileShape shape = tile_shapes[Index];
    static constexpr Costs costs = costs_of(shape.mainloop);
    static constexpr double area = shape.rows * shape.columns;

    const Chip &chip;
    int split_bits;
    int64_t steps;
    int64_t rows;
    int64_t column_tiles;
    int64_t blocks;
    double turn;
    double wave;

    Estimate(const Judge &judge, int bits) : chip(judge.chip), split_bits(bits) {
        const GemmSize &size = judge.size;
        /* The TMA unit takes twice as long over a box that it must fill up with zeros. */
        int64_t tma_steps = size.tma_steps + size.short_tma_steps;
        steps = Judge::share_of(shape.mainloop >= Mainloop::tma ? tma_steps : size.steps, bits);
        rows = size.rows;
        column_tiles = sn_divide_up(size.columns, shape.columns);
        blocks = sn_divide_up(rows, shape.rows) * column_tiles * judge.groups << bits;
        turn = double(steps) * (shape.rows + shape.columns) * costs.row_in_step +
               area * costs.result + (bits > 0 ? costs.split_turn + area * costs.split_result : 0);
        wave = double(steps) * costs.step_in_wave + costs.wave;
        if (judge.has_chain) {
            turn += area * chained_result / (1 << bits);
            wave += shape.mainloop == Mainloop::persistent ? second_launch : 0;
        }
    }

    /* This and the next are lower bounds of `time` that need no division of integers. */
    double at_full_load() const {
        return double(blocks) * turn / chip.multiprocessors + costs.wave + costs.launch;
    }

    double in_one_turn() const {
        return turn + wave + costs.launch;
    }

    double time() const {
        if constexpr (shape.mainloop == Mainloop::persistent) {
            double rounds = Rounds(rows, column_tiles, chip.multiprocessors).length;
            return SN_MAX(rounds, 1) * turn + wave + costs.launch;
        }
        /* Large clusters leave some multiprocessors over. */
        int usable = chip.multiprocessors - (split_bits > 1 ? chip.multiprocessors / 11 : 0);
        int64_t turns = sn_divide_up(blocks, usable);
        int fitting = chip.shared_bytes / int(shape.shared_bytes(steps, chip) + 1024);
        int64_t waves = sn_divide_up(turns, std::clamp(fitting, 1, int(shape.occupancy)));
        return double(turns) * turn + double(waves) * wave + costs.launch;
    }
};

/* In the same unit. A block's time follows the bytes that it moves. */
double direct_time(const sn_cuda_gemm &gemm, const Chip &chip) {
    constexpr double per_byte = 0.06;
    constexpr double per_stage_in_wave = 600;
    constexpr double per_wave = 1400;
    constexpr int blocks_at_once = 4;
    const DirectSize size(gemm);
    double stages = double(sn_divide_up(gemm.input_channels, direct_depth / 2)) / 2;
    double bytes = stages * double(direct_stage_bytes(size.window, size.stride, size.columns)) +
                   2.0 * direct_side * direct_side * size.columns;
    int64_t turns = sn_divide_up(size.blocks, chip.multiprocessors);
    double wave = double(size.chunks) * per_stage_in_wave + per_wave;
    return double(turns) * bytes * per_byte + double(sn_divide_up(turns, blocks_at_once)) * wave;
}

/* The fastest configurations so far, in order. Of two that tie, the one offered earlier comes
 * first. */
struct Ranking {
    int *numbers;
    int capacity;
    int count = 0;
    double times[configuration_count];

    Ranking(int *configurations, int room) : numbers(configurations), capacity(room) {
    }

    /* What a configuration must beat to enter. */
    double limit() const {
        return count < capacity ? INFINITY : times[count - 1];
    }

    void offer(double time, int number) {
        if (time >= limit()) {
            return;
        }
        int place = count < capacity ? count++ : count - 1;
        for (; place > 0 && times[place - 1] > time; place--) {
            times[place] = times[place - 1];
            numbers[place] = numbers[place - 1];
        }
        times[place] = time;
        numbers[place] = number;
    }
};

/* Starts with the TMA shapes, which usually win and so let the others be dismissed early. */
template <int Turn = 0> void rank_shapes(const Judge &judge, Ranking &ranking) {
    constexpr int index = (first_tma_shape + Turn) % tile_shape_count;
    constexpr TileShape shape = tile_shapes[index];
    for (int split_bits = 0; split_bits <= most_split_bits && judge.feeds(shape); split_bits++) {
        const Estimate<index> estimate(judge, split_bits);
        if (estimate.at_full_load() >= ranking.limit()) {
            break; /* a wider split only adds work */
        }
        if (estimate.in_one_turn() < ranking.limit() && judge.allows(shape, split_bits)) {
            ranking.offer(estimate.time(), Configuration{index, split_bits}.number());
        }
    }
    if constexpr (Turn + 1 < tile_shape_count) {
        rank_shapes<Turn + 1>(judge, ranking);
    }
}

} // namespace

bool can_solve(const sn_cuda_gemm &gemm, Configuration configuration) {
    if (configuration.number() == direct_configuration) {
        return has_known_dtypes(gemm) && Judge(gemm).allows_direct;
    }
    if (configuration.number() == patch_configuration) {
        return has_known_dtypes(gemm) && Judge(gemm).patch_time < INFINITY;
    }
    return configuration.number() >= 0 && configuration.shape < tile_shape_count &&
           has_known_dtypes(gemm) &&
           Judge(gemm).allows(tile_shapes[configuration.shape], configuration.split_bits);
}

int sn_cuda_gemm_configurations(const sn_cuda_gemm *gemm, int *configurations, int capacity) {
    Ranking ranking(configurations, capacity);
    if (capacity > 0 && has_known_dtypes(*gemm)) {
        const Judge judge(*gemm);
        double results = double(judge.size.rows * judge.size.columns) / judge.chip.multiprocessors;
        double chain_time = judge.has_chain ? results * chained_result + second_launch : 0;
        if (judge.allows_direct) {
            ranking.offer(direct_time(*gemm, judge.chip) + chain_time, direct_configuration);
        }
        ranking.offer(judge.patch_time + chain_time, patch_configuration);
        rank_shapes(judge, ranking);
    }
    return ranking.count;
}

sn_cuda_gemm_name sn_cuda_name_gemm(int number) {
    sn_cuda_gemm_name name = {"unknown"};
    if (number == direct_configuration) {
        return {"direct"};
    }
    if (number == patch_configuration) {
        return {"patches"};
    }
    if (number >= 0 && number < direct_configuration) {
        const Configuration configuration = Configuration::from_number(number);
        const TileShape &shape = tile_shapes[configuration.shape];
        const char *const mainloops[] = {"", " ragged", " bulk", " resident"};
        snprintf(name.chars, sizeof name.chars, "%dx%d/%d%s", shape.rows, shape.columns,
                 1 << configuration.split_bits, mainloops[int(shape.mainloop)]);
    }
    return name;
}
