/* How operands reach the warpgroups of back-to-back GEMMs, and results leave them. */
#pragma once

#include "backend/cuda/common/tma.cuh"
#include "backend/cuda/fused/b2b_gemms.cuh"

constexpr int b2b_group_threads = 4 * warp_threads;

struct B2b {
    CUtensorMap inputs[2]; /* these two are the shortcut's, then the first layer's */
    CUtensorMap first_weights[2];
    CUtensorMap second_weights;
    CUtensorMap residuals[2]; /* these two are the first layer's, then the second's */
    CUtensorMap outputs[2];
    sn_cuda_b2b_job job;
    B2bLayout layout;
    SteppedActivation hidden_ramp;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* The barriers of a buffer. A slot counts as emptied once it holds results. */
struct Handshake {
    Barrier filled;
    Barrier emptied;

    __device__ void set_up(int warps) {
        filled.set_up(1);
        emptied.set_up(warps);
    }

    /* By all threads of a warp. */
    __device__ void release(bool wanted) {
        asm volatile("{\n"
                     ".reg .pred wanted;\n"
                     "setp.ne.u32 wanted, %1, 0;\n"
                     "@wanted mbarrier.arrive.shared::cta.b64 _, [%0];\n"
                     "}" ::"r"(shared_address(&emptied)),
                     "r"(uint32_t(wanted && threadIdx.x % warp_threads == 0))
                     : "memory");
    }
};

struct B2bHeader {
    Handshake weights[2][b2b_most_stages]; /* by layer */
    Handshake inputs[b2b_most_groups];
    Handshake slots[b2b_most_groups][b2b_most_slots];
    Barrier partial_sums;
};

static_assert(sizeof(B2bHeader) <= b2b_header_bytes);

/* What all threads of a block know. */
template <int Width> struct B2bPlace {
    const B2b &b2b;
    const sn_cuda_b2b_job &job = b2b.job;
    const B2bLayout &layout = b2b.layout;
    B2bHeader &header = *shared_memory<B2bHeader>();
    char *memory = shared_memory<char>();

    int first_column = int(blockIdx.y) * layout.chunks * b2b_chunk;
    int chunks = min(layout.chunks, (job.first.columns - first_column - 1) / b2b_chunk + 1);
    int stages = min(layout.stages, chunks);
    bool weights_stay = stages == chunks;

    __device__ int row_of(int tile, int group) const {
        return (tile * layout.groups + group) * b2b_group_rows;
    }

    __device__ char *input_of(int group) const {
        return memory + b2b_header_bytes + group * layout.boxes * b2b_box_bytes;
    }

    __device__ char *slots_of(int group) const {
        return memory + layout.slots_at + group * layout.slots * b2b_box_bytes;
    }

    __device__ float *hidden_biases() const {
        return reinterpret_cast<float *>(memory + layout.terms_at);
    }

    /* The biases, the scales and the shifts. */
    __device__ float *final_terms() const {
        return hidden_biases() + layout.chunks * b2b_chunk;
    }

    __device__ void set_up_barriers() const {
        int at = int(threadIdx.x) % warp_threads;
        if (at < 2 * b2b_most_stages) {
            header.weights[at % 2][at / 2].set_up(4 * layout.groups);
        }
        if (at < layout.groups * b2b_most_slots) {
            header.slots[at / b2b_most_slots][at % b2b_most_slots].set_up(4);
        }
        if (at < layout.groups) {
            header.inputs[at].set_up(4);
        }
        if (at == 0) {
            int own = (Width / 8 - 1 - int(blockIdx.y)) / layout.splits + 1;
            header.partial_sums.set_up(1);
            header.partial_sums.arrive_and_announce(own * layout.splits * b2b_fragment_bytes);
        }
        publish_barriers();
    }

    template <typename T>
    __device__ static float bias_of(const sn_cuda_dense_layer &layer, int column) {
        bool exists = layer.bias != nullptr && column < layer.columns;
        return exists ? float(static_cast<const T *>(layer.bias)[column]) : 0;
    }

    template <typename T> __device__ void read_terms() const {
        int threads = layout.groups * b2b_group_threads;
        const sn_cuda_dense_layer &second = job.second;
#pragma unroll 2
        for (int at = int(threadIdx.x); at < max(chunks * b2b_chunk, Width); at += threads) {
            int column = first_column + at;
            float hidden_bias = bias_of<T>(job.shortcut, column) + bias_of<T>(job.first, column);
            bool is_scaled = second.affine != nullptr && at < second.columns;
            const float terms[] = {blockIdx.y == 0 ? bias_of<T>(second, at) : 0,
                                   is_scaled ? second.affine[at] : 1,
                                   is_scaled ? second.affine[second.columns + at] : 0};
            if (at < chunks * b2b_chunk) {
                hidden_biases()[at] = hidden_bias;
            }
            UNROLLED_FOR(term, 3) {
                if (at < Width) {
                    final_terms()[term * Width + at] = terms[term];
                }
            }
        }
    }

    /* Brings 64 rows of the shortcut's matrix and of the first layer's, side by side. */
    __device__ void start_boxes(char *to, const CUtensorMap (&maps)[2], Barrier &filled,
                                int row) const {
        filled.arrive_and_announce(layout.boxes * b2b_box_bytes);
#pragma unroll 1
        for (int box = 0; box < layout.shortcut_boxes; box++, to += b2b_box_bytes) {
            start_box(to, maps[0], filled, box * box_columns, row);
        }
#pragma unroll 1
        for (int column = 0; column < job.first.depth; column += box_columns) {
            start_box(to + column * (b2b_box_bytes / box_columns), maps[1], filled, column, row);
        }
    }

    /* By one thread. The second layer's weights lag by a chunk, as their stages come free. */
    __device__ void bring_weights() const {
        int tiles = (layout.tiles - 1 - int(blockIdx.x)) / int(gridDim.x) + 1;
        int turns = weights_stay ? chunks : chunks * tiles;
        RingCursor stage;
        RingCursor chunk;
        RingCursor earlier_stage;
        int earlier_column = 0;
#pragma unroll 1
        for (int turn = 0; turn <= turns; turn++, stage.advance(stages), chunk.advance(chunks)) {
            int column = first_column + chunk.stage * b2b_chunk;
            if (turn < turns) {
                Handshake &first = header.weights[0][stage.stage];
                first.emptied.await(stage.lap - 1);
                start_boxes(memory + layout.first_weights_at +
                                stage.stage * layout.boxes * b2b_box_bytes,
                            b2b.first_weights, first.filled, column);
            }
            if (turn > 0) {
                Handshake &second = header.weights[1][earlier_stage.stage];
                second.emptied.await(earlier_stage.lap - 1);
                second.filled.arrive_and_announce(Width * box_bytes);
                start_box(memory + layout.second_weights_at +
                              earlier_stage.stage * Width * box_bytes,
                          b2b.second_weights, second.filled, earlier_column, 0);
            }
            earlier_stage = stage;
            earlier_column = column;
        }
    }
};

/* The one thread that moves a warpgroup's inputs, residuals and results. An item is a box that gets
 * its residual, if any, and is then stored. A tile's items are its hidden chunks, if those are
 * kept, and then its final results, unless a cluster adds those up. */
template <int Width> struct B2bMover : B2bPlace<Width> {
    using B2bPlace<Width>::b2b;
    using B2bPlace<Width>::job;
    using B2bPlace<Width>::layout;
    using B2bPlace<Width>::header;

    int group;
    int hidden_items = job.keeps_hidden ? this->chunks : 0;
    int items = hidden_items + (layout.splits > 1 ? 0 : (Width - 1) / box_columns + 1);
    RingCursor coming = {}; /* the next item to start; a lap is a tile */

    __device__ int column_of(int item) const {
        return item < hidden_items ? this->first_column + item * box_columns
                                   : (item - hidden_items) * box_columns;
    }

    __device__ void start_item(int slot) {
        int tile = int(blockIdx.x + coming.lap * gridDim.x);
        if (tile >= layout.tiles) {
            return;
        }
        int layer = coming.stage < hidden_items ? 0 : 1;
        Barrier &filled = header.slots[group][slot].filled;
        if ((layer == 0 ? job.first : job.second).residual.data == nullptr) {
            filled.arrive();
        } else {
            filled.arrive_and_announce(b2b_box_bytes);
            start_box(this->slots_of(group) + slot * b2b_box_bytes, b2b.residuals[layer], filled,
                      column_of(coming.stage), this->row_of(tile, group));
        }
        coming.advance(items);
    }

    __device__ void start_input(int tile) const {
        this->start_boxes(this->input_of(group), b2b.inputs, header.inputs[group].filled,
                          this->row_of(tile, group));
    }

    __device__ void prefetch_input(int tile) const {
#pragma unroll 1
        for (int box = 0; box < layout.boxes; box++) {
            int own = box < layout.shortcut_boxes ? box : box - layout.shortcut_boxes;
            prefetch_box(b2b.inputs[box >= layout.shortcut_boxes], own * box_columns,
                         this->row_of(tile, group));
        }
    }

    __device__ void run() {
        prefetch_tensor_map(b2b.inputs[1]);
        prefetch_tensor_map(b2b.outputs[job.keeps_hidden ? 0 : 1]);
        if (job.first.residual.data != nullptr) {
            prefetch_tensor_map(b2b.residuals[0]);
        }
        await_inputs();
        start_input(int(blockIdx.x));
#pragma unroll 1
        for (int slot = 0; slot < layout.slots && items > 0; slot++) {
            start_item(slot);
        }
        RingCursor slot;
#pragma unroll 1
        for (int turn = 0, tile = int(blockIdx.x); tile < layout.tiles; turn++) {
            int next = tile + int(gridDim.x);
            if (next < layout.tiles) {
                prefetch_input(next);
            }
#pragma unroll 1
            for (int item = 0; item < items; item++, slot.advance(layout.slots)) {
                if (item == max(hidden_items - 1, 0) && next < layout.tiles) {
                    header.inputs[group].emptied.await(turn);
                    start_input(next);
                }
                header.slots[group][slot.stage].emptied.await(slot.lap);
                start_storing_box(b2b.outputs[item >= hidden_items],
                                  this->slots_of(group) + slot.stage * b2b_box_bytes,
                                  column_of(item), this->row_of(tile, group));
                await_stored_boxes();
                start_item(slot.stage);
            }
            tile = next;
        }
    }
};

#endif
