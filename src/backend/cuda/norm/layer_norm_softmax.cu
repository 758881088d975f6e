/* Layer, RMS and L2 normalisation, and softmax: a group of threads for each row. */
#include "backend/cuda/common/block_reduce.cuh"
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/norm/layer_norm_softmax.h"

namespace {

/* Packs that a thread keeps in registers. Those of a longer row are read again in each pass. */
constexpr int held_vectors = 4;

struct Normalization {
    void *output;
    const void *input;
    Walk<2> walk; /* over rows: the output, then the input */
    BlockReducer reducer;
    sn_cuda_norm_kind kind;
    int vectors;
    int64_t output_stride; /* between packs */
    int64_t input_stride;
    sn_cuda_parameter scale;
    sn_cuda_parameter bias;
    float share; /* of an element in a mean */
    float epsilon;
    bool writes_floats; /* else the type of the input */
};

/* The packs of a row that fall to one thread. */
template <typename T, int N> struct Share {
    const Normalization &job;
    int64_t output_start;
    const T *input;
    int vectors;
    Words<T, N> held[held_vectors] = {};

    __device__ explicit Share(const Normalization &work) : job(work) {
        int64_t at[2] = {};
        job.walk.locate(job.reducer.item(), at);
        output_start = at[0];
        input = static_cast<const T *>(job.input) + at[1];
        vectors = job.reducer.item() < job.walk.items ? job.vectors : 0;
        await_inputs();
        UNROLLED_FOR(turn, held_vectors) {
            if (vector_at(turn) < vectors) {
                held[turn] = load_words<N>(input + vector_at(turn) * job.input_stride);
            }
        }
    }

    template <typename Result = T> __device__ Result *output() const {
        return static_cast<Result *>(job.output) + output_start;
    }

    __device__ int vector_at(int turn) const {
        return job.reducer.member() + (turn << job.reducer.bits);
    }

    /* Calls body(values, pack) for each. */
    template <typename Body> __device__ void visit(Body body) const {
        UNROLLED_FOR(turn, held_vectors) {
            if (vector_at(turn) < vectors) {
                body(widen<T, N>(held[turn]), vector_at(turn));
            }
        }
#pragma unroll 1
        for (int vector = vector_at(held_vectors); vector < vectors; vector += job.reducer.size()) {
            body(load<N>(input + vector * job.input_stride), vector);
        }
    }

    /* Reduces term(element) over the whole row. */
    template <typename Operation, typename Term> __device__ float reduce(Term term) const {
        float reduced = Operation::neutral;
        visit([&](const Floats<N> &values, int) {
            UNROLLED_FOR(element, N) {
                reduced = Operation::combine(reduced, term(values[element]));
            }
        });
        return job.reducer.template reduce<Operation>(reduced);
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
    prefetch_parameter<T>(job.scale, job.vectors * N);
    prefetch_parameter<T>(job.bias, job.vectors * N);
    const Share<T, N> row(job);
    float mean = 0;
    if (job.kind == SN_CUDA_LAYER_NORM) {
        mean = job.share * row.template reduce<Sum>([](float value) { return value; });
    }
    float spread =
        row.template reduce<Sum>([&](float value) { return (value - mean) * (value - mean); });
    float factor = rsqrtf(spread * job.share + job.epsilon);
    factor = job.kind == SN_CUDA_L2_NORM && spread == 0 ? 0 : factor;
    row.visit([&](Floats<N> values, int vector) {
        Floats<N> scale = filled<N>(1);
        Floats<N> bias = filled<N>(0);
        if (job.scale.data != nullptr) {
            scale = load_weight<N, T>(job.scale.data, job.scale.is_float, vector * N);
        }
        if (job.bias.data != nullptr) {
            bias = load_weight<N, T>(job.bias.data, job.bias.is_float, vector * N);
        }
        UNROLLED_FOR(element, N) {
            values[element] = (values[element] - mean) * factor * scale[element] + bias[element];
        }
        store(row.output() + vector * job.output_stride, values);
    });
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    softmax_kernel(const __grid_constant__ Normalization job) {
    const Share<T, N> row(job);
    float highest = row.template reduce<Largest>([](float value) { return value; });
    bool is_log = job.kind == SN_CUDA_LOG_SOFTMAX;
    /* For the logarithm, terms of 1 are counted apart, since they would round small ones off. */
    float total = row.template reduce<Sum>([&](float value) {
        return is_log && value - highest == 0 ? 0 : exponential(value - highest);
    });
    float last = 1 / total;
    if (is_log) {
        float ones = row.template reduce<Sum>([&](float value) { return float(value == highest); });
        last = log1pf(total + (ones - 1));
    }
    row.visit([&](Floats<N> values, int vector) {
        UNROLLED_FOR(element, N) {
            float below = values[element] - highest;
            values[element] = is_log ? below - last : exponential(below) * last;
        }
        store(row.output() + vector * job.output_stride, values);
    });
}

template <typename T, int N>
__global__ void __launch_bounds__(block_threads)
    soft_arg_max_kernel(const __grid_constant__ Normalization job) {
    const Share<T, N> row(job);
    float highest = row.template reduce<Largest>([](float value) { return value; });
    Floats<2> sums = {}; /* of the weights, and of the weighted bins */
    row.visit([&](const Floats<N> &values, int vector) {
        const Floats<N> bins = load<N>(static_cast<const float *>(job.scale.data) + vector * N);
        UNROLLED_FOR(element, N) {
            float weight = exponential(values[element] - highest);
            sums[0] += weight;
            sums[1] += weight * bins[element];
        }
    });
    job.reducer.reduce<Sum>(sums);
    if (row.vectors == 0 || job.reducer.member() > 0) {
        return;
    }
    if (job.writes_floats) {
        *row.template output<float>() = sums[1] / sums[0];
    } else {
        *row.output() = T(sums[1] / sums[0]);
    }
}

template <typename T, int N> auto kernel_for(sn_cuda_norm_kind kind) {
    if (kind == SN_CUDA_SOFT_ARG_MAX) {
        return soft_arg_max_kernel<T, N>;
    }
    bool is_softmax = kind == SN_CUDA_SOFTMAX || kind == SN_CUDA_LOG_SOFTMAX;
    return is_softmax ? softmax_kernel<T, N> : layer_norm_kernel<T, N>;
}

Normalization arrange(const sn_cuda_norm_job &job, int vector_size) {
    const sn_tensor &output = job.rows.output;
    const sn_tensor &input = job.rows.input;
    int last = input.rank - 1;
    Normalization plan = {output.data, input.data};
    for (int axis = last - 1; axis >= 0; axis--) {
        plan.walk.add(input.dims[axis], {output.strides[axis], input.strides[axis]});
    }
    plan.kind = job.kind;
    plan.vectors = int(job.rows.length / vector_size);
    plan.output_stride = output.strides[last] * vector_size;
    plan.input_stride = input.strides[last] * vector_size;
    plan.scale = job.scale;
    plan.bias = job.bias;
    plan.share = job.kind == SN_CUDA_L2_NORM ? 1 : 1 / float(job.rows.length);
    plan.epsilon = job.epsilon;
    plan.writes_floats = output.dtype == SNUG_FLOAT32;
    int least = bits_to_hold(sn_divide_up(plan.vectors, held_vectors));
    plan.reducer =
        input.strides[last] == 1
            ? BlockReducer::along_memory(
                  reducer_bits(job.rows.count, plan.vectors, least, block_bits))
            : reducer_for_columns(job.rows.count, snug_dtype_size(input.dtype), 1, plan.vectors);
    return plan;
}

} // namespace

snug_status sn_cuda_normalize(snug_stream stream, const sn_cuda_norm_job *job) {
    const sn_cuda_rows &rows = job->rows;
    int last = rows.input.rank - 1;
    bool wide = is_wide(rows.input, last) &&
                (job->kind == SN_CUDA_SOFT_ARG_MAX || is_wide(rows.output, last)) &&
                is_aligned(job->scale.data) && is_aligned(job->bias.data);
    return with_vector_width(rows.input.dtype, wide, [&](auto real, auto vector_size) {
        using T = decltype(real);
        const Normalization plan = arrange(*job, vector_size);
        return launch(kernel_for<T, vector_size>(job->kind), plan.reducer.grid(rows.count), stream,
                      plan);
    });
}
