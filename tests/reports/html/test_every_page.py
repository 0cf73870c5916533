"""What holds for all three pages: text stays text, secrets stay out, and anyone can read them."""

import json
from dataclasses import replace

import pytest

from replay._cassette.cassette import Cassette
from replay._experiments.sampling import Samples
from replay._interaction.messages import Timing
from replay._reports.html import diff_page, suite_page
from replay._reports.suite import CaseReport, GateItem, SuiteReport
from tests.support.pages import compared, conversation, exchange, refused, timeline_page
from tests.support.servers import call

MARKUP = "</pre></title>\"'><i id=x>{{ 7 }}{}&amp;`"
CONTROLS = "\x1b[31m\u202e\u2066\0\r\ud800"
SPELLED = r"\x1b[31m\u202e\u2066\x00\r\ud800"

pages = pytest.mark.parametrize("kind", ["cassette", "diff", "suite"])


def filled(kind, text):
    """A page with this text in every place that takes any."""
    said = {"system": text, "question": text, "result": text}
    old = list(conversation(call("status", order_id="1"), "Paid.", "Yes."))
    new = list(conversation(call(text, **{text: text}), text + "!", "No.", **said))
    new += [exchange(json.dumps([text]).encode(), headers=(("x-note", text),))]
    [verdict] = conversation("Fair.", system=f"Judge {text}", reasoning=text)
    new += [refused(verdict, text), replace(verdict, timing=Timing(0, 61_000))]
    if kind == "cassette":
        return timeline_page(new, text)
    diffs = [compared(old, new, text), compared(None, new, text)]
    if kind == "diff":
        return diff_page(diffs)
    samples = Samples(3, 4, 1.0, [((text,), 4, 3)])
    failed = CaseReport(text, "failed", Cassette(new), f"{text}\n{text}", samples, text)
    cases = [failed, CaseReport(text, "passed")]
    gate = [GateItem("one", False, [text], [text]), GateItem("two", True)]
    return suite_page(SuiteReport(cases, gate, {text: 1, "unused": 0}, [failed]), diffs)


@pages
def test_recorded_text_stays_text(visit, kind):
    page = visit(filled(kind, MARKUP + CONTROLS), unfolded=True)
    assert page.locator("i, #x, main script").count() == 0
    assert page.locator("script").count() == 1
    assert page.locator(".input .text").last.inner_text() == "Where is order 1?"
    assert MARKUP + SPELLED in page.locator(".input .text").all_inner_texts()
    assert not set("\x1b\u202e\u2066\0\r\ufffd") & set(page.locator("html").text_content())


@pytest.mark.parametrize("kind", ["cassette", "diff"])
def test_a_cassette_that_holds_secrets_shows_none(kind):
    key, token = "sk-proj-" + "aB3dE6gH9jK2" * 4, "Zq81" * 6
    escaped = "".join(f"\\u{ord(char):04x}" for char in key)
    traffic = [
        *conversation(call("status", password=token), f"Use {key}", question=f"Is it {token}?"),
        refused(next(conversation("Hi.")), f"Incorrect key {key}, or {token}"),
        *conversation("Hi.", reasoning=f"They sent {key} and {token}."),
        exchange(f'["{escaped}"]'.encode(), path=f"/?api_key={token}"),
        exchange(key.encode("utf-16"), headers=(("set-cookie", f"session={token}"),)),
    ]
    text = timeline_page(traffic) if kind == "cassette" else diff_page([compared([], traffic)])
    assert "REDACTED" in text
    assert key[-12:] not in text and token[:12] not in text


def test_the_policy_would_stop_markup_that_got_through(visit, server):
    added = f"""<script>document.title = "ran"</script><img src="{server.url}/a.png">
        <link rel="stylesheet" href="{server.url}/a.css"><style>main {{ display: none }}</style>"""
    page = visit(timeline_page([]).replace("<main>", added + "<main>"), may_complain=True)
    assert page.title() != "ran"
    assert page.locator("main").is_visible()
    refusals = []
    page.on("requestfailed", lambda request: refusals.append(request.failure))
    page.reload()
    assert refusals and set(refusals) == {"csp"}


@pages
@pytest.mark.parametrize("width", [320, 375, 720, 1200])
def test_nothing_runs_off_the_screen_or_over_its_label(visit, kind, width):
    page = visit(filled(kind, "unbroken" * 40), width=width, unfolded=True)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    clipped = "all => all.filter(it => it.scrollWidth > it.clientWidth + 1).length"
    assert page.locator(".card, .signed, pre").evaluate_all(clipped) == 0
    tallest = "all => Math.max(...all.map(it => it.offsetHeight))"
    assert page.locator(".label, .pill").evaluate_all(tallest) < 25


COLOURS = """() => [...document.querySelectorAll("body *")]
    .filter(it => it.checkVisibility() && [...it.childNodes].some(node => node.data?.trim()))
    .map(it => {
        let behind = it;
        while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)")
            behind = behind.parentElement;
        return [getComputedStyle(it).color, getComputedStyle(behind).backgroundColor];
    })"""


def luminance(colour):
    parts = (int(part) / 255 for part in colour.removeprefix("rgb(").rstrip(")").split(","))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pages
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_the_contrast_of_wcag_aa(visit, kind, scheme):
    page = visit(filled(kind, "text"), scheme=scheme, unfolded=True)
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (luminance(paper) > 0.5) == (scheme == "light")
    pairs = set(map(tuple, page.evaluate(COLOURS)))
    assert len(pairs) > 5
    for colours in pairs:
        darker, lighter = sorted(map(luminance, colours))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colours


@pages
def test_the_keyboard_opens_every_fold(visit, kind):
    page = visit(filled(kind, "text"))
    focused = """() => {
        const it = document.activeElement;
        return [it.matches("details:not([open]) > summary"), getComputedStyle(it).outlineStyle];
    }"""
    for _ in range(page.locator("summary, a, button, input, select").count()):
        page.keyboard.press("Tab")
        is_folded, outline = page.evaluate(focused)
        assert outline == "solid"
        if is_folded:
            page.keyboard.press("Enter")
    assert page.locator("details:not([open])").count() == 0


@pages
def test_every_link_leads_to_one_place(visit, kind):
    page = visit(filled(kind, "text"))
    ids = page.locator("[id]").evaluate_all("all => all.map(it => '#' + it.id)")
    assert len(ids) == len(set(ids))
    assert set(page.locator("a").evaluate_all("all => all.map(it => it.hash)")) <= set(ids)
