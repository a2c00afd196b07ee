// Floats that come out the same on every CPU.
//
// A loop that treats each element by itself gives the same bits however it is vectorised, as long
// as products are fused only where the code says so (-ffp-contract=off). A sum does not, so each is
// taken over eight lanes in a fixed order. Nothing calls the system's exp, which differs by system.
#pragma once

#include <string.h>

enum { LANES = 8, LINE = 64 };

// Either may lie at any float's address, and alias anything.
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define FLOATS(address) (*(floats *)(address))
#define INTS(address) (*(ints *)(address))
#define WIDEN(p) ((ints){(p)[0], (p)[1], (p)[2], (p)[3], (p)[4], (p)[5], (p)[6], (p)[7]})
#define TO_FLOATS(v) __builtin_convertvector(v, floats)

// A fused product is rounded once, and so is the same everywhere too. A compiler cannot be relied
// on to find the vector instruction for it, so a kernel that has one names it.
#define FMA __builtin_fmaf

INLINE void add_product(floats *sums, const floats *v, float x) {
#if defined(FUSED_256)
    *sums = _mm256_fmadd_ps(*v, _mm256_set1_ps(x), *sums);
#elif defined(FUSED_128)
    float32x4_t *halves = (float32x4_t *)sums;
    halves[0] = vfmaq_n_f32(halves[0], ((const float32x4_t *)v)[0], x);
    halves[1] = vfmaq_n_f32(halves[1], ((const float32x4_t *)v)[1], x);
#else
    for (int lane = 0; lane < LANES; lane++) (*sums)[lane] = FMA((*v)[lane], x, (*sums)[lane]);
#endif
}

// Inline `call` with `count` as the constant `n`, so that its sums can stay in registers.
#define CASE_OF(value, n, call)                                                                    \
    case value: {                                                                                  \
        enum { n = value };                                                                        \
        call;                                                                                      \
    } break;
#define WITH_CONSTANT(count, n, call)                                                              \
    switch (count) {                                                                               \
        CASE_OF(1, n, call)                                                                        \
        CASE_OF(2, n, call)                                                                        \
        CASE_OF(3, n, call)                                                                        \
        CASE_OF(4, n, call)                                                                        \
        CASE_OF(5, n, call)                                                                        \
        CASE_OF(6, n, call)                                                                        \
    }

INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE float *cell(const Pass *pass, int64_t row, int column) {
    return pass->arena + row * pass->stride + column;
}

// An address is an integer here, since it may lie past the end of the weights.
INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 3); }

INLINE void prefetch_all(const void *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += LINE) prefetch((uintptr_t)start + at);
}

// Adding this leaves the nearest integer in a float's low bits. Unlike a cast, a NaN may meet it.
#define ROUNDER 12582912.0f

INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + ROUNDER) - bits_of(ROUNDER)); }

// Within 3e-7 of the truth from -60 to 60. It stays there, clear of the slow denormal numbers.
INLINE float exponential(float x) {
    x = float_of((bits_of(x) & 0x80000000) | MIN(bits_of(x) & 0x7fffffff, bits_of(60.0f)));
    float shifted = FMA(x, 1.44269504f, ROUNDER), twos = shifted - ROUNDER;
    float r = FMA(twos, 2.12194440e-4f, FMA(twos, -0.693359375f, x)); // ln 2, in two parts
    float tail = FMA(FMA(0.00831253f, r, 0.04189012f), r * r, FMA(0.16667114f, r, 0.49999231f));
    return FMA(r * r, tail, 1 + r) * float_of((bits_of(shifted) + 127) << 23);
}

INLINE float sum_lanes(const floats *v) {
    floats x = *v;
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

static inline float sum(const float *x, int count) {
    floats lanes = {0};
    int i = 0;
    for (; i + LANES <= count; i += LANES) lanes += FLOATS(x + i);
    float total = sum_lanes(&lanes);
    for (; i < count; i++) total += x[i];
    return total;
}

static inline float dot(const float *a, const float *b, int count) {
    floats lanes = {0};
    int i = 0;
    for (; i + LANES <= count; i += LANES) lanes += FLOATS(a + i) * FLOATS(b + i);
    float total = sum_lanes(&lanes);
    for (; i < count; i++) total += a[i] * b[i];
    return total;
}

// The greatest magnitude. Compared as bits, a NaN is the greatest of all, and so is passed on.
INLINE float reach(const float *x, int count) {
    uint32_t most = 0;
    for (int i = 0; i < count; i++) most = MAX(most, bits_of(x[i]) & 0x7fffffff);
    return float_of(most);
}

// The step between codes from -`most` to `most`. It is never so small that its inverse overflows.
INLINE float step_for(const float *x, int count, float most) {
    float step = reach(x, count) / most;
    return step < 1e-30f ? 1e-30f : step;
}

// Flipping a negative float's other bits puts all floats in the order of integers, and back.
INLINE int32_t in_order(int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }

INLINE float maximum(const float *x, int count) {
    int32_t most = INT32_MIN;
    for (int i = 0; i < count; i++) {
        int32_t own = in_order((int32_t)bits_of(x[i]));
        most = MAX(most, own);
    }
    return float_of((uint32_t)in_order(most));
}
