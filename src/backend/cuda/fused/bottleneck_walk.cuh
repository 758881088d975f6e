/* One warp's walk down a strip of an inverted bottleneck. bottleneck.cu describes it. */
#pragma once

#include "backend/cuda/fused/bottleneck.cuh"

struct Bottleneck {
    sn_cuda_bottleneck_job job;
    sn_cuda_bottleneck_tiling tiling;
    BottleneckMemory memory;
    SteppedActivation activations[2];
    ProjectionBounds bounds;
    StripShape strip;
    sn_divisor groups;
    sn_divisor slices; /* of the channels */
    sn_divisor strips;
    sn_divisor tiles_down;
    sn_divisor input_vectors; /* these three lack the padding */
    sn_divisor result_vectors;
    sn_divisor line_vectors;
    sn_divisor projected_units; /* across the projection's columns */
};

/* A block's place. */
struct BottleneckTile {
    const Bottleneck &work;
    const sn_cuda_fused_shape &shape = work.job.shape;
    uint32_t rest = blockIdx.x;
    int channel = peel(rest, work.slices) * work.tiling.groups * unit_side;
    int across = peel(rest, work.strips);
    int down = peel(rest, work.tiles_down);
    int image = int(rest) * work.strip.images;
    int x = across * work.strip.width;
    int y = down * work.tiling.bands * work.tiling.rows;
    int width = min(work.strip.width, shape.output_size[1] - x);
    int height = min(work.tiling.bands * work.tiling.rows, shape.output_size[0] - y);

    /* Among the pixels of all images. */
    int corner = (image * shape.output_size[0] + y) * shape.output_size[1] + x;

    /* The patch has only the lines that lie within the picture. */
    int left = x * shape.stride - shape.pads_begin[1];
    int first_column = work.strip.is_ring ? 0 : left;
    int first_line = max(y * shape.stride - shape.pads_begin[0], 0);
    int lines = max(min((y + height - 1) * shape.stride - shape.pads_begin[0] + shape.window,
                        shape.input_size[0]) -
                        first_line,
                    0);

    /* The groups of four threads that share an image, less one. */
    int ring = work.strip.images == 1 ? 7 : 3;
};

/* One warp's walk. Four threads share 2 * Stride neighbouring pixels of each line. */
template <typename T, int Size, int Stride, bool IsSilu> struct StripWalk {
    static constexpr int own_pixels = 2 * Stride;
    static constexpr int open_rows = (Size - 1) / Stride + 1;

    /* By pixel, and by product of the unit. */
    using Line = uint32_t[Size + Stride][2];

    const BottleneckTile &tile;
    const Bottleneck &work = tile.work;
    const sn_cuda_bottleneck_job &job = work.job;
    int lane = int(threadIdx.x) % warp_threads;
    uint32_t band = __shfl_sync(~0U, threadIdx.x / warp_threads, 0);
    int group = peel(band, work.groups);
    int column = (lane / 4 & tile.ring) * 2; /* in the tile */
    int later_image = lane / 4 > tile.ring;
    int channel = tile.channel + group * unit_side + lane % 4 * 4;

    uint32_t diagonals[Size][Size][2];
    Floats<4> expansion_bias;
    Floats<4> bias;
    uint32_t masks[Size + Stride]; /* zero for a pixel of the padding */
    UnitSums sums[open_rows];      /* from the newest row to the oldest */
    Floats<4> totals = filled<4>(0);

    /* The next line of the patch to take. */
    int line;

    /* Where this thread points to read the units of the patch's first line, and the expansion's
     * weights. */
    SharedPlace units[Stride];
    SharedPlace weights;

    /* The next row of the band to finish, and where this thread's first pixel of it goes. */
    int row;
    int rows;
    T *to;
    int pixel_pitch;
    int row_pitch;
    bool writes[2];

    __device__ Floats<4> read_bias(const float *biases) const {
        bool exists = biases != nullptr && channel < job.shape.channels;
        return exists ? load<4>(biases + channel) : filled<4>(0);
    }

    __device__ void read_filters(int tap_stride) {
        int first = min(channel, job.shape.channels - 4) + lane / 4 % 2;
        bool is_on_diagonal = lane / 8 == lane % 4 && channel < job.shape.channels;
        uint32_t placing = is_on_diagonal ? 1U << (lane / 4 % 2 * 16) : 0;
        UNROLLED_FOR(product, 2) {
            const uint16_t *filter = static_cast<const uint16_t *>(job.depthwise.weights) +
                                     (first + 2 * product) * job.filter_strides[0];
            UNROLLED_FOR(tap, Size * Size) {
                diagonals[tap / Size][tap % Size][product] = *filter * placing;
                filter += tap_stride;
            }
        }
    }

    __device__ void read_weights() {
        if (job.filter_strides[1] == 1) {
            read_filters(1); /* which needs no arithmetic on addresses */
        } else {
            read_filters(job.filter_strides[1]);
        }
        expansion_bias = read_bias(job.expansion.bias);
        bias = read_bias(job.depthwise.bias);
    }

    __device__ static void start_with(UnitSums &unit, const Floats<4> &biases) {
        UNROLLED_FOR(at, 8) {
            unit[at / 4][at % 4] = biases[at / 4 * 2 + at % 2];
        }
    }

    /* Only a small window leaves registers to keep masks in. */
    __device__ static uint32_t mask_of(bool exists) {
        uint32_t mask = exists ? ~0U : 0;
        return Size == 3 ? opaque(mask) : mask;
    }

    /* Where the first line of the patch has a pixel of a group of four threads. */
    __device__ SharedPlace place_of(int threads, int pixel) const {
        uint32_t place = threads * own_pixels + pixel + tile.left - tile.first_column;
        int holder = (threads & ~tile.ring) | (int(place / own_pixels) & tile.ring);
        return SharedPlace::at(work.memory.patch_at + int(place % own_pixels) * work.memory.plane +
                               holder * work.memory.input_pitch);
    }

    __device__ void aim() {
        int first_row = int(band) * work.tiling.rows;
        bool has_channels = tile.channel + group * unit_side < job.shape.channels;
        rows = has_channels ? min(work.tiling.rows, tile.height - first_row) : 0;

        /* Lines above the picture add nothing. */
        int top = (tile.y + first_row) * Stride - job.shape.pads_begin[0];
        int skipped = min(max(-top, 0) / Stride, open_rows - 1);
        line = top + skipped * Stride - tile.first_line;
        row = 1 - open_rows + skipped;
        UNROLLED_FOR(open, open_rows) {
            start_with(sums[open], bias);
        }
        UNROLLED_FOR(pixel, Size + Stride) {
            bool exists = uint32_t(tile.left + column * Stride + pixel) < job.shape.input_size[1];
            masks[pixel] = mask_of(exists);
        }
        int input_pitch = work.memory.input_pitch;
        weights = SharedPlace::at(group * unit_side * input_pitch + weights_offset(input_pitch));
        UNROLLED_FOR(unit, Stride) {
            units[unit] = place_of(lane % 8, 2 * unit + lane / 8 % 2) +
                          (job.depth > 0 ? 0 : 2 * group) + lane / 16;
        }
        aim_results(first_row + row);
    }

    __device__ void aim_results(int tile_row) {
        bool projects = job.projection.columns > 0;
        bool exists = channel < job.shape.channels && tile.image + later_image < job.shape.images;
        UNROLLED_FOR(half, 2) {
            writes[half] = projects || (column + half < tile.width && exists);
        }
        if (projects) {
            int pitch = work.memory.results_pitch * 8;
            to = shared_memory<T>(work.memory.results_at * 16) + lane / 4 * pitch + channel;
            pixel_pitch = 8 * pitch;
            row_pitch = unit_side * pitch;
        } else {
            pixel_pitch = job.shape.channels;
            row_pitch = job.shape.output_size[1] * pixel_pitch;
            to = static_cast<T *>(job.output) + (tile.corner + column) * pixel_pitch + channel +
                 later_image * job.shape.output_size[0] * row_pitch;
        }
        to += int64_t(tile_row) * row_pitch;
    }

    __device__ float activate(int layer, float value) const {
        return IsSilu ? gated_by_tanh(value, 0.5F * value) : work.activations[layer].ramped(value);
    }

    __device__ bool has_line(int any) const {
        return uint32_t(any) < uint32_t(tile.lines);
    }

    /* Without an expansion, a thread needs the same channels as one would give it. */
    __device__ void take_unit(uint32_t (&first)[2], uint32_t (&second)[2], SharedPlace unit) const {
        uint32_t *const halves[] = {first, second};
        UNROLLED_FOR(half, 2) {
            uint32_t address = __shfl_sync(~0U, unit.address, half * 8 + lane / 4) + lane % 4 * 8;
            const uint2 read = *static_cast<const uint2 *>(SharedPlace{address}.pointer());
            halves[half][0] = read.x;
            halves[half][1] = read.y;
        }
    }

    /* Two units: a line with a stride of 2, and otherwise two lines. For one that the patch lacks,
     * it reads the first. */
    __device__ void expand(uint32_t (&words)[4][2], int first) const {
        int pitch = work.memory.input_pitch;
        SharedPlace sources[2];
        UNROLLED_FOR(unit, 2) {
            int own = Stride == 1 ? first + unit : first;
            sources[unit] = units[unit % Stride] + (has_line(own) ? own * 8 * pitch : 0);
        }
        if (job.depth == 0) {
            take_unit(words[0], words[1], sources[0]);
            take_unit(words[2], words[3], sources[1]);
            return;
        }
        UnitSums expanded[2];
        start_with(expanded[0], expansion_bias);
        start_with(expanded[1], expansion_bias);
        auto add_step = [&](int vector) {
            uint32_t right[4];
            load_unit(right, weights + vector);
            UNROLLED_FOR(unit, 2) {
                uint32_t left[4];
                load_unit(left, sources[unit] + vector);
                multiply_unit<T>(expanded[unit], left, right);
            }
        };
        add_step(0);
#pragma unroll 2
        for (int vector = 2; vector < pitch - 1; vector += 2) {
            add_step(vector);
        }
        UNROLLED_FOR(at, 8) {
            const float *pair = &expanded[at / 4][at % 2][at / 2 % 2 * 2];
            words[at / 2][at % 2] = narrow_pair<T>(activate(0, pair[0]), activate(0, pair[1]));
        }
    }

    /* A thread's own pixels, from `First` on in `words`, and then those of its neighbours. */
    template <int First>
    __device__ void gather(Line &pixels, const uint32_t (&words)[4][2], bool exists) const {
        int ring = tile.ring * 4 + 3;
        uint32_t line_mask = mask_of(exists);
        UNROLLED_FOR(at, 2 * (Size + Stride)) {
            int pixel = at / 2;
            int holder = (lane & ~ring) | ((lane + pixel / own_pixels * 4) & ring);
            uint32_t word = words[First + pixel % own_pixels][at % 2];
            word = pixel < own_pixels ? word : __shfl_sync(~0U, word, holder);
            pixels[pixel][at % 2] = word & masks[pixel] & line_mask;
        }
    }

    /* Adds a line to the open rows, for the newest of which it is row `Phase` of the window. */
    template <int Phase, int First>
    __device__ void add_line(const uint32_t (&words)[4][2], int number) {
        Line pixels;
        gather<First>(pixels, words, has_line(number));
        UNROLLED_FOR(pair, Size / 2 + 1) {
            UNROLLED_FOR(at, 2 * (open_rows - Phase)) {
                int open = open_rows - Phase - 1 - at / 2;
                int product = at % 2;
                int tap = 2 * pair;
                int next = min(tap + 1, Size - 1);
                const auto &taps = diagonals[open * Stride + Phase];
                const uint32_t left[] = {pixels[tap][product], pixels[tap + Stride][product],
                                         pixels[next][product], pixels[next + Stride][product]};
                if (next > tap) {
                    multiply_fragments<T>(sums[open][product], left, taps[tap][product],
                                          taps[next][product]);
                } else {
                    multiply_half<T>(sums[open][product], left[0], left[1], taps[tap][product]);
                }
            }
        }
    }

    __device__ void open_row() {
        UNROLLED_FOR(at, 8 * (open_rows - 1)) {
            int open = open_rows - 1 - at / 8;
            sums[open][at / 4 % 2][at % 4] = sums[open - 1][at / 4 % 2][at % 4];
        }
        start_with(sums[0], bias);
    }

    /* Rows before the band's first are computed too, but not written. */
    __device__ void finish_row() {
        UNROLLED_FOR(half, 2) {
            Floats<4> values;
            bool wanted = writes[half] && row >= 0;
            UNROLLED_FOR(at, 4) {
                values[at] = activate(1, by_pixel(sums[open_rows - 1])[4 * half + at]);
                totals[at] = wanted ? totals[at] + values[at] : totals[at];
            }
            store_quad_if(wanted, to + half * pixel_pitch, narrow_pair<T>(values[0], values[1]),
                          narrow_pair<T>(values[2], values[3]));
        }
        to += row_pitch;
        row++;
    }

    /* Takes a line that opens one row and finishes another. */
    template <int First> __device__ void advance(const uint32_t (&words)[4][2]) {
        open_row();
        add_line<0, First>(words, line + First / 2);
        finish_row();
    }

    __device__ void walk() {
        if (rows <= 0) {
            return;
        }
#pragma unroll 1
        for (; line < tile.lines; line += 2) {
            uint32_t words[4][2];
            expand(words, line);
            advance<0>(words);
            if (row == rows) {
                return;
            }
            if constexpr (Stride == 1) {
                advance<2>(words);
                if (row == rows) {
                    return;
                }
            } else {
                expand(words, line + 1);
                add_line<1, 0>(words, line + 1);
            }
        }
#pragma unroll 1
        while (row < rows) {
            open_row();
            finish_row();
        }
    }

    __device__ void write_sums() {
        UNROLLED_FOR(at, 4 * 3) {
            float other = __shfl_xor_sync(~0U, totals[at % 4], 4 << at / 4);
            totals[at % 4] += 1 << at / 4 <= tile.ring ? other : 0;
        }
        int image = tile.image + later_image;
        int channels = work.tiling.groups * unit_side;
        float *own = shared_memory<float>(work.memory.results_at * 16) + channel - tile.channel;
        if (work.tiling.bands > 1) {
            if (lane < 4) {
                store(own + band * channels, totals);
            }
            __syncthreads();
        }
        if (band > 0 || column > 0 || channel >= job.shape.channels || image >= job.shape.images) {
            return;
        }
#pragma unroll 2
        for (int other = 1; other < work.tiling.bands; other++) {
            const Floats<4> part = load<4>(own + other * channels);
            UNROLLED_FOR(at, 4) {
                totals[at] += part[at];
            }
        }
        int number =
            (image * int(work.tiles_down.value) + tile.down) * int(work.strips.value) + tile.across;
        store(job.sums + int64_t(number) * job.shape.channels + channel, totals);
    }
};
