/* Two GEMMs back to back on Hopper.
 *
 * A warpgroup keeps 64 rows of the input in shared memory, and makes the hidden columns 64 at a
 * time. Each such chunk is activated in registers, and is at once the left operand of the second
 * GEMM, whose sums stay in registers too. The warpgroups of a block share the weights, which pass
 * through two rings of stages. Residuals and results pass through a ring of slots that each
 * warpgroup has to itself. One more warpgroup only drives the TMA unit: its first warp brings the
 * weights, and each other one serves a warpgroup.
 *
 * Where rows are few, the blocks of a cluster share out the chunks, and then add up their sums. */
#include "backend/cuda/fused/b2b_feed.cuh"
#include "backend/cuda/fused/cluster_sums.cuh"

extern "C" {
#include "backend/cuda/device/launch.h"
}

namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define ADD_PRODUCT_AS(type, columns, count, operands)                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type             \
                 " {" NAMES_##count "}, " operands ", 1, 1, 1, 0;"                                 \
                 : SUMS_##count(First)                                                             \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),                         \
                   "l"(right + First * 8 * box_bytes / 16)                                         \
                 : "memory")

#define ADD_PRODUCT(columns, count, operands)                                                      \
    if constexpr (std::is_same_v<T, __half>) {                                                     \
        ADD_PRODUCT_AS("f16", columns, count, operands);                                           \
    } else {                                                                                       \
        ADD_PRODUCT_AS("bf16", columns, count, operands);                                          \
    }                                                                                              \
    add_product<T, First + (columns) / 8>(sums, left, right)

/* Starts to add a product of depth 16, whose left operand is in registers, to the fragments from
 * `First` on. */
template <typename T, int First, int Fragments>
__device__ void add_product(float (&sums)[Fragments][4], const uint32_t (&left)[4],
                            uint64_t right) {
    if constexpr (Fragments - First >= 16) {
        ADD_PRODUCT(128, 64, "{%64, %65, %66, %67}, %68");
    } else if constexpr (Fragments - First >= 8) {
        ADD_PRODUCT(64, 32, "{%32, %33, %34, %35}, %36");
    } else if constexpr (Fragments - First == 4) {
        ADD_PRODUCT(32, 16, "{%16, %17, %18, %19}, %20");
    }
}

#undef ADD_PRODUCT
#undef ADD_PRODUCT_AS

/* A multiplying thread's view of its warpgroup's slots. */
struct Slots {
    Handshake *barriers;
    char *row; /* the one of the first slot that this thread names to move matrices */
    int count;
    RingCursor at = {};

    __device__ void await() const {
        barriers[at.stage].filled.await(at.lap);
    }

    __device__ char *slice_at(int slice) const {
        int lane = int(threadIdx.x) % warp_threads;
        return row + at.stage * b2b_box_bytes + ((2 * slice + lane / 16) ^ lane % 8) * 16;
    }

    template <typename T, int N> __device__ void add_to(Floats<N> &values) const {
        UNROLLED_FOR(slice, N / 8) {
            Words<T, 8> words;
            load_matrices<false>(words.elements, slice_at(slice));
            UNROLLED_FOR(element, 8) {
                values[8 * slice + element] += widen<T, 8>(words)[element];
            }
        }
    }

    template <int Slices> __device__ void store(const uint32_t (&words)[Slices][4]) {
        UNROLLED_FOR(slice, Slices) {
            store_matrices(slice_at(slice), words[slice]);
        }
    }

    __device__ void hand_over() {
        publish_stores();
        __syncwarp();
        barriers[at.stage].release(true);
        at.advance(count);
    }
};

template <typename T, int N>
__device__ void narrow_slices(uint32_t (&words)[N / 8][4], const Floats<N> &values) {
    UNROLLED_FOR(word, N / 2) {
        words[word / 4][word % 4] = narrow_pair<T>(values[2 * word], values[2 * word + 1]);
    }
}

/* A warpgroup that multiplies. */
template <typename T, int Width> struct B2bGroup : B2bPlace<Width> {
    static constexpr int fragments = Width / 8;
    using Hidden = float[b2b_chunk / 8][4];
    using B2bPlace<Width>::job;
    using B2bPlace<Width>::layout;
    using B2bPlace<Width>::header;
    using B2bPlace<Width>::chunks;
    using B2bPlace<Width>::final_terms;

    int group;
    int warp = int(threadIdx.x) / warp_threads % 4;
    int lane = int(threadIdx.x) % warp_threads;
    Slots slots = {header.slots[group],
                   this->slots_of(group) + (warp * b2b_warp_rows + lane % 16) * box_bytes,
                   layout.slots};
    uint64_t input = describe_rows(this->input_of(group));
    uint64_t weights[2] = {describe_rows(this->memory + layout.first_weights_at),
                           describe_rows(this->memory + layout.second_weights_at)};

    /* The depth goes in halves of a box, so that little of its padding is multiplied. */
    int halves = 2 * layout.shortcut_boxes + (job.first.depth + 31) / 32;
    RingCursor stage = {};

    template <int Count>
    __device__ void start_with_biases(float (&sums)[Count][4], const float *biases) const {
        UNROLLED_FOR(fragment, Count) {
            const Floats<2> pair = load<2>(biases + fragment * 8 + lane % 4 * 2);
            UNROLLED_FOR(part, 4) {
                sums[fragment][part] = pair[part % 2];
            }
        }
        pin(sums);
    }

    __device__ void await_weights(int layer, RingCursor at) const {
        header.weights[layer][at.stage].filled.await(this->weights_stay ? 0 : at.lap);
    }

    __device__ void start_first_gemm(Hidden &hidden, int chunk, RingCursor at) const {
        constexpr int box_vectors = b2b_box_bytes / 16;
        start_with_biases(hidden, this->hidden_biases() + chunk * b2b_chunk);
        uint64_t left = input;
        uint64_t right = weights[0] + uint32_t(at.stage * layout.boxes * box_vectors);
        await_weights(0, at);
        int half = 0;
#pragma unroll 1
        do {
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            multiply_slice<T>(hidden, left, right);
            multiply_slice<T>(hidden, left + 2, right + 2);
            asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
            uint32_t step = half % 2 == 0 ? 4 : box_vectors - 4;
            left += step;
            right += step;
        } while (++half < halves);
    }

    __device__ void start_second_gemm(float (&sums)[fragments][4],
                                      uint32_t (&hidden)[b2b_chunk / 16][4]) const {
        uint64_t right = weights[1] + uint32_t(stage.stage * (Width * box_bytes / 16));
        await_weights(1, stage);
        pin(hidden);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        UNROLLED_FOR(slice, b2b_chunk / 16) {
            add_product<T, 0>(sums, hidden[slice], right + 2 * slice);
        }
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    __device__ void finish_chunk(uint32_t (&words)[b2b_chunk / 16][4], const Hidden &hidden) {
        Floats<b2b_chunk / 2> values;
        UNROLLED_FOR(at, b2b_chunk / 2) {
            values[at] = hidden[at / 4][at % 4];
        }
        if (job.keeps_hidden) {
            slots.await();
        }
        if (job.first.residual.data != nullptr) {
            slots.template add_to<T>(values);
        }
        if (!HiddenActivations::apply<T>(values, job.first.activation)) {
            UNROLLED_FOR(at, b2b_chunk / 2) {
                values[at] = this->b2b.hidden_ramp.ramped(values[at]);
            }
        }
        narrow_slices<T>(words, values);
        if (job.keeps_hidden) {
            slots.store(words);
        }
    }

    __device__ void multiply_tile(float (&sums)[fragments][4]) {
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++, stage.advance(this->stages)) {
            Hidden hidden;
            start_first_gemm(hidden, chunk, stage);
            finish_warpgroup(hidden);
            header.weights[0][stage.stage].release(!this->weights_stay);
            header.inputs[group].release(chunk == chunks - 1);
            uint32_t words[b2b_chunk / 16][4];
            finish_chunk(words, hidden);
            start_second_gemm(sums, words);
            if (job.keeps_hidden) {
                slots.hand_over();
            }
            finish_warpgroup(sums);
            pin(words);
            header.weights[1][stage.stage].release(!this->weights_stay);
        }
    }

    /* The second layer's epilogue on the sums of some fragments. */
    template <int N, typename ColumnOf, typename AddResidual>
    __device__ void finish_values(Floats<N> &values, ColumnOf column_of,
                                  AddResidual add_residual) const {
        const sn_cuda_dense_layer &second = job.second;
        if (second.residual.data != nullptr && second.residual_use == SN_RESIDUAL_EARLY) {
            add_residual();
        }
        FinalActivations::apply<T>(values, second.activation);
        if (second.affine != nullptr) {
            UNROLLED_FOR(fragment, N / 4) {
                const float *terms = final_terms() + column_of(fragment) + lane % 4 * 2;
                const Floats<2> scales = load<2>(terms + Width);
                const Floats<2> shifts = load<2>(terms + 2 * Width);
                UNROLLED_FOR(part, 4) {
                    float &value = values[4 * fragment + part];
                    value = fmaf(value, scales[part % 2], shifts[part % 2]);
                }
            }
        }
        if (second.residual_use == SN_RESIDUAL_LATE) {
            add_residual();
        }
    }

    template <int Column = 0> __device__ void finish_tile(const float (&sums)[fragments][4]) {
        constexpr int count = SN_MIN(Width - Column, box_columns) / 2;
        Floats<count> values;
        UNROLLED_FOR(at, count) {
            values[at] = sums[Column / 8 + at / 4][at % 4];
        }
        slots.await();
        finish_values(
            values, [](int fragment) { return Column + fragment * 8; },
            [&] { slots.template add_to<T>(values); });
        uint32_t words[count / 8][4];
        narrow_slices<T>(words, values);
        slots.store(words);
        slots.hand_over();
        if constexpr (Column + box_columns < Width) {
            finish_tile<Column + box_columns>(sums);
        }
    }

    /* The blocks of the cluster take the fragments in turn. */
    __device__ void send_sums(const float (&sums)[fragments][4]) const {
        float4 *own = shared_memory<float4>(layout.partial_sums_at) +
                      blockIdx.y * b2b_group_threads + threadIdx.x;
        RingCursor owner;
        UNROLLED_FOR(fragment, fragments) {
            send_fragment(owner.stage, own + owner.lap * layout.splits * b2b_group_threads,
                          header.partial_sums, sums[fragment]);
            owner.advance(layout.splits);
        }
    }

    /* Where this thread's pairs lie of the fragments that its block finishes. */
    struct OwnPairs {
        T *first;
        int half_pitch;
        int fragment_pitch;
        int counts[2]; /* of fragments, in the upper and the lower half of the warp's rows */

        __device__ T *at(int turn, int half) const {
            return first + (turn * fragment_pitch + half * half_pitch);
        }
    };

    __device__ OwnPairs pairs_in(const sn_cuda_matrix &matrix) const {
        int row = this->row_of(int(blockIdx.x), 0) + warp * b2b_warp_rows + lane / 4;
        int rows = matrix.data != nullptr ? job.second.rows : 0;
        int count = (job.second.columns / 8 + layout.splits - 1 - int(blockIdx.y)) / layout.splits;
        return {static_cast<T *>(matrix.data) + row * matrix.pitch + blockIdx.y * 8 + lane % 4 * 2,
                8 * int(matrix.pitch),
                8 * layout.splits,
                {row < rows ? count : 0, row + 8 < rows ? count : 0}};
    }

    static constexpr int at_once = 3;
    using Residuals = Words<T, 2>[2 * at_once];

    __device__ static void read_residuals(Residuals &words, const OwnPairs &pairs, int first) {
        UNROLLED_FOR(at, 2 * at_once) {
            bool exists = first + at / 2 < pairs.counts[at % 2];
            words[at] = exists ? load_words<2>(pairs.at(first + at / 2, at % 2)) : Words<T, 2>{};
        }
    }

    /* Adds up what the cluster has sent of some fragments, from this block's turn `first` on. */
    __device__ Floats<4 * at_once> add_received(int first, int last) const {
        const float4 *received = shared_memory<float4>(layout.partial_sums_at) + threadIdx.x;
        Floats<4 *at_once> values = filled<4 * at_once>(0);
#pragma unroll 2
        for (int block = 0; block < layout.splits; block++) {
            UNROLLED_FOR(turn, at_once) {
                int place = min(first + turn, last) * layout.splits + block;
                const Floats<4> part = load<4>(&received[place * b2b_group_threads].x);
                UNROLLED_FOR(at, 4) {
                    values[4 * turn + at] += part[at];
                }
            }
        }
        return values;
    }

    /* For one tile, of which this block had some of the chunks. */
    __device__ void finish_in_cluster(const float (&sums)[fragments][4]) const {
        const OwnPairs residual = pairs_in(job.second.residual);
        Residuals coming;
        read_residuals(coming, residual, 0);
        send_sums(sums);
        const OwnPairs output = pairs_in(job.second.output);
        int last = (fragments - 1 - int(blockIdx.y)) / layout.splits;
        header.partial_sums.await(0);
#pragma unroll 1
        for (int first = 0; first <= last; first += at_once) {
            Residuals words;
            memcpy(words, coming, sizeof words);
            read_residuals(coming, residual, first + at_once);
            Floats<4 *at_once> values = add_received(first, last);
            auto column_of = [&](int turn) {
                return (min(first + turn, last) * layout.splits + int(blockIdx.y)) * 8;
            };
            finish_values(values, column_of, [&] {
                UNROLLED_FOR(at, 4 * at_once) {
                    values[at] += widen<T, 2>(words[at / 2])[at % 2];
                }
            });
            UNROLLED_FOR(at, 2 * at_once) {
                if (first + at / 2 < output.counts[at % 2]) {
                    store(output.at(first + at / 2, at % 2),
                          Floats<2>{{values[2 * at], values[2 * at + 1]}});
                }
            }
        }
    }

    __device__ void run() {
        await_inputs();
        int turn = 0;
#pragma unroll 1
        for (int tile = int(blockIdx.x); tile < layout.tiles; tile += int(gridDim.x)) {
            float sums[fragments][4];
            start_with_biases(sums, final_terms());
            header.inputs[group].filled.await(turn++);
            multiply_tile(sums);
            if (layout.splits > 1) {
                finish_in_cluster(sums);
                return;
            }
            finish_tile(sums);
        }
    }
};

template <typename T, int Width> __device__ void run_block(const B2b &b2b) {
    const B2bPlace<Width> place = {b2b};
    int warp = __shfl_sync(~0U, int(threadIdx.x) / warp_threads, 0);
    int helper = warp - 4 * b2b.layout.groups;
    if (helper == 0) {
        place.set_up_barriers();
    } else if (helper < 0) {
        place.template read_terms<T>();
    }
    __syncthreads();
    if (b2b.layout.splits > 1) {
        meet_cluster(); /* a block may be written to only once it runs */
    }
    if (helper >= 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
        if (threadIdx.x % warp_threads != 0) {
            return;
        }
        if (helper == 0) {
            place.bring_weights();
        } else if (helper <= b2b.layout.groups) {
            B2bMover<Width> mover = {place, helper - 1};
            mover.run();
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
        B2bGroup<T, Width> group = {place, warp / 4};
        group.run();
    }
}

#endif

template <typename T, int Width>
__global__ void __launch_bounds__((b2b_most_groups + 1) * b2b_group_threads, 1)
    b2b_gemms_kernel(const __grid_constant__ B2b b2b) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    run_block<T, Width>(b2b);
#endif
}

template <typename T> auto kernel_for(int width) {
    switch (width) {
    case 64:
        return b2b_gemms_kernel<T, 64>;
    case 96:
        return b2b_gemms_kernel<T, 96>;
    case 128:
        return b2b_gemms_kernel<T, 128>;
    default:
        return b2b_gemms_kernel<T, 192>;
    }
}

/* Leaves the map of an absent matrix alone. */
snug_status map_matrix(CUtensorMap &map, const void *data, int64_t pitch, int rows, int columns,
                       int box_rows) {
    const MappedTensor tensor = {
        data, 2, {cuuint64_t(columns), cuuint64_t(rows)}, {cuuint64_t(2 * pitch)}};
    return data != nullptr ? encode_tiled_map(map, tensor, box_rows) : SNUG_OK;
}

snug_status map_operands(const sn_cuda_dense_layer &layer, CUtensorMap &input,
                         CUtensorMap &weights) {
    SN_TRY(map_matrix(input, layer.input.data, layer.input.pitch, layer.rows, layer.depth,
                      b2b_group_rows));
    return map_matrix(weights, layer.weights, layer.depth, layer.columns, layer.depth, b2b_chunk);
}

snug_status map_results(const sn_cuda_dense_layer &layer, CUtensorMap &residual,
                        CUtensorMap &output) {
    SN_TRY(map_matrix(residual, layer.residual.data, layer.residual.pitch, layer.rows,
                      layer.columns, b2b_group_rows));
    return map_matrix(output, layer.output.data, layer.output.pitch, layer.rows, layer.columns,
                      b2b_group_rows);
}

} // namespace

snug_status sn_cuda_b2b_gemms(snug_stream stream, const sn_cuda_b2b_job *job) {
    B2b b2b = {};
    b2b.job = *job;
    b2b.hidden_ramp = SteppedActivation::of(job->first.activation);
    const B2bLayout &layout = b2b.layout;
    if (!lay_out_b2b(*job, usable_chip(), b2b.layout) &&
        !lay_out_b2b(*job, current_chip(), b2b.layout)) {
        return sn_fail(SNUG_INTERNAL_ERROR, "the back-to-back GEMMs do not fit this GPU");
    }
    const sn_cuda_dense_layer &second = job->second;
    SN_TRY(map_operands(job->shortcut, b2b.inputs[0], b2b.first_weights[0]));
    SN_TRY(map_operands(job->first, b2b.inputs[1], b2b.first_weights[1]));
    SN_TRY(map_matrix(b2b.second_weights, second.weights, second.depth, second.columns,
                      second.depth, layout.width));
    if (job->keeps_hidden) {
        SN_TRY(map_results(job->first, b2b.residuals[0], b2b.outputs[0]));
    }
    SN_TRY(map_results(second, b2b.residuals[1], b2b.outputs[1]));
    unsigned blocks = layout.splits > 1
                          ? unsigned(layout.tiles)
                          : persistent_blocks(layout.tiles, sn_cuda_multiprocessors_of(stream));
    const Grid grid = {dim3(blocks, layout.splits), dim3((layout.groups + 1) * b2b_group_threads),
                       size_t(layout.bytes), layout.splits > 1};
    return launch(second.dtype == SNUG_FLOAT16 ? kernel_for<__half>(layout.width)
                                               : kernel_for<__nv_bfloat16>(layout.width),
                  grid, stream, b2b);
}
