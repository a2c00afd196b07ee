"""The page of `compare`."""

import pytest

from gptkit import analysis
from tests.analysis.templates.checks import choose, each_way, low_contrast, tip

ROWS = ["<b>Rain</b> & 猫", "Snow\nfalls"]


@pytest.fixture(scope="module")
def result(tiny, make_tiny):
    return analysis.compare(tiny.model, make_tiny(seed=1).model, ROWS)


@each_way
def test_the_ranking_leads_to_the_largest_difference(visit, result, how, device):
    page = visit(result.to_html(), **device)
    assert page.locator(".text").text_content() == "Row 0: <b>Rain</b> & 猫\nRow 1: Snow↵\nfalls"
    choose(page, how, ".ranking", "tbody tr", 0)
    _, _, token, kl, *_ = max(result.table().rows, key=lambda row: row[3])
    assert page.locator(".text .chosen").count() == 1
    rows = tip(page)
    assert [f"KL {kl:#.2g}".removesuffix("."), "the model", "the other"] in rows
    assert token in [row[0] for row in rows]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible(visit, result, scheme):
    assert not low_contrast(visit(result.to_html(), color_scheme=scheme))
