"""The character model's recipe, on a tiny model for a few steps."""

import json
import math
import operator
import string
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner

import gptkit
from gptkit import GptkitError
from gptkit.analysis import frequency
from gptkit.analysis.measure.fresh import fresh_norms, fresh_unembedding
from gptkit.analysis.stats.correlation import correlation
from gptkit.architecture.config import Config
from models import train_char
from models.train_char import Recipe, draw_weights, train
from tests.tiny import run

TEXT = "to be, or not to be: that is the question.\n" * 30
TINY = Recipe(layers=2, heads=2, width=24, context=24, batch=4, steps=60)

# How often each character occurs in the first 90% of Tiny Shakespeare, in sorted order.
SHAKESPEARE_COUNTS = [
    35525, 153275, 1914, 1, 3, 5561, 17706, 1686, 6960, 27, 9044, 3231, 2171, 6648, 2418, 3480,
    1941, 5567, 1691, 2189, 2651, 10341, 312, 1417, 3597, 2615, 4383, 4561, 1200, 230, 4235, 4048,
    5971, 3057, 746, 3212, 112, 1648, 161, 49718, 10236, 14142, 28462, 85496, 14305, 12092, 46390,
    40984, 588, 6394, 30239, 19968, 43817, 59521, 9820, 563, 44271, 44820, 60384, 24055, 7098,
    15756, 480, 18400, 320,
]  # fmt: skip


def config_of(recipe, vocab_size):
    sizes = {"n_layer": recipe.layers, "n_head": recipe.heads, "n_embd": recipe.width}
    return Config.from_dict({**sizes, "n_positions": recipe.context, "vocab_size": vocab_size})


@pytest.fixture(scope="module")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "input.txt"
    path.write_text(TEXT)
    return path


@pytest.fixture(scope="module")
def trained(text_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    options = [f"--{name}={value}" for name, value in asdict(TINY).items()]
    done = CliRunner().invoke(train_char.main, [str(text_file), "-o", str(folder), *options])
    assert done.exit_code == 0, done.output
    return folder


def test_the_three_seeds_give_the_published_bars():
    config, counts = config_of(Recipe(), 65), np.array(SHAKESPEARE_COUNTS)
    bars = [correlation(fresh_norms(config, seed), counts).r for seed in range(3)]
    assert [f"{r:+.3f}" for r in bars] == ["+0.002", "-0.189", "-0.166"]


def test_the_published_values_are_drawn_beside_the_character_models(tmp_path):
    characters = sorted(string.ascii_letters + "\n !$&',-.3:;?")
    vocab = {character: token for token, character in enumerate(characters)}
    train_char.save_checkpoint(train_char.new_model(Recipe(), 65), vocab, tmp_path / "fresh")
    text = "".join(map(operator.mul, characters, SHAKESPEARE_COUNTS))
    (tmp_path / "text.txt").write_text(text)
    model = gptkit.load(tmp_path / "fresh")
    result = frequency(model, tmp_path / "text.txt", windows=1, window_length=18)

    left, right = result.figure().axes
    published = [-0.307, -0.319, -0.338, -0.364, -0.240, 0.056]
    assert left.lines[-1].get_ydata().tolist() == published
    ours, theirs = ([round(bar.get_height(), 3) for bar in bars] for bars in right.containers)
    assert theirs == [0.002, -0.189, -0.166, -0.606]
    assert ours == [0.002, -0.189, -0.166, 0.002]  # untrained, it is the model of seed 0
    assert "published values are drawn" in result.notes[2]
    assert len(replace(result, transform="log").figure().axes[1].containers) == 1


@pytest.mark.parametrize(
    ("recipe", "vocab_size"),
    [(Recipe(seed=2), 65), (TINY, 12_000), (Recipe(layers=2, heads=1, width=7, context=9), 11)],
)
def test_numpy_draws_the_head_that_torch_draws(recipe, vocab_size):
    expected = draw_weights(recipe, vocab_size)["wte.weight"].detach().numpy()
    ours = fresh_unembedding(config_of(recipe, vocab_size), recipe.seed)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_one_command_goes_from_text_to_the_figure(trained):
    numbers = json.loads((trained / "figure" / "frequency.json").read_bytes())
    assert numbers["counted_tokens"] == int(0.9 * len(TEXT.removesuffix("\n")))
    assert numbers["lens"]["vocabulary_only"]
    assert numbers["published"] is None
    assert (trained / "figure" / "frequency.png").exists()


def test_the_checkpoint_has_learned_has_no_biases_and_exports(trained):
    model = gptkit.load(trained)
    assert model.decode(range(model.tokenizer.size)) == "".join(sorted(set(TEXT)))
    assert model.score(TEXT[:24]).perplexity < 0.85 * len(set(TEXT))
    reference = transformers.GPT2LMHeadModel.from_pretrained(trained)
    assert not any(p.any() for name, p in reference.named_parameters() if name.endswith("bias"))
    ids = model.encode("to be")
    np.testing.assert_allclose(model.forward(ids).logits, run(reference, ids)[0], atol=1e-4)


def test_an_interrupted_run_resumes_to_the_same_weights(text_file, trained, tmp_path, monkeypatch):
    rate, steps = train_char.learning_rate, []

    def failing_once(step, total):
        steps.append(step)
        if steps.count(55) == 1 and step == 55:
            raise KeyboardInterrupt
        return rate(step, total)

    monkeypatch.setattr(train_char, "learning_rate", failing_once)
    with pytest.raises(KeyboardInterrupt):
        train(text_file, tmp_path, TINY)
    torch.manual_seed(99)
    stopped = len(steps)
    train(text_file, tmp_path, TINY)
    assert steps[stopped] == 50
    finished = len(steps)
    train(text_file, tmp_path, TINY)  # a finished run only writes its checkpoint again
    assert len(steps) == finished
    weights = "model.safetensors"
    assert (tmp_path / weights).read_bytes() == (trained / weights).read_bytes()


def test_the_learning_rate_warms_up_then_falls_on_a_cosine():
    rates = [train_char.learning_rate(step, 2000) for step in (0, 99, 575, 2000)]
    assert rates == pytest.approx([1e-5, 1e-3, 1e-4 + 9e-4 * math.cos(math.pi / 8) ** 2, 1e-4])


def test_nothing_else_is_overwritten(text_file, trained, tmp_path):
    with pytest.raises(GptkitError, match="different seed"):
        train(text_file, trained, replace(TINY, seed=1))
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(GptkitError, match="holds other files"):
        train(text_file, tmp_path, TINY)
    (tmp_path / train_char.STATE).write_text("cut off")
    with pytest.raises(GptkitError, match="damaged"):
        train(text_file, tmp_path, TINY)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_bad_settings_and_a_short_text_are_named(text_file, tmp_path):
    with pytest.raises(GptkitError, match="must divide"):
        Recipe(heads=5)
    with pytest.raises(GptkitError, match="steps must be"):
        Recipe(steps=0)
    with pytest.raises(GptkitError, match="longer text"):
        train(text_file, tmp_path, Recipe(context=512))


def test_counts_with_no_variation_are_refused(trained, tmp_path):
    (tmp_path / "even.txt").write_text("".join(sorted(set(TEXT))) * 5)
    with pytest.raises(GptkitError, match="no variation"):
        frequency(trained, tmp_path / "even.txt")


def test_the_report_goes_on_without_words_that_the_model_cannot_spell(trained, text_file):
    whole = gptkit.analysis.report(trained, text_file)
    assert [result.name for result in whole.results] == ["frequency"]
    assert "is not in this model" in whole.to_html()
