"""Where a space goes between a context and its text."""

import pytest

from gptkit.datasets.jobs.joining import separator

# Each is cut at its bar, and loses any space before that, as it would in two cells.
PROSE = [
    "It |rains",
    "It slept|, and",
    "It slept|.",
    "Why|?!",
    "It was|... odd",
    "up 5|%",
    "about |.5 of it",
    "(it slept|)",
    "it |(slept)",
    "it (|slept)",
    "did|n't",
    "DID|N’T go",
    "Ann|'s cat",
    "they|’ll",
    "the dogs|' bowls",
    "the dogs' |bowls",
    "in the |'90s",
    "she said |'stop'",
    'she said, |"Stop',
    'she said, |"',
    'she said, "|Stop',
    'she said, "Stop|"',
    '"Stop,|" she said',
    '"Stop," |she said',
    "she said, “|Stop",
    "“Stop|”",
    "„Halt|“, rief sie",
    "„Halt“ |rief sie",
    "Dijo: ¿|Qué",
    "it costs $|5",
    "well-|known",
    "it is |-5",
    "well - |no",
    "voici l'|homme",
    "猫が|寝た",
    "我用Python|写代码",
    "他说：|OK",
    "OK|。",
    "แมว|นอน",
    "The word is |猫",
    "The word 猫 |means cat",
    "고양이가 |잔다",
    "It\n|rains",
    "It\u3000|rains",
    "It|\train",
    "|It",
]


@pytest.mark.parametrize("prose", PROSE)
def test_the_space_is_put_back_where_it_was(prose):
    context, text = prose.split("|")
    cell = context.removesuffix(" ")
    assert cell + separator(cell, text) == context
    assert separator(context, text) == ""
