/* From rows of sums to the output. An activation that is no clamp, or that a residual follows, cuts
 * this into two passes. */
#include "backend/cpu/quantized/loops/byte_vectors.h"

/* A coding, in the terms of uint8. Its bounds count steps from the zero point. */
typedef struct byte_grid {
    float scale, inverse;
    float lowest, highest;
    uint32_t zero, flip;
} byte_grid;

typedef struct finisher {
    _Alignas(64) uint32_t offsets[SN_SPAN_COLUMNS]; /* what the input's zero point adds */
    float scales[SN_SPAN_COLUMNS], bias[SN_SPAN_COLUMNS];
    byte_grid inner, residual, output;
    sn_clamp clamp;
} finisher;

/* What decides the course of the loops. As constants, they leave only the code that is needed. */
typedef struct course {
    bool reads_floats;
    bool has_weight_zeros;
    bool rounds;
    bool adds_bytes, adds_floats;
    bool stops; /* before the activation */
    bool writes_bytes;
} course;

SN_INLINE byte_grid grid_of(sn_coding coding) {
    int32_t zero = coding.zero - sn_lowest_code(coding.format);
    float scale = coding.format != SN_FORMAT_NONE ? coding.scale : 1;
    return (byte_grid){scale,          1 / scale,
                       (float)-zero,   (float)(255 - zero),
                       (uint32_t)zero, coding.format == SN_FORMAT_INT8 ? 0x80 : 0};
}

/* The value counts steps already. */
SN_INLINE sn_words to_steps(sn_floats value, byte_grid grid) {
    return sn_round_to_words(sn_apply_clamp(value, (sn_clamp){true, grid.lowest, grid.highest}));
}

SN_INLINE sn_words centred_sums(const finisher *self, const sn_sums *block, bool has_weight_zeros,
                                int64_t row, int64_t at) {
    sn_words sums = sn_load_words((const int32_t *)block->sums + row * block->pitch + at);
    sums -= sn_load_words(self->offsets + at);
    if (has_weight_zeros) {
        sums -= sn_load_words(block->weight_zeros + at) * (uint32_t)block->row_sums[row];
    }
    return sums;
}

SN_INLINE sn_floats with_residual(const finisher *self, const sn_sums *block, course way,
                                  int64_t row, int64_t at, int64_t lanes, sn_floats value) {
    if (way.adds_bytes) {
        sn_words codes = sn_load_bytes(block->residual + row * block->residual_step + at, lanes);
        value += sn_floats_from_words((codes ^ self->residual.flip) - self->residual.zero) *
                 self->residual.scale;
    } else if (way.adds_floats) {
        const float *reals = (const float *)(block->residual + row * block->residual_step);
        value += sn_load_part(reals + at, lanes) * self->residual.scale;
    }
    return value;
}

SN_INLINE sn_floats real_result(const finisher *self, const sn_sums *block, course way, int64_t row,
                                int64_t at, int64_t lanes) {
    sn_floats value =
        way.reads_floats
            ? sn_load((const float *)block->sums + row * block->pitch + at)
            : sn_floats_from_words(centred_sums(self, block, way.has_weight_zeros, row, at));
    value = value * sn_load(self->scales + at) + sn_load(self->bias + at);
    if (way.rounds) {
        value = sn_floats_from_words(to_steps(value, self->inner)) * self->inner.scale;
    }
    return with_residual(self, block, way, row, at, lanes, value);
}

/* For an output of bytes, the value counts its steps, and its bounds include the clamp. */
SN_INLINE void write(const finisher *self, const sn_sums *block, bool writes_bytes, int64_t row,
                     int64_t at, int64_t lanes, sn_floats value) {
    char *output = block->output + row * block->output_step;
    if (writes_bytes) {
        sn_words codes = to_steps(value, self->output) + self->output.zero;
        sn_store_bytes(output + at, codes ^ self->output.flip, lanes);
    } else {
        sn_store_part((float *)output + at, sn_apply_clamp(value, self->clamp), lanes);
    }
}

SN_INLINE void keep_or_write(const finisher *self, const sn_sums *block, course way, int64_t row,
                             int64_t at, int64_t lanes) {
    sn_floats value = real_result(self, block, way, row, at, lanes);
    if (way.stops) {
        sn_store((float *)block->sums + row * block->pitch + at, value);
    } else {
        write(self, block, way.writes_bytes, row, at, lanes, value);
    }
}

SN_INLINE void finish_many(const finisher *self, const sn_sums *block, course way, int64_t row,
                           int64_t at) {
    if (way.stops || !way.writes_bytes) {
        SN_UNROLL for (int v = 0; v < SN_MANY; v++) {
            keep_or_write(self, block, way, row, at + v * SN_LANES, SN_LANES);
        }
        return;
    }
    sn_words codes[SN_MANY];
    SN_UNROLL for (int v = 0; v < SN_MANY; v++) {
        sn_floats value = real_result(self, block, way, row, at + v * SN_LANES, SN_LANES);
        codes[v] = to_steps(value, self->output) + self->output.zero;
    }
    sn_store_many_bytes(block->output + row * block->output_step + at, codes, self->output.flip);
}

SN_INLINE void finish_rows(const finisher *self, const sn_sums *block, course way) {
    for (int64_t row = 0; row < block->rows; row++) {
        int64_t done = 0;
        for (; done + SN_MANY * SN_LANES <= block->columns; done += SN_MANY * SN_LANES) {
            finish_many(self, block, way, row, done);
        }
        SN_FOR_EACH_VECTOR(block->columns - done,
                           keep_or_write(self, block, way, row, done + at, lanes););
    }
}

/* Without a residual, inner rounding or zero points of weights. */
SN_INLINE void finish_plain_rows(const finisher *self, const sn_sums *block, course way,
                                 bool reads_floats) {
    if (way.stops) {
        finish_rows(self, block, (course){.reads_floats = reads_floats, .stops = true});
    } else if (way.writes_bytes) {
        finish_rows(self, block, (course){.reads_floats = reads_floats, .writes_bytes = true});
    } else {
        finish_rows(self, block, (course){.reads_floats = reads_floats});
    }
}

SN_INLINE void write_activated(const finisher *self, const sn_sums *block, course way) {
    for (int64_t row = 0; row < block->rows; row++) {
        const float *values = (const float *)block->sums + row * block->pitch;
        SN_FOR_EACH_VECTOR(block->columns, {
            sn_floats value = with_residual(self, block, way, row, at, lanes, sn_load(values + at));
            value *= self->output.inverse;
            write(self, block, way.writes_bytes, row, at, lanes, value);
        });
    }
}

SN_INLINE void write_sums(const finisher *self, const sn_sums *block) {
    for (int64_t row = 0; row < block->rows; row++) {
        const float *floats = (const float *)block->sums + row * block->pitch;
        SN_FOR_EACH_VECTOR(block->columns, {
            sn_words sums = block->column_sums != NULL
                                ? centred_sums(self, block, block->weight_zeros != NULL, row, at)
                                : sn_round_to_words(sn_load(floats + at));
            sn_store_part((float *)(block->output + row * block->output_step) + at, (sn_floats)sums,
                          lanes);
        });
    }
}

/* To save multiplications, each stage gives its result in the steps of the coding that follows. */
SN_INLINE void set_up(const sn_byte_epilogue *epilogue, const sn_sums *block, finisher *self) {
    self->inner = grid_of(epilogue->stages.inner);
    self->residual = grid_of(epilogue->stages.residual);
    self->clamp = epilogue->stages.is_late ? (sn_clamp){false, -INFINITY, INFINITY}
                                           : sn_activation_clamp(&epilogue->stages.activation);
    byte_grid grid = self->output = grid_of(epilogue->stages.output);
    float low = self->clamp.low * grid.inverse;
    float high = self->clamp.high * grid.inverse;
    self->output.lowest = SN_MIN(SN_MAX(low, grid.lowest), grid.highest);
    self->output.highest = SN_MIN(SN_MAX(high, grid.lowest), grid.highest);

    float last = self->clamp.suffices ? grid.inverse : 1;
    float first = epilogue->stages.inner.format != SN_FORMAT_NONE ? self->inner.inverse : last;
    self->inner.scale *= last;
    self->residual.scale *= last;
    for (int64_t at = 0; at < block->columns; at += SN_LANES) {
        sn_store(self->scales + at, sn_load(block->scales + at) * epilogue->input_scale * first);
        sn_store(self->bias + at, sn_load(block->bias + at) * first);
        sn_words sums =
            block->column_sums != NULL ? sn_load_words(block->column_sums + at) : (sn_words){0};
        sn_store_words(self->offsets + at, sums * (uint32_t)epilogue->input_zero);
    }
}

void SN_FOR_ISA(sn_finish)(const sn_byte_epilogue *epilogue, const sn_sums *sums) {
    const sn_sums block = *sums;
    finisher self;
    set_up(epilogue, &block, &self);
    const sn_quantized_epilogue *stages = &epilogue->stages;
    bool has_bytes = stages->residual.format != SN_FORMAT_NONE;
    const course way = {
        .reads_floats = block.column_sums == NULL,
        .has_weight_zeros = block.weight_zeros != NULL,
        .rounds = stages->inner.format != SN_FORMAT_NONE,
        .adds_bytes = has_bytes && !stages->is_late,
        .adds_floats = block.residual != NULL && !stages->is_late,
        .stops = !self.clamp.suffices,
        .writes_bytes = stages->output.format != SN_FORMAT_NONE,
    };
    bool is_plain = !way.has_weight_zeros && !way.rounds && !way.adds_floats;
    bool is_common = !way.reads_floats && !way.has_weight_zeros && !way.stops && way.writes_bytes;
    if (epilogue->output_dtype == SNUG_INT32) {
        write_sums(&self, &block);
    } else if (is_plain && way.reads_floats) {
        finish_plain_rows(&self, &block, way, true);
    } else if (is_plain) {
        finish_plain_rows(&self, &block, way, false);
    } else if (is_common && way.adds_bytes) {
        finish_rows(&self, &block,
                    (course){.rounds = way.rounds, .adds_bytes = true, .writes_bytes = true});
    } else {
        finish_rows(&self, &block, way);
    }
    if (way.stops) {
        epilogue->activate(&stages->activation, block.sums, block.rows * block.pitch);
        write_activated(&self, &block,
                        (course){.adds_bytes = has_bytes && stages->is_late,
                                 .adds_floats = stages->is_late,
                                 .writes_bytes = way.writes_bytes});
    }
}
