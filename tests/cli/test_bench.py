import json

import pytest

from gptkit.bench import suite
from gptkit.runtime.backends.ort import providers

QUICK = ("--rounds", 1, "--threads", 1)
FIGURES = (
    "load_seconds",
    "first_token_seconds",
    "prefill_tokens_per_second",
    "decode_tokens_per_second",
    "peak_memory_mb",
)


def rows_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_bundle_is_timed_in_its_own_precision_and_absent_providers_are_listed(cli, tiny):
    result = cli("bench", "-m", tiny.bundle, "--rounds", 2, "--threads", 1, "--json")
    assert result.exit_code == 0
    rows = rows_of(result)
    [cpu] = [row for row in rows if row["provider"] == "cpu"]
    assert (cpu["precision"], cpu["status"], cpu["top1"]) == ("fp32", "ok", 1)
    assert cpu["prompt_tokens"] == tiny.model.config.n_positions - 1
    for figure in FIGURES:
        assert 0 < cpu[figure]["low"] <= cpu[figure]["median"] <= cpu[figure]["high"]
    assert cpu["load_seconds"]["low"] < cpu["load_seconds"]["high"]
    skipped = {row["provider"] for row in rows if "To get it" in (row["reason"] or "")}
    assert skipped == providers.table().keys() - providers.installed()


def test_a_lower_precision_is_compared_with_fp32(cli, tiny):
    options = ("--provider", "cpu", "--provider", "CPU", "--precision", "fp16", "--json")
    [row] = rows_of(cli("bench", "-m", tiny.checkpoint, *options, *QUICK))
    assert (row["precision"], row["reference"], row["status"]) == ("fp16", "fp32", "ok")
    assert 1e-9 < row["kl"] < 1e-3


def test_a_wrong_output_is_shown_and_fails_the_command(cli, tiny, make_tiny, monkeypatch):
    other, start = make_tiny(seed=1).model.bundle, suite.start_engine
    monkeypatch.setattr(suite, "start_engine", lambda _, *rest: start(other, *rest))
    result = cli("bench", "-m", tiny.bundle, "--provider", "cpu", "-n", 5, *QUICK)
    assert result.exit_code == 1
    header, _, row, *notes = result.stdout.splitlines()
    assert "Decode tok/s" in header and row.startswith("cpu fp32")
    assert "decoding writes 5" in notes[1] and notes[2].startswith("Wrong: cpu fp32")
    assert "The output of cpu fp32 is wrong" in result.stderr


def test_it_fails_if_nothing_can_be_timed(cli, tiny):
    result = cli("bench", "-m", tiny.bundle, "--provider", "abacus")
    assert result.exit_code == 1
    assert "Skipped: abacus" in result.stdout
    assert "Nothing could be timed" in result.stderr


@pytest.mark.parametrize(
    ("option", "value", "span"),
    [
        ("--rounds", 0, "1 to 100"),
        ("--threads", 0, "1 to 1,024"),
        ("--prompt-tokens", 160, "1 to 159"),
        ("--new-tokens", 145, "1 to 144"),
    ],
)
def test_an_option_out_of_range_is_refused(cli, tiny, option, value, span):
    result = cli("bench", "-m", tiny.bundle, option, value)
    assert (result.exit_code, result.stdout) == (1, "")
    assert span in result.stderr
