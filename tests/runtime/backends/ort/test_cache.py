"""Whatever slots do, each one's logits are those that transformers gives for its own tokens."""

import random

import numpy as np
import pytest

from gptkit import Patch
from gptkit.graphs.spec import Form
from gptkit.runtime.backends.ort import cache as ort_cache
from gptkit.runtime.backends.ort.cache import OrtCache
from gptkit.runtime.backends.ort.storage import DeviceStorage
from gptkit.runtime.backends.protocol import Feed
from gptkit.runtime.edits import fit_edits
from tests.graphs import FORMS, in_form
from tests.tiny import relative_error, run

CONTEXT = 160
# With a tap inside one block's attention, the fused graph has both kinds of attention.
KINDS = {
    "fused": (Form.FUSED, ()),
    "mixed": (Form.FUSED, ["blocks.1.attn.hook_pattern"]),
    "portable": (Form.PORTABLE, ()),
    "static": (Form.STATIC, ()),
    "device": (Form.PORTABLE, ()),
}


class Sequences:
    """A cache, with the tokens that each of its slots should hold."""

    def __init__(self, made, kind):
        form, self.capture = KINDS[kind]
        self.cache, self.reference = in_form(made.bundle, form).backend.cache(), made.reference
        self.held = {}

    def join(self):
        slot = self.cache.join(CONTEXT)
        self.held[slot] = []
        return slot

    def fork(self, slot):
        self.held[self.cache.fork(slot)] = self.held[slot]

    def trim(self, slot, length):
        self.cache.trim(slot, length)
        self.held[slot] = self.held[slot][:length]

    def leave(self, slot):
        self.cache.leave(slot)
        del self.held[slot]

    def feed(self, tokens):
        feeds = [Feed(slot, ids, len(ids), self.capture) for slot, ids in tokens.items()]
        for feed, output in zip(feeds, self.cache.feed(feeds), strict=True):
            ids = self.held[feed.slot] = self.held[feed.slot] + feed.tokens
            assert feed.slot.length == len(ids)
            expected = run(self.reference, ids)[0][-len(feed.tokens) :]
            assert relative_error(output.logits, expected) < 1e-5


def overflow(config):
    return fit_edits([Patch("hook_embed", 3e38, add=True)] * 2, config, 1, CONTEXT)


@pytest.fixture(params=KINDS)
def kind(request, monkeypatch):
    monkeypatch.setattr(ort_cache, "_LEAST_CAPACITY", 4)  # so that the memory grows several times
    if request.param == "device":  # its code runs on the CPU's memory too
        monkeypatch.setattr(ort_cache, "HostStorage", DeviceStorage)
    return request.param


def test_slots_join_leave_fork_and_are_trimmed_at_random(each_family, kind):
    sequences = Sequences(each_family, kind)
    draw = random.Random(kind + each_family.reference.config.model_type)
    for _ in range(25):
        for action in draw.choices(["join", "fork", "trim", "leave"], k=draw.randrange(4)):
            slot = draw.choice([*sequences.held] or [None])
            if slot is None or action == "join":
                sequences.join()
            elif action == "leave" or len(sequences.held) > 4:
                sequences.leave(slot)
            elif action == "fork":
                sequences.fork(slot)
            else:
                sequences.trim(slot, draw.randint(0, slot.length + 1))
        fed = [slot for slot in sequences.held if draw.random() < 0.8] or [sequences.join()]
        sizes = draw.choice([[1], [1, 2, 6]])
        sequences.feed({slot: draw.choices(range(256), k=draw.choice(sizes)) for slot in fed})


@pytest.mark.parametrize("successor", ["joins", "moves in"])
def test_what_overflowed_in_a_slot_never_reaches_the_next_one_there(tiny, kind, successor):
    """Masked values are multiplied by 0, which leaves a NaN as it is."""
    sequences = Sequences(tiny, kind)
    long, bad = sequences.join(), sequences.cache.join(CONTEXT, overflow(tiny.model.config))
    short = sequences.join() if successor == "moves in" else None
    sequences.feed({long: list(range(15))} | ({short: [1, 2]} if short else {}))
    assert np.isnan(sequences.cache.feed([Feed(bad, [7] * 20, 1)])[0].logits).all()
    sequences.cache.leave(bad)
    if not short:
        short = sequences.join()
        sequences.feed({short: [1, 2]})
    sequences.feed({long: [3], short: [4]})


def test_a_row_that_overflows_spares_the_rows_beside_it(tiny, kind):
    form, capture = KINDS[kind]
    backend = in_form(tiny.bundle, form).backend
    bad, good = ([7] * 20, overflow(backend.config)), ([1, 2], ())
    for rows in ([bad, good], [good, bad]):  # the second pass works in memory that has held NaN
        cache = backend.cache()
        outputs = cache.feed([Feed(cache.join(20, own), ids, 2, capture) for ids, own in rows])
        assert (
            relative_error(outputs[rows.index(good)].logits, run(tiny.reference, [1, 2])[0]) < 1e-5
        )


def test_memory_follows_the_slots_that_are_held(tiny, monkeypatch):
    """Many short rows before a long one, or after it, must not cost as much as many long ones."""
    monkeypatch.setattr(ort_cache, "_LEAST_CAPACITY", 4)
    cache = tiny.model.backend.cache()
    for count, length in [(20, 4), (1, 160), (20, 4)]:
        held = [cache.join(length) for _ in range(count)]
        cache.feed([Feed(slot, [1] * length) for slot in held])
        assert cache._storage.slots * cache._storage.capacity <= 160
        for slot in held:
            cache.leave(slot)


def test_a_prompt_that_is_fed_in_parts_is_never_moved(tiny, monkeypatch):
    monkeypatch.setattr(ort_cache, "_LEAST_CAPACITY", 1)
    cache, addresses = tiny.model.backend.cache(), set()
    slot = cache.join(100, expected=90)
    for _ in range(9):
        cache.feed([Feed(slot, [1] * 10)])
        addresses.add(cache._storage.address)
    assert len(addresses) == 1


def test_a_batch_refills_as_its_rows_end(each_family, monkeypatch):
    model, sizes, feed = each_family.model, [], OrtCache.feed
    monkeypatch.setattr("gptkit.runtime.decoding.scheduler.BATCH_ROWS", 3)
    monkeypatch.setattr(OrtCache, "feed", lambda *both: sizes.append(len(both[1])) or feed(*both))
    # The end of the context stops them after 9, 8, 6, 5, 3 and 2 tokens.
    prompts = [[n, 9] * 80 for n in range(6)]
    prompts = [ids[:-room] for ids, room in zip(prompts, (9, 8, 6, 5, 3, 2), strict=True)]
    batch = model.generate_batch(prompts, max_new_tokens=20, ignore_eos=True)
    assert sizes == [3] * 11
    for ids, done in zip(prompts, batch, strict=True):
        logits = run(each_family.reference, ids + done.token_ids)[0]
        assert done.token_ids == logits[len(ids) - 1 : -1].argmax(-1).tolist()


@pytest.mark.parametrize("form", FORMS)
def test_a_slot_grows_past_the_static_graphs_first_capacity(make_tiny, form):
    made = make_tiny(family="llama", num_hidden_layers=1, max_position_embeddings=8192)
    ids, cache = (
        random.Random(0).choices(range(256), k=1030),
        in_form(made.bundle, form).backend.cache(),
    )
    slot = cache.join(8192)
    for part in (ids[:300], ids[300:1023], ids[1023:1029], ids[1029:]):
        [output] = cache.feed([Feed(slot, part, 1)])
    assert relative_error(output.logits, run(made.reference, ids)[0][-1:]) < 1e-5
    assert cache._storage.capacity <= 2048  # and not to the whole context
