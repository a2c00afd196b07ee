"""The live views by mouse, keyboard and touch."""

import numpy as np
import pytest
from playwright.sync_api import expect

from gptkit import analysis
from gptkit.analysis import pages
from tests.analysis.templates.checks import PHONE, cell, choose, each_way, press, tab_to, tip

TEXT = "One two one two"
ESSAY = "A line of an essay, long enough to wrap on a phone: 猫.\n" * 40


@pytest.fixture(scope="module")
def lens(tiny):
    return analysis.lens(TEXT * 3, tiny.model)


@pytest.fixture(scope="module")
def attention(tiny):
    return analysis.attention(TEXT, tiny.model, layer=0, head=2)


@pytest.fixture(scope="module")
def surprise(tiny):
    return analysis.surprise(ESSAY, tiny.model)


def test_after_back_the_menus_and_the_data_agree(visit, lens, attention):
    page = visit(pages.page("Both", [lens._section(), attention._section()]))
    page.select_option("[name=Show]", "entropy")
    page.select_option(".grid [name=Layer]", "1")
    page.select_option("[name=Head]", "3")
    page.goto("data:text/html,elsewhere")
    page.go_back()
    page.wait_for_timeout(100)  # the browser restores forms after the page has loaded
    shows_tokens = cell(page, 0, 0).text_content().endswith("%")
    assert shows_tokens == (page.input_value("[name=Show]") == "top token")
    assert page.get_by_text(f"Layer {page.input_value('.grid [name=Layer]')} in full").count() == 1
    expect(page.locator("output")).to_contain_text(f"head 0.{page.input_value('[name=Head]')}")


def test_a_tip_follows_a_scroll_and_closes_on_a_change_or_escape(visit, lens):
    page = visit(lens.to_html())
    cell(page, 1, 40).hover()
    box = cell(page, 1, 40).bounding_box()
    assert dict(tip(page))["position"].startswith("40 ")
    page.locator(".scroll").first.evaluate("(area, y) => area.scrollBy(0, y)", -5 * box["height"])
    expect(page.locator(".tip td").nth(1)).to_contain_text("35 ")
    press(page, "Escape")
    assert not tip(page)
    cell(page, 2, 35).hover()
    assert tip(page)
    page.select_option("[name=Show]", "entropy")
    assert not tip(page)


def test_a_tapped_tip_fits_the_screen_and_closes_in_four_ways(visit, lens):
    page = visit(lens.to_html(), **PHONE)
    target, shown = cell(page, 3, 44), page.locator(".tip")
    for close in (
        target.tap,
        shown.tap,
        page.get_by_text("Layer 3 in full").tap,
        lambda: page.evaluate("scrollBy(0, -20)"),
    ):
        target.scroll_into_view_if_needed()
        page.evaluate("new Promise(requestAnimationFrame)")  # which is when a scroll is reported
        target.tap()
        assert dict(tip(page))["layer"] == "3"
        box = shown.bounding_box()
        assert 0 <= box["x"] <= 390 - box["width"] and 0 <= box["y"] <= 700 - box["height"]
        close()
        expect(shown).to_be_hidden()


def test_the_keyboard_walks_the_grid(visit, lens):
    page = visit(lens.to_html())
    tab_to(page, ".scroll")
    press(page, "ArrowUp", "ArrowLeft", "ArrowLeft", "Enter")
    assert (dict(tip(page))["position"], dict(tip(page))["layer"]) == ("43 w", "1")
    assert page.input_value("[name=Layer]") == "1"
    press(page, "Home", "ArrowUp", "ArrowDown")
    assert (dict(tip(page))["position"], dict(tip(page))["layer"]) == ("1 n", "0")
    press(page, "Tab")
    assert not tip(page)


@each_way
def test_a_token_stays_chosen_while_a_head_is_chosen_from_the_ranking(
    visit, attention, how, device
):
    page = visit(attention.to_html(), **device)
    choose(page, how, ".tokens", ".token", 6)
    page.locator(".token").nth(2).hover()
    assert float(dict(tip(page))["weight"]) == pytest.approx(attention.maps[0, 2, 6, 2], abs=1e-4)

    choose(page, how, ".ranking", "tbody tr", 3)
    layer, head, *_ = attention.table().rows[3]
    assert (layer, head) != (0, 2)
    expect(page.locator("output")).to_contain_text(f"head {layer}.{head}")
    expect(page.locator(".detail")).to_be_in_viewport()
    assert page.input_value("[name=Token]") == "6 o"
    colours = page.locator(".token").evaluate_all("all => all.map(one => one.style.background)")
    shades = [float(colour.split("/")[1].strip(")")) for colour in colours]
    np.testing.assert_allclose(np.square(shades), attention.maps[layer, head, 6], atol=2e-3)

    page.locator(".token").nth(6).click()
    assert page.locator(".token.chosen").count() == 0


@each_way
def test_the_ranking_leads_to_the_least_likely_tokens(visit, surprise, how, device):
    page = visit(surprise.to_html(), **device)
    positions = list(map(int, page.locator(".ranking td:nth-child(2)").all_text_contents()))
    log_probs = surprise.score.log_probs
    np.testing.assert_allclose(log_probs[np.add(positions, -1)], np.sort(log_probs)[:50], atol=1e-4)

    row = int(np.argmax(positions[:20]))
    choose(page, how, ".ranking", "tbody tr", row)
    expect(page.locator(".text .chosen")).to_be_in_viewport()
    bits = f"{-log_probs[positions[row] - 1] / np.log(2):.1f} bits"
    expect(page.locator(".tip:visible")).to_contain_text(bits)
    before = page.locator(".text").evaluate(
        "text => [...text.querySelectorAll('span')].indexOf(text.querySelector('.chosen'))"
    )
    assert before == len(ESSAY.encode()[: positions[row]].decode(errors="ignore"))


def test_the_keyboard_walks_a_text_by_token_and_by_line(visit, tiny):
    page = visit(analysis.surprise("abc\ndef\nghi", tiny.model).to_html())
    tab_to(page, ".text")
    walked = []
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowLeft", "ArrowUp", "End"):
        press(page, key)
        walked.append(tip(page)[0][0])
    assert "".join(walked) == "behhgdi"


def test_ids_and_activations_need_no_mouse(visit, tiny):
    page = visit(analysis.tokens("a猫", tiny.model).to_html(), **PHONE)
    assert page.locator(".token").all_text_contents() == ["a", "猫⋯", "⋯猫⋯", "⋯猫"]
    page.locator(".token").last.tap()
    assert tip(page) == [["⋯猫", f"id {tiny.model.encode('a猫')[-1]}"]]

    result = analysis.neuron(TEXT, tiny.model, neuron="1.5")
    page = visit(result.to_html())
    tab_to(page, ".scroll")
    press(page, "End")
    assert float(tip(page)[0][1]) == pytest.approx(result.passages[-1].activations[-1], abs=1e-3)
