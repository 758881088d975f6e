/* How persistent blocks share a GEMM's tiles. They take them in rounds, one each. Where the last
 * round would leave half of the blocks idle, its rows are cut into tiles of half the height. */
#pragma once

#include "backend/cuda/gemm/tile.cuh"

constexpr int half_tile_rows = 64;

struct Rounds {
    int64_t whole_row_tiles;
    int64_t half_row_tiles;
    double length; /* in the time of a whole tile */

    Rounds(int64_t rows, int64_t column_tiles, int blocks) {
        /* Half a tile still reads all of the filters. */
        constexpr double half_tile_time = 0.72;
        int64_t halves = sn_divide_up(rows, half_tile_rows);
        int64_t rounds = sn_divide_up(sn_divide_up(halves, 2) * column_tiles, blocks);
        whole_row_tiles = (rounds - 1) * blocks / column_tiles;
        bool is_shorter = (halves - whole_row_tiles) * column_tiles <= rounds * blocks;
        whole_row_tiles = is_shorter ? whole_row_tiles : halves / 2;
        half_row_tiles = halves - 2 * whole_row_tiles;
        length = double(rounds) - (is_shorter ? 1 - half_tile_time : 0);
    }
};
