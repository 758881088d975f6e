/* Brings a layer's input to the form that its sums take. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

typedef uint16_t __attribute__((may_alias)) wide_input;

#define PIECE 16

/* The place where a row's next input goes. An input takes `size` bytes there, which is 1 or 2. */
typedef struct row_writer {
    uint8_t *to;
    int64_t size;
} row_writer;

/* `count` is PIECE, or half of that. */
SN_INLINE void copy_piece(row_writer row, int64_t at, const uint8_t *from, int count,
                          uint8_t flip) {
    __m128i bytes = {0};
    memcpy(&bytes, from + at, (size_t)count);
    bytes ^= _mm_set1_epi8((char)flip);
    __m256i shorts = _mm256_cvtepu8_epi16(bytes);
    memcpy(row.to + at * row.size, row.size == 1 ? (void *)&bytes : (void *)&shorts,
           (size_t)(count * row.size));
}

SN_INLINE void put(row_writer row, int64_t at, uint8_t value) {
    if (row.size == 1) {
        row.to[at] = value;
    } else {
        ((wide_input *)row.to)[at] = value;
    }
}

SN_INLINE void copy_run(row_writer *row, const uint8_t *from, int64_t count, uint8_t flip) {
    if (count >= PIECE) {
        for (int64_t i = 0; i < count - PIECE; i += PIECE) {
            copy_piece(*row, i, from, PIECE, flip);
        }
        copy_piece(*row, count - PIECE, from, PIECE, flip);
    } else if (count >= PIECE / 2) {
        copy_piece(*row, 0, from, PIECE / 2, flip);
        copy_piece(*row, count - PIECE / 2, from, PIECE / 2, flip);
    } else {
        for (int64_t i = 0; i < count; i++) {
            put(*row, i, from[i] ^ flip);
        }
    }
    row->to += count * row->size;
}

SN_INLINE void fill_run(row_writer *row, uint8_t value, int64_t count) {
    const row_writer start = *row;
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {
        put(start, i, value);
    }
    row->to += count * row->size;
}

/* The taps of one line of a window. Where its pixels are contiguous, they are a single run. */
SN_INLINE void pack_line(const sn_byte_windows *windows, const sn_image_view *source,
                         const sn_window_axis *x, const uint8_t *line, int64_t left,
                         row_writer *row) {
    int64_t channels = windows->channels;
    if (x->dilation == 1 && source->pixel == channels && left >= 0 &&
        left + x->kernel <= source->width) {
        copy_run(row, line + left * channels, x->kernel * channels, windows->flip);
        return;
    }
    for (int64_t tap = 0, at = left; tap < x->kernel; tap++, at += x->dilation) {
        if (at >= 0 && at < source->width) {
            copy_run(row, line + at * source->pixel, channels, windows->flip);
        } else {
            fill_run(row, windows->padding, channels);
        }
    }
}

/* The high bytes of wide inputs are zero, so they may be summed too. */
SN_INLINE int32_t sum_of(const uint8_t *bytes, int64_t count) {
    uint32_t sum = 0;
    _Pragma("omp simd reduction(+ : sum)") for (int64_t i = 0; i < count; i++) {
        sum += bytes[i];
    }
    return (int32_t)sum;
}

/* True if the windows are single pixels that follow one another in memory, in whole words. */
SN_INLINE bool is_one_run(const sn_byte_windows *windows, const sn_layer_images *images,
                          int64_t size) {
    const sn_image_view *source = &images->source;
    bool is_pointwise =
        images->x.kernel * images->y.kernel * images->x.stride * images->y.stride == 1;
    int64_t line = source->width * windows->channels;
    return is_pointwise && images->output.width == source->width &&
           images->output.height == source->height && images->x.pad_begin == 0 &&
           images->y.pad_begin == 0 && windows->channels * size % 4 == 0 &&
           source->pixel == windows->channels && (source->height == 1 || source->row == line) &&
           (source->count == 1 || source->image == source->height * line);
}

/* Windows that stand side by side, a line of taps at a time. */
SN_INLINE void pack_neighbours(const sn_byte_windows *windows, const sn_layer_images *images,
                               const sn_cpu_cursor *first, int64_t count, uint32_t *rows,
                               int64_t words, int64_t size) {
    for (int64_t index = 0; index < count; index++) {
        rows[(index + 1) * words - 1] = 0;
    }
    int64_t length = images->x.kernel * windows->channels;
    int64_t y = first->at[1] * images->y.stride - images->y.pad_begin;
    for (int64_t tap = 0; tap < images->y.kernel; tap++, y += images->y.dilation) {
        bool is_inside = y >= 0 && y < images->source.height;
        const uint8_t *line =
            windows->source + sn_pixel_offset(&images->source, first->at[0], is_inside ? y : 0, 0);
        int64_t left = first->at[2] * images->x.stride - images->x.pad_begin;
        for (int64_t index = 0; index < count; index++, left += images->x.stride) {
            row_writer row = {(uint8_t *)(rows + index * words) + tap * length * size, size};
            if (is_inside) {
                pack_line(windows, &images->source, &images->x, line, left, &row);
            } else {
                fill_run(&row, windows->padding, length);
            }
        }
    }
}

SN_INLINE const uint32_t *pack(const sn_byte_windows *shared, int64_t first, int64_t count,
                               uint32_t *rows, int64_t words, int32_t *row_sums, int64_t size) {
    const sn_byte_windows windows = *shared;
    const sn_layer_images images = *windows.images;
    if (row_sums == NULL && is_one_run(&windows, &images, size)) {
        const uint8_t *run = windows.source + first * windows.channels;
        if (size == 1 && windows.flip == 0 && (uintptr_t)run % sizeof *rows == 0) {
            return (const uint32_t *)run;
        }
        copy_run(&(row_writer){(uint8_t *)rows, size}, run, count * windows.channels, windows.flip);
        return rows;
    }
    const int64_t dims[] = {images.output.count, images.output.height, images.output.width};
    for (int64_t index = 0, run = 0; index < count; index += run) {
        const sn_cpu_cursor pixel = sn_cpu_cursor_at(dims, 3, first + index);
        run = SN_MIN(count - index, images.output.width - pixel.at[2]);
        pack_neighbours(&windows, &images, &pixel, run, rows + index * words, words, size);
    }
    for (int64_t index = 0; row_sums != NULL && index < count; index++) {
        row_sums[index] = sum_of((const uint8_t *)(rows + index * words), words * 4);
    }
    return rows;
}

const uint32_t *SN_FOR_ISA(sn_pack_bytes)(const sn_byte_windows *windows, int64_t first,
                                          int64_t count, uint32_t *rows, int64_t words,
                                          int32_t *row_sums) {
    return pack(windows, first, count, rows, words, row_sums, 1);
}

const uint32_t *SN_FOR_ISA(sn_pack_shorts)(const sn_byte_windows *windows, int64_t first,
                                           int64_t count, uint32_t *rows, int64_t words,
                                           int32_t *row_sums) {
    return pack(windows, first, count, rows, words, row_sums, 2);
}

#define CENTRED_RUN 32

/* The byte becomes the low bits of a float whose last place is worth one. */
SN_INLINE sn_floats centred(const sn_byte_windows *windows, const uint8_t *from, int64_t lanes) {
    const uint32_t whole_numbers = 0x4b000000;
    return (sn_floats)(sn_load_bytes(from, lanes) ^ (whole_numbers | windows->flip)) -
           (0x1p23f + (float)windows->padding);
}

void SN_FOR_ISA(sn_centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count) {
    const sn_byte_windows windows = *from;
    int64_t step = windows.images->source.pixel;
    for (int64_t pixel = 0; pixel < count; pixel++) {
        const uint8_t *bytes = windows.source + pixel * step;
        float *floats = to + pixel * pitch;
        int64_t done = 0;
        for (; done + CENTRED_RUN <= windows.channels; done += CENTRED_RUN) {
            SN_UNROLL for (int at = 0; at < CENTRED_RUN; at += SN_LANES) {
                sn_store(floats + done + at, centred(&windows, bytes + done + at, SN_LANES));
            }
        }
        SN_FOR_EACH_VECTOR(
            windows.channels - done,
            sn_store(floats + done + at, centred(&windows, bytes + done + at, lanes)););
    }
}
