// x86 with VNNI on 256 bits, as on Alder Lake and Zen 5.
#include "engine.h"

#if HAS_VNNI
#include <immintrin.h>
#include <string.h>

BEGIN_TARGET("avx2,fma,avxvnni")
#define FUSED_256
#include "codes.h"
#include "avx.h"

#define KERNEL avxvnni_kernel
enum { BYTE_BAND = 6, NIBBLE_BAND = 5 };

INLINE vector add_bytes(vector sums, vector codes, vector weights) {
    return _mm256_dpbusd_avx_epi32(sums, codes, weights);
}

INLINE vector add_nibbles(vector part, vector nibbles, vector codes) {
    return _mm256_dpbusd_avx_epi32(part, nibbles, codes);
}

INLINE vector settle(vector sums, vector part) { return _mm256_add_epi32(sums, part); }

#include "dots.h"
#include "kernel.h"
END_TARGET
#endif
