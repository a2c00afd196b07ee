"""Scores by row, word and token, against transformers."""

import json
import math
from operator import attrgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import log_softmax, logsumexp

from gptkit import GptkitError, datasets
from gptkit.runtime.scoring import passes
from tests.tiny import VOCAB, run

START, CONTEXT = VOCAB - 1, 160
TEXTS = ["It rains.", "x", "café 東京 and more", "It rains.", "It pours on and on. " * 20]
# They share their beginnings, one is the beginning of others, and one comes twice.
ALIKE = [f"{a} {b} {c}" for a in ("A", "The", "Th") for b in ("cat", "cats") for c in "abcdefgh"]
ALIKE += ["The cat", "A cat a", "T"]


def distributions(reference, ids):
    """[len(ids), vocab]: what follows each token, by the first window that also holds the next."""
    rows = {}
    for start in range(0, len(ids), CONTEXT // 2):
        logits, _ = run(reference, ids[start : start + CONTEXT - 1])
        for position, row in enumerate(log_softmax(logits.astype(float), axis=-1), start):
            rows.setdefault(position, row)
    return np.array([rows[position] for position in range(len(ids))])


def expected(tiny, text, skip=0, start=(START,)):
    ids = [*start, *tiny.model.encode(text)]
    return distributions(tiny.reference, ids)[np.arange(len(ids) - 1), ids[1:]][skip:]


def passes_of(model, monkeypatch):
    """A list that gains the feeds of each pass."""
    fed, kind = [], type(model.backend.cache())
    feed = kind.feed
    monkeypatch.setattr(kind, "feed", lambda cache, feeds: fed.append(feeds) or feed(cache, feeds))
    return fed


def test_rows_match_transformers(each_family):
    for text, row in zip(TEXTS, datasets.score(TEXTS, each_family.model), strict=True):
        log_probs = expected(each_family, text)
        assert row == {
            "text": text,
            "log_prob": pytest.approx(log_probs.sum(), rel=1e-4),
            "n_tokens": len(text.encode()),
            "perplexity": pytest.approx(np.exp(-log_probs.mean()), rel=1e-3),
            "greedy": False,
            "error": None,
        }


def test_texts_that_begin_alike_share_their_work_and_keep_their_scores(each_family, monkeypatch):
    fed = passes_of(each_family.model, monkeypatch)
    rows = [{"before": "So" * (n % 2), "text": text} for n, text in enumerate(ALIKE)]
    for row in datasets.score(rows, each_family.model, context_column="before"):
        whole = f"{row['before']} {row['text']}".strip()
        total = expected(each_family, whole, len(row["before"])).sum()
        assert row["log_prob"] == pytest.approx(total, rel=1e-4)
    assert sum(len(feed.tokens) for feeds in fed for feed in feeds) < sum(map(len, ALIKE)) / 3


def test_the_head_runs_only_for_the_text(tiny, monkeypatch):
    fed = passes_of(tiny.model, monkeypatch)
    monkeypatch.setattr(passes, "CHUNK_TOKENS", 50)
    context = "Long ago. " * 50 + "Then"
    [row] = datasets.score({"c": [context], "text": ["rain"]}, tiny.model, context_column="c")
    assert row["log_prob"] == pytest.approx(expected(tiny, context + " rain")[-5:].sum(), rel=1e-4)
    assert sum(feed.logits for [feed] in fed) == 5
    assert sum(len(feed.tokens) for [feed] in fed) < CONTEXT


@pytest.mark.parametrize("texts", [TEXTS, ALIKE])
def test_a_pass_holds_only_so_many_bytes_of_logits(tiny, monkeypatch, texts):
    fed = passes_of(tiny.model, monkeypatch)
    monkeypatch.setattr(passes, "LOGIT_BYTES", 20 * 4 * VOCAB)
    totals = [expected(tiny, text).sum() for text in texts]
    rows = datasets.score(texts, tiny.model)
    assert [row["log_prob"] for row in rows] == pytest.approx(totals, rel=1e-4)
    assert tiny.model.score([START, *tiny.model.encode(texts[-1])]).log_probs == pytest.approx(
        expected(tiny, texts[-1]), abs=1e-3
    )
    assert max(sum(feed.logits for feed in feeds) for feeds in fed) <= 20


@pytest.mark.parametrize("by", ["row", "word", "token"])
def test_a_typed_start_token_is_the_only_one(gpt2, by):
    def scored(context, text):
        rows = datasets.score([{"c": context, "text": text}], gpt2, context_column="c", by=by)
        return [row | {"c": None, "text": None} for row in rows]

    plain = scored("", "The kettle boiled.")
    assert scored("", "<|endoftext|>The kettle boiled.") == plain
    assert scored("<|endoftext|>", "The kettle boiled.") == plain
    if by == "row":
        assert (plain[0]["log_prob"], plain[0]["n_tokens"]) == (pytest.approx(-27.11, abs=0.01), 4)


@pytest.mark.parametrize(
    ("context", "text", "whole", "count"),
    [
        ("It", "is", "It is", 3),
        ("It ", "is", "It is", 3),
        ("It", " is", "It is", 3),
        ("It\n", "is", "It\nis", 2),
        (None, "is", "is", 2),
        ("It slept", ",", "It slept,", 1),
        ("did", "n't", "didn't", 3),
    ],
)
def test_a_context_and_its_text_are_joined_as_in_prose(tiny, context, text, whole, count):
    [row] = datasets.score([{"c": context, "text": text}], tiny.model, context_column="c")
    assert row["n_tokens"] == count
    assert row["log_prob"] == pytest.approx(expected(tiny, whole)[-count:].sum(), rel=1e-4)


@pytest.mark.parametrize(("context", "text"), [("un", "kind"), ("\n", "a")])
def test_an_exact_join_adds_and_drops_nothing(tiny, cli, tmp_path, context, text):
    (tmp_path / "a.jsonl").write_text(json.dumps({"c": context, "text": text}))
    words = "--context-column", "c", "--exact-join", "--json", "-m", tiny.bundle
    row = json.loads(cli("score", tmp_path / "a.jsonl", *words).stdout)
    total = expected(tiny, context + text, len(context)).sum()
    assert row["log_prob"] == pytest.approx(total, rel=1e-4)


def test_tokens_with_and_without_the_start_token(tiny):
    rows = datasets.score(["no", "é!"], tiny.model, by="token")
    places = [(row["row"], row["position"], row["token"]) for row in rows]
    assert places == [(0, 0, "n"), (0, 1, "o"), (1, 0, r"\xc3"), (1, 1, r"\xa9"), (1, 2, "!")]
    assert [row["log_prob"] for row in rows[2:]] == pytest.approx(expected(tiny, "é!"), rel=1e-4)
    first, second, lone = datasets.score(["no", "x"], tiny.model, by="token", start_token=False)
    assert (first["token"], first["log_prob"], first["surprisal"]) == ("n", None, None)
    bits = -expected(tiny, "no", start=())[0] / math.log(2)
    assert second["surprisal"] == pytest.approx(bits, rel=1e-4)
    assert lone["row"] == 1 and "no token to score" in lone["error"]


def test_greedy_is_true_for_what_the_model_would_say(gpt2):
    rows = [{"c": "The T in GPT stands for", "text": t} for t in ('"Truly', '"Truly Bad')]
    scored = datasets.score(rows, gpt2, context_column="c", start_token=False)
    assert [row["greedy"] for row in scored] == [True, False]


@pytest.mark.parametrize("text", ["a bc  d", "ab\ncd e\tf ", "ab " * 52 + "cde", "ab " * 70 + "c"])
def test_word_surprisal_follows_the_formula(tiny, text):
    ids = [START, *tiny.model.encode(text)]
    after = distributions(tiny.reference, ids)
    space, white = ([START, *tiny.model.encode(signs)] for signs in (" ", " \n\t\r\v\f"))
    first = [token for token in range(VOCAB) if token != space[1]]

    def begins(at):
        chosen = first if not at else space if text[at : at + 1] in ("", " ") else white
        return logsumexp(after[at, chosen])

    rows, start = datasets.score([text], tiny.model, by="word"), 0
    assert [row["word"] for row in rows] == text.split()
    for position, row in enumerate(rows):
        end = text.index(row["word"], start) + len(row["word"])
        plain = -sum(after[at, ids[at + 1]] for at in range(start, end))
        corrected = plain - begins(end) + begins(start)
        assert row["position"] == position
        assert row["surprisal_uncorrected"] == pytest.approx(plain / math.log(2), abs=2e-3)
        assert row["surprisal"] == pytest.approx(corrected / math.log(2), abs=2e-3)
        start = end


@pytest.mark.parametrize("space", ["\xa0", "\u3000", "\u2009", "\u202f", "\u2028", "\x85"])
def test_any_white_space_parts_words(tiny, gpt2, space):
    text = f"à{space}猫。{space} c{space}{space}d"
    for model in (tiny.model, gpt2):
        assert [row["word"] for row in datasets.score([text], model, by="word")] == text.split()
    pair = {"c": [f"a{space}"], "text": ["b"]}
    [last] = datasets.score(pair, tiny.model, context_column="c", by="word")
    ids = [START, *tiny.model.encode(f"a{space}b")]
    after = distributions(tiny.reference, ids)
    ends = logsumexp(after[-1, [START, *tiny.model.encode(" ")]])
    assert last["surprisal"] == pytest.approx(-(after[-2, ids[-1]] + ends) / math.log(2), abs=2e-3)


def test_a_space_of_several_tokens_counts_whole_towards_the_end_of_a_word(tiny):
    text = "a\u3000b"
    after, own = (
        distributions(tiny.reference, [START, *tiny.model.encode("a")]),
        expected(tiny, text),
    )
    white = [START, *tiny.model.encode(" \n\t\r\v\f\x1c\x1d\x1e\x1f")]
    ends = np.logaddexp(logsumexp(after[1, white]), own[1:4].sum())
    begins = logsumexp(np.delete(after[0], tiny.model.encode(" ")))
    first, second = datasets.score([text], tiny.model, by="word")
    assert first["surprisal"] == pytest.approx(-(own[0] + ends - begins) / math.log(2), abs=2e-3)
    assert second["surprisal_uncorrected"] == pytest.approx(-own[1:].sum() / math.log(2), abs=2e-3)


def test_a_word_after_a_context_has_the_surprisal_that_it_has_in_the_whole(gpt2):
    whole = datasets.score(["The old manatee swam, slowly."], gpt2, by="word")
    row = {"c": "The old", "text": "manatee swam, slowly."}
    rest = datasets.score([row], gpt2, by="word", context_column="c")
    assert [row["word"] for row in rest] == ["manatee", "swam,", "slowly."]
    bits = [row["surprisal"] for row in whole[2:]]
    assert [row["surprisal"] for row in rest] == pytest.approx(bits, abs=1e-3)


def test_pairs(tiny, tmp_path):
    pairs = {"a": ["It is", "no", "same", ""], "b": ["It it", "no more", "same", "x"]}
    rows = datasets.score(pairs, tiny.model, column="a", against="b")
    totals = {name: [expected(tiny, text).sum() for text in pairs[name][:3]] for name in pairs}
    right = [bool(a > b) for a, b in zip(*totals.values(), strict=True)]
    assert [row["correct"] for row in rows] == [*right, None]
    assert [row["against_log_prob"] for row in rows[:3]] == pytest.approx(totals["b"], rel=1e-4)
    summary = datasets.score(pairs, tiny.model, column="a", against="b", output=tmp_path / "a.csv")
    assert (summary["accuracy"], summary["errors"]) == (sum(right) / 3, 1)
    with pytest.raises(GptkitError, match="whole rows"):
        datasets.score(pairs, tiny.model, column="a", against="b", by="word")


@pytest.mark.parametrize("by", ["word", "token"])
def test_the_rows_of_words_and_tokens_leave_the_texts_out(tiny, tmp_path, by):
    (tmp_path / "in.csv").write_text("item,Context,Text\n7,Long ago,it rained\n")
    output = tmp_path / "out.csv"
    datasets.score(tmp_path / "in.csv", tiny.model, context_column="context", by=by, output=output)
    header, *rows = output.read_text("utf-8-sig").splitlines()
    assert header.startswith(f"item,row,position,{by},")
    assert all(row.startswith("7,0,") and "it rained" not in row for row in rows)


@pytest.mark.parametrize("others", [{}, {"item": [7, 8]}])
@pytest.mark.parametrize("kind", ["list", "pandas", "pyarrow"])
def test_data_in_memory_leaves_the_texts_out_too(tiny, kind, others):
    columns = others | {"text": ["a b", "c"]}
    make, names_of = {
        "list": (dict, lambda rows: list(rows[0])),
        "pandas": (pd.DataFrame, list),
        "pyarrow": (pa.table, attrgetter("column_names")),
    }[kind]
    scored = datasets.score(make(columns), tiny.model, by="word")
    assert len(scored) == 3
    assert names_of(scored)[: len(others) + 3] == [*others, "row", "position", "word"]
