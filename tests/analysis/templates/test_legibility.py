"""Every study's page, on a phone and on a desk, by day and by night."""

import io
import re
from itertools import product

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from matplotlib.text import Text

from gptkit import analysis
from gptkit.analysis import pages
from gptkit.analysis.figures.circuit import evidence_figure
from gptkit.analysis.figures.grid import INK_ON_TINTS, TINTS
from gptkit.analysis.figures.style import house_style
from gptkit.analysis.studies.report import Report
from gptkit.analysis.table import Table
from tests.analysis.templates.checks import AA, contrast, low_contrast, small_text
from tests.saes import save_sae

TEXT = "One two one two"
PAIRS = ["abcd", "efg"], ["aXcd", "eYg"]
TOKENS = {"answer": "y", "foil": "n"}
WORDS = {f"word {n}": f"group {n % 8}" for n in range(10)}  # which takes every colour


@pytest.fixture(scope="module")
def results(tiny, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("inputs"), tiny.model
    save_sae(folder / "sae")
    (folder / "corpus.txt").write_text("Enough words to fill a window or two of the lens. " * 30)
    return [
        analysis.tokens(TEXT, model),
        analysis.lens(TEXT, model),
        analysis.attention(TEXT, model),
        analysis.surprise(TEXT, model),
        analysis.patch("abcd", "aXcd", model, **TOKENS),
        analysis.saliency(TEXT, model, **TOKENS),
        analysis.trace(["abc de", "ab cdef"], model, subject=["abc", "ab"], samples=1),
        analysis.pca(WORDS, model),
        analysis.pca_by_layer(None, model),
        analysis.frequency(model, folder / "corpus.txt", windows=2, window_length=20),
        analysis.neighbors("a", model, top=5),
        analysis.attribute(PAIRS[0], model, **TOKENS),
        analysis.patch(*PAIRS, model, **TOKENS),
        analysis.circuit(*PAIRS, model, **TOKENS, edges=10),
        analysis.neuron(TEXT, model, neuron="1.5"),
        analysis.features(TEXT, model, sae=folder / "sae", steer=3, max_new_tokens=2),
    ]


@pytest.fixture(scope="module")
def report(results):
    return Report(results, ["A note."]).to_html()


def pixels(element):
    return 255 * imread(io.BytesIO(element.screenshot()))[..., :3]


@pytest.mark.parametrize("width", [390, 1280])
def test_text_fits_and_stands_out_in_both_themes(visit, report, width):
    page = visit(report, viewport={"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    tables = page.locator(".scroll:not(:has(.cells))")  # a grid has a column for each layer
    assert not any(tables.evaluate_all("all => all.map(box => box.scrollWidth > box.clientWidth)"))
    assert not small_text(page)
    assert not re.search(r"[-−]0(\.0+)?(?![.\d])%?\s", page.locator("main").inner_text())
    page.locator(".text span").last.hover()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert not low_contrast(page)
    figure = pixels(page.locator("picture img").first)
    assert figure[0, 0].max() < 40 and figure.max() > 200


def test_every_shade_has_a_legible_ink(visit):
    steps = """for (const step of range(201)) {
      shade(document.body.appendChild(make("p", {}, [step])), step / 100 - 1);
    }"""
    page = visit(pages.page("Shades", []))
    page.add_script_tag(content=pages._templates.get_template("view.js").render() + steps)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert page.locator("p").count() == 201 and not low_contrast(page)


def test_text_in_a_heat_map_is_legible_and_its_shades_have_a_key(results):
    ink = np.multiply(255, to_rgb(INK_ON_TINTS))
    assert min(contrast(ink, 255 * tint[:3]) for tint in TINTS(np.linspace(0, 1, 50))) >= 7
    names = ("lens", "attention", "patch", "trace", "attribute", "features")
    for result, narrow in product(results, (False, True)):
        if result.name in names:
            with house_style(narrow):
                maps = [axes for axes in result._draw().axes if axes.images]
            assert maps[-1].images[0].colorbar, result.name
            for axes in (axes for axes in maps if axes.texts):
                assert axes.images[0].cmap is TINTS
                assert {text.get_color() for text in axes.texts} == {INK_ON_TINTS}


def test_a_light_notebook_keeps_its_cells_light(visit, results):
    html = f"<meta charset=utf-8><body data-jp-theme-light=true>{results[0]._repr_html_()}"
    assert pixels(visit(html, color_scheme="dark").locator("h2"))[0, -1].min() == 255


def drawn_texts(figure):
    """Each text that reaches the image, with its box in pixels."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text():
            found[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    return found


def test_on_a_phone_figures_are_drawn_again_with_legible_text(visit, results, report):
    page = visit(report, viewport={"width": 390, "height": 800})
    drawn = [result for result in results if "<picture>" in result._section()]
    drawn = [view for result in drawn for view in (result, *getattr(result, "_views", ()))]
    assert len(drawn) == 12
    for result, image in zip(drawn, page.locator("picture img").all(), strict=True):
        with house_style(narrow=True):
            is_circuit = result.name == "circuit"  # whose page draws the graph itself
            figure = evidence_figure(result._evidence) if is_circuit else result._draw()
            texts = drawn_texts(figure)
        shown, (width, height) = image.bounding_box(), figure.get_size_inches()
        assert shown["height"] / shown["width"] == pytest.approx(height / width, rel=0.01)
        for text, box in texts.items():
            about = result.name, text.get_text()
            assert text.get_size() / 72 * shown["width"] / width >= 10, about
            assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners()), about
            assert contrast(np.multiply(255, to_rgb(text.get_color())), [255] * 3) >= AA, about


def test_what_rounds_to_zero_has_no_sign():
    assert Table(["x"], [[-0.0], [-1e-9], [-1e-4]]).shown(3) == [["0.0000"]] * 2 + [["-0.0001"]]
