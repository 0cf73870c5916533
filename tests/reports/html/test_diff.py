import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._reports.html import diff_page
from replay._reports.html_diff import row_groups, rows
from replay._reports.html_timeline import timeline_rows
from tests.support.pages import compared, conversation, exchange
from tests.support.servers import call

STATUS, REFUND = call("status", order_id="1"), call("refund", order_id="1")


def lead(cell):
    return cell and cell.row.cards[0].text.partition("(")[0]


def test_a_swap_is_told_then_explained_then_shown(visit):
    old = conversation(STATUS, REFUND, "It is done.")
    new = conversation(REFUND, STATUS, "It is refunded.", system="Be brief.")
    page = visit(diff_page([compared(old, new)]))

    assert page.locator("h1").inner_text() == "Behaviour changed"
    headings = page.locator("h2").all_inner_texts()
    assert headings == ["Behaviour", "Cause", "Answers and tokens", "Traces"]
    assert page.locator("#behaviour li").inner_text() == "refund is now called before status"
    assert page.locator("#causes ins").inner_text() == "+ Be brief."
    assert page.locator(".answer mark").all_inner_texts() == ["done", "refunded"]

    # The prompt differs sooner, but it is the cause.
    before, after = page.locator(".divergence + .row .call").all()
    assert "status(" in before.inner_text() and "refund(" in after.inner_text()
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    assert before.bounding_box()["x"] < after.bounding_box()["x"]


@pytest.mark.parametrize(
    ("new", "sides", "marks"),
    [
        ([STATUS, "Done."], ("refund", None), {"dropped"}),
        ([STATUS, STATUS, REFUND, "Done."], (None, "status"), {"added"}),
        ([call("status", order_id="2"), REFUND, "Done."], ("status",) * 2, {"other arguments"}),
        ([STATUS + REFUND, "Done."], ("status",) * 2, {"regrouped"}),
        ([STATUS, REFUND, ""], ("Done.", ""), {"dropped"}),
        ([STATUS, REFUND, "Finished."], ("Done.", "Finished."), set()),
    ],
)
def test_the_page_marks_the_first_divergence(new, sides, marks):
    diff = compared(conversation(STATUS, REFUND, "Done."), conversation(*new))
    [row] = [row for row in rows(diff) if row.is_first_divergence]
    assert (lead(row.old), lead(row.new)) == sides
    assert {mark for cell in (row.old, row.new) if cell for mark in cell.marks.values()} == marks


def test_a_write_that_no_call_explains_is_marked():
    new = [*conversation("Hi."), exchange(b"{}", "POST")]
    assert [row.status for row in rows(compared(conversation("Hi."), new))][-1] == "behaviour"


def test_an_accident_of_timing_is_no_divergence():
    one, other = list(conversation(STATUS, "Hi.")), list(conversation("Fair.", system="Judge."))
    assert {row.status for row in rows(compared(one + other, other + one))} == {"same"}

    asked, first, second, answered = conversation(STATUS + REFUND, "Done.")
    raced = compared([asked, first, second, answered], [asked, second, first, answered])
    assert {row.status for row in rows(raced)} == {"same"}


def test_only_the_answer_that_was_lost_is_marked():
    diff = compared(conversation("One.", "Two.", "Three."), conversation("One.", "Two.", ""))
    assert [lead(row.old) for row in rows(diff) if row.status == "behaviour"] == ["Three."]


def test_a_call_that_no_longer_waits_for_the_user_is_marked():
    diff = compared(conversation("Sure?", REFUND, "Done."), conversation(REFUND, "Sure?", "Done."))
    [row] = [row for row in rows(diff) if row.is_first_divergence]
    assert list(row.new.marks.values()) == ["in another turn"]


@pytest.mark.parametrize(
    "differing",
    [
        lambda end: exchange(b"x" * 30_000 + end.encode()),
        lambda end: exchange(b"", path="/" + "x" * 300 + end),
    ],
    ids=["body", "url"],
)
def test_a_change_that_is_out_of_sight_is_pointed_out(differing):
    text = diff_page([compared([differing("a")], [differing("b")])])
    assert "differs inside" in text
    assert "First divergence, not of behaviour" in text


calls = st.tuples(st.sampled_from(["status", "refund"]), st.sampled_from([{}, {"order_id": "1"}]))
scripts = st.lists(st.lists(calls, min_size=1, max_size=2) | st.sampled_from(["Yes.", "No.", ""]))


@given(scripts, scripts)
def test_rows_hold_both_traces_whole_and_agree_with_the_verdict(old, new):
    diff = compared(conversation(*old), conversation(*new))
    found = [row for group in row_groups(diff) for row in group.rows]
    for side in ("old", "new"):
        cells = filter(None, (getattr(row, side) for row in found))
        expected = [card.text for row in timeline_rows(getattr(diff, side)) for card in row.cards]
        assert [card.text for cell in cells for card in cell.row.cards] == expected
    firsts = [row.status for row in found if row.is_first_divergence]
    assert (firsts == ["behaviour"]) == diff.behaviour_changed
    assert len(firsts) == any(row.status != "same" for row in found)


def test_in_500_turns_only_the_change_is_unfolded(visit):
    turns = [call("status", order_id=str(n)) for n in range(500)]
    diff = compared(conversation(*turns), conversation(*turns[:300], REFUND, *turns[300:]))
    page = visit(diff_page([diff]))
    assert page.locator(".equal > summary").all_inner_texts() == [
        "300 equal rows",
        "198 equal rows",
    ]
    assert page.locator(".row:visible").count() == 5


def test_many_cassettes_share_a_cause_and_each_divergence_can_be_reached(visit):
    old = list(conversation(STATUS, "Paid."))
    diffs = [compared(old, old, "same.json"), compared(None, old, "new.json")]
    diffs += [compared(old, conversation("Paid.", system="Go."), f"{n}.json") for n in range(5)]
    page = visit(diff_page([*diffs, compared(old, None, "gone.json")]))

    assert page.locator("#causes li").count() == 1
    assert "in 5 cassettes" in page.locator("#causes").inner_text()
    statuses = page.locator(".entry > summary .pill").all_inner_texts()
    assert statuses == [*["behaviour"] * 5, "removed", "new"]
    assert not page.locator("#diff-5-divergence").is_visible()
    page.get_by_role("link", name="first divergence").last.press("Enter")
    page.locator("#diff-5-divergence").wait_for(state="visible")


def test_a_diff_page_says_when_nothing_changed():
    assert "No cassette differs." in diff_page([])
    assert "The traffic is the same." in diff_page([compared([], [])])
