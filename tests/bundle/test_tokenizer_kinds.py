"""Streams, stops, labels and chunks for every kind of tokenizer, against `tokenizers` itself."""

import random
from itertools import chain

import pytest
import tokenizers
from tokenizers import models

from gptkit import GptkitError
from gptkit.analysis.labels import token_labels
from gptkit.bundle import chunks
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.runtime.decoding.text import TextStream
from tests.tokenizer_kinds import KINDS, make, random_text

each_kind = pytest.mark.parametrize("kind", KINDS)
BAD = "\ufffd"


def decoded(library, ids):
    return library.decode(ids, skip_special_tokens=False)


def stream(ours, prompt, new, stops=()):
    """The text, and how many tokens it took to reach a stop string."""
    texts, pieces = TextStream(ours, prompt, stops), []
    for count, token in enumerate(new, 1):
        pieces.append(texts.add(token))
        if texts.stopped:
            return "".join(pieces) + texts.finish(), count
    return "".join(pieces) + texts.finish(), None


def cuts(library, draw):
    """Prompts and continuations: a text's ids, cut anywhere."""
    for _ in range(150):
        ids = library.encode(random_text(draw, 6)).ids
        cut = draw.randrange(1, len(ids))
        yield ids[:cut], ids[cut:]


@each_kind
def test_the_prompt_and_the_stream_join_to_the_decoding_of_all_ids(kind):
    library, ours = make(kind)
    for prompt, new in cuts(library, random.Random(0)):
        whole, text = decoded(library, prompt + new), stream(ours, prompt, new)[0]
        before = decoded(library, prompt)
        if BAD in before:  # the prompt ends inside a character, which the stream then gives
            size = sum(len(ours.token_bytes(token)) for token in new)
            before = whole.encode()[:-size].decode(errors="ignore")
        assert before + text == whole


@each_kind
def test_so_they_do_for_any_tokens_at_all(kind):
    (library, ours), draw = make(kind), random.Random(1)
    for _ in range(300):
        prompt = library.encode(random_text(draw, 2) + "cat").ids
        new = []
        for _ in range(draw.randrange(6)):
            new += library.encode(random_text(draw, 1)).ids[: draw.randrange(5)]
            new += draw.choices(range(ours.size), k=draw.randrange(3))
        whole = decoded(library, prompt + new)
        assert decoded(library, prompt) + stream(ours, prompt, new)[0] == whole
        assert ours.decode(prompt + new) == whole


@each_kind
def test_a_stop_string_ends_the_text_at_the_token_that_completes_it(kind):
    (library, ours), draw = make(kind), random.Random(2)
    for prompt, new in cuts(library, draw):
        before = decoded(library, prompt)
        if BAD in before:
            continue
        texts = [decoded(library, prompt + new[:n])[len(before) :] for n in range(len(new) + 1)]
        start = draw.randrange(len(texts[-1]))
        stop = texts[-1][start : start + draw.randint(1, 5)]
        needed = next(n for n, text in enumerate(texts) if stop in text)
        assert stream(ours, prompt, new, ["never", stop]) == (texts[-1].partition(stop)[0], needed)


@each_kind
def test_the_bytes_of_tokens_join_to_what_they_add_to_a_text(kind):
    (library, ours), draw = make(kind), random.Random(3)
    first = library.encode("cat").ids
    for _ in range(100):
        ids = library.encode(random_text(draw, 5)).ids
        added = decoded(library, first + ids).removeprefix(decoded(library, first))
        assert b"".join(map(ours.token_bytes, ids)) == added.encode()


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("unigram with fallback", ["␣cat", "␣dog", "␣", r"\xe7", r"\x8c", r"\xab"]),
        ("unigram", ["␣cat", "␣dog", "␣", "猫"]),
        ("WordPiece", ["␣cat", "␣dog", "␣猫"]),
    ],
)
def test_a_label_shows_the_space_that_its_token_brings(kind, labels):
    ours = make(kind)[1]
    assert token_labels(ours, ours.encode("cat dog 猫")) == labels


def test_a_space_after_a_character_in_bytes_is_kept():
    library, ours = make("unigram with fallback")
    prompt, new = ours.encode("cat 猫"), [library.token_to_id("▁dog")]
    assert stream(ours, prompt, new) == (" dog", None)
    assert stream(ours, prompt, new, [" dog"]) == ("", 1)


@pytest.fixture
def small_parts(monkeypatch):
    for name, size in {"_PART": 4096, "_MOST_UNBROKEN": 8192, "_MOST_HELD": 32768}.items():
        monkeypatch.setattr(chunks, name, size)


@each_kind
@pytest.mark.parametrize("gaps", [(" ", "", "  ", "\n"), (",", "."), "runs"], ids=str)
def test_chunks_join_to_the_whole(kind, gaps, small_parts):
    (library, ours), draw = make(kind), random.Random(4)
    if gaps == "runs":
        letters = "a" if "WordPiece" not in kind else ","
        text = "".join(letters * draw.randrange(3000) + " 2024 " for _ in range(25))
    else:
        text = random_text(draw, 7000, gaps)
        text = text if " " in gaps else text.replace("<two words>", "</s>")
    parts = list(ours.encode_chunks(text[n : n + 777] for n in range(0, len(text), 777)))
    assert len(parts) > 3
    assert list(chain(*parts)) == library.encode(text).ids


@pytest.mark.parametrize("kind", ["unigram", "WordPiece", "characters"])
def test_an_unknown_character_is_found_wherever_a_chunk_ends(kind, small_parts):
    ours, text = make(kind)[1], "cat dog " * 700
    for place in (0, *range(2900, 4300, 104), len(text)):
        with pytest.raises(GptkitError, match="'ж'"):
            list(ours.encode_chunks([f"{text[:place]} ж {text[place:]}"]))


def test_a_long_text_with_no_space_gets_the_ids_of_the_whole():
    library, ours = make("BPE with fallback")
    text = "cat" + "a" * 600_000
    parts = list(ours.encode_chunks([text]))
    assert len(parts) > 1
    assert list(chain(*parts)) == library.encode(text).ids


def test_a_text_whose_end_decides_its_first_tokens_meets_a_stated_limit(small_parts):
    pieces = [("a", -9.0), ("b", -1.0), ("ab", -1.0), ("ba", -1.0001)]
    library = tokenizers.Tokenizer(models.Unigram(pieces))
    ours = Tokenizer(library.to_str(), len(pieces))
    assert library.encode("babab").tokens[0] != library.encode("baba").tokens[0]
    with pytest.raises(GptkitError, match="over 8,192 characters with no place"):
        list(ours.encode_chunks(["b" + "ab" * 9000]))


@pytest.mark.parametrize("kind", ["unigram", "unigram with fallback"])
def test_the_tokenizers_own_unknown_token_is_accepted(kind):
    library, ours = make(kind)
    for text in ("cat <unk> dog", "<unk><unk>", "cat<unk>s"):
        assert ours.encode(text) == library.encode(text).ids
    if kind == "unigram":
        assert library.token_to_id("<unk>") in ours.encode("cat <unk>")
        with pytest.raises(GptkitError, match="'ж'"):
            ours.encode("cat <unk>ж")
