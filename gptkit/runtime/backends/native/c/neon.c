// ARM with the dot product of version 8.2, which takes signed bytes on both sides.
#include "engine.h"

#if HAS_NEON
#include <arm_neon.h>
#include <string.h>

#if defined(__clang__)
BEGIN_TARGET("dotprod")
#else
BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
#define FUSED_128
#include "codes.h"

#define KERNEL neon_kernel
typedef int32x4_t vector;
#define REGISTER "+w"
enum { WIDTH = 4, BYTE_BAND = 6, NIBBLE_BAND = 5, BYTE_OFFSET = 0 };

INLINE vector load(const void *address) { return (vector)vld1q_u8(address); }
INLINE void store(void *address, vector v) { vst1q_s32(address, v); }
INLINE vector repeat(const int8_t *four) { return vdupq_n_s32(word_at(four)); }
INLINE vector low_nibbles(vector v) { return (vector)vandq_u8((uint8x16_t)v, vdupq_n_u8(15)); }
INLINE vector high_nibbles(vector v) { return (vector)vshrq_n_u8((uint8x16_t)v, 4); }
INLINE vector settle(vector sums, vector part) { return vaddq_s32(sums, part); }
INLINE int32_t total(vector v) { return vaddvq_s32(v); }

// Older versions of clang declare `vdotq_s32` only if the whole file may use it.
INLINE vector add_bytes(vector sums, vector codes, vector weights) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(codes), "w"(weights));
    return sums;
}

INLINE vector add_nibbles(vector part, vector nibbles, vector codes) {
    return add_bytes(part, codes, nibbles);
}

#include "dots.h"
#include "kernel.h"
END_TARGET
#endif
