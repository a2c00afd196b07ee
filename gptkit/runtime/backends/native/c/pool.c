// Each thread starts on its own share of a step's tasks, and so reads weights that lie together.
// Then it takes what is left of the others' shares. No step waits for a thread to turn up, so one
// that has lost its core holds up at most the task that it has begun.
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

// How long a thread spins before it sleeps. A worker's covers Python's work between two passes.
enum { WORKER_SPIN_NS = 1000000, LEADER_SPIN_NS = 200000 };

// A number that threads wait on.
typedef struct {
    _Alignas(128) atomic_long value;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} Signal;

typedef struct {
    _Alignas(128) atomic_int next;
    int end;
} Share;

static struct {
    atomic_flag taken;
    int workers;
    Signal round;  // odd while a step is open to the workers
    Signal inside; // how many workers are in it
    Task *task;
    const Step *step;
    int threads;
    Share shares[MAX_THREADS];
} pool;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Returns the new value.
static long await_change(Signal *signal, long old, int64_t spin) {
    int64_t deadline = 0;
    for (int turn = 1; signal->value == old; turn++) {
        relax();
        if (turn % 64) continue;
        if (!deadline) deadline = now() + spin;
        if (now() < deadline) continue;
        pthread_mutex_lock(&signal->lock);
        signal->sleepers++;
        while (signal->value == old) pthread_cond_wait(&signal->changed, &signal->lock);
        signal->sleepers--;
        pthread_mutex_unlock(&signal->lock);
    }
    return signal->value;
}

static void wake(Signal *signal) {
    if (!signal->sleepers) return;
    pthread_mutex_lock(&signal->lock); // a sleeper is then either waiting, or yet to look
    pthread_mutex_unlock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
}

static void work(int thread) {
    Task *task = pool.task;
    const Step *step = pool.step;
    for (int n = 0, threads = pool.threads; n < threads && thread < threads; n++) {
        Share *share = pool.shares + (thread + n) % threads;
        for (int left; (left = share->end - share->next) > 0;) { // fewer at a time near the end
            int count = 1 + left / 6, first = atomic_fetch_add(&share->next, count);
            for (int next = first; next < MIN(first + count, share->end); next++)
                task(step, next, thread);
        }
    }
}

static void *serve(void *number) {
    for (long round = 0;;) {
        round = await_change(&pool.round, round, WORKER_SPIN_NS);
        if (round % 2 == 0) continue;
        pool.inside.value++;
        if (pool.round.value == round) work((int)(intptr_t)number);
        pool.inside.value--;
        wake(&pool.inside);
    }
    return NULL;
}

// Also in a forked child, where the workers do not exist, and their locks may be held.
static void start_afresh(void) {
    Signal *signals[] = {&pool.round, &pool.inside};
    for (int n = 0; n < 2; n++) {
        signals[n]->value = 0;
        signals[n]->sleepers = 0;
        pthread_mutex_init(&signals[n]->lock, NULL);
        pthread_cond_init(&signals[n]->changed, NULL);
    }
    pool.workers = 0;
    atomic_flag_clear(&pool.taken);
}

__attribute__((constructor)) static void on_load(void) {
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}

// Workers take no signals, so that Ctrl-C reaches Python.
static void hire(int workers) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t worker; pool.workers < workers; pool.workers++) {
        if (pthread_create(&worker, NULL, serve, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(worker);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int pool_enter(int threads) {
    threads = MIN(threads, MAX_THREADS);
    if (threads < 2 || atomic_flag_test_and_set(&pool.taken)) return 1;
    if (pool.workers < threads - 1) hire(threads - 1);
    return threads; // the share of one that could not be started is taken by the others
}

void pool_leave(void) { atomic_flag_clear(&pool.taken); }

void pool_share(int threads, Task *task, const Step *step, int count) {
    if (threads == 1 || count <= 1) {
        for (int n = 0; n < count; n++) task(step, n, 0);
        return;
    }
    pool.task = task, pool.step = step, pool.threads = threads;
    for (int n = 0; n < threads; n++) {
        pool.shares[n].end = (int)((int64_t)count * (n + 1) / threads);
        atomic_store_explicit(&pool.shares[n].next, n ? pool.shares[n - 1].end : 0,
                              memory_order_relaxed);
    }
    pool.round.value++;
    wake(&pool.round);
    work(0);
    pool.round.value++;
    for (long inside = pool.inside.value; inside;)
        inside = await_change(&pool.inside, inside, LEADER_SPIN_NS);
}
