/* GreedyNms. A block takes a row's list of candidates, and goes through it a chunk at a time: it
 * selects the best that remain, drops those that the kept ones suppress, and sorts and decides on
 * the others, until the output is full. So it seldom sorts more than a few hundred.
 *
 * The block lists a short row's candidates itself. For a long row, two launches of many blocks make
 * a list that is short however many scores pass. The first deals the pairs out to groups and finds
 * each group's best. If n groups have a record within some bound, so do the row's n best, and the
 * second lists only the records within such a bound. The list's order depends on timing, but the
 * records are distinct, so nothing else does. */
#include "backend/cuda/common/vector_types.cuh"
#include "backend/cuda/select/greedy_nms.h"
#include "backend/cuda/select/records.cuh"

namespace {

/* A prime, so that neighbouring boxes, and the scores of one class, go to different groups. */
constexpr uint32_t groups = 8191;
constexpr uint32_t longest_short_row = 2 * groups;
constexpr uint32_t group_blocks = (groups + warp_threads - 1) / warp_threads;
constexpr int loaded_together = 8;
constexpr uint32_t longest_chunk = most_threads;
constexpr int most_kept_in_shared = 512;
constexpr int block_warps = most_threads / warp_threads;

static_assert(groups <= loaded_together * most_threads, "a block holds every group's best");
static_assert(block_warps == warp_threads, "a warp stands for each of a warp's candidates");

/* Each array has a part for each row. */
struct Job {
    sn_greedy_nms_args args;
    sn_divisor inner; /* of a row's two axes, the size of that with the shorter stride */
    bool classes_are_inner;
    uint32_t room; /* for the candidates that a row keeps */
    uint64_t *lists;
    uint64_t *group_bests; /* null for short rows */
    sn_nms_candidate *kept;
    uint32_t *list_lengths;
};

/* A row's records, in the order in which their scores lie in memory. */
template <typename T> struct Row {
    const Job &job;
    const T *scores;
    uint32_t first_label;

    __device__ Row(const Job &job, uint32_t row) : job(job) {
        const sn_tensor &tensor = job.args.scores;
        const sn_nms_pair first = sn_nms_pair_at(&job.args, row, 0);
        scores = static_cast<const T *>(tensor.data) + first.picture * tensor.strides[0];
        first_label = first.label;
    }

    __device__ uint64_t record(uint32_t position, bool is_wanted = true) const {
        const sn_greedy_nms_args &args = job.args;
        bool exists = is_wanted && position < uint32_t(args.length);
        uint32_t outer = exists ? position : 0;
        uint32_t inner = peel(outer, job.inner);
        uint32_t number = job.classes_are_inner ? outer : inner;
        uint32_t label = first_label + (job.classes_are_inner ? inner : outer);
        auto score =
            float(scores[number * args.scores.strides[1] + label * args.scores.strides[2]]);
        uint32_t place = args.by_class ? number : number * uint32_t(args.scores.dims[2]) + label;
        return exists ? sn_nms_record(&args, score, label, place) : no_record;
    }

    /* Calls `take` with the records at `first` and at every `step` after it. */
    template <typename Take> __device__ void visit(uint32_t first, uint32_t step, Take take) const {
        for (; first < uint32_t(job.args.length); first += loaded_together * step) {
            uint64_t records[loaded_together];
#pragma unroll
            for (int i = 0; i < loaded_together; i++) {
                records[i] = record(first + i * step);
            }
#pragma unroll
            for (uint64_t found : records) {
                take(found);
            }
        }
    }
};

__device__ void add_to_list(uint64_t record, uint64_t bound, uint64_t *list, uint32_t *length) {
    if (record <= bound && record != no_record) {
        list[atomicAdd(length, 1)] = record;
    }
}

/* A block takes a group for each lane, and its warps share their pairs out. */
template <typename T>
__global__ void __launch_bounds__(block_threads)
    group_bests_kernel(const __grid_constant__ Job job) {
    constexpr int warps = block_threads / warp_threads;
    __shared__ uint64_t bests[warps][warp_threads];
    const uint32_t row = blockIdx.x / group_blocks;
    const uint32_t warp = threadIdx.x / warp_threads;
    const uint32_t lane = threadIdx.x % warp_threads;
    const uint32_t group = blockIdx.x % group_blocks * warp_threads + lane;
    const Row<T> pairs(job, row);
    await_inputs();
    uint64_t best = no_record;
    pairs.visit(group + warp * groups, warps * groups,
                [&](uint64_t record) { best = SN_MIN(best, record); });
    bests[warp][lane] = best;
    __syncthreads();
    if (warp == 0 && group < groups) {
        for (int other = 1; other < warps; other++) {
            best = SN_MIN(best, bests[other][lane]);
        }
        job.group_bests[size_t(row) * groups + group] = best;
    }
    if (warp == 0 && group == 0) {
        job.list_lengths[row] = 0;
    }
}

/* Every block of a row finds the same bound, and reads only the groups whose best is within it. */
template <typename T>
__global__ void __launch_bounds__(most_threads) list_kernel(const __grid_constant__ Job job) {
    const uint32_t row = blockIdx.x;
    const Row<T> pairs(job, row);
    await_inputs();
    uint64_t bests[loaded_together];
#pragma unroll
    for (int i = 0; i < loaded_together; i++) {
        uint32_t group = i * most_threads + threadIdx.x;
        bests[i] = group < groups ? job.group_bests[size_t(row) * groups + group] : no_record;
    }
    uint32_t occupied = 0;
#pragma unroll
    for (uint64_t best : bests) {
        occupied += __syncthreads_count(best != no_record);
    }
    auto wanted = uint32_t(job.args.considered);
    uint64_t bound = no_record;
    if (occupied > wanted) {
        bound = select_bound(wanted, wanted / 8, [&](auto take) {
#pragma unroll
            for (uint64_t best : bests) {
                take(best);
            }
        });
    }
    uint32_t wanted_groups = 0;
    UNROLLED_FOR(i, loaded_together) {
        wanted_groups |= uint32_t(bests[i] <= bound && bests[i] != no_record) << i;
    }
    for (uint32_t first = blockIdx.y * groups;
         wanted_groups != 0 && first < uint32_t(job.args.length); first += gridDim.y * groups) {
        uint64_t records[loaded_together];
        UNROLLED_FOR(i, loaded_together) {
            records[i] =
                pairs.record(first + i * most_threads + threadIdx.x, wanted_groups >> i & 1);
        }
        UNROLLED_FOR(i, loaded_together) {
            add_to_list(records[i], bound, job.lists + row * job.args.length,
                        &job.list_lengths[row]);
        }
    }
}

/* Copies the list's next best records, from `least` on, to `chunk` in any order, and gives their
 * count: from `fewest` to `most`. There are `remaining` from `least` on. Moves `least` past them.
 */
__device__ uint32_t next_chunk(const uint64_t *list, uint32_t length, uint32_t remaining,
                               uint32_t fewest, uint32_t most, uint64_t &least, uint64_t *chunk) {
    __shared__ uint32_t count;
    auto visit = [&](auto take) {
        for (uint32_t first = threadIdx.x; first < length;
             first += loaded_together * most_threads) {
            uint64_t records[loaded_together];
#pragma unroll
            for (int i = 0; i < loaded_together; i++) {
                uint32_t at = first + i * most_threads;
                records[i] = at < length ? list[at] : no_record;
            }
#pragma unroll
            for (uint64_t record : records) {
                if (record >= least && record != no_record) {
                    take(record);
                }
            }
        }
    };
    if (threadIdx.x == 0) {
        count = 0;
    }
    __syncthreads();
    uint64_t bound = remaining > most ? select_bound(fewest, most - fewest, visit) : no_record;
    visit([&](uint64_t record) {
        if (record <= bound) {
            chunk[atomicAdd(&count, 1)] = record;
        }
    });
    __syncthreads();
    least = bound + 1;
    return count;
}

/* Puts the candidates of the chunk that no kept one suppresses in order, and gives their count.
 * Each finds its place by counting those before it. */
__device__ uint32_t sort_survivors(const Job &job, uint64_t *chunk, uint32_t size,
                                   const sn_nms_candidate *kept, uint32_t count,
                                   sn_nms_candidate *sorted) {
    __shared__ uint32_t survivors;
    bool survives = threadIdx.x < size;
    const uint64_t record = survives ? chunk[threadIdx.x] : no_record;
    if (threadIdx.x == 0) {
        survivors = 0;
    }
    __syncthreads();
    sn_nms_candidate own = {};
    if (survives) {
        own = sn_load_candidate(&job.args, blockIdx.x, record);
    }
    for (uint32_t rank = 0; survives && rank < count; rank++) {
        survives = !sn_suppresses(&job.args, &kept[rank], &own);
    }
    if (survives) {
        chunk[atomicAdd(&survivors, 1)] = record;
    }
    __syncthreads();
    const uint32_t total = survivors;
    if (survives) {
        uint32_t place = 0;
#pragma unroll 8
        for (uint32_t other = 0; other < total; other++) {
            place += chunk[other] < record;
        }
        sorted[place] = own;
    }
    __syncthreads();
    return total;
}

/* Decides on a candidate for each lane, of which the first `present` exist, and gives the new count
 * of those kept. Each warp compares them with its share of those kept from `unseen` on, and with
 * one of their own. The first warp then goes down the survivors. */
__device__ uint32_t suppress_some(const Job &job, const sn_nms_candidate *candidates,
                                  uint32_t present, sn_nms_candidate *kept, uint32_t unseen,
                                  uint32_t count) {
    __shared__ uint32_t struck_by_kept[block_warps];
    __shared__ uint32_t struck_by_candidate[block_warps];
    __shared__ uint32_t new_count;
    const uint32_t warp = threadIdx.x / warp_threads;
    const uint32_t lane = threadIdx.x % warp_threads;
    const sn_nms_candidate own = candidates[min(lane, present - 1)];
    bool is_struck = lane >= present;
    for (uint32_t rank = unseen + warp; rank < count; rank += block_warps) {
        is_struck |= sn_suppresses(&job.args, &kept[rank], &own);
    }
    bool loses = warp < min(lane, present) && sn_suppresses(&job.args, &candidates[warp], &own);
    struck_by_kept[warp] = __ballot_sync(~0U, is_struck);
    struck_by_candidate[warp] = __ballot_sync(~0U, loses);
    __syncthreads();
    if (warp == 0) {
        uint32_t struck = struck_by_kept[lane];
        for (int distance = 1; distance < warp_threads; distance *= 2) {
            struck |= __shfl_xor_sync(~0U, struck, distance);
        }
        uint32_t strikers = __ballot_sync(~0U, struck_by_candidate[lane] != 0);
        while ((strikers &= ~struck) != 0) {
            struck |= struck_by_candidate[__ffs(int(strikers)) - 1];
            strikers &= strikers - 1;
        }
        uint32_t rank = count + __popc(~struck & ((1U << lane) - 1));
        if ((struck >> lane & 1) == 0 && rank < job.room) {
            kept[rank] = own;
        }
        new_count = min(count + __popc(~struck), job.room);
    }
    __syncthreads();
    return new_count;
}

template <typename T>
__global__ void __launch_bounds__(most_threads) suppress_kernel(const __grid_constant__ Job job) {
    __shared__ uint64_t chunk[longest_chunk];
    __shared__ sn_nms_candidate candidates[longest_chunk];
    __shared__ sn_nms_candidate few_kept[most_kept_in_shared];
    __shared__ uint32_t listed;
    const sn_greedy_nms_args &args = job.args;
    const uint32_t row = blockIdx.x;
    uint64_t *list = job.lists + row * args.length;
    sn_nms_candidate *kept =
        job.room <= most_kept_in_shared ? few_kept : job.kept + size_t(row) * job.room;
    await_inputs();
    if (threadIdx.x == 0) {
        listed = job.group_bests != nullptr ? job.list_lengths[row] : 0;
    }
    __syncthreads();
    if (job.group_bests == nullptr) {
        Row<T>(job, row).visit(threadIdx.x, most_threads, [&](uint64_t record) {
            add_to_list(record, no_record, list, &listed);
        });
        __syncthreads();
    }
    const uint32_t length = listed;
    const uint32_t considered = min(length, uint32_t(args.considered));
    uint32_t count = 0;
    uint64_t least = 0;
    for (uint32_t done = 0; done < considered && count < job.room;) {
        uint32_t most = min(done == 0 ? longest_chunk / 2 : longest_chunk, considered - done);
        uint32_t fewest = most == considered - done ? most : most - most / 4;
        uint32_t size = next_chunk(list, length, length - done, fewest, most, least, chunk);
        done += size;
        size = sort_survivors(job, chunk, size, kept, count, candidates);
        const uint32_t unseen = count;
        for (uint32_t first = 0; first < size && count < job.room; first += warp_threads) {
            uint32_t present = min(size - first, uint32_t(warp_threads));
            count = suppress_some(job, candidates + first, present, kept, unseen, count);
        }
    }
    for (int64_t rank = threadIdx.x; rank < args.limit; rank += most_threads) {
        sn_nms_report(&args, row, rank, kept, count);
    }
}

/* Lays the workspace out, and gives its size. */
size_t describe(const sn_greedy_nms_args &args, Job &job) {
    const sn_tensor &scores = args.scores;
    job.args = args;
    job.classes_are_inner = args.by_class || scores.strides[2] <= scores.strides[1];
    job.inner = sn_divisor_of(args.by_class ? 1 : scores.dims[job.classes_are_inner ? 2 : 1]);
    job.room = uint32_t(SN_MIN(args.limit, args.considered));
    size_t size = 0;
    auto take = [&](auto *&array, size_t each) {
        auto address = reinterpret_cast<uintptr_t>(args.workspace) + size;
        array = each > 0 ? reinterpret_cast<decltype(+array)>(address) : nullptr;
        size += size_t(args.rows) * each * sizeof *array;
    };
    take(job.lists, size_t(args.length));
    take(job.group_bests, args.length > longest_short_row ? groups : 0);
    take(job.kept, job.room > most_kept_in_shared ? job.room : 0);
    take(job.list_lengths, 1);
    return size;
}

} // namespace

size_t sn_cuda_greedy_nms_bytes(const sn_greedy_nms_args *args) {
    Job job;
    return describe(*args, job);
}

snug_status sn_cuda_greedy_nms(snug_stream stream, const sn_greedy_nms_args *args) {
    Job job;
    describe(*args, job);
    auto rows = uint32_t(args->rows);
    return with_real(args->scores.dtype, [&](auto real) {
        using T = decltype(real);
        if (job.group_bests != nullptr) {
            Grid grid = {dim3(rows * group_blocks), dim3(block_threads)};
            SN_TRY(launch(group_bests_kernel<T>, grid, stream, job));
            int64_t blocks = SN_MIN(sn_divide_up(args->length, groups),
                                    SN_MAX(current_chip().multiprocessors / args->rows, 1));
            grid = {dim3(rows, uint32_t(blocks)), dim3(most_threads)};
            SN_TRY(launch(list_kernel<T>, grid, stream, job));
        }
        return launch(suppress_kernel<T>, Grid{dim3(rows), dim3(most_threads)}, stream, job);
    });
}
