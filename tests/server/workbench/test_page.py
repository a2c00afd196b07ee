"""The workbench in Chromium, on tiny models with a token for each byte."""

import re
from urllib.parse import urlencode

import pytest
import torch

import gptkit
from gptkit.runtime.decoding.scheduler import Scheduler
from tests import tiny as reference
from tests.analysis.templates.checks import cell, low_contrast, small_text
from tests.server.support import serving, wait_until

NEW = 6
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
DESK = {"viewport": {"width": 1280, "height": 800}}


@pytest.fixture(scope="module")
def int8(make_tiny):
    return make_tiny("int8")


def address(prompt="Hello", **fields):
    return "#" + urlencode({"prompt": prompt, "length": NEW} | fields)


def link(page):
    """`page.url` is only a copy, which lags behind the history calls of the page."""
    return page.evaluate("location.href")


def settled(page):
    page.locator("main:visible").wait_for()
    page.locator(".waiting").first.wait_for(state="detached")
    return page


def enter(page, label, text, call="**/v1/completions"):
    with page.expect_request(call):
        page.get_by_label(label, exact=True).fill(text)
    return settled(page)


def ids(page, buttons="#plain .chip"):
    titles = page.locator(buttons).evaluate_all("all => all.map(each => each.title)")
    return [int(title.rpartition(" ")[2]) for title in titles]


def shares(page, buttons):
    texts = page.locator(f"{buttons} small").all_text_contents()
    return [float(text.strip("<>%")) / 100 for text in texts if text != "–"]


def rows(page):
    """The tokens of the lens and of the attention view, which must agree."""
    lens = [text.partition(" ")[2] for text in page.locator(".cells tbody th").all_text_contents()]
    assert lens == page.locator("#attention .token").all_text_contents()
    return "".join(lens)


def greedy(tiny, prompt):
    tokens = tiny.model.encode(prompt) if isinstance(prompt, str) else list(prompt)
    for _ in range(NEW):
        tokens.append(int(reference.run(tiny.reference, tokens)[0][-1].argmax()))
        if tokens[-1] == reference.VOCAB - 1:
            break
    return tokens


def test_a_typed_prompt_shows_what_transformers_computes(visit, each_family):
    with serving(each_family.model) as client:
        page = enter(settled(visit(client, address())), "Prompt", "A cat")
        tokens = ids(page)
        assert tokens == greedy(each_family, "A cat")
        assert page.locator("#plain .chip:not(.new)").count() == 5
        expected = torch.tensor(reference.run(each_family.reference, tokens)[0]).softmax(-1)
        own = [row[token].item() for row, token in zip(expected, tokens[1:], strict=False)]
        assert shares(page, "#plain .chip") == pytest.approx(own, abs=0.0051)

        assert rows(page) == "A␣cat"
        assert cell(page, 3, 4).text_content().endswith(f"\n{own[4]:.0%}")
        assert page.locator("#attention .heads canvas").count() == 3 * 4
        for position in (5, 2):
            page.locator("#plain .chip").nth(position).click()
            row = expected[position - 1]
            rivals = list(dict.fromkeys([*row.topk(8).indices.tolist(), tokens[position]]))
            assert ids(page, ".rivals button") == rivals
            assert shares(page, ".rivals") == pytest.approx(row[rivals].tolist(), abs=0.0051)


def test_a_rival_continues_from_its_ids_and_history_retraces_it(visit, client, tiny):
    page = settled(visit(client, address("é猫")))
    assert page.locator(".chip:not(.new) bdi").all_text_contents() == ["⋯", "é", "⋯", "⋯", "猫"]
    steps = [ids(page)]
    for position in (7, 3):  # among the new tokens, and then within a character of the prompt
        page.locator(".chip").nth(position).click()
        rival = page.locator(".rivals button:not([aria-current])", has_text="\\x").first
        start = [*steps[-1][:position], int(rival.get_attribute("title").split()[-1])]
        assert tiny.model.encode(tiny.model.decode(start)) != start  # no text could say it
        rival.click()
        steps.append(ids(settled(page)))
        assert steps[-1] == greedy(tiny, start)
        assert page.locator(".cells tbody tr").count() == position + 1
        assert ids(page, ".chip.picked") == start[-1:]

    for go, step in ((page.go_back, 1), (page.go_back, 0), (page.go_forward, 1), (page.reload, 1)):
        go()
        assert ids(settled(page)) == steps[step]
    page.get_by_text("Return to the prompt").click()
    assert ids(settled(page)) == steps[0]


def test_a_burst_of_typing_is_one_step_back(visit, client):
    page = settled(visit(client, address("Hi")))
    page.get_by_label("Prompt").press("End")
    page.keyboard.type(" there")
    page.locator(".cells tbody tr").nth(7).wait_for()
    page.go_back()
    assert (page.get_by_label("Prompt").input_value(), rows(settled(page))) == ("Hi", "Hi")


def test_changes_stand_beside_the_plain_text_and_travel_in_the_address(visit, client, tiny):
    def expected(*edits):
        done = tiny.model.generate("Hello", max_new_tokens=NEW, edits=edits)
        return done.prompt_ids + done.token_ids

    def seen(page):
        fields = page.locator("#controls :is(input, textarea), .drawn select")
        values = fields.evaluate_all("all => all.map(each => each.value)")
        return values, settled(page).locator("#results").inner_text()

    page = settled(visit(client, address(), **DESK))
    plain, lens = ids(page), page.locator(".cells").inner_text()
    assert page.locator("#changed").is_hidden()
    page.locator("#attention .heads canvas").nth(1).click()
    page.get_by_text("Silence head 0.1").click()
    silenced = ids(settled(page), "#changed .chip")
    assert silenced == expected(gptkit.SilenceHead(0, 1)) != plain == ids(page)
    assert page.locator(".cells").inner_text() != lens
    page.get_by_label("as it is").check()
    assert settled(page).locator(".cells").inner_text() == lens

    page.get_by_label("Toward").fill("love")
    page.get_by_label("At layer").select_option("2")
    enter(enter(page, "Away from", "hate"), "Strength", "12.5")
    steer = gptkit.AddVector(2, 12.5 * tiny.model.steering_vector(" love", " hate", 2))
    assert ids(page, "#changed .chip") == expected(gptkit.SilenceHead(0, 1), steer) != silenced

    page.locator("#lens [name=Show]").select_option("entropy")
    page.locator("#changed .chip").nth(7).click()
    assert seen(settled(visit(client, link(page).removeprefix(f"{client.url}/"), **DESK))) == seen(
        page
    )

    page.get_by_label("Restore head 0.1").click()
    assert ids(settled(page), "#changed .chip") == expected(steer)
    page.get_by_text("Remove the pair").click()
    assert page.locator("#changed").is_hidden()


def test_samples_follow_their_seed(visit, client, tiny):
    page = settled(visit(client, address(temperature=1.5, seed=7)))
    for seed in (7, 8):
        done = tiny.model.generate("Hello", max_new_tokens=NEW, temperature=1.5, seed=seed)
        assert ids(settled(page), ".chip.new") == [*done.token_ids, reference.VOCAB - 1][:NEW]
        ended = page.get_by_text("The model ended the text").is_visible()
        assert ended == (done.finish_reason == "eos")
        page.get_by_text("Another sample").click()


def test_each_example_that_is_offered_runs(visit, client):
    page = settled(visit(client))
    examples = page.locator("#examples button").all()
    assert len(examples) == 5  # one names a head that this model lacks
    for example in examples:
        example.click()
        assert rows(settled(page)) == page.get_by_label("Prompt").input_value().replace(" ", "␣")
        assert page.locator(".note:visible").count() == 0


def test_tokens_stream_in_and_a_new_prompt_ends_the_old_stream(visit, client, tiny, gate):
    page = visit(client, address(length=50))
    page.locator("#plain .waiting").wait_for()
    gate.allow(2)
    page.locator(".chip.new").nth(1).wait_for()
    assert page.locator(".chip.new").count() == 2 and page.locator("#plain .waiting").is_visible()

    left = client.metric("gptkit_requests_total", status="499", route="/v1/completions")
    page.goto(f"{client.url}/{address('Bye')}")
    wait_until(
        lambda: client.metric("gptkit_requests_total", status="499", route="/v1/completions") > left
    )
    page.locator(".rivals button").last.click()  # it is of the old text, and does nothing
    gate.open()
    assert ids(settled(page)) == greedy(tiny, "Bye")


def test_a_late_answer_is_not_drawn_over_a_newer_one(visit, client, tiny):
    page = settled(visit(client, address()))
    # These answers arrive whole, whatever is aborted, but only when they are let through.
    page.evaluate("""() => {
      const real = fetch;
      window.held = [];
      window.fetch = async (path, options) => {
        if (!options.body?.includes("Old")) return real(path, options);
        const body = await (await real(path, { ...options, signal: null })).text();
        await new Promise((release) => held.push(release));
        return new Response(body);
      };
    }""")
    page.get_by_label("Prompt").fill("Old")
    wait_until(lambda: page.evaluate("held.length") == 4)
    enter(page, "Prompt", "Newer")
    page.evaluate("held.forEach((release) => release())")
    page.wait_for_timeout(200)
    assert (ids(page), rows(page)) == (greedy(tiny, "Newer"), "Newer")


def test_errors_are_shown_where_they_arise(visit, client, tiny, monkeypatch):
    page = settled(visit(client, address("x" * 140, silence="7.0")))
    assert "Its blocks are 0 to 2" in page.locator("#changed .note").inner_text()
    assert "up to 128 tokens" in page.locator("#lens .note").inner_text()
    assert ids(page) == greedy(tiny, "x" * 140)
    page.get_by_label("Restore head 7.0").click()
    enter(page, "Prompt", "x" * 158)
    assert "lower “New tokens”" in page.locator("#plain .note").inner_text() and not ids(page)

    assert page.get_by_text("Try again").is_hidden()  # which would not help

    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "step", lambda _: 1 / 0)  # once the stream has begun
        enter(page, "Prompt", "Hi")
    assert "The server failed" in page.locator(".note:visible").inner_text()
    page.get_by_text("Try again").click()
    assert (ids(settled(page)), rows(page)) == (greedy(tiny, "Hi"), "Hi")
    assert page.locator(".note:visible").count() == 0


def test_a_restarted_server_gets_one_try_again_and_shows_its_new_model(visit, model, int8):
    with serving(model) as client:
        page = settled(visit(client, address(silence="0.1")))
    enter(page, "Prompt", "Hi")
    assert "still running?" in page.locator(".note:visible").inner_text() and not ids(page)
    with serving(int8.model, client.port):
        page.get_by_text("Try again").click()
        page.locator("#model", has_text="int8").wait_for()
        assert ids(settled(page)) and page.locator("#connection").is_hidden()
    with serving(model, client.port):  # and this time no call fails
        enter(page, "Follow the token", "a", "**/workbench/view")
        page.locator("#model", has_text="fp32").wait_for()
        assert rows(settled(page)) == "Hi"


def test_a_paused_server_is_reported_and_its_answers_still_arrive(visit, client, tiny, gate):
    page = visit(client, address())
    page.clock.install()
    page.reload()
    page.locator("#plain .waiting").wait_for()
    held = []
    page.route("**/v1/models", lambda route: held.append(route))
    wait_until(lambda: page.clock.run_for(1000) or held)
    page.clock.run_for(5000)
    assert "not answering" in page.locator(".note:visible").inner_text()
    assert page.locator(".waiting:visible").count() == 0
    page.unroute("**/v1/models")  # which lets the call through
    gate.open()
    page.locator("#connection").wait_for(state="hidden")
    assert ids(settled(page)) == greedy(tiny, "Hello")


@pytest.mark.parametrize(
    ("label", "text", "words"),
    [
        ("Strength", "150", "a number from -100 to 100. The results still use 1."),
        ("Temperature", "2.5e1", "a number from 0 to 5. The results still use 1."),
        ("New tokens", "300", f"a whole number from 1 to 256. The results still use {NEW}."),
    ],
)
def test_a_number_out_of_range_is_explained_and_changes_nothing(visit, client, label, text, words):
    page = settled(visit(client, address(temperature=1, toward="a", away="b"), **DESK))
    before, field = link(page), page.get_by_label(label)
    field.select_text()
    page.keyboard.type(text)
    assert page.locator(".note:visible").inner_text() == f"{label} takes {words}"
    assert (link(page), field.input_value()) == (before, text)
    field.fill("2")
    assert page.locator(".note:visible").count() == 0 and link(page) != before


def test_a_link_has_what_the_keyboard_chose_and_back_returns_to_it(visit, client):
    page = settled(enter(settled(visit(client, address())), "Prompt", "One"))
    for area in ("Positions by layers", "Tokens. The arrow keys"):
        page.get_by_label(area).press("ArrowLeft")
        page.keyboard.press("Enter")
    assert "lens=0,2" in link(page) and re.search(r"attention=\d+,\d+,2", link(page))
    enter(page, "Prompt", "Shared")
    page.get_by_text("Copy link").click()
    shared = link(page)
    enter(page, "Prompt", "Later").go_back()
    assert (link(page), rows(settled(page))) == (shared, "Shared")


def test_the_lens_follows_the_same_token_under_steering_or_the_one_typed(visit, client, tiny):
    def followed():
        return page.locator("#lens option", has_text="rank of").text_content()

    page = settled(visit(client, address(strength=50, toward="a"), **DESK))
    usual = followed()
    enter(page, "Away from", "b")
    assert ids(page, "#changed .new")[0] != ids(page, "#plain .new")[0]
    assert followed() == usual

    page.get_by_label("as it is").check()
    enter(page, "Follow the token", "↵", "**/workbench/view").reload()
    settled(page).locator("#lens [name=Show]").select_option("rank of ↵")
    logits = reference.run(tiny.reference, tiny.model.encode("Hello"))[0][-1]
    rank = 1 + (logits > logits[tiny.model.encode("\n")[0]]).sum()
    assert cell(page, 3, 4).text_content() == str(rank)
    enter(page, "Follow the token", "ab", "**/workbench/view")
    assert "must be one token" in page.locator("#lens .note").inner_text()


def test_the_end_token_as_a_rival_ends_the_text(visit, client, tiny):
    end = reference.VOCAB - 1
    chosen = [*tiny.model.encode("Hi"), end]
    page = visit(client, address("Hi", ids=",".join(map(str, chosen)), token=2, silence="0.1"))
    assert ids(settled(page)) == ids(page, "#changed .chip") == chosen
    assert "ends the text" in page.locator("#plain .ending").inner_text() and rows(page) == "Hi"
    other = ids(page, "#plain .rivals button")[0]
    page.locator("#plain .rivals button").first.click()
    assert ids(settled(page)) == greedy(tiny, [*chosen[:2], other])


def test_an_address_holds_only_text(visit, client):
    markup = "<b/id=x>&amp;</b></script>"
    odd = {"ids": "1,x", "seed": "-1", "silence": "1", "__proto__": "1", markup: ""}
    page = settled(visit(client, address(markup, toward=markup, away="#&=+%2C,", lens="99", **odd)))
    assert page.locator("#x").count() == 0
    assert rows(page) == page.get_by_label("Prompt").input_value() == markup
    assert markup in page.locator("#changed h3").inner_text()
    assert page.locator("#notice").inner_text().endswith(f"{', '.join(odd)}.")
    page.locator(".chip").nth(1).click()  # which writes the address afresh
    page.reload()
    assert settled(page).get_by_label("Away from").input_value() == "#&=+%2C,"


def test_it_asks_for_the_key_and_keeps_it_out_of_addresses(visit, model):
    with serving(model, api_key="s3cret") as client:
        page, asked = visit(client, address()), []
        page.on("request", lambda request: asked.append(request.url))
        for wrong in ("guess", "s3cret猫"):
            page.get_by_label("API key").fill(wrong)
            assert page.locator("main").is_hidden()
            with page.expect_response("**/v1/models"):
                page.keyboard.press("Enter")
            page.get_by_text("That key was refused").wait_for()
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")
        assert rows(settled(page)) == "Hello" and page.locator("#lock").is_hidden()
        page.reload()
        assert rows(settled(page)) == "Hello"

        # As if the server had been started again with another key.
        old = {"Authorization": "Bearer old"}
        page.route("**/v1/completions", lambda route: route.continue_(headers=old), times=1)
        page.get_by_label("Prompt").fill("Hi")
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")
        assert rows(settled(page)) == "Hi" and ids(page)
        assert not any("s3cret" in url for url in (link(page), *asked))


def test_int8_has_all_but_the_lens_and_says_so(visit, int8):
    with serving(int8.model) as client:
        page = settled(visit(client, address(silence="0.1", toward="a", away="b")))
        [note] = page.locator(".note:visible").all_inner_texts()
        assert re.match("The lens needs .* int8", note) and str(int8.bundle) not in note
        assert ids(page, "#plain .new") == int8.model.generate("Hello", max_new_tokens=6).token_ids
        assert ids(page, "#changed .new") and page.locator("#attention .token").count() == 5


def test_the_keyboard_reaches_a_rival_and_keeps_its_place(visit, client, tiny):
    page = settled(visit(client, address()))
    page.get_by_text("Sampling").locator("..").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowLeft", "Tab", "Tab"):
        page.keyboard.press(key)
    start = ids(page)[:6] + ids(page, ".rivals button")[1:2]
    page.keyboard.press("Enter")
    assert ids(settled(page)) == greedy(tiny, start)
    assert ids(page, ".rivals :focus") == start[-1:]


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
@pytest.mark.parametrize("screen", [PHONE, DESK], ids=["phone", "desk"])
def test_it_fits_and_can_be_read(visit, client, screen, color_scheme):
    busy = address("A long prompt " * 3, silence="0.1", toward="w" * 70, away="b", temperature=1)
    page = settled(visit(client, f"{busy}&odd", color_scheme=color_scheme, **screen))
    assert (low_contrast(page), small_text(page)) == ([], [])
    assert page.evaluate("document.documentElement.scrollWidth") == screen["viewport"]["width"]
    left, right = (page.locator(side).bounding_box() for side in ("#plain", "#changed"))
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    press = "tap" if screen is PHONE else "click"
    getattr(page.locator("#changed .chip").nth(3), press)()
    rival = ids(page, "#changed .rivals button")[2]
    getattr(page.locator("#changed .rivals button").nth(2), press)()
    assert ids(settled(page), ".chip.picked") == [rival, rival]
    boxes = page.locator("main button:visible").evaluate_all(
        "all => all.map(each => Math.min(each.offsetWidth, each.offsetHeight))"
    )
    assert min(boxes) >= 24
