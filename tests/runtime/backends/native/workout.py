"""Passes of every kind, for comparing one build or machine with another. It needs no torch.

As a program, it prints the kernel that was chosen, and a digest for each bundle that it is given.
"""

import hashlib
import json
import random
import sys

import numpy as np

import gptkit
from gptkit.runtime.backends.protocol import Feed


def text(count, seed=0):
    return random.Random(seed).choices(range(256), k=count)


def alone(backend, ids):
    """The logits [tokens, vocab] from one feed to an empty cache."""
    cache = backend.cache()
    return cache.feed([Feed(cache.join(len(ids)), ids, len(ids))])[0].logits


def same_bits(found, expected):
    """Unlike `==`, it tells 0 from -0, and refuses what is not a number."""
    sound = found.shape == expected.shape and not np.isnan(expected).any()
    return sound and found.tobytes() == expected.tobytes()


def digest(model):
    """Of all that an integer model computes in `results`."""
    arrays = list(results(model))
    assert not any(np.isnan(array).any() for array in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def results(model):
    context, cache = model.config.n_positions, model.backend.cache()
    long, short = cache.join(context), cache.join(context)
    yield cache.feed([Feed(long, [256, *text(context - 30)], 3)])[0].logits
    for count in range(1, 14):  # every size of band
        yield cache.feed([Feed(short, text(count, count), count)])[0].logits
    tree = Feed(long, text(6), 6, parents=[-1, 0, 0, 2, 1, 3], top=40)
    start = long.length
    for output in cache.feed([tree, Feed(short, [7], 1)]):
        yield output.logits
        yield from () if output.shortlist is None else [output.shortlist]
    cache.keep(long, start, [0, 2, 3])
    yield cache.feed([Feed(long, text(26), 1, top=1)])[0].logits  # which fills the context

    edits = [gptkit.Patch("blocks.1.attn.hook_result", 0.5, heads=0), gptkit.SilenceHead(0, 1)]
    out = model.forward(text(19), capture="*", edits=edits)
    yield from (out.logits, *out.activations.values())
    yield np.array(model.generate("abc abc ab", max_new_tokens=16, ignore_eos=True).token_ids)


if __name__ == "__main__":
    models = [gptkit.load(folder, provider="native", threads=2) for folder in sys.argv[1:]]
    print(json.dumps({"kernel": models[0].backend.kernel, "digests": list(map(digest, models))}))
