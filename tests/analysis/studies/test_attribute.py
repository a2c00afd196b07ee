"""Direct attribution, against transformers' own parts and the published figures."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from benchmarks.inside import ioi
from gptkit import analysis
from tests.edges import CLEAN, SETS, TOKENS, encoded, encoded_with_sets, run_by_edges
from tests.hooks import MODULES
from tests.tiny import run


@torch.no_grad()
def test_each_part_is_what_it_adds_through_a_frozen_norm(each_family):
    reference, model = each_family.reference, each_family.model
    result = analysis.attribute(CLEAN, model, **TOKENS)
    norm = getattr(reference.base_model, MODULES[model.config.model_type].split()[2])

    def centred(x):
        return x if hasattr(reference.config, "rms_norm_eps") else x - x.mean(-1, keepdim=True)

    for n, (ids, _, difference) in enumerate(encoded(model)):
        logits, outputs, inputs = run_by_edges(reference, ids)
        scale = centred(inputs["logits", ""]).square().mean(-1, keepdim=True).sqrt()
        head = reference.get_output_embeddings()
        shares = {
            part: difference(head(centred(x) / scale * norm.weight)).item()
            for part, x in outputs.items()
        }
        each = result.each
        found = {f"head {a}.{b}": each.heads[n, a, b] for a, b in np.ndindex(3, 4)}
        found |= {f"MLP {layer}": each.mlps[n, layer] for layer in range(3)}
        assert found | {"embeddings": each.embeddings[n]} == pytest.approx(shares, abs=2e-4)
        total = sum(found.values()) + each.embeddings[n] + each.biases[n]
        assert [total, each.total[n]] == pytest.approx([difference(logits).item()] * 2, abs=2e-4)
    assert sum(row[1] for row in result.table().rows) == pytest.approx(result.total, abs=2e-4)


def test_a_probability_is_split_by_integrated_gradients(each_family):
    reference, model = each_family.reference, each_family.model
    each = analysis.attribute(CLEAN, model, **SETS).each
    norm = getattr(reference.base_model, MODULES[model.config.model_type].split()[2])
    head, steps = reference.get_output_embeddings(), 200
    for n, (ids, _, difference) in enumerate(encoded_with_sets(model)):
        with torch.no_grad():
            logits, outputs, inputs = run_by_edges(reference, ids)
            states = torch.stack([inputs["logits", ""], *outputs.values()])[:, -1]
            if not hasattr(reference.config, "rms_norm_eps"):
                states = states - states.mean(-1, keepdim=True)
            written = head(states[1:] / states[0].square().mean().sqrt() * norm.weight)
        path = (((torch.arange(steps) + 0.5) / steps)[:, None] * logits[-1]).requires_grad_()
        [slopes] = torch.autograd.grad(sum(difference(point[None]) for point in path), path)
        shares = dict(zip(outputs, (written @ slopes.mean(0)).tolist(), strict=True))
        found = {f"head {a}.{b}": each.heads[n, a, b] for a, b in np.ndindex(3, 4)}
        found |= {f"MLP {layer}": each.mlps[n, layer] for layer in range(3)}
        found["embeddings"] = each.embeddings[n]
        assert found == pytest.approx(shares, rel=1e-3, abs=1e-6)
        totals = [sum(found.values()) + each.biases[n], each.total[n]]
        assert totals == pytest.approx([difference(logits).item()] * 2, rel=1e-3)


def test_gpt2_prefers_later_years_as_transformers_does(gpt2, gpt2_reference):
    text = "The war lasted from the year 1732 to the year 17"
    result = analysis.attribute(text, gpt2, answer="33..99", foil="00..32")
    probabilities = softmax(run(gpt2_reference, gpt2.encode(text))[0][-1])
    years = probabilities[[gpt2.encode(f"{year:02}")[0] for year in range(100)]]
    parts = sum(row[1] for row in result.table().rows)
    assert [result.total, parts] == pytest.approx([years[33:].sum() - years[:33].sum()] * 2, 1e-3)


def test_by_default_the_likeliest_token_meets_the_runner_up(tiny):
    second, first = np.sort(tiny.model.forward("abc").logits[-1])[-2:]
    result = analysis.attribute("abc", tiny.model)
    assert result.total == pytest.approx(first - second, abs=1e-5)
    assert result.table().header == ("part", "logit difference")


def test_gpt2_gives_the_published_table(gpt2):
    result = analysis.attribute(ioi.CLEAN, gpt2, **ioi.TOKENS)
    differences = [3.337, 3.202, 2.709, 3.797, 1.720, 5.281, 2.601, 5.767]
    assert result.each.total == pytest.approx(differences, abs=0.01)
    heads = {"9.9": 2.986, "10.7": -1.898, "9.6": 1.384, "11.10": -0.970, "10.0": 0.560}
    published = {f"head {name}": share for name, share in (heads | {"10.10": 0.479}).items()}
    assert dict(row[:2] for row in result.table().rows[:6]) == pytest.approx(published, abs=0.01)
    parts = result.heads.sum() + result.mlps.sum() + result.embeddings + result.biases
    assert [parts, result.total] == pytest.approx([3.552] * 2, abs=1e-3)
