"""What transformers makes of the JSON files. tests/interop/ runs the other loaders on them."""

import json
from dataclasses import replace

import pytest
import transformers
from tokenizers import Tokenizer, models

from gptkit.architecture.config import Config
from gptkit.export.checkpoint.model import Checkpoint
from gptkit.export.loader_files import write_loader_files
from tests.tiny import END, VOCAB, byte_tokenizer

SETTINGS = {"vocab_size": VOCAB, "n_embd": 48, "bos_token_id": 256, "eos_token_id": 256}


@pytest.fixture
def checkpoint():
    tokenizer = byte_tokenizer().backend_tokenizer.to_str()
    return Checkpoint("tiny", None, Config.from_dict(SETTINGS), {}, tokenizer, {})


def test_transformers_reads_the_same_model_and_pads_on_the_left(checkpoint, tmp_path):
    write_loader_files(checkpoint, tmp_path, "fp32")
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    assert Config.from_dict(config.to_dict()) == checkpoint.config
    assert transformers.GenerationConfig.from_pretrained(tmp_path).eos_token_id == 256
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(["é a", "a"], padding=True)
    ids = byte_tokenizer().encode("é a")
    assert dict(batch) == {
        "input_ids": [ids, [256, 256, 256, ids[-1]]],
        "attention_mask": [[1, 1, 1, 1], [0, 0, 0, 1]],
    }


def test_the_checkpoints_own_special_tokens_are_kept(checkpoint, tmp_path):
    own = {"pad_token": {"__type": "AddedToken", "content": "_"}, "name_or_path": "/private"}
    write_loader_files(replace(checkpoint, tokenizer_config=own), tmp_path, "fp32")
    written = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert (written["pad_token"], written["eos_token"]) == ("_", END)
    assert "name_or_path" not in written


@pytest.mark.parametrize(
    ("precision", "ends", "wanted"),
    [("fp32", (256,), True), ("fp32", (), False), ("int8", (256,), True), ("fp16", (256,), False)],
)
def test_genai_is_told_only_of_a_model_that_it_can_run(
    checkpoint, tmp_path, precision, ends, wanted
):
    config = replace(checkpoint.config, eos_token_ids=ends)
    write_loader_files(replace(checkpoint, config=config), tmp_path, precision)
    assert (tmp_path / "genai_config.json").exists() == wanted


@pytest.mark.parametrize("first", ["a", " ", "#version"])
def test_merges_survive_in_the_form_that_loads_soonest(checkpoint, tmp_path, first):
    vocabulary = {token: n for n, token in enumerate([first, "b", f"{first}b"])}
    original = Tokenizer(models.BPE(vocabulary, [(first, "b")])).to_str()
    write_loader_files(replace(checkpoint, tokenizer=original), tmp_path, "fp32")
    written = (tmp_path / "tokenizer.json").read_text()
    assert Tokenizer.from_str(written).to_str() == original
    assert ('"a b"' in written) == (first == "a")
