"""Causal tracing, against whole runs of transformers with hooks, as the paper's code makes them."""

import csv
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from gptkit import GptkitError, analysis
from tests.gradients import blocks_of

PROMPTS = ["ab cde f", "g hi j", "klmn op"]
SUBJECTS = ["cde", "g", "op"]


class Reference:
    """Row 0 of each batch is clean, and the other rows copy from it."""

    def __init__(self, model, ids, subject, answer, seed, samples):
        self.model, self.subject, self.answer = model, subject, answer
        self.ids, self.blocks = torch.tensor([ids] * (1 + samples)), blocks_of(model)
        matrix = model.get_input_embeddings().weight.detach()
        normal = np.random.default_rng(seed).standard_normal(
            (samples, len(subject), matrix.shape[1])
        )
        self.noise = 3 * matrix.std(correction=0) * torch.tensor(normal).float()
        self.clean, self.corrupted = self.run()

    @torch.no_grad()
    def run(self, modules=(), position=None, inputs_of=None):
        def add_noise(_, __, x):
            x[1:, self.subject] += self.noise

        def restore(*arguments):
            x = arguments[-1][0] if isinstance(arguments[-1], tuple) else arguments[-1]
            x[1:, position] = x[0, position]

        with ExitStack() as hooks:
            hooks.enter_context(self.model.get_input_embeddings().register_forward_hook(add_noise))
            for module in modules:
                hooks.enter_context(module.register_forward_hook(restore))
            if inputs_of:
                hooks.enter_context(inputs_of.register_forward_pre_hook(restore))
            logits = self.model(self.ids, use_cache=False, logits_to_keep=1).logits[:, -1]
        chances = logits.softmax(1)[:, self.answer].sum(1)
        return chances[0].item(), chances[1:].mean().item()

    def share(self, target, layer, position, window):
        if target == "recovered" and layer == 0:
            restored = self.run((), position, self.blocks[0])
        elif target == "recovered":
            restored = self.run([self.blocks[layer - 1]], position)
        else:
            names = ("mlp",) if target == "mlp" else ("attn", "attention", "self_attn")
            around = self.blocks[max(0, layer - window // 2) : layer - (-window // 2)]
            parts = [getattr(block, n) for block in around for n in names if hasattr(block, n)]
            restored = self.run(parts, position)
        return (restored[1] - self.corrupted) / (self.clean - self.corrupted)


@pytest.mark.parametrize("window", [1, 2, 3])
def test_every_cell(each_family, window):
    model = each_family.model
    options = {"subject": "bc", "answer": {"x", "y"}, "seed": 5, "samples": 2, "window": window}
    result = analysis.trace("abcd", model, **options)
    expected = Reference(
        each_family.reference, model.encode("abcd"), [1, 2], model.encode("xy"), 5, 2
    )
    assert (result.clean, result.corrupted) == pytest.approx(
        (expected.clean, expected.corrupted), rel=1e-4
    )
    for target, layers in {"recovered": 4, "mlp": 3, "attention": 3}.items():
        grid = getattr(result, target)
        assert grid.shape == (layers, 4)
        for at, share in np.ndenumerate(grid):
            assert share == pytest.approx(expected.share(target, *at, window), abs=1e-3), at


def test_gpt2(gpt2, gpt2_reference):
    """Every cell is compared in the slow test. This takes a few of each kind."""
    cells = [(0, 1), (2, 1), (4, 0), (8, 3), (11, 4)]
    compare_gpt2(gpt2, gpt2_reference, 1, lambda grid: cells)


@pytest.mark.slow
def test_all_of_gpt2(gpt2, gpt2_reference):
    compare_gpt2(gpt2, gpt2_reference, 2, lambda grid: np.ndindex(grid.shape))


def compare_gpt2(gpt2, reference, samples, cells):
    prompt = "Steve Jobs was CEO of"
    result = analysis.trace(prompt, gpt2, subject="Steve Jobs", seed=1, samples=samples)
    assert result.answers == ["␣Apple"] and result.window == 3 and len(result.notes) == 1
    expected = Reference(reference, gpt2.encode(prompt), [0, 1], gpt2.encode(" Apple"), 1, samples)
    for target in ("recovered", "mlp", "attention"):
        grid = getattr(result, target)
        for at in cells(grid):
            assert grid[at] == pytest.approx(expected.share(target, *at, 3), abs=2e-4), (target, at)


def test_facts_are_averaged_by_role(tiny):
    options = {"answer": "y", "samples": 2, "target": "residual"}
    result = analysis.trace(PROMPTS, tiny.model, subject=SUBJECTS, **options)
    alone = [
        analysis.trace(prompt, tiny.model, subject=subject, **options)
        for prompt, subject in zip(PROMPTS, SUBJECTS, strict=True)
    ]
    roles = {
        "first subject token": [[3], [0], [5]],
        "middle subject tokens": [[4], [], []],
        "last subject token": [[5], [0], [6]],
        "next token": [[6], [1], []],
        "further tokens": [[], [2, 3, 4], []],
        "last token": [[7], [5], [6]],
    }
    assert result.tokens == list(roles)
    for column, places in zip(result.recovered.T, roles.values(), strict=True):
        present = [(one, own) for one, own in zip(alone, places, strict=True) if own]
        shares = [one.recovered[:, own].mean(1) for one, own in present]
        losses = [one.clean - one.corrupted for one, _ in present]
        np.testing.assert_allclose(column, np.average(shares, 0, losses), atol=1e-6)
    with pytest.raises(GptkitError, match="left out the target 'mlp'"):
        _ = result.mlp


def test_a_role_that_no_fact_has_is_left_out(tiny):
    result = analysis.trace("{} x", tiny.model, subject=["ab", "cd"], samples=1)
    assert result.tokens == [
        "first subject token",
        "last subject token",
        "next token",
        "last token",
    ]
    assert result.prompts == ["ab x", "cd x"] and np.isfinite(result.recovered).all()


def test_a_table_gives_what_lists_give(tiny, tmp_path):
    rows = [
        ["text", "subject", "answer"],
        *([*fact, "y"] for fact in zip(PROMPTS, SUBJECTS, strict=True)),
    ]
    with (tmp_path / "facts.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)
    read = analysis.trace(
        model=tiny.model, facts=tmp_path / "facts.csv", prompt_column="text", samples=1
    )
    typed = analysis.trace(PROMPTS, tiny.model, subject=SUBJECTS, answer="y", samples=1)
    np.testing.assert_array_equal(read.mlp, typed.mlp)
    read.save(tmp_path / "out")
    with (tmp_path / "out" / "trace.csv").open(encoding="utf-8-sig") as file:
        cells = [float(row["recovered"]) for row in csv.DictReader(file)]
    assert cells == np.concatenate([read.recovered, read.mlp, read.attention]).ravel().tolist()


@pytest.mark.parametrize(
    ("prompt", "subject", "positions"),
    [
        ("abc ab c", "ab", [4, 5]),  # the whole word
        ("ab {} c", " ab ", [3, 4]),
        ("a猫犬b", "猫", [1, 2, 3]),
        ("<|endoftext|>ab c", "ab", [1, 2]),
        ("f({}) g", "f({})", [0, 1, 2, 3, 4]),
    ],
)
def test_the_subjects_tokens(tiny, prompt, subject, positions):
    result = analysis.trace(prompt, tiny.model, subject=subject, samples=1, target="mlp")
    assert list(result.facts[0].subject) == positions
    assert not result.mlp[:, : positions[0]].any()


def test_the_seed_decides_the_noise(tiny):
    first, again, other = (
        analysis.trace("ab c", tiny.model, subject="ab", seed=seed, samples=1).corrupted
        for seed in (3, 3, 4)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("ab c", {"subject": None}, "Give a prompt and its --subject"),
        ("ab c", {"subject": "AB"}, "'AB' is not in the prompt"),
        ("ab ab", {}, "2 times"),
        ("ab c", {"subject": " "}, "subject is empty"),
        ("ab c", {"subject": 3}, "must be text, not int"),
        (["ab c", "d"], {}, "Prompt 2: The subject"),
        (["ab", "ab", "ab"], {"subject": ["a", "b"]}, "number 3, and the subjects 2"),
        ("ab " + "c" * 62, {}, "65 tokens.*could cost"),
        ("ab c", {"answer": "yes"}, "must be one token"),
        ("ab c", {"window": 4}, "window must be a whole number from 1 to 3"),
        ("ab c", {"samples": 0}, "samples must be"),
        ("ab c", {"seed": -1}, "seed must be"),
        ("ab c", {"noise": 0}, "noise must be"),
        ("ab c", {"noise": 1e-9}, "nothing to recover"),
        ("ab c", {"target": "heads"}, "residual, mlp, attention"),
        ("ab c", {"answer_column": "a"}, "Only a table"),
        ("ab c", {"facts": []}, "Give no others"),
        (None, {"subject": None, "facts": [{"prompt": "ab c"}]}, "no column 'subject'"),
        (
            None,
            {"subject": None, "facts": [{"prompt": "ab c", "subject": "ab", "object": "d"}]},
            "would go unused: 'object'",
        ),
    ],
)
def test_bad_input(tiny, prompt, options, message):
    with pytest.raises(GptkitError, match=message):
        analysis.trace(prompt, tiny.model, **{"subject": "ab"} | options)


def test_too_much_work_is_refused_with_its_cost(gpt2):
    with pytest.raises(GptkitError, match=r"would take about [\d,]+ TFLOP"):
        analysis.trace("Paris" + " x" * 60, gpt2, subject="Paris", samples=100)
