"""What was stored with a release opens whole, and what was written against it runs."""

import json

import numpy as np
import pytest

import gptkit
from tests.released import program
from tests.tiny import relative_error

OUTPUTS = json.loads((program.FILES / "outputs.json").read_bytes())
# Another CPU or kernel sums in another order, which moves some inputs across a rounding step.
ERROR = {"fp32": 1e-5, "fp16": 3e-3, "int8": 0.02, "int4": 0.02}


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("precision", program.PRECISIONS)
def test_a_bundle_of_format_1_gives_the_results_that_it_gave(precision):
    found = program.results(gptkit.load(program.FILES / precision, provider="cpu", threads=1))
    with np.load(program.FILES / f"{precision}.npz") as expected:
        for name in expected:
            if not name.endswith("_ids"):
                assert relative_error(found[name], expected[name]) < ERROR[precision], name
            elif precision == "fp32":  # elsewhere a close call may fall the other way
                assert found[name] == expected[name].tolist(), name


def test_a_lens_of_format_1_reads_as_it_did():
    np.testing.assert_allclose(program.read_through_lens(), OUTPUTS["lens"], atol=1e-5)


def test_a_program_that_uses_every_name_and_flag_runs(tmp_path):
    keys = program.use_everything(tmp_path)
    for command, expected in OUTPUTS["keys"].items():
        assert set(expected) <= set(keys[command]), command


def test_a_twin_of_format_1_runs_as_that_of_a_large_model_does(monkeypatch):
    done = gptkit.load(program.FILES / "fp32").generate(
        program.TEXT, max_new_tokens=12, ignore_eos=True
    )
    assert done.token_ids == np.load(program.FILES / "fp32.npz")["greedy_ids"].tolist()
