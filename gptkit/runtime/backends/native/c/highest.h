// The highest few of many floats.
#pragma once

enum { STRETCH = 32 }; // values that are ruled out at once

INLINE int any_above(const float *values, int count, float floor) {
    int any = 0;
    if (count < STRETCH) return 1;
    for (int i = 0; i < STRETCH; i++) any |= values[i] > floor;
    return any;
}

// Put `index` among the first `held` of `best`, pushing the last of them one place on.
INLINE void insert(const float *values, int32_t *best, int held, int index) {
    for (; held && values[best[held - 1]] < values[index]; held--) best[held] = best[held - 1];
    best[held] = index;
}

// The indices of the `top` highest of `count` values, the highest first.
static void highest(const float *values, int count, int top, int32_t *best) {
    for (int i = 0; i < top; i++) insert(values, best, i, i);
    for (int start = top; start < count; start += STRETCH) {
        if (!any_above(values + start, count - start, values[best[top - 1]])) continue;
        for (int i = start; i < MIN(start + STRETCH, count); i++)
            if (values[i] > values[best[top - 1]]) insert(values, best, top - 1, i);
    }
}
