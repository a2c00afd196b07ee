// The operations that treat each row by itself.
#pragma once

static void token_row(const uint16_t *restrict halves, int width, float *restrict y) {
    for (int i = 0; i < width; i++) {
        float magnitude = float_of((halves[i] & 0x7fffu) << 13) * 0x1p112f; // mends the exponent
        y[i] = halves[i] >> 15 ? -magnitude : magnitude;
    }
}

INLINE float gelu_tanh(float x) { // 0.5 + 0.5 tanh(u) is the sigmoid of 2u
    return x / (1 + exponential(x * FMA(x * x, -0.0713548163f, -1.59576912f)));
}

INLINE float gelu_erf(float x) { // Abramowitz and Stegun, 7.1.26
    float t = 1 / (1 + 0.231641888f * __builtin_fabsf(x));
    float series = 0.710706871f + t * (-0.726576013f + t * 0.530702714f);
    float tail = t * (0.127414796f + t * (-0.142248368f + t * series)) * exponential(-0.5f * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

static void norm(const Instruction *in, float *restrict y, const float *restrict x) {
    const float *restrict gain = in->scale, *restrict bias = in->bias;
    int width = in->size;
    float mean = in->operation == LAYER_NORM ? sum(x, width) / (float)width : 0;
    for (int i = 0; i < width; i++) y[i] = x[i] - mean;
    float variance = dot(y, y, width) / (float)width;
    // `0 * variance` turns an overflow into a NaN, which the logits will show.
    float inverse = 1 / __builtin_sqrtf(variance + in->number) + 0 * variance;
    for (int i = 0; i < width; i++) y[i] = y[i] * inverse * gain[i] + bias[i];
}

// A butterfly: each stage replaces pairs with their sum and difference.
static void mix(float *restrict y, const float *restrict x, int width, int size) {
    enum { USUAL = 4 * LANES };
    float gain = 1 / __builtin_sqrtf((float)size);
    if (size != USUAL) {
        for (int i = 0; i < width; i++) y[i] = x[i] * gain;
        for (int span = 1; span < size; span *= 2)
            for (int i = 0; i < width; i++) {
                if (i & span) continue;
                float a = y[i], b = y[i + span];
                y[i] = a + b, y[i + span] = a - b;
            }
        return;
    }
    for (int start = 0; start < width; start += USUAL) {
        floats parts[4];
        UNROLLED for (int n = 0; n < 4; n++) {
            floats v = FLOATS(x + start + n * LANES) * gain;
            v = v * (floats){1, -1, 1, -1, 1, -1, 1, -1} +
                (floats){v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]};
            v = v * (floats){1, 1, -1, -1, 1, 1, -1, -1} +
                (floats){v[2], v[3], v[0], v[1], v[6], v[7], v[4], v[5]};
            parts[n] = v * (floats){1, 1, 1, 1, -1, -1, -1, -1} +
                       (floats){v[4], v[5], v[6], v[7], v[0], v[1], v[2], v[3]};
        }
        floats a = parts[0] + parts[1], b = parts[0] - parts[1];
        floats c = parts[2] + parts[3], d = parts[2] - parts[3];
        floats *out = &FLOATS(y + start);
        out[0] = a + c, out[1] = b + d, out[2] = a - c, out[3] = b - d;
    }
}

static void rotate(const Instruction *in, int size, int64_t position, float *restrict y,
                   const float *restrict x) {
    int half = in->size;
    const float *cosines = (const float *)in->weights + position * half;
    const float *sines = (const float *)in->extra + position * half;
    memcpy(y, x, (size_t)in->inputs * sizeof(float));
    for (int start = 0; start < in->inputs; start += size, x += size, y += size)
        for (int i = 0; i < half; i++) {
            y[i] = x[i] * cosines[i] - x[half + i] * sines[i];
            y[half + i] = x[half + i] * cosines[i] + x[i] * sines[i];
        }
}

static void add_spikes(const Instruction *in, float *restrict y, const float *x) {
    const float *restrict weights = in->weights;
    for (int n = 0, width = in->outputs; n < in->size; n++, weights += width) {
        float spike = x[((const int64_t *)in->extra)[n]];
        for (int i = 0; i < width; i++) y[i] += spike * weights[i];
    }
}

#define EACH(value)                                                                                \
    for (int i = 0; i < width; i++) y[i] = (value);                                                \
    break

static void run_on_row(const Pass *pass, const Instruction *in, int row) {
    const Row *own = pass->rows + row; // only for ALL_ROWS
    const float *restrict x = cell(pass, row, in->x), *restrict other = cell(pass, row, in->other);
    const float *restrict weights = in->weights;
    const float *restrict scale = in->scale, *restrict bias = in->bias;
    float *restrict y = cell(pass, row, in->y);
    int width = in->inputs;
    switch (in->operation) {
    case TOKEN_ROW: token_row((const uint16_t *)in->weights + own->token * width, width, y); break;
    case HEAD_ROW: head_row(in, (int)own->token, y); break;
    case POSITION_ROW: memcpy(y, weights + own->position * width, (size_t)width * sizeof *y); break;
    case ADD: EACH(x[i] + other[i]);
    case MULTIPLY: EACH(x[i] * other[i]);
    case AFFINE: EACH(x[i] * scale[i] + bias[i]);
    case LAYER_NORM:
    case RMS_NORM:
        for (int start = 0; start < width; start += in->size) norm(in, y + start, x + start);
        break;
    case GELU_TANH: EACH(gelu_tanh(x[i]));
    case GELU_ERF: EACH(gelu_erf(x[i]));
    case RELU: EACH(x[i] < 0 ? 0 : x[i]);
    case SILU: EACH(x[i] / (1 + exponential(-x[i])));
    case MIX: mix(y, x, width, in->size); break;
    case ROUND_BYTES: round_row(y, x, width, width, BYTE_OFFSET); break;
    case ROUND_NIBBLES: round_row(y, x, width, GROUP, 0); break;
    case ROUND_HALVES: round_halves(y, x, width); break;
    case ADD_SPIKES: add_spikes(in, y, x); break;
    case DOT: y[0] = dot(x, weights, width); break;
    case ROTATE: rotate(in, (int)pass->head_size, own->position, y, x); break;
    }
}

static void rowwise(const Step *step, int row, int thread) {
    (void)thread;
    for (const Instruction *in = step->first; in < step->end; in++) run_on_row(step->pass, in, row);
}

static void gather(const Step *step, int row, int thread) {
    (void)thread;
    const Pass *pass = step->pass;
    const Instruction *in = step->first;
    int64_t source = in->rows == STATE_ROWS ? pass->states[row] : pass->wanted[row].state;
    memcpy(cell(pass, row, in->y), cell(pass, source, in->x), (size_t)in->inputs * sizeof(float));
}
