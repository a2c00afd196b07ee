"""The table of providers, the choice among them, and what each one's graph holds."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

import gptkit
from gptkit import GptkitError
from gptkit.runtime.backends.ort import providers, trial
from gptkit.runtime.fidelity import compare


@pytest.mark.parametrize(
    ("name", "message"), [("cuda", "onnxruntime-gpu"), ("coreml", "macOS"), ("cdua", "its name")]
)
def test_an_absent_provider_is_refused_with_the_way_to_get_it(tiny, name, message):
    if name in providers.installed():
        pytest.skip(f"{name} is installed")
    with pytest.raises(GptkitError, match=message):
        gptkit.load(tiny.bundle, provider=name)


def test_onnx_runtimes_own_spelling_works(tiny):
    assert gptkit.load(tiny.bundle, provider="CPUExecutionProvider").provider == "cpu"


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_never_becomes_the_cpu(tiny, monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path))
    if "coreml" in providers.installed():
        pytest.skip("CoreML is installed")
    built = {"coreml": "CoreMLExecutionProvider", "cpu": "CPUExecutionProvider"}
    monkeypatch.setattr(providers, "_built", lambda: built)
    with pytest.raises(GptkitError, match="did not start"):
        gptkit.load(tiny.bundle, provider="coreml")
    with caplog.at_level("INFO", "gptkit"):
        assert gptkit.load(tiny.bundle).provider == "cpu"
    assert "did not start" in caplog.text


def test_a_precision_that_a_provider_lacks_is_refused(make_tiny):
    with pytest.raises(GptkitError, match="runs fp32 and fp16, not int8"):
        providers.table()["cuda"].form(make_tiny("int8").model.bundle)


def test_two_builds_of_onnx_runtime_are_noticed(monkeypatch):
    assert providers.package_clash() is None
    both = {"onnxruntime": ["onnxruntime", "onnxruntime-gpu"]}
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: both)
    repair = (
        "pip uninstall -y onnxruntime onnxruntime-gpu && pip install .onnxruntime-gpu.cuda,cudnn"
    )
    with pytest.raises(GptkitError, match=repair):
        providers.find("tensorrt-rtx")


@pytest.fixture
def accelerators(monkeypatch, tmp_path):
    """Pretend accelerators: each name maps to (its logits' error, its step's seconds) or None."""
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path))
    behaviour, trials, cpu, real_trial = (
        {"cpu": (0, 1.0)},
        [],
        providers.find("cpu"),
        trial.try_out,
    )

    def try_out(backend):
        trials.append(backend.provider.install)
        if behaviour[backend.provider.install] is None:
            raise GptkitError("Its libraries are missing.")
        error, seconds = behaviour[backend.provider.install]
        logits, _ = real_trial(backend)
        return logits + error * np.arange(logits.shape[1]), seconds

    monkeypatch.setattr(providers, "installed", lambda: list(behaviour))
    monkeypatch.setattr(providers, "find", lambda name: replace(cpu, install=name))
    monkeypatch.setattr(trial, "try_out", try_out)
    return behaviour, trials


@pytest.mark.parametrize(
    ("present", "chosen", "reason"),
    [
        ({}, "cpu", "neither CUDA nor CoreML"),
        ({"coreml": (0, 0.1), "cuda": (0, 0.5)}, "cuda", "2.0x"),
        ({"cuda": (1, 0.5), "coreml": (0, 0.5)}, "coreml", "agreed"),
        ({"cuda": (np.nan, 0.5)}, "cpu", "cuda disagreed"),
        ({"coreml": (0, 2.0)}, "cpu", "coreml ran at 0.50x"),
    ],
)
def test_auto_keeps_an_accelerator_that_agrees_and_is_faster(
    tiny, accelerators, present, chosen, reason
):
    accelerators[0].update(present)
    name, why = trial.best(tiny.model.bundle, 1)
    assert name == chosen
    assert reason in why


def test_auto_remembers_its_trial_for_that_bundle(tiny, make_tiny, accelerators):
    behaviour, trials = accelerators
    behaviour["cuda"] = (0, 0.5)
    assert [trial.best(tiny.model.bundle, 1)[0] for _ in range(2)] == ["cuda", "cuda"]
    assert trials == ["cuda", "cpu"]
    trial.best(make_tiny(seed=1).model.bundle, 1)
    assert len(trials) == 4


def test_auto_tries_again_what_did_not_start(tiny, accelerators):
    behaviour, trials = accelerators
    behaviour["cuda"] = None
    assert trial.best(tiny.model.bundle, 1) == ("cpu", "Its libraries are missing")
    assert trials == ["cuda"]  # which is quick: there was nothing to compare the CPU with
    behaviour["cuda"] = (0, 0.5)
    assert trial.best(tiny.model.bundle, 1)[0] == "cuda"


def test_the_providers_command(cli, tiny):
    found = json.loads(cli("providers", "-m", tiny.bundle, "--json").stdout)
    rows = {row["name"]: row for row in found["providers"]}
    assert (rows["cpu"]["works"], rows["cpu"]["node_share"]) == (True, 1)
    assert rows[found["auto"]]["works"]
    assert all("To get it" in row["note"] for row in rows.values() if not row["installed"])
    assert "auto takes" in cli("providers").stdout


@pytest.mark.parametrize(
    ("name", "precision", "limit"),
    [("cuda", "fp32", 1e-6), ("cuda", "fp16", 1e-3), ("coreml", "fp32", 1e-3)],
)
def test_on_real_hardware(request, name, precision, limit):
    if name not in providers.installed():
        pytest.skip(f"needs {name} hardware: this ONNX Runtime has {ort.get_available_providers()}")
    exact = request.getfixturevalue("gpt2")
    model = gptkit.load(exact.bundle.folder, precision=precision, provider=name)
    prompts = ["The T in GPT stands for", "Rain"]
    done = model.generate_batch(prompts, max_new_tokens=6)
    assert done[0].text == ' "Truly Great Power".'
    ids = list(range(300, 500))
    assert compare(exact.forward(ids).logits, model.forward(ids).logits).kl < limit
    on_cpu = model.backend.node_counts().get("CPUExecutionProvider", {})
    assert not {"MatMul", "GroupQueryAttention", "LayerNormalization"} & set(on_cpu)
