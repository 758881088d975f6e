/* Brings a layer's input to the form that its sums take. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

#if SN_WORD_DEPTH == 4
typedef uint8_t __attribute__((may_alias)) packed;
#else
typedef uint16_t __attribute__((may_alias)) packed;
#endif

#define PIECE 16

SN_INLINE void copy_piece(packed *to, const uint8_t *from, uint8_t flip) {
    __m128i bytes = _mm_xor_si128(_mm_loadu_si128((const void *)from), _mm_set1_epi8((char)flip));
    if (SN_WORD_DEPTH == 4) {
        _mm_storeu_si128((void *)to, bytes);
    } else {
        _mm256_storeu_si256((void *)to, _mm256_cvtepu8_epi16(bytes));
    }
}

/* These two return the end of what they wrote. */
SN_INLINE packed *copy_run(packed *to, const uint8_t *from, int64_t count, uint8_t flip) {
    if (count < PIECE) {
        for (int64_t i = 0; i < count; i++) {
            to[i] = from[i] ^ flip;
        }
        return to + count;
    }
    for (int64_t i = 0; i < count - PIECE; i += PIECE) {
        copy_piece(to + i, from + i, flip);
    }
    copy_piece(to + count - PIECE, from + count - PIECE, flip);
    return to + count;
}

SN_INLINE packed *fill_run(packed *to, uint8_t value, int64_t count) {
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {
        to[i] = value;
    }
    return to + count;
}

/* The taps of one line of a window. Where its pixels are contiguous, they are a single run. */
SN_INLINE packed *pack_line(const sn_byte_windows *windows, const sn_image_view *source,
                            const sn_window_axis *x, const uint8_t *line, int64_t left,
                            packed *to) {
    int64_t channels = windows->channels;
    if (x->dilation == 1 && source->pixel == channels && left >= 0 &&
        left + x->kernel <= source->width) {
        return copy_run(to, line + left * channels, x->kernel * channels, windows->flip);
    }
    for (int64_t tap = 0, at = left; tap < x->kernel; tap++, at += x->dilation) {
        to = at >= 0 && at < source->width
                 ? copy_run(to, line + at * source->pixel, channels, windows->flip)
                 : fill_run(to, windows->padding, channels);
    }
    return to;
}

SN_INLINE int32_t sum_of(const packed *row, int64_t count) {
    uint32_t sum = 0;
    _Pragma("omp simd reduction(+ : sum)") for (int64_t i = 0; i < count; i++) {
        sum += row[i];
    }
    return (int32_t)sum;
}

/* True if the windows are single pixels that follow one another in memory, in whole words. */
SN_INLINE bool is_one_run(const sn_byte_windows *windows, const sn_layer_images *images) {
    const sn_image_view *source = &images->source;
    bool is_pointwise =
        images->x.kernel * images->y.kernel * images->x.stride * images->y.stride == 1;
    int64_t line = source->width * windows->channels;
    return is_pointwise && images->output.width == source->width &&
           images->output.height == source->height && images->x.pad_begin == 0 &&
           images->y.pad_begin == 0 && windows->channels % SN_WORD_DEPTH == 0 &&
           source->pixel == windows->channels && (source->height == 1 || source->row == line) &&
           (source->count == 1 || source->image == source->height * line);
}

void SN_FOR_ISA(sn_pack)(const sn_byte_windows *shared, int64_t first, int64_t count,
                         uint32_t *rows, int64_t words, int32_t *row_sums) {
    const sn_byte_windows windows = *shared;
    const sn_layer_images images = *windows.images;
    if (row_sums == NULL && is_one_run(&windows, &images)) {
        copy_run((packed *)rows, windows.source + first * windows.channels,
                 count * windows.channels, windows.flip);
        return;
    }
    const int64_t dims[] = {images.output.count, images.output.height, images.output.width};
    sn_cpu_cursor pixel = sn_cpu_cursor_at(dims, 3, first);
    for (int64_t row = 0; row < count; row++, sn_cpu_cursor_advance(&pixel)) {
        packed *start = (packed *)(rows + row * words);
        packed *to = start;
        rows[(row + 1) * words - 1] = 0;
        int64_t y = pixel.at[1] * images.y.stride - images.y.pad_begin;
        int64_t left = pixel.at[2] * images.x.stride - images.x.pad_begin;
        for (int64_t tap = 0; tap < images.y.kernel; tap++, y += images.y.dilation) {
            if (y < 0 || y >= images.source.height) {
                to = fill_run(to, windows.padding, images.x.kernel * windows.channels);
                continue;
            }
            const uint8_t *line =
                windows.source + sn_pixel_offset(&images.source, pixel.at[0], y, 0);
            to = pack_line(&windows, &images.source, &images.x, line, left, to);
        }
        if (row_sums != NULL) {
            row_sums[row] = sum_of(start, to - start);
        }
    }
}

void SN_FOR_ISA(sn_centre)(float *to, int64_t pitch, const sn_byte_windows *from, int64_t count) {
    const sn_byte_windows windows = *from;
    int64_t step = windows.images->source.pixel;
    for (int64_t pixel = 0; pixel < count; pixel++) {
        SN_FOR_EACH_VECTOR(windows.channels, {
            sn_words bytes = sn_load_bytes(windows.source + pixel * step + at, lanes);
            sn_store(to + pixel * pitch + at,
                     sn_floats_from_words((bytes ^ windows.flip) - windows.padding));
        });
    }
}
