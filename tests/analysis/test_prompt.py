"""Labels for the tokens of a text."""

from gptkit.analysis.prompt import labels_in_text
from gptkit.analysis.spans import text_spans


def labels(model, text):
    return labels_in_text(model.tokenizer, model.encode(text))


def test_a_part_of_a_character_shows_the_whole(tiny):
    assert labels(tiny.model, "猫 é\n") == ["猫⋯", "⋯猫⋯", "⋯猫", "␣", "é⋯", "⋯é", "↵"]


def test_gpt2s_tokens_keep_their_spaces(gpt2):
    assert labels(gpt2, "Paris Paris 😀\x1b") == ["Paris", "␣Paris", "␣😀⋯", "⋯😀", "\\x1b"]


def test_a_token_that_would_leave_no_mark_is_escaped_or_given_a_base(gpt2):
    assert labels(gpt2, "a\ufe0f") == ["a", "\\ufe0f"]
    assert labels(gpt2, "e\u0301")[1:] == ["◌\u0301⋯", "⋯◌\u0301"]


def test_in_running_text_it_joins_the_span_before_it():
    pieces = ["❤".encode(), "\ufe0f".encode(), b"e", b"\xcc", b"\x81", b"!"]
    assert text_spans(pieces) == [("❤\ufe0f", 2), ("e\u0301", 3), ("!", 1)]
