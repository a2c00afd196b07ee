// The three integer products, for any instruction set with vectors. `scalar.c` says what they give.
//
// The file that includes this one provides:
//   vector, WIDTH          a register, and how many 32-bit lanes it has
//   REGISTER               how inline assembly asks for one
//   load, store, repeat    `repeat` puts the same four bytes in each lane
//   low_nibbles, high_nibbles
//   add_bytes(sums, codes, weights)      adds the four products in each lane
//   add_nibbles(part, nibbles, codes)    the same, to a part that may be too narrow for a ninth
//   settle(sums, part)                   adds such a part to the sums
//   total(sums)                          of the lanes
#pragma once

enum { VECTORS = TILE / WIDTH, PART = 8 };

// Take a sum here and now. A compiler would gather its terms first, and run out of registers.
#define SETTLED(sum) __asm__("" : REGISTER(sum))

INLINE void dot_bytes(int rows, Tile *tile, Codes codes, int inputs, int32_t sums[][TILE]) {
    vector own[MAX_ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) own[r][v] = (vector){0};
    const int8_t *lines = tile->lines;
    for (int i = 0; i < inputs; i += 4 * PLANES, lines += LINE) {
        read_ahead(tile);
        UNROLLED for (int n = 0; n < PLANES; n++)
            UNROLLED for (int r = 0; r < rows; r++) {
                vector four = repeat(codes.bytes + r * codes.stride + i + 4 * n);
                UNROLLED for (int v = 0; v < VECTORS; v++) {
                    vector weights = load(lines + (size_t)n * tile->plane + 4 * v * WIDTH);
                    own[r][v] = add_bytes(own[r][v], four, weights);
                    SETTLED(own[r][v]);
                }
            }
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) store(sums[r] + v * WIDTH, own[r][v]);
}

// One line from each plane makes a part.
INLINE void dot_part(int rows, const int8_t *lines, size_t plane, Codes codes,
                     vector parts[][VECTORS]) {
    UNROLLED for (int n = 0; n < PART; n++) {
        vector nibbles[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            vector both = load(lines + (size_t)(n / 2) * plane + 4 * v * WIDTH);
            nibbles[v] = n % 2 ? high_nibbles(both) : low_nibbles(both);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            vector four = repeat(codes.bytes + r * codes.stride + 4 * n);
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                parts[r][v] = add_nibbles(n ? parts[r][v] : (vector){0}, nibbles[v], four);
                SETTLED(parts[r][v]);
            }
        }
    }
}

INLINE void dot_nibbles(int rows, Tile *tile, Codes codes, int first, int end,
                        int32_t sums[][TILE]) {
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) store(sums[r] + v * WIDTH, (vector){0});
    PRAGMA(GCC unroll 1) for (int i = first; i < end; i += 4 * PART) {
        vector parts[MAX_ROWS][VECTORS];
        read_ahead(tile);
        Codes own = {codes.bytes + i, codes.stride};
        dot_part(rows, tile->lines + i * (LINE / (4 * PART)), tile->plane, own, parts);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++)
                store(sums[r] + v * WIDTH, settle(load(sums[r] + v * WIDTH), parts[r][v]));
    }
}

INLINE void dot_column(int rows, const uint8_t *column, Codes codes, int half, int32_t *sums) {
    enum { STEP = 4 * WIDTH, STEPS = PART / 2 };
    vector own[MAX_ROWS], parts[MAX_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) own[r] = (vector){0};
    for (int start = 0; start < half; start += STEPS * STEP) {
        UNROLLED for (int r = 0; r < rows; r++) parts[r] = (vector){0};
        for (int i = start; i < MIN(start + STEPS * STEP, half); i += STEP) {
            vector low = low_nibbles(load(column + i)), high = high_nibbles(load(column + i));
            UNROLLED for (int r = 0; r < rows; r++) {
                const int8_t *row = codes.bytes + r * codes.stride;
                parts[r] = add_nibbles(parts[r], low, load(row + i));
                parts[r] = add_nibbles(parts[r], high, load(row + half + i));
                SETTLED(parts[r]);
            }
        }
        UNROLLED for (int r = 0; r < rows; r++) own[r] = settle(own[r], parts[r]);
    }
    UNROLLED for (int r = 0; r < rows; r++) sums[r] = total(own[r]);
}
