import json
import tracemalloc

import numpy as np
import pytest
import torch
import transformers

from gptkit import GptkitError
from gptkit.export.checkpoint import read_checkpoint
from tests import tiny
from tests.export.checkpoint.support import (
    IDS,
    assert_matches,
    assert_refused,
    edit_json,
    write_weights,
)

WEIGHTS = "model.safetensors"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"


@pytest.mark.parametrize("prefix", ["", "transformer.", "module._orig_mod.transformer."])
def test_prefixes_and_saved_masks_change_nothing(reference, folder, prefix):
    tensors = reference.transformer.state_dict()
    for layer in range(3):
        tensors[f"h.{layer}.attn.bias"] = torch.ones(1, 1, 160, 160, dtype=torch.bool).tril()
        tensors[f"h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    write_weights(folder / WEIGHTS, {prefix + name: tensors[name] for name in tensors})
    assert_matches(folder, reference)


def test_a_bare_model_gets_its_tied_head(reference, tmp_path):
    assert_matches(tiny.save(reference.transformer, tmp_path / "bare"), reference)


@pytest.mark.parametrize("left_out", ["lm_head.weight", "transformer.wte.weight", None])
def test_a_tied_pair_may_be_stored_as_either_or_both(reference, folder, left_out):
    tensors = {name: t for name, t in reference.state_dict().items() if name != left_out}
    write_weights(folder / WEIGHTS, tensors)
    assert assert_matches(folder, reference).config.tie_word_embeddings


@pytest.mark.parametrize("said_to_be_tied", [False, True])
def test_a_head_of_its_own_is_used(tmp_path, said_to_be_tied, caplog):
    reference = tiny.make_model(tie_word_embeddings=False)
    folder = tiny.save(reference, tmp_path / "untied")
    edit_json(folder / "config.json", tie_word_embeddings=said_to_be_tied)
    model = assert_matches(folder, reference)
    unembedding = model.bundle.weights()[model.config.unembedding]
    np.testing.assert_array_equal(unembedding, reference.lm_head.weight.detach())
    assert ("left untied" in caplog.text) == said_to_be_tied


@pytest.mark.parametrize(
    "settings",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False},
        {"n_inner": 24},
        {"layer_norm_epsilon": 0.1},
        {"activation_function": "gelu"},
        {"activation_function": "relu"},
        {"reorder_and_upcast_attn": True},
    ],
    ids=str,
)
def test_each_option_is_honoured(tmp_path, settings):
    reference = tiny.make_model(**settings)
    assert_matches(tiny.save(reference, tmp_path / "model"), reference)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_shards_of_any_float_type(tmp_path, dtype, family):
    reference = tiny.make_model(family=family)
    folder = tiny.save(reference.to(dtype), tmp_path / "model", max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(folder, type(reference).from_pretrained(folder, dtype=torch.float32))


def test_a_trainer_checkpoint_and_the_folder_above_it(reference, folder, tmp_path):
    run = tmp_path / "run"
    arguments = transformers.TrainingArguments(
        run, max_steps=2, save_steps=1, use_cpu=True, report_to=[], disable_tqdm=True
    )
    data = [{"input_ids": IDS, "labels": IDS}]
    transformers.Trainer(reference, arguments, train_dataset=data).train()
    assert (run / "checkpoint-2/optimizer.pt").exists()
    assert_refused(run, "Name a checkpoint inside it, such as .*checkpoint-2")
    assert_refused(run / "checkpoint-2", "no tokenizer.*--tokenizer")
    assert_matches(run / "checkpoint-2", reference.eval(), tokenizer=folder)


def test_a_folder_as_transformers_4_leaves_it(reference, folder):
    settings = json.loads((folder / "config.json").read_text())
    del settings["tie_word_embeddings"], settings["dtype"], settings["add_cross_attention"]
    settings |= {"n_ctx": 1024, "torch_dtype": "float32", "transformers_version": "4.46.3"}
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / WEIGHTS).unlink()
    tensors = list(reference.state_dict().items())
    shards = {"pytorch_model-00001-of-00002.bin": tensors[:9]}
    shards["pytorch_model-00002-of-00002.bin"] = tensors[9:]
    for file, part in shards.items():
        torch.save(dict(part), folder / file)
    places = {name: file for file, part in shards.items() for name, _ in part}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert assert_matches(folder, reference).config.tie_word_embeddings


def test_json_saved_by_a_windows_editor_reads_the_same(folder):
    clean = read_checkpoint(folder)
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode("utf-8-sig"))
    saved = read_checkpoint(folder)
    assert (saved.config, saved.tokenizer) == (clean.config, clean.tokenizer)
    (folder / "config.json").write_text("{}", "utf-16")
    assert_refused(folder, r"config\.json.*UTF-8 encoding")


def test_the_end_tokens_come_from_the_generation_config(folder):
    edit_json(folder / "generation_config.json", eos_token_id=[7, 9])
    assert read_checkpoint(folder).config.eos_token_ids == (7, 9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"h.0.crossattention.c_attn.weight": torch.ones(2)}, "no part.*h.0.crossattention"),
        ({"score.weight": torch.ones(2, 32)}, "no part.*score.weight"),
        ({"h.1.attn.c_attn.bias": None}, "lacks.*h.1.attn.c_attn.bias"),
        ({"wpe.weight": torch.ones(80, 32)}, r"wpe.weight has shape \[80, 32\].*\[160, 32\]"),
        ({"ln_f.bias": torch.ones(32, dtype=torch.int8)}, "ln_f.bias is stored as I8"),
        ({"ln_f.bias": torch.full([32], torch.nan)}, "ln_f.bias holds NaN"),
        ({"ln_f.bias": torch.full([32], 1e300, dtype=torch.float64)}, "or infinity"),
        ({"transformer.ln_f.bias": torch.ones(32)}, "ln_f.bias twice"),
    ],
)
def test_a_weight_that_does_not_belong_is_named(reference, folder, changes, message):
    tensors = reference.transformer.state_dict() | changes
    write_weights(folder / WEIGHTS, {name: t for name, t in tensors.items() if t is not None})
    assert_refused(folder, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"n_layer": 2}, r"no part.*h\.2\."), ({"tie_word_embeddings": False}, "lacks.*lm_head")],
)
def test_a_configuration_of_another_model_is_noticed(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    assert_refused(folder, message)


@pytest.mark.parametrize("file", [WEIGHTS, "tokenizer.json", "config.json"])
def test_a_git_lfs_pointer_is_named_as_one(folder, file):
    (folder / file).write_text(LFS_POINTER)
    assert_refused(folder, f"{file} is a Git LFS pointer")


@pytest.mark.parametrize("file", [WEIGHTS, "tokenizer.json", "config.json"])
@pytest.mark.parametrize("kept", [0, 5, 100, -3])
def test_a_cut_off_file_is_named_as_one(folder, file, kept):
    (folder / file).write_bytes((folder / file).read_bytes()[:kept])
    assert_refused(folder, f"{file} is cut off")


def test_a_missing_weights_file_or_shard_is_named(reference, folder):
    (folder / WEIGHTS).unlink()
    assert_refused(folder, r"no weights \(model.safetensors")
    reference.save_pretrained(folder, max_shard_size="30KB")
    shard = max(folder.glob("*.safetensors"))
    shard.unlink()
    assert_refused(folder, f"has no {shard.name}")


def test_an_index_cannot_point_outside_its_folder(folder):
    (folder / WEIGHTS).rename(folder.parent / WEIGHTS)
    index = {"weight_map": {"wte.weight": f"../{WEIGHTS}"}}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index))
    assert_refused(folder, "a file in its own folder")


def test_a_file_is_not_taken_for_its_folder(folder):
    for file in (WEIGHTS, "config.json"):
        assert_refused(folder / file, "name the folder")


def test_weights_that_change_during_an_export_are_not_mixed(folder):
    weights = read_checkpoint(folder).weights
    assert weights["wte.weight"].shape == (257, 32)
    tiny.make_model(seed=1).save_pretrained(folder)
    with pytest.raises(GptkitError, match="changed while it was being read"):
        weights["wpe.weight"]


def test_one_tensor_is_held_at_a_time(tmp_path):
    folder = tiny.save(tiny.make_model(n_embd=128, n_layer=12), tmp_path / "model")
    tracemalloc.start()
    try:
        weights = read_checkpoint(folder).weights
        total = sum(weights[name].nbytes for name in weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert weights["h.0.mlp.c_fc.weight"].nbytes < peak < total / 8


@pytest.mark.parametrize("prefix", ["", "pretrained_model."])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_trls_value_head_is_left_out_with_a_note(tmp_path, family, prefix, caplog):
    reference = tiny.make_model(family=family)
    folder = tiny.save(reference, tmp_path / "ppo")
    tensors = {prefix + name: tensor for name, tensor in reference.state_dict().items()}
    tensors |= {"v_head.summary.weight": torch.ones(1, 32), "v_head.summary.bias": torch.ones(1)}
    write_weights(folder / WEIGHTS, tensors)
    assert_matches(folder, reference)
    assert caplog.text.count("v_head is left out") == 1


def test_so_is_the_head_for_multiple_choice(reference, folder, caplog):
    transformers.GPT2DoubleHeadsModel.from_pretrained(folder).save_pretrained(folder / "two")
    assert_matches(folder / "two", reference, tokenizer=folder)
    assert "multiple_choice_head is left out" in caplog.text


@pytest.mark.parametrize("tied", [True, False])
def test_the_heads_oldest_name_is_read(tmp_path, tied):
    reference = tiny.make_model(tie_word_embeddings=tied)
    folder, tensors = tiny.save(reference, tmp_path / "old"), reference.state_dict()
    tensors["lm_head.decoder.weight"] = tensors.pop("lm_head.weight")
    write_weights(folder / WEIGHTS, tensors)
    assert_matches(folder, reference)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_classifier_is_advised_only_what_works(tmp_path, family):
    reference = tiny.make_model(family=family)
    base, folder = tiny.save(reference, tmp_path / "base"), tmp_path / "classifier"
    tiny.save(transformers.AutoModelForSequenceClassification.from_pretrained(base), folder)
    if not reference.config.tie_word_embeddings:
        return assert_refused(folder, "score.weight. It also lacks lm_head.weight")
    assert_refused(folder, f"score.weight.*load the model as a {type(reference).__name__}")
    again = type(reference).from_pretrained(folder)
    assert_matches(tiny.save(again, tmp_path / "again"), reference)


@pytest.mark.parametrize("depth", [500, 100_000])
@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json", "tokenizer.json"])
def test_deeply_nested_json_gets_one_message(folder, file, depth):
    (folder / file).write_text('{"n_embd":' + "[" * depth + "]" * depth + "}")
    assert_refused(folder, f"{file}.*nested too deeply")
