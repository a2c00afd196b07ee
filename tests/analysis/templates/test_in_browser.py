"""The pages in Chromium. `visit` also checks that each is silent and self-contained."""

import math

import numpy as np
import pytest
import transformers

import gptkit
from gptkit import analysis
from gptkit.analysis import pages
from tests.analysis.templates.checks import cell, tip
from tests.tiny import VOCAB, byte_tokenizer, make_model

TEXT = "One two one two"
# Each piece would show itself if it were read as markup, as a script or as a template.
MARKUP = "</script><b id=bold>猫</b><script>console.log(1)</script><!--{{7*7}}&lt;😀"
VIEWS = {
    "lens": lambda text, model: analysis.lens(text, model, token="<"),
    "attention": analysis.attention,
    "patch": lambda text, model: analysis.patch(text, "~" + text[1:], model, answer="<", foil="&"),
    "surprise": analysis.surprise,
    "saliency": lambda text, model: analysis.saliency(text, model, answer="<", foil="&"),
}
BACKGROUND = "element => getComputedStyle(element).backgroundColor"
TARGETS = ".cells td, .view .token, .text span"


@pytest.fixture(scope="module")
def one_token_of_markup(tmp_path_factory):
    """A model for which nearly all of MARKUP is one token, so that no span cuts it up."""

    folder = tmp_path_factory.mktemp("markup")
    make_model(vocab_size=VOCAB + 1).save_pretrained(folder)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([transformers.AddedToken(MARKUP[1:], normalized=False)])
    tokenizer.save_pretrained(folder)
    return gptkit.load(folder, threads=1)


@pytest.mark.parametrize("view", [*VIEWS, "tokens"])
def test_markup_stays_text(visit, one_token_of_markup, view):
    result = (VIEWS | {"tokens": analysis.tokens})[view](MARKUP, one_token_of_markup)
    page = visit(result.to_html())
    page.locator(f"{TARGETS}, .token").last.hover()
    assert page.locator("b, #bold").count() == 0
    shown = page.locator(".view, .tokens").first.text_content()
    assert MARKUP[1:] in shown.replace("␣", " ")
    assert MARKUP in page.locator("pre").text_content()


def test_the_report_shows_its_figures(visit, tiny, tmp_path):
    corpus = tmp_path / "<b>corpus.txt"
    corpus.write_text("Enough words to fill a window or two of the lens. " * 30)
    page = visit(analysis.report(tiny.model, corpus).to_html())
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 2 and all(widths)
    assert page.locator("b").count() == 0
    assert corpus.name in page.locator("body").text_content()


def test_the_lens_controls_work(visit, tiny):
    result = analysis.lens(TEXT, tiny.model, token="e")
    out, page = result.readout, visit(result.to_html())
    top = result.labels[out.top_ids[1, 4, 0]]
    assert cell(page, 1, 4).text_content() == f"{top}\n{out.top_probabilities[1, 4, 0]:.0%}"

    cell(page, 1, 4).hover()
    details = dict(tip(page))
    assert (details["position"], details["layer"]) == ("4 t", "1")
    assert details["2nd"].endswith(result.labels[out.top_ids[1, 4, 1]])
    assert float(details["entropy"]) == pytest.approx(out.entropy[1, 4], abs=0.006)
    page.locator("h2").hover()
    assert not tip(page)

    page.select_option("[name=Show]", "rank of e")
    assert cell(page, 2, 7).text_content() == str(out.rank[2, 7])
    page.select_option("[name=Layer]", "2")
    ranks = page.locator(".details td:nth-child(7)")
    assert ranks.all_text_contents() == list(map(str, out.rank[2]))
    cell(page, 0, 3).click()
    assert page.input_value("[name=Layer]") == "0"
    assert ranks.all_text_contents() == list(map(str, out.rank[0]))


def test_the_patching_controls_work(visit, tiny):
    result = analysis.patch("abcd", "aXcd", tiny.model, answer="y", foil="n")
    page = visit(result.to_html())
    assert cell(page, 0, 1).evaluate(BACKGROUND) == "rgb(150, 140, 245)"
    assert cell(page, 0, 0).evaluate(BACKGROUND) == "rgba(150, 140, 245, 0)"
    cell(page, 1, 3).hover()
    assert float(dict(tip(page))["recovered"]) == pytest.approx(result.recovered[1, 3], abs=6e-4)
    page.select_option("[name=Show]", "logit difference")
    assert cell(page, 2, 1).text_content() == f"{result.patched[2, 1]:+.2f}"


@pytest.mark.parametrize("text", [TEXT, TEXT * 10], ids=["short", "long"])
def test_the_attention_controls_work(visit, tiny, text):
    result = analysis.attention(text, tiny.model, layer=0, head=2)
    page, count = visit(result.to_html()), len(text)
    large = page.locator(".detail canvas")

    def check(layer, head, query):
        assert page.locator("output").text_content().startswith(f"head {layer}.{head}")
        row = result.maps[layer, head, query]
        key, step = int(row.argmax()), large.bounding_box()["width"] / count
        large.hover(position={"x": (key + 0.5) * step, "y": (query + 0.5) * step})
        details = dict(tip(page))
        assert details["to"] == f"{key} {result.tokens[key]}"
        assert float(details["weight"]) == pytest.approx(row[key], abs=1e-4)
        pixels = f"c => [...c.getContext('2d').getImageData(0, {query}, {query + 1}, 1).data]"
        if layer == 2:  # only once: Chromium logs advice about a canvas that is read often
            reds = large.evaluate(pixels)[::4]
            np.testing.assert_allclose(reds, 255 - 180 * np.sqrt(row[: query + 1]), atol=1.5)

    check(0, 2, 5)
    page.select_option("[name=Layer]", "2")
    page.select_option("[name=Head]", "1")
    check(2, 1, count - 2)
    page.locator(".heads canvas").nth(1 * 4 + 3).click()
    check(1, 3, 9)
    page.locator(".token").nth(8).hover()
    assert float(tip(page)[1][0]) == pytest.approx(result.maps[1, 3, 8].max(), abs=1e-4)


def test_surprise_keeps_the_text_and_shows_what_was_likelier(visit, tiny):
    result = analysis.surprise("ab 猫😀\n\tc\x1b", tiny.model)
    page, score = visit(result.to_html()), result.score
    spans = page.locator(".text span")
    assert spans.all_text_contents() == ["a", "b", " ", "猫", "😀", "↵\n", "\t", "c", "\\x1b"]

    spans.nth(0).hover()
    assert "not scored" in tip(page)[0][1]
    spans.nth(1).hover()
    own, _, first, *_ = tip(page)
    assert float(own[1].split("%")[0]) == pytest.approx(100 * math.exp(score.log_probs[0]), 0.01)
    assert first[0].strip("\u2003") == result.labels[score.top_ids[0, 0]]
    opacity = float(spans.nth(1).evaluate(BACKGROUND).strip(")").split()[-1])
    assert opacity == pytest.approx(min(1, score.log_probs[0] / math.log(1e-6)), abs=1 / 255)
    spans.nth(3).hover()
    assert [row[0] for row in tip(page) if "bits" in row[1]] == ["猫⋯", "⋯猫⋯", "⋯猫"]


@pytest.fixture(scope="module")
def all_views(tiny):
    return [view(TEXT, tiny.model) for view in VIEWS.values()]


def test_views_share_a_notebook_and_a_narrow_screen(visit, all_views):
    cells = "".join(result._repr_html_() for result in [*all_views, all_views[0]])
    page = visit(
        f"<!doctype html><meta charset=utf-8>{cells}", viewport={"width": 400, "height": 800}
    )
    assert page.locator(".view.live").count() == 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.locator("[name=Show]").last.select_option("entropy")
    first, _, last = (
        table.locator("td").first.text_content() for table in page.locator(".cells").all()
    )
    assert first.endswith("%") and last == f"{all_views[0].readout.entropy[0, 0]:.2f}"


def test_without_scripts_the_figure_shows(visit, all_views):
    html = pages.page("Views", [result._section() for result in all_views])
    assert visit(html, java_script_enabled=False).locator(".view img:visible").count() == 5


def test_saliency_shades_by_sign_and_leads_to_its_strongest_token(visit, tiny):
    result = analysis.saliency(TEXT, tiny.model, answer="y", foil="n")
    page, strongest = visit(result.to_html()), int(np.abs(result.scores).argmax())
    spans = page.locator(".text span")
    assert "".join(spans.all_text_contents()) == TEXT
    assert "150, 140, 245" in spans.nth(int(result.scores.argmax())).evaluate(BACKGROUND)
    assert "240, 150, 40" in spans.nth(int(result.scores.argmin())).evaluate(BACKGROUND)
    page.locator(".ranking tbody tr").first.click()
    assert "chosen" in spans.nth(strongest).get_attribute("class")
    spans.nth(strongest).hover()
    [(label, score)] = tip(page)
    assert label == result.tokens[strongest]
    assert float(score) == pytest.approx(result.scores[strongest], rel=0.01)


def test_a_traced_token_of_markup_stays_text(visit, one_token_of_markup):
    result = analysis.trace(MARKUP, one_token_of_markup, subject=MARKUP[1:], samples=1)
    page = visit(result.to_html())
    assert page.locator("b, #bold").count() == 0
    assert MARKUP[1:] in page.locator("table").text_content().replace("␣", " ")
