"""Searching, filtering and unfolding a page."""

import pytest

from replay._cassette.cassette import Cassette
from replay._reports.html import diff_page, suite_page
from replay._reports.suite import CaseReport, SuiteReport
from tests.support.pages import compared, conversation, timeline_page
from tests.support.servers import call

STATUS = call("status", order_id="1")
REFUND = call("refund", order_id="77")
ODD_TOOL = 'status "x" <b>'


def case(name, *turns, outcome="passed", failure=None, **options):
    return CaseReport(name, outcome, Cassette(list(conversation(*turns, **options))), failure)


CASES = [
    case("test_status", STATUS, "It is paid.", reasoning="Look it\nup first."),
    case("test_refund", STATUS, REFUND, "Refunded.", question="Où est ma COMMANDE ? (a+b)"),
    case("test_chat", "Hello."),
    case("test_odd", call(ODD_TOOL), "Odd."),
    case("test_twice", REFUND, "Done.", outcome="failed", failure="refunded twice"),
    CaseReport("test_left", "skipped"),
]
SUITE = suite_page(SuiteReport(CASES), [])


def listed(page):
    return page.locator("#cases .entry:visible summary .path").all_inner_texts()


def test_a_search_reads_names_failures_and_all_that_is_folded(visit):
    page = visit(SUITE)
    searches = {
        "TEST_CH": ["test_chat"],
        "refunded twice": ["test_twice"],
        "  look it up ": ["test_status"],
        "ou\u0300 est ma commande": ["test_refund"],
        "(a+b)": ["test_refund"],
        "/orders/77": ["test_twice", "test_refund"],
        "what tools read": [],
        ".*": [],
    }
    for phrase, names in searches.items():
        page.fill("#search", phrase)
        assert listed(page) == names, phrase
        assert page.get_by_role("status").inner_text() == f"{len(names)} of 6 cases"
        assert page.locator("#nothing").is_visible() == (not names)
    page.fill("#search", "")
    assert len(listed(page)) == 6


def test_the_filters_and_the_search_hold_together(visit):
    page = visit(SUITE)
    page.select_option("#tool", label="status")
    assert listed(page) == ["test_status", "test_refund"]
    page.select_option("#tool", label=ODD_TOOL)
    assert listed(page) == ["test_odd"]
    page.select_option("#tool", label="(no tool calls)")
    assert listed(page) == ["test_chat"]
    page.select_option("#tool", label="refund")
    page.select_option("#result", "passed")
    assert listed(page) == ["test_refund"]
    page.fill("#search", "Done.")
    assert listed(page) == []
    page.get_by_role("link", name="1 skipped").click()
    assert listed(page) == ["test_left"]


def test_a_failure_s_link_leads_to_its_case_through_any_filter(visit):
    failed = [case(f"test_{n}", "No.", outcome="failed", failure=f"fault {n}") for n in range(12)]
    page = visit(suite_page(SuiteReport([*CASES[:2], *failed]), []))
    assert page.locator("#failures .message:visible").count() == 10
    assert page.locator("#case-12 .headline").inner_text() == "fault 11"
    page.select_option("#result", "passed")
    page.get_by_role("link", name="test_9").click()
    assert page.locator(".entry:has(:target) .failure").is_visible()
    assert page.locator(".entry:has(:target) .failure").inner_text() == "fault 9"


@pytest.mark.parametrize("kind", ["cassette", "diff", "suite"])
def test_one_button_opens_every_fold_and_one_closes_them(visit, kind):
    traffic = CASES[0].traffic.interactions
    pages = {
        "cassette": timeline_page(traffic),
        "diff": diff_page([compared(conversation("No."), traffic)]),
        "suite": SUITE,
    }
    page = visit(pages[kind])
    reasoning = page.locator(".reasoning pre").first
    assert not reasoning.is_visible()
    page.get_by_role("button", name="Expand all").click()
    assert page.locator("details:not([open])").count() == 0
    assert reasoning.inner_text() == "Look it\nup first."
    page.get_by_role("button", name="Collapse all").click()
    assert page.locator("details[open]").count() == 0


def test_without_scripts_the_page_is_whole_and_offers_no_dead_control(browser):
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        page = context.new_page()
        page.set_content(SUITE)
        assert len(listed(page)) == 6
        assert page.locator(".failure").is_visible()
        assert page.locator(".controls:visible").count() == 0


def test_the_end_of_a_long_list_can_be_found_and_read(visit):
    cases = [case(f"test_{n}", f"Answer {n}.") for n in range(250)]
    page = visit(suite_page(SuiteReport(cases), []))
    page.get_by_role("button", name="Expand all").click()
    page.fill("#search", "answer 249")
    answer = page.locator(".entry:visible .answer .text")
    answer.scroll_into_view_if_needed()
    assert answer.text_content() == "Answer 249."
    assert answer.is_visible()
