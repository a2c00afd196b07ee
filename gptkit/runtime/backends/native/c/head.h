// The head, in two halves. A weight plus 128 is 16 * high + low.
//
// The high halves lie in tiles, and every row is multiplied by them all. The low ones lie by token:
// a row that needs only its highest logits reads them just for the tokens that might be among those.
#pragma once

#include "highest.h"

// A low half is spread evenly from 0 to 15, so leaving it out makes an error with this deviation
// for each unit of the codes' length. A token is ruled out only if it is eight deviations short.
#define LOW_MEAN 7.5f
#define LOW_MARGIN (8 * 4.61f)

INLINE const uint8_t *low_half(const Instruction *in, int token) {
    return (const uint8_t *)in->extra + (size_t)token * (size_t)code_bytes(in->inputs) / 2;
}

// Less the offset that all of a row's logits share.
INLINE float logit(const Instruction *in, int token, Scale scale, int32_t high, int32_t low) {
    float sum = (float)(16 * high + low) - 128 * scale.sum;
    return sum * (in->scale[token] * scale.step) + in->bias[token];
}

static void head_row(const Instruction *in, int token, float *y) {
    const uint8_t *low = low_half(in, token);
    Tile high = tile_of(in, token / TILE, 8);
    int half = code_bytes(in->inputs) / 2;
    for (int i = 0; i < in->inputs; i++) {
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
    int32_t high[MAX_ROWS][TILE], low[TILE][MAX_ROWS];
    dot_nibbles(rows, tile, codes, 0, ROUND_UP(in->inputs, GROUP), high);
    for (int r = 0; r < rows; r++) {
        if (wanted[r].top) memcpy(wanted[r].sums + start, high[r], sizeof high[r]);
        else whole = 1;
    }
    if (!whole) return;

    int half = code_bytes(in->inputs) / 2;
    for (int n = 0; n < count; n++) {
        if (!first) prefetch_all(low_half(in, MIN(start + TILE + n, in->outputs - 1)), (size_t)half);
        dot_column(rows, low_half(in, start + n), codes, half, low[n]);
    }
    for (int r = 0; r < rows; r++) {
        if (wanted[r].top) continue;
        Scale scale = *scales_of(pass, in, first + r);
        float offset = *cell(pass, first + r, in->other), *restrict y = wanted[r].logits + start;
        for (int n = 0; n < count; n++)
            y[n] = logit(in, start + n, scale, high[r][n], low[n][r]) + offset;
    }
}

static void head(const Step *step, int task, int thread) {
    (void)thread;
    Tile tile = tile_of(step->first, task, 8);
    IN_BANDS(step, tile, NIBBLE_BAND, head_band(ROWS, step, first, task * TILE, &tile))
}

// Replace the bounds of some tokens with their exact logits.
static void make_exact(const Step *step, int row, const int32_t *tokens, int count, float *logits) {
    enum { EARLY = 6 }; // tokens whose low halves are on their way
    const Instruction *in = step->first;
    Scale scale = *scales_of(step->pass, in, row);
    int half = code_bytes(in->inputs) / 2;
    for (int n = -EARLY; n < count; n++) {
        if (n + EARLY < count) prefetch_all(low_half(in, tokens[n + EARLY]), (size_t)half);
        if (n < 0) continue;
        int32_t low, high = step->pass->wanted[row].sums[tokens[n]];
        dot_column(1, low_half(in, tokens[n]), codes_of(step->pass, in, row), half, &low);
        logits[tokens[n]] = logit(in, tokens[n], scale, high, low);
    }
}

// What each logit is at most, from the high halves alone.
static void upper_bounds(const Step *step, int row, float *restrict bounds) {
    const Instruction *in = step->first;
    const int8_t *codes = codes_of(step->pass, in, row).bytes;
    const int32_t *high = step->pass->wanted[row].sums;
    Scale scale = *scales_of(step->pass, in, row);
    int32_t squares = 0;
    for (int i = 0; i < in->inputs; i++) squares += codes[i] * codes[i];
    int32_t most = nearest(LOW_MEAN * scale.sum + LOW_MARGIN * __builtin_sqrtf((float)squares));
    most = scale.step < 1e30f ? most : 0; // else it is no number
    for (int token = 0, count = (int)step->pass->tokens; token < count; token++)
        bounds[token] = logit(in, token, scale, high[token], most);
}

static void shortlist(const Step *step, int row, int thread) {
    const Pass *pass = step->pass;
    const Wanted *wanted = pass->wanted + row;
    int top = (int)wanted->top, tokens = (int)pass->tokens;
    if (!top) return;
    float *logits = pass->scratch + thread * pass->scratch_stride;
    int32_t *listed = (int32_t *)(logits + tokens);
    upper_bounds(step, row, logits);

    // The likeliest few set a floor, which the last of the shortlist is sure to reach.
    int count = MIN(MIN(top + top / 2, MAX_TOP), tokens);
    float likely[MAX_TOP] = {0};
    highest(logits, tokens, count, listed);
    make_exact(step, row, listed, count, logits);
    for (int n = 0; n < count; n++) likely[n] = logits[listed[n]];
    highest(likely, count, top, wanted->tokens);
    float floor = likely[wanted->tokens[top - 1]];
    for (int n = 0; n < count; n++) logits[listed[n]] = -__builtin_inff();

    for (int start = 0; start < tokens; start += STRETCH) {
        if (!any_above(logits + start, tokens - start, floor)) continue;
        for (int token = start; token < MIN(start + STRETCH, tokens); token++)
            if (logits[token] > floor) listed[count++] = token;
    }
    make_exact(step, row, listed, count, logits);

    float *exact = (float *)wanted->sums; // which are no longer needed
    for (int n = 0; n < count; n++) exact[n] = logits[listed[n]];
    highest(exact, count, top, wanted->tokens);
    for (int n = 0; n < top; n++) {
        wanted->logits[n] = exact[wanted->tokens[n]] + *cell(pass, row, step->first->other);
        wanted->tokens[n] = listed[wanted->tokens[n]];
    }
}
