/* Which tiles can solve a GEMM, and how long each is likely to take. */
#include <stdio.h>

#include <algorithm>

#include "backend/cuda/gemm/tile.cuh"

namespace {

constexpr int configuration_count = tile_shape_count * (most_split_bits + 1);
constexpr int64_t most_groups = 65535;

/* Leaves room in an int for coordinates and offsets that overhang. */
constexpr int64_t largest_size = SN_CUDA_MAX_ITEMS / 2;

bool has_known_dtypes(const sn_cuda_gemm &gemm) {
    bool is_widened = gemm.dtype == SNUG_FLOAT32 && !gemm.has_residual;
    return (gemm.operand_dtype == SNUG_FLOAT32 || sn_dtype_is_half(gemm.operand_dtype)) &&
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

const Costs &costs_of(Mainloop mainloop) {
    if (mainloop == Mainloop::persistent) {
        return persistent_costs;
    }
    return mainloop == Mainloop::tma ? tma_costs : vector_costs;
}

/* Only the order of the results matters. */
double estimate(const sn_cuda_gemm &gemm, Configuration configuration) {
    const GemmSize size(gemm);
    const TileShape &shape = tile_shapes[configuration.shape];
    const Costs &costs = costs_of(shape.mainloop);
    const Chip chip = current_chip();
    int split = 1 << configuration.split_bits;
    int64_t steps =
        sn_divide_up(shape.mainloop >= Mainloop::tma ? size.tma_steps : size.steps, split);
    int64_t blocks = sn_divide_up(size.rows, shape.rows) *
                     sn_divide_up(size.columns, shape.columns) * gemm.groups * split;
    /* Large clusters leave some multiprocessors over. */
    int64_t turns =
        sn_divide_up(blocks, chip.multiprocessors - (split > 2 ? chip.multiprocessors / 11 : 0));
    int64_t fitting = chip.shared_bytes / int64_t(shape.shared_bytes(steps) + 1024);
    int64_t waves = sn_divide_up(turns, std::clamp<int64_t>(fitting, 1, shape.occupancy));
    double area = shape.rows * shape.columns;
    double turn = double(steps) * (shape.rows + shape.columns) * costs.row_in_step +
                  area * costs.result +
                  (split > 1 ? costs.split_turn + area * costs.split_result : 0);
    return double(turns) * turn +
           double(waves) * (double(steps) * costs.step_in_wave + costs.wave) + costs.launch;
}

} // namespace

bool can_solve(const sn_cuda_gemm &gemm, Configuration configuration) {
    if (configuration.number() < 0 || configuration.shape >= tile_shape_count ||
        !has_known_dtypes(gemm)) {
        return false;
    }
    const GemmSize size(gemm);
    const TileShape &shape = tile_shapes[configuration.shape];
    const Chip chip = current_chip();
    int split = 1 << configuration.split_bits;
    if ((shape.mainloop == Mainloop::persistent && split > 1) ||
        (shape.mainloop >= Mainloop::tma && !tma_can_feed(gemm, shape.mainloop))) {
        return false;
    }
    return size.rows > 0 && size.columns > 0 && size.steps >= split &&
           (split == 1 || chip.is_hopper) && is_small_enough(gemm, size) &&
           (shape.mainloop == Mainloop::ragged) !=
               (size.has_wide_operands && size.has_wide_output) &&
           shape.shared_bytes(sn_divide_up(size.steps, split)) <= size_t(chip.shared_bytes);
}

int sn_cuda_gemm_configurations(const sn_cuda_gemm *gemm, int *configurations, int capacity) {
    std::pair<double, int> ranked[configuration_count];
    int count = 0;
    for (int number = 0; number < configuration_count; number++) {
        const Configuration configuration = Configuration::from_number(number);
        if (can_solve(*gemm, configuration)) {
            ranked[count++] = {estimate(*gemm, configuration), number};
        }
    }
    std::sort(ranked, ranked + count);
    count = SN_MIN(count, capacity);
    for (int i = 0; i < count; i++) {
        configurations[i] = ranked[i].second;
    }
    return count;
}

sn_cuda_gemm_name sn_cuda_name_gemm(int number) {
    sn_cuda_gemm_name name = {"unknown"};
    if (number >= 0 && number < configuration_count) {
        const Configuration configuration = Configuration::from_number(number);
        const TileShape &shape = tile_shapes[configuration.shape];
        const char *const mainloops[] = {"", " ragged", " bulk", " resident"};
        snprintf(name.chars, sizeof name.chars, "%dx%d/%d%s", shape.rows, shape.columns,
                 1 << configuration.split_bits, mainloops[int(shape.mainloop)]);
    }
    return name;
}
