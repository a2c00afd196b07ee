// x86 without VNNI. It adds the products of two neighbouring inputs in 16 bits, and saturates. The
// quantiser keeps any two neighbouring weights within 128, so that never happens.
#include "engine.h"

#if HAS_AVX2
#include <immintrin.h>
#include <string.h>

BEGIN_TARGET("avx2,fma")
#define FUSED_256
#include "codes.h"
#include "avx.h"

#define KERNEL avx2_kernel
enum { BYTE_BAND = 5, NIBBLE_BAND = 4 };

INLINE vector settle(vector sums, vector part) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(part, _mm256_set1_epi16(1)));
}

INLINE vector add_bytes(vector sums, vector codes, vector weights) {
    return settle(sums, _mm256_maddubs_epi16(codes, weights));
}

INLINE vector add_nibbles(vector part, vector nibbles, vector codes) {
    return _mm256_add_epi16(part, _mm256_maddubs_epi16(nibbles, codes));
}

#include "dots.h"
#include "kernel.h"
END_TARGET
#endif
