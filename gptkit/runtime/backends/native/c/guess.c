// From the ridge's logits to the few tokens that the model is likeliest to choose.
//
// Each candidate gets the Gumbel noise that `sampling.py` will give it. Nothing here needs to be
// exact, since a wrong guess costs only time.
#include "engine.h"

#include <math.h>

#include "highest.h"

enum { COMMON = 48, MOST_REPEATS = 32, GUESSES = 4 };

typedef struct {
    const float *logits;
    const int64_t *tokens; // whose logits those are
    int64_t count;
    int64_t repeats[2 * MOST_REPEATS]; // pairs: a token that followed before, and how long a repeat
    int64_t repeat_count;
    double temperature; // 0 is greedy
    uint64_t noise;
    int32_t guesses[GUESSES];
    float chances[GUESSES];
} Race;

// A candidate's score is the logarithm of its odds. These were fitted to GPT-2's samples by
// logistic regression, with the ridge's log-probabilities counting once.
static const float FOR_NOISE = 0.9f, FOR_UNKNOWN = -2.6f, FOR_NONE = -0.2f;
static const float FOR_REPEAT[] = {0.35f, 2.0f, 2.6f, 3.3f, 5.1f}; // by its length, from 1

static float gumbel(uint64_t noise, int64_t token) { // SplitMix64
    uint64_t bits = (uint64_t)token * 0x9E3779B97F4A7C15u + noise;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return -logf(-logf(((float)((bits ^ bits >> 31) >> 41) + 0.5f) * 0x1p-23f));
}

// The ridge's likeliest tokens, with their log-probabilities among themselves. Returns how many.
static int common_tokens(const Race *race, int64_t *tokens, float *scores) {
    int count = (int)MIN(COMMON, race->count);
    int32_t order[COMMON] = {0};
    highest(race->logits, (int)race->count, count, order);
    float total = 0;
    for (int n = 0; n < count; n++) {
        tokens[n] = race->tokens[order[n]];
        scores[n] = race->logits[order[n]] - race->logits[order[0]];
        total += expf(scores[n]);
    }
    for (int n = 0; n < count; n++) scores[n] -= logf(total);
    return count;
}

// Returns how many guesses there are.
EXPORT int gptkit_guess(Race *race) {
    int64_t tokens[COMMON + MOST_REPEATS];
    float scores[COMMON + MOST_REPEATS] = {0};
    int count = common_tokens(race, tokens, scores);
    for (int n = 0; n < race->repeat_count; n++) {
        int64_t token = race->repeats[2 * n], size = race->repeats[2 * n + 1];
        int at = 0;
        while (at < count && tokens[at] != token) at++;
        if (at == count) tokens[count] = token, scores[count++] = 2 * FOR_UNKNOWN;
        scores[at] = scores[at] / 2 + FOR_REPEAT[MAX(MIN(size, 5), 1) - 1];
    }
    // Greedy text is easier to foresee than the same logits with no noise would suggest.
    float total = expf(race->temperature ? FOR_NONE : FOR_NONE - 1.5f);
    float weight = FOR_NOISE * (float)MIN(race->temperature, 100);
    for (int n = 0; n < count; n++) {
        if (weight) scores[n] += weight * gumbel(race->noise, tokens[n]);
        scores[n] = MIN(scores[n], 60); // which also hides a NaN
        total += expf(scores[n]);
    }

    int guesses = MIN(GUESSES, count);
    int32_t order[GUESSES] = {0};
    highest(scores, count, guesses, order);
    for (int n = 0; n < guesses; n++) {
        race->guesses[n] = (int32_t)tokens[order[n]];
        race->chances[n] = expf(scores[order[n]]) / total;
    }
    return guesses;
}
