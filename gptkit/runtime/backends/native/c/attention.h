// Attention over a cache of integers. `engine.h` has the layout of its blocks.
//
// Keys have 16 bits, since sharp heads magnify their errors. Values are averaged, and have 8. Each
// sum runs in the order of the text, so a result does not depend on the rows that it is made with.
#pragma once

INLINE char *block_of(const Pass *pass, const Row *row, int layer, int head, int64_t block) {
    int64_t index = (layer * pass->key_heads + head) * row->blocks + block;
    return row->cache + (size_t)index * BLOCK_BYTES(pass->head_size);
}

// A task is one key head, so that the thread that attends over it finds it in its own cache.
static void remember(const Step *step, int head, int thread) {
    (void)thread;
    const Pass *pass = step->pass;
    const Instruction *in = step->first;
    int size = (int)pass->head_size, padded = ROUND_UP(size, TILE);
    for (int n = 0; n < pass->counts[ALL_ROWS]; n++) {
        const Row *row = pass->rows + n;
        const float *k = cell(pass, n, in->x + head * size);
        const float *v = cell(pass, n, in->other + head * size);
        char *block = block_of(pass, row, in->size, head, row->place / TILE);
        if (!n || row[-1].cache != row->cache) prefetch_all(block, KEY_BYTES(size));
        int lane = (int)(row->place % TILE);
        int16_t *restrict keys = (int16_t *)block;
        int8_t *restrict values = (int8_t *)block + KEY_BYTES(size);
        float key_step = step_for(k, size, 32767), value_step = step_for(v, size, 127);
        float per_key = 1 / key_step, per_value = 1 / value_step;
        for (int i = 0; i < size; i++) keys[i * TILE + lane] = (int16_t)nearest(k[i] * per_key);
        for (int i = 0; i < size; i++)
            values[lane * padded + i] = (int8_t)nearest(v[i] * per_value);
        ((float *)(keys + size * TILE))[lane] = key_step;
        ((float *)(values + TILE * padded))[lane] = value_step;
    }
}

// The earliest position that a row sees.
INLINE int earliest(const Row *row, int window) {
    return window ? MAX(0, (int)row->position + 1 - window) : 0;
}

// Queries that read the same keys: of neighbouring tokens, or of heads that share a key head.
// While they are scored, memory fetches their values; while those are summed, the next head's keys.
typedef struct {
    const char *blocks;
    size_t next_head; // bytes from these blocks to its blocks
    int size, places; // of a head; that the last of them sees
    int first_block;  // that any of them sees
    const Row *rows[QUERIES];
    const float *q[QUERIES];
    float *weights[QUERIES], *y[QUERIES]; // `weights` holds the scores first
} Queries;

INLINE void score(int count, const Queries *queries, float scale) {
    int size = queries->size;
    const float *q[QUERIES];
    UNROLLED for (int n = 0; n < count; n++) q[n] = queries->q[n];
    for (int block = queries->first_block; block * TILE < queries->places; block++) {
        const int16_t *keys = (const int16_t *)(queries->blocks + block * BLOCK_BYTES(size));
        uintptr_t values = (uintptr_t)keys + KEY_BYTES(size);
        floats sums[QUERIES][2];
        UNROLLED for (int n = 0; n < count; n++) sums[n][0] = sums[n][1] = (floats){0};
        for (int i = 0; i < size; i++, keys += TILE, values += TILE) {
            prefetch(values);
            prefetch((uintptr_t)keys + BLOCK_BYTES(size));
            floats first = TO_FLOATS(WIDEN(keys)), second = TO_FLOATS(WIDEN(keys + LANES));
            UNROLLED for (int n = 0; n < count; n++) {
                add_product(&sums[n][0], &first, q[n][i]);
                add_product(&sums[n][1], &second, q[n][i]);
            }
        }
        prefetch(values);
        UNROLLED for (int n = 0; n < count; n++)
            UNROLLED for (int half = 0; half < 2; half++) {
                floats steps = FLOATS((const float *)keys + half * LANES) * scale;
                FLOATS(queries->weights[n] + block * TILE + half * LANES) = sums[n][half] * steps;
            }
    }
}

// The places of a row's own branch close up for this, and the rivals' places get no weight.
// Where its sum begins depends on the row's position alone.
static void softmax(const Row *row, int window, float *restrict x) {
    int trunk = (int)row->trunk, span = (int)(row->place - row->trunk) + 1, count = trunk;
    for (int n = 0; n < span; n++)
        if (row->branch >> n & 1) x[count++] = x[trunk + n];
    int first = earliest(row, window), start = first / TILE * TILE, padded = ROUND_UP(count, LANES);
    float most = maximum(x + first, count - first);
    for (int i = 0; i < start; i++) x[i] = 0;
    for (int i = start; i < first; i++) x[i] = -__FLT_MAX__ / 2;
    for (int i = count; i < padded; i++) x[i] = -__FLT_MAX__ / 2;
    for (int i = start; i < padded; i++) { // `0 * gap` passes a NaN on
        float gap = x[i] - most;
        x[i] = exponential(gap) * (float)(gap > -60.0f) + 0 * gap;
    }
    float share = 1 / sum(x + start, padded - start);
    for (int i = start; i < padded; i++) x[i] *= share;
    for (int n = span - 1; n >= 0; n--) x[trunk + n] = row->branch >> n & 1 ? x[--count] : 0.0f;
}

// A block's weights, times its values' steps. The step of what a row cannot see may be a NaN.
INLINE void scale_weights(float *y, const float *weights, const float *steps, int seen) {
    UNROLLED for (int at = 0; at < TILE; at += LANES) {
        ints counts = (ints){0, 1, 2, 3, 4, 5, 6, 7} < seen - at;
        counts &= FLOATS(weights + at) != 0;
        INTS(y + at) = (ints)(FLOATS(weights + at) * FLOATS(steps + at)) & counts;
    }
}

INLINE void weigh(int count, const Queries *queries) {
    int size = queries->size, padded = ROUND_UP(size, TILE);
    floats sums[QUERIES][padded / LANES];
    memset(sums, 0, (size_t)count * sizeof sums[0]);
    for (int block = queries->first_block; block * TILE < queries->places; block++) {
        const char *start = queries->blocks + block * BLOCK_BYTES(size);
        const int8_t *values = (const int8_t *)start + KEY_BYTES(size);
        uintptr_t next_keys = (uintptr_t)start + queries->next_head;
        float weights[QUERIES][TILE];
        UNROLLED for (int n = 0; n < count; n++)
            scale_weights(weights[n], queries->weights[n] + block * TILE,
                          (const float *)(values + TILE * padded),
                          (int)queries->rows[n]->place + 1 - block * TILE);
        prefetch(next_keys + KEY_BYTES(size) - LINE);
        for (int at = 0; at < padded / LANES; at += 2) {
            floats own[QUERIES][2];
            UNROLLED for (int n = 0; n < count; n++)
                own[n][0] = sums[n][at], own[n][1] = sums[n][at + 1];
            PRAGMA(GCC unroll 1) for (int i = 0; i < TILE; i++, next_keys += TILE) {
                prefetch(next_keys);
                const int8_t *value = values + i * padded + at * LANES;
                floats first = TO_FLOATS(WIDEN(value)), second = TO_FLOATS(WIDEN(value + LANES));
                UNROLLED for (int n = 0; n < count; n++) {
                    add_product(&own[n][0], &first, weights[n][i]);
                    add_product(&own[n][1], &second, weights[n][i]);
                }
            }
            UNROLLED for (int n = 0; n < count; n++)
                sums[n][at] = own[n][0], sums[n][at + 1] = own[n][1];
        }
    }
    for (int n = 0; n < count; n++) memcpy(queries->y[n], sums[n], (size_t)size * sizeof(float));
}

static void run_queries(const Step *step, const Queries *queries, int count) {
    for (const Instruction *in = step->first; in < step->end; in++) {
        if (in->operation == SCORES) {
            WITH_CONSTANT(count, COUNT, score(COUNT, queries, in->number))
        } else if (in->operation == SOFTMAX) {
            for (int n = 0; n < count; n++)
                softmax(queries->rows[n], in->window, queries->weights[n]);
        } else {
            WITH_CONSTANT(count, COUNT, weigh(COUNT, queries))
        }
    }
}

static int has_state(const Pass *pass, int first, int end) {
    int any = 0;
    for (int n = 0; n < pass->counts[STATE_ROWS]; n++)
        any |= (pass->states[n] >= first) & (pass->states[n] < end);
    return any;
}

// A task is one key head, for a few rows of one sequence. It is named by the first of them.
static void attend(const Step *step, int task, int thread) {
    const Pass *pass = step->pass;
    const Row *rows = pass->rows;
    int total = (int)pass->counts[ALL_ROWS], key_head = task / total, first = task % total;
    int group = (int)(pass->heads / pass->key_heads), size = (int)pass->head_size;
    int most = MAX(1, QUERIES / group);
    int opens = !first || rows[first - 1].cache != rows[first].cache;
    if (!opens && first % most) return;
    int end = first + 1;
    while (end < total && end % most && rows[end].cache == rows[first].cache) end++;
    if (step->end->operation == GATHER && !has_state(pass, first, end)) return; // in the last block

    const Instruction *in = step->first, *last = step->end - 1;
    Queries queries = {.blocks = block_of(pass, rows + first, in->size, key_head, 0), .size = size};
    queries.places = (int)rows[end - 1].place + 1;
    queries.first_block = queries.places / TILE;
    for (int row = first; row < end; row++)
        queries.first_block = MIN(queries.first_block, earliest(rows + row, in->window) / TILE);
    queries.next_head = (size_t)rows[first].blocks * BLOCK_BYTES(size);
    int count = 0;
    for (int row = first; row < end; row++)
        for (int head = key_head * group; head < (key_head + 1) * group; head++) {
            float *own = pass->scratch + thread * pass->scratch_stride + count * pass->places;
            if (pass->maps) own = pass->maps + (row * pass->heads + head) * pass->places;
            queries.rows[count] = rows + row;
            queries.q[count] = cell(pass, row, in->x + head * size);
            queries.y[count] = cell(pass, row, last->y + head * size);
            queries.weights[count++] = own;
            if (count == QUERIES) run_queries(step, &queries, count), count = 0;
        }
    if (count) run_queries(step, &queries, count);
}
