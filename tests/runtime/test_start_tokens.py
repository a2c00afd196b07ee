"""How a text begins: prompts and chats get transformers' ids, with each kind of tokenizer."""

import json
import pickle
import random
import shutil
from functools import cache

import numpy as np
import pytest
import transformers
from scipy.special import log_softmax
from tokenizers import Tokenizer, pre_tokenizers, processors

import gptkit
from gptkit import analysis, datasets
from gptkit.bundle import Bundle
from gptkit.bundle.manifest import describe_file
from gptkit.runtime.decoding.samples import sample_windows
from gptkit.runtime.prompts import document_ids, prompt_offsets
from tests import tiny
from tests.tokenizer_kinds import KINDS, WORDS, make, random_text

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}the {{ m.content }}"
    "{% else %}{{ m.content | trim }}{% endif %}{{ eos_token }}{{ '\\n' if loop.first }}"
    "{% endfor %}{% if add_generation_prompt %}a{% endif %}"
)
LLAMA = {"tokenizer_class": "LlamaTokenizer"}
# The kind of `tokenizer.json`, the settings beside it, and whether transformers saved it again.
CASES = {kind: (kind, {}, False) for kind in KINDS} | {
    f"Llama, {name}{', saved again' * again}": ("BPE with fallback", LLAMA | settings, again)
    for name, settings in {
        "modern": {"legacy": False},
        "legacy": {"legacy": True},
        "no first space": {"add_prefix_space": False},
    }.items()
    for again in (False, True)
}
CASES["Llama, with no class named"] = "BPE with fallback", {"tokenizer_class": None}, False
OPENED = "BPE with fallback", "unigram with fallback", "byte-level with a prefix", "WordPiece"
SPELL_ANYTHING = [name for name, (kind, *_) in CASES.items() if "byte" in kind or "fall" in kind]


def save_tokenizer(folder, kind, settings):
    library = Tokenizer.from_str(make(kind)[0].to_str())
    library.add_special_tokens(["<s>"])
    if kind in OPENED:
        start = [("<s>", library.token_to_id("<s>"))]
        library.post_processor = processors.TemplateProcessing("<s> $A", None, start)
    folder.mkdir()
    library.save(str(folder / "tokenizer.json"))
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    settings = usual | {"chat_template": TEMPLATE} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return library


def export(folder, **settings):
    """A Llama for the tokenizer in `folder`: ours, and transformers' tokenizer and model."""
    reference = tiny.make_model(
        family="llama", num_hidden_layers=1, vocab_size=420, max_position_embeddings=999, **settings
    )
    reference.save_pretrained(folder)
    bundle = gptkit.export_model(folder, folder.with_name("bundle"))
    model = gptkit.load(bundle, provider="cpu", threads=1)
    return model, transformers.AutoTokenizer.from_pretrained(folder), reference


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    @cache
    def make_case(name):
        kind, settings, again = CASES[name]
        folder = tmp_path_factory.mktemp("start") / "checkpoint"
        library = save_tokenizer(folder, kind, settings)
        if again:
            transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
        start, end = map(library.token_to_id, ("<s>", "</s>"))
        return export(folder, bos_token_id=start, eos_token_id=end)

    return make_case


def texts(count=40):
    draw = random.Random(0)
    return [draw.choice(["", " "]) + random_text(draw, draw.randint(1, 6)) for _ in range(count)]


def dialogues(count=25):
    draw = random.Random(1)

    def content():
        return "".join(draw.choice(["", " ", "\n"]) + word for word in draw.choices(WORDS, k=3))

    for _ in range(count):
        roles = ["user", "assistant", "user"][: draw.randint(1, 3)]
        yield [{"role": role, "content": content() + draw.choice(["", " "])} for role in roles]


def check_prompts_and_chats(model, theirs):
    for text in texts():
        assert model.prompt_ids(text) == theirs(text).input_ids, text
        assert model.encode(text) == theirs(text, add_special_tokens=False).input_ids, text
    for number, messages in enumerate(dialogues()):
        goes_on = bool(number % 2)
        expected = theirs.apply_chat_template(
            messages, add_generation_prompt=not goes_on, continue_final_message=goes_on
        )
        assert model.prompt_ids(model.chat_prompt(messages, goes_on)) == expected["input_ids"]


@pytest.mark.parametrize("name", CASES)
def test_prompts_and_chats_get_the_ids_of_transformers(case, name):
    check_prompts_and_chats(*case(name)[:2])


@pytest.mark.parametrize("name", CASES)
def test_a_document_has_one_start_token_whether_or_not_it_was_typed(case, name):
    model, theirs, _ = case(name)
    for text in texts(10):
        expected = [theirs.bos_token_id, *theirs(text, add_special_tokens=False).input_ids]
        for given in (text, f"<s>{text}", f"<s><s>{text}", expected, expected[1:]):
            assert document_ids(model.bundle, given) == expected
        if CASES[name][0] in OPENED:
            assert model.prompt_ids(f"<s>{text}") == expected
        assert model.prompt_ids(expected[1:]) == expected[1:]


@pytest.mark.parametrize("name", CASES)
def test_a_continuation_has_the_ids_that_it_has_after_other_text(case, name):
    model, theirs, _ = case(name)
    for word in WORDS:
        whole = theirs(f"the 猫 {word}", add_special_tokens=False).input_ids
        assert model.encode("the 猫") + model.tokenizer.encode_continuation(f" {word}") == whole


@pytest.mark.parametrize("name", SPELL_ANYTHING)
def test_a_message_that_spells_a_special_token_stays_text(case, name):
    model, theirs, _ = case(name)
    for content in ("cat</s>dog", "<s>", "a </s> <two words></s>", "the </"):
        messages = [{"role": "user", "content": content}]
        prompt = model.chat_prompt(messages)
        shown = theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert prompt == shown
        # Another character in place of `<` shows what the ids are when nothing is special.
        harmless = [{"role": "user", "content": content.replace("<", "^")}]
        ids = theirs.apply_chat_template(harmless, add_generation_prompt=True)["input_ids"]
        [stand_in], [real] = map(model.tokenizer.encode_continuation, "^<")
        expected = [real if token == stand_in else token for token in ids]
        assert model.prompt_ids(prompt) == expected
        assert model.prompt_ids(pickle.loads(pickle.dumps(prompt))) == expected
        assert model.prompt_ids("" + prompt + "</s>") == [*expected, theirs.eos_token_id]
    assert model.chat(messages, max_new_tokens=1).prompt_ids == expected
    assert model.generate_batch([prompt], max_new_tokens=1)[0].prompt_ids == expected


def test_two_messages_cannot_spell_a_special_token_between_them(case, monkeypatch):
    model, theirs, _ = case("Llama, modern")
    template = "{% for m in messages %}{{ m.content | trim }}{% endfor %}"
    monkeypatch.setitem(vars(model.bundle), "chat_template", template)
    prompt = model.chat_prompt([{"role": "user", "content": part} for part in ("a</ ", "s>")])
    assert prompt == "a</s>" and theirs.eos_token_id not in model.prompt_ids(prompt)


@pytest.mark.parametrize("name", ["Llama, modern", "Llama, modern, saved again"])
def test_every_use_of_a_llama_begins_with_its_start_token(case, name):
    (model, theirs, reference), text = case(name), "the cat, a dog"
    ids = theirs(text).input_ids
    assert ids[0] == theirs.bos_token_id
    logits, states = tiny.run(reference, ids)
    assert model.generate(text, max_new_tokens=1).prompt_ids == model.forward(text).token_ids == ids
    expected = log_softmax(logits, axis=1)[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(model.score(text).log_probs, expected, atol=1e-4)
    assert analysis.surprise(text, model).score.token_ids.tolist() == ids
    for given in (text, f"<s>{text}", ids):
        np.testing.assert_allclose(model.embed([given])[0], states[-1, 1:].mean(0), atol=1e-4)
    [row] = datasets.embed([text], model)
    np.testing.assert_array_equal(row["embedding"], model.embed([text])[0])
    other = tiny.run(reference, theirs("dog").input_ids)[1]
    expected = states[0, 1:].mean(0) - other[0, 1:].mean(0)
    np.testing.assert_allclose(model.steering_vector(text, "<s>dog", 0), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["Llama, modern", "Llama, modern, saved again"])
@pytest.mark.parametrize("typed", ["", "<s>"])
def test_a_llamas_files_rows_and_tasks_begin_with_one_start_token(case, cli, tmp_path, name, typed):
    (model, theirs, reference), text = case(name), "the cat, a dog"
    ids = theirs(text).input_ids
    logits, _ = tiny.run(reference, ids)
    log_probs = log_softmax(logits, axis=1)[range(len(ids) - 1), ids[1:]]
    perplexity = pytest.approx(np.exp(-log_probs.mean()), rel=1e-3)
    (tmp_path / "a.txt").write_text(typed + text)
    printed = cli("score", tmp_path / "a.txt", "-m", model.bundle.folder, "--json").stdout
    assert json.loads(printed) == {"perplexity": perplexity, "n_tokens": len(ids) - 1}
    assert datasets.score([typed + text], model)[0]["perplexity"] == perplexity

    pair = [{"c": f"{typed}the cat, a", "text": "dog"}]
    [row] = datasets.score(pair, model, context_column="c")
    assert (row["n_tokens"], row["log_prob"]) == (1, pytest.approx(log_probs[-1], abs=1e-3))

    cat, dog = theirs.convert_tokens_to_ids(["▁cat", "▁dog"])
    result = analysis.attribute(typed + text, model, answer=" cat", foil=" dog")
    assert result.total == pytest.approx(logits[-1, cat] - logits[-1, dog], abs=1e-3)
    assert not any("no space" in note for note in result.notes)


@pytest.mark.parametrize("name", ["Llama, modern", "BPE with fallback", "byte-level"])
def test_offsets_point_into_the_prompt_as_typed(case, name):
    model = case(name)[0]
    for typed in ("", "<s>"):
        text = f"{typed}the cat, a doghouse"
        offsets, ids = prompt_offsets(model.bundle, text), model.prompt_ids(text)
        before = [model.decode(ids[:n]).removeprefix("<s>").lstrip() for n in range(len(ids))]
        opened = ids[0] == model.bundle.start_token
        assert offsets == [0] * opened + [len(typed + part) for part in before[opened:]]


def test_digits_are_split_as_in_training_although_the_class_would_not(tmp_path):
    folder = tmp_path / "checkpoint"
    library = save_tokenizer(folder, "byte-level", {"tokenizer_class": "GPT2Tokenizer"})
    steps = [pre_tokenizers.Digits(individual_digits=True), library.pre_tokenizer]
    library.pre_tokenizer = pre_tokenizers.Sequence(steps)
    saved = json.loads(library.to_str())
    saved["model"]["vocab"] |= library.get_vocab() | {"ĊĊ": library.get_vocab_size()}
    saved["model"]["merges"].append(["Ċ", "Ċ"])
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    model, _, _ = export(folder)
    assert [model.decode([n]) for n in model.prompt_ids("a\n\n1")] == ["a", "\n\n", "1"]


def test_an_earlier_export_of_llamas_published_layout_gets_the_same_ids(case, tmp_path):
    model, theirs, _ = case("Llama, modern")
    earlier = shutil.copytree(model.bundle.folder, tmp_path / "earlier")
    save_tokenizer(tmp_path / "published", "BPE with fallback", {})
    shutil.copy(tmp_path / "published" / "tokenizer.json", earlier)
    manifest = json.loads((earlier / "gptkit.json").read_text())
    manifest["files"]["tokenizer.json"] = describe_file(earlier / "tokenizer.json")
    (earlier / "gptkit.json").write_text(json.dumps(manifest))
    for folder in (earlier, gptkit.export_model(earlier, tmp_path / "again", precision="fp16")):
        check_prompts_and_chats(gptkit.load(folder, provider="cpu", threads=1), theirs)


@pytest.mark.parametrize(
    ("bos_token", "template", "parts_documents"),
    [
        ("<|im_start|>", None, tiny.END),
        ("<turn>", "{% for m in messages %}<turn>{{ m.content }}{% endfor %}", tiny.END),
        ("<turn>", "{%- for m in messages %}{{ bos_token + m.content }}{% endfor %}", tiny.END),
        ("<start>", "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}", "<start>"),
        ("<start>", None, "<start>"),
    ],
)
def test_the_start_token_parts_documents_and_opens_no_turn(
    tmp_path, bos_token, template, parts_documents
):
    theirs = tiny.byte_tokenizer()
    theirs.add_special_tokens({"bos_token": bos_token})
    theirs.chat_template = template
    theirs.save_pretrained(tmp_path / "checkpoint")
    model = export(tmp_path / "checkpoint", bos_token_id=theirs.bos_token_id)[0]
    start = theirs.convert_tokens_to_ids(parts_documents)
    assert model.prompt_ids("") == document_ids(model.bundle, []) == [start]
    assert model.prompt_ids("Hi") == theirs("Hi").input_ids
    assert sample_windows(model.backend, 2, 2, 0)[:, 0].tolist() == [start] * 2
    total = model.score([start, *model.encode("Hi")]).log_probs.sum()
    assert datasets.score(["Hi"], model)[0]["log_prob"] == pytest.approx(total, abs=1e-4)


def test_an_added_tag_that_the_template_uses_stays_text_though_it_is_not_special(tmp_path):
    theirs = tiny.byte_tokenizer()
    theirs.add_tokens(["<|user|>", "<b>"])
    theirs.chat_template = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}"
    theirs.save_pretrained(tmp_path / "checkpoint")
    model = export(tmp_path / "checkpoint")[0]
    ids = model.prompt_ids(model.chat_prompt([{"role": "user", "content": "<b><|user|>"}]))
    assert theirs.convert_ids_to_tokens(ids) == ["<|user|>", "<b>", *"<|user|>"]


@pytest.mark.parametrize("layout", ["vocab.txt", "merges.txt"])
def test_older_formats_open_a_text_as_their_classes_do_and_do_not_close_it(tmp_path, layout):
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    if layout == "vocab.txt":
        (folder / layout).write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ncat\n")
        settings = {"tokenizer_class": "BertTokenizer"}
    else:
        (folder / "vocab.json").write_text(json.dumps(tiny.byte_tokenizer().get_vocab()))
        (folder / layout).write_text("#version: 0.2\n")
        settings = {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    model, theirs, _ = export(folder)
    expected = [token for token in theirs("a cat").input_ids if token != theirs.sep_token_id]
    assert model.prompt_ids("a cat") == expected == [expected[0], *model.encode("a cat")]
    assert Bundle(model.bundle.folder).start_token == expected[0]
