// What the two kernels with 256-bit registers share.
#pragma once

typedef __m256i vector;
#define REGISTER "+x"
enum { WIDTH = 8, BYTE_OFFSET = 128 };

INLINE vector load(const void *address) { return _mm256_loadu_si256(address); }
INLINE void store(void *address, vector v) { _mm256_storeu_si256(address, v); }
INLINE vector repeat(const int8_t *four) { return _mm256_set1_epi32(word_at(four)); }
INLINE vector low_nibbles(vector v) { return _mm256_and_si256(v, _mm256_set1_epi8(15)); }
INLINE vector high_nibbles(vector v) { return low_nibbles(_mm256_srli_epi16(v, 4)); }

INLINE int32_t total(vector v) {
    __m128i four = _mm_add_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
    __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
    return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32(two, 1)));
}
