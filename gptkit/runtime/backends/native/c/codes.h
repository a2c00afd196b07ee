// A product's inputs, rounded to bytes.
//
// A row holds a byte for each input, padded with zeros to whole pairs of groups. A `Scale` follows
// for the whole row or, for int4, for each group. No scale is shared by rows.
#pragma once

#include "vectors.h"

enum { MAX_ROWS = 6 }; // that share each load of the weights

typedef struct {
    float step; // what a code of 1 stands for
    float sum;  // of the codes
} Scale;

typedef struct {
    const int8_t *bytes;
    ptrdiff_t stride; // from one row to the next
} Codes;

// The weights of 16 outputs: a series of cache lines, which are dealt in turn to a matrix's planes.
// A thread thus reads from four places at once, and memory then delivers a quarter more.
enum { PLANES = 4 };

typedef struct {
    const int8_t *lines; // in the first plane
    size_t plane;        // bytes from one to the next
    uintptr_t ahead;     // weights that memory fetches while these are multiplied
    uintptr_t pace;      // by which that moves on for each line of a plane
} Tile;

INLINE const int8_t *line_of(const Tile *tile, int line) {
    return tile->lines + (size_t)(line % PLANES) * tile->plane + (size_t)(line / PLANES) * LINE;
}

INLINE void read_ahead(Tile *tile) {
    UNROLLED for (size_t n = 0; n < PLANES; n++) prefetch(tile->ahead + n * tile->plane);
    tile->ahead += tile->pace;
}

INLINE int32_t word_at(const int8_t *four) {
    int32_t word;
    memcpy(&word, four, sizeof word);
    return word;
}

INLINE int code_bytes(int inputs) { return ROUND_UP(inputs, 2 * GROUP); }

INLINE Codes codes_of(const Pass *pass, const Instruction *in, int row) {
    return (Codes){(const int8_t *)cell(pass, row, in->x), pass->stride * (ptrdiff_t)sizeof(float)};
}

INLINE const Scale *scales_of(const Pass *pass, const Instruction *in, int row) {
    return (const Scale *)(codes_of(pass, in, row).bytes + code_bytes(in->inputs));
}

// Round x in parts of `size`, each with its own scale, and add `offset` to each code.
INLINE void round_row(void *y, const float *restrict x, int count, int size, int offset) {
    uint8_t *restrict bytes = y;
    Scale *scale = (Scale *)(bytes + code_bytes(count));
    for (int start = 0; start < count; start += size, scale++) {
        int end = MIN(start + size, count);
        float step = step_for(x + start, end - start, 127), inverse = 1 / step;
        uint32_t total = 0;
        for (int i = start; i < end; i++) {
            uint32_t code = (uint32_t)nearest(x[i] * inverse);
            bytes[i] = (uint8_t)(code + (uint32_t)offset);
            total += code;
        }
        *scale = (Scale){step, (float)(int32_t)total};
    }
    memset(bytes + count, offset, (size_t)(code_bytes(count) - count));
}
