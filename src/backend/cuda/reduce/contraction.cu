/* Contractions: a group of threads for each element of the output. */
#include "backend/cuda/common/walk.cuh"
#include "backend/cuda/reduce/contraction.h"
#include "backend/cuda/reduce/rows.cuh"

namespace {

constexpr int most_factors = SN_CUDA_MOST_FACTORS;

struct Product {
    static constexpr float neutral = 1;

    __device__ static float combine(float a, float b) {
        return a * b;
    }
};

struct Contraction {
    void *data[1 + most_factors]; /* the output, then the factors; null if there are fewer */
    Walk<1 + most_factors> kept;
    Walk<most_factors> reduced;
    BlockReducer reducer;
    sn_reduce_kind kind;
};

/* The terms of one element of the output. */
template <typename T> struct Terms {
    const Contraction &job;
    const int64_t (&starts)[1 + most_factors];
    uint32_t count;

    /* Reduces change(term) over them all. */
    template <typename Operation, typename Change> __device__ float reduce(Change change) const {
        float reduced = Operation::neutral;
#pragma unroll 1
        for (uint32_t index = job.reducer.member(); index < count; index += job.reducer.size()) {
            int64_t at[most_factors] = {};
            job.reduced.locate(index, at);
            float term = 1;
            UNROLLED_FOR(factor, most_factors) {
                const T *data = static_cast<const T *>(job.data[1 + factor]);
                term *= data != nullptr ? float(data[starts[1 + factor] + at[factor]]) : 1;
            }
            reduced = Operation::combine(reduced, change(term));
        }
        return job.reducer.template reduce<Operation>(reduced);
    }
};

/* Terms of 1 are counted apart, since they would round small ones off. */
template <typename T> __device__ float log_sum_exp(const Terms<T> &terms, float highest) {
    float ones = 0;
    float rest = terms.template reduce<Sum>([&](float term) {
        ones += float(term == highest);
        return term == highest ? 0 : expf(term - highest);
    });
    ones = terms.job.reducer.template reduce<Sum>(ones);
    return isfinite(highest) ? highest + log1pf(rest + (ones - 1)) : highest;
}

template <typename T> __device__ float contract(const Terms<T> &terms, sn_reduce_kind kind) {
    if (kind == SN_REDUCE_PROD) {
        return terms.template reduce<Product>([](float term) { return term; });
    }
    if (kind == SN_REDUCE_MAX || kind == SN_REDUCE_MIN || kind == SN_REDUCE_LOG_SUM_EXP) {
        float sign = kind == SN_REDUCE_MIN ? -1 : 1;
        float highest = terms.template reduce<Largest>([&](float term) { return sign * term; });
        return kind == SN_REDUCE_LOG_SUM_EXP ? log_sum_exp(terms, highest) : sign * highest;
    }
    bool squares = kind == SN_REDUCE_L2 || kind == SN_REDUCE_SUM_SQUARE;
    float sum = terms.template reduce<Sum>([&](float term) {
        return squares ? term * term : kind == SN_REDUCE_L1 ? fabsf(term) : term;
    });
    return kind == SN_REDUCE_MEAN      ? sum / float(terms.count)
           : kind == SN_REDUCE_L2      ? sqrtf(sum)
           : kind == SN_REDUCE_LOG_SUM ? logf(sum)
                                       : sum;
}

template <typename T>
__global__ void __launch_bounds__(block_threads)
    contraction_kernel(const __grid_constant__ Contraction job) {
    bool exists = job.reducer.item() < job.kept.items;
    int64_t starts[1 + most_factors] = {};
    job.kept.locate(job.reducer.item(), starts);
    await_inputs();
    const Terms<T> terms = {job, starts, exists ? uint32_t(job.reduced.items) : 0};
    float result = contract(terms, job.kind);
    if (exists && job.reducer.member() == 0) {
        static_cast<T *>(job.data[0])[starts[0]] = T(result);
    }
}

template <int Tensors> Walk<Tensors> walk_over(const sn_tensor (&tensors)[Tensors], int count) {
    Walk<Tensors> walk;
    for (int axis = tensors[0].rank - 1; axis >= 0; axis--) {
        int64_t strides[Tensors] = {};
        for (int i = 0; i < count; i++) {
            strides[i] = tensors[i].strides[axis];
        }
        walk.add(tensors[0].dims[axis], strides);
    }
    return walk;
}

} // namespace

snug_status sn_cuda_contract(snug_stream stream, const sn_cuda_contraction_job *job) {
    Contraction plan = {
        {}, walk_over(job->kept, 1 + job->factors), walk_over(job->reduced, job->factors)};
    for (int i = 0; i <= job->factors; i++) {
        plan.data[i] = job->kept[i].data;
    }
    snug_dtype dtype = job->kept[0].dtype;
    plan.kind = job->kind;
    plan.reducer = reducer_for_rows(plan.kept.items, plan.reduced.items,
                                    plan.reduced.strides[0][0] == 1, snug_dtype_size(dtype));
    return with_real(dtype, [&](auto real) {
        return launch(contraction_kernel<decltype(real)>, plan.reducer.grid(plan.kept.items),
                      stream, plan);
    });
}
