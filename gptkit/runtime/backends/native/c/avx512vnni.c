// x86 with VNNI on 512 bits, as on Cascade Lake and Zen 4.
#include "engine.h"

#if HAS_VNNI
#include <immintrin.h>
#include <string.h>

BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512vl,avx512vnni")
#define FUSED_256
#include "codes.h"

#define KERNEL avx512vnni_kernel
typedef __m512i vector;
#define REGISTER "+v"
enum { WIDTH = 16, BYTE_BAND = 6, NIBBLE_BAND = 6, BYTE_OFFSET = 128 };

INLINE vector load(const void *address) { return _mm512_loadu_si512(address); }
INLINE void store(void *address, vector v) { _mm512_storeu_si512(address, v); }
INLINE vector repeat(const int8_t *four) { return _mm512_set1_epi32(word_at(four)); }
INLINE vector low_nibbles(vector v) { return _mm512_and_si512(v, _mm512_set1_epi8(15)); }
INLINE vector high_nibbles(vector v) { return low_nibbles(_mm512_srli_epi16(v, 4)); }
INLINE vector settle(vector sums, vector part) { return _mm512_add_epi32(sums, part); }
INLINE int32_t total(vector v) { return _mm512_reduce_add_epi32(v); }

INLINE vector add_bytes(vector sums, vector codes, vector weights) {
    return _mm512_dpbusd_epi32(sums, codes, weights);
}

INLINE vector add_nibbles(vector part, vector nibbles, vector codes) {
    return _mm512_dpbusd_epi32(part, nibbles, codes);
}

#include "dots.h"
#include "kernel.h"
END_TARGET
#endif
