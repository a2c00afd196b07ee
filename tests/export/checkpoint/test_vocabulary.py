import configparser
import io
import json
import shutil
import sys
from pathlib import Path

import pytest
import sentencepiece
import transformers
from huggingface_hub import hf_hub_download

from gptkit import GptkitError
from gptkit.base.defaults import DEFAULT_MODEL
from gptkit.bundle.tokenizer import Tokenizer
from gptkit.export.checkpoint import read_checkpoint
from tests import tiny, tokenizer_kinds
from tests.export.checkpoint.support import assert_refused, edit_json, exported

TEXT = "Hi <user> caféine , it's #1 ##[PAD]<|endoftext|> 東京\n\n  x"
PAIR = ("vocab.json", "merges.txt")
ADDED = {"[PAD]": 50257, "<user>": 50258, "caféine": 50259}


@pytest.fixture(scope="module")
def stock():
    return {name: hf_hub_download(DEFAULT_MODEL, name) for name in (*PAIR, "tokenizer.json")}


@pytest.fixture
def bare(tmp_path):
    """A model of 50,304 rows with no tokenizer."""
    model = tiny.make_model(vocab_size=50304, n_embd=8, n_layer=1, n_head=1, eos_token_id=50256)
    model.save_pretrained(tmp_path / "bare")
    return tmp_path / "bare"


def ids_of(folder, text=TEXT, **options):
    checkpoint = read_checkpoint(folder, **options)
    return Tokenizer(checkpoint.tokenizer, checkpoint.config.vocab_size).encode(text)


def expected_ids(folder, text=TEXT):
    return transformers.AutoTokenizer.from_pretrained(folder).encode(text, add_special_tokens=False)


@pytest.mark.parametrize("files", [PAIR, ["tokenizer.json"]])
@pytest.mark.parametrize("settings", [None, {"add_prefix_space": True, "pad_token": "[PAD]"}])
def test_each_layout_gives_the_ids_of_transformers(bare, stock, files, settings):
    for name in files:
        shutil.copy(stock[name], bare / name)
    if settings:
        (bare / "tokenizer_config.json").write_text(json.dumps(settings))
    assert ids_of(bare) == expected_ids(bare)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
@pytest.mark.parametrize("files", ["the pair", "saved again"])
def test_qwen_splits_words_by_its_own_rules(tmp_path, stock, family, files):
    tiny.make_model(family=family, vocab_size=50304, eos_token_id=50256).save_pretrained(tmp_path)
    for name in PAIR:
        shutil.copy(stock[name], tmp_path / name)
    if files == "saved again":
        transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    text = TEXT + " IT'S 2024, cafe\u0301.\n\n(x)"
    gpt2 = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).encode(text)
    assert ids_of(tmp_path, text) == expected_ids(tmp_path, text) != gpt2


@pytest.mark.parametrize("version", ["4.30", "4.46"])
def test_added_tokens_as_transformers_4_saved_them(bare, stock, version):
    for name in PAIR:
        shutil.copy(stock[name], bare / name)
    (bare / "added_tokens.json").write_text(json.dumps(dict(sorted(ADDED.items()))))
    roles = {"pad_token": {"content": "[PAD]"}, "additional_special_tokens": ["<user>"]}
    (bare / "special_tokens_map.json").write_text(json.dumps(roles))
    if version == "4.46":
        table = {n: {"content": t, "lstrip": t == "<user>"} for t, n in ADDED.items()}
        settings = {"added_tokens_decoder": table, "pad_token": "[PAD]"}
        (bare / "tokenizer_config.json").write_text(json.dumps(settings))
    ids = ids_of(bare)
    assert ids == expected_ids(bare)
    assert [ids.count(token) for token in ADDED.values()] == [1, 1, 1]

    (bare / "tokenizer_config.json").unlink(missing_ok=True)
    edit_json(bare / "added_tokens.json", **{"caféine": 50300})
    assert_refused(bare, "'caféine' cannot have the id 50300")


def test_merges_saved_on_windows_give_the_same_ids(bare, stock):
    for name in PAIR:
        shutil.copy(stock[name], bare / name)
    clean = ids_of(bare)
    lines = (bare / "merges.txt").read_text("utf-8").splitlines()
    (bare / "merges.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert ids_of(bare) == clean


@pytest.mark.parametrize("kept", [0, 200_000, -4, -len("Ġg azed\n".encode())])
def test_cut_off_merges_are_not_taken_for_another_tokenizer(bare, stock, kept):
    for name in PAIR:
        shutil.copyfile(stock[name], bare / name)
    (bare / "merges.txt").write_bytes((bare / "merges.txt").read_bytes()[:kept])
    assert_refused(bare, "merges.txt is cut off")


@pytest.mark.parametrize(
    "names",
    [("encoder.json", "vocab.bpe"), ("mine-vocab.json", "mine-merges.txt"), ("ai.tokenizer.json",)],
)
def test_the_same_files_under_other_names_give_the_same_ids(bare, stock, names):
    for name, own in zip(PAIR if len(names) > 1 else ["tokenizer.json"], names, strict=True):
        shutil.copy(stock[name], bare / own)
    library = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    assert ids_of(bare) == library.encode(TEXT)


def test_of_several_tokenizers_one_must_be_named(folder):
    shutil.copy(folder / "tokenizer.json", folder / "a.tokenizer.json")
    (folder / "tokenizer.json").rename(folder / "b.tokenizer.json")
    assert_refused(folder, "several tokenizers: a.tokenizer.json, b.tokenizer.json.*--tokenizer")
    assert len(ids_of(folder, "abc", tokenizer=folder / "b.tokenizer.json")) == 3


@pytest.fixture
def untokenized(folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        None,
        {"tokenizer_class": "BertTokenizerFast", "do_lower_case": False},
        {"tokenizer_class": "GPT2Tokenizer", "tokenize_chinese_chars": False},
    ],
    ids=str,
)
def test_vocab_txt_gives_the_ids_of_berts_tokenizer(untokenized, settings):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "\u2028", "東", "京", "##京", "cat"]
    words += ["Cat", "##s", "cafe", "café", "!"]
    (untokenized / "vocab.txt").write_text("\n".join(words) + "\n", "utf-8")
    if settings:
        (untokenized / "tokenizer_config.json").write_text(json.dumps(settings))
    text = "[CLS]東京 Cats café![UNK]"
    expected = transformers.BertTokenizer.from_pretrained(untokenized)
    assert ids_of(untokenized, text) == expected.encode(text, add_special_tokens=False)
    (untokenized / "vocab.txt").write_bytes("\r\n".join(words).encode("utf-8-sig"))
    assert ids_of(untokenized, text) == expected.encode(text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("file", "algorithm", "kind"),
    [
        ("spiece.model", "unigram", None),
        ("spiece.model", "unigram", "T5Tokenizer"),
        ("spiece.model", "bpe", "GPT2Tokenizer"),
        ("tokenizer.model", "bpe", "LlamaTokenizer"),
        ("sentencepiece.bpe.model", "bpe", None),
    ],
)
def test_a_sentencepiece_model_gives_its_own_ids(untokenized, file, algorithm, kind):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tokenizer_kinds.WORDS * 9),
        **{"model_writer": written, "model_type": algorithm, "vocab_size": 40},
        **{"hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1},
    )
    (untokenized / file).write_bytes(written.getvalue())
    if kind:
        (untokenized / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    expected, text = sentencepiece.SentencePieceProcessor(str(untokenized / file)), "a cat, café"
    model = exported(untokenized)
    assert model.encode(text) == expected.encode(text)
    assert model.decode(expected.encode(text)) == text
    assert model.config.eos_token_ids == (expected.eos_id(),)


def test_without_sentencepiece_the_extra_that_has_it_is_named(untokenized, monkeypatch):
    (untokenized / "spiece.model").touch()
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert_refused(untokenized, r"needs more packages.*pip install .*transformers")
    project = configparser.ConfigParser()
    project.read(Path(__file__).parents[3] / "setup.cfg")
    assert "sentencepiece" in project["options.extras_require"]["torch"]


def test_no_tokenizer_fails_until_one_is_named(bare, stock, tmp_path):
    assert_refused(bare, "no tokenizer.*--tokenizer gpt2")
    assert ids_of(bare, " Paris", tokenizer="gpt2") == [6342]
    shutil.copy(stock["tokenizer.json"], tmp_path / "mine.json")
    assert ids_of(bare, " Paris", tokenizer=tmp_path / "mine.json") == [6342]


@pytest.mark.parametrize(("present", "absent"), [PAIR, PAIR[::-1]])
def test_half_of_the_pair_names_the_other(bare, stock, present, absent):
    shutil.copy(stock[present], bare / present)
    assert_refused(bare, f"has no {absent}")


def test_the_empty_tokenizer_that_transformers_makes_up_is_refused(bare):
    transformers.GPT2Tokenizer().save_pretrained(bare)
    assert_refused(bare, "is empty.*--tokenizer")


def test_a_tokenizer_of_another_size_is_warned_of(bare, folder, caplog):
    read_checkpoint(bare, tokenizer=folder)
    assert "has 257 tokens, but the model has rows for 50,304" in caplog.text


def test_spare_rows_are_never_generated(tmp_path):
    reference = tiny.make_model(vocab_size=2 * tiny.VOCAB)
    model = exported(tiny.save(reference, tmp_path / "padded"))
    assert tiny.run(reference, range(100))[0].argmax(-1).max() >= tiny.VOCAB
    for options in ({}, {"temperature": 2.0, "seed": 0}):
        done = model.generate("a", max_new_tokens=100, ignore_eos=True, **options)
        assert max(done.token_ids) < model.tokenizer.size == tiny.VOCAB


def test_a_token_with_no_row_fails_only_when_it_is_used(folder):
    tokenizer = tiny.byte_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(folder)
    model = exported(folder)
    assert len(model.encode("PAD")) == 3
    with pytest.raises(GptkitError, match=r"'\[PAD\]' \(id 257\) has no row"):
        model.generate("a[PAD]")
