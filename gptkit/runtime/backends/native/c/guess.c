// From the ridge's logits to the few tokens that the model is likeliest to choose.
//
// Each candidate gets the Gumbel noise that `sampling.py` will give it. Nothing here needs to be
// exact, since a wrong guess costs only time.
#include "engine.h"

#include <math.h>

#include "vectors.h"
#include "highest.h"

enum { COMMON = 64, MOST_REPEATS = 32, GUESSES = 6 };

typedef struct {
    const float *logits;
    const int64_t *tokens; // whose logits those are
    int64_t count;
    int64_t repeats[2 * MOST_REPEATS]; // each token that has followed this one, and the repeat's size
    int64_t repeat_count;
    double temperature; // 0 is greedy
    int64_t top_k;
    uint64_t noise;
    int32_t guesses[GUESSES];
    float chances[GUESSES];
} Race;

static float gumbel(uint64_t noise, int64_t token) { // SplitMix64
    uint64_t bits = (uint64_t)token * 0x9E3779B97F4A7C15u + noise;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return (float)-log(-log(((double)((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52));
}

// Returns how many guesses there are.
EXPORT int gptkit_guess(Race *race) {
    int count = (int)MIN(COMMON, race->count);
    int32_t order[COMMON];
    int64_t tokens[COMMON + MOST_REPEATS];
    float scores[COMMON + MOST_REPEATS] = {0};
    highest(race->logits, (int)race->count, count, order);
    for (int n = 0; n < count; n++) tokens[n] = race->tokens[order[n]], scores[n] = race->logits[order[n]];
    float unknown = scores[0] - 3;
    for (int n = 0; n < MIN(race->repeat_count, MOST_REPEATS); n++) {
        int64_t token = race->repeats[2 * n], size = race->repeats[2 * n + 1];
        int at = 0;
        while (at < count && tokens[at] != token) at++;
        if (at == count) tokens[count] = token, scores[count++] = unknown;
        scores[at] += size == 1 ? 3.5f : size == 2 ? 6 : 8;
    }
    for (int n = 0; n < count && race->temperature; n++)
        scores[n] += (float)race->temperature * gumbel(race->noise, tokens[n]);
    int guesses = MIN(GUESSES, count);
    highest(scores, count, guesses, order);
    float total = 0;
    for (int n = 0; n < count; n++) total += exponential((scores[n] - scores[order[0]]) / 1.2f);
    for (int n = 0; n < guesses; n++) {
        race->guesses[n] = (int32_t)tokens[order[n]];
        race->chances[n] = 0.75f * exponential((scores[order[n]] - scores[order[0]]) / 1.2f) / total;
    }
    return isfinite(total) ? guesses : 0;
}
