import dataclasses
import shutil
import sys

import pytest

import gptkit
from gptkit import GptkitError
from gptkit.architecture.config import Config
from gptkit.bundle import Bundle
from gptkit.export.checkpoint import pretrained
from gptkit.export.verify import Verification, recorded
from tests.export.checkpoint.test_lora import train
from tests.export.checkpoint.test_nanogpt import save_characters, save_run
from tests.tiny import make_model, save


def verified(source, output, **options):
    return recorded(
        Bundle(gptkit.export_model(source, output, verify=True, draft=False, **options))
    )


def test_every_graph_is_compared_at_every_layer(each_family, tmp_path):
    report = verified(each_family.checkpoint, tmp_path / "out")
    fused = [] if each_family.model.config.model_type == "gpt_neox" else ["fused"]  # 4 turn of 8
    assert list(report.kl) == ["model", "portable", "probe", *fused, "static_decode"]
    for errors in report.layer_errors.values():
        assert len(errors) == 3 + 2
        assert 0 < max(errors) < 1e-5


def test_a_model_that_magnifies_rounding_is_held_to_transformers_own(tmp_path):
    """As in Pythia, the keys share a huge part, which softmax takes out again."""
    model = make_model()
    model.transformer.h[1].attn.c_attn.bias.data[32:64] += 2e4
    report = verified(save(model, tmp_path / "checkpoint"), tmp_path / "out")
    assert not dataclasses.replace(report, rounding=None).passes("fp32")
    assert "itself in fp64" in report.describe()


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_has_its_own_limits(tiny, tmp_path, precision):
    report = verified(tiny.checkpoint, tmp_path / "out", precision=precision)
    assert not report.passes("fp32")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_is_compared_with_peft(tiny, tmp_path):
    train(tiny.checkpoint, tmp_path / "adapter", rows=260)
    assert "with peft" in verified(tmp_path / "adapter", tmp_path / "out").reference


def test_a_bundle_of_each_family_is_given_back_to_transformers_whole(each_family, tmp_path):
    assert "as gptkit read them" in verified(each_family.bundle, tmp_path / "out").reference


def test_an_adapter_saved_into_its_base_is_applied_as_transformers_does(tiny, tmp_path):
    both = shutil.copytree(tiny.checkpoint, tmp_path / "both")
    train(both, both)
    assert verified(both, tmp_path / "out").passes("fp32")
    assert Bundle(tmp_path / "out").digest != Bundle(tiny.bundle).digest


def test_what_transformers_cannot_load_says_what_it_was_compared_with(tmp_path):
    path, _ = save_run(tmp_path)
    save_characters(path.parent)
    assert "as gptkit read them" in verified(path, tmp_path / "bundle").reference


def test_a_misread_weight_is_traced_to_its_layer_and_nothing_is_kept(tiny, tmp_path, monkeypatch):
    def misread(source, read=pretrained.read_weights):
        tensors = read(source)
        return tensors | {"h.1.attn.c_proj.weight": tensors["h.1.attn.c_proj.weight"].transposed()}

    monkeypatch.setattr(pretrained, "read_weights", misread)
    with pytest.raises(GptkitError, match="does not agree") as raised:
        verified(tiny.checkpoint, tmp_path / "out")
    rows = [line.split() for line in str(raised.value).splitlines() if line.startswith("hidden")]
    assert [float(row[1]) > 1e-4 for row in rows] == [False, False, True, True]
    assert not list(tmp_path.iterdir())


def test_the_wrong_kind_of_gelu_fails_and_spares_the_old_bundle(tiny, tmp_path, monkeypatch):
    old = shutil.copytree(tiny.bundle, tmp_path / "out")
    monkeypatch.setattr(Config, "activation", "gelu_erf")
    with pytest.raises(GptkitError, match="does not agree"):
        verified(tiny.checkpoint, old, force=True)
    assert Bundle(old).manifest == Bundle(tiny.bundle).manifest


def test_nan_does_not_pass():
    good = Verification("transformers", 8, {"fused": [0.0, 0.0]}, {"fused": 0.0})
    assert good.passes("fp32")
    assert not dataclasses.replace(good, kl={"fused": float("nan")}).passes("int4")
    assert not dataclasses.replace(good, layer_errors={"fused": [0, float("nan")]}).passes("int4")


def test_without_torch_it_says_what_to_install(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(GptkitError, match=r"pip install .*transformers"):
        verified(tiny.checkpoint, tmp_path / "out")
