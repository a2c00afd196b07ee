// What Python calls: the choice of a kernel, and the loop over a program's instructions.
#include "engine.h"
#include "pool.h"

#include <string.h>

#if HAS_AVX2
#include <cpuid.h>
#elif HAS_NEON && defined(__linux__)
#include <sys/auxv.h>
#endif

#if HAS_AVX2
static int has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#endif

#if HAS_VNNI
static int has_avx_vnni(void) { // which older compilers cannot ask for by name
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}

static int has_avx512_vnni(void) {
    return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}
#endif

#if HAS_NEON
static int has_dot_product(void) {
#if defined(__linux__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__APPLE__)
    return 1;
#else
    return 0;
#endif
}
#endif

// The kernel of that name, if it was compiled and this CPU can run it.
EXPORT const Kernel *gptkit_kernel(const char *name) {
#if HAS_AVX2
    if (!strcmp(name, "avx2") && has_avx2()) return &avx2_kernel;
#endif
#if HAS_VNNI
    if (!strcmp(name, "avxvnni") && has_avx_vnni()) return &avxvnni_kernel;
    if (!strcmp(name, "avx512vnni") && has_avx512_vnni()) return &avx512vnni_kernel;
#endif
#if HAS_NEON
    if (!strcmp(name, "neon") && has_dot_product()) return &neon_kernel;
#endif
    return strcmp(name, "scalar") ? NULL : &scalar_kernel;
}

// Whether `next` can follow `first` in a task, with no wait for the other tasks.
static int shares_step(const Instruction *first, const Instruction *next) {
    if (first->operation <= LAST_ROWWISE)
        return next->operation <= LAST_ROWWISE && next->rows == first->rows;
    return next->operation == SOFTMAX || next->operation == WEIGH;
}

static void run_step(const Kernel *kernel, const Step *step, int threads) {
    const Instruction *in = step->first;
    int rows = (int)step->pass->counts[in->rows], tiles = (in->outputs + TILE - 1) / TILE;
    if (!rows) return;
    switch (in->operation) {
    case REMEMBER: pool_share(threads, kernel->remember, step, (int)step->pass->key_heads); break;
    case GATHER: pool_share(threads, kernel->gather, step, rows); break;
    case BYTES: pool_share(threads, kernel->bytes, step, tiles); break;
    case NIBBLES: pool_share(threads, kernel->nibbles, step, tiles); break;
    case SCORES:
    case SOFTMAX:
    case WEIGH: pool_share(threads, kernel->attend, step, rows * (int)step->pass->key_heads); break;
    case HEAD: pool_share(threads, kernel->head, step, tiles); break;
    case SHORTLIST: pool_share(threads, kernel->shortlist, step, rows); break;
    default: pool_share(threads, kernel->rowwise, step, rows);
    }
}

// Run the instructions from `first` up to `end`.
EXPORT void gptkit_run(const Kernel *kernel, const Pass *pass, int first, int end) {
    int threads = pool_enter((int)pass->threads);
    Step step = {pass, NULL, pass->program + first};
    while (step.end < pass->program + end) {
        step.first = step.end++;
        while (step.end < pass->program + end && shares_step(step.first, step.end)) step.end++;
        run_step(kernel, &step, threads);
    }
    if (threads > 1) pool_leave();
}

EXPORT int gptkit_layout(void) { return LAYOUT; }

EXPORT size_t gptkit_block_bytes(int head_size) { return BLOCK_BYTES(head_size); }

// Copy a token's keys and values to another place, in each of a cache's `heads` of all layers.
EXPORT void gptkit_move(char *cache, int heads, int blocks, int size, int from, int to) {
    size_t bytes = BLOCK_BYTES(size), padded = ROUND_UP((size_t)size, TILE);
    size_t old_lane = (size_t)from % TILE, new_lane = (size_t)to % TILE;
    for (int head = 0; head < heads; head++, cache += (size_t)blocks * bytes) {
        char *old = cache + (size_t)from / TILE * bytes, *new = cache + (size_t)to / TILE * bytes;
        for (int i = 0; i < size; i++)
            ((int16_t *)new)[i * TILE + new_lane] = ((int16_t *)old)[i * TILE + old_lane];
        memcpy(new + KEY_BYTES(size) + new_lane * padded, old + KEY_BYTES(size) + old_lane * padded,
               padded);
        size_t scales[] = {KEY_BYTES(size) - TILE * sizeof(float), bytes - TILE * sizeof(float)};
        for (int n = 0; n < 2; n++)
            ((float *)(new + scales[n]))[new_lane] = ((float *)(old + scales[n]))[old_lane];
    }
}
