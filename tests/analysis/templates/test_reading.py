"""A page says what it shows, explains its shades, and keeps what matters in sight."""

import numpy as np
import pytest
import transformers
from playwright.sync_api import expect

import gptkit
from gptkit import analysis
from tests.analysis.templates.checks import DESK, PHONE, cell, choose, each_way, tip
from tests.tiny import VOCAB, byte_tokenizer, make_model

TEXT = "One two one two"
LONG = "A line of an essay. " * 10
RULE = "=" * 300
BACKGROUND = "element => getComputedStyle(element).backgroundColor"


def in_sight(element, area):
    """Whether the scrolling `area` shows all of the element's height."""
    inner, outer = element.bounding_box(), area.bounding_box()
    return outer["y"] - 1 <= inner["y"] <= outer["y"] + outer["height"] - inner["height"] + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has room for LONG, and RULE is one of its tokens."""
    folder = tmp_path_factory.mktemp("roomy")
    make_model(vocab_size=VOCAB + 1, n_positions=256).save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([transformers.AddedToken(RULE, normalized=False)])
    tokenizer.save_pretrained(folder)
    return gptkit.load(folder, threads=1)


@pytest.fixture(scope="module")
def long_lens(model):
    return analysis.lens(LONG, model).to_html()


@pytest.fixture(scope="module")
def long_attention(model):
    return analysis.attention(LONG, model).to_html()


def test_a_neurons_passage_reads_as_written_with_its_peak_and_a_key(visit, model):
    text = "I don’t: 猫"
    result = analysis.neuron(text, model, neuron="1.5")
    [passage], page = result.passages, visit(result.to_html(), **PHONE)
    shown = page.locator(".text").text_content()
    assert "don’t" in shown and shown.strip("…") in text

    page.locator(".text .peak").tap()
    assert max(float(value) for _, value in tip(page)) == round(passage.activation, 3)
    key = page.locator(".key span")
    lowest, *_, highest, peak = key.all_text_contents()
    ends = min(passage.activations), passage.activation
    assert (float(lowest), float(highest)) == pytest.approx(ends, abs=6e-4) and peak == "peak"
    assert key.nth(-2).evaluate(BACKGROUND) == page.locator(".text .peak").evaluate(BACKGROUND)
    assert ends[0] < 0 and "240, 150, 40" in key.first.evaluate(BACKGROUND)


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_a_long_token_pushes_no_column_out_of_sight(visit, model, screen):
    lens = analysis.lens(f"a\n{RULE}b", model, token=RULE)
    page = visit(lens._repr_html_() + analysis.tokens(RULE, model).to_html(), **screen)
    boxes = page.locator(".scroll:not(:has(.cells))")
    too_wide = boxes.evaluate_all("all => all.map(box => box.scrollWidth > box.clientWidth)")
    assert too_wide == [False, False]
    cell(page, 0, 2).click()
    assert dict(tip(page))["position"] == f"2 {RULE}"


@each_way
def test_the_lens_table_follows_the_chosen_token(visit, long_lens, how, device):
    page = visit(long_lens, **device)
    full, rows = page.locator(".scroll:has(.details)"), page.locator(".details tbody tr")
    assert in_sight(rows.last, full) and not in_sight(rows.nth(2), full)
    choose(page, how, ".scroll:has(.cells)", "td", 2 * 4 + 1)
    expect(rows.nth(2)).to_have_class("chosen")
    assert in_sight(rows.nth(2), full) and page.input_value("[name=Layer]") == "1"


def test_the_attention_text_follows_the_chosen_token(visit, long_attention):
    page = visit(long_attention, **PHONE)
    text, tokens = page.locator(".tokens"), page.locator(".token")
    assert in_sight(tokens.last, text) and not in_sight(tokens.first, text)
    page.select_option("[name=Token]", index=1)
    assert in_sight(tokens.first, text)

    page.select_option("[name=Token]", index=0)
    large = page.locator(".detail canvas")
    large.tap(position={"x": 5, "y": large.bounding_box()["height"] - 2})
    assert in_sight(page.locator(".reader"), text) and not in_sight(tokens.first, text)
    page.evaluate("new Promise(requestAnimationFrame)")  # which is when a scroll is reported
    assert "weight" in dict(tip(page))


def test_the_lens_key_follows_the_measure_and_matches_its_cells(visit, model):
    result = analysis.lens(TEXT, model)
    page, layer, position = visit(result.to_html()), 3, len(TEXT) - 1
    expect(page.locator(".key")).to_contain_text("Probability")
    page.select_option("[name=Show]", index=1)
    assert page.locator(".key span").all_text_contents() == ["1", "10", "100"]
    assert result.readout.rank[layer, position] == 1
    first = page.locator(".key span").first
    assert first.evaluate(BACKGROUND) == cell(page, layer, position).evaluate(BACKGROUND)


def test_a_printed_page_has_every_row_and_token(visit, model, long_lens, long_attention):
    neighbours = analysis.neighbors("a", model, top=250).to_html()
    for html, rows in ((neighbours, 250), (long_lens, 400), (long_attention, 12)):
        page = visit(html, viewport={"width": 720, "height": 1000})
        page.emulate_media(media="print")
        assert page.locator("tbody tr").count() == rows
        cut = page.locator(".scroll, .tokens").evaluate_all(
            "all => all.map(b => [b.scrollHeight - b.clientHeight, b.scrollWidth - b.clientWidth])"
        )
        assert np.max(cut) <= 1


def test_titles_say_what_was_studied(model):
    pair, tokens = ("abcd", "aXcd"), {"answer": "y", "foil": "n"}
    results = {
        "Most exciting passages: neuron 1.5": analysis.neuron(TEXT, model, neuron="1.5"),
        "Patching heads: y over n": analysis.patch(*pair, model, **tokens, target="heads"),
        "Direct attribution: y over n": analysis.attribute(TEXT, model, **tokens),
        "Predictions by layer: “a b”": analysis.lens("a\nb", model),
        "Saliency: y over n": analysis.saliency("ab", model, **tokens),
        "Causal trace of y": analysis.trace("ab c", model, subject="ab", answer="y", samples=1),
    }
    for title, result in results.items():
        html = result.to_html()
        assert f"<title>{title}</title>" in html and f"<h2>{title}</h2>" in html
