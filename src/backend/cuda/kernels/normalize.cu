/* Layer and RMS normalisation, and softmax: a team of threads for each row. */
#include "backend/cuda/kernels/folds.h"
#include "backend/cuda/kernels/team.cuh"
#include "backend/cuda/kernels/walk.cuh"

namespace {

/* Packs that a thread keeps in registers. Those of a longer row are read again in each pass. */
constexpr int held_packs = 4;

struct Normalization {
    void *output;
    const void *input;
    Walk<2> walk; /* over rows: the output, then the input */
    Teams teams;
    sn_cuda_norm_kind kind;
    int packs;
    int64_t output_stride; /* between packs */
    int64_t input_stride;
    sn_cuda_parameter scale;
    sn_cuda_parameter bias;
    float share; /* of an element in a mean */
    float epsilon;
};

/* The packs of a row that fall to one thread. */
template <typename T, int N> struct Share {
    const Normalization &job;
    T *output;
    const T *input;
    int packs;
    Words<T, N> held[held_packs] = {};

    __device__ explicit Share(const Normalization &work) : job(work) {
        int64_t at[2] = {};
        job.walk.locate(job.teams.item(), at);
        output = static_cast<T *>(job.output) + at[0];
        input = static_cast<const T *>(job.input) + at[1];
        packs = job.teams.item() < job.walk.items ? job.packs : 0;
        await_inputs();
        EACH_LANE(turn, held_packs) {
            if (pack_at(turn) < packs) {
                held[turn] = load_words<N>(input + pack_at(turn) * job.input_stride);
            }
        }
    }

    __device__ int pack_at(int turn) const {
        return job.teams.member() + (turn << job.teams.bits);
    }

    /* Calls body(values, pack) for each. */
    template <typename Body> __device__ void visit(Body body) const {
        EACH_LANE(turn, held_packs) {
            if (pack_at(turn) < packs) {
                body(widen<T, N>(held[turn]), pack_at(turn));
            }
        }
#pragma unroll 1
        for (int pack = pack_at(held_packs); pack < packs; pack += job.teams.size()) {
            body(load<N>(input + pack * job.input_stride), pack);
        }
    }

    /* Folds term(element) over the whole row. */
    template <typename Fold, typename Term> __device__ float fold(Term term) const {
        float folded = Fold::neutral;
        visit([&](const Floats<N> &values, int) {
            EACH_LANE(lane, N) {
                folded = Fold::combine(folded, term(values[lane]));
            }
        });
        return job.teams.template fold<Fold>(folded);
    }
};

/* One block asks for the start of it, which is wanted only after two passes. */
template <typename T> __device__ void prefetch_parameter(sn_cuda_parameter parameter, int count) {
    int at = int(threadIdx.x) * 32;
    if (blockIdx.x == 0 && parameter.data != nullptr && at < count) {
        prefetch_to_l2(static_cast<const char *>(parameter.data) +
                       at * (parameter.is_float ? sizeof(float) : sizeof(T)));
    }
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    layer_norm_kernel(const __grid_constant__ Normalization job) {
    prefetch_parameter<T>(job.scale, job.packs * N);
    prefetch_parameter<T>(job.bias, job.packs * N);
    const Share<T, N> row(job);
    float mean = 0;
    if (job.kind == SN_CUDA_LAYER_NORM) {
        mean = job.share * row.template fold<Sum>([](float value) { return value; });
    }
    float spread =
        row.template fold<Sum>([&](float value) { return (value - mean) * (value - mean); });
    float factor = rsqrtf(spread * job.share + job.epsilon);
    row.visit([&](Floats<N> values, int pack) {
        Floats<N> scale = filled<N>(1);
        Floats<N> bias = filled<N>(0);
        if (job.scale.data != nullptr) {
            scale = load_weight<N, T>(job.scale.data, job.scale.is_float, pack * N);
        }
        if (job.bias.data != nullptr) {
            bias = load_weight<N, T>(job.bias.data, job.bias.is_float, pack * N);
        }
        EACH_LANE(lane, N) {
            values[lane] = (values[lane] - mean) * factor * scale[lane] + bias[lane];
        }
        store(row.output + pack * job.output_stride, values);
    });
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    softmax_kernel(const __grid_constant__ Normalization job) {
    const Share<T, N> row(job);
    float highest = row.template fold<Largest>([](float value) { return value; });
    bool is_log = job.kind == SN_CUDA_LOG_SOFTMAX;
    /* For the logarithm, terms of 1 are counted apart, since they would round small ones off. */
    float total = row.template fold<Sum>([&](float value) {
        return is_log && value - highest == 0 ? 0 : exponential(value - highest);
    });
    float last = 1 / total;
    if (is_log) {
        float ones = row.template fold<Sum>([&](float value) { return float(value == highest); });
        last = log1pf(total + (ones - 1));
    }
    row.visit([&](Floats<N> values, int pack) {
        EACH_LANE(lane, N) {
            float below = values[lane] - highest;
            values[lane] = is_log ? below - last : exponential(below) * last;
        }
        store(row.output + pack * job.output_stride, values);
    });
}

Normalization arrange(const sn_cuda_norm_job &job, int lanes) {
    const sn_tensor &output = job.rows.output;
    const sn_tensor &input = job.rows.input;
    int last = input.rank - 1;
    Normalization plan = {output.data, input.data};
    for (int axis = last - 1; axis >= 0; axis--) {
        plan.walk.add(input.dims[axis], {output.strides[axis], input.strides[axis]});
    }
    plan.kind = job.kind;
    plan.packs = int(job.rows.length / lanes);
    plan.output_stride = output.strides[last] * lanes;
    plan.input_stride = input.strides[last] * lanes;
    plan.scale = job.scale;
    plan.bias = job.bias;
    plan.share = 1 / float(job.rows.length);
    plan.epsilon = job.epsilon;
    int least = bits_to_hold(sn_divide_up(plan.packs, held_packs));
    plan.teams =
        input.strides[last] == 1
            ? Teams::along_memory(team_bits(job.rows.count, plan.packs, least, block_bits))
            : teams_for_columns(job.rows.count, snug_dtype_size(input.dtype), 1, plan.packs);
    return plan;
}

} // namespace

snug_status sn_cuda_normalize(snug_stream stream, const sn_cuda_norm_job *job) {
    const sn_cuda_rows &rows = job->rows;
    int last = rows.input.rank - 1;
    bool wide = is_wide(rows.input, last) && is_wide(rows.output, last) &&
                is_aligned(job->scale.data) && is_aligned(job->bias.data);
    bool is_softmax = job->kind == SN_CUDA_SOFTMAX || job->kind == SN_CUDA_LOG_SOFTMAX;
    return with_lanes(rows.input.dtype, wide, [&](auto real, auto lanes) {
        using T = decltype(real);
        const Normalization plan = arrange(*job, lanes);
        return launch(is_softmax ? softmax_kernel<T, lanes> : layer_norm_kernel<T, lanes>,
                      plan.teams.grid(rows.count), stream, plan);
    });
}
