import json

import pytest
from tokenizers import Tokenizer, models

from gptkit.architecture.config import Config
from gptkit.export.checkpoint.end_tokens import with_end_tokens
from gptkit.export.checkpoint.vocabulary import Vocabulary
from tests import tiny
from tests.export.checkpoint.support import edit_json, exported

OWN = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize(
    ("saved", "roles", "ends", "noted"),
    [
        (5, OWN, (5,), False),
        ([6, 5], OWN, (6, 5), False),
        (50256, OWN, (5,), True),  # out of range
        (7, OWN, (5,), True),  # a spare row
        (2, OWN, (5,), True),  # the family's default, here a letter
        (3, OWN, (5,), True),  # the base model's
        (6, OWN, (6, 5), True),  # another special token
        (1, OWN, (1,), False),  # a letter, on purpose
        (None, OWN, (), False),
        (3, {}, (3,), False),
        (2, {}, (), True),
        (50256, {"eos_token": "absent"}, (), False),
    ],
)
def test_only_a_stale_end_token_gives_way(saved, roles, ends, noted, caplog):
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 2}, []))
    tokenizer.add_special_tokens([tiny.END, "<s>", "</s>", "<turn>"])
    settings = {"model_type": "llama", "vocab_size": 8, "bos_token_id": 4, "eos_token_id": saved}
    vocabulary = Vocabulary(tokenizer.to_str(), roles)
    config = with_end_tokens(Config.from_dict(settings), settings, vocabulary)
    assert (config.bos_token_id, config.eos_token_ids) == (4, ends)
    assert ("end token" in caplog.text) == noted


@pytest.mark.parametrize("left", [50256, tiny.VOCAB - 1])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_fine_tune_ends_at_its_own_token(tmp_path, family, left, caplog):
    folder, tokenizer = tmp_path / "tuned", tiny.byte_tokenizer()
    tiny.make_model(family=family, vocab_size=259).save_pretrained(folder)
    tokenizer.add_special_tokens(OWN)
    tokenizer.save_pretrained(folder)
    for file in ("config.json", "generation_config.json"):
        edit_json(folder / file, bos_token_id=left, eos_token_id=left)
    model = exported(folder)
    assert model.config.bos_token_id == tokenizer.bos_token_id
    assert model.generate("a", logit_bias={tokenizer.eos_token_id: 100}).finish_reason == "eos"
    assert f"end token, id {left}, is not the tokenizer's. Using '</s>'" in caplog.text
    written = json.loads((model.bundle.folder / "generation_config.json").read_text())
    assert written["eos_token_id"] == tokenizer.eos_token_id
