"""What was stored with a release opens whole, and what was written against it runs.

Each test starts with an empty cache, as a user who has just upgraded does. The bundles are tiny, so
any threshold of size that chooses how a model runs must be lowered here.
"""

import json
import shutil
import statistics
import sys

import numpy as np
import pytest

import gptkit
from tests.released.format_1 import program as format_1
from tests.released.format_1.program import TEXT
from tests.released.format_2 import program as format_2
from tests.tiny import relative_error

# Another CPU or kernel sums in another order, which moves some inputs across a rounding step.
ERROR = {"fp32": 1e-5, "fp16": 3e-3, "int8": 0.02, "int4": 0.02}

FLOATS = [(program, name) for program in (format_1, format_2) for name in ("fp32", "fp16")]
INTEGERS_1 = [(format_1, name) for name in ("int8", "int4")]
INT8_2, INT4_2 = [(format_2, "int8"), (format_2, "llama-int8")], [(format_2, "int4")]
INTEGERS_2 = INT8_2 + INT4_2
ALL = FLOATS + INTEGERS_1 + INTEGERS_2

each_release = pytest.mark.parametrize("program", [format_1, format_2], ids=["1", "2"])


def on(provider, bundles):
    numbers = {format_1: 1, format_2: 2}
    return [
        pytest.param(program, name, provider, id=f"{provider}-{numbers[program]}-{name}")
        for program, name in bundles
    ]


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPTKIT_HOME", str(tmp_path / "home"))


def recorded(program, key):
    return json.loads((program.FILES / "outputs.json").read_bytes())[key]


@pytest.mark.parametrize(
    ("program", "name", "provider"), on("auto", FLOATS) + on("cpu", FLOATS + INT4_2)
)
def test_a_bundle_gives_the_results_that_it_gave(program, name, provider):
    model = gptkit.load(program.FILES / name, provider=provider)
    found, precision = program.results(model), model.bundle.precision
    with np.load(program.FILES / f"{name}.npz") as expected:
        for key in expected:
            if not key.endswith("_ids"):
                assert relative_error(found[key], expected[key]) < ERROR[precision], key
            elif precision == "fp32":  # elsewhere a close call may fall the other way
                assert found[key] == expected[key].tolist(), key


def errors_now_over_then(program, name, provider):
    """For each result of an integer bundle, with errors measured from the fp32 model's."""
    found = program.results(gptkit.load(program.FILES / name, provider=provider))
    with (
        np.load(program.FILES / f"{name}.npz") as old,
        np.load(program.FILES / f"{name[: -len('int8')]}fp32.npz") as exact,
    ):
        return {
            key: relative_error(found[key], exact[key]) / relative_error(old[key], exact[key])
            for key in exact
            if not key.endswith("_ids")
        }


@pytest.mark.parametrize(("program", "name", "provider"), on("cpu", INTEGERS_1 + INT8_2))
def test_a_bundle_that_is_rounded_anew_stays_as_close_to_fp32(program, name, provider):
    """Their integers are kept, but each row of the inputs is now rounded by a scale of its own."""
    ratios = errors_now_over_then(program, name, provider)
    assert max(ratios.values()) < 1.25, ratios
    if name.endswith("int8"):  # on the whole, that is closer
        assert np.log(list(ratios.values())).mean() < 0, ratios


@pytest.mark.parametrize(("program", "name", "provider"), on("native", INTEGERS_1 + INTEGERS_2))
def test_so_does_each_on_the_native_kernels(program, name, provider, native_kernels):
    """They share none of a release's rounding, so a result of a few tokens is mostly luck.

    Between the two releases, the error of one such result differs by a factor of 1.6.
    """
    ratios = errors_now_over_then(program, name, provider)
    assert statistics.geometric_mean(ratios.values()) < 1.05, ratios
    assert max(ratios.values()) < 1.5, ratios


@pytest.mark.parametrize(("program", "name", "provider"), on("auto", ALL) + on("cpu", ALL))
def test_the_command_speculates_to_the_models_own_text(cli, program, name, provider):
    flags = [] if provider == "auto" else ["--provider", provider]
    folder = program.FILES / name
    done = cli("generate", TEXT, "-m", folder, "-n", 36, "--ignore-eos", "--json", *flags)
    assert done.exit_code == 0, done.stderr
    new = json.loads(done.stdout)["token_ids"]
    assert len(new) == 36

    model = gptkit.load(folder, provider=provider)
    logits = model.forward(model.encode(TEXT) + new[:-1]).logits[-len(new) :]
    behind = logits.max(-1) - logits[np.arange(len(new)), new]
    assert behind.max() <= ERROR[model.bundle.precision] * np.abs(logits).max()


def test_the_bundles_have_what_speculation_needs():
    assert gptkit.load(format_1.FILES / "fp32").bundle.has_twin
    bundles = {name: gptkit.load(format_2.FILES / name).bundle for name in format_2.BUNDLES}
    assert bundles["fp32"].has_twin
    assert [name for name, bundle in bundles.items() if "ridge" not in bundle.manifest.tensors] == [
        "fp16"
    ]
    assert "h.0.mlp.c_proj.spikes" in bundles["llama-int8"].index()


@pytest.mark.skipif(sys.platform == "win32", reason="it locks a mapped file")
@pytest.mark.parametrize(
    ("program", "file"), [(format_1, "draft"), (format_2, "twin"), (format_2, "ridge")]
)
def test_a_draft_model_that_is_written_over_is_noticed(tmp_path, program, file):
    model = gptkit.load(shutil.copytree(program.FILES / "fp32", tmp_path / "bundle"))
    model.generate(TEXT, max_new_tokens=12)
    (model.bundle.folder / f"onnx/{file}.onnx_data").write_bytes(b"")
    with pytest.raises(gptkit.GptkitError, match="written over while in use"):
        model.bundle.check_weights()


@each_release
def test_a_lens_reads_as_it_did(program):
    np.testing.assert_allclose(program.read_through_lens(), recorded(program, "lens"), atol=1e-5)


def test_a_chat_template_makes_the_prompt_that_it_made():
    assert format_2.chat() == recorded(format_2, "chat")


@each_release
def test_a_program_that_uses_every_name_and_flag_runs(program, tmp_path):
    keys = program.use_everything(tmp_path)
    for command, expected in recorded(program, "keys").items():
        # A row for each word or token no longer repeats the whole text: see CHANGELOG.md.
        dropped = {"text", "context"} if " --by " in command else set()
        assert set(expected) - dropped <= set(keys[command]), command
