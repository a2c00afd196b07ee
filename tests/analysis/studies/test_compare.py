"""Two models on the same text, against the same figures from transformers' logits."""

import json
import math
import shlex

import numpy as np
import pytest
from scipy.special import log_softmax

import gptkit
from gptkit import GptkitError, analysis
from gptkit.analysis.measure import comparing
from gptkit.runtime.scoring import comparison
from tests.tiny import VOCAB, byte_tokenizer, make_model, run

ROWS = ["Rain falls.", "Snow", "Rain falls.", "A longer row, about the harbour at dawn."]
LONG = "The tide came in, and the boats rose. " * 12


@pytest.fixture(scope="module")
def other(make_tiny):
    """Of another family, with a shorter context and spare rows in its head."""
    return make_tiny(family="llama", max_position_embeddings=64, vocab_size=VOCAB + 7)


def by_transformers(tiny, other, windows):
    """Each window is its ids, and the first of them that counts."""
    p, q, tokens = [], [], []
    for ids, first in windows:
        for found, each in ((p, tiny), (q, other)):
            found += [run(each.reference, ids)[0][first - 1 : -1, :VOCAB].astype(float)]
        tokens += ids[first:]
    p, q = (log_softmax(np.concatenate(logits), axis=1) for logits in (p, q))
    kls = (np.exp(p) * (p - q)).sum(1)
    ours, theirs = (math.exp(-x[range(len(tokens)), tokens].mean()) for x in (p, q))
    summary = {"kl": kls.mean(), "top1": (p.argmax(1) == q.argmax(1)).mean()}
    summary |= {"perplexity": ours, "other_perplexity": theirs, "n_tokens": len(tokens)}
    return summary, kls


def test_the_rows_of_a_table(tiny, other, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_TOKENS_AT_ONCE", 20)
    file = tmp_path / "rows.csv"
    file.write_text("id,review\n" + "".join(f'{n},"{x}"\n' for n, x in enumerate([*ROWS, " "])))
    done = cli("compare", tiny.bundle, other.bundle, file, "--column", "review", "--json")
    windows = [([VOCAB - 1, *tiny.model.encode(row)], 1) for row in ROWS]
    expected, _ = by_transformers(tiny, other, windows)
    assert json.loads(done.stdout) == pytest.approx(expected | {"skipped_rows": 1}, rel=1e-4)
    assert "line 6" in done.stderr
    listed = analysis.compare(tiny.model, other.model, ROWS)
    assert listed.summary() == pytest.approx(expected | {"skipped_rows": 0}, rel=1e-4)


def test_a_long_text_and_its_excerpts(tiny, other, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "EXCERPTS", 3)
    monkeypatch.setattr(comparison, "LOGIT_BYTES", 20_000)  # a few rows a pass
    (file := tmp_path / "long.txt").write_text(LONG)
    ids = tiny.model.encode(LONG)
    windows = [(ids[at : at + 64], 32 if at else 1) for at in range(0, len(ids) - 32, 32)]
    expected, kls = by_transformers(tiny, other, windows)
    result = analysis.compare(tiny.bundle, other.bundle, file)
    assert result.summary() == pytest.approx(expected | {"skipped_rows": 0}, rel=1e-4)

    _, positions, _, shown, *_ = zip(*result.table().rows, strict=True)
    assert shown == pytest.approx(kls[np.array(positions) - 1], rel=1e-3)
    assert kls.argmax() + 1 in positions and len(positions) < len(kls) / 3
    again = cli(*shlex.split(result.origin.command)[1:])
    assert f"{result.kl:.3g} nats" in again.stdout


def test_the_figure_of_an_export_is_that_of_its_samples(tiny, tmp_path, monkeypatch):
    from gptkit.export import build

    samples, measure = [], build._measure
    monkeypatch.setattr(build, "_measure", lambda *a: samples.append(a[2]) or measure(*a))
    rounded = gptkit.load(gptkit.export_model(tiny.checkpoint, tmp_path / "x", precision="int8"))
    texts = [(n, [ids]) for n, ids in enumerate(samples[0].tolist())]
    totals, _ = comparing.compared(tiny.model, rounded, texts, None)
    recorded = rounded.bundle.manifest.fidelity
    assert recorded["tokens"] == totals.count == 512
    assert 0 < recorded["kl"] == pytest.approx(totals.fidelity().kl, rel=0.2)
    assert not (tmp_path / "x" / "scratch").exists()


def test_one_checkpoint_in_two_precisions(tiny, cli, tmp_path):
    (file := tmp_path / "a.txt").write_text(ROWS[-1])
    arguments = "compare", tiny.checkpoint, tiny.checkpoint, file, "--json"
    assert json.loads(cli(*arguments).stdout)["kl"] == 0
    page = tmp_path / "a.html"
    assert json.loads(cli(*arguments, "--other-precision", "int8", "--html", page).stdout)["kl"] > 0
    assert "(int8)" in page.read_text()


@pytest.mark.parametrize(
    ("added", "message"), [([["x1"], []], "258 tokens"), ([["x1"], ["y1"]], "'x1' in one")]
)
def test_different_vocabularies_are_refused(tmp_path, added, message):
    for n, tokens in enumerate(added):
        make_model(vocab_size=VOCAB + 1).save_pretrained(tmp_path / str(n))
        tokenizer = byte_tokenizer()
        tokenizer.add_tokens(tokens)
        tokenizer.save_pretrained(tmp_path / str(n))
    with pytest.raises(GptkitError, match=f"different vocabularies.*{message}"):
        analysis.compare(tmp_path / "0", tmp_path / "1", ROWS)


def test_bad_input_fails_before_any_model_is_loaded(tiny, cli, tmp_path):
    (file := tmp_path / "a.csv").write_text("id,review\n1,Rain\n")
    for arguments, message in [
        ([tmp_path / "none.txt"], "none.txt"),
        ([file], "--column"),
        ([file, "--column", "review", "--html", file], "a.csv"),
    ]:
        done = cli("compare", tmp_path / "no-model", tmp_path / "no-model", *arguments)
        assert done.exit_code == 1 and message in done.stderr and "no-model" not in done.stderr
    (file := tmp_path / "a.txt").write_text("x")
    with pytest.raises(GptkitError, match="no token to compare"):
        analysis.compare(tiny.model, tiny.model, file)
