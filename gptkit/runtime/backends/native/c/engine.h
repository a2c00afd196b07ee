// What Python and C agree on. `library.py` declares the same structures.
//
// Nothing here checks a size or an address: `trace.py` and `passes.py` have done so.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// Raise this, and the same in `library.py`, when a structure or the layout of the weights changes.
enum { LAYOUT = 3 };

enum {
    TILE = 16,     // outputs of a matrix that lie together, and tokens of a cache's block
    GROUP = 64,    // inputs that share a scale in int4. Every matrix has whole groups.
    MAX_TREE = 64, // tokens of one feed that branches
    MAX_TOP = 320, // entries of a shortlist
    QUERIES = 6,   // that attend together, sharing each load of a key or value
};

typedef enum {
    // These treat each row by itself, so a thread takes a row through a whole run of them.
    TOKEN_ROW,    // y = weights[token], from fp16
    HEAD_ROW,     // y = the token's column of the head
    POSITION_ROW, // y = weights[position]
    ADD,          // y = x + other
    MULTIPLY,     // y = x * other
    AFFINE,       // y = x * scale + bias
    LAYER_NORM,   // the same for each `size` channels, standardised with the epsilon `number`
    RMS_NORM,
    GELU_TANH,
    GELU_ERF,
    RELU,
    SILU,
    MIX,            // y = x, with each `size` channels mixed by a Hadamard matrix
    ROUND_BYTES,    // y = the codes of x for BYTES
    ROUND_NIBBLES,  // for NIBBLES
    ROUND_HALVES,   // for HEAD
    ADD_SPIKES,     // y += x[`size` indices in extra] @ weights
    DOT,            // y[0] = x @ weights
    ROTATE,         // y = x, with `size` pairs of each head turned by weights and extra
    LAST_ROWWISE = ROTATE,

    REMEMBER,  // keep the keys x and the values other, of the layer `size`
    GATHER,    // y = x, of the chosen rows
    BYTES,     // y = x @ int8 weights * scale + bias. extra has each column's sum.
    NIBBLES,   // y = x @ int4 weights, on the grids in scale, + bias
    SCORES,    // of the queries x, in the layer `size`, times `number`
    SOFTMAX,   // of those scores
    WEIGH,     // y = the values of the layer `size`, summed with those weights
    HEAD,      // logits from x, by the high halves in weights and the low ones in extra, + other[0]
    SHORTLIST, // the highest of them, for the rows that ask for no more
} Operation;

// The last block is finished only for some tokens, and the head runs on some of those.
typedef enum { ALL_ROWS, STATE_ROWS, LOGIT_ROWS } Rows;

typedef struct {
    int32_t operation, rows;
    int32_t y, x, other; // columns of the arena
    int32_t inputs, outputs, size;
    int32_t window; // of attention: how many tokens a token sees, itself included. 0 is all.
    float number;
    const void *weights, *extra;
    const float *scale, *bias;
} Instruction;

// One token of a pass.
typedef struct {
    int64_t token, position;
    int64_t place; // in its cache. That is its position, unless rivals share that.
    // It sees every place before `trunk`, and place trunk + n if bit n of `branch` is set.
    int64_t trunk;
    uint64_t branch;
    char *cache;    // [layers][key heads][blocks][block]: see attention.h
    int64_t blocks; // that the cache has room for
} Row;

// One row of logits.
typedef struct {
    int64_t state; // its index among the STATE_ROWS
    int64_t top;   // the length of its shortlist, or 0 for all the logits
    float *logits;
    int32_t *tokens; // of a shortlist
    int32_t *sums;   // for a shortlist: room for each token's high sum, then each tile's bound
} Wanted;

typedef struct {
    const Instruction *program;
    float *arena; // [rows][stride]: every activation
    int64_t stride;
    int64_t counts[3]; // by Rows
    const Row *rows;
    const int64_t *states; // the index of each of the STATE_ROWS
    const Wanted *wanted;
    int64_t heads, key_heads, head_size;
    int64_t tokens; // the logits beyond have none
    float *maps;    // [rows][heads][places], if Python is to see the scores or the pattern
    int64_t places; // more than any row's place, in whole tiles
    float *scratch; // [threads][scratch_stride]
    int64_t scratch_stride, threads;
} Pass;

// Instructions that the threads run together, without waiting for each other.
typedef struct {
    const Pass *pass;
    const Instruction *first, *end;
} Step;

typedef void Task(const Step *step, int task, int thread);

// The code for one instruction set.
typedef struct {
    Task *rowwise, *remember, *gather, *bytes, *nibbles, *attend, *head, *shortlist;
} Kernel;

extern const Kernel scalar_kernel, avx2_kernel, avxvnni_kernel, avx512vnni_kernel, neon_kernel;

#if defined(__x86_64__)
#define HAS_AVX2 1
#if __clang_major__ >= 13 || (!defined(__clang__) && __GNUC__ >= 11)
#define HAS_VNNI 1
#endif
#elif defined(__aarch64__)
#define HAS_NEON 1
#endif

// Code between these two may use the named instructions, whatever the compiler's own flags are.
#define PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define BEGIN_TARGET(names)                                                                        \
    PRAGMA(clang attribute push(__attribute__((target(names))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(names) PRAGMA(GCC push_options) PRAGMA(GCC target(names))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED PRAGMA(GCC unroll 16)

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(count, unit) (((count) + (unit) - 1) / (unit) * (unit))

// A block of a cache holds TILE tokens of one head: int16 keys [head size][TILE] and a scale for
// each token, then int8 values [TILE][head size in whole tiles] and a scale for each token.
#define KEY_BYTES(size) ((size_t)(size) * TILE * sizeof(int16_t) + TILE * sizeof(float))
#define VALUE_BYTES(size) ((size_t)ROUND_UP(size, TILE) * TILE + TILE * sizeof(float))
#define BLOCK_BYTES(size) (KEY_BYTES(size) + VALUE_BYTES(size))
