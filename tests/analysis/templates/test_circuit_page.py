"""A circuit's page, by mouse, keyboard and touch."""

import pytest
from playwright.sync_api import expect

from gptkit import analysis
from gptkit.analysis.figures.layout import label
from tests.analysis.templates.checks import tip
from tests.edges import CLEAN, CORRUPTED, TOKENS

DESK = {"viewport": {"width": 1280, "height": 1000}}
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
on_each_screen = pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])

# For each line as the browser draws it, the strongest first: its points, a pixel or two apart.
LINES = """() => [...document.querySelectorAll(".graph polyline")].reverse().map((line) => {
  const [length, matrix] = [line.getTotalLength(), line.getScreenCTM()];
  const at = (step) => line.getPointAtLength((length * step) / 300).matrixTransform(matrix);
  return [...Array(301).keys()].map(at).map(({ x, y }) => [x, y]);
})"""
PARTS_MET = f"""() => {{
  const parts = [...document.querySelectorAll(".graph .part")];
  const boxes = parts.map((part) => [part.textContent, part.getBoundingClientRect()]);
  const meets = (box, [x, y]) =>
    x > box.left - 1 && x < box.right + 1 && y > box.top - 1 && y < box.bottom + 1;
  return ({LINES})().map((line) =>
    boxes.filter(([, box]) => line.some((point) => meets(box, point))).map(([name]) => name));
}}"""


@pytest.fixture(scope="module")
def circuit(tiny):
    return analysis.circuit(CLEAN, CORRUPTED, tiny.model, **TOKENS, edges=250, steps=1)


@pytest.fixture(scope="module")
def html(circuit):
    return circuit.to_html()


def wired(page, side):
    """The far end, input and score of each edge that is shown on that side of the chosen part."""
    rows = page.locator(f".{side} .edge").evaluate_all(
        "rows => rows.map(row => ['.part', '.score'].map(at => row.querySelector(at).textContent))"
    )
    texts = ((part, *text.rpartition(" ")[::2]) for part, text in rows)
    return [(part, kind, float(score[:-1].replace(",", "")) / 100) for part, kind, score in texts]


def assert_shows(page, circuit, part):
    def as_shown(far_end, edge):
        return label(far_end), edge.input, pytest.approx(edge.score, rel=0.05)

    edges = circuit.edges
    assert wired(page, "inputs") == [as_shown(e.sender, e) for e in edges if e.receiver == part]
    assert wired(page, "outputs") == [as_shown(e.receiver, e) for e in edges if e.sender == part]
    assert page.locator("[name=Part]").input_value() == part


def test_the_table_and_the_menu_reach_every_edge(visit, circuit, html):
    page = visit(html)
    assert page.locator("tbody tr").count() == 250
    parts = page.locator("[name=Part] option").all_inner_texts()
    assert set(parts) == {part for edge in circuit.edges for part in edge[:2]}
    for part in parts:
        page.select_option("[name=Part]", part)
        assert_shows(page, circuit, part)


@on_each_screen
def test_a_line_meets_only_its_ends_and_each_name_fits(visit, circuit, html, screen):
    page = visit(html, **screen)
    ends = [[label(edge.receiver), label(edge.sender)] for edge, *_ in circuit._layout.lines]
    assert page.evaluate(PARTS_MET) == ends
    page.select_option("[name=Part]", "head 1.1")
    overflows = "all => all.some(box => box.scrollWidth > box.clientWidth)"
    assert not page.locator(".part, .score, .detail .scroll").evaluate_all(overflows)


@on_each_screen
def test_a_line_can_be_pointed_at_and_a_part_chosen(visit, circuit, html, screen):
    page = visit(html, **screen)
    press = "tap" if screen is PHONE else "click"
    point = page.touchscreen.tap if screen is PHONE else page.mouse.move
    page.locator(".graph").evaluate("graph => graph.scrollIntoView()")
    edges = [line.edge for line in circuit._layout.lines]
    middles = [line[150] for line in page.evaluate(LINES)]
    edge, middle = next(pair for pair in zip(edges, middles, strict=True) if pair[1][1] < 650)
    point(*middle)
    (_, sender), (_, receiver), *_ = tip(page)
    assert (sender, receiver.partition(",")[0]) == edge[:2]
    expect(page.locator("polyline.pointed")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator("polyline.pointed")).to_have_count(0)

    box = page.locator(".graph").get_by_text(label(edge.sender), exact=True)
    getattr(box, press)()
    assert_shows(page, circuit, edge.sender)
    expect(page.locator(".outputs .edge").first).to_be_in_viewport()
    own = sum(edge.sender in other[:2] for other in edges)
    assert page.locator("polyline:not(.aside)").count() == own
    getattr(box, press)()
    assert page.locator("polyline.aside").count() == 0

    getattr(page.locator(".outputs .edge").first, press)()
    assert_shows(page, circuit, next(e.receiver for e in circuit.edges if e.sender == edge.sender))


def test_the_keyboard_chooses_a_part_and_follows_its_edges(visit, circuit, html):
    page = visit(html, **DESK)
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    part = circuit._layout.boxes[1].part
    assert_shows(page, circuit, part)
    for key in ("Tab", "Tab", "ArrowDown"):  # past the menu, to its second input
        page.keyboard.press(key)
    sender = [edge.sender for edge in circuit.edges if edge.receiver == part][1]
    assert tip(page)[0] == ["from", sender]
    page.keyboard.press("Enter")
    assert_shows(page, circuit, sender)
    expect(page.locator(".side:focus")).to_have_count(1)


def test_without_scripts_the_figure_shows_once(visit, html):
    assert visit(html, java_script_enabled=False).locator("img:visible").count() == 1
