/* The first elements of each row in order, and TopK.
 *
 * A block takes a stretch of a row, finds its best by radix selection, and sorts them into a run.
 * Runs are then merged eight at a time, and cut off at the number to keep. */
#include <utility>

#include "backend/cuda/select/records.cuh"
#include "backend/cuda/select/top_k.h"

namespace {

constexpr int longest_sort = 2 * most_threads;
constexpr int held_by_thread = 8;
constexpr int merged_together = 8;

/* The runs of a row. They lie one after another, and only the last may be short. */
struct Runs {
    int64_t span; /* the elements of the input that a run is drawn from */
    uint32_t count;
    uint32_t length;
    uint32_t total;

    static Runs over(const sn_cuda_selection &selection, int64_t span) {
        int64_t count = sn_divide_up(selection.length, span);
        int64_t last = SN_MIN(selection.length - (count - 1) * span, selection.keep);
        int64_t length = SN_MIN(span, selection.keep);
        return {span, uint32_t(count), uint32_t(length), uint32_t((count - 1) * length + last)};
    }

    static Runs first(const sn_cuda_selection &selection) {
        bool selects = selection.keep <= longest_sort;
        return over(selection, selects ? held_by_thread * most_threads : longest_sort);
    }

    __device__ uint32_t length_of(uint32_t run) const {
        return min(length, total - run * length);
    }
};

/* Within a block a record's index counts from the start of the stretch, in these bits, so that
 * selection has fewer digits to go through. */
constexpr int index_shift = 16;

__device__ uint64_t load_record(const sn_cuda_selection &selection, int64_t at, uint32_t index) {
    uint32_t key = 0;
    if (sn_holds_reals(&selection.input)) {
        auto value = float(sn_load_real(&selection.input, at));
        if (selection.filters && !sn_score_passes(&selection.rule, value)) {
            return no_record;
        }
        key = sn_key_of_float(value);
    } else {
        key = uint32_t(sn_load_int(&selection.input, at));
        key ^= selection.input.dtype == SNUG_UINT32 ? 0 : 0x80000000U;
    }
    return uint64_t(selection.descending ? ~key : key) << 32 | index << index_shift;
}

__global__ void __launch_bounds__(most_threads)
    first_runs_kernel(const __grid_constant__ sn_cuda_selection selection, const Runs runs,
                      uint64_t *to) {
    __shared__ uint64_t chosen[longest_sort];
    __shared__ uint32_t chosen_count;
    uint32_t row = blockIdx.x / runs.count;
    uint32_t run = blockIdx.x % runs.count;
    int64_t start = run * runs.span;
    auto present = uint32_t(SN_MIN(runs.span, selection.length - start));
    uint32_t wanted = runs.length_of(run);
    int last = selection.input.rank - 1;
    int64_t stride = selection.input.strides[last];
    int64_t at = locate_leading(selection.input, last, row) + start * stride;
    if (threadIdx.x == 0) {
        chosen_count = 0;
    }
    await_inputs();
    uint64_t records[held_by_thread];
#pragma unroll
    for (int i = 0; i < held_by_thread; i++) {
        uint32_t index = i * blockDim.x + threadIdx.x;
        records[i] =
            index < present ? load_record(selection, at + index * stride, index) : no_record;
    }
    __syncthreads();
    auto visit = [&](auto take) {
#pragma unroll
        for (uint64_t record : records) {
            take(record);
        }
    };
    /* Sorting a few more costs nothing below the next power of two, and may save some digits. */
    uint32_t room = max(1U << (32 - __clz(int(wanted - 1))), 2U * warp_threads);
    uint64_t bound = room < present ? select_bound(wanted, room - wanted, visit) : no_record;
#pragma unroll
    for (uint64_t record : records) {
        if (record <= bound && record != no_record) {
            uint64_t index = start + (uint32_t(record) >> index_shift);
            chosen[atomicAdd(&chosen_count, 1)] = record >> 32 << 32 | index;
        }
    }
    __syncthreads();
    uint32_t count = chosen_count;
    sort_in_block(chosen, count);
    to += row * runs.total + run * runs.length;
    for (uint32_t i = threadIdx.x; i < wanted; i += blockDim.x) {
        to[i] = i < count ? chosen[i] : no_record;
    }
}

/* The records of a run that go before one from another run. Only filtered records are equal. */
__device__ uint32_t count_before(const uint64_t *run, uint32_t length, uint64_t record,
                                 bool wins_ties) {
    uint32_t low = 0;
    while (low < length) {
        uint32_t middle = (low + length) / 2;
        uint64_t rival = run[middle];
        if (rival < record || (wins_ties && rival == record)) {
            low = middle + 1;
        } else {
            length = middle;
        }
    }
    return low;
}

/* A record has a thread for each run of its group, which counts the records before it there. */
__global__ void __launch_bounds__(block_threads)
    merge_kernel(const uint64_t *from, const Runs runs, uint64_t *to, const Runs merged,
                 uint32_t items) {
    uint32_t item = blockIdx.x * (block_threads / merged_together) + threadIdx.x / merged_together;
    uint32_t row = item / runs.total;
    uint32_t own = item % runs.total / runs.length;
    uint32_t group = own / merged_together;
    uint32_t other = group * merged_together + threadIdx.x % merged_together;
    await_inputs();
    uint64_t record = item < items ? from[item] : no_record;
    uint32_t place = 0;
    if (other == own) {
        place = item % runs.total % runs.length;
    } else if (item < items && other < runs.count) {
        const uint64_t *run = from + row * runs.total + other * runs.length;
        place = count_before(run, runs.length_of(other), record, other < own);
    }
    for (int distance = 1; distance < merged_together; distance *= 2) {
        place += __shfl_xor_sync(~0U, place, distance);
    }
    if (item < items && other == own && place < merged.length) {
        to[row * merged.total + group * merged.length + place] = record;
    }
}

__global__ void __launch_bounds__(block_threads)
    write_top_kernel(const __grid_constant__ sn_top_k_args args, const uint64_t *records,
                     uint32_t items) {
    uint32_t item = thread_item();
    int last = args.input.rank - 1;
    int64_t row = locate_leading(args.input, last, item / uint32_t(args.values.dims[last]));
    await_inputs();
    if (item >= items) {
        return;
    }
    auto index = uint32_t(records[item]);
    sn_move(&args.values, locate_leading(args.values, last + 1, item), &args.input,
            row + index * args.input.strides[last]);
    if (args.indices.dtype != SNUG_DTYPE_NONE) {
        static_cast<int64_t *>(args.indices.data)[locate_leading(args.indices, last + 1, item)] =
            index;
    }
}

} // namespace

size_t sn_cuda_selection_bytes(const sn_cuda_selection *selection) {
    const Runs runs = Runs::first(*selection);
    return size_t(selection->rows) * runs.total * sizeof(uint64_t) * (runs.count > 1 ? 2 : 1);
}

snug_status sn_cuda_select_top(snug_stream stream, const sn_cuda_selection *selection,
                               void *workspace, const uint64_t **records) {
    Runs runs = Runs::first(*selection);
    auto *from = static_cast<uint64_t *>(workspace);
    uint64_t *to = from + selection->rows * runs.total;
    int64_t to_hold = sn_divide_up(SN_MIN(runs.span, selection->length), held_by_thread);
    int64_t to_sort = (int64_t(1) << bits_to_hold(runs.length)) / 2;
    auto threads = unsigned(sn_round_up(size_t(SN_MAX(to_hold, to_sort)), warp_threads));
    Grid grid = {dim3(unsigned(selection->rows * runs.count)), dim3(threads)};
    SN_TRY(launch(first_runs_kernel, grid, stream, *selection, runs, from));
    while (runs.count > 1) {
        const Runs merged = Runs::over(*selection, runs.span * merged_together);
        auto items = uint32_t(selection->rows * runs.total);
        grid = {dim3(unsigned(sn_divide_up(items, block_threads / merged_together))),
                dim3(block_threads)};
        const uint64_t *source = from;
        SN_TRY(launch(merge_kernel, grid, stream, source, runs, to, merged, items));
        std::swap(from, to);
        runs = merged;
    }
    *records = from;
    return SNUG_OK;
}

snug_status sn_cuda_top_k(snug_stream stream, const sn_cuda_selection *selection,
                          const sn_top_k_args *args, void *workspace) {
    const uint64_t *records = nullptr;
    SN_TRY(sn_cuda_select_top(stream, selection, workspace, &records));
    auto items = uint32_t(selection->rows * selection->keep);
    return launch(write_top_kernel, grid_over(items), stream, *args, records, items);
}
