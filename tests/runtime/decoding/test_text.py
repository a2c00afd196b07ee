"""The text stream, fed chosen tokens."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gptkit.runtime.decoding.text import TextStream


def stream(tokenizer, text, stops=()):
    """The pieces, and whether a stop string ended them."""
    texts, pieces = TextStream(tokenizer, tokenizer.encode("🙂"), stops), []
    for token in tokenizer.encode(text):
        pieces.append(texts.add(token))
        if texts.stopped:
            break
    return [*pieces, texts.finish()], texts.stopped


def test_a_character_split_across_tokens_arrives_whole(gpt2):
    text = "a 🙂 語彙"
    assert any("\ufffd" in gpt2.decode([token]) for token in gpt2.encode(text))
    assert "".join(stream(gpt2.tokenizer, text)[0]) == text


@pytest.mark.parametrize(
    ("stop", "pieces", "stopped"),
    [("een bl", [" red", " gr"], True), ("blues", [" red", " green", " ", "blue"], False)],
)
def test_a_stop_string_is_held_back_until_it_is_certain(gpt2, stop, pieces, stopped):
    found, ended = stream(gpt2.tokenizer, " red green blue", [stop])
    assert ([piece for piece in found if piece], ended) == (pieces, stopped)


@settings(derandomize=True, deadline=None, database=None)
@given(text=st.text("ab é🙂", max_size=30), stop=st.text("ab é🙂", min_size=1, max_size=3))
def test_the_pieces_join_to_the_text_before_the_stop(tiny, text, stop):
    pieces, stopped = stream(tiny.model.tokenizer, text, [stop])
    assert ("".join(pieces), stopped) == (text.partition(stop)[0], stop in text)
