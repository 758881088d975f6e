/* A block keeps all the layers' filters, and takes 128 rows at a time. One team computes the wide
 * result, tile by tile. While a tile waits in its slot to be stored, the other team adds its
 * product with the narrowing filters to its own sums. So the wide tensor is not read back.
 * That team's second warpgroup may instead fill the slots with the shortcut's result. */
#include "backend/cuda/quantized/b2b_bytes.h"

#include <algorithm>

#include "backend/cuda/quantized/staged_epilogue.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

/* Of a slot, and of a tile's filters for one step. */
constexpr int tile_bytes = tile_rows * box_bytes;

constexpr int group_warps = team_warps / 2;
constexpr int most_wide_columns = 512;
constexpr int most_input_stages = 2;
constexpr int least_slots = 3;
constexpr int most_wide_slots = 6;

struct B2bLayer : sn_cuda_byte_layer {
    CUtensorMap input_map, weights_map, output_map;
    FoldedEpilogue epilogue;
    uint32_t input_layout;
    int input_offset; /* in a stage */
    int filters_offset;
    int first_term;
};

struct B2bByteJob {
    B2bLayer layers[SN_B2B_LAYERS];
    CUtensorMap residual_map;
    int first;
    int row_tiles, column_tiles;
    int narrowing_warps;
    int ring; /* its stages */
    int stage_bytes;
    int slots;
    int slots_offset, terms_offset;
};

/* Shared memory holds these, the slot of the narrow result, the filters, the ring of inputs, the
 * slots of the wide result, and the columns' terms. */
template <typename Signal> struct B2bBarriers {
    Signal filters_arrived;
    Signal filled[most_input_stages], emptied[most_input_stages];
    Signal prepared[most_wide_slots], written[most_wide_slots], vacated[most_wide_slots];
    Signal narrow_written, narrow_stored;
};

constexpr int narrow_offset = 1024;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <sn_code_format Format> struct B2bBlock {
    using Sums = ByteSum<Format>[tile_rows / 8][4];

    const B2bByteJob &job;
    B2bBarriers<Barrier> &barriers = *shared_memory<B2bBarriers<Barrier>>();
    char *memory = shared_memory<char>();

    __device__ bool has_shortcut() const {
        return job.first == SN_SHORTCUT_LAYER;
    }

    __device__ Affine *terms_of(const B2bLayer &layer) const {
        return reinterpret_cast<Affine *>(memory + job.terms_offset) + layer.first_term;
    }

    __device__ int slot_at(RingCursor at) const {
        return job.slots_offset + at.stage * tile_bytes;
    }

    /* Calls `visit` with the first row of each of this block's tiles. */
    template <typename Visit> __device__ void for_each_row(Visit visit) const {
#pragma unroll 1
        for (int tile = int(blockIdx.x); tile < job.row_tiles; tile += int(gridDim.x)) {
            bool is_reversed = job.layers[SN_WIDENING_LAYER].is_reversed;
            visit((is_reversed ? job.row_tiles - 1 - tile : tile) * tile_rows);
        }
    }

    /* Calls `visit` with each tile's place along the wide columns, and advances `slot`. */
    template <typename Visit> __device__ void for_each_column(RingCursor &slot, Visit visit) const {
#pragma unroll 1
        for (int across = 0; across < job.column_tiles; across++, slot.advance(job.slots)) {
            visit(across);
        }
    }

    __device__ void set_up_barriers() const {
        barriers.filters_arrived.set_up(1);
        UNROLLED_FOR(stage, most_input_stages) {
            barriers.filled[stage].set_up(1);
            barriers.emptied[stage].set_up(team_warps + (has_shortcut() ? group_warps : 0));
        }
        UNROLLED_FOR(slot, most_wide_slots) {
            barriers.prepared[slot].set_up(has_shortcut() ? group_warps : 1);
            barriers.written[slot].set_up(team_warps);
            barriers.vacated[slot].set_up(1 + job.narrowing_warps);
        }
        barriers.narrow_written.set_up(job.narrowing_warps);
        barriers.narrow_stored.set_up(1);
        publish_barriers();
    }

    __device__ void start_filters() const {
        barriers.filters_arrived.arrive_and_announce((SN_B2B_LAYERS - job.first) *
                                                     job.column_tiles * tile_bytes);
#pragma unroll 1
        for (int index = job.first; index < SN_B2B_LAYERS; index++) {
            const B2bLayer &layer = job.layers[index];
            bool narrows = index == SN_NARROWING_LAYER;
#pragma unroll 1
            for (int across = 0; across < job.column_tiles; across++) {
                int wide = across * widest_tile;
                start_paired_filters(memory + layer.filters_offset + across * tile_bytes,
                                     layer.weights_map, barriers.filters_arrived,
                                     narrows ? wide : 0, narrows ? 0 : wide);
            }
        }
    }

    __device__ void find_terms() const {
        static_assert(most_wide_columns <= persistent_threads);
        UNROLLED_FOR(index, SN_B2B_LAYERS) {
            const B2bLayer &layer = job.layers[index];
            if (index >= job.first && int(threadIdx.x) < max(layer.columns, widest_tile)) {
                terms_of(layer)[threadIdx.x] =
                    column_terms(layer, layer.epilogue.first, int(threadIdx.x));
            }
        }
    }

    /* One thread does each of the next four jobs. */

    __device__ void fetch_inputs() const {
        RingCursor at;
        for_each_row([&](int row) {
            if (job.ring == 1) {
                prefetch_box(job.layers[SN_WIDENING_LAYER].input_map, 0, row);
            }
            barriers.emptied[at.stage].await(at.lap - 1);
            barriers.filled[at.stage].arrive_and_announce(job.stage_bytes);
#pragma unroll 1
            for (int index = job.first; index < SN_NARROWING_LAYER; index++) {
                const B2bLayer &layer = job.layers[index];
                start_box(memory + layer.input_offset + at.stage * job.stage_bytes, layer.input_map,
                          barriers.filled[at.stage], 0, row);
            }
            at.advance(job.ring);
        });
    }

    __device__ void prepare_slots() const {
        bool has_residual = job.layers[SN_WIDENING_LAYER].residual.data != nullptr;
        RingCursor slot;
        for_each_row([&](int row) {
            for_each_column(slot, [&](int across) {
                Barrier &prepared = barriers.prepared[slot.stage];
                barriers.vacated[slot.stage].await(slot.lap - 1);
                prepared.arrive_and_announce(has_residual ? tile_bytes : 0);
                if (has_residual) {
                    start_box(memory + slot_at(slot), job.residual_map, prepared,
                              across * widest_tile, row);
                }
            });
        });
    }

    __device__ void store_wide() const {
        RingCursor slot;
        for_each_row([&](int row) {
            for_each_column(slot, [&](int across) {
                barriers.written[slot.stage].await(slot.lap);
                start_storing_box(job.layers[SN_WIDENING_LAYER].output_map, memory + slot_at(slot),
                                  across * widest_tile, row);
                await_stored_boxes();
                barriers.vacated[slot.stage].arrive();
            });
        });
    }

    __device__ void store_narrow() const {
        int turn = 0;
        for_each_row([&](int row) {
            barriers.narrow_written.await(turn++);
            start_storing_box(job.layers[SN_NARROWING_LAYER].output_map, memory + narrow_offset, 0,
                              row);
            await_stored_boxes();
            barriers.narrow_stored.arrive();
        });
    }

    __device__ void multiply(Sums &sums, const B2bLayer &layer, int warp, int across,
                             int input_offset) const {
        int filters =
            layer.filters_offset + across * tile_bytes + warp / 4 * group_columns * box_bytes;
        pin(sums);
        start_slices<Format, true>(
            sums, layer.input_layout, min(layer.channels, box_bytes) / slice_bytes,
            locate_rows(memory + input_offset), {0, 2, 4, 6}, locate_rows(memory + filters));
        finish_warpgroup(sums);
    }

    __device__ __forceinline__ void finish(const Sums &sums, const B2bLayer &layer, int warp,
                                           int across, int slot) const {
        __syncwarp();
        finish_sums<Format, true>(
            layer.epilogue, sums,
            {slot, 0, warp * warp_columns, terms_of(layer) + across * widest_tile});
    }

    /* One warpgroup takes both halves of the columns. */
    __device__ void add_shortcut(int first_warp) const {
        const B2bLayer &layer = job.layers[SN_SHORTCUT_LAYER];
        RingCursor at;
        RingCursor slot;
        for_each_row([&](int) {
            barriers.filled[at.stage].await(at.lap);
            for_each_column(slot, [&](int across) {
#pragma unroll 1
                for (int warp = first_warp; warp < team_warps; warp += group_warps) {
                    Sums sums = {};
                    multiply(sums, layer, warp, across,
                             layer.input_offset + at.stage * job.stage_bytes);
                    barriers.vacated[slot.stage].await(slot.lap - 1);
                    finish(sums, layer, warp, across, slot_at(slot));
                }
                __syncwarp();
                arrive_as_warp(barriers.prepared[slot.stage]);
            });
            arrive_as_warp(barriers.emptied[at.stage]);
            at.advance(job.ring);
        });
    }

    __device__ void widen(int warp) const {
        const B2bLayer &layer = job.layers[SN_WIDENING_LAYER];
        RingCursor at;
        RingCursor slot;
        for_each_row([&](int) {
            barriers.filled[at.stage].await(at.lap);
            for_each_column(slot, [&](int across) {
                Sums sums = {};
                multiply(sums, layer, warp, across,
                         layer.input_offset + at.stage * job.stage_bytes);
                if (across == job.column_tiles - 1) {
                    arrive_as_warp(barriers.emptied[at.stage]);
                }
                barriers.prepared[slot.stage].await(slot.lap);
                finish(sums, layer, warp, across, slot_at(slot));
                hand_over(barriers.written[slot.stage]);
            });
            at.advance(job.ring);
        });
    }

    __device__ void narrow(int warp) const {
        const B2bLayer &layer = job.layers[SN_NARROWING_LAYER];
        RingCursor slot;
        int turn = 0;
        for_each_row([&](int) {
            Sums sums = {};
            for_each_column(slot, [&](int across) {
                barriers.written[slot.stage].await(slot.lap);
                multiply(sums, layer, warp, across, slot_at(slot));
                arrive_as_warp(barriers.vacated[slot.stage]);
            });
            barriers.narrow_stored.await(turn++ - 1);
            finish(sums, layer, warp, 0, narrow_offset);
            hand_over(barriers.narrow_written);
        });
    }

    __device__ void serve(int role) const {
        if (role == 0) {
            fetch_inputs();
        } else if (role == 1) {
            store_wide();
        } else if (role == 2) {
            store_narrow();
        } else if (!has_shortcut()) {
            prepare_slots();
        }
    }

    __device__ void run() const {
        if (threadIdx.x == 0) {
            set_up_barriers();
            start_filters();
            prefetch_tensor_map(job.layers[SN_WIDENING_LAYER].input_map);
        }
        await_inputs();
        find_terms();
        __syncthreads();
        int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
        if (warp >= 2 * team_warps) {
            give_up_registers();
            if (leads_warp()) {
                serve(warp % 4);
            }
            return;
        }
        take_registers();
        barriers.filters_arrived.await(0);
        if (warp < team_warps) {
            widen(warp);
        } else if (warp - team_warps < job.narrowing_warps) {
            narrow(warp - team_warps);
        } else if (has_shortcut()) {
            add_shortcut(warp % group_warps);
        }
    }
};

#endif

template <sn_code_format Format>
__global__ void __launch_bounds__(persistent_threads, 1)
    b2b_bytes_kernel(const __grid_constant__ B2bByteJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    B2bBlock<Format>{job}.run();
#endif
}

/* Returns the bytes of shared memory. */
int arrange_b2b(const sn_cuda_byte_b2b &b2b, B2bByteJob &job) {
    job.first = b2b.first;
    job.column_tiles = b2b.layers[SN_WIDENING_LAYER].columns / widest_tile;
    int end = narrow_offset + tile_bytes;
    int terms = 0;
    for (int index = job.first; index < SN_B2B_LAYERS; index++) {
        job.layers[index].filters_offset = end;
        job.layers[index].first_term = terms;
        end += job.column_tiles * tile_bytes;
        terms += std::max(b2b.layers[index].columns, widest_tile);
    }
    for (int index = job.first; index < SN_NARROWING_LAYER; index++) {
        job.layers[index].input_offset = end + job.stage_bytes;
        job.stage_bytes += tile_rows * b2b.layers[index].channels;
    }
    int term_bytes = terms * int(sizeof(Affine));
    int room = current_chip().shared_bytes - end - term_bytes;
    job.ring =
        std::clamp((room - least_slots * tile_bytes) / job.stage_bytes, 1, most_input_stages);
    job.slots_offset = end + job.ring * job.stage_bytes;
    job.slots = std::min((room - job.ring * job.stage_bytes) / tile_bytes, most_wide_slots);
    job.terms_offset = job.slots_offset + job.slots * tile_bytes;
    return job.terms_offset + term_bytes;
}

bool can_run_b2b(const sn_cuda_byte_layer &layer, int index) {
    const ByteJob job = byte_job_of(layer);
    bool has_sizes = index == SN_NARROWING_LAYER
                         ? job.columns <= widest_tile
                         : (job.channels == 32 || job.channels == 64 || job.channels == 128) &&
                               job.columns % widest_tile == 0 && job.columns <= most_wide_columns;
    bool suits_residual =
        job.residual.data == nullptr || (index == SN_WIDENING_LAYER && job.residual_grid.is_used);
    return has_sizes && suits_residual && job.output_grid.is_used && is_flat(job.input) &&
           sn_cuda_byte_layer_workspace(&layer) == 0 && can_be_staged(job) &&
           tma_can_feed_bytes(job);
}

snug_status map_rows(CUtensorMap &map, const sn_cuda_pixels &pixels, int columns, int width) {
    const MappedTensor rows = mapped_rows(pixels, columns, width);
    return encode_tiled_map(map, rows, tile_rows);
}

snug_status describe_layer(const sn_cuda_byte_layer &given, int index, B2bLayer &layer) {
    const ByteJob job = byte_job_of(given);
    int width = std::min(job.channels, box_bytes);
    static_cast<sn_cuda_byte_layer &>(layer) = given;
    layer.epilogue = fold_epilogue(job);
    layer.input_layout = layout_of_rows(width, 8);
    if (index != SN_NARROWING_LAYER) {
        SN_TRY(map_rows(layer.input_map, job.input, job.channels, width));
    }
    if (index != SN_SHORTCUT_LAYER) {
        SN_TRY(map_rows(layer.output_map, job.output, job.columns, box_bytes));
    }
    return map_paired_filters(layer.weights_map, job, widest_tile);
}

} // namespace

bool sn_cuda_byte_b2b_pays(const sn_cuda_byte_b2b *b2b) {
    const sn_cuda_byte_layer &wide = b2b->layers[SN_WIDENING_LAYER];
    bool lacks_warps =
        b2b->first == SN_SHORTCUT_LAYER && b2b->layers[SN_NARROWING_LAYER].columns > group_columns;
    if (lacks_warps || wide.format == SN_FORMAT_FP8 ||
        sn_cuda_pixel_count(&wide.output) < tile_rows * current_chip().multiprocessors) {
        return false;
    }
    for (int index = b2b->first; index < SN_B2B_LAYERS; index++) {
        if (b2b->layers[index].format != wide.format || !can_run_b2b(b2b->layers[index], index)) {
            return false;
        }
    }
    B2bByteJob job = {};
    arrange_b2b(*b2b, job);
    return job.slots >= least_slots;
}

snug_status sn_cuda_run_byte_b2b(snug_stream stream, const sn_cuda_byte_b2b *b2b) {
    const sn_cuda_byte_layer &wide = b2b->layers[SN_WIDENING_LAYER];
    B2bByteJob job = {};
    int bytes = arrange_b2b(*b2b, job);
    job.row_tiles = int(sn_divide_up(sn_cuda_pixel_count(&wide.output), tile_rows));
    job.narrowing_warps =
        b2b->layers[SN_NARROWING_LAYER].columns > group_columns ? team_warps : group_warps;
    for (int index = job.first; index < SN_B2B_LAYERS; index++) {
        SN_TRY(describe_layer(b2b->layers[index], index, job.layers[index]));
    }
    if (wide.residual.data != nullptr && job.first != SN_SHORTCUT_LAYER) {
        SN_TRY(map_rows(job.residual_map, wide.residual, wide.columns, box_bytes));
    }
    const Grid grid = {dim3(std::min(job.row_tiles, sn_cuda_multiprocessors_of(stream))),
                       dim3(persistent_threads), size_t(bytes)};
    return launch(wide.format == SN_FORMAT_INT8 ? b2b_bytes_kernel<SN_FORMAT_INT8>
                                                : b2b_bytes_kernel<SN_FORMAT_UINT8>,
                  grid, stream, job);
}
