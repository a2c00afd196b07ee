// A task multiplies every row by one tile of a matrix: 16 outputs, with all their inputs.
//
// Four inputs are repeated in each lane against 64 weights, so no sum runs across lanes, and a
// row's result cannot depend on the others.
#pragma once

enum { DISTANCE = 768 }; // bytes by which the fetching of each plane runs ahead

// The matrix is [planes][tiles][lines / planes][line], with `per_line` inputs in a line.
INLINE Tile tile_of(const Instruction *in, int number, int per_line) {
    size_t bytes = (size_t)ROUND_UP(in->inputs, GROUP) / (size_t)per_line / PLANES * LINE;
    const int8_t *lines = (const int8_t *)in->weights + (size_t)number * bytes;
    return (Tile){lines, (size_t)ROUND_UP(in->outputs, TILE) / TILE * bytes, bytes, 0};
}

// The rows go through a tile in bands of about equal size. While several bands read it from the
// CPU's cache, they share the fetching of the next one. Returns the size of a band.
INLINE int share_out(Tile *tile, int rows, int most) {
    int bands = (rows + most - 1) / most;
    tile->ahead = (uintptr_t)tile->lines + (bands > 1 ? tile->ahead : DISTANCE);
    tile->pace = (uintptr_t)((LINE + bands - 1) / bands);
    return (rows + bands - 1) / bands;
}

#define IN_BANDS(step, tile, most, call)                                                           \
    for (int all = (int)(step)->pass->counts[(step)->first->rows],                                 \
             size = share_out(&(tile), all, most), first = 0;                                      \
         first < all; first += size)                                                               \
    WITH_CONSTANT(MIN(MIN(size, most), all - first), ROWS, call)

// int8, with a scale for each output.
INLINE void bytes_band(int rows, const Step *step, int first, int column, Tile *tile) {
    const Pass *pass = step->pass;
    const Instruction *in = step->first;
    int32_t sums[MAX_ROWS][TILE];
    dot_bytes(rows, tile, codes_of(pass, in, first), ROUND_UP(in->inputs, GROUP), sums);
    for (int r = 0; r < rows; r++) {
        float own_step = scales_of(pass, in, first + r)->step;
        for (int n = 0; n < TILE; n += LANES) {
            ints sum = INTS(sums[r] + n) - BYTE_OFFSET * INTS((int32_t *)in->extra + column + n);
            floats y = TO_FLOATS(sum) * (FLOATS(in->scale + column + n) * own_step);
            if (in->bias) y += FLOATS(in->bias + column + n);
            FLOATS(cell(pass, first + r, in->y + column + n)) = y;
        }
    }
}

static void bytes(const Step *step, int task, int thread) {
    (void)thread;
    const Instruction *in = step->first;
    Tile tile = tile_of(in, task, 4);
    int column = task * TILE;
    prefetch((uintptr_t)(in->scale + column));
    prefetch((uintptr_t)in->bias + column * sizeof(float));
    prefetch((uintptr_t)in->extra + column * sizeof(int32_t));
    IN_BANDS(step, tile, BYTE_BAND, bytes_band(ROWS, step, first, column, &tile))
}

// int4, with a scale for each group of each output: [tiles][groups][16]. The last four bits of a
// scale are the zero point.
INLINE void nibbles_band(int rows, const Step *step, int first, int column, Tile *tile) {
    const Pass *pass = step->pass;
    const Instruction *in = step->first;
    const float *grid = in->scale + (size_t)column * (size_t)ROUND_UP(in->inputs, GROUP) / GROUP;
    Codes codes = codes_of(pass, in, first);
    const Scale *scales[MAX_ROWS];
    floats y[MAX_ROWS][TILE / LANES];
    for (int r = 0; r < rows; r++) {
        scales[r] = scales_of(pass, in, first + r);
        for (int n = 0; n < TILE / LANES; n++)
            y[r][n] = in->bias ? FLOATS(in->bias + column + n * LANES) : (floats){0};
    }
    for (int group = 0; group * GROUP < in->inputs; group++, grid += TILE) {
        int32_t sums[MAX_ROWS][TILE];
        prefetch((uintptr_t)grid + DISTANCE);
        dot_nibbles(rows, tile, codes, group * GROUP, (group + 1) * GROUP, sums);
        UNROLLED for (int n = 0; n < TILE / LANES; n++) {
            ints both = INTS(grid + n * LANES);
            floats scale = (floats)(both & ~15), zero = TO_FLOATS(both & 15);
            UNROLLED for (int r = 0; r < rows; r++) {
                floats sum = TO_FLOATS(INTS(sums[r] + n * LANES)) - zero * scales[r][group].sum;
                y[r][n] += sum * (scale * scales[r][group].step);
            }
        }
    }
    for (int r = 0; r < rows; r++) memcpy(cell(pass, first + r, in->y + column), y[r], sizeof y[r]);
}

static void nibbles(const Step *step, int task, int thread) {
    (void)thread;
    const Instruction *in = step->first;
    Tile tile = tile_of(in, task, 8);
    prefetch((uintptr_t)in->bias + (task + 1) * TILE * sizeof(float));
    IN_BANDS(step, tile, NIBBLE_BAND, nibbles_band(ROWS, step, first, task * TILE, &tile))
}
