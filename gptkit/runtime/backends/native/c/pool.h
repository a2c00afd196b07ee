// The process's worker threads. One pass has them at a time, and any other runs without them.
#pragma once

#include "engine.h"

enum { MAX_THREADS = 64 };

// How many threads the caller has, itself included. If more than one, it must call `pool_leave`.
int pool_enter(int threads);
void pool_leave(void);

// Run `count` tasks, and return when all are done.
void pool_share(int threads, Task *task, const Step *step, int count);
