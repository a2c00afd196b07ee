"""The peer benchmark's arithmetic and verdicts, on made-up figures."""

import click
import pytest

from benchmarks.peers.chart import draw_chart
from benchmarks.peers.report import render_report
from benchmarks.peers.results import Results
from benchmarks.script import Names
from gptkit.base.defaults import DEFAULT_MODEL


@pytest.fixture
def results():
    results = Results(DEFAULT_MODEL, 2, "a machine", {})
    results.samples = {
        "sampled": {
            "llama-f32": [50, 50, 50],
            "gptkit-fp32": [100, 105, 400],
            "llama-q8": [100, 200, 400],
            "gptkit-int8-plain": [200, 360, 200],
        },
        "cold_start": {"llama-q8": [0.2], "gptkit-int8": [0.6]},
    }
    results.fidelity = {"gptkit-int8": {"$x$.txt": {"kl": 0.003, "top1": 0.96, "perplexity": 30}}}
    return results


@pytest.mark.parametrize(
    "row",
    [
        "gptkit fp32 ÷ llama.cpp F32 | ≥ 2.8 | 2.10 (2.00-8.00) | **missed**",
        # Ratios are taken round by round. That of the medians would be 1.
        "gptkit int8, no speculation ÷ llama.cpp Q8_0 | ≥ 1.8 | 1.80 (0.50-2.00) | met",
        "cold start ÷ llama.cpp Q8_0 | ≤ 1 | 3.00 | **missed**",
        "int8 KL on $x$.txt | ≤ 0.004 | 0.00300 | met",
        "agreement on $x$.txt | ≥ 0.97 | 0.960 | **missed**",
    ],
)
def test_targets_get_their_ratio_and_verdict(results, row):
    assert row in render_report(results)


def test_what_was_not_measured_gets_no_verdict(results):
    report = render_report(results)
    assert "int4" not in report
    assert "This run left out" in report


def test_another_model_is_not_held_to_gpt2s_targets(results):
    results.model = "some/model"
    report = render_report(results)
    assert "gptkit int8" in report
    assert "Verdict" not in report


def test_a_busy_machine_is_reported(results):
    assert "Other programs" not in render_report(results)
    results.busy_cores = [0, 1.0, 0.05]
    assert "Other programs were running at 1 of 3 checks" in render_report(results)


def test_the_report_and_the_chart_can_be_made_from_the_json(results, tmp_path):
    results.write(tmp_path / "run.json")
    again = Results.read(tmp_path / "run.json")
    assert render_report(again) == render_report(results)
    draw_chart(again, tmp_path / "run.png")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_names_are_chosen_by_pattern_and_keep_their_order():
    names = Names(["a-1", "a-2", "b-1"])
    assert names("b-1, a-*,-*2") == ["a-1", "b-1"]
    assert names("-a-1") == ["a-2", "b-1"]
    with pytest.raises(click.BadParameter, match="matches none"):
        names("c")
