// Stands in for the compiler's header, so that SIMDe computes each intrinsic in plain C.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <stdlib.h>

// Nor may the compiler use the instructions of its own accord, or be asked for their registers.
#undef BEGIN_TARGET
#undef END_TARGET
#define BEGIN_TARGET(names)
#define END_TARGET
#define __asm__(...)

#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32

// SIMDe's own rounds twice.
#undef _mm256_fmadd_ps
static inline __m256 _mm256_fmadd_ps(__m256 a, __m256 b, __m256 c) {
    for (int n = 0; n < 8; n++) c[n] = __builtin_fmaf(a[n], b[n], c[n]);
    return c;
}

// With FAULTY_CPU set, this one is a little off. Old versions of SIMDe lack it.
#undef _mm512_reduce_add_epi32
static inline int32_t _mm512_reduce_add_epi32(__m512i v) {
    int32_t lanes[16], total = getenv("FAULTY_CPU") != NULL;
    _mm512_storeu_si512(lanes, v);
    for (int n = 0; n < 16; n++) total += lanes[n];
    return total;
}
