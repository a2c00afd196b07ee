// The head, in two halves. A weight plus 128 is 16 * high + low.
//
// The high halves lie in tiles, and every row is multiplied by them all. The low ones lie by token:
// a row that needs only its highest logits reads them just for tokens that might be among those.
#pragma once

#include "highest.h"

// A low half is spread evenly from 0 to 15, so leaving it out makes an error with this deviation
// for each unit of the codes' length. A token is ruled out only if it is eight deviations short.
#define LOW_MEAN 7.5f
#define LOW_MARGIN (8 * 4.61f)

INLINE const uint8_t *low_half(const Instruction *in, int token) {
    return (const uint8_t *)in->extra + (size_t)token * (size_t)code_bytes(in->inputs) / 2;
}

// Less the offset that all of a row's logits share. `scale` and `bias` are the token's.
INLINE float logit(Scale input, int32_t high, int32_t low, float scale, float bias) {
    return ((float)(16 * high + low) - 128 * input.sum) * (scale * input.step) + bias;
}

// Its codes' `Scale` is followed by the most that the low halves may add to a sum.
static void round_halves(void *y, const float *x, int width) {
    round_row(y, x, width, width, 0);
    const int8_t *codes = y;
    Scale *scale = (Scale *)((char *)y + code_bytes(width));
    int32_t total = 0, squares = 0;
    for (int i = 0; i < width; i++) total += codes[i], squares += codes[i] * codes[i];
    int32_t most = nearest(LOW_MEAN * (float)total + LOW_MARGIN * __builtin_sqrtf((float)squares));
    memcpy(scale + 1, &most, sizeof most);
}

// What each logit of a tile is at most, from the high halves alone.
INLINE void upper_bounds(const Step *step, int row, int start, const int32_t *high, float *bounds) {
    const Instruction *in = step->first;
    const Scale *scale = scales_of(step->pass, in, row);
    int32_t most = word_at((const int8_t *)(scale + 1));
    UNROLLED for (int n = 0; n < TILE; n += LANES) {
        floats sums = TO_FLOATS(16 * INTS(high + n) + most) - 128 * scale->sum;
        FLOATS(bounds + n) = sums * (FLOATS(in->scale + start + n) * scale->step) +
                             FLOATS(in->bias + start + n);
    }
    if (start + TILE > step->pass->tokens)
        for (int n = 0; n < TILE; n++)
            if (start + n >= step->pass->tokens) bounds[n] = -__builtin_inff();
}

INLINE float tile_maximum(const float *x) {
    float half[LANES], quarter[LANES / 2];
    PRAGMA(GCC unroll 1) for (int n = 0; n < LANES; n++) half[n] = MAX(x[n], x[LANES + n]);
    PRAGMA(GCC unroll 1) for (int n = 0; n < 4; n++) quarter[n] = MAX(half[n], half[4 + n]);
    return MAX(MAX(quarter[0], quarter[1]), MAX(quarter[2], quarter[3]));
}

INLINE float *tile_bounds(const Step *step, int row) {
    return (float *)step->pass->wanted[row].sums + ROUND_UP(step->first->outputs, TILE);
}

static void head_row(const Instruction *in, int token, float *y) {
    const uint8_t *low = low_half(in, token);
    Tile high = tile_of(in, token / TILE, 8);
    int width = in->inputs, half = code_bytes(width) / 2;
    for (int line = 0; line < width / 8; line++) prefetch((uintptr_t)line_of(&high, line));
    for (int i = 0; i < width; i++) {
        int upper = (uint8_t)line_of(&high, i / 8)[token % TILE * 4 + i % 4] >> (i & 4) & 15;
        int lower = i < half ? low[i] & 15 : low[i - half] >> 4;
        y[i] = (float)(16 * upper + lower - 128) * in->scale[token];
    }
}

INLINE void head_band(int rows, const Step *step, int first, int start, Tile *tile) {
    const Pass *pass = step->pass;
    const Instruction *in = step->first;
    const Wanted *wanted = pass->wanted + first;
    Codes codes = codes_of(pass, in, first);
    int count = MIN(TILE, in->outputs - start), whole = 0;
    int32_t high[MAX_ROWS][TILE], low[MAX_ROWS][TILE];
    dot_nibbles(rows, tile, codes, 0, ROUND_UP(in->inputs, GROUP), high);
    for (int r = 0; r < rows; r++) {
        whole |= !wanted[r].top;
        if (!wanted[r].top) continue;
        float bounds[TILE];
        upper_bounds(step, first + r, start, high[r], bounds);
        tile_bounds(step, first + r)[start / TILE] = tile_maximum(bounds);
        for (int n = 0; n < TILE; n += LANES) INTS(wanted[r].sums + start + n) = INTS(high[r] + n);
    }
    if (!whole) return;

    int half = code_bytes(in->inputs) / 2;
    for (int n = 0; n < count; n++) {
        int later = MIN(start + TILE + n, in->outputs - 1);
        if (!first) prefetch_all(low_half(in, later), (size_t)half);
        int32_t sums[MAX_ROWS];
        dot_column(rows, low_half(in, start + n), codes, half, sums);
        UNROLLED for (int r = 0; r < rows; r++) low[r][n] = sums[r];
    }
    const float *restrict scales = in->scale + start, *restrict biases = in->bias + start;
    for (int r = 0; r < rows; r++) {
        if (wanted[r].top) continue;
        Scale scale = *scales_of(pass, in, first + r);
        float offset = *cell(pass, first + r, in->other), *restrict y = wanted[r].logits + start;
        for (int n = 0; n < count; n++)
            y[n] = logit(scale, high[r][n], low[r][n], scales[n], biases[n]) + offset;
    }
}

static void head(const Step *step, int task, int thread) {
    (void)thread;
    Tile tile = tile_of(step->first, task, 8);
    prefetch((uintptr_t)step->first->scale + (task + 2) * LINE);
    prefetch((uintptr_t)step->first->bias + (task + 2) * LINE);
    IN_BANDS(step, tile, NIBBLE_BAND, head_band(ROWS, step, first, task * TILE, &tile))
}

// Tokens with their exact logits.
typedef struct {
    int32_t *tokens;
    float *logits;
    int count;
} List;

// Add the tokens whose bounds are at least `low`, and under `high`.
static void list_between(const Step *step, int row, float low, float high, List *list) {
    enum { EARLY = 8 }; // tokens whose low halves are on their way
    const Instruction *in = step->first;
    const int32_t *sums = step->pass->wanted[row].sums;
    const float *maxima = tile_bounds(step, row);
    int first = list->count, count = first, tokens = (int)step->pass->tokens;
    for (int start = 0; start < tokens; start += TILE) {
        if (!(maxima[start / TILE] >= low)) continue;
        float bounds[TILE];
        upper_bounds(step, row, start, sums + start, bounds);
        for (int n = 0; n < MIN(TILE, tokens - start); n++) {
            list->tokens[count] = start + n;
            count += (bounds[n] >= low) & (bounds[n] < high);
        }
    }
    list->count = count;

    Scale scale = *scales_of(step->pass, in, row);
    int half = code_bytes(in->inputs) / 2;
    for (int n = first - EARLY; n < count; n++) {
        if (n + EARLY < count) prefetch_all(low_half(in, list->tokens[n + EARLY]), (size_t)half);
        if (n < first) continue;
        int32_t token = list->tokens[n], rest;
        dot_column(1, low_half(in, token), codes_of(step->pass, in, row), half, &rest);
        list->logits[n] = logit(scale, sums[token], rest, in->scale[token], in->bias[token]);
    }
}

static void shortlist(const Step *step, int row, int thread) {
    const Pass *pass = step->pass;
    const Wanted *wanted = pass->wanted + row;
    int top = (int)wanted->top, tiles = (int)(pass->tokens + TILE - 1) / TILE;
    if (!top) return;
    float *scratch = pass->scratch + thread * pass->scratch_stride;
    List list = {(int32_t *)(scratch + pass->tokens), scratch, 0};
    int32_t *best = wanted->tokens;

    // The likeliest few set a floor, which the last of the shortlist is sure to reach.
    float likely = -__builtin_inff();
    if (tiles >= top) {
        highest(tile_bounds(step, row), tiles, top, best);
        likely = tile_bounds(step, row)[best[top - 1]];
    }
    list_between(step, row, likely, __builtin_inff(), &list);
    if (list.count < top) { // the logits have overflowed
        for (int n = 0; n < top; n++) wanted->logits[n] = __builtin_nanf(""), best[n] = 0;
        return;
    }
    highest(list.logits, list.count, top, best);
    list_between(step, row, list.logits[best[top - 1]], likely, &list);

    highest(list.logits, list.count, top, best);
    for (int n = 0; n < top; n++) {
        wanted->logits[n] = list.logits[best[n]] + *cell(pass, row, step->first->other);
        wanted->tokens[n] = list.tokens[best[n]];
    }
}
