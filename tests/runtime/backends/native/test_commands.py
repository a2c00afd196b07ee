"""What the commands say of the native provider."""

import json

import pytest

import gptkit
from gptkit import GptkitError
from gptkit.runtime.backends.native import library

QUICK = ("--rounds", 1, "--threads", 1, "-n", 8, "--json")


def surveyed(cli, *arguments):
    found = json.loads(cli("providers", "--json", *arguments).stdout)
    return found["auto"], next(row for row in found["providers"] if row["name"] == "native")


def test_providers_names_its_instruction_set(cli, odd, monkeypatch):
    monkeypatch.setenv("GPTKIT_SIMD", "scalar")
    auto, row = surveyed(cli, "-m", odd.bundle)
    assert (auto, row["works"], row["instruction_set"]) == ("native", True, "scalar")


def test_and_says_why_it_does_not_work(cli, tiny, monkeypatch):
    monkeypatch.setenv("GPTKIT_SIMD", "sse9")
    _, row = surveyed(cli, "-m", tiny.bundle)
    assert (row["installed"], row["works"]) == (True, False)
    assert "GPTKIT_SIMD" in row["note"]


def test_without_the_kernels_integers_run_on_onnx_runtime(cli, odd_model, monkeypatch):
    bundle = odd_model("gpt2-int8").bundle
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    library.library.cache_clear()
    auto, row = surveyed(cli, "-m", bundle)
    assert (auto, row["installed"], gptkit.load(bundle).provider) == ("cpu", False, "cpu")
    assert "gcc or clang" in row["note"]
    with pytest.raises(GptkitError, match="gcc or clang"):
        gptkit.load(bundle, provider="native")
    assert "gcc or clang" in cli("bench", "-m", bundle, "--provider", "native").stderr


def test_a_misspelt_provider_is_told_of_it(tiny):
    with pytest.raises(GptkitError, match="auto and native"):
        gptkit.load(tiny.bundle, provider="natve")


def test_bench_times_it_beside_the_cpu(cli, odd_model):
    lines = cli("bench", "-m", odd_model("gpt2-int8").bundle, *QUICK).stdout.splitlines()
    rows = {row["provider"]: row for row in map(json.loads, lines)}
    assert (rows["cpu"]["status"], rows["native"]["status"]) == ("ok", "ok")
    assert rows["native"]["kl"] > rows["cpu"]["kl"]  # which is compared with itself


def test_kernels_from_other_sources_are_left_unused(make_tiny, monkeypatch):
    bundle = make_tiny("int8").bundle
    monkeypatch.setattr(library, "LAYOUT", 0)
    monkeypatch.setattr(library, "library", library.library.__wrapped__)
    assert gptkit.load(bundle).provider == "cpu"
    with pytest.raises(gptkit.GptkitError, match="other sources"):
        gptkit.load(bundle, provider="native")
