"""CoreML's cache, with a stand-in for the part of ONNX Runtime that only a Mac has."""

import json
from pathlib import Path

import onnxruntime as ort
import pytest

import gptkit
from gptkit import GptkitError
from gptkit.runtime.backends.ort import providers
from gptkit.runtime.backends.ort.coreml import compiled_copy

COREML = "CoreMLExecutionProvider"


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    """The files converted so far. As ONNX Runtime does, it converts only what is not there."""
    converted = []

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers, **others):
            package = Path(providers[0][1]["ModelCacheDirectory"], "model")
            if not package.exists():
                package.write_bytes(bytes(1000))
                converted.append(package)
            if package.stat().st_size < 1000:
                raise RuntimeError("Failed to compile")
            super().__init__(model, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return [COREML]

    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path))
    monkeypatch.setattr(providers, "_built", lambda: {"coreml": COREML})
    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(providers, "ORT_RELEASE", (1, 32))
    return converted


def test_a_conversion_is_kept_for_its_version_and_is_listed(tiny, conversions, monkeypatch, cli):
    for version, count in (("1.32.0", 1), ("1.32.0", 1), ("1.33.0", 2)):
        monkeypatch.setattr(ort, "__version__", version)
        gptkit.load(tiny.bundle, provider="coreml")
        assert len(conversions) == count
    rows = map(json.loads, cli("cache", "list", "--json").stdout.splitlines())
    assert {row["name"]: row["bytes"] for row in rows}["coreml"] == 2000
    cli("cache", "remove", "coreml")
    assert not any(package.exists() for package in conversions)


def test_a_damaged_conversion_fails_only_once(tiny, conversions):
    gptkit.load(tiny.bundle, provider="coreml")
    conversions[0].write_bytes(b"cut")
    with pytest.raises(GptkitError, match="Failed to compile"):
        gptkit.load(tiny.bundle, provider="coreml")
    assert gptkit.load(tiny.bundle, provider="coreml").provider == "coreml"


def test_a_killed_conversion_is_begun_again(tiny, conversions):
    gptkit.load(tiny.bundle, provider="coreml")
    [package] = conversions
    package.with_name("whole").unlink()  # which is written last
    package.write_bytes(b"cut")
    gptkit.load(tiny.bundle, provider="coreml")
    assert conversions == [package, package]


def test_one_graph_over_other_weights_is_converted_apart(tiny, make_tiny):
    with (
        compiled_copy(tiny.model.bundle, b"graph") as one,
        compiled_copy(make_tiny(seed=1).model.bundle, b"graph") as other,
    ):
        assert one != other


def test_a_version_that_would_crash_is_refused(tiny, conversions, monkeypatch):
    monkeypatch.setattr(providers, "ORT_RELEASE", (1, 23))
    with pytest.raises(GptkitError, match=r"needs ONNX Runtime 1\.29"):
        gptkit.load(tiny.bundle, provider="coreml")
    assert not conversions
