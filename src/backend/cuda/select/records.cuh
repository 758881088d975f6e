/* Selection and sorting by one block, among records that are distinct 64-bit numbers. */
#pragma once

#include "backend/cuda/select/scan.cuh"

constexpr uint64_t no_record = UINT64_MAX;
constexpr int digit_bits = 8;
constexpr int digits = 1 << digit_bits;

struct DigitChoice {
    uint32_t digit;
    uint32_t wanted;  /* of the records that have the digit */
    uint32_t present; /* all that have it */
};

/* The first warp finds the digit of the wanted-th smallest record. */
__device__ inline void choose_digit(const uint32_t *histogram, uint32_t wanted,
                                    DigitChoice *choice) {
    constexpr int each = digits / warp_threads;
    uint32_t own = 0;
    for (int i = 0; i < each; i++) {
        own += histogram[threadIdx.x * each + i];
    }
    uint32_t before = sum_up_to_lane(own) - own;
    for (int i = 0; i < each; i++) {
        uint32_t digit = threadIdx.x * each + i;
        if (before < wanted && wanted <= before + histogram[digit]) {
            *choice = {digit, wanted - before, histogram[digit]};
        }
        before += histogram[digit];
    }
}

/* Radix selection of a bound that the `wanted` smallest of the block's records stay within, and at
 * most `slack` others. There are at least `wanted`. `visit` calls its argument with each of the
 * thread's records. */
template <typename Visit>
__device__ inline uint64_t select_bound(uint32_t wanted, uint32_t slack, Visit visit) {
    __shared__ uint32_t histogram[digits];
    __shared__ DigitChoice choice;
    uint64_t prefix = 0;
    for (int shift = 64 - digit_bits;; shift -= digit_bits) {
        for (unsigned digit = threadIdx.x; digit < digits; digit += blockDim.x) {
            histogram[digit] = 0;
        }
        __syncthreads();
        visit([&](uint64_t record) {
            if (record >> shift >> digit_bits == prefix) {
                atomicAdd(&histogram[(record >> shift) % digits], 1);
            }
        });
        __syncthreads();
        if (threadIdx.x < warp_threads) {
            choose_digit(histogram, wanted, &choice);
        }
        __syncthreads();
        prefix = prefix << digit_bits | choice.digit;
        wanted = choice.wanted;
        if (choice.present - wanted <= slack || shift == 0) {
            return prefix << shift | ((uint64_t(1) << shift) - 1);
        }
    }
}

/* A bitonic network in which every comparison points the same way, so `count` may be any number
 * up to twice the block's threads. Short distances stay within the 64 records of a warp. */
__device__ inline void sort_in_block(uint64_t *records, uint32_t count) {
    for (uint32_t half = 1; half < count; half *= 2) {
        for (uint32_t distance = half; distance > 0; distance /= 2) {
            uint32_t low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
            uint32_t high = low ^ (distance == half ? 2 * half - 1 : distance);
            if (high < count) {
                uint64_t a = records[low];
                uint64_t b = records[high];
                records[low] = a < b ? a : b;
                records[high] = a < b ? b : a;
            }
            uint32_t next = distance > 1 ? distance / 2 : 2 * half;
            if (distance > warp_threads || next > warp_threads) {
                __syncthreads();
            } else {
                __syncwarp();
            }
        }
    }
    __syncthreads();
}
