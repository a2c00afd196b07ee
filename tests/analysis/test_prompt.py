"""Labels for the tokens of a text."""

from gptkit.analysis.prompt import labels_in_text


def labels(model, text):
    return labels_in_text(model.tokenizer, model.encode(text))


def test_a_part_of_a_character_shows_the_whole(tiny):
    assert labels(tiny.model, "猫 é\n") == ["猫⋯", "⋯猫⋯", "⋯猫", "␣", "é⋯", "⋯é", "↵"]


def test_gpt2s_tokens_keep_their_spaces(gpt2):
    assert labels(gpt2, "Paris Paris 😀\x1b") == ["Paris", "␣Paris", "␣😀⋯", "⋯😀", "\\x1b"]
