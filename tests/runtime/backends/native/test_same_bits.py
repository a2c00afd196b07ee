"""A sequence's logits depend on its own tokens alone, to the last bit."""

import random

import numpy as np
import pytest

import gptkit
from gptkit import Patch
from gptkit.runtime.backends.native import kernels
from gptkit.runtime.backends.protocol import BLOCK, MAX_TOP, MAX_TREE, Feed
from gptkit.runtime.edits import fit_edits
from tests.odd import CONTEXT
from tests.runtime.backends.native.workout import alone, digest, same_bits, text

IDS = text(CONTEXT)


def fed(cache, slot, ids):
    return cache.feed([Feed(slot, ids, len(ids))])[0].logits


def changes(backend, *edits):
    return fit_edits(edits, backend.config, CONTEXT)


def overflowing(backend):
    """Changes that fill a slot's keys and values with NaN."""
    return changes(backend, *[Patch("hook_embed", 3e38, add=True)] * 2)


@pytest.mark.parametrize("size", [1, 2, 5, 7, 16, 17, 255, 257])
def test_chunks(backend, size):
    cache = backend.cache()
    slot = cache.join(CONTEXT)
    parts = [fed(cache, slot, IDS[start : start + size]) for start in range(0, CONTEXT, size)]
    assert same_bits(np.concatenate(parts), alone(backend, IDS))


@pytest.mark.parametrize("count", [0, 1, 44, 45, CONTEXT + 1])
def test_how_many_logits_are_asked_for(backend, count):
    cache = backend.cache()
    [output] = cache.feed([Feed(cache.join(CONTEXT), IDS, count)])
    assert same_bits(output.logits, alone(backend, IDS)[max(0, CONTEXT - count) :])


def test_neighbours_that_capture_edit_and_overflow(backend):
    draw, cache, expected = random.Random(0), backend.cache(), alone(backend, IDS)
    kinds = [
        ((), ()),
        ((), ["blocks.0.attn.hook_pattern", "blocks.1.hook_mlp_out"]),
        ((), ["blocks.1.attn.hook_result"]),
        (changes(backend, Patch("blocks.0.attn.hook_attn_scores", 1)), ()),
        (changes(backend, Patch("blocks.1.attn.hook_result", 1, heads=0)), ()),
        (overflowing(backend), ()),
    ]
    own, others = cache.join(CONTEXT), [cache.join(CONTEXT, edits) for edits, _ in kinds]
    saw_nan = False
    while (start := own.length) < CONTEXT:
        ids = IDS[start : start + draw.choice([1, 1, 2, 3, 9, 40])]
        feeds = [Feed(own, ids, len(ids))]
        for slot, (_, capture) in zip(others, kinds, strict=True):
            cache.trim(slot, 100)
            tokens = text(draw.choice([1, 2, 6, 130]), start)
            feeds.append(Feed(slot, tokens, draw.randint(0, 3), capture, top=draw.choice([0, 5])))
        feeds = [feeds[0], *draw.sample(feeds[1:], draw.randint(1, 6))]
        draw.shuffle(feeds)
        for feed, output in zip(feeds, cache.feed(feeds), strict=True):
            saw_nan |= np.isnan(output.logits).any()
            if feed.slot is own:
                assert same_bits(output.logits, expected[start : own.length]), start
    assert saw_nan


def test_tokens_that_were_trimmed_leave_no_trace_even_of_nan(backend):
    cache, patch = backend.cache(), Patch("hook_embed", 3e38, slice(21, 60), add=True)
    slot = cache.join(CONTEXT, changes(backend, patch, patch))
    assert np.isnan(fed(cache, slot, IDS[:60])[21:]).all()
    cache.trim(slot, 18)
    assert same_bits(fed(cache, slot, IDS[18:21]), alone(backend, IDS[:21])[18:])


@pytest.mark.parametrize(("trunk", "nodes"), [(0, 5), (13, 9), (31, MAX_TREE), (250, 20)])
def test_a_tree_and_the_path_that_is_kept(backend, trunk, nodes):
    draw, cache = random.Random(trunk), backend.cache()
    slot, tokens, paths, parents = cache.join(CONTEXT), text(nodes, 1), [], []
    for node in range(nodes):
        parents.append(draw.randrange(max(-1, node - 4), node))
        paths.append([*(paths[parents[-1]] if parents[-1] >= 0 else []), node])
    if trunk:
        fed(cache, slot, IDS[:trunk])
    crowd = Feed(cache.join(CONTEXT), IDS[:245])  # a tree cannot be cut where this pass ends
    _, output = cache.feed([crowd, Feed(slot, tokens, nodes, parents=parents)])
    for node, path in enumerate(paths):
        ids = IDS[:trunk] + [tokens[n] for n in path]
        assert same_bits(output.logits[node], alone(backend, ids)[-1]), node

    cache.keep(slot, trunk, paths[-1])
    assert slot.length == len(ids)
    assert same_bits(fed(cache, slot, [1, 2]), alone(backend, [*ids, 1, 2])[-2:])


@pytest.mark.parametrize("trunk", [1, 100, 254, 256, 290])  # a pass has 256 rows
def test_a_tree_may_share_the_feed_of_its_trunk(backend, trunk):
    cache, tokens = backend.cache(), text(4, 1)
    feed = Feed(cache.join(CONTEXT), IDS[:trunk] + tokens, 5, parents=[-1, 0, -1, 2])
    [output] = cache.feed([feed])
    for logits, path in zip(output.logits, [[], [0], [0, 1], [2], [2, 3]], strict=True):
        assert same_bits(logits, alone(backend, IDS[:trunk] + [tokens[n] for n in path])[-1])


def test_rivals_may_outnumber_the_room_that_is_left(backend):
    cache, rivals = backend.cache(), text(MAX_TREE)
    slot = cache.join(CONTEXT)
    fed(cache, slot, IDS[:-1])
    [output] = cache.feed([Feed(slot, rivals, 1, parents=[-1] * MAX_TREE)])
    assert same_bits(output.logits, alone(backend, IDS[:-1] + rivals[-1:])[-1:])


@pytest.mark.parametrize("length", [0, 1, BLOCK, 37])
def test_a_fork_goes_its_own_way(backend, length):
    cache = backend.cache()
    first = cache.join(60)
    fed(cache, first, IDS[:40])
    cache.trim(first, length)
    second = cache.fork(first, CONTEXT)
    assert same_bits(fed(cache, first, [9, 8]), alone(backend, [*IDS[:length], 9, 8])[length:])
    cache.leave(first)
    assert same_bits(fed(cache, second, IDS[length:]), alone(backend, IDS)[length:])


@pytest.mark.parametrize("length", [1, BLOCK, 37, 270])
def test_saved_blocks_load_into_another_cache(backend, length):
    cache, other = backend.cache(), backend.cache()
    slot, loaded = cache.join(CONTEXT), other.join(CONTEXT)
    fed(cache, slot, IDS[:275])
    blocks = [cache.save(slot, block) for block in range(-(-275 // BLOCK))]
    cache.trim(slot, 0)
    fed(cache, slot, text(275, 1))  # which the copies must not see
    other.load(loaded, blocks, length)
    assert same_bits(fed(other, loaded, IDS[length:]), alone(backend, IDS)[length:])


def check_shortlists(backend, ids, top):
    whole, cache = alone(backend, ids)[:, : backend.bundle.tokenizer.size], backend.cache()
    [output] = cache.feed([Feed(cache.join(len(ids)), ids, len(ids), top=top)])
    assert same_bits(output.logits, np.take_along_axis(whole, output.shortlist, 1))
    assert all(len(set(row)) == len(row) for row in output.shortlist)
    assert same_bits(np.sort(output.logits)[:, -top:], np.sort(whole)[:, -top:])


@pytest.mark.parametrize("top", [1, 2, 50, MAX_TOP])
def test_a_shortlist_holds_the_highest_logits_of_real_tokens(backend, top):
    check_shortlists(backend, IDS, top)


@pytest.mark.parametrize("top", [1, 50, MAX_TOP])
def test_so_it_does_among_the_tokens_of_real_gpt2(gpt2, top):
    twin = gptkit.load(gpt2.bundle.folder, provider="native").backend.draft_model
    check_shortlists(twin, gpt2.encode("<|endoftext|>The T in GPT stands for 雨 {\n\n\n1, 2,"), top)


@pytest.mark.parametrize("threads", [2, 3])
def test_threads(odd, threads):
    assert digest(gptkit.load(odd.bundle, provider="native", threads=threads)) == digest(odd.model)


@pytest.mark.parametrize("name", kernels.NAMES)
def test_instruction_sets(odd, name, monkeypatch):
    if not kernels.address(name):
        pytest.skip(f"this machine has no {name}")
    monkeypatch.setenv("GPTKIT_SIMD", name)
    model = gptkit.load(odd.bundle, provider="native", threads=1)
    assert model.backend.kernel == name
    assert digest(model) == digest(odd.model)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.7, "top_k": 5}, {"temperature": 0.5, "logprobs": 2}], ids=str
)
def test_a_seed_gives_one_text_however_it_is_run(odd, options, monkeypatch):
    def written(done):
        return done.token_ids, None if done.log_probs is None else list(done.log_probs)

    options = options | {"max_new_tokens": 40, "ignore_eos": True}
    prompts = [IDS[:9] * 5, IDS[:9] * 4 + IDS[20:50], IDS[:2]]
    plain = gptkit.load(odd.bundle, provider="native", threads=1, speculate=False, prefix_cache=0)
    expected = [written(plain.generate(ids, seed=n, **options)) for n, ids in enumerate(prompts)]

    model, feeds = gptkit.load(odd.bundle, provider="native", threads=1), []
    kind = type(model.backend.cache())
    feed = kind.feed
    monkeypatch.setattr(kind, "feed", lambda self, own: feeds.extend(own) or feed(self, own))
    assert [written(model.generate(ids, seed=n, **options)) for n, ids in enumerate(prompts)] == (
        expected
    )
    assert any(len(own.parents) > 1 for own in feeds), "nothing was drafted"
    assert any(own.tokens == IDS[20:50] for own in feeds), "the prefix cache was not used"
    assert list(map(written, model.generate_batch(prompts, seed=[0, 1, 2], **options))) == expected
