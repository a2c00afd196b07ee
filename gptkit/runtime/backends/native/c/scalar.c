// The integer products in plain C. Every other kernel is checked against this one.
#include "engine.h"

#include "codes.h"

#define KERNEL scalar_kernel
enum { BYTE_BAND = 1, NIBBLE_BAND = 1, BYTE_OFFSET = 0 };

// For each of `rows` rows, 16 sums over int8 weights. A line is [16 outputs][4 inputs].
static void dot_bytes(int rows, Tile *tile, Codes codes, int inputs, int32_t sums[][TILE]) {
    memset(sums, 0, (size_t)rows * sizeof sums[0]);
    for (int r = 0; r < rows; r++, codes.bytes += codes.stride)
        for (int i = 0; i < inputs; i += 4)
            for (int n = 0; n < TILE; n++)
                for (int k = 0; k < 4; k++)
                    sums[r][n] += codes.bytes[i + k] * line_of(tile, i / 4)[4 * n + k];
}

// The same over nibbles, for some of the inputs. A line's high nibbles are for its last four.
static void dot_nibbles(int rows, Tile *tile, Codes codes, int first, int end,
                        int32_t sums[][TILE]) {
    memset(sums, 0, (size_t)rows * sizeof sums[0]);
    for (int r = 0; r < rows; r++, codes.bytes += codes.stride)
        for (int i = first; i < end; i += 8)
            for (int n = 0; n < TILE; n++)
                for (int k = 0; k < 4; k++) {
                    uint8_t both = (uint8_t)line_of(tile, i / 8)[4 * n + k];
                    sums[r][n] += codes.bytes[i + k] * (both & 15);
                    sums[r][n] += codes.bytes[i + 4 + k] * (both >> 4);
                }
}

// One sum for each row, over a column whose low nibbles are for the first `half` of the inputs.
static void dot_column(int rows, const uint8_t *column, Codes codes, int half, int32_t *sums) {
    for (int r = 0; r < rows; r++, codes.bytes += codes.stride) {
        int32_t sum = 0;
        for (int i = 0; i < half; i++)
            sum += codes.bytes[i] * (column[i] & 15) + codes.bytes[half + i] * (column[i] >> 4);
        sums[r] = sum;
    }
}

#include "kernel.h"
