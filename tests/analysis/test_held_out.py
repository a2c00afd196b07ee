"""Which pairs a circuit is tested on, and how sure the share that it keeps is."""

import numpy as np
import pytest

from gptkit import GptkitError, analysis
from gptkit.analysis.asked import Asked
from gptkit.analysis.held_out import families
from gptkit.analysis.stats.jackknife import ratio_margins
from gptkit.analysis.task import Work, encode_task

# Eight stories, each as a pair and its mirror.
STORIES = [(f"{letter}a", f"{letter}b") for letter in "cdefghij"]
ROWS = [
    {"clean": clean, "corrupted": corrupted, "answer": answer, "foil": foil}
    for story in STORIES
    for (clean, corrupted), (answer, foil) in ((story, "yn"), (story[::-1], "ny"))
]


def find(tiny, pairs, **options):
    return analysis.circuit(model=tiny.model, pairs=pairs, steps=1, **options)


def test_by_default_whole_stories_are_held_out_and_take_no_part(tiny):
    result = find(tiny, ROWS)
    assert len(result.held_out) == 4 and len({n // 2 for n in result.held_out}) == 2
    others = [row for n, row in enumerate(ROWS) if n not in result.held_out]
    apart = find(tiny, others, test_pairs=[ROWS[n] for n in result.held_out])
    assert result.edges == apart.edges and result.notes == apart.notes
    assert result.to_dict()["kept_on_test"] == apart.kept_on_test.tolist()
    key = [text.get_text() for text in result.figure().axes[1].get_legend().texts]
    assert key[0].endswith("on 4 held-out pairs") and key[1].endswith("the 12 pairs that found it")


@pytest.mark.parametrize(
    ("rows", "options", "count"),
    [
        (ROWS[:15], {}, 0),
        (ROWS[:2] * 8, {}, 0),
        (ROWS, {"hold_out": 0}, 0),
        (ROWS[:4], {"hold_out": 0.5}, 2),
    ],
)
def test_how_many_are_held_out(tiny, rows, options, count):
    result = find(tiny, rows, **options)
    assert (len(result.held_out), len(result.kept_by_pair)) == (count, len(rows) - count)
    assert (result.kept_on_test is None) == (not count) == ("held-out" not in result.notes[1])


def test_near_copies_are_one_family_but_a_shared_baseline_joins_nothing(tiny):
    pairs = [
        ("A b, a", "A b, b"),
        ("A b, b", "A b, a"),  # its mirror
        ("b a; A", "b a; c"),  # its words in another order
        ("x 32", "x 01"),
        ("x 47", "x 01"),
        ("(()", "())"),
        ("[[]", "[]]"),
    ]
    asked = Asked.of(*zip(*pairs, strict=True), "y", "n", None, "utf-8")
    task = encode_task(tiny.model, asked, "a test", 9, lambda *_: Work(1, 1))
    assert families(task).tolist() == [0, 0, 0, 1, 2, 3, 4]


def test_test_pairs_that_are_not_new_are_not_called_held_out(tiny):
    result = find(tiny, ROWS[:3], test_pairs=ROWS[2:6])
    assert "on 4 test pairs (2 not new)" in result.notes[1]


def test_results_never_replace_the_test_pairs(tiny, tmp_path):
    (tmp_path / "circuit.csv").write_text("clean,corrupted,answer,foil\nxa,xb,y,n\n")
    assert find(tiny, ROWS[:1], test_pairs=tmp_path / "circuit.csv").inputs == (
        tmp_path / "circuit.csv",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hold_out": 0.5}, "No pairs can be held out"),
        ({"hold_out": 25}, "hold_out"),
        ({"hold_out": 0.5, "test_pairs": ROWS}, "not both"),
        ({"test_pairs": ["ab"]}, "In the test pairs: .*needs a corrupted"),
        ({"test_pairs": [ROWS[2], ROWS[3] | {"clean": "a"}]}, "In the test pairs: Pair 2"),
        ({"test_pairs": [ROWS[2] | {"answer": "1..3"}]}, "sets of tokens in both"),
        ({"test_pairs": [ROWS[2], ROWS[3] | {"answer": "y", "foil": "n"}]}, "test.*to recover"),
        ({"test_pairs": {"clean": ["a"], "corrupted": ["b"]}, "answer": [*"yn"]}, "need a column"),
    ],
)
def test_a_bad_test_is_refused(tiny, options, cause):
    with pytest.raises(GptkitError, match=cause):
        find(tiny, ROWS[:2], **options)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_interval_covers_the_true_share_however_often_pairs_repeat(copies):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        effects = random.gamma(6, size=8)
        gains = effects * random.normal(0.8, 0.2, 8)
        draws = np.arange(8).repeat(copies)
        [margin] = ratio_margins(gains[draws, None], effects[draws], draws)
        covered.append(abs(gains.sum() / effects.sum() - 0.8) < margin)
    assert 0.93 < np.mean(covered) < 0.98
