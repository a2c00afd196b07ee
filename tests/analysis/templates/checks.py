"""How the tests work a page, what they read from it, and what they measure of its legibility."""

import pytest

DESK = {"viewport": {"width": 1280, "height": 1000}}
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}

# Each visible text's colour, and the backgrounds behind it from the outermost in.
_TEXTS = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function painted(colours) {
    for (const colour of ["white", ...colours]) {
      context.fillStyle = colour;
      context.fillRect(0, 0, 1, 1);
    }
    return [...context.getImageData(0, 0, 1, 1).data].slice(0, 3);
  }
  const found = [];
  for (const element of document.querySelectorAll("body *")) {
    const own = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
    const text = element.value ?? own.map((node) => node.data).join("");
    if (!String(text).trim() || !element.checkVisibility()) continue;
    const behind = [];
    for (let at = element; at; at = at.parentElement) {
      behind.unshift(getComputedStyle(at).backgroundColor);
    }
    const { color, fontSize } = getComputedStyle(element);
    found.push([text, parseFloat(fontSize), painted([...behind, color]), painted(behind)]);
  }
  return found;
}"""
AA = 4.5


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, selector):
    for _ in range(10):
        press(page, "Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}.")


def choose(page, how, area, items, index):
    """Choose one of the `items` in `area`."""
    if how != "keyboard":
        return getattr(page.locator(f"{area} {items}").nth(index), how)()
    tab_to(page, area)
    press(page, "Home", *["ArrowRight"] * index, "Enter")


each_way = pytest.mark.parametrize(
    ("how", "device"), [("click", {}), ("keyboard", {}), ("tap", PHONE)], ids=lambda v: str(v)[:8]
)


def tip(page):
    """The rows of the one tip that shows."""
    rows = page.locator(".tip:visible tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.textContent))")


def cell(page, column, position):
    return page.locator(".cells tbody tr").nth(position).locator("td").nth(column)


def contrast(one, other):
    """WCAG's ratio between two sRGB colours, whose parts go to 255."""

    def luminance(colour):
        parts = (part / 255 for part in colour)
        red, green, blue = (
            part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts
        )
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


def low_contrast(page):
    """The texts that miss WCAG's level AA, with their ratios."""
    ratios = [(text, contrast(ink, ground)) for text, _, ink, ground in page.evaluate(_TEXTS)]
    assert ratios
    return [(text, ratio) for text, ratio in ratios if ratio < AA]


def small_text(page, least=11):
    """The texts of under `least` pixels, with their sizes."""
    return [(text, size) for text, size, *_ in page.evaluate(_TEXTS) if size < least]
